//! Starts a server's parts, and stops them in order.

use std::{
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use orch_api::Role;
use orch_core::{
    Millis, Name,
    protocol::session::{FromAgent, ToAgent},
};
use orch_log::{NatsConfig, Retention, RocksLog};
use orch_projections::Settings;
use orch_record::LogError;
use tokio::{runtime::Handle, sync::mpsc, task::JoinHandle};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    DnsConfig, ListenConfig, ServerError,
    http::{self, listener::Listeners, socket::Socket},
    integrations::{dns::Dns, inventory, load, webhooks},
    membership::{self, Membership, Next, seat::Seat},
    nats,
    runtime::{
        cluster,
        node::{Inbox, Node},
        peers::Cluster,
        session::{self, Agent},
        standalone,
        supervisor::Lasting,
        witnesses,
    },
    security::{
        keyring::Keyring,
        rotation,
        secrets::{self, SecretStore},
    },
    store::{
        self, Folder,
        identity::{self, IdentityFile},
        upkeep::Upkeep,
    },
    tables::{self, Tables},
};

/// On a quiet log, how often its records' age is held against the retention limit.
const LOOK_AT_AGE_EVERY: Duration = Duration::from_secs(600);
/// Before a server starts again, for the requests that it has taken.
const LAST_ANSWERS: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct ServerConfig {
    pub data_dir: PathBuf,
    /// Stands in `leader_elected`.
    pub name: Name,
    /// Keeps the log in JetStream, shared with other servers. It needs `cluster_key`.
    pub nats: Option<NatsConfig>,
    /// Without it, the key is the data folder's own.
    pub cluster_key: Option<PathBuf>,
    /// Whether an agent that runs with this server has had work, which a new log would not know.
    pub agent_has_past: bool,
    /// Where events are published, if not through `nats`.
    pub publish_to: Option<NatsConfig>,
    /// A host that is silent for this long is lost. None for the default.
    pub host_timeout: Option<Millis>,
    /// With this many unfinished jobs, new ones are refused. None for the default.
    pub max_jobs: Option<usize>,
    /// The same, counting the bytes of their specs.
    pub max_jobs_bytes: Option<u64>,
    pub retention: Retention,
    pub listen: ListenConfig,
    /// Where to answer DNS questions about services.
    pub dns: Option<DnsConfig>,
    /// Where tasks log in.
    pub vault: Option<crate::VaultConfig>,
    /// What scaling rules query.
    pub prometheus: Option<load::Prometheus>,
}

impl ServerConfig {
    /// The files outside its data folder that give a server's rights to whoever reads them.
    pub fn key_files(&self) -> impl Iterator<Item = &PathBuf> {
        let nats = self.nats.iter().chain(&self.publish_to);
        let certificate = self.listen.certificate.iter();
        let of_nats = nats.flat_map(|it| [&it.credentials, &it.nkey, &it.key]).flatten();
        self.cluster_key.iter().chain(of_nats).chain(certificate.map(|it| &it.key))
    }
}

pub struct Server {
    runtime: Handle,
    node: Arc<Node>,
    socket: Socket,
    listeners: Listeners,
    stop: CancellationToken,
    leading: JoinHandle<Result<(), ServerError>>,
    snapshots: JoinHandle<()>,
    identity: JoinHandle<()>,
    _stops_when_dropped: DropGuard,
}

/// Opens sessions for an agent in the server's own process.
#[derive(Clone)]
pub struct LocalAgents {
    runtime: Handle,
    node: Arc<Node>,
    stop: CancellationToken,
}

impl LocalAgents {
    pub fn open_session(&self) -> (mpsc::Sender<FromAgent>, mpsc::Receiver<ToAgent>) {
        let _ends_with_the_server = self.runtime.enter();
        session::open(self.node.clone(), Agent::Own, &self.stop)
    }
}

impl Server {
    /// Opens and folds the log, and on one machine takes the lead. On a full disk, or before NATS
    /// is up, the server still starts, and answers reads.
    pub async fn start(config: ServerConfig) -> Result<Server, ServerError> {
        Self::start_in(config, None, Arc::default()).await
    }

