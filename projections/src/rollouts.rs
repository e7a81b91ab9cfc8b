//! Replaces a service's instances with those of its new version, a few at a time and only while
//! the new ones prove healthy.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use orch_core::{
    Actor, EvictionReason, Fact, JobKey, JobRolloutChanged, Name, Refusal, RefusalKind, Rollout,
    RolloutState, Seq, State, Timestamp,
    spec::{JobKind, UpdateStrategy},
    state::{Attempt, Job, RolloutRecord, RuleChange},
};

use crate::{
    demand::Demand, draft::Draft, lifecycle::describe_failure, timers::Timers,
    versions::add_version,
};

/// A new instance that has restarted this often without proving itself need not wait for its deadline.
const CRASHES: u64 = 3;

#[derive(Default)]
pub(crate) struct Rollouts {
    dirty: BTreeSet<JobKey>,
    timers: Timers<JobKey>,
}

fn is_under_way(job: &Job) -> bool {
    job.rollout().is_some_and(|rollout| rollout.state.is_under_way())
}

impl Rollouts {
    pub(crate) fn new(state: &State) -> Self {
        let dirty =
            state.jobs().filter(|job| is_under_way(job)).map(|job| job.key.clone()).collect();
        Rollouts { dirty, ..Rollouts::default() }
    }

    pub(crate) fn notice(&mut self, state: &State, fact: &Fact) {
        if !matches!(fact, Fact::JobBid(_) | Fact::JobOffered(_))
            && let Some(job) =
                fact.job().and_then(|key| state.job(key)).filter(|job| is_under_way(job))
        {
            self.dirty.insert(job.key.clone());
        }
    }

    pub(crate) fn next_wake(&self) -> Option<Timestamp> {
        self.timers.next()
    }

    pub(crate) fn step(&mut self, draft: &mut Draft, demand: &Demand) -> bool {
        let Some(key) = self.dirty.pop_first().or_else(|| self.timers.pop_due(draft.now())) else {
            return false;
        };
        self.timers.cancel(&key);
        if let Some(job) = draft.state().job(&key).filter(|job| is_under_way(job)).cloned()
            && let Some(due) = review(draft, demand, &job)
        {
            self.timers.set(key, due);
        }
        true
    }
}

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

/// Starts a rollout for the version just submitted, if there is something to replace.
/// `before` is the job as it was, and `reverts` the rollout whose failure this undoes.
pub(crate) fn begin(draft: &mut Draft, actor: &Actor, before: &Job, reverts: Option<&Rollout>) {
    let Some(job) =
        draft.state().job(&before.key).filter(|job| job.spec().kind != JobKind::Batch).cloned()
    else {
        return;
    };
    let unfinished = before.rollout().filter(|rollout| rollout.state != RolloutState::Succeeded);
    let fallback = match unfinished {
        _ if reverts.is_some() => None,
        Some(rollout) if rollout.reverts.is_none() => rollout.fallback,
        _ => (before.healthy() > 0).then_some(before.current().number),
    };
    let changed = groups_to_replace(draft.state(), &job, fallback);
    if changed.is_empty() && !is_under_way(before) && reverts.is_none() {
        return;
    }
    // A change of count alone does not take back a promotion.
    let is_promoted = |group: &Name| {
        unfinished.is_some_and(|it| {
            it.state == RolloutState::Rolling
                && !job.differs_from(it.version, group)
                && RuleChange::since(&job, group, Some(it.version)).is_none()
        })
    };
    let groups = job
        .spec()
        .groups
        .iter()
        .filter(|(name, _)| changed.contains(name) && !is_promoted(name) && reverts.is_none());
    let canaries: BTreeMap<Name, u32> = groups
        .map(|(name, group)| (name.clone(), group.life.update.canary))
        .filter(|(_, count)| *count > 0)
        .collect();
    let rollout = Rollout {
        version: job.current().number,
        state: if canaries.is_empty() { RolloutState::Rolling } else { RolloutState::Canary },
        canaries,
        fallback,
        reverts: reverts.map(|failed| failed.version),
        message: reverts.and_then(|failed| failed.message.clone()),
    };
    draft.emit(actor, Some(job.current().seq), JobRolloutChanged { job: job.key.clone(), rollout });
}

