//! Which version a waiting instance is placed on. An old instance that a halted rollout has not
//! reached comes back on the last healthy version, and any other gets the current one.
//!
//! An offer is for one version, so what a gang lacks must all get the same.

use std::{borrow::Cow, sync::Arc};

use orch_core::{
    Name, State,
    spec::{GroupSpec, JobSpec},
    state::{Job, JobVersion},
};
use rangemap::RangeSet;

use super::gangs::Lack;
use crate::scheduler::demand::Wanted;

/// The waiting instances that are to run one version. That is the current one of this `job`.
pub(super) struct Part<'a> {
    pub job: Cow<'a, Job>,
    pub wanted: Cow<'a, Wanted>,
    /// Of the whole job.
    pub lack: Lack,
}

/// None is empty. Old instances come before canaries.
pub(super) fn parts<'a>(state: &State, job: &'a Job, wanted: &'a Wanted) -> Vec<Part<'a>> {
    let lack = Lack::of(state, job, wanted);
    let whole = |lack| vec![Part { job: Cow::Borrowed(job), wanted: Cow::Borrowed(wanted), lack }];
    let Some(standby) = job.standby() else { return whole(lack) };
    let can_be_met = |parts: &[Wanted; 2]| parts.iter().any(|part| lack.is_covered_by(part));
    let mut both =
        split(standby, wanted, |group, waiting| match job.differs_from(standby.number, group) {
            true => unreached(state, job, group, waiting),
            false => RangeSet::new(),
        });
    if !can_be_met(&both) {
        both = split(standby, wanted, |group, waiting| without_canaries(job, group, waiting));
    }
    if !can_be_met(&both) {
        return whole(lack);
    }
    let part = |(job, mut wanted): (Cow<'a, Job>, Wanted)| {
        wanted.retain(|_, indexes| !indexes.is_empty());
        (!wanted.is_empty()).then(|| Part { job, wanted: Cow::Owned(wanted), lack: lack.clone() })
    };
    let jobs = [Cow::Owned(as_of(job, standby)), Cow::Borrowed(job)];
    jobs.into_iter().zip(both).filter_map(part).collect()
}

/// Those that are chosen for the standby version, and the rest.
fn split(
    standby: &JobVersion,
    wanted: &Wanted,
    choose: impl Fn(&Name, &RangeSet<u32>) -> RangeSet<u32>,
) -> [Wanted; 2] {
    let (mut old, mut new) = (Wanted::new(), wanted.clone());
    for (group, indexes) in new.iter_mut().filter(|(it, _)| standby.spec.groups.contains_key(*it)) {
        let chosen = choose(group, indexes);
        chosen.iter().for_each(|range| indexes.remove(range.clone()));
        old.insert(group.clone(), chosen);
    }
    [old, new]
}

fn without_canaries(job: &Job, group: &Name, waiting: &RangeSet<u32>) -> RangeSet<u32> {
    let mut indexes = waiting.clone();
    if let Some(spec) = job.spec().groups.get(group).filter(|_| !job.spec().is_per_host()) {
        indexes.remove(spec.count..u32::MAX);
    }
    job.canaries_in_place(group).iter().for_each(|index| indexes.remove(*index..index + 1));
    indexes
}

/// Those of `waiting` that are no canaries, and were not last on the current version.
fn unreached(state: &State, job: &Job, group: &Name, waiting: &RangeSet<u32>) -> RangeSet<u32> {
    let mut indexes = without_canaries(job, group, waiting);
    let latest = state.attempts_of_job(job).filter(|it| it.group == *group && !it.superseded);
    for reached in latest.filter(|attempt| !job.is_outdated(attempt)) {
        indexes.remove(reached.index..reached.index + 1);
    }
    indexes
}

/// The job with the tasks of `version`. Its counts and rules stay, since placed work is held to those.
pub(super) fn as_of(job: &Job, version: &JobVersion) -> Job {
    let mut spec = JobSpec::clone(job.spec());
    for (name, group) in &mut spec.groups {
        if let Some(old) = version.spec.groups.get(name) {
            let (count, min_available) = (group.count, group.min_available);
            *group = GroupSpec { count, min_available, rules: group.rules.clone(), ..old.clone() };
        }
    }
    let mut then = job.clone();
    let (number, spec) = (version.number, Arc::new(spec));
    then.versions.push(JobVersion { number, spec, ..job.current().clone() });
    then
}
