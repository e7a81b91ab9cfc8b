//! Restarts for changed secrets and templates: whose turn it is, and what a template sees meanwhile.

use orch_core::{
    Name, State, Timestamp,
    spec::{GroupSpec, OnChange},
    state::{
        Attempt,
        services::{self, Listing},
    },
};

use crate::controllers::rollouts::proven_at;

fn group_of<'a>(state: &'a State, attempt: &Attempt) -> Option<&'a GroupSpec> {
    state.job(&attempt.job)?.version(attempt.version)?.spec.groups.get(&attempt.group)
}

/// The number of the restart that the attempt may make. Turns go in the order of the log, so every
/// server gives the same ones, however far behind it is.
pub fn turn(state: &State, attempt: &Attempt, now: Timestamp) -> Option<u32> {
    let (own, job, group) =
        (attempt.renewal_seq?, state.job(&attempt.job)?, group_of(state, attempt)?);
    let at_once = match group.life.update.max_parallel {
        0 => return attempt.status.renewal,
        most => most.min(group.count.saturating_sub(1)).max(1),
    };
    // One whose restart has failed for good keeps the turn through its next attempts.
    let has_yet_to_recover = |other: &Attempt| {
        let has_failed = (other.has_failed() && other.updated_seq > own)
            || (other.failures > 0 && other.seq > own);
        has_failed
            && !job.is_surplus(other)
            && proven_at(other, &group.life.update).is_none_or(|at| at > now)
    };
    let mut ahead = state.attempts_of_group_from(job, &attempt.group, 0).filter(|other| {
        (other.is_live() && other.renewal_seq.is_some_and(|seq| seq < own))
            || has_yet_to_recover(other)
    });
    attempt.status.renewal.filter(|_| ahead.nth(at_once as usize - 1).is_none())
}

/// A service as the attempt's templates see it. If a change would restart the attempt, an instance
/// stays listed through such a restart of its own, or peers would restart each other for ever.
pub fn instances_for(
    state: &State,
    attempt: &Attempt,
    service: &Name,
    now: Timestamp,
) -> Vec<Listing> {
    let tasks = group_of(state, attempt).into_iter().flat_map(|group| group.tasks.values());
    let restarts =
        tasks.flat_map(|task| &task.files.templates).any(|it| it.on_change == OnChange::Restart);
    let is_coming_back = |other: &Attempt| {
        let within = group_of(state, other).map(|group| group.life.update.healthy_deadline_ms);
        let was_healthy = other.health_time > other.placed_time;
        other.is_staying()
            && other.status.renewal.is_some()
            && was_healthy
            && within.is_some_and(|it| now < other.health_time + it)
    };
    let is_listed = |other: &Attempt| other.is_healthy() || (restarts && is_coming_back(other));
    services::instances_where(state, &attempt.job.namespace, service, is_listed)
}
