//! A server among others, with the log in NATS JetStream. It follows, and leads when it can.
//!
//! The lease decides who tries, and the log fences: a leader catches up, checks that it still holds
//! the lease, and only then appends its election, which fails if anyone has written since.

mod answer;
mod archives;
mod follower;
mod forward;
mod lease;
mod mend;

use std::{sync::Arc, time::Duration};

use async_nats::Client;
use follower::{Follower, Verdict};
use lease::LeaseKey;
use orch_core::{Actor, Command, Millis, Request};
use orch_log::{JetStreamLog, NatsConfig};
use orch_replica::{
    Election,
    election::{PAUSE_AFTER_FAILURE, Role},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    ServerError,
    integrations::publisher,
    runtime::{
        clock::uptime,
        clock_skew, leadership,
        node::{Inbox, Node},
        peers::{Cluster, PULSE_EVERY, wire},
    },
};

/// At shutdown, for each of: the last append, the release of the lease, the last answers.
const PARTING_PATIENCE: Duration = Duration::from_millis(1500);

/// A server whose clock is outvoted leaves a vacant lease to the others for this long. If they do
/// not take it, it leads by their time, and offers it again at intervals.
const OUTVOTED_WAITS: Duration = Duration::from_secs(8);
const OUTVOTED_LEADS: Duration = Duration::from_secs(60);

const ANNOUNCE_EVERY: Duration = Duration::from_secs(60);

/// Runs until `stop`. It fails only on what waiting cannot mend, such as the wrong cluster key.
pub(crate) async fn run(
    node: Arc<Node>,
    cluster: Arc<Cluster>,
    nats: NatsConfig,
    publish_to: Option<NatsConfig>,
    mut inbox: Inbox,
    stop: CancellationToken,
) -> Result<(), ServerError> {
    let (client, stream) = tokio::select! {
        joined = join(&node, &nats) => joined?,
        never = forward::forward(&node, &cluster, &mut inbox) => match never {},
        () = stop.cancelled() => return Ok(()),
    };
    let subscribe = |to| client.subscribe(wire::subject(to));
    let (own, all) = tokio::try_join!(subscribe(Some(cluster.peers.id)), subscribe(None))?;
    cluster.peers.use_client(client.clone());
    node.secrets.share_through(client.clone(), stream.replicas());
    let messages = futures_util::stream::select(own, all);
    let _listening = spawn_child(answer::listen(node.clone(), cluster.clone(), messages));
    let _announcing = spawn_child(announce(node.clone(), cluster.clone()));
    let publishing = spawn_child(publish(node.clone(), client.clone(), publish_to, stop.clone()));

    let mending = watch::Sender::new(None);
    let _mending = spawn_child(mend::keep_sound(
        node.clone(),
        cluster.clone(),
        stream.clone(),
        mending.clone(),
    ));

    let election = Election::new(cluster.peers.id.0, node.name.clone(), node.settings.host_timeout);
    let member = Member {
        lease: LeaseKey::new(client.clone(), stream.replicas()),
        follower: Arc::new(Follower::new(node.clone(), cluster.clone(), client.clone(), stream)),
        node,
        cluster,
        mending,
        stop,
    };
    tokio::select! {
        () = member.take_turns(election, &mut inbox) => {}
        Ok(Err(refused)) = publishing => return Err(refused.into()),
    }
    member.cluster.answering.close();
    let _ = timeout(PARTING_PATIENCE / 3, member.cluster.answering.wait()).await;
    let _ = timeout(PARTING_PATIENCE / 3, client.flush()).await;
    Ok(())
}

/// With `publish_to`, subscribers can be in a NATS account that has no way to the log.
async fn publish(
    node: Arc<Node>,
    own: Client,
    publish_to: Option<NatsConfig>,
    stop: CancellationToken,
) -> Result<(), orch_record::LogError> {
    let client = match publish_to {
        Some(nats) => nats.connect().await?,
        None => own,
    };
    publisher::publish_events(client, &node, stop).await;
    Ok(())
}

fn spawn_child<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> AbortOnDropHandle<T> {
    AbortOnDropHandle::new(tokio::spawn(work))
}

async fn join(node: &Node, nats: &NatsConfig) -> Result<(Client, JetStreamLog), ServerError> {
    node.problem.send_replace(Some("this server is waiting for NATS".into()));
    let client = nats.connect().await?;
    let stream = JetStreamLog::open(client.clone(), node.key.id()).await?;
    Ok((client, stream))
}

