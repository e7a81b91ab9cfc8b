//! What the parts of a server share: the committed state, and the way to the leader.

use std::{
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use orch_api::{PausedController, Position, Role};
use orch_core::{
    Event, Millis, Name, Outcome, Refusal, Request,
    protocol::{
        query,
        session::{OutputChunk, OutputRead},
    },
};
use orch_log::RocksLog;
use orch_projections::{Paused, Settings};
use orch_record::Fold;
use tokio::sync::{Mutex, mpsc, oneshot, watch};

use crate::{
    ClusterKey,
    membership::Membership,
    runtime::{
        fair_queue::FairQueue,
        gauges::Gauges,
        peers::Cluster,
        refusals::{stopping, unavailable},
        sessions::Sessions,
        tenure::SharedTenure,
        views::Views,
        witnesses::Witnesses,
    },
    security::{keyring::Keyring, secrets::SecretStore, workload_identity::Signer},
    store::{as_of::Past, identity::IdentityFile, upkeep::Upkeep},
    tables::Tables,
};

/// How long anything waits for a cluster's leader. It spans a failover.
pub(crate) const LEADER_PATIENCE: Duration = Duration::from_secs(4);
/// Users' commands that wait for the leader. More are refused.
const QUEUED_COMMANDS: usize = 4096;
/// Agents' messages that wait for the leader. More hold up their sessions.
const QUEUED_AGENT_MESSAGES: usize = 16_384;

pub(crate) type Reply = oneshot::Sender<Result<Outcome, Refusal>>;
/// The length of the host's lease; none if the host has to join again.
pub(crate) type LeaseReply = oneshot::Sender<Result<Option<Millis>, Refusal>>;

pub(crate) type Message = orch_replica::Message<Reply, LeaseReply>;

/// Agents have their own queue, so that a flood of submissions gets no host declared lost.
pub(crate) struct Inbox {
    pub users: Arc<FairQueue<Message>>,
    pub agents: mpsc::Receiver<Message>,
}

impl Inbox {
    pub(crate) async fn next(&mut self) -> Option<Message> {
        tokio::select! {
            biased;
            message = self.agents.recv() => message,
            message = self.users.pop() => Some(message),
        }
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.users.close();
    }
}

/// What is known of the inventory outside the log.
#[derive(Default)]
pub(crate) struct InventoryNotes {
    /// Held from a reading's start to its last part, so that an older one cannot overtake it.
    pub reading: Mutex<()>,
    /// A quiet source appends nothing, so only its reader knows this.
    pub last_read_ms: AtomicU64,
    pub servers: watch::Sender<Vec<String>>,
}

pub(crate) struct Node {
    pub name: Name,
    pub settings: Settings,
    pub keys: Keyring,
    pub store: RocksLog,
    pub upkeep: Upkeep,
    pub past: Past,
    pub tables: Tables,
    pub views: Views,
    pub sessions: Sessions,
    pub secrets: SecretStore,
    pub signer: Signer,
    pub inventory: InventoryNotes,
    pub tenure: SharedTenure,
    pub witnesses: Witnesses,
    pub identity: IdentityFile,
    /// False while a new copy holds only a beginning of the log, which may lack revocations.
    pub has_caught_up: watch::Sender<bool>,
    pub gauges: Arc<Gauges>,
    pub membership: Membership,
    /// None on one machine.
    pub cluster: Option<Arc<Cluster>>,
    /// Why the log cannot be written, while it cannot.
    pub problem: watch::Sender<Option<String>>,
    /// As of its last term.
    paused: watch::Sender<Vec<PausedController>>,
    committed: watch::Sender<Arc<Fold>>,
    users: Arc<FairQueue<Message>>,
    agents: mpsc::Sender<Message>,
}

impl Node {
    pub(crate) fn new(
        name: Name,
        settings: Settings,
        (keys, secrets, identity, tables, membership): (
            Keyring,
            SecretStore,
            IdentityFile,
            Tables,
            Membership,
        ),
        cluster: Option<Arc<Cluster>>,
        store: RocksLog,
        upkeep: Upkeep,
        fold: Fold,
    ) -> (Arc<Node>, Inbox) {
        let users = Arc::new(FairQueue::new(QUEUED_COMMANDS));
        let (agents, from_agents) = mpsc::channel(QUEUED_AGENT_MESSAGES);
        let witnesses = Witnesses::new(&keys, &fold.head);
        let node = Node {
            sessions: Sessions::new(&fold, witnesses.notary.clone()),
            witnesses,
            signer: Signer::new(&keys),
            identity,
            membership,
            has_caught_up: watch::Sender::new(cluster.is_none() || store.is_copy()),
            name,
            settings,
            keys,
            secrets,
            inventory: Default::default(),
            tenure: SharedTenure::new(cluster.is_some()),
            cluster,
            store,
            upkeep,
            past: Default::default(),
            tables,
            views: Default::default(),
            gauges: Arc::default(),
            problem: watch::Sender::new(None),
            paused: watch::Sender::default(),
            committed: watch::Sender::new(Arc::new(fold)),
            users: users.clone(),
            agents,
        };
        (Arc::new(node), Inbox { users, agents: from_agents })
    }

    /// A rotation replaces it, so nothing that is derived from it may be kept for long.
    pub(crate) fn key(&self) -> ClusterKey {
        self.keys.current()
    }

    pub(crate) fn committed(&self) -> Arc<Fold> {
        self.committed.borrow().clone()
    }

    pub(crate) fn commits(&self) -> watch::Receiver<Arc<Fold>> {
        self.committed.subscribe()
    }

    /// The committed state, if no position is given. It reads the disk.
    pub(crate) fn fold_at(&self, position: Option<Position>) -> Result<Arc<Fold>, Refusal> {
        match position {
            Some(position) => self.past.at(&self.store, self.committed(), position),
            None => Ok(self.committed()),
        }
    }

    /// Shows a committed record to readers and agents. `after` is the fold that includes it.
    pub(crate) fn publish(&self, events: &[Event], after: Fold) {
        // `rotation::keep` stops a server for which this fails.
        let _ = self.keys.follow(&after.state);
        self.store.date_by(after.state.set_backs());
        self.upkeep.history.note(&self.committed().state, events);
        self.identity.notice(&self.committed().state, events);
        self.sessions.deliver(events, &after);
        self.committed.send_replace(Arc::new(after));
    }

    /// Shows a fold that is further on than the next record.
    pub(crate) fn leap_to(&self, fold: Fold) {
        let _ = self.keys.follow(&fold.state);
        self.store.date_by(fold.state.set_backs());
        self.sessions.start_over(&fold);
        self.committed.send_replace(Arc::new(fold));
    }

    pub(crate) async fn until_caught_up(&self) {
        drop(self.has_caught_up.subscribe().wait_for(|has| *has).await);
    }

    pub(crate) fn role(&self) -> Role {
        if self.cluster.is_none() || self.tenure.leads() { Role::Leader } else { Role::Follower }
    }

    pub(crate) fn queued_commands(&self) -> usize {
        self.users.len()
    }

    /// Logs each change once.
    pub(crate) fn set_problem(&self, problem: Option<String>) {
        let former = self.problem.send_replace(problem.clone());
        match problem {
            _ if problem == former => {}
            Some(problem) => tracing::error!("{problem}"),
            None => tracing::info!("the log in NATS agrees with this server's copy"),
        }
    }

    /// Logs each failure once.
    pub(crate) fn note_paused(&self, paused: impl Iterator<Item = Paused>) {
        let shown =
            |it: Paused| PausedController { name: it.controller.into(), problem: it.problem };
        let paused: Vec<_> = paused.map(shown).collect();
        if *self.paused.borrow() != paused {
            let former = self.paused.send_replace(paused.clone());
            for PausedController { name, problem } in
                paused.iter().filter(|it| !former.contains(it))
            {
                tracing::error!("the controller {name} is paused: {problem}");
            }
        }
    }

    /// The leader's, whichever server that is.
    pub(crate) fn paused(&self) -> Vec<PausedController> {
        let Some(cluster) = self.cluster.as_ref().filter(|_| !self.tenure.leads()) else {
            return self.paused.borrow().clone();
        };
        let leaders = cluster.peers.all().into_iter().filter(|it| it.pulse.leads.is_some());
        leaders.max_by_key(|it| it.pulse.leads).map(|it| it.pulse.paused).unwrap_or_default()
    }

    /// Brings the committed state up to the leader's, if the leader can be reached quickly.
    /// False if it cannot.
    pub(crate) async fn catch_up_for_read(&self) -> bool {
        match &self.cluster {
            Some(cluster) if !self.tenure.leads() => cluster.catch_up(self.commits()).await,
            _ => true,
        }
    }

    /// Whether the host has a session here that its agent has not given up on, as it does after
    /// half a lease.
    pub(crate) fn hears(&self, host: &Name) -> bool {
        let patience = Duration::from(self.settings.host_lease()) / 2;
        self.sessions.silence(host).is_some_and(|silence| silence < patience)
    }

    /// Through whichever server has the host's session.
    pub(crate) async fn read_output(
        &self,
        host: &Name,
        read: OutputRead,
    ) -> Result<OutputChunk, Refusal> {
        match &self.cluster {
            Some(cluster) if !self.hears(host) => cluster.read_output(host, read).await,
            _ => self.sessions.read_output(host, read).await,
        }
    }

    /// Through whichever server has the host's session.
    pub(crate) async fn ask_host(
        &self,
        host: &Name,
        question: query::Question,
    ) -> Result<query::Reply, Refusal> {
        match &self.cluster {
            Some(cluster) if !self.hears(host) => cluster.ask_host(host, question).await,
            _ => self.sessions.ask(host, question).await,
        }
    }

    /// A user's command. Once it returns, the committed state shows its result.
    pub(crate) async fn command(&self, request: Request) -> Result<Outcome, Refusal> {
        let (reply, replied) = oneshot::channel();
        let namespace = request.command.namespace().cloned();
        if !self.users.push(namespace, Message::Command(request, reply)) {
            return Err(unavailable(format!(
                "the server is busy with {QUEUED_COMMANDS} other commands; try again"
            )));
        }
        self.patiently(async { replied.await.unwrap_or_else(|_| Err(self.interrupted())) }).await
    }

    pub(crate) async fn ask_for_agent<T>(
        &self,
        message: impl FnOnce(oneshot::Sender<Result<T, Refusal>>) -> Message,
    ) -> Result<T, Refusal> {
        let (reply, replied) = oneshot::channel();
        self.patiently(async {
            self.tell_for_agent(message(reply)).await?;
            replied.await.unwrap_or_else(|_| Err(self.interrupted()))
        })
        .await
    }

    /// One machine's leader is always there, but a cluster's may not be.
    async fn patiently<T>(
        &self,
        answer: impl Future<Output = Result<T, Refusal>>,
    ) -> Result<T, Refusal> {
        if self.cluster.is_none() {
            return answer.await;
        }
        tokio::time::timeout(LEADER_PATIENCE, answer).await.unwrap_or_else(|_| {
            let cause = self.problem.borrow().clone();
            let cause = cause.unwrap_or_else(|| "NATS may be away, or choosing a leader".into());
            Err(unavailable(format!("no leader confirmed the request in time: {cause}")))
        })
    }

    fn interrupted(&self) -> Refusal {
        match self.cluster {
            Some(_) => unavailable("the leader changed before it answered"),
            None => stopping(),
        }
    }

    /// Dropped if the queue is full.
    pub(crate) fn try_tell_for_agent(&self, message: Message) {
        let _ = self.agents.try_send(message);
    }

    pub(crate) async fn tell_for_agent(&self, message: Message) -> Result<(), Refusal> {
        self.agents.send(message).await.map_err(|_| stopping())
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use orch_core::{Actor, Command, RefusalKind};

    use super::*;

    #[tokio::test]
    async fn past_a_full_queue_users_are_refused_at_once_and_hosts_are_heard_first() {
        let dir = tempfile::tempdir().unwrap();
        let key = Keyring::new(ClusterKey::generate(), dir.path(), None);
        let store = RocksLog::open(dir.path()).unwrap();
        let upkeep = Upkeep::new(store.clone(), Default::default());
        let keys = (
            key.clone(),
            SecretStore::new(dir.path(), &key, false),
            IdentityFile::of(dir.path()),
            Tables::of(dir.path()),
            Membership::new(dir.path(), None, ClusterKey::generate(), Arc::default()),
        );
        let (node, mut inbox) = Node::new(
            Name::DEFAULT,
            Settings::default(),
            keys,
            None,
            store,
            upkeep,
            Fold::default(),
        );
        // None while it waits for the leader, of which there is none here.
        let answer = || {
            let command = Command::DeleteQueue { queue: Name::DEFAULT };
            node.command(Request::new(Actor::LEADER, command)).now_or_never()
        };

        assert!((0..QUEUED_COMMANDS).all(|_| answer().is_none()));
        let refusal = answer().unwrap().unwrap_err();
        assert_eq!(refusal.kind, RefusalKind::Unavailable);
        assert_eq!(refusal.message, "the server is busy with 4096 other commands; try again");

        node.tell_for_agent(Message::Heartbeat(Name::DEFAULT, oneshot::channel().0)).await.unwrap();
        assert!(matches!(inbox.next().await, Some(Message::Heartbeat(..))));
        assert!(matches!(inbox.next().await, Some(Message::Command(..))));
        assert!(answer().is_none());
    }
}
