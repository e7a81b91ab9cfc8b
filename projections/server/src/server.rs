//! Starts a server's parts, and stops them in order.

use std::{io, os::unix::fs::DirBuilderExt, path::PathBuf, sync::Arc, time::Duration};

use orch_core::{
    Millis, Name,
    link::{FromAgent, ToAgent},
};
use orch_log::{Fold, LogError, NatsConfig, Retention, RocksLog};
use orch_projections::Settings;
use tokio::{sync::mpsc, task::JoinHandle};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    ClusterKey, ClusterKeyError, ListenConfig, ListenError,
    cluster::{self, Cluster},
    http::{self, listener::Listener, socket::Socket},
    node::{Inbox, Message, Node, storage},
    publisher,
    session::{self, Agent},
    store::{
        self,
        upkeep::{self, Upkeep},
    },
    term,
};

/// After a failed append, commands are refused for this long before the next try.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);

pub struct ServerConfig {
    pub data_dir: PathBuf,
    /// Stands in `leader_elected`.
    pub name: Name,
    /// Keeps the log in JetStream, shared with other servers. It needs `cluster_key`.
    pub nats: Option<NatsConfig>,
    /// Without it, the key is the data folder's own.
    pub cluster_key: Option<PathBuf>,
    /// Where events are published, if not through `nats`.
    pub publish_to: Option<NatsConfig>,
    /// A host that is silent for this long is lost. None for the default.
    pub host_timeout: Option<Millis>,
    pub retention: Retention,
    /// Without it, nothing listens on the network.
    pub listen: Option<ListenConfig>,
    /// Where to answer DNS questions about services.
    pub dns: Option<crate::DnsConfig>,
}

#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Key(#[from] ClusterKeyError),
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error("cannot answer DNS on {0}: {1}")]
    Dns(std::net::SocketAddr, io::Error),
    #[error(
        "--nats needs --cluster-key FILE, the same on every server; `orch keygen` prints a key"
    )]
    NoClusterKey,
    #[error("cannot listen to the other servers in NATS: {0}")]
    Subscribe(#[from] async_nats::SubscribeError),
    #[error("the leader crashed: {0}")]
    Crashed(#[from] tokio::task::JoinError),
}

pub struct Server {
    node: Arc<Node>,
    socket: Socket,
    listener: Option<Listener>,
    stop: CancellationToken,
    leading: JoinHandle<Result<(), ServerError>>,
    snapshots: JoinHandle<()>,
    _stops_when_dropped: DropGuard,
}

/// Opens sessions for an agent in the server's own process.
#[derive(Clone)]
pub struct LocalAgents {
    node: Arc<Node>,
    stop: CancellationToken,
}

impl LocalAgents {
    pub fn open_session(&self) -> (mpsc::Sender<FromAgent>, mpsc::Receiver<ToAgent>) {
        session::open(self.node.clone(), Agent::Own, &self.stop)
    }
}

impl Server {
    /// Opens and folds the log, and on one machine takes the lead. On a full disk, or before NATS
    /// is up, the server still starts, and answers reads.
    pub async fn start(config: ServerConfig) -> Result<Server, ServerError> {
        let ServerConfig {
            data_dir,
            name,
            nats,
            cluster_key,
            publish_to,
            host_timeout,
            retention,
            listen,
            dns,
        } = config;
        let failed = |action, cause| ServerError::Io { action, path: data_dir.clone(), cause };
        let created = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&data_dir);
        created.map_err(|cause| failed("create the data folder", cause))?;
        let store = RocksLog::open(&data_dir)?;
        if nats.is_none() && store.is_copy() {
            return Err(LogError::IsCopy { path: data_dir }.into());
        }
        let key = match cluster_key {
            Some(path) => ClusterKey::read(&path)?,
            None if nats.is_some() => return Err(ServerError::NoClusterKey),
            None => ClusterKey::load_or_create(&data_dir)?,
        };
        store.keep_reserve();
        if nats.is_none()
            && let Some(record) = store::turning_record(&store, name.clone())
        {
            store.append_blocking(&record)?;
        }
        let upkeep = Upkeep::new(store.clone(), retention);
        let (fold, saved) = upkeep.recover()?;
        tracing::info!("folded {} events, {saved} of them from a snapshot", fold.head.next_seq);
        let listener = match &listen {
            Some(listen) => Some(Listener::bind(listen, &key, &name).await?),
            None => None,
        };

        let mut settings = Settings::default();
        settings.host_timeout = host_timeout.unwrap_or(settings.host_timeout);
        let cluster = nats.is_some().then(|| Cluster::new(&key));
        let secrets = crate::secrets::SecretStore::new(&data_dir, &key, cluster.is_some());
        let (node, inbox) =
            Node::new(name, settings, (key, secrets), cluster.clone(), store, upkeep, fold);
        let dns = match dns {
            Some(dns) => {
                let bound = crate::dns::Dns::bind(&dns).await;
                Some(bound.map_err(|cause| ServerError::Dns(dns.address, cause))?)
            }
            None => None,
        };
        let (mut commits, mut problem) = (node.commits(), node.problem.subscribe());
        let stop = CancellationToken::new();
        let guard = stop.clone().drop_guard();
        if let Some(dns) = dns {
            tokio::spawn(stop.clone().run_until_cancelled_owned(dns.serve(node.clone())));
        }
        let leading = match cluster.zip(nats) {
            Some((cluster, nats)) => tokio::spawn(cluster::run(
                node.clone(),
                cluster,
                nats,
                publish_to,
                inbox,
                stop.clone(),
            )),
            None => tokio::spawn(run_alone(node.clone(), inbox, publish_to, stop.clone())),
        };
        tokio::spawn(stop.clone().run_until_cancelled_owned(crate::secrets::keep(node.clone())));
        tokio::spawn(
            stop.clone().run_until_cancelled_owned(crate::webhooks::deliver(node.clone())),
        );
        tokio::spawn(stop.clone().run_until_cancelled_owned(crate::inventory::keep(node.clone())));
        let snapshots = tokio::spawn(upkeep::keep(node.clone(), stop.clone()));
        tokio::select! {
            _ = commits.changed() => {}
            _ = problem.changed() => {}
        }
        // The log's lock is held by now, so a socket left here belongs to no live server.
        let socket =
            Socket::bind(&data_dir).map_err(|cause| failed("listen on a socket in", cause))?;
        Ok(Server { node, socket, listener, stop, leading, snapshots, _stops_when_dropped: guard })
    }

    pub fn local_agents(&self) -> LocalAgents {
        LocalAgents { node: self.node.clone(), stop: self.stop.clone() }
    }

    /// Serves until `shutdown`, then commits what was decided and saves a snapshot.
    pub async fn run(mut self, shutdown: CancellationToken) -> Result<(), ServerError> {
        let routes = http::routes(self.node.clone());
        let connections = CancellationToken::new();
        let ended = tokio::select! {
            never = self.socket.serve(routes.clone(), &connections) => match never {},
            never = Listener::serve(self.listener.as_ref(), routes, &connections) => match never {},
            ended = &mut self.leading => ended,
            () = shutdown.cancelled() => {
                self.stop.cancel();
                self.leading.await
            }
        };
        self.stop.cancel();
        drop((self.socket, self.listener));
        self.snapshots.await?;
        connections.cancel();
        ended?
    }
}

