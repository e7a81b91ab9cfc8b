//! A server among others, with the log in NATS JetStream. It follows, and leads when it can.

mod answer;
mod archives;
mod follower;
mod forward;
mod lease;
mod mend;

use std::{sync::Arc, time::Duration};

use async_nats::Client;
use follower::{Follower, Verdict};
use futures_util::{FutureExt, future::BoxFuture};
use lease::LeaseKey;
use orch_core::{Actor, Command, Request};
use orch_log::{JetStreamLog, NatsConfig};
use orch_record::{LogError, StoredRecord};
use orch_replica::{Fitness, election};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    ServerError,
    integrations::publisher,
    membership::moves,
    nats::{self, User},
    runtime::{
        clock::uptime,
        clock_skew,
        driver::{Backend, Driver, Input, Replica},
        node::{Inbox, Node},
        peers::{Cluster, PULSE_EVERY, wire},
    },
};

/// At shutdown, for each of: the last append, the release of the lease, the last answers.
const PARTING_PATIENCE: Duration = Duration::from_millis(1500);

/// A leader whose clock is outvoted leads by the others' time, and offers the lease at intervals.
const OUTVOTED_LEADS: Duration = Duration::from_secs(60);

const ANNOUNCE_EVERY: Duration = Duration::from_secs(60);

/// Without `nats`, the log is in the NATS that orch runs.
///
/// Runs until `stop`. It fails only on what waiting cannot mend, such as the wrong cluster key.
pub(crate) async fn run(
    node: Arc<Node>,
    cluster: Arc<Cluster>,
    nats: Option<NatsConfig>,
    publish_to: Option<NatsConfig>,
    mut inbox: Inbox,
    stop: CancellationToken,
) -> Result<(), ServerError> {
    let (client, stream) = tokio::select! {
        joined = join(&node, nats.as_ref()) => joined?,
        never = forward::forward(&node, &cluster, &mut inbox) => match never {},
        () = stop.cancelled() => return Ok(()),
    };
    let stream = stream.telling(cluster.room.clone());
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

    let member = Arc::new(Member {
        lease: LeaseKey::new(client.clone(), stream.replicas(), cluster.room.clone()),
        follower: Follower::new(node.clone(), cluster.clone(), client.clone(), stream),
        node,
        cluster,
        mending,
        stop,
    });
    tokio::select! {
        () = member.take_turns(&mut inbox) => {}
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
) -> Result<(), LogError> {
    let client = match publish_to {
        Some(nats) => nats.connect().await?,
        None if node.membership.home.is_some() => nats::connect(&node, User::Publisher).await,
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

async fn join(
    node: &Node,
    nats: Option<&NatsConfig>,
) -> Result<(Client, JetStreamLog), ServerError> {
    node.problem.send_replace(Some("this server is waiting for NATS".into()));
    let Some(nats) = nats else {
        let home = node.membership.home.as_ref().expect("a cluster has a NATS of either sort");
        return Ok(moves::arrive(node, home).await);
    };
    let client = nats.connect().await?;
    let stream = JetStreamLog::open(client.clone(), node.key().id()).await?;
    Ok((client, stream))
}

/// Tells the leader which format this server can read. Only news is appended.
async fn announce(node: Arc<Node>, cluster: Arc<Cluster>) {
    loop {
        cluster.peers.next_leader(None).await;
        // The log knows servers by name, so those that share one speak for the oldest of them.
        let own = node.settings.understands;
        let understands = cluster.peers.understood_by(&node.name).map_or(own, |all| all.min(own));
        let namesakes = cluster.peers.all().into_iter().filter(|it| it.pulse.name == node.name);
        let exchange_key = namesakes.filter_map(|it| it.pulse.exchange_key);
        let exchange_key = exchange_key.chain(node.keys.exchange_key().ok()).min();
        let command = Command::JoinServer { server: node.name.clone(), understands, exchange_key };
        if node.membership.is_removed(&node.committed().state) {
            return;
        }
        let told = node.command(Request::new(Actor::LEADER, command)).await;
        sleep(if told.is_ok() { ANNOUNCE_EVERY } else { PULSE_EVERY }).await;
    }
}

struct Member {
    node: Arc<Node>,
    cluster: Arc<Cluster>,
    follower: Follower,
    lease: LeaseKey,
    /// Why the copy is to be rebuilt, until it has been.
    mending: watch::Sender<Option<mend::Reason>>,
    stop: CancellationToken,
}

impl Backend for Member {
    fn append(&self, record: StoredRecord) -> BoxFuture<'_, Result<(), LogError>> {
        self.follower.append(record).boxed()
    }

    fn catch_up(&self) -> BoxFuture<'_, Fitness> {
        let judge = |verdict| match verdict {
            _ if !self.may_lead() => Fitness::Unfit,
            Verdict::Agrees if clock_skew::compare(&self.node) => Fitness::Outvoted,
            Verdict::Agrees => Fitness::Fit,
            _ => Fitness::Unfit,
        };
        self.follower.catch_up().map(judge).boxed()
    }

    fn call_lease(&self, request: election::Request) -> BoxFuture<'_, election::Answer> {
        match request {
            election::Request::Read if !self.may_lead() => {
                std::future::ready(election::Answer::Failed).boxed()
            }
            request => self.lease.call(request).map(|answer| self.free_if_new(answer)).boxed(),
        }
    }
}

