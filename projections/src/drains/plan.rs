//! What one group's moves call for now.

use std::sync::Arc;

use orch_core::{
    EvictionReason, Fact, JobEvicted, MoveStage, Name, Seq, State, Timestamp,
    spec::{GroupSpec, UpdateStrategy, WhenCutOff},
    state::{Attempt, Job},
};

use crate::{
    demand::Demand,
    rollouts::{free_turns, proven_at},
};

pub(super) struct Plan<'a> {
    /// Each with its cause.
    pub facts: Vec<(Seq, Fact)>,
    pub is_moving: bool,
    pub next_due: Option<Timestamp>,
    state: &'a State,
    strategy: &'a UpdateStrategy,
    now: Timestamp,
    /// The group may have one copy of an instance at most.
    stops_first: bool,
    in_flight: u32,
    /// Moves that wait for a turn, each with its cause.
    queued: Vec<(Seq, &'a Attempt, MoveStage)>,
}

impl<'a> Plan<'a> {
    pub(super) fn of(
        state: &'a State,
        demand: &Demand,
        job: &Job,
        (name, group): (&Name, &'a GroupSpec),
        now: Timestamp,
    ) -> Self {
        // During a halted rollout, the replacement is of the last healthy version.
        let standby = job.standby().and_then(|version| version.spec.groups.get(name));
        let mut versions = standby.into_iter().chain([group]);
        let mut plan = Plan {
            facts: Vec::new(),
            is_moving: false,
            next_due: None,
            state,
            strategy: &group.life.update,
            now,
            stops_first: versions.any(|it| it.when_cut_off == WhenCutOff::Stop),
            in_flight: 0,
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
        } else if !latest.is_healthy() && self.drain_of(old).is_none() {
            self.give_up(instance, old, latest);
        }
    }

    /// For an instance that has no earlier attempt beside this one.
    fn review_sole(&mut self, latest: &'a Attempt, is_waiting: bool) {
        let (drain, cause) = (self.drain_of(latest), latest.updated_seq);
        if !latest.is_staying() || (latest.moving.is_none() && drain.is_none()) {
            let is_down = !self.is_proven(latest) && (latest.is_live() || is_waiting);
            self.in_flight += u32::from(self.stops_first && is_down);
            return;
        }
        self.is_moving = true;
        match latest.moving {
            Some(MoveStage::Draining) if drain.is_none() => {
                self.facts.push((cause, latest.moved(None).into()))
            }
            // The job has asked for at most one copy since the move began.
            stage @ Some(MoveStage::Draining | MoveStage::Rebalancing) if self.stops_first => {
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

    fn give_turns(&mut self) {
        let turns = free_turns(self.strategy, self.in_flight);
        for (cause, attempt, stage) in self.queued.drain(..).take(turns) {
            let fact = match self.stops_first {
                true => attempt.evicted(reason(Some(stage))).into(),
                false => attempt.moved(Some(stage)).into(),
            };
            self.facts.push((cause, fact));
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
        } else if instance.iter().all(|it| it.seq <= old.seq || !it.is_live()) {
            self.facts.push((latest.updated_seq, old.moved(None).into()));
        }
    }

    fn wake_at(&mut self, time: Option<Timestamp>) {
        let time = time.filter(|time| *time > self.now);
        self.next_due = self.next_due.into_iter().chain(time).min();
    }
}

fn reason(stage: Option<MoveStage>) -> EvictionReason {
    if stage == Some(MoveStage::Draining) {
        EvictionReason::Drained
    } else {
        EvictionReason::Rebalanced
    }
}