async fn run_alone(
    node: Arc<Node>,
    inbox: Inbox,
    publish_to: Option<NatsConfig>,
    stop: CancellationToken,
) -> Result<(), ServerError> {
    let publishing = async {
        let Some(nats) = publish_to else { return Ok(()) };
        let client = nats.connect().await?;
        publisher::publish_events(client, &node, stop.clone()).await;
        Ok(())
    };
    let mut leading = tokio::spawn(lead_alone(node.clone(), inbox, stop.clone()));
    tokio::select! {
        led = &mut leading => Ok(led??),
        Err(refused) = publishing => {
            stop.cancel();
            leading.await??;
            Err(ServerError::Log(refused))
        }
    }
}

/// On one machine nobody else can lead, so a term that fails is followed by another.
async fn lead_alone(
    node: Arc<Node>,
    mut inbox: Inbox,
    stop: CancellationToken,
) -> Result<(), LogError> {
    let log = Arc::new(node.store.clone());
    while let Err(error) = term::lead(&node, &log, &mut inbox, Millis(0), &stop).await {
        if node.problem.send_replace(Some(error.to_string())).is_none() {
            tracing::error!("writes are refused, and running tasks are left alone: {error}");
        }
        let refusing = async {
            while let Some(message) = inbox.next().await {
                match message {
                    Message::Command(_, reply) | Message::Hello(_, _, reply) => {
                        drop(reply.send(Err(storage(error.clone()))))
                    }
                    // No host can be declared lost without a write.
                    Message::Heartbeat(_, reply) => {
                        drop(reply.send(Ok(Some(node.settings.host_lease()))))
                    }
                    Message::Reports(..) => {}
                }
            }
        };
        if stop
            .run_until_cancelled(tokio::time::timeout(PAUSE_AFTER_FAILURE, refusing))
            .await
            .is_none()
        {
            break;
        }
        catch_up(&node)?;
    }
    Ok(())
}

/// A record whose sync failed may be in the log all the same.
fn catch_up(node: &Node) -> Result<(), LogError> {
    while node.committed().head.records < node.store.last().records {
        let committed = node.committed();
        let mut fold = Fold { head: committed.head, state: committed.state.clone() };
        for record in node.store.read_blocking(fold.head.records, 0)?.iter().take(1) {
            let events = fold.push(record)?.events;
            node.publish(&events, Fold { head: fold.head, state: fold.state.clone() });
        }
    }
    Ok(())
}
