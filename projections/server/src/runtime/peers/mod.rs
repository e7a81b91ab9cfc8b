//! The way to the other servers: to the leader, and to the one that has a host's session.

mod roster;
pub(crate) mod wire;

use std::{
    sync::{Arc, atomic::AtomicU64},
    time::{Duration, Instant},
};

use orch_core::{
    Name, Outcome, Refusal, Request,
    protocol::{
        query,
        session::{OutputChunk, OutputRead},
    },
};
use orch_record::Fold;
pub(crate) use roster::{Opened, PULSE_EVERY, Peer, Peers};
use tokio::{
    sync::{Mutex, Notify, Semaphore, watch},
    time::{sleep, timeout},
};
use tokio_util::task::TaskTracker;
use wire::{Answer, Call};

use crate::{
    runtime::{
        refusals::unavailable,
        sessions::{OUTPUT_PATIENCE, not_connected},
    },
    security::keyring::Keyring,
};

/// Commands, and apart from them hellos, that are on their way to the leader. More wait.
const MAX_FORWARDED: usize = 1024;
const RETRY_AFTER: Duration = Duration::from_millis(25);
/// A read waits this long to learn the leader's position, and then this long to reach it.
const POSITION_PATIENCE: Duration = Duration::from_secs(1);
const READ_PATIENCE: Duration = Duration::from_secs(2);
const FIND_PATIENCE: Duration = Duration::from_secs(1);

type Commits = watch::Receiver<Arc<Fold>>;

/// What a server's parts share about the cluster. It exists before NATS is reached.
pub(crate) struct Cluster {
    pub peers: Peers,
    /// Why this server takes no part, while its copy cannot follow the stream.
    pub fault: watch::Sender<Option<Refusal>>,
    /// Whether the copy and the stream are known to agree as far as both go.
    pub shares_history: watch::Sender<bool>,
    /// Someone waits for records that have not been delivered.
    pub is_lagging: Notify,
    /// The stream is known to lack the records before this number.
    pub stream_lacks: AtomicU64,
    /// When the leader was last asked how many records it has committed, and its answer.
    position: Mutex<Option<(Instant, u64)>>,
    pub command_slots: Arc<Semaphore>,
    pub hello_slots: Arc<Semaphore>,
    pub answering: TaskTracker,
    pub room: orch_log::Room,
}

impl Cluster {
    pub(crate) fn new(keys: &Keyring) -> Arc<Self> {
        Arc::new(Cluster {
            peers: Peers::new(keys),
            fault: watch::Sender::new(None),
            shares_history: watch::Sender::new(false),
            is_lagging: Notify::new(),
            stream_lacks: AtomicU64::new(0),
            position: Mutex::new(None),
            command_slots: Arc::new(Semaphore::new(MAX_FORWARDED)),
            hello_slots: Arc::new(Semaphore::new(MAX_FORWARDED)),
            answering: TaskTracker::new(),
            room: Default::default(),
        })
    }

    /// The most records that another server has said that it has.
    pub(crate) fn furthest_copy(&self) -> u64 {
        self.peers.furthest().map_or(0, |pulse| pulse.records)
    }

    /// None if another leader came before the answer, so that nobody knows what became of the call.
    pub(crate) async fn call_leader(
        &self,
        call: impl Fn(&Peer) -> Call,
    ) -> Result<Option<Answer>, Refusal> {
        loop {
            if let Some(fault) = self.fault.borrow().clone() {
                return Err(fault);
            }
            let leader = self.peers.next_leader(None).await;
            let call = call(&leader);
            let answer = tokio::select! {
                biased;
                answer = self.peers.call(&leader, &call) => answer?,
                _ = self.peers.next_leader(Some(&leader)) => return Ok(None),
            };
            match answer {
                Answer::NotLeading => sleep(RETRY_AFTER).await,
                answer => return Ok(Some(answer)),
            }
        }
    }

    pub(crate) async fn have_decided(
        &self,
        commits: Commits,
        request: Request,
        opened: Option<Instant>,
    ) -> Result<Outcome, Refusal> {
        let call = |leader: &Peer| match opened {
            Some(at) => Call::Hello { request: request.clone(), opened: leader.tick_at(at) },
            None => Call::Command(request.clone()),
        };
        loop {
            match self.call_leader(call).await? {
                Some(Answer::Decided { result, records }) => {
                    self.reach(commits, records).await;
                    return result;
                }
                Some(other) => return Err(unexpected(other)),
                None if request.key.is_some() => {}
                None => return Err(unavailable("the leader changed before it answered")),
            }
        }
    }

    /// Waits until the copy holds this many records.
    async fn reach(&self, mut commits: Commits, records: u64) {
        let mut reached = std::pin::pin!(async {
            drop(commits.wait_for(|fold| fold.head.records >= records).await);
        });
        while timeout(RETRY_AFTER * 4, &mut reached).await.is_err() {
            self.is_lagging.notify_one();
        }
    }

    /// Waits until a follower's copy is where the leader's was. False if that takes too long.
    pub(crate) async fn catch_up(&self, commits: Commits) -> bool {
        if self.fault.borrow().is_some() {
            return false;
        }
        match timeout(POSITION_PATIENCE, self.leaders_position()).await {
            Ok(Some(records)) => timeout(READ_PATIENCE, self.reach(commits, records)).await.is_ok(),
            _ => false,
        }
    }

    /// Readers share a question that was asked after they came, so a flood of them sends few.
    async fn leaders_position(&self) -> Option<u64> {
        let came = Instant::now();
        let mut last = self.position.lock().await;
        if let Some((_, records)) = last.filter(|(asked, _)| *asked > came) {
            return Some(records);
        }
        let asked = Instant::now();
        match self.peers.call(&self.peers.leader()?, &Call::Position).await {
            Ok(Answer::Position { records }) => Some(last.insert((asked, records)).1),
            _ => None,
        }
    }

    pub(crate) async fn read_output(
        &self,
        host: &Name,
        read: OutputRead,
    ) -> Result<OutputChunk, Refusal> {
        let wait = read.wait.into();
        match self.call_through(host, wait, Call::ReadOutput { host: host.clone(), read }).await? {
            Answer::Output(chunk) => Ok(chunk),
            other => Err(unexpected(other)),
        }
    }

    pub(crate) async fn ask_host(
        &self,
        host: &Name,
        question: query::Question,
    ) -> Result<query::Reply, Refusal> {
        let call = Call::AskHost { host: host.clone(), question };
        match self.call_through(host, query::LONGEST_WAIT.into(), call).await? {
            Answer::Reply(reply) => Ok(reply),
            other => Err(unexpected(other)),
        }
    }

    /// Calls the server that has the host's session. The host may take `wait` to answer.
    async fn call_through(
        &self,
        host: &Name,
        wait: Duration,
        call: Call,
    ) -> Result<Answer, Refusal> {
        let found = timeout(FIND_PATIENCE, self.peers.find(host)).await;
        let server = found.ok().flatten().ok_or_else(|| not_connected(host))?;
        let patience = wait + OUTPUT_PATIENCE;
        let gone = async {
            while self.peers.get(server.id).is_some() {
                sleep(PULSE_EVERY).await;
            }
        };
        tokio::select! {
            answer = self.peers.call(&server, &call) => answer,
            _ = timeout(patience, gone) => Err(not_connected(host)),
        }
    }
}

/// For an answer of another sort than was asked for.
pub(crate) fn unexpected(answer: Answer) -> Refusal {
    match answer {
        Answer::Refused(refusal) => refusal,
        _ => unavailable("another server's answer does not fit the question"),
    }
}
