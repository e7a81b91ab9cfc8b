//! What can be wrong with a spec only in the light of the state.

use std::collections::BTreeMap;

use orch_core::{JobKey, Name, Refusal, RefusalKind, State, spec::JobSpec};

use super::{conflict, invalid, queues};

pub(super) fn check_version(
    state: &State,
    key: &JobKey,
    expected: Option<u32>,
) -> Result<(), Refusal> {
    let version = state.job(key).map_or(0, |job| job.current().number);
    match expected.filter(|expected| *expected != version) {
        None => Ok(()),
        Some(expected) if version == 0 => {
            Err(conflict(format!("{key} is not at version {expected}: there is no such job")))
        }
        Some(expected) => {
            Err(conflict(format!("{key} has changed: it is at version {version}, not {expected}")))
        }
    }
}

pub(super) fn check_spec(state: &State, spec: &JobSpec) -> Result<(), Refusal> {
    let name = &spec.scheduling.queue;
    let queue = queues::find(state, name, RefusalKind::Invalid)?;
    let is_in_it = state
        .job(&spec.key())
        .is_some_and(|job| !job.phase.is_finished() && job.spec().scheduling.queue == *name);
    if queue.closed && !is_in_it {
        return Err(conflict(format!("queue {name} is closed to new jobs")));
    }
    match cycle_through(state, spec) {
        Some(cycle) => Err(invalid(format!(
            "run_with goes in a circle, so none of these could start: {cycle}"
        ))),
        None => Ok(()),
    }
}

/// A way from the job back to itself through the jobs that each must run with.
fn cycle_through(state: &State, spec: &JobSpec) -> Option<String> {
    let mut reached_from: BTreeMap<&Name, &Name> = BTreeMap::new();
    let mut to_visit = vec![spec];
    while let Some(follower) = to_visit.pop() {
        for target in &follower.scheduling.run_with {
            if *target == spec.name {
                let back = std::iter::successors(Some(&follower.name), |name| {
                    reached_from.get(name).copied()
                });
                let mut names: Vec<&str> =
                    std::iter::once(target).chain(back).map(Name::as_str).collect();
                names.reverse();
                return Some(names.join(" → "));
            }
            let key = JobKey { namespace: spec.namespace.clone(), name: target.clone() };
            if let Some(job) = state
                .job(&key)
                .filter(|job| !job.phase.is_finished() && !reached_from.contains_key(target))
            {
                reached_from.insert(target, &follower.name);
                to_visit.push(job.spec());
            }
        }
    }
    None
}
