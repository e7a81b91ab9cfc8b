use orch_core::{
    Actor, ClockSetBack, Command, Generation, HostState, LeaderElected, Millis, Name, Outcome,
    Refusal, RefusalKind, Request, State, Timestamp,
};

use super::runner::{Runner, guarded};
use crate::{
    Batch, Context, Paused, Settings, Signal, commands, controllers::format_upgrade::FormatUpgrade,
};

/// One term of office: the only writer of events.
///
/// Feed it commands and call [`step`](Self::step) until there is nothing to do or it
/// [is full](Self::is_full), then [`seal`](Self::seal) and append the batch. It can go on deciding
/// during the append. No reply, refusal included, may leave before all that was decided up to it is
/// committed. If an append fails, drop the leader and start a new one from the committed state.
pub struct Leader {
    context: Context,
    controllers: Runner,
}

impl Leader {
    /// Starts with a pending `leader_elected`. `generation` is random, and used if the log is new.
    pub fn new(
        state: State,
        server: Name,
        generation: Generation,
        settings: &Settings,
        now: Timestamp,
    ) -> Self {
        let now = now.max(state.time());
        Leader::starting(state, server, generation, settings, now, None)
    }

    /// With a set-back, `now` is the earlier time that the log goes back to.
    pub fn starting(
        state: State,
        server: Name,
        generation: Generation,
        settings: &Settings,
        now: Timestamp,
        set_back: Option<ClockSetBack>,
    ) -> Self {
        let is_new = state.next_seq() == 0;
        let generation = if is_new { generation } else { state.generation() };
        let elected = LeaderElected { server, epoch: state.epoch() + 1, generation };
        let mut context = Context::at(state, now);
        context.limit_jobs(settings.max_jobs, settings.max_jobs_bytes);
        context.emit(&Actor::LEADER, None, elected);
        if is_new {
            FormatUpgrade::begin_log(&mut context, settings);
        }
        if let Some(set_back) = set_back {
            context.emit(&Actor::LEADER, None, set_back);
        }
        Leader { controllers: Runner::new(&context, settings), context }
    }

    /// The committed state plus everything pending.
    pub fn state(&self) -> &State {
        self.context.state()
    }

    /// The latest time that it has been given.
    pub fn now(&self) -> Timestamp {
        self.context.now()
    }

    /// Whether the next record has no room for another command.
    pub fn is_full(&self) -> bool {
        self.context.is_full()
    }

    /// A report is small, so it may still be decided in a full record until this holds.
    pub fn is_nearly_at_limit(&self) -> bool {
        self.context.is_nearly_at_limit()
    }

    /// The controllers that have failed. The others go on without them.
    pub fn paused(&self) -> impl Iterator<Item = Paused> {
        self.controllers.paused()
    }

    pub fn decide(&mut self, request: Request, now: Timestamp) -> Result<Outcome, Refusal> {
        self.context.advance_to(now);
        let before = self.context.events().len();
        let decided = guarded(|| commands::decide(&mut self.context, &request));
        let decided = decided.unwrap_or_else(|problem| {
            self.context.discard_from(before);
            let message = format!("orch has a fault here, and has changed nothing: {problem}");
            Err(Refusal::new(RefusalKind::Invalid, message))
        });
        debug_assert!(
            decided.is_ok() || self.context.events().len() == before,
            "{decided:?} left events"
        );
        let outcome = decided?;
        self.controllers.observe(&self.context);
        match &request.command {
            Command::JoinHost { host, .. } => self.signal(Signal::Hello(host)),
            Command::Recall { host, .. } => self.signal(Signal::Heartbeat(host)),
            Command::ReportLoad(load) => self.signal(Signal::Load(load)),
            Command::JoinServer { server, .. } => self.signal(Signal::ServerHeard(server)),
            _ => {}
        }
        Ok(outcome)
    }

    fn signal(&mut self, signal: Signal) {
        self.controllers.hear(signal, &self.context);
    }

    /// Notes a heartbeat. False if the host is unknown or lost, and so has to join again.
    pub fn heard(&mut self, host: &Name, now: Timestamp) -> bool {
        self.context.advance_to(now);
        self.signal(Signal::Heartbeat(host));
        self.state().host(host).is_some_and(|host| host.state != HostState::Lost)
    }

    /// After a time without any leader: the controllers wait a moment for each host to be
    /// [present](Self::is_present), since the log may have gone back meanwhile.
    pub fn call_the_roll(&mut self) {
        self.signal(Signal::RollCall);
    }

    /// The host has a session, so its past has been compared with the log.
    pub fn is_present(&mut self, host: &Name) {
        self.signal(Signal::Present(host));
    }

    /// Gives every host a full timeout again, and no less than `at_least`: after a time in which
    /// this leader could not hear them, or to honour a former leader's longer leases.
    pub fn spare_hosts(&mut self, now: Timestamp, at_least: Millis) {
        self.context.advance_to(now);
        self.signal(Signal::Grace(at_least));
    }

    pub(crate) fn declare_lost(&mut self, host: Name) {
        self.context.emit(&Actor::LIVENESS, None, orch_core::HostLost { host, last_heard: None });
        self.controllers.observe(&self.context);
    }

    /// For a simulation: a fact from another history. It is left out if it cannot happen in this one.
    pub(crate) fn impose(&mut self, fact: orch_core::Fact, now: Timestamp) {
        self.context.advance_to(now);
        let event = orch_core::Event::new(Actor::LEADER, fact);
        if self.state().clone().apply(self.context.record_time(), &event).is_ok() {
            self.context.emit(&event.actor, None, event.fact);
            self.controllers.observe(&self.context);
        }
    }

    /// Does one bounded piece of the controllers' work. False if there is none, or no room.
    pub fn step(&mut self, now: Timestamp) -> bool {
        self.context.advance_to(now);
        !self.is_full() && self.controllers.step(&mut self.context)
    }

    /// When to call [`step`](Self::step) again if nothing else happens.
    pub fn next_wake(&self) -> Timestamp {
        self.controllers
            .next_wake(&self.context)
            .expect("liveness always has a next sweep or retry")
    }

    /// Closes the next record, if anything is pending.
    pub fn seal(&mut self) -> Option<Batch> {
        self.controllers.observe(&self.context);
        self.controllers.sealed();
        self.context.seal()
    }

    /// For tests, once [`step`](Self::step) has found nothing to do: tells of a controller that has
    /// failed, or has not observed some kind of event that concerns it. It reads the whole state.
    pub fn check_at_rest(&self) -> Result<(), String> {
        let failed =
            self.paused().next().map(|it| format!("{} failed: {}", it.controller, it.problem));
        failed.or_else(|| self.controllers.overlooked(&self.context)).map_or(Ok(()), Err)
    }
}
