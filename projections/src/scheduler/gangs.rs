//! What a gang lacks to be whole, and the end of one that stays short.

use std::collections::BTreeMap;

use orch_core::{
    Actor, EvictionReason, JobEvicted, JobKey, Millis, Name, State, spec::Until, state::Job,
};

use crate::{
    controllers::lifecycle::held_groups,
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
    /// `wanted` is all that waits. Every other instance counts towards the gang, and so does one that
    /// runs on while it waits to move.
    pub(super) fn of(state: &State, job: &Job, wanted: &Wanted) -> Self {
        let lack = Lack::without(job, wanted);
        if lack.total == 0 || job.tally.live() == 0 {
            return lack;
        }
        let mut absent = wanted.clone();
        for attempt in state.attempts_of_job(job).filter(|attempt| attempt.is_staying()) {
            if let Some(indexes) = absent.get_mut(&attempt.group) {
                indexes.remove(attempt.index..attempt.index + 1);
            }
        }
        Lack::without(job, &absent)
    }

    fn without(job: &Job, wanted: &Wanted) -> Self {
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

/// Whether a gang holds room while it is short.
pub(super) fn is_broken(state: &State, job: &Job, wanted: &Wanted) -> bool {
    job.tally.live() > 0 && Lack::of(state, job, wanted).total > 0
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

/// The groups that count towards a gang and wait for others of it to be healthy, with how many of each.
pub(super) fn held_members<'a>(
    state: &State,
    job: &'a Job,
) -> impl Iterator<Item = (&'a Name, u32)> {
    let (spec, mut left) = (job.spec(), job.spec().gang_size());
    let is_running = left > 0 && job.phase.is_active();
    held_groups(state, job).take_while(move |_| is_running).filter_map(move |name| {
        let group = &spec.groups[name];
        // One that waits for others to succeed can have their room.
        group.life.depends_on.as_ref().filter(|it| it.until == Until::Healthy)?;
        let count =
            group.count.min(spec.scheduling.min_available.min(left).max(group.min_available));
        left = left.saturating_sub(count);
        (count > 0).then_some((name, count))
    })
}