fn groups_to_replace<'a>(state: &State, job: &'a Job, fallback: Option<u32>) -> BTreeSet<&'a Name> {
    let has_old = |group: &&Name| {
        let change = RuleChange::since(job, group, fallback);
        let attempts = state.attempts_of_group_from(job, group, 0);
        let mut staying = attempts.filter(|it| it.is_staying() && !job.is_surplus(it));
        staying.any(|attempt| is_old(state, job, change.as_ref(), attempt))
    };
    job.spec().groups.keys().filter(has_old).collect()
}

/// Whether the current version would run something else, or run it elsewhere.
fn is_old(state: &State, job: &Job, change: Option<&RuleChange>, attempt: &Attempt) -> bool {
    job.is_outdated(attempt) || change.is_some_and(|change| change.displaces(state, attempt))
}

pub(crate) fn promote(draft: &mut Draft, actor: &Actor, job: &Job) -> Result<(), Refusal> {
    let refuse = |why: String| {
        Err(Refusal::new(RefusalKind::Conflict, format!("cannot promote {}: {why}", job.key)))
    };
    let Some(rollout) = job.rollout().filter(|rollout| rollout.state.is_unpromoted()) else {
        return refuse("it has no canaries that wait for that".into());
    };
    match unproven_canaries(draft.state(), job, rollout, draft.now()) {
        0 => change(
            draft,
            actor,
            None,
            job,
            Rollout { state: RolloutState::Rolling, ..rollout.clone() },
        ),
        unproven => return refuse(format!("{unproven} of its canaries are not healthy yet")),
    };
    Ok(())
}

fn unproven_canaries(state: &State, job: &Job, rollout: &Rollout, now: Timestamp) -> usize {
    let groups =
        rollout.canaries.keys().filter_map(|name| Some((name, job.spec().groups.get(name)?)));
    let canaries = groups.flat_map(|(name, group)| {
        (group.count..job.count_of(name)).map(move |index| (name, group, index))
    });
    let is_unproven = |(name, group, index): &(&Name, &orch_core::spec::GroupSpec, u32)| {
        let latest = state
            .attempts_of_instance(job, name, *index)
            .last()
            .filter(|attempt| !job.is_outdated(attempt));
        latest.and_then(|attempt| proven_at(attempt, &group.life.update)).is_none_or(|at| at > now)
    };
    canaries.filter(is_unproven).count()
}

fn change(
    draft: &mut Draft,
    actor: &Actor,
    cause: Option<Seq>,
    job: &Job,
    rollout: Rollout,
) -> Seq {
    draft.emit(actor, cause, JobRolloutChanged { job: job.key.clone(), rollout })
}

/// How one group stands.
#[derive(Default)]
struct Progress {
    /// Instances of the old version that still run.
    old: Vec<Arc<Attempt>>,
    /// Instances that are between their old attempt and a proven new one.
    in_flight: u32,
    /// Something else is yet to happen before the group is through.
    is_unsettled: bool,
    last_proof: Timestamp,
    next_due: Option<Timestamp>,
    failure: Option<(Seq, String)>,
}

