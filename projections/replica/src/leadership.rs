//! One term of office: decide, append, publish, reply.
//!
//! One append is in flight at a time, and what arrives meanwhile is decided into the next record.
//! Every reply waits for all that was decided before it, so nobody learns of what might not commit.
//! An append proves that nobody else leads. Without one, only the tenure does, so while that has
//! lapsed this leader answers nothing and judges no host.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use orch_core::{
    Actor, ClockSetBack, Command, FormatVersion, Generation, Millis, Name, Outcome, Refusal,
    Request, Timestamp, metrics::Counters,
};
use orch_projections::{
    Batch, Leader, Settings,
    clock::{Clock, Reading},
};
use orch_record::{Fold, Head, LogError, StoredRecord};

use crate::{Effect, Message, Tenure, Ticket, group_commit::GroupCommit, unavailable};

/// Replies that wait for the next record. Refusals add no events, so the record's size is no bound.
const MAX_HELD_REPLIES: usize = 8192;
/// How often a leader whose tenure has lapsed looks whether it is back.
const LAPSED_LOOK_EVERY: Duration = Duration::from_millis(50);
/// How often a leader whose clock is behind the log looks for reason to set the log's time back.
const DOUBT_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Now {
    pub clocks: Reading,
    pub tenure: Tenure,
}

pub(crate) struct Beginning<'a> {
    /// Caught up after the lease was taken. If anyone has written since, the first append fails.
    pub committed: Fold,
    pub server: Name,
    pub generation: Generation,
    pub settings: &'a Settings,
    pub set_back: Option<ClockSetBack>,
    /// No host is lost within this.
    pub host_grace: Millis,
    pub has_rivals: bool,
    pub is_cold: bool,
    pub ticket: Ticket,
}

type Held<R> = Vec<(R, Result<Outcome, Refusal>)>;

struct InFlight<R> {
    batch: Batch,
    head: Head,
    sent: Duration,
    replies: Held<R>,
}

pub struct Term<R, L> {
    ticket: Ticket,
    counters: Arc<Counters>,
    leader: Leader,
    clock: Clock,
    /// Of the committed log.
    head: Head,
    committed_format: FormatVersion,
    host_lease: Millis,
    has_rivals: bool,
    /// Its election is committed, so no former leader's `host_lost` can still get in.
    is_established: bool,
    is_ending: bool,
    replies: Held<R>,
    in_flight: Option<InFlight<R>>,
    group_commit: Option<GroupCommit>,
    /// The tenure's, when it was last seen to hold.
    lapses: Option<u64>,
    began: Duration,
    /// When the clock was last compared with the log, and the log's format then.
    doubted: (Duration, FormatVersion),
    /// When each host's last hello was taken.
    greeted: BTreeMap<Name, Duration>,
    effects: VecDeque<Effect<R, L>>,
}

fn in_doubt() -> Refusal {
    unavailable("the leader cannot renew its lease in NATS")
}

impl<R, L> Term<R, L> {
    pub(crate) fn begin(beginning: Beginning, now: Now) -> Self {
        let Beginning { committed: Fold { head, state, counters }, settings, set_back, .. } =
            beginning;
        let Reading { wall, uptime } = now.clocks;
        let time = if set_back.is_some() { wall } else { wall.max(state.time()) };
        let doubted = (uptime, state.format());
        let mut leader = Leader::starting(
            state,
            beginning.server,
            beginning.generation,
            settings,
            time,
            set_back,
        );
        leader.spare_hosts(time, beginning.host_grace);
        if beginning.is_cold {
            leader.call_the_roll();
        }
        Term {
            ticket: beginning.ticket,
            counters,
            leader,
            clock: Clock::not_before(time, now.clocks),
            head,
            committed_format: doubted.1,
            host_lease: settings.host_lease(),
            has_rivals: beginning.has_rivals,
            is_established: false,
            is_ending: false,
            replies: Vec::new(),
            in_flight: None,
            group_commit: None,
            lapses: now.tenure.holds_at(uptime),
            began: uptime,
            doubted,
            greeted: BTreeMap::new(),
            effects: VecDeque::new(),
        }
    }

