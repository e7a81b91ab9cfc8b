//! Moving the log from one NATS to the next.
//!
//! Only a server that alone may lead moves the log. It stops, ends the old log with a record of its
//! own, and saves the new home: a crash before that leaves the cluster as it was. When it starts
//! again it gives the new stream that one record. The others have the rest, or get it from a copy.

use std::{path::Path, time::Duration};

use async_nats::Client;
use orch_api::{LogHome, Roster};
use orch_core::{Actor, ClusterMember, Event, Name, Seq, ServerAdmitted, ServerRemoved};
use orch_log::{JetStreamLog, NatsConfig, RocksLog};
use orch_record::{Fold, Log, LogError, StoredRecord};
use tokio::time::{sleep, timeout};

use super::{LOOK_EVERY, Next, seat::Seat};
use crate::{
    ServerError,
    nats::{self, User},
    runtime::{clock, node::Node},
    security::secrets,
    store::{election_after, random_generation},
};

/// From this many on, one can be lost.
const ENOUGH_TO_REPLICATE: usize = 3;
const FENCE_PATIENCE: Duration = Duration::from_secs(10);
const HANDOVER_PATIENCE: Duration = Duration::from_secs(10);
const PAGE_BYTES: usize = 1 << 20;

pub(crate) enum Move {
    /// From this server's node to one on each member.
    Replicate { old: Box<NatsConfig>, cluster: orch_core::Hash },
    /// To this server's node, as it is the last member.
    Gather,
    /// The same, from its copy alone, and with only these other members.
    Recover(Vec<ClusterMember>),
}

pub(super) async fn watch(node: &Node) {
    loop {
        sleep(LOOK_EVERY).await;
        if let Some(due) = due(node) {
            if matches!(due, Move::Gather) {
                drop(timeout(HANDOVER_PATIENCE, until_agents_are_free(node)).await);
            }
            return node.membership.end(Next::Move(due));
        }
    }
}

/// A server that is leaving needs the old NATS to arrange for its agent to stay.
async fn until_agents_are_free(node: &Node) {
    let is_waiting = |name: &Name| {
        let state = &node.committed().state;
        let is_free = state.access().is_freed(name) || state.access().credential(name).is_some();
        *name != node.name && state.host(name).is_some() && !is_free
    };
    while node.cluster.iter().flat_map(|it| it.peers.all()).any(|it| is_waiting(&it.pulse.name)) {
        sleep(LOOK_EVERY).await;
    }
}

fn due(node: &Node) -> Option<Move> {
    let (cluster, fold) =
        (node.cluster.as_ref().filter(|_| node.tenure.leads())?, node.committed());
    let Roster { home, members, next_seq } = node.membership.roster_at(&fold.state)?;
    if home.is_replicated {
        return (members.len() == 1 && members[0].name == node.name).then_some(Move::Gather);
    }
    // A server is ready once its copy has the last change of members, and so nearly all.
    let records = node.store.record_at_seq(next_seq.saturating_sub(1)).unwrap_or(0);
    let peers = cluster.peers.all();
    let is_ready = |member: &&ClusterMember| {
        peers.iter().any(|it| it.pulse.name == member.name && it.pulse.records > records)
    };
    let ready = members.iter().filter(is_ready).count();
    (ready >= ENOUGH_TO_REPLICATE && ready > members.len() / 2).then(|| Move::Replicate {
        old: nats::config_for(node, User::Log).into(),
        cluster: node.key().id(),
    })
}

/// The server has stopped. Returns the number of a home whose store is no longer needed.
pub(crate) async fn carry_out(data_dir: &Path, what: Move) -> Result<Option<u64>, ServerError> {
    let store = RocksLog::open_existing(data_dir)?;
    let Some(seat) = Seat::read(data_dir)? else { return Ok(None) };
    let own = &seat.own;
    let is_recovery = matches!(what, Move::Recover(_));
    let is_replicated = matches!(what, Move::Replicate { .. });
    match what {
        Move::Replicate { old, cluster } => {
            let fenced = timeout(FENCE_PATIENCE, fence(&store, own, &old, cluster)).await;
            fenced.map_err(|_| LogError::Unavailable { problem: "it did not answer".into() })??
        }
        // No other copy can have a record that this one lacks, so its own log is the one to end.
        Move::Gather if store.fold_to(Seq::MAX)?.state.members().len() == 1 => {
            store.append_blocking(&last_record(&store, own)?)?
        }
        // One has joined at the last moment.
        Move::Gather => return Ok(None),
        Move::Recover(kept) => begin_anew(&store, own, &kept)?,
    }
    let Fold { head, state, .. } = store.fold_to(Seq::MAX)?;
    let old = seat.roster.home.number;
    // By the clock, so that it is also above that of a move which this server never heard of.
    let number = (old + 1).max(clock::now().0);
    let home = LogHome { number, keeper: own.name.clone(), is_replicated, records: head.records };
    let roster =
        Roster { home, members: state.members().cloned().collect(), next_seq: head.next_seq };
    let saved = Seat { roster, ..seat }.save(data_dir);
    saved.map_err(|cause| ServerError::Io {
        action: "save the roster in",
        path: data_dir.into(),
        cause,
    })?;
    let place = if is_replicated { "every server" } else { "this machine" };
    tracing::info!("the log moves to NATS on {place}");
    Ok((!is_recovery).then_some(old))
}

