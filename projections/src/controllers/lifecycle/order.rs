//! Groups that wait for groups, and jobs that wait for jobs.

use orch_core::{
    FormatVersion, InstanceState, JobKey, JobPhase, Name, State, spec::Until, state::Job,
};

use crate::controllers::lifecycle::dependencies;

/// Whether the group's instances may be placed. Once one has been, it stays so.
pub(super) fn may_start(state: &State, job: &Job, group: &Name) -> bool {
    let spec = job.spec();
    if !job.phase.is_active() || spec.is_template() || awaits_jobs(job) {
        return false;
    }
    let Some(dependency) = spec.groups.get(group).and_then(|group| group.life.depends_on.as_ref())
    else {
        return true;
    };
    let is_ready = |other: &Name| {
        let Some(wanted) = spec.groups.get(other) else { return false };
        let (tally, until_healthy) = (job.group_tally(other), dependency.until == Until::Healthy);
        let succeeded = tally.succeeded + job.retired_successes_of(other);
        let ready = succeeded + if until_healthy { tally.healthy } else { 0 };
        let needed = if wanted.min_available > 0 { wanted.min_available } else { wanted.count };
        // What a lower count has left behind stands for none of the instances that remain.
        let left_behind = state.attempts_of_group_from(job, other, wanted.count);
        let left_behind =
            left_behind.filter(|it| !it.discarded && it.status.state == InstanceState::Succeeded);
        ready >= needed && ready - left_behind.count() as u32 >= needed
    };
    let mut others = dependency.groups.iter();
    job.group_tally(group).attempts > 0
        || if dependency.any { others.any(is_ready) } else { others.all(is_ready) }
}

pub(crate) fn held_groups<'a>(state: &State, job: &'a Job) -> impl Iterator<Item = &'a Name> {
    job.spec().groups.keys().filter(move |group| !may_start(state, job, group))
}

pub(crate) fn awaits_jobs(job: &Job) -> bool {
    !job.life.released && !job.spec().life.depends_on.is_empty() && !job.spec().is_template()
}

/// A job that has been released, and has yet to be placed, waits again for a new result.
pub(super) fn may_be_held_again(state: &State, job: &Job) -> bool {
    job.life.released
        && job.phase == JobPhase::Pending
        && !job.has_begun()
        && state.format() >= FormatVersion::SECOND
}

/// The jobs whose news may release it, fail it or hold it again.
pub(super) fn watched_jobs(state: &State, job: &Job) -> Vec<JobKey> {
    let named = &job.spec().life.depends_on;
    let behind = named.iter().flat_map(|name| dependencies::behind(state, job, name));
    // Also with an offer open, which may close without a placement.
    let is_watching = awaits_jobs(job)
        || job.spec().life.followed().next().is_some()
        || (job.life.released && job.phase == JobPhase::Pending);
    named.iter().map(|name| job.key.sibling(name)).chain(behind).filter(|_| is_watching).collect()
}
