//! How far a rollout has come with one group, and whose turn is next.

use std::sync::Arc;

use orch_core::{
    MoveStage, Name, PreflightResult, RolloutState, Seq, State, Timestamp,
    spec::UpdateStrategy,
    state::{Attempt, Job, RolloutRecord, RuleChange},
};

use crate::{
    clock::Leap, controllers::lifecycle::describe_failure, engine::context::Context,
    scheduler::demand::Demand,
};

/// A new instance that has restarted this often without proving itself need not wait for its deadline.
pub(crate) const CRASHES: u64 = 3;

/// When an attempt will have been healthy for long enough to count, if it is healthy.
pub(crate) fn proven_at(attempt: &Attempt, strategy: &UpdateStrategy) -> Option<Timestamp> {
    attempt.is_healthy().then(|| attempt.health_time + strategy.min_healthy_ms)
}

/// How many more of a group's instances may be replaced or moved.
pub(crate) fn free_turns(strategy: &UpdateStrategy, in_flight: u32) -> usize {
    match strategy.max_parallel {
        0 => usize::MAX,
        most => most.saturating_sub(in_flight) as usize,
    }
}

/// Whether the current version would run something else, or run it elsewhere.
pub(crate) fn is_old(
    state: &State,
    job: &Job,
    change: Option<&RuleChange>,
    attempt: &Attempt,
) -> bool {
    job.is_outdated(attempt) || change.is_some_and(|change| change.displaces(state, attempt))
}

/// When the job left its last healthy version. Rollouts that take over from each other share their
/// turns, or each would stop one more instance.
fn change_began(job: &Job) -> Seq {
    let fallback = job.rollout().and_then(|rollout| rollout.fallback);
    let next = fallback.and_then(|healthy| job.versions.iter().find(|it| it.number > healthy));
    next.unwrap_or(job.current()).seq
}

/// How one group stands.
#[derive(Default)]
pub(crate) struct Progress {
    /// Instances of the old version that still run.
    old: Vec<Arc<Attempt>>,
    /// Instances that are between their old attempt and a proven new one.
    in_flight: u32,
    /// Something else is yet to happen before the group is through.
    is_unsettled: bool,
    last_proof: Timestamp,
    leap: Leap,
    pub next_due: Option<Timestamp>,
    pub failure: Option<(Seq, String)>,
    /// What a replacement's preflight waits for.
    pub awaited: Option<String>,
}

impl Progress {
    pub(crate) fn of(context: &Context, demand: &Demand, job: &Job, name: &Name) -> Self {
        let (state, now, leap) = (context.state(), context.now(), context.leap());
        let (strategy, started) = (&job.spec().groups[name].life.update, job.current().seq);
        let waiting = demand.of(&job.key).and_then(|wanted| wanted.get(name));
        let (is_blocked, began) = (job.blocked.contains_key(name), change_began(job));
        let mut progress = Progress {
            is_unsettled: waiting.is_some() && !is_blocked,
            leap,
            ..Progress::default()
        };
        let (change, mut is_touched) = (RuleChange::in_rollout(job, name), false);
        for attempt in state
            .attempts_of_job(job)
            .filter(|attempt| attempt.group == *name && !job.is_surplus(attempt))
        {
            let is_old = is_old(state, job, change.as_ref(), attempt);
            let is_new = !is_old && attempt.seq > started;
            is_touched |= is_old || is_new;
            if attempt.superseded {
                progress.is_unsettled |= is_old;
            } else if is_old && attempt.is_staying() {
                progress.note_preflight(job, attempt);
                progress.old.push(attempt.clone());
            } else if !(attempt.is_live() || (is_new && attempt.has_failed())) {
                // What could not be placed before the change began does not hold it up.
                let was_stuck = is_blocked && attempt.updated_seq < began;
                let waits = waiting.is_some_and(|indexes| indexes.contains(&attempt.index));
                let backs_off = !is_old && attempt.seq > began && attempt.has_failed();
                progress.in_flight += u32::from((waits && !was_stuck) || backs_off);
            } else {
                progress.judge(job, attempt, strategy, is_new, now);
            }
        }
        if is_touched { progress } else { Progress::default() }
    }

