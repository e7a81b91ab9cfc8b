//! Tokens that have an account in NATS.
//!
//! Users of one account can reach each other's consumers and inboxes, and have NATS publish on any
//! subject. So each token has an account to itself, which imports nothing. The leader writes the
//! events that the token may see to a stream there, and any server takes its commands there.

use std::{collections::BTreeMap, fs, sync::Arc, time::Duration};

use async_nats::{Client, connection};
use orch_api::NatsAddresses;
use orch_core::{Hash, Refusal, RefusalKind, State, state::Token};
use orch_log::NatsStream;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{LOOK_EVERY, User, connect, nodes, process, store_of};
use crate::{ClusterKey, integrations::publisher, runtime::node::Node};

const ACCOUNT_PREFIX: &str = "TOKEN_";
const MAX_CONNECTIONS: u32 = 256;
const MAX_CONSUMERS: u32 = 100;
/// For NATS to start, or to read its settings and make a stream.
const READY_PATIENCE: Duration = Duration::from_secs(30);
const PURGE_EVERY: Duration = Duration::from_secs(10);
/// It reads its stream, but cannot fill or enlarge it, or make another.
const MAY_PUBLISH: [&str; 12] = [
    "orch.commands.>",
    "orch.queries.>",
    "$JS.API.INFO",
    "$JS.API.STREAM.NAMES",
    "$JS.API.STREAM.INFO.ORCH_EVENTS",
    "$JS.API.STREAM.MSG.GET.ORCH_EVENTS",
    "$JS.API.CONSUMER.*.ORCH_EVENTS",
    "$JS.API.CONSUMER.*.ORCH_EVENTS.>",
    "$JS.API.CONSUMER.DURABLE.CREATE.ORCH_EVENTS.*",
    "$JS.API.CONSUMER.MSG.NEXT.ORCH_EVENTS.*",
    "$JS.ACK.>",
    "$JS.FC.>",
];

/// This server's connection to each account.
#[derive(Default)]
pub(crate) struct Feeders(watch::Sender<BTreeMap<Hash, Client>>);

impl Feeders {
    pub(crate) fn clients(&self) -> Vec<Client> {
        self.0.borrow().values().cloned().collect()
    }
}

pub(super) fn all(state: &State) -> impl Iterator<Item = &Arc<Token>> {
    state.access().tokens().filter(|it| it.grant.nats_password_hash.is_some() && !it.lapsed)
}

fn account(token: &Token) -> String {
    format!("{ACCOUNT_PREFIX}{}", orch_client::nats_user(token.secret_hash))
}

/// Their part of the configuration's `accounts`. Nothing that a user chose freely is in it.
pub(super) fn render(key: &ClusterKey, state: &State, home: u64) -> String {
    let render = |token: &Arc<Token>| {
        let (feeder, password) = User::Feeder(token.secret_hash).login(key, home);
        let user = orch_client::nats_user(token.secret_hash);
        let hash = token.grant.nats_password_hash.as_deref().unwrap_or_default();
        format!(
            "  {} {{
    jetstream {{max_consumers: {MAX_CONSUMERS}}}
    limits {{max_connections: {MAX_CONNECTIONS}}}
    users: [
      {{user: {feeder:?}, password: {password:?}}}
      {{user: {user:?}, password: {hash:?}, permissions {{publish: {MAY_PUBLISH:?}}}}}
    ]
  }}\n",
            account(token)
        )
    };
    all(state).map(render).collect()
}

/// Where subscribers connect. It refuses if they could not.
pub(crate) fn addresses(node: &Node) -> Result<NatsAddresses, Refusal> {
    let refuse = |why: String| Refusal::new(RefusalKind::NotFound, why);
    if node.cluster.is_some() && node.membership.home.is_none() {
        let why = "this cluster uses a NATS of your own, whose accounts orch cannot change; \
                   `ops/nats/configure` has made subscriber.env (see docs/guides/own-nats.md)";
        return Err(refuse(why.into()));
    }
    process::check_program().map_err(refuse)?;
    Ok(NatsAddresses { addresses: nodes(node).iter().map(|it| it.at(it.nats_port)).collect() })
}

/// Waits for a new token's stream, so that its holder can use it at once.
pub(crate) async fn until_ready(node: &Node, secret_hash: Hash) {
    let ready = async {
        let stream =
            NatsStream::new(connect(node, User::Feeder(secret_hash)).await, publisher::STREAM);
        while stream.info().await.is_err() {
            sleep(LOOK_EVERY).await;
        }
    };
    let _ = timeout(READY_PATIENCE, ready).await;
}

/// Runs until it is dropped.
pub(crate) async fn keep(node: Arc<Node>) {
    if node.cluster.is_none() || node.membership.home.is_some() {
        tokio::join!(feed_all(&node), purge_ended(&node));
    }
}

async fn feed_all(node: &Arc<Node>) {
    let (mut commits, mut feeds) = (node.commits(), BTreeMap::new());
    let clients = &node.membership.feeders.0;
    loop {
        let state = commits.borrow_and_update().state.clone();
        let wanted = BTreeMap::from_iter(all(&state).map(|it| (it.secret_hash, it.clone())));
        drop(state);
        feeds.retain(|secret_hash, _| wanted.contains_key(secret_hash));
        clients.send_modify(|all| all.retain(|secret_hash, _| wanted.contains_key(secret_hash)));
        for (secret_hash, token) in wanted {
            feeds
                .entry(secret_hash)
                .or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(feed(node.clone(), token))));
        }
        sleep(LOOK_EVERY).await;
        let _ = commits.changed().await;
    }
}

async fn feed(node: Arc<Node>, token: Arc<Token>) {
    loop {
        let client = connect(&node, User::Feeder(token.secret_hash)).await;
        let clients = &node.membership.feeders.0;
        clients.send_modify(|all| drop(all.insert(token.secret_hash, client.clone())));
        let lost = async {
            while client.connection_state() == connection::State::Connected {
                sleep(LOOK_EVERY).await;
            }
        };
        tokio::select! {
            () = publisher::publish_for(client.clone(), &node, Some(token.clone())) => {}
            () = lost => {}
        }
        sleep(LOOK_EVERY).await;
    }
}

/// NATS keeps the stream of an account that has gone. The accounts with a folder here were once in
/// this server's state, so one that is no longer has ended for good.
async fn purge_ended(node: &Node) {
    let store =
        store_of(&node.membership.data_dir, node.membership.home_number()).join("jetstream");
    node.until_caught_up().await;
    loop {
        sleep(PURGE_EVERY).await;
        let folders = fs::read_dir(&store).into_iter().flatten().flatten();
        let mut ended: Vec<_> =
            folders.filter_map(|it| it.file_name().into_string().ok()).collect();
        ended.retain(|name| name.starts_with(ACCOUNT_PREFIX));
        let fold = node.committed();
        ended.retain(|name| all(&fold.state).all(|token| account(token) != *name));
        drop(fold);
        for name in ended {
            // It is left over once NATS has purged the stream, or has stopped.
            let streams = fs::read_dir(store.join(&name).join("streams"));
            if !node.membership.lasting.nats.is_started()
                || streams.into_iter().flatten().count() == 0
            {
                drop(fs::remove_dir_all(store.join(&name)));
                continue;
            }
            let purge = async {
                let system = connect(node, User::System).await;
                system.request(format!("$JS.API.ACCOUNT.PURGE.{name}"), "".into()).await
            };
            let _ = timeout(PURGE_EVERY, purge).await;
        }
    }
}