    pub(super) async fn start_in(
        mut config: ServerConfig,
        seat: Option<Seat>,
        lasting: Arc<Lasting>,
    ) -> Result<Server, ServerError> {
        seat.iter().try_for_each(|seat| seat.complete(&mut config))?;
        let open = || open(&config, seat.clone(), lasting.clone());
        let is_shared = seat.is_some() || config.nats.is_some();
        let (node, inbox) =
            open().or_else(|error| mend(&config, is_shared, error).and_then(|()| open()))?;
        let ServerConfig { data_dir, nats, publish_to, listen, dns, prometheus, .. } = config;
        let listeners = Listeners::bind(&listen, &node).await?;
        if nats::is_wanted(&node) {
            let configured = tokio::task::block_in_place(|| nats::configure(&node));
            configured.map_err(failed_to("set up NATS in", &data_dir))?;
        }
        let (mut commits, mut problem) = (node.commits(), node.problem.subscribe());
        let stop = CancellationToken::new();
        let guard = stop.clone().drop_guard();
        if let Some(config) = dns {
            let dns = Dns::bind(&config).await;
            let dns = dns.map_err(|cause| ServerError::Dns(config.address, cause))?;
            spawn_until(&stop, dns.serve(node.clone()));
        }
        let leading = match node.cluster.clone() {
            Some(cluster) => tokio::spawn(cluster::run(
                node.clone(),
                cluster,
                nats,
                publish_to,
                inbox,
                stop.clone(),
            )),
            None => tokio::spawn(standalone::run(node.clone(), inbox, publish_to, stop.clone())),
        };
        spawn_until(&stop, nats::keep(node.clone()));
        spawn_until(&stop, nats::subscribers::keep(node.clone()));
        spawn_until(&stop, membership::keep(node.clone()));
        spawn_until(&stop, keep_secrets(node.clone()));
        spawn_until(&stop, crate::store::retired_records::restore_all(node.clone()));
        spawn_until(&stop, super::views::keep_up(node.clone()));
        spawn_until(&stop, webhooks::deliver(node.clone()));
        spawn_until(&stop, inventory::keep(node.clone()));
        spawn_until(&stop, load::measure(node.clone(), prometheus));
        let scrubbing = store::scrub::run(node.clone(), data_dir.clone(), stop.clone());
        let saving = keep_snapshots(node.clone(), stop.clone());
        let tabulating = tables::keep(node.clone(), stop.clone());
        let snapshots = tokio::spawn(async { tokio::join!(scrubbing, saving, tabulating).0 });
        tokio::select! {
            _ = commits.changed() => {}
            _ = problem.changed() => {}
        }
        identity::note(&node).await;
        let identity = tokio::spawn(identity::keep(node.clone(), stop.clone()));
        // The log's lock is held by now, so a socket left here belongs to no live server.
        let socket = lasting
            .socket
            .open(&data_dir)
            .map_err(failed_to("listen on a socket in", &data_dir))?;
        Ok(Server {
            runtime: Handle::current(),
            node,
            socket,
            listeners,
            stop,
            leading,
            snapshots,
            identity,
            _stops_when_dropped: guard,
        })
    }

    pub fn local_agents(&self) -> LocalAgents {
        LocalAgents {
            runtime: self.runtime.clone(),
            node: self.node.clone(),
            stop: self.stop.clone(),
        }
    }

    /// Serves until `shutdown`, then commits what was decided and saves a snapshot.
    pub async fn run(self, shutdown: CancellationToken) -> Result<(), ServerError> {
        self.run_until_next(shutdown).await.map(drop)
    }

    /// It also stops when it has to start again, and then says what is to be done first.
    pub(super) async fn run_until_next(
        mut self,
        shutdown: CancellationToken,
    ) -> Result<Option<Next>, ServerError> {
        let membership = &self.node.membership;
        let routes = http::routes(self.node.clone());
        let connections = CancellationToken::new();
        let ended = tokio::select! {
            never = self.socket.serve(routes.clone(), &connections) => match never {},
            never = self.listeners.serve(&self.node, routes, &connections) => match never {},
            ended = &mut self.leading => ended,
            replaced = rotation::keep(&self.node) => {
                self.stop.cancel();
                self.leading.await.map(|_| Err(replaced.into()))
            }
            who = witnesses::until_against_a_new_history(&self.node), if self.node.cluster.is_none() => {
                self.stop.cancel();
                self.leading.await.map(|_| Err(ServerError::HasPast(who)))
            }
            () = membership.ending.cancelled() => {
                self.stop.cancel();
                self.leading.await
            }
            () = shutdown.cancelled() => {
                self.stop.cancel();
                self.leading.await
            }
        };
        self.stop.cancel();
        drop((self.socket, self.listeners));
        let next = membership.take_next().filter(|_| !shutdown.is_cancelled());
        match next {
            Some(_) => tokio::time::sleep(LAST_ANSWERS).await,
            None => membership.lasting.stop_listening(),
        }
        self.snapshots.await?;
        self.identity.await?;
        connections.cancel();
        ended?.map(|()| next)
    }
}