fn last_record(store: &RocksLog, own: &ClusterMember) -> Result<StoredRecord, LogError> {
    let Fold { head, state, .. } = store.fold_to(Seq::MAX)?;
    Ok(election_after(&head, own.name.clone(), state.generation()))
}

/// An append that was given up may be in the stream, or on its way there. After this none can follow.
async fn fence(
    store: &RocksLog,
    own: &ClusterMember,
    old: &NatsConfig,
    cluster: orch_core::Hash,
) -> Result<(), LogError> {
    let stream = JetStreamLog::open(old.connect().await?, cluster).await?;
    loop {
        store.append_copies(&stream.read(store.last().records, PAGE_BYTES).await?)?;
        let record = last_record(store, own)?;
        match stream.append(&record).await {
            Err(LogError::Conflict { .. }) => sleep(LOOK_EVERY).await,
            appended => return appended.and_then(|()| store.append_blocking(&record)),
        }
    }
}

/// The copy may lack the last records, so hosts and subscribers are told that history has turned.
fn begin_anew(
    store: &RocksLog,
    own: &ClusterMember,
    kept: &[ClusterMember],
) -> Result<(), LogError> {
    let mut fold = store.fold_to(Seq::MAX)?;
    let election = election_after(&fold.head, own.name.clone(), random_generation());
    fold.push(&election)?;
    let stays = |member: &&ClusterMember| member.is(own) || kept.iter().any(|it| it.is(member));
    let gone = fold.state.members().filter(|it| !stays(it));
    let removed =
        gone.map(|it| Event::new(Actor::RESTORE, ServerRemoved { server: it.name.clone() }));
    let admitted = kept.iter().chain([own]).cloned();
    let admitted = admitted.map(|member| Event::new(Actor::RESTORE, ServerAdmitted { member }));
    let events = Vec::from_iter(removed.chain(admitted));
    let changes = StoredRecord::seal(&fold.head, fold.head.epoch, fold.head.time, &events)
        .expect("they are small");
    fold.push(&changes)?;
    store.append_copies(&[election])?;
    store.append_blocking(&changes)
}

/// Reaches the stream of the log's home, and waits until the log has arrived there.
pub(crate) async fn arrive(node: &Node, home: &LogHome) -> (Client, JetStreamLog) {
    let client = nats::connect(node, User::Log).await;
    loop {
        let problem = match open_stream(node, home, &client).await {
            Ok(Some(stream)) => return (client, stream),
            Ok(None) => format!(
                "NATS holds no log, and waits for it from server {}. If that server is gone, or \
                 NATS has lost its data, run `orch cluster recover`",
                home.keeper
            ),
            Err(problem) => problem,
        };
        node.problem.send_replace(Some(problem));
        sleep(LOOK_EVERY).await;
    }
}

async fn open_stream(
    node: &Node,
    home: &LogHome,
    client: &Client,
) -> Result<Option<JetStreamLog>, String> {
    let said = |error: LogError| error.to_string();
    let stream = JetStreamLog::open(client.clone(), node.key().id()).await.map_err(said)?;
    if stream.head().await.map_err(said)?.records > 0 {
        return Ok(Some(stream));
    }
    // Once others may have led, this copy is not known to be the longest.
    let records = node.store.last().records;
    let is_whole =
        if home.is_replicated { records == home.records } else { records >= home.records };
    if home.keeper != node.name || !is_whole {
        return Ok(None);
    }
    let (data_dir, fold, key) = (&node.membership.data_dir, node.committed(), node.key());
    let shared =
        secrets::migrate_secrets(data_dir, (&key, &fold.state), client.clone(), stream.replicas());
    shared.await.map_err(|refusal| refusal.message)?;
    for last in node.store.read(records.saturating_sub(1), 0).await.map_err(said)? {
        stream.begin_after(last.start()).await.map_err(said)?;
        stream.append(&last).await.map_err(said)?;
    }
    Ok(Some(stream))
}
