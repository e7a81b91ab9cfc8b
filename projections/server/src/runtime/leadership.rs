//! Drives the pure [`Term`] with this server's queues, clock and log.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::OptionFuture;
use orch_core::{Millis, Timestamp};
use orch_projections::clock::TOLERANCE;
use orch_record::{Fold, Log, LogError};
use orch_replica::{Beginning, Effect, Now, Term};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    runtime::{
        clock,
        node::{Inbox, LeaseReply, Message, Node, Reply},
        refusals::{storage, unavailable},
    },
    store::random_generation,
};

/// Messages from each queue, and controller steps, in one turn of the loop. Taking turns keeps any
/// one of them from starving the rest.
const MESSAGES_A_TURN: usize = 512;
const STEPS_A_TURN: usize = 4096;
/// For the messages of one queue, some of which take much longer than others.
const TIME_A_TURN: Duration = Duration::from_millis(50);

struct Driver<'a, L> {
    node: &'a Node,
    log: &'a Arc<L>,
    term: Term<Reply, LeaseReply>,
    append: Option<AbortOnDropHandle<Result<(), LogError>>>,
}

/// Leads from the committed state until `stop`, or until an append fails. Whatever was pending is
/// then discarded, and its commands are refused. No host is lost within `host_grace`. In a cluster it
/// also returns when the clock is stepped, since another server may have a better one.
pub(crate) async fn lead<L: Log>(
    node: &Node,
    log: &Arc<L>,
    inbox: &mut Inbox,
    host_grace: Millis,
    stop: &CancellationToken,
) -> Result<(), LogError> {
    let mut former = Default::default();
    loop {
        let mut driver = Driver { node, log, term: begin(node, host_grace, former), append: None };
        let ended = driver.run(inbox, stop).await;
        let mut term = driver.term;
        if let Err(error) = ended {
            let refusal = match node.cluster {
                Some(_) => unavailable(format!("the leader stepped down: {error}")),
                None => storage(error.clone()),
            };
            term.abandon().for_each(|reply| drop(reply.send(Err(refusal.clone()))));
            return Err(error);
        }
        if stop.is_cancelled() || (term.is_clock_stepped() && node.cluster.is_some()) {
            return Ok(());
        }
        former = (term.time(now(node)), term.lasted(now(node)));
    }
}

fn now(node: &Node) -> Now {
    Now { tenure: node.tenure.get(), clocks: clock::read() }
}

/// `reached` is the last term's time, and `lasted` how long its clock was in doubt.
fn begin(
    node: &Node,
    host_grace: Millis,
    (reached, lasted): (Timestamp, Duration),
) -> Term<Reply, LeaseReply> {
    let (committed, now) = (Fold::clone(&node.committed()), now(node));
    let (from, wall) = (reached.max(committed.state.time()), now.clocks.wall);
    let set_back = clock::set_back(&node.store, &committed, (from, wall), lasted);
    if committed.state.time() > wall + TOLERANCE {
        let outcome = if set_back.is_some() { "is set back" } else { "goes on from there" };
        tracing::warn!("the clock shows {wall}, and the log {from}; its time {outcome}");
    }
    let takes_over = node.cluster.as_ref().is_some_and(|it| it.peers.has_heard_a_leader());
    let beginning = Beginning {
        committed,
        server: node.name.clone(),
        generation: random_generation(),
        settings: &node.settings,
        set_back,
        host_grace,
        has_rivals: node.cluster.is_some(),
        is_cold: !takes_over && node.sessions.count() == 0,
    };
    Term::begin(beginning, now)
}

impl<L: Log> Driver<'_, L> {
    async fn run(&mut self, inbox: &mut Inbox, stop: &CancellationToken) -> Result<(), LogError> {
        let (node, mut timer) = (self.node, Box::pin(tokio::time::sleep(Duration::ZERO)));
        loop {
            let has_more = self.work(inbox);
            self.term.check_clock(now(node), |time, lasted| {
                clock::set_back(&node.store, &node.committed(), (time, clock::now()), lasted)
                    .is_some()
            });
            self.term.flush(now(node))?;
            self.carry_out();
            if self.term.is_over() {
                return Ok(());
            }
            timer.as_mut().reset((Instant::now() + self.term.wake_in(now(node))).into());
            let has_room = self.term.has_room();
            tokio::select! {
                biased;
                Some(appended) = OptionFuture::from(self.append.as_mut()) => {
                    self.append = None;
                    let appended = appended.expect("an append does not panic");
                    appended.inspect_err(|_| node.gauges.append_failed())?;
                    self.term.committed(now(node));
                    self.carry_out();
                }
                () = stop.cancelled(), if !self.term.is_ending() => self.term.end(),
                () = tokio::task::yield_now(), if has_more && has_room => {}
                Some(message) = inbox.next(), if has_room => self.take(message),
                () = &mut timer, if has_room => {}
            }
        }
    }

    /// One turn. True if the controllers may have more to do.
    fn work(&mut self, inbox: &mut Inbox) -> bool {
        self.take_from(|| inbox.agents.try_recv().ok());
        // Before users' commands too, which could otherwise fill every record.
        self.term.run_controllers(STEPS_A_TURN, now(self.node));
        self.take_from(|| inbox.users.try_pop());
        let has_more = self.term.run_controllers(STEPS_A_TURN, now(self.node));
        self.node.note_paused(self.term.leader().paused());
        has_more
    }

    fn take_from(&mut self, mut next: impl FnMut() -> Option<Message>) {
        let end = Instant::now() + TIME_A_TURN;
        for _ in 0..MESSAGES_A_TURN {
            match (self.term.has_room() && Instant::now() < end).then(&mut next) {
                Some(Some(message)) => self.take(message),
                _ => break,
            }
        }
    }

    fn take(&mut self, message: Message) {
        self.term.take(message, now(self.node));
        self.carry_out();
    }

    fn carry_out(&mut self) {
        while let Some(effect) = self.term.next_effect() {
            match effect {
                Effect::Append(record) => {
                    let log = self.log.clone();
                    let append = tokio::spawn(async move { log.append(&record).await });
                    self.append = Some(AbortOnDropHandle::new(append));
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
            }
        }
    }
}