impl Progress {
    fn of(state: &State, demand: &Demand, job: &Job, name: &Name, now: Timestamp) -> Self {
        let (strategy, started) = (&job.spec().groups[name].life.update, job.current().seq);
        let waiting = demand.of(&job.key).and_then(|wanted| wanted.get(name));
        let is_blocked = job.blocked.contains_key(name);
        let mut progress =
            Progress { is_unsettled: waiting.is_some() && !is_blocked, ..Progress::default() };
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
                progress.old.push(attempt.clone());
            } else if !(attempt.is_live() || (is_new && attempt.has_failed())) {
                // What could not be placed before the rollout does not hold it up.
                let was_stuck = is_blocked && attempt.updated_seq < started;
                progress.in_flight += u32::from(
                    !was_stuck && waiting.is_some_and(|indexes| indexes.contains(&attempt.index)),
                );
            } else {
                progress.judge(job, attempt, strategy, is_new, now);
            }
        }
        if is_touched { progress } else { Progress::default() }
    }

    /// By when something more must have proved itself. The wait for a user does not count: a
    /// canary that falls sick after it gets a full deadline.
    fn deadline(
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
        let is_waiting = self.in_flight > 0 || self.is_unsettled || canary_is_blocked;
        (is_waiting && rollout.state != RolloutState::Promotable)
            .then(|| record.time.max(self.last_proof) + strategy.progress_deadline_ms)
    }

    /// An instance that serves nobody costs nothing to replace.
    fn next_to_replace(&self, strategy: &UpdateStrategy) -> impl Iterator<Item = &Arc<Attempt>> {
        let (serving, broken): (Vec<_>, Vec<_>) = self.old.iter().partition(|it| it.is_healthy());
        let turns = free_turns(strategy, self.in_flight).saturating_sub(broken.len());
        broken.into_iter().chain(serving.into_iter().take(turns))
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
            .then(|| attempt.health_time + strategy.healthy_deadline_ms);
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

/// Returns when to look again, unless an event has been emitted that brings that about.
fn review(draft: &mut Draft, demand: &Demand, job: &Job) -> Option<Timestamp> {
    let (record, now, actor) = (job.life.rollout.as_ref()?, draft.now(), &Actor::LIFECYCLE);
    let (rollout, groups) = (&record.rollout, &job.spec().groups);
    let enter = |draft: &mut Draft, state, cause| {
        change(draft, actor, Some(cause), job, Rollout { state, ..rollout.clone() });
        None
    };
    if !job.phase.is_active() {
        return enter(draft, RolloutState::Cancelled, job.phase_seq);
    }
    let progress: Vec<_> = groups
        .iter()
        .map(|(name, group)| {
            (name, &group.life.update, Progress::of(draft.state(), demand, job, name, now))
        })
        .collect();
    let mut next_due = None;
    for (name, strategy, progress) in &progress {
        let deadline = progress.deadline(job, record, name, strategy);
        let stalled = deadline.filter(|deadline| *deadline <= now).map(|_| {
            let why = job.blocked.get(*name).map_or(String::new(), |why| format!(": {why}"));
            let within = strategy.progress_deadline_ms;
            (record.seq, format!("{}/{name} made no progress for {within}{why}", job.key.name))
        });
        if let Some((cause, message)) = progress.failure.clone().or(stalled) {
            fail(draft, job, rollout, strategy, cause, crate::bounded(message));
            return None;
        }
        next_due = [next_due, deadline, progress.next_due].into_iter().flatten().min();
    }

    if rollout.state.is_unpromoted() {
        let is_automatic = rollout
            .canaries
            .keys()
            .all(|name| groups.get(name).is_some_and(|group| group.life.update.auto_promote));
        let state = match unproven_canaries(draft.state(), job, rollout, now) {
            0 if is_automatic => RolloutState::Rolling,
            0 => RolloutState::Promotable,
            _ => RolloutState::Canary,
        };
        if state != rollout.state {
            return enter(draft, state, job.changed_seq);
        }
    } else if progress
        .iter()
        .all(|(.., it)| it.old.is_empty() && it.in_flight == 0 && !it.is_unsettled)
    {
        return enter(draft, RolloutState::Succeeded, job.changed_seq);
    } else {
        for (_, strategy, progress) in &progress {
            for attempt in progress.next_to_replace(strategy) {
                if !draft.is_full() {
                    draft.emit(actor, Some(record.seq), attempt.evicted(EvictionReason::Updated));
                }
            }
        }
    }
    next_due
}

fn fail(
    draft: &mut Draft,
    job: &Job,
    rollout: &Rollout,
    strategy: &UpdateStrategy,
    cause: Seq,
    message: String,
) {
    let actor = &Actor::LIFECYCLE;
    let failed = Rollout { state: RolloutState::Failed, message: Some(message), ..rollout.clone() };
    let seq = change(draft, actor, Some(cause), job, failed.clone());
    // A version that gives the job more rights than its last submitter had is not brought back unasked.
    let fallback =
        rollout.fallback.filter(|_| strategy.auto_revert).and_then(|version| job.version(version));
    if let Some(fallback) =
        fallback.filter(|version| version.spec.unprivileged || !job.spec().unprivileged)
    {
        add_version(draft, actor, Some(seq), job, &fallback.spec);
        begin(draft, actor, job, Some(&failed));
    }
}
