//! The leader's loop: decide, append, publish, reply.
//!
//! One append is in flight at a time, and what arrives meanwhile is decided into the next record.
//! Every reply waits for all that was decided before it, so nobody learns of what might not commit.

use std::{pin::Pin, sync::Arc};

use futures_util::future::OptionFuture;
use orch_core::{Actor, Command, Generation, Outcome, Refusal, RefusalKind, Request};
use orch_log::{Fold, Log, LogError, StoredRecord};
use orch_projections::{Batch, Leader};
use tokio::{sync::mpsc, task::JoinHandle};
use tokio_util::sync::CancellationToken;

use crate::{
    clock::Clock,
    node::{Inbox, Message, Node, Reply, storage},
};

/// Messages from each queue, and controller steps, in one turn of the loop. Taking turns keeps any
/// one of them from starving the rest.
const MESSAGES_A_TURN: usize = 512;
const STEPS_A_TURN: usize = 4096;
/// Replies that wait for the next record. Refusals add no events, so the record's size is no bound.
const MAX_HELD_REPLIES: usize = 8192;

type Held = Vec<(Reply, Result<Outcome, Refusal>)>;

struct InFlight {
    batch: Batch,
    record: StoredRecord,
    replies: Held,
}

struct Term<'a, L> {
    node: &'a Node,
    log: &'a Arc<L>,
    leader: Leader,
    clock: Clock,
    replies: Held,
    in_flight: Option<InFlight>,
    append: Option<JoinHandle<Result<(), LogError>>>,
}

/// Leads from the committed state until `stop`, or until an append fails. Whatever was pending is
/// then discarded, and its commands are refused.
pub(crate) async fn lead<L: Log>(
    node: &Node,
    log: &Arc<L>,
    inbox: &mut Inbox,
    stop: &CancellationToken,
) -> Result<(), LogError> {
    let state = node.committed().state.clone();
    let mut clock = Clock::not_before(state.time());
    let leader =
        Leader::new(state, node.name.clone(), random_generation(), &node.settings, clock.now());
    let mut term =
        Term { node, log, leader, clock, replies: Vec::new(), in_flight: None, append: None };
    let ended = term.run(inbox, stop).await;
    if let Err(error) = &ended {
        let in_flight = term.in_flight.into_iter().flat_map(|in_flight| in_flight.replies);
        for (reply, _) in in_flight.chain(term.replies) {
            let _ = reply.send(Err(storage(error.clone())));
        }
    }
    ended
}

fn random_generation() -> Generation {
    use std::hash::BuildHasher;
    Generation(std::hash::RandomState::new().hash_one(()) as u32)
}

impl<L: Log> Term<'_, L> {
    async fn run(&mut self, inbox: &mut Inbox, stop: &CancellationToken) -> Result<(), LogError> {
        let mut timer = Box::pin(tokio::time::sleep(Default::default()));
        loop {
            let has_more = self.work(inbox);
            self.start_append()?;
            self.set_timer(&mut timer);
            let has_room = self.has_room();
            tokio::select! {
                biased;
                Some(appended) = OptionFuture::from(self.append.as_mut()) => {
                    self.finish_append(appended.expect("an append does not panic"))?;
                }
                () = stop.cancelled() => return self.drain().await,
                () = tokio::task::yield_now(), if has_more && has_room => {}
                Some(message) = inbox.next(), if has_room => self.take(message),
                () = &mut timer, if has_room => {}
            }
        }
    }

    fn has_room(&self) -> bool {
        !self.leader.is_full() && self.replies.len() < MAX_HELD_REPLIES
    }

    /// One turn. True if the controllers may have more to do.
    fn work(&mut self, inbox: &mut Inbox) -> bool {
        self.take_from(&mut inbox.agents);
        // Before users' commands too, which could otherwise fill every record.
        self.run_controllers();
        self.take_from(&mut inbox.users);
        self.run_controllers()
    }

    fn take_from(&mut self, queue: &mut mpsc::Receiver<Message>) {
        for _ in 0..MESSAGES_A_TURN {
            match self.has_room().then(|| queue.try_recv()) {
                Some(Ok(message)) => self.take(message),
                _ => break,
            }
        }
    }

    fn run_controllers(&mut self) -> bool {
        let now = self.clock.now();
        (0..STEPS_A_TURN).all(|_| self.leader.step(now)) || self.leader.is_full()
    }

    fn take(&mut self, message: Message) {
        let now = self.clock.now();
        match message {
            Message::Command(request, reply) => {
                self.replies.push((reply, self.leader.decide(request, now)))
            }
            Message::Reports(host, reports) => {
                // What does not fit in this record is dropped; the agent repeats it.
                for report in reports {
                    if self.leader.is_nearly_at_limit() {
                        break;
                    }
                    let command = Command::Report { host: host.clone(), report };
                    if let Err(refusal) = self
                        .leader
                        .decide(Request { actor: Actor::host(&host), key: None, command }, now)
                    {
                        tracing::debug!("refused a report of host {host}: {refusal}");
                    }
                }
            }
            Message::Heartbeat(host, reply) => {
                let _ = reply.send(if self.leader.heard(&host, now) {
                    Ok(Outcome { seq: None })
                } else {
                    Err(Refusal::new(
                        RefusalKind::Unavailable,
                        format!("host {host} has to join again"),
                    ))
                });
            }
        }
    }

    fn set_timer(&mut self, timer: &mut Pin<Box<tokio::time::Sleep>>) {
        let wait = self.leader.next_wake().since(self.clock.now());
        timer.as_mut().reset(tokio::time::Instant::now() + wait.into());
    }

    fn start_append(&mut self) -> Result<(), LogError> {
        if self.in_flight.is_some() {
            return Ok(());
        }
        let Some(batch) = self.leader.seal() else {
            send(std::mem::take(&mut self.replies));
            return Ok(());
        };
        let record = StoredRecord::seal(
            &self.node.committed().head,
            batch.state.epoch(),
            batch.time,
            &batch.events,
        )?;
        let (log, appended) = (self.log.clone(), record.clone());
        self.append = Some(tokio::spawn(async move { log.append(&appended).await }));
        self.in_flight =
            Some(InFlight { batch, record, replies: std::mem::take(&mut self.replies) });
        Ok(())
    }

    fn finish_append(&mut self, appended: Result<(), LogError>) -> Result<(), LogError> {
        self.append = None;
        appended?;
        if let Some(InFlight { batch, record, replies }) = self.in_flight.take() {
            self.node.publish(&batch.events, Fold { head: record.head(), state: batch.state });
            self.node.problem.send_if_modified(|problem| problem.take().is_some());
            send(replies);
        }
        Ok(())
    }

    /// Commits what has been decided, and takes nothing new.
    async fn drain(&mut self) -> Result<(), LogError> {
        loop {
            self.start_append()?;
            let Some(append) = self.append.as_mut() else { return Ok(()) };
            let appended = append.await.expect("an append does not panic");
            self.finish_append(appended)?;
        }
    }
}

fn send(replies: Held) {
    for (reply, result) in replies {
        // A client that has gone away needs no answer.
        let _ = reply.send(result);
    }
}