/// Takes the data folder, and folds its log.
fn open(
    config: &ServerConfig,
    seat: Option<Seat>,
    lasting: Arc<Lasting>,
) -> Result<(Arc<Node>, Inbox), ServerError> {
    let (data_dir, name, is_alone) =
        (&config.data_dir, config.name.clone(), config.nats.is_none() && seat.is_none());
    let created = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(data_dir);
    created.map_err(failed_to("create the data folder", data_dir))?;
    let folder = Folder { data_dir, key_file: config.cluster_key.as_deref() };
    let store = match folder.key_file {
        _ if is_alone => folder.open_log(config.agent_has_past)?,
        None if seat.is_none() => return Err(ServerError::NoClusterKey),
        _ => RocksLog::open(data_dir)?,
    };
    if is_alone && store.is_copy() {
        return Err(LogError::IsCopy { path: data_dir.clone() }.into());
    }
    if seat.as_ref().is_some_and(|it| it.roster.home.keeper == name) && store.last().records > 0 {
        store.mark_as_copy()?;
    }
    let key = if seat.is_some() { folder.read_key()? } else { folder.open_key(&store)? };
    let upkeep = Upkeep::new(store.clone(), config.retention);
    let (mut fold, saved) = upkeep.recover()?;
    let is_empty = fold.head.records == 0;
    let has_gone_back = is_alone && !is_empty && folder.check_log(&store, &fold)?;
    let keys = Keyring::new(key, data_dir, folder.key_file);
    keys.follow(&fold.state)?;
    if !is_empty && (is_alone || store.is_copy()) {
        folder.check_key(&keys.current(), &fold.state)?;
    }
    store.keep_reserve();
    if has_gone_back {
        tracing::warn!("the log is older than its folder, and goes on as after a restore");
    }
    if has_gone_back || (is_alone && store.is_just_restored()) {
        store::begin_generation(data_dir, &store, &upkeep, &mut fold, name.clone())?;
    }
    tracing::info!("folded {} events, {saved} of them from a snapshot", fold.head.next_seq);

    let mut settings = Settings::default();
    settings.host_timeout = config.host_timeout.unwrap_or(settings.host_timeout);
    settings.max_jobs = config.max_jobs.unwrap_or(settings.max_jobs);
    settings.max_jobs_bytes = config.max_jobs_bytes.unwrap_or(settings.max_jobs_bytes);
    let cluster = (!is_alone).then(|| Cluster::new(&keys));
    let secrets = SecretStore::new(data_dir, &keys, !is_alone);
    let membership = Membership::new(data_dir, seat, keys.current(), lasting);
    let parts = (keys, secrets, IdentityFile::of(data_dir), Tables::of(data_dir), membership);
    let (node, inbox) = Node::new(name, settings, parts, cluster, store, upkeep, fold);
    if let Some(vault) = &config.vault {
        node.signer.vault.get_or_init(|| vault.clone());
    }
    if let Some(sign) = folder.sign_of_use(config.agent_has_past).filter(|_| !is_alone) {
        let who = || format!("this server's data folder has been used ({sign})");
        node.witnesses.show_past(who, None);
    }
    Ok((node, inbox))
}

/// A cluster's copy can get back whatever a repair leaves out.
fn mend(config: &ServerConfig, is_shared: bool, error: ServerError) -> Result<(), ServerError> {
    let is_copy = is_shared && RocksLog::holds_a_copy(&config.data_dir);
    if !is_copy || !matches!(&error, ServerError::Log(error) if error.is_damage()) {
        return Err(error);
    }
    match store::repair(&config.data_dir) {
        Ok(Some(store::Repair { damage, aside, .. })) => {
            let (damage, aside) = (damage.join("; "), aside.display());
            tracing::warn!(
                "mended this server's copy ({damage}); the damaged files are in {aside}"
            );
            Ok(())
        }
        Ok(None) => Err(error),
        Err(failure) => {
            tracing::error!("cannot mend this server's copy of the log: {failure}");
            Err(error)
        }
    }
}

fn failed_to(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> ServerError {
    move |cause| ServerError::Io { action, path: path.into(), cause }
}

fn spawn_until(stop: &CancellationToken, work: impl Future<Output: Send> + Send + 'static) {
    tokio::spawn(stop.clone().run_until_cancelled_owned(work));
}

async fn keep_secrets(node: Arc<Node>) {
    let leads = || node.role() == Role::Leader;
    secrets::keep(&node.secrets, node.store.clone(), node.commits(), leads).await
}

/// Runs until `stop`, and then saves once more.
async fn keep_snapshots(node: Arc<Node>, stop: CancellationToken) {
    let mut commits = node.commits();
    loop {
        let is_due = async {
            let has_grown = commits.wait_for(|fold| node.upkeep.wants_snapshot(fold));
            drop(tokio::time::timeout(LOOK_AT_AGE_EVERY, has_grown).await);
        };
        let stopping = stop.run_until_cancelled(is_due).await.is_none();
        node.past.forget();
        let node = node.clone();
        let _ = tokio::task::spawn_blocking(move || node.upkeep.tend(&node.committed())).await;
        if stopping {
            return;
        }
    }
}
