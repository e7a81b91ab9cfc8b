use orch_core::{
    Actor, ClockSetBack, Command, Generation, LeaderElected, Millis, Name, Outcome, Refusal,
    Request, State, Timestamp,
};

use crate::{
    Settings,
    clock::TokenExpiries,
    credentials::Credentials,
    decide,
    demand::Demand,
    draft::{Batch, Draft},
    drains::Drains,
    inventory::Membership,
    lifecycle::Lifecycle,
    liveness::Liveness,
    moves::Moves,
    recovery::Recovery,
    retention::Retention,
    rollouts::Rollouts,
    scheduler::Scheduler,
    schedules::Schedules,
    upgrades::Upgrades,
    watches::Watcher,
};

/// One term of office: the only writer of events.
///
/// Feed it commands and call [`step`](Self::step) until there is nothing to do or it
/// [is full](Self::is_full), then [`seal`](Self::seal) and append the batch. It can go on deciding
/// during the append. No reply, refusal included, may leave before all that was decided up to it is
/// committed. If an append fails, drop the leader and start a new one from the committed state.
pub struct Leader {
    draft: Draft,
    /// How many of the draft's events the controllers have seen.
    noticed: usize,
    demand: Demand,
    liveness: Liveness,
    recovery: Recovery,
    membership: Membership,
    schedules: Schedules,
    watcher: Watcher,
    lifecycle: Lifecycle,
    rollouts: Rollouts,
    drains: Drains,
    moves: Moves,
    scheduler: Scheduler,
    retention: Retention,
    upgrades: Upgrades,
    tokens: TokenExpiries,
    credentials: Credentials,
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
        let mut draft = Draft::at(state, now);
        draft.limit_jobs(settings.max_jobs, settings.max_jobs_bytes);
        draft.emit(&Actor::LEADER, None, elected);
        if is_new {
            Upgrades::begin_log(&mut draft, settings);
        }
        if let Some(set_back) = set_back {
            draft.emit(&Actor::LEADER, None, set_back);
        }
        let state = draft.state();
        Leader {
            noticed: 0,
            demand: Demand::default(),
            liveness: Liveness::new(state, settings, draft.now()),
            recovery: Recovery::new(state, settings, draft.now()),
            membership: Membership::new(state, draft.now()),
            schedules: Schedules::new(state),
            watcher: Watcher::new(&draft, settings),
            lifecycle: Lifecycle::new(state),
            rollouts: Rollouts::new(state),
            drains: Drains::new(state),
            moves: Moves::new(state),
            scheduler: Scheduler::new(state, settings),
            retention: Retention::new(state, settings, draft.leap()),
            upgrades: Upgrades::new(settings, draft.now()),
            tokens: TokenExpiries::new(state, draft.now()),
            credentials: Credentials::new(state, draft.now()),
            draft,
        }
    }

    /// The committed state plus everything pending.
    pub fn state(&self) -> &State {
        self.draft.state()
    }

    /// Whether the next record has no room for another command.
    pub fn is_full(&self) -> bool {
        self.draft.is_full()
    }

    /// A report is small, so it may still be decided in a full record until this holds.
    pub fn is_nearly_at_limit(&self) -> bool {
        self.draft.is_nearly_at_limit()
    }

    pub fn decide(&mut self, request: Request, now: Timestamp) -> Result<Outcome, Refusal> {
        self.draft.advance_to(now);
        let outcome = decide::decide(&mut self.draft, &request)?;
        self.notice();
        if let Command::JoinHost { host, .. } = &request.command {
            self.heard(host, now);
            self.scheduler.end_back_off(host);
        }
        if let Command::Recall { host, .. } = &request.command {
            self.heard(host, now);
        }
        if let Command::JoinServer { server, .. } = &request.command {
            self.upgrades.heard(server, self.draft.now());
        }
        Ok(outcome)
    }

    /// Notes a heartbeat. False if the host is unknown or lost, and so has to join again.
    pub fn heard(&mut self, host: &Name, now: Timestamp) -> bool {
        self.draft.advance_to(now);
        self.liveness.heard(host, self.draft.now())
    }

    /// After a time without any leader: the controllers wait a moment for each host to be
    /// [present](Self::is_present), since the log may have gone back meanwhile.
    pub fn call_the_roll(&mut self) {
        self.recovery.call_the_roll(self.draft.state(), self.draft.now());
    }

    /// The host has a session, so its past has been compared with the log.
    pub fn is_present(&mut self, host: &Name) {
        self.recovery.is_present(host);
    }

    /// Gives every host a full timeout again, and no less than `at_least`: after a time in which
    /// this leader could not hear them, or to honour a former leader's longer leases.
    pub fn spare_hosts(&mut self, now: Timestamp, at_least: Millis) {
        self.draft.advance_to(now);
        self.liveness.spare(self.draft.now(), at_least);
    }

    pub(crate) fn declare_lost(&mut self, host: Name) {
        self.draft.emit(&Actor::LIVENESS, None, orch_core::HostLost { host });
        self.notice();
    }

    /// Does one bounded piece of the controllers' work. False if there is none, or no room.
    pub fn step(&mut self, now: Timestamp) -> bool {
        self.draft.advance_to(now);
        if self.is_full() {
            return false;
        }
        let may_act = self.recovery.waits_until(self.draft.now()).is_none();
        let worked = self.liveness.step(&mut self.draft) || (may_act && self.act());
        self.notice();
        worked
    }

    fn act(&mut self) -> bool {
        // The scheduler trusts the demand, so it runs only once the lifecycle has caught up.
        // A member's host has its taints before any work can be offered to it.
        self.membership.step(&mut self.draft)
            || self.schedules.step(&mut self.draft)
            || self.watcher.step(&mut self.draft)
            || self.lifecycle.step(&mut self.draft, &mut self.demand)
            || self.rollouts.step(&mut self.draft, &self.demand)
            || self.drains.step(&mut self.draft, &self.demand)
            || self.moves.step(&mut self.draft)
            || self.scheduler.step(&mut self.draft, &mut self.demand)
            || self.retention.step(&mut self.draft, &self.lifecycle)
            || self.tokens.step(&mut self.draft)
            || self.credentials.step(&mut self.draft)
            || self.upgrades.step(&mut self.draft)
    }

    /// When to call [`step`](Self::step) again if nothing else happens.
    pub fn next_wake(&self) -> Timestamp {
        if let Some(until) = self.recovery.waits_until(self.draft.now()) {
            return until.min(self.liveness.next_wake());
        }
        let timers = [
            self.membership.next_wake(),
            self.schedules.next_wake(),
            self.watcher.next_wake(),
            self.lifecycle.next_wake(),
            self.rollouts.next_wake(),
            self.drains.next_wake(),
            self.scheduler.next_wake(),
            self.tokens.next_wake(),
            self.credentials.next_wake(),
            self.retention.next_wake(&self.draft),
        ];
        timers.into_iter().flatten().fold(self.liveness.next_wake(), Timestamp::min)
    }

    /// Closes the next record, if anything is pending.
    pub fn seal(&mut self) -> Option<Batch> {
        self.notice();
        self.noticed = 0;
        self.draft.seal()
    }

    fn notice(&mut self) {
        let (state, events) = (self.draft.state(), self.draft.events());
        let unseen = &events[self.noticed..];
        for (seq, event) in (state.next_seq() - unseen.len() as u64..).zip(unseen) {
            self.liveness.notice(&event.fact, self.draft.now());
            self.recovery.notice(state, &event.fact, self.draft.now());
            self.tokens.notice(&event.fact);
            self.credentials.notice(state, &event.fact, self.draft.now());
            self.membership.notice(state, &event.fact, self.draft.now());
            self.schedules.notice(state, &event.fact);
            self.watcher.notice(state, seq, &event.fact);
            self.lifecycle.notice(seq, &event.fact);
            self.rollouts.notice(state, &event.fact);
            self.drains.notice(state, &event.fact);
            self.moves.notice(state, seq, &event.fact);
            self.scheduler.notice(state, &event.fact);
            self.retention.notice(state, &event.fact);
            self.upgrades.notice(&event.fact, self.draft.now());
        }
        self.noticed = events.len();
    }
}
