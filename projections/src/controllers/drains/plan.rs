//! What one group's moves call for now.

use std::sync::Arc;

use orch_core::{
    EvictionReason, Fact, JobEvicted, MoveStage, Name, Seq, State, Timestamp,
    spec::{GroupSpec, UpdateStrategy, WhenCutOff},
    state::{Attempt, Job, JobVersion},
};

use crate::{
    controllers::rollouts::{free_turns, proven_at},
    scheduler::demand::Demand,
};

pub(super) struct Plan<'a> {
    /// Each with its cause.
    pub facts: Vec<(Seq, Fact)>,
    pub is_moving: bool,
    pub next_due: Option<Timestamp>,
    state: &'a State,
    strategy: &'a UpdateStrategy,
    now: Timestamp,
    job: &'a Job,
    /// The replacement would be of a version that may have one copy at most.
    next_runs_alone: bool,
    in_flight: u32,
    /// Since when each instance that serves nobody has been so.
    down: Vec<Timestamp>,
    /// Moves that wait for a turn, each with its cause.
    queued: Vec<(Seq, &'a Attempt, MoveStage)>,
}

impl<'a> Plan<'a> {
    pub(super) fn of(
        state: &'a State,
        demand: &Demand,
        job: &'a Job,
        (name, group): (&Name, &'a GroupSpec),
        now: Timestamp,
    ) -> Self {
        // During a halted rollout, the replacement is of the last healthy version.
        let mut versions = job.standby().into_iter().chain([job.current()]);
        let mut plan = Plan {
            facts: Vec::new(),
            is_moving: false,
            next_due: None,
            state,
            strategy: &group.life.update,
            now,
            job,
            next_runs_alone: versions.any(|version| runs_alone(version, name)),
            in_flight: 0,
            down: Vec::new(),
            queued: Vec::new(),
        };
        let waiting = demand.of(&job.key).and_then(|wanted| wanted.get(name));
        let attempts: Vec<_> = state.attempts_of_group_from(job, name, 0).collect();
        for instance in attempts.chunk_by(|one, next| one.index == next.index) {
            let Some((latest, earlier)) = instance.split_last() else { continue };
            plan.wake_at(proven_at(latest, plan.strategy));
            plan.is_moving |= !earlier.is_empty();
            match earlier.iter().find(|attempt| attempt.is_staying()) {
                Some(old) => plan.review_replacement(instance, old, latest),
                None => {
                    plan.review_sole(latest, waiting.is_some_and(|it| it.contains(&latest.index)))
                }
            }
        }
        plan.give_turns();
        plan
    }

    fn stops_first(&self, attempt: &Attempt) -> bool {
        let own = self.job.version(attempt.version);
        self.next_runs_alone || own.is_some_and(|own| runs_alone(own, &attempt.group))
    }

    fn is_proven(&self, attempt: &Attempt) -> bool {
        proven_at(attempt, self.strategy).is_some_and(|at| at <= self.now)
    }

    /// The event that began the drain of its host.
    fn drain_of(&self, attempt: &Attempt) -> Option<Seq> {
        Some(self.state.host(&attempt.host)?.drain?.seq)
    }

    fn review_replacement(&mut self, instance: &[&Arc<Attempt>], old: &Attempt, latest: &Attempt) {
        self.in_flight += 1;
        if self.is_proven(latest) {
            self.facts.push((latest.updated_seq, old.evicted(reason(old.moving)).into()));
        } else if self.stops_first(old) && !latest.is_live() {
            // The job has asked for at most one copy since the move began, so no other may follow.
            self.reinstate(instance, old, latest);
        } else if !latest.is_healthy() && self.drain_of(old).is_none() {
            self.give_up(instance, old, latest);
        }
    }

    /// For an instance that has no earlier attempt beside this one.
    fn review_sole(&mut self, latest: &'a Attempt, is_waiting: bool) {
        let (drain, cause) = (self.drain_of(latest), latest.updated_seq);
        if !latest.is_staying() || (latest.moving.is_none() && drain.is_none()) {
            if !self.is_proven(latest) && (latest.is_live() || is_waiting) {
                let since =
                    if latest.is_staying() { latest.health_time } else { latest.updated_time };
                self.down.push(since);
            }
            return;
        }
        self.is_moving = true;
        match latest.moving {
            Some(MoveStage::Draining) if drain.is_none() => {
                self.facts.push((cause, latest.moved(None).into()))
            }
            // The job has asked for at most one copy since the move began.
            stage @ Some(MoveStage::Draining | MoveStage::Rebalancing)
                if self.stops_first(latest) =>
            {
                self.in_flight += 1;
                self.facts.push((cause, latest.evicted(reason(stage)).into()));
            }
            Some(MoveStage::Draining) => self.in_flight += 1,
            Some(MoveStage::Rebalancing) => {
                // A rebalance gives up on an instance that it finds no place for.
                let give_up = latest.updated_time + self.strategy.healthy_deadline_ms;
                self.facts
                    .extend((give_up <= self.now).then(|| (cause, latest.moved(None).into())));
                self.wake_at(Some(give_up));
                self.in_flight += 1;
            }
            Some(MoveStage::Requested) | None => self.queued.push(match drain {
                Some(drain) => (drain, latest, MoveStage::Draining),
                None => (cause, latest, MoveStage::Rebalancing),
            }),
        }
    }

    /// A move that stops its instance first also waits for the group's others to be up. A rebalance
    /// gives that up once they have been down for `healthy_deadline`.
    fn give_turns(&mut self) {
        let (strategy, now) = (self.strategy, self.now);
        let deadlines = self.down.iter().map(|since| *since + strategy.healthy_deadline_ms);
        let (overdue, to_come): (Vec<_>, Vec<_>) = deadlines.partition(|at| *at <= now);
        let is_hopeless = free_turns(strategy, overdue.len() as u32) == 0;
        let next_deadline = to_come.into_iter().min();
        for (cause, attempt, stage) in std::mem::take(&mut self.queued) {
            let stops_first = self.stops_first(attempt);
            let taken = self.in_flight + if stops_first { self.down.len() as u32 } else { 0 };
            if free_turns(strategy, taken) > 0 {
                self.in_flight += 1;
                let fact = match stops_first {
                    true => attempt.evicted(reason(Some(stage))).into(),
                    false => attempt.moved(Some(stage)).into(),
                };
                self.facts.push((cause, fact));
            } else if stops_first && stage == MoveStage::Rebalancing {
                self.facts.extend(is_hopeless.then(|| (cause, attempt.moved(None).into())));
                self.wake_at(next_deadline);
            }
        }
    }

    /// Ends a move whose replacement is not healthy in time: that is stopped, and then `old` stays.
    fn give_up(&mut self, instance: &[&Arc<Attempt>], old: &Attempt, latest: &Attempt) {
        // A replacement that fails is followed by others, and those get no deadline of their own.
        let began = if latest.failures == 0 { latest.placed_time } else { old.updated_time };
        let within = self.strategy.healthy_deadline_ms;
        let is_given_up = latest.eviction == Some(EvictionReason::Rebalanced);
        if began + within > self.now && !is_given_up {
            self.wake_at(Some(began + within));
        } else if latest.is_staying() {
            let message =
                format!("it was not healthy within {within}, so the copy on {} stays", old.host);
            let evicted = latest.evicted(EvictionReason::Rebalanced);
            let evicted = JobEvicted { message: Some(message), ..evicted };
            self.facts.push((latest.updated_seq, evicted.into()));
        } else {
            self.reinstate(instance, old, latest);
        }
    }

    /// Calls the move off, once every replacement has ended.
    fn reinstate(&mut self, instance: &[&Arc<Attempt>], old: &Attempt, latest: &Attempt) {
        if instance.iter().all(|it| it.seq <= old.seq || !it.is_live()) {
            self.facts.push((latest.updated_seq, old.moved(None).into()));
        }
    }

    fn wake_at(&mut self, time: Option<Timestamp>) {
        let time = time.filter(|time| *time > self.now);
        self.next_due = self.next_due.into_iter().chain(time).min();
    }
}

fn runs_alone(version: &JobVersion, group: &Name) -> bool {
    version.spec.groups.get(group).is_some_and(|it| it.when_cut_off == WhenCutOff::Stop)
}

fn reason(stage: Option<MoveStage>) -> EvictionReason {
    if stage == Some(MoveStage::Draining) {
        EvictionReason::Drained
    } else {
        EvictionReason::Rebalanced
    }
}
