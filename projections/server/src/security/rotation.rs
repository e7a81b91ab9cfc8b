//! Replaces the cluster key, and does what follows from that on each server.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use orch_api::RotatedKey;
use orch_core::{
    Command, Fact, Hash, JobKey, Name, Refusal, RefusalKind, Request, Seq, State,
    protocol::session::ToAgent,
    spec::{JobSpec, OnChange},
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

use super::{
    cluster_key::{ClusterKeyError, MAX_KEYS},
    tls,
};
use crate::{
    runtime::{node::Node, peers::wire::Pulse, refusals::unavailable},
    store,
};

const SAVE_AGAIN_AFTER: Duration = Duration::from_secs(5);
/// For the servers that are up to save the key and encrypt their secrets again.
const SETTLE_PATIENCE: Duration = Duration::from_secs(30);
/// A server is silent for a moment while NATS takes the new key. After this long, it is down.
const SILENCE_PATIENCE: Duration = Duration::from_secs(5);
const LOOK_EVERY: Duration = Duration::from_millis(50);

/// Saves each new key. It ends only if the log has a key that this server was not given.
pub(crate) async fn keep(node: &Node) -> ClusterKeyError {
    let save = async {
        let mut keys = node.keys.subscribe();
        loop {
            let (is_rotated, ring) = (keys.borrow_and_update().number() > 0, node.keys.clone());
            if is_rotated
                && let Ok(Err(error)) = tokio::task::spawn_blocking(move || ring.save()).await
            {
                tracing::error!("cannot save the new cluster key: {error}");
                sleep(SAVE_AGAIN_AFTER).await;
            } else {
                let _ = keys.changed().await;
            }
        }
    };
    let check = async {
        let mut commits = node.commits();
        let _ = commits.wait_for(|fold| node.keys.follow(&fold.state).is_err()).await;
        node.keys.follow(&node.committed().state).err()
    };
    tokio::select! {
        Some(error) = check => error,
        never = save => never,
    }
}

/// The number of the key that this server has saved, and uses for its secrets and its NATS.
pub(crate) fn settled(node: &Node) -> u32 {
    let saved = node.keys.saved().map_or(0, |(number, _)| number);
    saved.min(node.secrets.sealed_under()).min(node.membership.nats_key.borrow().number())
}

/// For the length of one agent's session.
pub(crate) async fn tell_of_pin(node: Arc<Node>, to_agent: mpsc::Sender<ToAgent>) {
    let mut keys = node.keys.subscribe();
    loop {
        let key = keys.borrow_and_update().clone();
        if key.number() > 0 {
            let pin = Hash(*tls::authority(&key).pin.public_key());
            let _ = to_agent.send(ToAgent::Pin(pin)).await;
        }
        let _ = keys.changed().await;
    }
}

/// Returns once the servers that are up no longer accept the old key.
pub(crate) async fn rotate(
    node: &Node,
    request_for: impl Fn(Command) -> Result<Request, Refusal>,
) -> Result<RotatedKey, Refusal> {
    node.catch_up_for_read().await;
    let state = node.committed().state.clone();
    if node.key().number() as usize + 1 >= MAX_KEYS {
        let message = format!("a cluster can have {MAX_KEYS} keys, and this one has had them");
        return Err(Refusal::new(RefusalKind::Conflict, message));
    }
    let own = node.keys.exchange_key().map_err(|error| {
        Refusal::new(RefusalKind::Storage, format!("cannot save this server's own key: {error}"))
    })?;
    let present = members_up(node, &state);
    let mut recipients = BTreeSet::from_iter(state.access().exchange_keys().map(|(_, key)| key));
    recipients.extend(present.iter().filter_map(|pulse| pulse.exchange_key).chain([own]));
    let request = request_for(Command::RotateKey {
        rotated: node.keys.rotation(recipients.into_iter()),
        after: state.access().last_rotation().map(|last| last.fingerprint),
    })?;
    let stamp = request.stamp();
    let seq = match node.command(request).await {
        Ok(outcome) => outcome.seq,
        // Each try makes another key, so the leader takes a retry for a different request.
        Err(refusal) => {
            let earlier = stamp.and_then(|it| Some(node.committed().state.request(&it.key)?.seq));
            match earlier {
                Some(seq) if is_rotation(node, seq).await => Some(seq),
                _ => return Err(refusal),
            }
        }
    };
    let names = present.into_iter().map(|pulse| pulse.name).chain([node.name.clone()]);
    report(node, seq, names.collect()).await
}

async fn is_rotation(node: &Node, seq: Seq) -> bool {
    let log = node.store.clone();
    let fact = tokio::task::spawn_blocking(move || store::fact_at(&log, seq)).await;
    matches!(fact, Ok(Some(Fact::KeyRotated(_))))
}

/// A server that has been removed may still be running.
fn members_up(node: &Node, state: &State) -> Vec<Pulse> {
    let peers = node.cluster.iter().flat_map(|cluster| cluster.peers.all());
    peers.map(|peer| peer.pulse).filter(|pulse| state.counts_as_server(&pulse.name)).collect()
}

async fn report(
    node: &Node,
    seq: Option<Seq>,
    were_up: BTreeSet<Name>,
) -> Result<RotatedKey, Refusal> {
    let (key, deadline) = (node.key(), Instant::now() + SETTLE_PATIENCE);
    let state = node.committed().state.clone();
    let (mut done, mut last_heard) = (BTreeSet::new(), Instant::now());
    loop {
        let others = members_up(node, &state).into_iter().map(|pulse| (pulse.name, pulse.key));
        for (name, number) in others.chain([(node.name.clone(), settled(node))]) {
            if number >= key.number() {
                done.insert(name);
            } else if !done.contains(&name) {
                last_heard = Instant::now();
            }
        }
        let has_all = done.is_superset(&were_up) || last_heard.elapsed() > SILENCE_PATIENCE;
        if has_all && !(node.cluster.is_some() && node.keys.is_in_grace())
            || Instant::now() > deadline
        {
            break;
        }
        sleep(LOOK_EVERY).await;
    }
    let saved = node.keys.saved().filter(|(number, _)| *number >= key.number());
    let (_, key_file) = saved.ok_or_else(|| {
        unavailable("the key is replaced, but this server cannot save it yet; see its messages")
    })?;
    let mut waiting = were_up;
    waiting.extend(state.access().exchange_keys().map(|(name, _)| name.clone()));
    let known = state.servers().map(|(name, _)| name).chain(state.members().map(|it| &it.name));
    let left_out = known.filter(|name| !waiting.contains(*name) && state.counts_as_server(name));
    Ok(RotatedKey {
        seq,
        number: key.number(),
        pin: tls::authority(&key).pin,
        server: node.name.clone(),
        key_file: key_file.display().to_string(),
        left_out: BTreeSet::from_iter(left_out.cloned()).into_iter().collect(),
        waiting: waiting.difference(&done).cloned().collect(),
        servers: done.into_iter().collect(),
        jobs_to_restart: jobs_to_restart(&state),
    })
}

fn jobs_to_restart(state: &State) -> Vec<JobKey> {
    let keeps_its_identity = |spec: &JobSpec| {
        let tasks = spec.groups.values().flat_map(|group| group.tasks.values());
        let mut identities = tasks.flat_map(|task| task.files.identities.values());
        identities.any(|it| it.env.is_some() && it.on_change == OnChange::Nothing)
    };
    let jobs = state.jobs().filter(|job| keeps_its_identity(job.spec()));
    let running = jobs.filter(|job| state.attempts_of_job(job).any(|it| it.is_live()));
    running.map(|job| job.key.clone()).collect()
}