    pub fn leader(&self) -> &Leader {
        &self.leader
    }

    pub fn head(&self) -> Head {
        self.head
    }

    pub fn in_flight(&self) -> Option<&Batch> {
        self.in_flight.as_ref().map(|it| &it.batch)
    }

    pub(crate) fn next_effect(&mut self) -> Option<Effect<R, L>> {
        self.effects.pop_front()
    }

    /// The log's time.
    pub(crate) fn time(&mut self, now: Now) -> Timestamp {
        self.clock.now(now.clocks)
    }

    pub(crate) fn is_clock_stepped(&self) -> bool {
        self.clock.is_stepped()
    }

    /// For how long its clock has run undisturbed.
    pub(crate) fn lasted(&self, now: Now) -> Duration {
        if self.is_clock_stepped() { Duration::ZERO } else { now.clocks.uptime - self.began }
    }

    /// Whether it can [take](Self::take) a message.
    pub(crate) fn has_room(&self) -> bool {
        !self.is_ending && !self.leader.is_full() && self.replies.len() < MAX_HELD_REPLIES
    }

    pub(crate) fn take(&mut self, message: Message<R, L>, now: Now) {
        let time = self.time(now);
        match message {
            Message::Command(request, reply) => {
                self.replies.push((reply, self.leader.decide(request, time)))
            }
            Message::Hello(request, opened, reply) => {
                let checked = self.check_hello(&request.command, opened, now);
                self.replies.push((reply, checked.and_then(|()| self.leader.decide(request, time))))
            }
            Message::Reports(host, reports) => {
                // What does not fit in this record is dropped; the agent repeats it.
                for report in reports {
                    if self.leader.is_nearly_at_limit() {
                        break;
                    }
                    let command = Command::Report { host: host.clone(), report };
                    let request = Request::new(Actor::host(&host), command);
                    if let Err(refusal) = self.leader.decide(request, time) {
                        self.effects.push_back(Effect::RefusedReport(host.clone(), refusal));
                    }
                }
            }
            Message::Heartbeat(host, reply) => {
                let lease = self.leader.heard(&host, time).then_some(self.host_lease);
                self.leader.is_present(&host);
                let may_promise = !self.has_rivals || (self.is_established && self.is_sure(now));
                let answer = if may_promise { Ok(lease) } else { Err(in_doubt()) };
                self.effects.push_back(Effect::Lease(reply, answer));
            }
        }
    }

    /// A hello can be held up on its way, as in a server that was frozen. It may change what is
    /// known of its host only if its session began after the last hello that any leader took.
    fn check_hello(
        &mut self,
        command: &Command,
        opened: Duration,
        now: Now,
    ) -> Result<(), Refusal> {
        let Command::JoinHost { host, info, .. } = command else { return Ok(()) };
        let last = self.greeted.get(host).or(self.has_rivals.then_some(&self.began));
        let is_news = self.leader.state().host(host).is_some_and(|known| known.info != *info);
        if is_news && last.is_some_and(|at| opened <= *at) {
            return Err(unavailable(format!("host {host} may have a newer session by now")));
        }
        self.greeted.insert(host.clone(), now.clocks.uptime);
        Ok(())
    }

    /// Whether the tenure holds. What hosts said while it did not was not heard.
    fn is_sure(&mut self, now: Now) -> bool {
        let Some(lapses) = now.tenure.holds_at(now.clocks.uptime) else { return false };
        if self.lapses.replace(lapses) != Some(lapses) {
            let time = self.time(now);
            self.leader.spare_hosts(time, Millis(0));
        }
        true
    }

    /// True if they may have more to do.
    pub(crate) fn run_controllers(&mut self, max_steps: usize, now: Now) -> bool {
        let time = self.time(now);
        !self.is_ending
            && self.is_sure(now)
            && ((0..max_steps).all(|_| self.leader.step(time)) || self.leader.is_full())
    }

