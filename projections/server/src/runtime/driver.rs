//! Drives the pure [`Replica`] with this server's queues, clock and log.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, OptionFuture},
};
use orch_core::{ClockSetBack, Generation, Timestamp};
use orch_projections::clock::TOLERANCE;
use orch_record::{Fold, LogError, StoredRecord};
use orch_replica::{Effect, Fitness, LocalCopy, election};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    runtime::{
        clock,
        node::{Inbox, LeaseReply, Message, Node, Reply},
    },
    store::random_generation,
};

/// Messages from each queue, and controller steps, in one turn of the loop. Taking turns keeps any
/// one of them from starving the rest.
const MESSAGES_A_TURN: usize = 512;
const STEPS_A_TURN: usize = 4096;
/// For the messages of one queue, some of which take much longer than others.
const TIME_A_TURN: Duration = Duration::from_millis(50);

pub(crate) type Replica = orch_replica::Replica<Reply, LeaseReply>;
pub(crate) type Input = orch_replica::Input<Reply, LeaseReply>;

/// Where the log and the lease are.
pub(crate) trait Backend: Send + Sync + 'static {
    fn append(&self, record: StoredRecord) -> BoxFuture<'_, Result<(), LogError>>;
    fn catch_up(&self) -> BoxFuture<'_, Fitness>;
    fn call_lease(&self, request: election::Request) -> BoxFuture<'_, election::Answer>;
}

pub(crate) struct Driver {
    node: Arc<Node>,
    backend: Arc<dyn Backend>,
    replica: Replica,
    stop: Option<CancellationToken>,
    append: Option<AbortOnDropHandle<Input>>,
    lease_call: Option<BoxFuture<'static, Input>>,
    catching_up: Option<BoxFuture<'static, Input>>,
}

impl LocalCopy for Node {
    fn committed(&self) -> Fold {
        Fold::clone(&Node::committed(self))
    }

    fn set_back(&self, from: Timestamp, wall: Timestamp, lasted: Duration) -> Option<ClockSetBack> {
        clock::set_back(&self.store, &Node::committed(self), (from, wall), lasted)
    }

    fn is_cold(&self) -> bool {
        let takes_over = self.cluster.as_ref().is_some_and(|it| it.peers.has_heard_a_leader());
        !takes_over && self.sessions.count() == 0
    }

    fn new_generation(&self) -> Generation {
        random_generation()
    }
}

impl Driver {
    pub(crate) fn new(
        node: Arc<Node>,
        backend: Arc<dyn Backend>,
        replica: Replica,
        stop: &CancellationToken,
    ) -> Self {
        let stop = Some(stop.clone());
        Driver { node, backend, replica, stop, append: None, lease_call: None, catching_up: None }
    }

    pub(crate) fn has_stopped(&self) -> bool {
        self.replica.has_stopped()
    }

    /// Runs until the replica has stopped, or no longer holds the lease. Safe to cancel.
    pub(crate) async fn lead(&mut self, inbox: &mut Inbox) {
        self.run(Some(inbox), |it| !it.holds_the_lease()).await
    }

    /// Runs until the replica has stopped, or holds the lease. Safe to cancel.
    pub(crate) async fn campaign(&mut self) {
        self.run(None, Replica::holds_the_lease).await
    }

    /// Runs until a lease that the replica has given up is released. Safe to cancel.
    pub(crate) async fn release(&mut self) {
        self.run(None, |it| !it.is_releasing()).await
    }

    async fn run(&mut self, mut inbox: Option<&mut Inbox>, is_done: fn(&Replica) -> bool) {
        let mut timer = Box::pin(tokio::time::sleep(Duration::ZERO));
        loop {
            let has_more = inbox.as_deref_mut().is_some_and(|inbox| self.work(inbox));
            let wait = self.replica.advance(clock::read(), &*self.node);
            self.carry_out();
            if self.replica.has_stopped() || is_done(&self.replica) {
                return;
            }
            wait.into_iter().for_each(|wait| timer.as_mut().reset((Instant::now() + wait).into()));
            let has_room = self.replica.has_room();
            let input = tokio::select! {
                biased;
                Some(appended) = OptionFuture::from(self.append.as_mut()) => {
                    self.append = None;
                    appended.expect("an append does not panic")
                }
                Some(answered) = OptionFuture::from(self.lease_call.as_mut()) => {
                    self.lease_call = None;
                    answered
                }
                Some(caught_up) = OptionFuture::from(self.catching_up.as_mut()) => {
                    self.catching_up = None;
                    caught_up
                }
                Some(()) = OptionFuture::from(self.stop.as_ref().map(|it| it.cancelled())) => {
                    self.stop = None;
                    Input::Stop
                }
                () = tokio::task::yield_now(), if has_more && has_room => continue,
                Some(Some(message)) = OptionFuture::from(inbox.as_mut().map(|it| it.next())), if has_room => {
                    Input::Message(message)
                }
                () = &mut timer, if wait.is_some() => continue,
            };
            self.handle(input);
        }
    }

