//! What can be wrong with a spec only in the light of the state.

use orch_core::{
    JobKey, JobPhase, Name, Refusal, RefusalKind, State,
    spec::{JobSpec, cycle_through},
};

use super::{conflict, invalid, queues};
use crate::{draft::Draft, occupancy::Growth};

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

/// A submission that changes nothing needs no room.
pub(super) fn check_room(draft: &Draft, spec: &JobSpec, again: bool) -> Result<(), Refusal> {
    let job = draft.state().job(&spec.key());
    let is_update = job.is_some_and(|job| !job.phase.is_finished());
    let growth = if is_update { Growth::InPlace } else { Growth::New };
    let Some(shortage) = draft.shortage(growth) else { return Ok(()) };
    let same = job.filter(|job| job.current().spec_hash == spec.hash());
    if same.is_some_and(|job| is_update || (job.phase == JobPhase::Completed && !again)) {
        Ok(())
    } else {
        Err(conflict(shortage))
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
    type NamedBy = fn(&JobSpec) -> &[Name];
    let fields: [(&str, NamedBy); 2] = [
        ("run_with", |spec| &spec.scheduling.run_with),
        ("depends_on", |spec| &spec.life.depends_on),
    ];
    for (field, named_by) in fields {
        let next = |name: &Name| {
            let job = state.job(&JobKey { namespace: spec.namespace.clone(), name: name.clone() });
            let stored = job.filter(|job| !job.phase.is_finished()).map(|job| job.spec().as_ref());
            if *name == spec.name { Some(spec) } else { stored }.map_or(&[][..], named_by)
        };
        if let Some(cycle) = cycle_through(&spec.name, next) {
            return Err(invalid(format!(
                "{field} goes in a circle, so none of these could start: {cycle}"
            )));
        }
    }
    Ok(())
}