    /// Ends the term if the log needs a time that does not follow from this one's. `is_set_back`
    /// judges the log's time against the wall's, given how long the term has lasted.
    pub(crate) fn check_clock(
        &mut self,
        now: Now,
        is_set_back: impl FnOnce(Timestamp, Duration) -> bool,
    ) {
        let (time, (at, format)) = (self.time(now), self.doubted);
        let (uptime, newest) = (now.clocks.uptime, self.leader.state().format());
        self.is_ending |= self.clock.is_stepped();
        if (uptime - at >= DOUBT_EVERY || format < newest)
            && self.in_flight.is_none()
            && !self.is_ending
        {
            self.doubted = (uptime, self.committed_format);
            self.is_ending = is_set_back(time, self.lasted(now));
        }
    }

    pub fn is_ending(&self) -> bool {
        self.is_ending
    }

    /// From here on it only commits what has been decided.
    pub(crate) fn end(&mut self) {
        self.is_ending = true;
    }

    pub(crate) fn ticket(&self) -> Ticket {
        self.ticket
    }

    /// After a [flush](Self::flush).
    pub(crate) fn is_over(&self) -> bool {
        self.is_ending && self.in_flight.is_none()
    }

    /// Appends what has been decided, unless it has to wait.
    pub(crate) fn flush(&mut self, now: Now) -> Result<(), LogError> {
        let (has_room, waiting, uptime) = (self.has_room(), self.replies.len(), now.clocks.uptime);
        self.group_commit.take_if(|it| !has_room || !it.goes_on(waiting, uptime));
        if self.group_commit.is_some() || self.in_flight.is_some() {
            return Ok(());
        }
        let Some(batch) = self.leader.seal() else {
            if !self.is_sure(now) {
                self.replies.iter_mut().for_each(|(_, result)| *result = Err(in_doubt()));
            }
            self.effects.extend(self.replies.drain(..).map(|(to, it)| Effect::Reply(to, it)));
            return Ok(());
        };
        let record =
            StoredRecord::seal(&self.head, batch.state.epoch(), batch.time, &batch.events)?;
        let replies = std::mem::take(&mut self.replies);
        self.in_flight = Some(InFlight { batch, head: record.head(), sent: uptime, replies });
        self.effects.push_back(Effect::Append(self.ticket, record));
        Ok(())
    }

    /// The append in flight is durable.
    pub(crate) fn committed(&mut self, now: Now) {
        let Some(InFlight { batch, head, sent, replies }) = self.in_flight.take() else { return };
        let (uptime, took) = (now.clocks.uptime, now.clocks.uptime - sent);
        (self.head, self.committed_format, self.is_established) =
            (head, batch.state.format(), true);
        self.group_commit = GroupCommit::after(took, replies.len(), self.replies.len(), uptime);
        Arc::make_mut(&mut self.counters).add(&batch.counted);
        let after = Box::new(Fold { head, state: batch.state, counters: self.counters.clone() });
        self.effects.push_back(Effect::Publish { events: batch.events, after, took });
        self.effects.extend(replies.into_iter().map(|(to, it)| Effect::Reply(to, it)));
    }

    /// Its last effects. Those who still wait for a reply are refused.
    pub(crate) fn abandon(self, refusal: &Refusal) -> impl Iterator<Item = Effect<R, L>> {
        let waiting = self.in_flight.into_iter().flat_map(|it| it.replies).chain(self.replies);
        self.effects
            .into_iter()
            .chain(waiting.map(|(to, _)| Effect::Reply(to, Err(refusal.clone()))))
    }

    /// When it has something to do if no message comes, and while it [has room](Self::has_room).
    pub(crate) fn wake_in(&mut self, now: Now) -> Duration {
        let wait = match self.is_sure(now) {
            true => self.leader.next_wake().since(self.time(now)).into(),
            false => LAPSED_LOOK_EVERY,
        };
        self.group_commit.map_or(wait, |it| wait.min(it.until.saturating_sub(now.clocks.uptime)))
    }
}
