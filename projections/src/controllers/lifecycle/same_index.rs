//! Instances that each wait for the instance with their index in another job.
//!
//! An index that the other job does not have waits for all of that job.

use orch_core::{InstanceState, JobKey, JobPhase, Name, State, state::Job};
use rangemap::RangeSet;

use super::instance::replacement_time;

/// How far a job that is followed has come.
enum Followed<'a> {
    Live(&'a Job),
    /// With the indexes that may not start.
    Settled(RangeSet<u32>),
}

fn followed<'a>(state: &'a State, key: &JobKey) -> Followed<'a> {
    let none = || Followed::Settled(RangeSet::from_iter(std::iter::once(0..u32::MAX)));
    match (state.job(key), state.retired().get(key)) {
        // Its results are about to be forgotten.
        (Some(job), _) if job.phase == JobPhase::Restarting => none(),
        (Some(job), _) => Followed::Live(job),
        (None, Some(record)) => {
            let unfinished = record.groups.iter().filter(|it| it.succeeded < it.count);
            let mut held = RangeSet::new();
            unfinished.for_each(|it| held.extend(it.indexes.gaps(&(0..it.count))));
            held.extend(beyond(record.phase, record.groups.iter().map(|it| it.count)));
            Followed::Settled(held)
        }
        (None, None) => none(),
    }
}

fn beyond(phase: JobPhase, counts: impl Iterator<Item = u32>) -> Option<std::ops::Range<u32>> {
    (phase != JobPhase::Completed).then(|| counts.max().unwrap_or(0)..u32::MAX)
}

fn counts(job: &Job) -> impl Iterator<Item = u32> {
    job.spec().groups.values().map(|group| group.count)
}

fn has_succeeded(state: &State, job: &Job, group: &Name, index: u32) -> bool {
    let latest = state.attempts_of_instance(job, group, index).next_back();
    latest.is_some_and(|it| it.status.state == InstanceState::Succeeded && job.counts(it))
        || job.has_retired_result(group, index)
}

pub(super) fn may_start(state: &State, job: &Job, index: u32) -> bool {
    job.spec().life.followed().all(|name| match followed(state, &job.key.sibling(name)) {
        Followed::Settled(held) => !held.contains(&index),
        Followed::Live(other) => {
            let mut groups = other.spec().groups.iter().filter(|(_, group)| index < group.count);
            beyond(other.phase, counts(other)).is_none_or(|rest| index < rest.start)
                && groups.all(|(group, _)| has_succeeded(state, other, group, index))
        }
    })
}

/// All the indexes that may not start.
pub(super) fn held(state: &State, job: &Job) -> RangeSet<u32> {
    let mut held = RangeSet::new();
    for name in job.spec().life.followed() {
        match followed(state, &job.key.sibling(name)) {
            Followed::Settled(own) => held.extend(own),
            Followed::Live(other) => {
                held.extend(beyond(other.phase, counts(other)));
                for (group, spec) in &other.spec().groups {
                    let mut done = other.retired_indexes(group).cloned().unwrap_or_default();
                    let placed = state.attempts_of_group_from(other, group, 0).map(|it| it.index);
                    let succeeded = placed.filter(|it| has_succeeded(state, other, group, *it));
                    done.extend(succeeded.map(|index| index..index + 1));
                    held.extend(done.gaps(&(0..spec.count)));
                }
            }
        }
    }
    held
}

/// A job that may yet let more of this one start. Ask it only of a job that has nothing else to do.
pub(super) fn awaited<'a>(state: &State, job: &'a Job) -> Option<&'a Name> {
    let is_under_way = |name: &&Name| {
        let key = job.key.sibling(name);
        state.job(&key).map_or(!state.knows(&key), |other| !other.phase.is_finished())
    };
    let other = job.spec().life.followed().find(is_under_way)?;
    let all = job.spec().instances();
    let placed = u64::from(job.tally.total() + job.retired_successes());
    let is_settled = || {
        let attempts = state.attempts_of_job(job).filter(|it| job.counts(it));
        let settled = attempts.filter(|it| replacement_time(job, it).is_none()).count() as u64;
        settled + u64::from(job.retired_successes()) >= all
    };
    (placed < all || !is_settled()).then_some(other)
}
