//! What one group's replacements call for now.

use std::collections::{BTreeMap, BTreeSet};

use orch_core::{
    AttemptId, EvictionReason, Fact, JobEvicted, MoveStage, Name, RolloutState, Seq, State,
    Timestamp,
    spec::{GroupSpec, JobKind, UpdateStrategy},
    state::{Attempt, Job, RuleChange},
};

use crate::{
    controllers::rollouts::{Progress, is_old, proven_at},
    engine::context::Context,
    scheduler::demand::{Demand, Misplaced, Swap},
};

pub(super) struct Plan<'a> {
    /// Each with its cause.
    pub facts: Vec<(Seq, Fact)>,
    pub swaps: Vec<Swap>,
    pub is_active: bool,
    pub next_due: Option<Timestamp>,
    pub(super) state: State,
    pub(super) job: &'a Job,
    pub(super) strategy: &'a UpdateStrategy,
    pub(super) now: Timestamp,
    misplaced: Option<&'a BTreeMap<AttemptId, Misplaced>>,
    /// The event by which its rollout went on, if that is replacing instances.
    rolling: Option<Seq>,
    rule_change: Option<RuleChange>,
    pub(super) in_flight: u32,
    /// Since when each instance that serves nobody has been so.
    pub(super) down: Vec<Timestamp>,
    /// Room is about to come free.
    pub(super) is_being_left: bool,
    /// A restart has failed, so those that wait their turn are called off.
    pub(super) halts_restarts: Option<Seq>,
}

/// An attempt that is to be replaced, and has no replacement yet.
pub(super) struct Move<'a> {
    pub attempt: &'a Attempt,
    pub stage: MoveStage,
    pub cause: Seq,
    /// Its rollout lets it be out of service now. A move may have begun under a larger `max_parallel`.
    pub is_due_an_update: bool,
}

