//! Which waiting instances have run before, and so go before new work.

use orch_core::{
    EvictionReason, Name, State,
    spec::JobKind,
    state::{Attempt, Job},
};
use rangemap::RangeSet;

use super::{filter::may_return, wave::MAX_WAVE};
use crate::scheduler::demand::how_many;

/// The latest attempts of a service's or a system job's next wave.
fn latest<'a>(
    state: &'a State,
    job: &Job,
    group: &Name,
    waiting: &RangeSet<u32>,
) -> impl Iterator<Item = &'a Attempt> {
    let has_any = job.spec().kind != JobKind::Batch && job.tally.total() > 0;
    let indexes =
        waiting.iter().flat_map(Clone::clone).take(if has_any { MAX_WAVE as usize } else { 0 });
    indexes.filter_map(move |index| {
        state.attempts_of_instance(job, group, index).next_back().map(AsRef::as_ref)
    })
}

/// Those that may have their host again, even if it takes nothing new.
pub(super) fn returning<'a>(
    state: &'a State,
    job: &Job,
    group: &Name,
    waiting: &RangeSet<u32>,
) -> impl Iterator<Item = &'a Attempt> {
    latest(state, job, group, waiting)
        .filter(move |it| state.host(&it.host).is_some_and(|host| may_return(job, it, host)))
}

/// A system job's instances count, and those that a running gang lacks. What has had to make room
/// for others waits its turn again.
pub(super) fn count(state: &State, job: &Job, group: &Name, waiting: &RangeSet<u32>) -> u32 {
    use EvictionReason::*;
    let (spec, live) = (job.spec(), job.tally.live());
    let lacking =
        spec.gang_size().saturating_sub(live + job.tally.of(orch_core::InstanceState::Succeeded));
    let of_gang = if live > 0 { lacking } else { 0 };
    let lost = latest(state, job, group, waiting)
        .filter(|it| !matches!(it.eviction, Some(Preempted | Reclaimed | GangBroken | ScaledDown)));
    match spec.kind {
        JobKind::System => how_many(waiting),
        _ => of_gang.max(lost.count() as u32).min(how_many(waiting)),
    }
}
