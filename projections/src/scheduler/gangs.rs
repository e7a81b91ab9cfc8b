//! What a gang lacks to be whole, and the end of one that stays short.

use std::collections::BTreeMap;

use orch_core::{Actor, EvictionReason, JobEvicted, JobKey, Millis, Name, State, state::Job};

use crate::{
    engine::context::Context,
    scheduler::demand::{Wanted, how_many},
};

/// How long a gang that has lost members holds its room while it waits to be whole. Without an
/// end, two such gangs could wait for each other.
pub(super) const PATIENCE: Millis = Millis::seconds(60);

/// How many of a job's waiting instances must be placed together, whatever version they get.
#[derive(Clone, Default)]
pub(super) struct Lack {
    /// For the groups' own minimums.
    pub groups: BTreeMap<Name, u32>,
    pub total: u32,
}

impl Lack {
    /// `wanted` is all that waits. Every other instance counts towards the gang.
    pub(super) fn of(job: &Job, wanted: &Wanted) -> Self {
        let (spec, mut lack, mut members) = (job.spec(), Lack::default(), 0u32);
        for (name, group) in spec.groups.iter().filter(|_| spec.gang_size() > 0) {
            let own = job.count_of(name).saturating_sub(wanted.get(name).map_or(0, how_many));
            members = members.saturating_add(own);
            if own < group.min_available {
                lack.groups.insert(name.clone(), group.min_available - own);
            }
        }
        lack.total = spec.gang_size().saturating_sub(members).max(lack.groups.values().sum());
        lack
    }

    pub(super) fn is_covered_by(&self, some: &Wanted) -> bool {
        self.groups.iter().all(|(name, lacking)| some.get(name).map_or(0, how_many) >= *lacking)
            && some.values().map(how_many).sum::<u32>() >= self.total
    }
}

/// Whether a gang holds room while it is short. An instance that is to move is still a member.
pub(super) fn is_broken(state: &State, job: &Job, wanted: &Wanted) -> bool {
    if job.tally.live() == 0 || Lack::of(job, wanted).total == 0 {
        return false;
    }
    let mut absent = wanted.clone();
    for attempt in state.attempts_of_job(job).filter(|attempt| attempt.is_staying()) {
        if let Some(indexes) = absent.get_mut(&attempt.group) {
            indexes.remove(attempt.index..attempt.index + 1);
        }
    }
    Lack::of(job, &absent).total > 0
}

pub(super) fn disband(context: &mut Context, key: &JobKey) {
    let state = context.state();
    let members = state
        .job(key)
        .into_iter()
        .flat_map(|job| state.attempts_of_job(job))
        .filter(|attempt| attempt.is_staying());
    let evictions: Vec<JobEvicted> =
        members.map(|attempt| attempt.evicted(EvictionReason::GangBroken)).collect();
    for eviction in evictions {
        if !context.is_nearly_at_limit() {
            context.emit(&Actor::SCHEDULER, None, eviction);
        }
    }
}
