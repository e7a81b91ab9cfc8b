//! The agents that are connected to this server, and what each is to hear.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use orch_core::{
    Event, Generation, Name, Receipt, Refusal, State,
    protocol::{
        feed::{Cursor, FeedUpdate},
        query::{LONGEST_WAIT, Question, Reply},
        session::{FromAgent, OutputChunk, OutputRead, ToAgent},
    },
};
use orch_record::Fold;
use orch_replica::{Delivery, Feeds};
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::runtime::{refusals::unavailable, witnesses::Notary};

/// Beyond the wait that a read of output asks for.
pub(crate) const OUTPUT_PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Sessions(Mutex<Inner>);

/// One lock holds the state and the sessions together, so that a session starts exactly between
/// two records.
struct Inner {
    feeds: Feeds,
    notary: Notary,
    /// For the last record.
    receipt: Receipt,
    open: HashMap<Name, Open>,
    next_id: u64,
    volume_changes: watch::Sender<()>,
}

struct Open {
    id: u64,
    heard: Instant,
    to_agent: mpsc::Sender<ToAgent>,
    reads: HashMap<u64, oneshot::Sender<FromAgent>>,
    /// Removing a session from the map ends it.
    _ends: DropGuard,
}

pub(crate) fn not_connected(host: &Name) -> Refusal {
    unavailable(format!("host {host}, which has the task, is not connected"))
}

impl Sessions {
    pub(crate) fn new(fold: &Fold, notary: Notary) -> Self {
        Sessions(Mutex::new(Inner {
            feeds: Feeds::new(fold.state.clone()),
            receipt: notary.receipt(fold),
            notary,
            open: HashMap::new(),
            next_id: 0,
            volume_changes: watch::Sender::default(),
        }))
    }

    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sends the first update, and replaces the host's earlier session. `ended` is cancelled when
    /// this one is over. The host must have told its past in this generation, if it had to.
    pub(crate) fn attach(
        &self,
        host: &Name,
        (generation, cursor): (Generation, Option<Cursor>),
        to_agent: mpsc::Sender<ToAgent>,
        ended: CancellationToken,
    ) -> Result<u64, Refusal> {
        let mut inner = self.lock();
        let update = inner.feeds.first_update(host, generation, cursor)?;
        to_agent
            .try_send(ToAgent::Update(FeedUpdate { receipt: Some(inner.receipt), ..update }))
            .map_err(|_| unavailable("the agent has gone"))?;
        inner.next_id += 1;
        let open = Open {
            id: inner.next_id,
            heard: Instant::now(),
            to_agent,
            reads: HashMap::new(),
            _ends: ended.drop_guard(),
        };
        inner.open.insert(host.clone(), open);
        Ok(inner.next_id)
    }

    /// At least as new as every update that an agent has been sent.
    pub(crate) fn state(&self) -> State {
        self.lock().feeds.state().clone()
    }

    /// Marked when [`Sessions::state`] may have news of claimed volumes.
    pub(crate) fn volume_changes(&self) -> watch::Receiver<()> {
        self.lock().volume_changes.subscribe()
    }

    /// Ends every session, since what their agents have missed is not known.
    pub(crate) fn start_over(&self, fold: &Fold) {
        let mut inner = self.lock();
        (inner.feeds, inner.receipt) = (Feeds::new(fold.state.clone()), inner.notary.receipt(fold));
        inner.open.clear();
    }

    pub(crate) fn detach(&self, host: &Name, id: u64) {
        let mut inner = self.lock();
        if inner.open.get(host).is_some_and(|open| open.id == id) {
            inner.open.remove(host);
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.lock().open.len()
    }

    pub(crate) fn note_heartbeat(&self, host: &Name) {
        if let Some(open) = self.lock().open.get_mut(host) {
            open.heard = Instant::now();
        }
    }

    /// Since the last heartbeat, if the host has a session.
    pub(crate) fn silence(&self, host: &Name) -> Option<Duration> {
        self.lock().open.get(host).map(|open| open.heard.elapsed())
    }

    /// An agent that does not keep up loses its session, and resumes in a new one.
    pub(crate) fn deliver(&self, events: &[Event], fold: &Fold) {
        let (mut inner, after) = (self.lock(), &fold.state);
        inner.receipt = inner.notary.receipt(fold);
        let before = inner.feeds.state();
        if before.format() != after.format() || !before.volumes().is_shared_with(after.volumes()) {
            inner.volume_changes.send_replace(());
        }
        let Delivery { ends_all, ends, updates } = inner.feeds.advance(events, after);
        if ends_all {
            inner.open.clear();
        }
        ends.iter().for_each(|host| drop(inner.open.remove(host)));
        for (host, update) in updates {
            let update = ToAgent::Update(FeedUpdate { receipt: Some(inner.receipt), ..update });
            if inner.open.get(&host).is_some_and(|open| open.to_agent.try_send(update).is_err()) {
                inner.open.remove(&host);
            }
        }
    }

    pub(crate) async fn read_output(
        &self,
        host: &Name,
        read: OutputRead,
    ) -> Result<OutputChunk, Refusal> {
        let wait = read.wait.into();
        match self.exchange(host, wait, |request| ToAgent::ReadOutput { request, read }).await? {
            FromAgent::Output { chunk, .. } => chunk,
            _ => Err(not_connected(host)),
        }
    }

    pub(crate) async fn ask(&self, host: &Name, question: Question) -> Result<Reply, Refusal> {
        let message = |request| ToAgent::Ask { request, question };
        match self.exchange(host, LONGEST_WAIT.into(), message).await? {
            FromAgent::Reply { reply, .. } => reply,
            _ => Err(not_connected(host)),
        }
    }

    /// Sends a numbered request, which the agent may hold for `wait`, and gives its answer.
    async fn exchange(
        &self,
        host: &Name,
        wait: Duration,
        message: impl FnOnce(u64) -> ToAgent,
    ) -> Result<FromAgent, Refusal> {
        let unreachable = || not_connected(host);
        let (reply, replied) = oneshot::channel();
        let patience = wait + OUTPUT_PATIENCE;
        let (request, to_agent) = {
            let mut inner = self.lock();
            inner.next_id += 1;
            let request = inner.next_id;
            let open = inner.open.get_mut(host).ok_or_else(unreachable)?;
            open.reads.retain(|_, reader| !reader.is_closed());
            open.reads.insert(request, reply);
            (request, open.to_agent.clone())
        };
        // Readers may fill half the queue, so that they cannot cost the agent its session.
        if to_agent.capacity() < to_agent.max_capacity() / 2 {
            return Err(unavailable(format!("host {host} is busy with other readers of output")));
        }
        to_agent.try_send(message(request)).map_err(|_| unreachable())?;
        drop(to_agent);
        match tokio::time::timeout(patience, replied).await {
            Ok(Ok(answer)) => Ok(answer),
            _ => Err(unreachable()),
        }
    }

    pub(crate) fn answered(&self, host: &Name, request: u64, answer: FromAgent) {
        if let Some(reader) =
            self.lock().open.get_mut(host).and_then(|open| open.reads.remove(&request))
        {
            let _ = reader.send(answer);
        }
    }
}