impl<'a> Plan<'a> {
    pub(super) fn of(
        context: &Context,
        demand: &'a Demand,
        job: &'a Job,
        (name, group): (&Name, &'a GroupSpec),
    ) -> Self {
        let state = context.state();
        let canaries_only = !job.canaries_in_place(name).is_empty();
        let is_rolling = canaries_only
            || job
                .rollout()
                .is_some_and(|it| it.state == RolloutState::Rolling && it.awaits.is_empty());
        let mut plan = Plan {
            facts: Vec::new(),
            swaps: Vec::new(),
            is_active: is_rolling,
            next_due: None,
            state: state.clone(),
            job,
            strategy: &group.life.update,
            now: context.now(),
            misplaced: demand.misplaced(&job.key),
            rolling: job.life.rollout.as_ref().filter(|_| is_rolling).map(|it| it.seq),
            rule_change: RuleChange::in_rollout(job, name),
            in_flight: 0,
            down: Vec::new(),
            is_being_left: false,
            halts_restarts: None,
        };
        let progress = match (is_rolling, canaries_only) {
            (false, _) => Progress::default(),
            (true, false) => Progress::of(context, demand, job, name),
            (true, true) => Progress::of(context, demand, job, name).of_canaries(job),
        };
        let [broken, due] =
            progress.next_to_replace(plan.strategy, |it| plan.must_leave(it).is_some());
        broken
            .iter()
            .for_each(|it| plan.evict(plan.rolling.unwrap_or(it.seq), it, EvictionReason::Updated));
        if !broken.is_empty() {
            // The rest is judged once these have been told.
            return plan;
        }
        let due: BTreeSet<_> = due.iter().map(|it| it.id).collect();
        let waiting = demand.of(&job.key).and_then(|wanted| wanted.get(name));
        let (attempts, mut moves) =
            (Vec::from_iter(state.attempts_of_group_from(job, name, 0)), Vec::new());
        plan.is_being_left = attempts.iter().any(|it| it.is_live() && !it.is_staying());
        let is_well_placed =
            attempts.iter().any(|it| it.is_healthy() && plan.misplaced(it).is_none());
        for instance in attempts.chunk_by(|one, next| one.index == next.index) {
            let Some((latest, earlier)) = instance.split_last() else { continue };
            plan.wake_at(proven_at(latest, plan.strategy));
            plan.is_active |= !earlier.is_empty();
            if let Some(old) = earlier.iter().find(|attempt| attempt.is_staying()) {
                plan.review_pair(instance, old, latest);
            } else if let Some(found) = plan.move_of(latest, due.contains(&latest.id)) {
                // A system job whose rules have narrowed needs no other place. One whose rules
                // match no host at all has a slip in them.
                let is_surplus = job.spec().kind == JobKind::System
                    && found.stage == MoveStage::Relocating
                    && is_well_placed;
                if is_surplus || (found.stage == MoveStage::Restarting && !latest.is_healthy()) {
                    plan.evict(found.cause, latest, found.stage.reason());
                } else {
                    plan.down.extend((!latest.is_healthy()).then_some(latest.health_time));
                    moves.push(found);
                }
            } else if latest.is_staying() && (latest.moving.is_some() || latest.preflight.is_some())
            {
                plan.facts.push((latest.updated_seq, latest.moved(None).into()));
            } else if !plan.is_proven(latest)
                && (latest.is_live() || waiting.is_some_and(|it| it.contains(&latest.index)))
            {
                plan.down.push(if latest.is_staying() {
                    latest.health_time
                } else {
                    latest.updated_time
                });
            }
        }
        plan.is_active |= !moves.is_empty();
        plan.give_turns(moves);
        plan
    }

    fn misplaced(&self, attempt: &Attempt) -> Option<&Misplaced> {
        self.misplaced?.get(&attempt.id)
    }

    /// Why it has to go to another host, with the cause.
    pub(super) fn must_leave(&self, attempt: &Attempt) -> Option<(MoveStage, Seq)> {
        let drain = self.state.host(&attempt.host).and_then(|host| host.drain);
        let drain = drain.filter(|_| self.job.spec().kind == JobKind::Service);
        let misplaced = self.misplaced(attempt).map(|why| why.cause.unwrap_or(attempt.updated_seq));
        drain
            .map(|it| (MoveStage::Draining, it.seq))
            .or(misplaced.map(|cause| (MoveStage::Relocating, cause)))
    }

    /// Whether a rollout is on its way to it.
    pub(super) fn awaits_update(&self, attempt: &Attempt) -> bool {
        let is_held_back = !self.job.canaries_in_place(&attempt.group).is_empty()
            && !self.job.is_canary_in_place(attempt);
        self.rolling.is_some()
            && !is_held_back
            && is_old(&self.state, self.job, self.rule_change.as_ref(), attempt)
    }

    fn move_of<'m>(&self, attempt: &'m Attempt, is_due_an_update: bool) -> Option<Move<'m>> {
        use MoveStage::*;
        let (stage, cause) = match (self.must_leave(attempt), attempt.moving) {
            _ if !attempt.is_staying() || self.job.is_surplus(attempt) => return None,
            (Some(reason), _) => reason,
            _ if is_due_an_update => (Updating, self.rolling?),
            (_, Some(Updating))
                if self.awaits_update(attempt) && self.job.starts_first(attempt, Updating) =>
            {
                (Updating, self.rolling?)
            }
            (_, Some(RestartRequested | Restarting)) => (Restarting, attempt.updated_seq),
            (_, Some(Requested | Rebalancing)) => (Rebalancing, attempt.updated_seq),
            _ => return None,
        };
        Some(Move { attempt, stage, cause, is_due_an_update })
    }

    pub(super) fn is_proven(&self, attempt: &Attempt) -> bool {
        proven_at(attempt, self.strategy).is_some_and(|at| at <= self.now)
    }

    pub(super) fn eviction(&self, attempt: &Attempt, reason: EvictionReason) -> JobEvicted {
        let why = self.misplaced(attempt).filter(|_| reason == EvictionReason::Disqualified);
        JobEvicted { message: why.map(|it| it.message.clone()), ..attempt.evicted(reason) }
    }

    pub(super) fn evict(&mut self, cause: Seq, attempt: &Attempt, reason: EvictionReason) {
        self.facts.push((cause, self.eviction(attempt, reason).into()));
    }

    pub(super) fn wake_at(&mut self, time: Option<Timestamp>) {
        let time = time.filter(|time| *time > self.now);
        self.next_due = self.next_due.into_iter().chain(time).min();
    }
}
