use orch_core::{
    Actor, ClockSetBack, Command, Generation, LeaderElected, Millis, Name, Outcome, Refusal,
    Request, State, Timestamp,
};

use crate::{
    Settings,
    clock::TokenExpiry,
    commands,
    controllers::{
        credentials::Credentials, cron::Cron, drains::Drains, evictions::Evictions,
        format_upgrade::FormatUpgrade, gc::Gc, lifecycle::Lifecycle, liveness::Liveness,
        membership::Membership, restore_barrier::RestoreBarrier, rollouts::Rollouts,
        watches::Watcher,
    },
    engine::context::{Batch, Context},
    scheduler::{Scheduler, demand::Demand},
};

/// One term of office: the only writer of events.
///
/// Feed it commands and call [`step`](Self::step) until there is nothing to do or it
/// [is full](Self::is_full), then [`seal`](Self::seal) and append the batch. It can go on deciding
/// during the append. No reply, refusal included, may leave before all that was decided up to it is
/// committed. If an append fails, drop the leader and start a new one from the committed state.
pub struct Leader {
    context: Context,
    /// How many of the context's events the controllers have seen.
    noticed: usize,
    demand: Demand,
    liveness: Liveness,
    recovery: RestoreBarrier,
    membership: Membership,
    schedules: Cron,
    watcher: Watcher,
    lifecycle: Lifecycle,
    rollouts: Rollouts,
    drains: Drains,
    moves: Evictions,
    scheduler: Scheduler,
    retention: Gc,
    upgrades: FormatUpgrade,
    tokens: TokenExpiry,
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
        let mut context = Context::at(state, now);
        context.limit_jobs(settings.max_jobs, settings.max_jobs_bytes);
        context.emit(&Actor::LEADER, None, elected);
        if is_new {
            FormatUpgrade::begin_log(&mut context, settings);
        }
        if let Some(set_back) = set_back {
            context.emit(&Actor::LEADER, None, set_back);
        }
        let state = context.state();
        Leader {
            noticed: 0,
            demand: Demand::default(),
            liveness: Liveness::new(state, settings, context.now()),
            recovery: RestoreBarrier::new(state, settings, context.now()),
            membership: Membership::new(state, context.now()),
            schedules: Cron::new(state),
            watcher: Watcher::new(&context, settings),
            lifecycle: Lifecycle::new(state),
            rollouts: Rollouts::new(state),
            drains: Drains::new(state),
            moves: Evictions::new(state),
            scheduler: Scheduler::new(state, settings),
            retention: Gc::new(state, settings, context.leap()),
            upgrades: FormatUpgrade::new(settings, context.now()),
            tokens: TokenExpiry::new(state, context.now()),
            credentials: Credentials::new(state, context.now()),
            context,
        }
    }

    /// The committed state plus everything pending.
    pub fn state(&self) -> &State {
        self.context.state()
    }

    /// Whether the next record has no room for another command.
    pub fn is_full(&self) -> bool {
        self.context.is_full()
    }

    /// A report is small, so it may still be decided in a full record until this holds.
    pub fn is_nearly_at_limit(&self) -> bool {
        self.context.is_nearly_at_limit()
    }

    pub fn decide(&mut self, request: Request, now: Timestamp) -> Result<Outcome, Refusal> {
        self.context.advance_to(now);
        let outcome = commands::decide(&mut self.context, &request)?;
        self.notice();
        if let Command::JoinHost { host, .. } = &request.command {
            self.heard(host, now);
            self.scheduler.end_back_off(host);
        }
        if let Command::Recall { host, .. } = &request.command {
            self.heard(host, now);
        }
        if let Command::JoinServer { server, .. } = &request.command {
            self.upgrades.heard(server, self.context.now());
        }
        Ok(outcome)
    }

    /// Notes a heartbeat. False if the host is unknown or lost, and so has to join again.
    pub fn heard(&mut self, host: &Name, now: Timestamp) -> bool {
        self.context.advance_to(now);
        self.liveness.heard(host, self.context.now())
    }

    /// After a time without any leader: the controllers wait a moment for each host to be
    /// [present](Self::is_present), since the log may have gone back meanwhile.
    pub fn call_the_roll(&mut self) {
        self.recovery.call_the_roll(self.context.state(), self.context.now());
    }

    /// The host has a session, so its past has been compared with the log.
    pub fn is_present(&mut self, host: &Name) {
        self.recovery.is_present(host);
    }

    /// Gives every host a full timeout again, and no less than `at_least`: after a time in which
    /// this leader could not hear them, or to honour a former leader's longer leases.
    pub fn spare_hosts(&mut self, now: Timestamp, at_least: Millis) {
        self.context.advance_to(now);
        self.liveness.spare(self.context.now(), at_least);
    }

    pub(crate) fn declare_lost(&mut self, host: Name) {
        self.context.emit(&Actor::LIVENESS, None, orch_core::HostLost { host });
        self.notice();
    }

    /// Does one bounded piece of the controllers' work. False if there is none, or no room.
    pub fn step(&mut self, now: Timestamp) -> bool {
        self.context.advance_to(now);
        if self.is_full() {
            return false;
        }
        let may_act = self.recovery.waits_until(self.context.now()).is_none();
        let worked = self.liveness.step(&mut self.context) || (may_act && self.act());
        self.notice();
        worked
    }

    fn act(&mut self) -> bool {
        // The scheduler trusts the demand, so it runs only once the lifecycle has caught up.
        // A member's host has its taints before any work can be offered to it.
        self.membership.step(&mut self.context)
            || self.schedules.step(&mut self.context)
            || self.watcher.step(&mut self.context)
            || self.lifecycle.step(&mut self.context, &mut self.demand)
            || self.rollouts.step(&mut self.context, &self.demand)
            || self.drains.step(&mut self.context, &self.demand)
            || self.moves.step(&mut self.context)
            || self.scheduler.step(&mut self.context, &mut self.demand)
            || self.retention.step(&mut self.context, &self.lifecycle)
            || self.tokens.step(&mut self.context)
            || self.credentials.step(&mut self.context)
            || self.upgrades.step(&mut self.context)
    }

    /// When to call [`step`](Self::step) again if nothing else happens.
    pub fn next_wake(&self) -> Timestamp {
        if let Some(until) = self.recovery.waits_until(self.context.now()) {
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
            self.retention.next_wake(&self.context),
        ];
        timers.into_iter().flatten().fold(self.liveness.next_wake(), Timestamp::min)
    }

    /// Closes the next record, if anything is pending.
    pub fn seal(&mut self) -> Option<Batch> {
        self.notice();
        self.noticed = 0;
        self.context.seal()
    }

    fn notice(&mut self) {
        let (state, events) = (self.context.state(), self.context.events());
        let unseen = &events[self.noticed..];
        for (seq, event) in (state.next_seq() - unseen.len() as u64..).zip(unseen) {
            self.liveness.notice(&event.fact, self.context.now());
            self.recovery.notice(state, &event.fact, self.context.now());
            self.tokens.notice(&event.fact);
            self.credentials.notice(state, &event.fact, self.context.now());
            self.membership.notice(state, &event.fact, self.context.now());
            self.schedules.notice(state, &event.fact);
            self.watcher.notice(state, seq, &event.fact);
            self.lifecycle.notice(seq, &event.fact);
            self.rollouts.notice(state, &event.fact);
            self.drains.notice(state, &event.fact);
            self.moves.notice(state, seq, &event.fact);
            self.scheduler.notice(state, &event.fact);
            self.retention.notice(state, &event.fact);
            self.upgrades.notice(&event.fact, self.context.now());
        }
        self.noticed = events.len();
    }
}