    /// One turn. True if the controllers may have more to do.
    fn work(&mut self, inbox: &mut Inbox) -> bool {
        self.take_from(|| inbox.agents.try_recv().ok());
        // Before users' commands too, which could otherwise fill every record.
        self.replica.run_controllers(STEPS_A_TURN, clock::read());
        self.take_from(|| inbox.users.try_pop());
        let has_more = self.replica.run_controllers(STEPS_A_TURN, clock::read());
        self.replica.term().into_iter().for_each(|it| self.node.note_paused(it.leader().paused()));
        has_more
    }

    fn take_from(&mut self, mut next: impl FnMut() -> Option<Message>) {
        let end = Instant::now() + TIME_A_TURN;
        for _ in 0..MESSAGES_A_TURN {
            match (self.replica.has_room() && Instant::now() < end).then(&mut next) {
                Some(Some(message)) => self.handle(Input::Message(message)),
                _ => break,
            }
        }
    }

    pub(crate) fn handle(&mut self, input: Input) {
        let (clocks, was_leading) = (clock::read(), self.replica.term().is_some());
        if let Input::Appended(_, Err(_)) = input {
            self.node.gauges.append_failed();
        }
        self.replica.handle(input, clocks, &*self.node);
        if let Some(term) = self.replica.term().filter(|_| !was_leading) {
            let (head, wall) = (term.head(), clocks.wall);
            if self.node.cluster.is_some() {
                tracing::info!("leading from epoch {}", head.epoch + 1);
            }
            if head.time > wall + TOLERANCE {
                let is_set_back = term.leader().state().time() < head.time;
                let outcome = if is_set_back { "is set back" } else { "goes on from there" };
                tracing::warn!(
                    "the clock shows {wall}, and the log {}; its time {outcome}",
                    head.time
                );
            }
        }
        self.carry_out();
    }

    fn carry_out(&mut self) {
        self.node.tenure.set(self.replica.tenure());
        while let Some(effect) = self.replica.next_effect() {
            match effect {
                Effect::CallLease(ticket, request) => {
                    let backend = self.backend.clone();
                    let call = async move {
                        Input::LeaseAnswered(ticket, backend.call_lease(request).await)
                    };
                    self.lease_call = Some(call.boxed());
                }
                Effect::CatchUp(ticket) => {
                    let backend = self.backend.clone();
                    let reading = async move { Input::CaughtUp(ticket, backend.catch_up().await) };
                    self.catching_up = Some(reading.boxed());
                }
                Effect::Append(ticket, record) => {
                    let backend = self.backend.clone();
                    let append =
                        async move { Input::Appended(ticket, backend.append(record).await) };
                    self.append = Some(AbortOnDropHandle::new(tokio::spawn(append)));
                }
                Effect::Publish { events, after, took } => {
                    self.node.gauges.appended(took);
                    self.node.publish(&events, *after);
                    self.node.problem.send_if_modified(|problem| problem.take().is_some());
                    self.node.tenure.elected.send_if_modified(|it| !std::mem::replace(it, true));
                }
                // One that has gone away needs no answer.
                Effect::Reply(to, result) => drop(to.send(result)),
                Effect::Lease(to, lease) => drop(to.send(lease)),
                Effect::RefusedReport(host, refusal) => {
                    tracing::debug!("refused a report of host {host}: {refusal}")
                }
                Effect::SteppedDown(reason) => {
                    (self.append, self.catching_up) = (None, None);
                    if self.node.cluster.is_some() {
                        self.node.tenure.elected.send_replace(false);
                        tracing::info!("no longer the leader: {reason}");
                    }
                }
            }
        }
    }
}