/// Tells the leader which format this server can read. Only news is appended.
async fn announce(node: Arc<Node>, cluster: Arc<Cluster>) {
    loop {
        cluster.peers.next_leader(None).await;
        // The log knows servers by name, so those that share one speak for the oldest of them.
        let own = node.settings.understands;
        let understands = cluster.peers.understood_by(&node.name).map_or(own, |all| all.min(own));
        let command = Command::JoinServer { server: node.name.clone(), understands };
        let told = node.command(Request { actor: Actor::LEADER, key: None, command }).await;
        sleep(if told.is_ok() { ANNOUNCE_EVERY } else { PULSE_EVERY }).await;
    }
}

struct Member {
    node: Arc<Node>,
    cluster: Arc<Cluster>,
    follower: Arc<Follower>,
    lease: LeaseKey,
    /// Why the copy is to be rebuilt, until it has been.
    mending: watch::Sender<Option<mend::Reason>>,
    stop: CancellationToken,
}

impl Member {
    async fn take_turns(&self, mut election: Election, inbox: &mut Inbox) {
        let tenure = &self.node.tenure;
        // Long enough to hear how much history the other servers hold, and with none, the agents.
        let mut pause = PULSE_EVERY * if self.node.committed().head.records > 0 { 2 } else { 3 };
        while !self.stop.is_cancelled() {
            let due = *self.mending.borrow();
            if let Some(reason) = due {
                tokio::select! {
                    () = self.follower.rebuild(reason) => drop(self.mending.send_replace(None)),
                    never = forward::forward(&self.node, &self.cluster, inbox) => match never {},
                }
            }
            tokio::select! {
                () = self.mending_is_due() => continue,
                () = self.campaign(&mut election, pause) => {}
                never = self.follower.follow() => match never {},
                never = forward::forward(&self.node, &self.cluster, inbox) => match never {},
                () = self.stop.cancelled() => return,
            }
            let grace = election.inherited_grace(uptime());
            let overdue = async {
                self.stop.cancelled().await;
                sleep(PARTING_PATIENCE).await;
            };
            let reason = tokio::select! {
                reason = self.lead(inbox, grace) => reason,
                () = self.lease.serve(&mut election, Role::Holding, tenure) => "the lease is lost".into(),
                () = self.follower.audit() => "the log in NATS cannot be trusted".into(),
                () = self.outvoted() => "its clock is far from the others'".into(),
                () = self.mending_is_due() => "its copy is to be mended".into(),
                never = self.follower.trim() => match never {},
                () = overdue => "the server is stopping, and NATS does not answer".into(),
            };
            election.resign(uptime());
            tenure.set(election.tenure());
            tenure.elected.send_replace(false);
            tracing::info!("no longer the leader: {reason}");
            let releasing = self.lease.serve(&mut election, Role::Releasing, tenure);
            let _ = timeout(PARTING_PATIENCE, releasing).await;
            pause = PAUSE_AFTER_FAILURE;
        }
    }

    async fn mending_is_due(&self) {
        drop(self.mending.subscribe().wait_for(Option::is_some).await);
    }

    /// Returns once this server holds the lease.
    async fn campaign(&self, election: &mut Election, pause: Duration) {
        let (tenure, not_before) = (&self.node.tenure, Instant::now() + pause);
        let mut vacant = None;
        while election.role() != Role::Holding {
            election.resign(uptime());
            self.lease.serve(election, Role::Watching, tenure).await;
            tokio::time::sleep_until(not_before).await;
            vacant.take_if(|(lease, _)| lease != election.lease());
            let (_, since) = vacant.get_or_insert((election.lease().clone(), Instant::now()));
            if self.follower.catch_up().await == Verdict::Agrees
                && (!clock_skew::compare(&self.node) || since.elapsed() >= OUTVOTED_WAITS)
            {
                election.take(uptime());
                self.lease.serve(election, Role::Taking, tenure).await;
            }
        }
    }

    /// A leader that is outvoted later takes over the others' time, and that step ends its term.
    async fn outvoted(&self) {
        sleep(OUTVOTED_LEADS).await;
        while !clock_skew::compare(&self.node) {
            sleep(PULSE_EVERY).await;
        }
    }

    /// Gives the reason that the term ended.
    async fn lead(&self, inbox: &mut Inbox, host_grace: Millis) -> String {
        // The former leader may have written until the lease changed hands.
        if self.follower.catch_up().await != Verdict::Agrees || !self.node.tenure.holds() {
            return "it could not catch up in time".into();
        }
        tracing::info!("leading from epoch {}", self.node.committed().head.epoch + 1);
        match leadership::lead(&self.node, &self.follower, inbox, host_grace, &self.stop).await {
            Ok(()) if self.stop.is_cancelled() => "the server is stopping".into(),
            Ok(()) => "its clock was set, or is far from the others'".into(),
            Err(error) => error.to_string(),
        }
    }
}