    /// Before a system job's new version is promoted, only its canaries are replaced.
    pub(crate) fn of_canaries(mut self, job: &Job) -> Self {
        self.old.retain(|attempt| job.is_canary_in_place(attempt));
        self
    }

    pub(super) fn is_through(&self) -> bool {
        self.old.is_empty() && self.in_flight == 0 && !self.is_unsettled
    }

    /// By when something more must have proved itself. The wait for a user does not count: a
    /// canary that falls sick after it gets a full deadline.
    pub(super) fn deadline(
        &self,
        job: &Job,
        record: &RolloutRecord,
        group: &Name,
        strategy: &UpdateStrategy,
    ) -> Option<Timestamp> {
        let rollout = &record.rollout;
        let canary_is_blocked = rollout.state.is_unpromoted()
            && rollout.canaries.contains_key(group)
            && job.blocked.contains_key(group);
        let is_due = |it: &Arc<Attempt>| {
            rollout.state == RolloutState::Rolling || job.is_canary_in_place(it)
        };
        let has_more = self.old.iter().any(is_due);
        let is_waiting = has_more || self.in_flight > 0 || self.is_unsettled || canary_is_blocked;
        (is_waiting && rollout.state != RolloutState::Promotable).then(|| {
            self.leap.defer(record.time.max(self.last_proof) + strategy.progress_deadline_ms)
        })
    }

    /// The instances that serve nobody, which cost nothing to replace, and then those whose turn it is.
    pub(crate) fn next_to_replace(
        &self,
        strategy: &UpdateStrategy,
        leaves_anyway: impl Fn(&Attempt) -> bool,
    ) -> [Vec<&Arc<Attempt>>; 2] {
        let (mut serving, broken): (Vec<_>, Vec<_>) =
            self.old.iter().partition(|it| it.is_healthy());
        serving.retain(|it| !leaves_anyway(it));
        serving.sort_by_key(|it| it.moving != Some(MoveStage::Updating) && it.preflight.is_none());
        serving.truncate(free_turns(strategy, self.in_flight).saturating_sub(broken.len()));
        [broken, serving]
    }

    fn note_preflight(&mut self, job: &Job, attempt: &Attempt) {
        match attempt.preflight_result().filter(|_| attempt.preflight == Some(job.current().number))
        {
            Some(PreflightResult::Waiting(why)) => self.awaited = Some(why.clone()),
            Some(PreflightResult::Failed(why)) => {
                let message = format!(
                    "{}/{}/{} could not start: {why}",
                    job.key.name, attempt.group, attempt.index
                );
                self.failure.get_or_insert((attempt.updated_seq, message));
            }
            Some(PreflightResult::Passed) | None => {}
        }
    }

    fn judge(
        &mut self,
        job: &Job,
        attempt: &Attempt,
        strategy: &UpdateStrategy,
        is_new: bool,
        now: Timestamp,
    ) {
        let proof = proven_at(attempt, strategy);
        if let Some(at) = proof.filter(|at| *at <= now) {
            return self.last_proof = self.last_proof.max(at);
        }
        self.in_flight += 1;
        let deadline = (is_new && attempt.is_staying())
            .then(|| self.leap.defer(attempt.health_time + strategy.healthy_deadline_ms));
        let said =
            || attempt.status.message.as_ref().map_or(String::new(), |said| format!(": {said}"));
        let problem = if is_new && attempt.has_failed() {
            format!("failed: {}", describe_failure(attempt))
        } else if is_new && attempt.restarts() >= CRASHES {
            format!("keeps crashing{}", said())
        } else if proof.is_none() && deadline.is_some_and(|deadline| deadline <= now) {
            format!("was not healthy within {}{}", strategy.healthy_deadline_ms, said())
        } else {
            return self.next_due = self.next_due.into_iter().chain(proof.or(deadline)).min();
        };
        let message = format!("{}/{}/{} {problem}", job.key.name, attempt.group, attempt.index);
        self.failure.get_or_insert((attempt.updated_seq, message));
    }
}
