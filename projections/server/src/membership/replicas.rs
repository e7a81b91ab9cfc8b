//! Which nodes vote in NATS, and making those the members' nodes.
//!
//! NATS has a Raft group for its own affairs, and one for each stream. A node joins the first by
//! itself. The leader of orch takes out the nodes of removed servers, and sets the streams' replicas.

use std::time::Duration;

use async_nats::Client;
use futures_util::future::join_all;
use orch_core::ClusterMember;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::{
    sync::OnceCell,
    time::{sleep, timeout},
};

use super::status;
use crate::{
    integrations::publisher::STREAM as EVENTS_STREAM,
    nats::{self, User},
    runtime::node::Node,
};

/// Those without which nothing is written.
const VITAL_STREAMS: [&str; 3] = ["ORCH_LOG", "KV_ORCH_LEASE", SECRETS_STREAM];
const SECRETS_STREAM: &str = "KV_ORCH_SECRETS";
/// NATS allows no more.
const MAX_REPLICAS: usize = 5;
const PATIENCE: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// A leader hears from each follower every second.
const SILENT_AFTER: Duration = Duration::from_secs(3);
/// While writes go on, a sound follower is often a few entries behind.
const HARMLESS_LAG: u64 = 64;

#[derive(Default)]
pub(super) struct Clients {
    system: OnceCell<Client>,
    events: OnceCell<Client>,
}

/// As its leader tells of it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Group {
    leader: String,
    replicas: Vec<Follower>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Follower {
    /// A name is not known for a node that has been away since the leader started.
    peer: String,
    current: bool,
    offline: bool,
    pending: bool,
    lag: u64,
    /// Nanoseconds since it was heard, or 0 if it never was.
    active: u64,
}

#[derive(Deserialize)]
struct Stream {
    config: Value,
    #[serde(default)]
    cluster: Group,
}

pub(super) struct Groups {
    /// None for a NATS that orch does not run.
    meta: Option<Group>,
    streams: Vec<Stream>,
}

/// As NATS derives it from a node's name.
fn peer_id(name: &str) -> String {
    const DIGITS: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    let hash = digest(&SHA256, name.as_bytes());
    hash.as_ref()[..8].iter().map(|byte| char::from(DIGITS[usize::from(byte % 62)])).collect()
}

fn peer_of(member: &ClusterMember) -> String {
    peer_id(&nats::node_name(member))
}

impl Group {
    /// Each voter's ID, and whether it is in step.
    fn voters(&self) -> impl Iterator<Item = (String, bool)> {
        let followers = self.replicas.iter().map(|it| {
            let is_near = it.active > 0 && it.lag < HARMLESS_LAG;
            let is_heard = !it.offline && Duration::from_nanos(it.active) < SILENT_AFTER;
            (it.peer.clone(), is_heard && !it.pending && (it.current || is_near))
        });
        followers.chain([(peer_id(&self.leader), true)])
    }

    fn stranger(&self, peers: &[String]) -> Option<String> {
        self.voters().map(|(id, _)| id).find(|id| !peers.contains(id))
    }
}

impl Groups {
    fn all(&self) -> impl Iterator<Item = &Group> {
        self.meta.iter().chain(self.streams.iter().map(|stream| &stream.cluster))
    }

    fn votes_of(&self, member: &ClusterMember) -> impl Iterator<Item = bool> {
        let peer = peer_of(member);
        self.all().flat_map(Group::voters).filter(move |(id, _)| *id == peer).map(|(_, is)| is)
    }

    pub(super) fn has(&self, member: &ClusterMember) -> bool {
        self.votes_of(member).next().is_some()
    }

    /// Whether its node has all of the log, and votes on it.
    pub(super) fn replicates(&self, member: &ClusterMember) -> bool {
        self.votes_of(member).filter(|is_in_step| *is_in_step).count() == self.all().count()
    }

    /// The same, or it stands by because the streams have all the replicas that they can.
    pub(super) fn can_use(&self, member: &ClusterMember) -> bool {
        let are_full = self.all().all(|group| group.voters().count() >= MAX_REPLICAS);
        self.replicates(member)
            || (are_full && self.has(member) && self.votes_of(member).all(|it| it))
    }

    /// How many voters every group can spare. With `live`, only those members' nodes count.
    pub(super) fn tolerate(&self, live: Option<&[&ClusterMember]>) -> usize {
        let live = live.map(|live| Vec::from_iter(live.iter().map(|member| peer_of(member))));
        let spare = |group: &Group| {
            let counts = |id: &String| live.as_ref().is_none_or(|live| live.contains(id));
            let sound = group.voters().filter(|(id, is_in_step)| *is_in_step && counts(id)).count();
            sound.saturating_sub(group.voters().count() / 2 + 1)
        };
        self.all().map(spare).min().unwrap_or(0)
    }
}

