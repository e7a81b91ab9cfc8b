//! How a job stands to the jobs that it depends on, be they live or retired.

use std::collections::BTreeSet;

use orch_core::{
    JobKey, JobPhase, Name, RolloutState, Seq, State,
    spec::{JobCondition, JobKind, JobSpec},
    state::Job,
};

use crate::bounded;

pub(crate) const IS_A_TEMPLATE: &str =
    "which is scheduled or parameterized, and so never completes; a watch can follow its runs";

#[derive(PartialEq, Eq)]
pub(crate) enum Readiness {
    Ready,
    Waiting(String),
    Never(String),
}

/// Of these jobs together. One that will never be ready outweighs those that are not yet.
pub(crate) fn readiness(state: &State, job: &Job, names: &[Name]) -> Readiness {
    let mut all = Readiness::Ready;
    for name in names {
        match readiness_of(state, job, name) {
            never @ Readiness::Never(_) => return never,
            waiting if all == Readiness::Ready => all = waiting,
            _ => {}
        }
    }
    all
}

fn readiness_of(state: &State, job: &Job, name: &Name) -> Readiness {
    let key = job.key.sibling(name);
    let waiting = |what: &str| Readiness::Waiting(format!("it waits for {name} to {what}"));
    let never = |how: &str, why: Option<&String>| {
        let why = why.map_or(String::new(), |why| format!(": {why}"));
        Readiness::Never(bounded(format!("it depends on {name}, {how}{why}")))
    };
    let condition = job.spec().life.condition_on(name);
    let finished = |phase, why| match phase {
        _ if condition != JobCondition::Ready => Readiness::Ready,
        JobPhase::Completed => Readiness::Ready,
        phase => never(&format!("which has {phase}"), why),
    };
    let Some(other) = state.job(&key) else {
        let record = state.retired().get(&key);
        return record.map_or_else(|| waiting("be submitted"), |it| finished(it.phase, None));
    };
    let has_indexes = other.spec().has_results() && !other.spec().is_per_host();
    if condition == JobCondition::SameIndex {
        return match has_indexes {
            true => Readiness::Ready,
            false => never("which has no numbered instances that succeed", None),
        };
    } else if other.phase.is_finished() {
        return finished(other.phase, other.message.as_ref());
    } else if other.spec().is_template() {
        return never(IS_A_TEMPLATE, None);
    } else if condition == JobCondition::Ended {
        return waiting("end");
    } else if other.spec().kind == JobKind::Batch {
        return waiting("complete");
    }
    if let Some(rollout) = other.rollout() {
        // Then it is this very version that the job counts on.
        let came_together = job.life.after.contains(name);
        let was_reverted = rollout.reverts.is_some() && other.current().seq > job.current().seq;
        let is_moving = rollout.awaits.is_empty() && rollout.state != RolloutState::Promotable;
        if came_together && (was_reverted || rollout.state == RolloutState::Failed) {
            return never("whose update has failed", rollout.message.as_ref());
        } else if rollout.state.is_under_way() && (came_together || is_moving) {
            return waiting("be rolled out");
        }
    }
    let behind = behind(state, job, name).into_iter().filter_map(|key| state.job(&key));
    let mut renewed = behind.filter(|it| it.spec().has_results()).filter(|it| match it.phase {
        JobPhase::Completed => false,
        phase => !phase.is_finished() || it.phase_seq > job.current().seq,
    });
    match renewed.next() {
        Some(batch) => readiness_of(state, job, &batch.key.name),
        None if is_healthy(other) => Readiness::Ready,
        None => waiting("be healthy"),
    }
}

/// What a service depends on, directly or through other services, if the job came together with it.
/// The service runs on while those run anew, so its health says nothing of their results.
pub(crate) fn behind(state: &State, job: &Job, service: &Name) -> BTreeSet<JobKey> {
    let mut found = BTreeSet::new();
    let mut next = Vec::from_iter(job.life.after.iter().filter(|it| *it == service));
    while let Some(name) = next.pop() {
        let other = state.job(&job.key.sibling(name)).filter(|it| !it.phase.is_finished());
        let Some(other) = other.filter(|it| it.spec().kind != JobKind::Batch) else { continue };
        let named = other.spec().life.depends_on.iter().filter(|it| **it != job.key.name);
        next.extend(named.filter(|name| found.insert(job.key.sibling(name))));
    }
    found
}

fn is_healthy(job: &Job) -> bool {
    let wanted = if job.spec().kind == JobKind::System {
        job.tally.live().into()
    } else {
        job.spec().instances()
    };
    job.phase == JobPhase::Running && u64::from(job.healthy()) >= wanted
}

/// Whether a batch job that it depends on is at work on a new result.
pub(crate) fn is_being_renewed(state: &State, job: &Job) -> bool {
    job.spec()
        .life
        .depends_on
        .iter()
        .filter(|name| job.spec().life.condition_on(name) != JobCondition::SameIndex)
        .filter_map(|name| state.job(&job.key.sibling(name)))
        .any(|other| other.spec().has_results() && !other.phase.is_finished())
}

/// The first of these jobs whose result is no longer the one that the job's own go back to.
pub(crate) fn stale_for<'a>(state: &State, spec: &JobSpec, names: &'a [Name]) -> Option<&'a Name> {
    if names.is_empty() || !spec.has_results() {
        return None;
    }
    let key = spec.key();
    let begun = match state.job(&key) {
        Some(job) if job.phase == JobPhase::Restarting => None,
        Some(job) => state.begun_seq(job),
        None => state.retired().get(&key)?.begun_seq,
    }?;
    names.iter().filter(|name| spec.life.depends_on.contains(name)).find(|name| {
        let other = key.sibling(name);
        result_of(state, &other).is_some_and(|(phase, since)| match spec.life.condition_on(name) {
            JobCondition::Ready => phase != JobPhase::Completed || since > begun,
            JobCondition::Ended => !phase.is_finished() || since > begun,
            // The two run side by side, so it counts when that one's run began.
            JobCondition::SameIndex => run_start(state, &other) > Some(begun),
        })
    })
}

fn run_start(state: &State, key: &JobKey) -> Option<Seq> {
    match state.job(key) {
        Some(job) => {
            Some(job.life.retired_results.as_ref().map_or(job.run_seq(), |it| it.begun_seq))
        }
        None => state.retired().get(key)?.begun_seq,
    }
}

/// A batch job's phase, and the event that brought it.
fn result_of(state: &State, key: &JobKey) -> Option<(JobPhase, Seq)> {
    match state.job(key) {
        Some(job) => job.spec().has_results().then_some((job.phase, job.phase_seq)),
        None => {
            let record = state.retired().get(key).filter(|it| it.kind == JobKind::Batch)?;
            Some((record.phase, record.phase_seq))
        }
    }
}
