//! The leader's loop: decide, append, publish, reply.
//!
//! One append is in flight at a time, and what arrives meanwhile is decided into the next record.
//! Every reply waits for all that was decided before it, so nobody learns of what might not commit.
//! An append proves that nobody else leads. Without one, only the tenure does, so while that has
//! lapsed this leader answers nothing and judges no host.

use std::{
    collections::HashMap,
    pin::Pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::OptionFuture;
use orch_core::{
    Actor, Command, FormatVersion, Millis, Name, Outcome, Refusal, Request, Timestamp,
};
use orch_projections::{
    Batch, Leader,
    clock::{Clock, TOLERANCE},
};
use orch_record::{Fold, Log, LogError, StoredRecord};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    runtime::{
        clock,
        group_commit::Gathering,
        node::{Inbox, Message, Node, Reply},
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
/// Replies that wait for the next record. Refusals add no events, so the record's size is no bound.
const MAX_HELD_REPLIES: usize = 8192;
/// How often a leader whose tenure has lapsed looks whether it is back.
const LAPSED_LOOK_EVERY: Duration = Duration::from_millis(50);
/// How often a leader whose clock is behind the log looks for reason to set the log's time back.
const DOUBT_EVERY: Duration = Duration::from_secs(10);

type Held = Vec<(Reply, Result<Outcome, Refusal>)>;

struct InFlight {
    batch: Batch,
    record: StoredRecord,
    sent: Instant,
    replies: Held,
}

struct Term<'a, L> {
    node: &'a Node,
    log: &'a Arc<L>,
    leader: Leader,
    clock: Clock,
    replies: Held,
    in_flight: Option<InFlight>,
    gathering: Option<Gathering>,
    append: Option<AbortOnDropHandle<Result<(), LogError>>>,
    /// The tenure's, when it was last seen to hold.
    spell: Option<u64>,
    began: Instant,
    /// When the clock was last compared with the log, and the log's format then.
    doubted: (Instant, FormatVersion),
    /// When each host's last hello was taken.
    greeted: HashMap<Name, Instant>,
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
    let mut former = None;
    loop {
        let (mut clock, lasted) = one_term(node, log, inbox, host_grace, stop, former).await?;
        if stop.is_cancelled() || (clock.is_stepped() && node.cluster.is_some()) {
            return Ok(());
        }
        former = Some((clock.now(clock::read()), lasted));
    }
}

/// `former` is the time that the last term had reached, and how long its clock was in doubt.
async fn one_term<L: Log>(
    node: &Node,
    log: &Arc<L>,
    inbox: &mut Inbox,
    host_grace: Millis,
    stop: &CancellationToken,
    former: Option<(Timestamp, Duration)>,
) -> Result<(Clock, Duration), LogError> {
    let (fold, reading) = (node.committed(), clock::read());
    let (state, (from, lasted)) = (fold.state.clone(), former.unwrap_or_default());
    let from = from.max(state.time());
    let set_back = clock::set_back(&node.store, &fold, (from, reading.wall), lasted);
    drop(fold);
    let now = if set_back.is_some() { reading.wall } else { reading.wall.max(state.time()) };
    if state.time() > reading.wall + TOLERANCE {
        let outcome = if set_back.is_some() { "is set back" } else { "goes on from there" };
        tracing::warn!("the clock shows {}, and the log {from}; its time {outcome}", reading.wall);
    }
    let doubted = (Instant::now(), state.format());
    let (name, generation) = (node.name.clone(), random_generation());
    let mut leader = Leader::starting(state, name, generation, &node.settings, now, set_back);
    leader.spare_hosts(now, host_grace);
    let takes_over = node.cluster.as_ref().is_some_and(|it| it.peers.has_heard_a_leader());
    if !takes_over && node.sessions.count() == 0 {
        leader.call_the_roll();
    }
    let mut term = Term {
        node,
        log,
        leader,
        clock: Clock::not_before(now, reading),
        replies: Vec::new(),
        in_flight: None,
        gathering: None,
        append: None,
        spell: node.tenure.spell(),
        began: Instant::now(),
        doubted,
        greeted: HashMap::new(),
    };
    let ended = term.run(inbox, stop).await;
    if let Err(error) = &ended {
        let refusal = match node.cluster {
            Some(_) => unavailable(format!("the leader stepped down: {error}")),
            None => storage(error.clone()),
        };
        let in_flight = term.in_flight.into_iter().flat_map(|in_flight| in_flight.replies);
        for (reply, _) in in_flight.chain(term.replies) {
            let _ = reply.send(Err(refusal.clone()));
        }
    }
    let lasted = if term.clock.is_stepped() { Duration::ZERO } else { term.began.elapsed() };
    ended.map(|()| (term.clock, lasted))
}

fn in_doubt() -> Refusal {
    unavailable("the leader cannot renew its lease in NATS")
}

impl<L: Log> Term<'_, L> {
    async fn run(&mut self, inbox: &mut Inbox, stop: &CancellationToken) -> Result<(), LogError> {
        let mut timer = Box::pin(tokio::time::sleep(Default::default()));
        loop {
            let has_more = self.work(inbox);
            if self.needs_another_time() {
                return self.drain().await;
            }
            if !self.is_gathering() {
                self.start_append()?;
            }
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

    fn now(&mut self) -> Timestamp {
        self.clock.now(clock::read())
    }

    /// Only a new term can have a time that does not follow from this one's.
    fn needs_another_time(&mut self) -> bool {
        let (at, format) = self.doubted;
        let may_have_changed = at.elapsed() >= DOUBT_EVERY || format < self.leader.state().format();
        if may_have_changed && self.in_flight.is_none() && !self.clock.is_stepped() {
            let (fold, times) = (self.node.committed(), (self.now(), clock::now()));
            self.doubted = (Instant::now(), fold.state.format());
            if clock::set_back(&self.node.store, &fold, times, self.began.elapsed()).is_some() {
                return true;
            }
        }
        self.clock.is_stepped()
    }

    fn has_room(&self) -> bool {
        !self.leader.is_full() && self.replies.len() < MAX_HELD_REPLIES
    }

    fn is_gathering(&mut self) -> bool {
        let (has_room, waiting) = (self.has_room(), self.replies.len());
        self.gathering.take_if(|it| !has_room || !it.goes_on(waiting, Instant::now()));
        self.gathering.is_some()
    }

    /// Whether the tenure holds. What hosts said while it did not was not heard.
    fn is_sure(&mut self) -> bool {
        let Some(spell) = self.node.tenure.spell() else { return false };
        if self.spell.replace(spell) != Some(spell) {
            let now = self.now();
            self.leader.spare_hosts(now, Millis(0));
        }
        true
    }

    /// One turn. True if the controllers may have more to do.
    fn work(&mut self, inbox: &mut Inbox) -> bool {
        self.take_from(|| inbox.agents.try_recv().ok());
        // Before users' commands too, which could otherwise fill every record.
        self.run_controllers();
        self.take_from(|| inbox.users.try_pop());
        self.run_controllers()
    }

    fn take_from(&mut self, mut next: impl FnMut() -> Option<Message>) {
        let end = Instant::now() + TIME_A_TURN;
        for _ in 0..MESSAGES_A_TURN {
            match (self.has_room() && Instant::now() < end).then(&mut next) {
                Some(Some(message)) => self.take(message),
                _ => break,
            }
        }
    }

    fn run_controllers(&mut self) -> bool {
        let now = self.now();
        self.is_sure()
            && ((0..STEPS_A_TURN).all(|_| self.leader.step(now)) || self.leader.is_full())
    }

    fn take(&mut self, message: Message) {
        let now = self.now();
        match message {
            Message::Command(request, reply) => {
                self.replies.push((reply, self.leader.decide(request, now)))
            }
            Message::Hello(request, opened, reply) => {
                let checked = self.check_hello(&request.command, opened);
                self.replies.push((reply, checked.and_then(|()| self.leader.decide(request, now))))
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
                let is_known = self.leader.heard(&host, now);
                self.leader.is_present(&host);
                // Until the election commits, a former leader's `host_lost` may still get in.
                let may_promise = self.node.cluster.is_none() || self.node.tenure.leads();
                let lease = is_known.then(|| self.node.settings.host_lease());
                let _ = reply.send(if may_promise { Ok(lease) } else { Err(in_doubt()) });
            }
        }
    }

    /// A hello can be held up on its way, as in a server that was frozen. It may change what is
    /// known of its host only if its session began after the last hello that any leader took.
    fn check_hello(&mut self, command: &Command, opened: Instant) -> Result<(), Refusal> {
        let Command::JoinHost { host, info, .. } = command else { return Ok(()) };
        let former_leaders = self.node.cluster.is_some().then_some(&self.began);
        let may_be_late = self.greeted.get(host).or(former_leaders).is_some_and(|at| opened < *at);
        if may_be_late && self.leader.state().host(host).is_some_and(|known| known.info != *info) {
            return Err(unavailable(format!("host {host} may have a newer session by now")));
        }
        self.greeted.insert(host.clone(), Instant::now());
        Ok(())
    }

    fn set_timer(&mut self, timer: &mut Pin<Box<tokio::time::Sleep>>) {
        let due = self.leader.next_wake().since(self.now());
        let wait = if self.is_sure() { due.into() } else { LAPSED_LOOK_EVERY };
        let at = Instant::now() + wait;
        timer.as_mut().reset(self.gathering.map_or(at, |it| it.until.min(at)).into());
    }

    fn start_append(&mut self) -> Result<(), LogError> {
        if self.in_flight.is_some() {
            return Ok(());
        }
        let Some(batch) = self.leader.seal() else {
            if !self.is_sure() {
                self.replies.iter_mut().for_each(|(_, result)| *result = Err(in_doubt()));
            }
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
        let append = tokio::spawn(async move { log.append(&appended).await });
        self.append = Some(AbortOnDropHandle::new(append));
        let replies = std::mem::take(&mut self.replies);
        self.in_flight = Some(InFlight { batch, record, sent: Instant::now(), replies });
        Ok(())
    }

    fn finish_append(&mut self, appended: Result<(), LogError>) -> Result<(), LogError> {
        self.append = None;
        appended.inspect_err(|_| self.node.gauges.append_failed())?;
        if let Some(InFlight { batch, record, sent, replies }) = self.in_flight.take() {
            let took = sent.elapsed();
            self.node.gauges.appended(took);
            self.gathering = Gathering::after(took, replies.len(), self.replies.len());
            self.node.publish(&batch.events, Fold { head: record.head(), state: batch.state });
            self.node.problem.send_if_modified(|problem| problem.take().is_some());
            self.node.tenure.elected.send_if_modified(|elected| !std::mem::replace(elected, true));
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