impl Member {
    async fn take_turns(self: &Arc<Self>, inbox: &mut Inbox) {
        let Node { name, settings, .. } = &*self.node;
        // Long enough to hear how much history the other servers hold, and with none, the agents.
        let pause = PULSE_EVERY * if self.node.committed().head.records > 0 { 2 } else { 3 };
        let id = self.cluster.peers.id.0;
        let replica = Replica::among_rivals(id, name.clone(), settings.clone(), uptime() + pause);
        let mut driver = Driver::new(self.node.clone(), self.clone(), replica, &self.stop);
        while !driver.has_stopped() {
            let has_won = tokio::select! {
                () = driver.campaign() => true,
                () = self.mending_is_due() => false,
                never = self.follower.follow() => match never {},
                never = forward::forward(&self.node, &self.cluster, inbox) => match never {},
                () = self.parting_is_overdue() => return,
            };
            let reason = match has_won {
                true => self.lead(&mut driver, inbox).await,
                false => Some("its copy is to be mended"),
            };
            reason.into_iter().for_each(|reason| driver.handle(Input::Resign(reason)));
            let due = *self.mending.borrow();
            if let Some(reason) = due {
                let _ = timeout(PARTING_PATIENCE, driver.release()).await;
                tokio::select! {
                    () = self.follower.rebuild(reason) => drop(self.mending.send_replace(None)),
                    never = forward::forward(&self.node, &self.cluster, inbox) => match never {},
                }
            }
        }
    }

    /// Gives the reason to resign, unless the replica has stepped down by itself.
    async fn lead(&self, driver: &mut Driver, inbox: &mut Inbox) -> Option<&'static str> {
        Some(tokio::select! {
            biased;
            () = driver.lead(inbox) => return None,
            () = self.follower.audit() => "the log in NATS cannot be trusted",
            () = self.barred() => "it has been removed from the cluster",
            () = self.outvoted() => "its clock is far from the others'",
            () = self.mending_is_due() => "its copy is to be mended",
            never = self.follower.trim() => match never {},
            () = self.parting_is_overdue() => "the server is stopping, and NATS does not answer",
        })
    }

    fn may_lead(&self) -> bool {
        self.node.membership.may_lead(&self.node.committed().state)
    }

    /// An empty bucket is otherwise waited out, since it may have been lost under a leader.
    fn free_if_new(&self, answer: election::Answer) -> election::Answer {
        let Node { membership, name, settings, .. } = &*self.node;
        let records = self.node.committed().head.records;
        let has_had_no_rival =
            membership.home.as_ref().is_some_and(|it| !it.is_replicated || it.records == records);
        match answer {
            election::Answer::Read(lease) if lease.revision == 0 && has_had_no_rival => {
                let (name, host_grace) = (name.clone(), settings.host_timeout);
                let entry = Some(election::Entry { holder: None, name, host_grace });
                election::Answer::Read(election::Lease { entry, ..lease })
            }
            answer => answer,
        }
    }

    async fn barred(&self) {
        while self.may_lead() {
            sleep(PULSE_EVERY).await;
        }
    }

    async fn parting_is_overdue(&self) {
        self.stop.cancelled().await;
        sleep(PARTING_PATIENCE).await;
    }

    async fn mending_is_due(&self) {
        drop(self.mending.subscribe().wait_for(Option::is_some).await);
    }

    /// A leader that is outvoted later takes over the others' time, and that step ends its term.
    async fn outvoted(&self) {
        sleep(OUTVOTED_LEADS).await;
        while !clock_skew::compare(&self.node) {
            sleep(PULSE_EVERY).await;
        }
    }
}