async fn ask<T: DeserializeOwned>(client: &Client, subject: String, body: Value) -> Option<T> {
    let asked = timeout(PATIENCE, client.request(subject.clone(), body.to_string().into())).await;
    let answer: Value = serde_json::from_slice(&asked.ok()?.ok()?.payload).ok()?;
    if let Some(error) = answer.get("error") {
        tracing::debug!("NATS refused {subject}: {error}");
        return None;
    }
    serde_json::from_value(answer).ok()
}

async fn client<'a>(node: &Node, cell: &'a OnceCell<Client>, user: User) -> Option<&'a Client> {
    timeout(PATIENCE, cell.get_or_init(|| nats::connect(node, user))).await.ok()
}

async fn stream(client: &Client, name: &str) -> Option<Stream> {
    ask(client, format!("$JS.API.STREAM.INFO.{name}"), json!({})).await
}

async fn meta_group(node: &Node) -> Option<Group> {
    let system = client(node, &node.membership.system.system, User::System).await?;
    let subject = "$SYS.REQ.SERVER.PING.JSZ".into();
    let mut answer: Value = ask(system, subject, json!({"leader_only": true})).await?;
    serde_json::from_value(answer.pointer_mut("/data/meta_cluster")?.take()).ok()
}

/// None unless every group has a leader.
pub(super) async fn look(node: &Node) -> Option<Groups> {
    let log = node.cluster.as_ref()?.peers.client()?;
    let is_replicated = node.membership.home.as_ref().is_some_and(|home| home.is_replicated);
    let meta = async { if is_replicated { meta_group(node).await.map(Some) } else { Some(None) } };
    // In a NATS that orch does not run, their bucket is made with the first secret.
    let has_secrets = node.committed().state.secrets().len() > 0;
    let names = VITAL_STREAMS.into_iter().filter(|name| has_secrets || *name != SECRETS_STREAM);
    let streams = Vec::from_iter(names.map(|name| stream(log, name)));
    let (meta, streams) = tokio::join!(meta, join_all(streams));
    let groups = Groups { meta: meta?, streams: streams.into_iter().collect::<Option<_>>()? };
    let are_led = groups.all().all(|group| !group.leader.is_empty());
    are_led.then_some(groups)
}

pub(super) async fn keep(node: &Node) {
    while node.membership.home.as_ref().is_some_and(|home| home.is_replicated) {
        sleep(LOOK_EVERY).await;
        if node.tenure.leads() {
            adjust(node).await;
        }
    }
}

/// One change of each group. None if NATS does not answer, or refuses for now.
async fn adjust(node: &Node) -> Option<()> {
    let clients = &node.membership.system;
    // Read before the members, so that it cannot have the node of one who has only just joined.
    let meta = meta_group(node).await?;
    let members = node.membership.roster_at(&node.committed().state)?.members;
    // The last member moves the log.
    if members.len() < 2 || !node.tenure.leads() {
        return None;
    }
    let peers = Vec::from_iter(members.iter().map(peer_of));
    if let Some(peer) = meta.stranger(&peers) {
        let system = clients.system.get()?;
        if peer == peer_id(&meta.leader) {
            return ask::<Value>(system, "$JS.API.META.LEADER.STEPDOWN".into(), json!({}))
                .await
                .map(drop);
        }
        ask::<Value>(system, "$JS.API.SERVER.REMOVE".into(), json!({"peer_id": peer})).await?;
        tracing::info!("took a removed server's node out of NATS");
        return Some(());
    }
    let is_up = |it: &&ClusterMember| {
        status::is_heard(node, &it.name) && meta.voters().any(|vote| vote == (peer_of(it), true))
    };
    let (most, up) = (members.len().min(MAX_REPLICAS), members.iter().filter(is_up).count());
    let log = node.cluster.as_ref()?.peers.client()?;
    let events = client(node, &clients.events, User::Publisher).await?;
    let streams =
        VITAL_STREAMS.map(|name| (log, name)).into_iter().chain([(events, EVENTS_STREAM)]);
    let feeders = node.membership.feeders.clients();
    let streams = streams.chain(feeders.iter().map(|client| (client, EVENTS_STREAM)));
    let adjusted = streams.map(|(client, name)| async move {
        let Stream { mut config, .. } = stream(client, name).await?;
        let replicas = config["num_replicas"].as_u64()? as usize;
        let wanted = replicas.max(up).min(most);
        if wanted != replicas {
            config["num_replicas"] = wanted.into();
            ask::<Value>(client, format!("$JS.API.STREAM.UPDATE.{name}"), config).await?;
            tracing::info!("stream {name} now has {wanted} replicas");
        }
        Some(())
    });
    join_all(Vec::from_iter(adjusted)).await.into_iter().collect()
}
