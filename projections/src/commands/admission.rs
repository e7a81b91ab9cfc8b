//! What can be wrong with a spec only in the light of the state.

use orch_core::{
    FormatVersion, JobKey, JobPhase, Name, Refusal, RefusalKind, State,
    spec::{JobSpec, NAMED_JOBS, circle_problem, cycle_through},
};

use super::{conflict, invalid, queues};
use crate::{
    commands::admission_limits::Growth, controllers::lifecycle::dependencies,
    engine::context::Context,
};

pub(super) fn check_version(
    state: &State,
    key: &JobKey,
    expected: Option<u32>,
) -> Result<(), Refusal> {
    let version = state.version_of(key);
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

/// One that has been told to stop is as good as finished.
pub(super) fn check_finished(state: &State, key: &JobKey) -> Result<(), Refusal> {
    match state.job(key).map(|job| job.phase) {
        Some(phase) if !phase.is_finished() && phase != JobPhase::Stopping => {
            Err(conflict(format!(
                "a job named {key} is {phase}; choose another name, wait for that job, or stop it"
            )))
        }
        _ => Ok(()),
    }
}

/// A submission that changes nothing needs no room.
pub(super) fn check_room(
    context: &Context,
    spec: &JobSpec,
    again: bool,
    after: &[Name],
) -> Result<(), Refusal> {
    let job = context.state().job(&spec.key());
    let is_update = job.is_some_and(|job| !job.phase.is_finished());
    let growth = if is_update { Growth::InPlace } else { Growth::New };
    match context.shortage(&spec.namespace, growth) {
        Some(shortage) if !is_done_or_under_way(context.state(), spec, again, after) => {
            Err(conflict(shortage))
        }
        _ => Ok(()),
    }
}

/// A job that has retired has let go of its credentials, and needs none unless it runs again.
pub(super) fn check_credentials(
    state: &State,
    spec: &JobSpec,
    again: bool,
    after: &[Name],
) -> Result<(), Refusal> {
    let is_lacking = |name| state.secret(&spec.namespace, name).is_none();
    let stays_retired =
        || state.job(&spec.key()).is_none() && is_done_or_under_way(state, spec, again, after);
    if spec.extracted_secrets().iter().any(is_lacking) && !stays_retired() {
        return check_spec(state, spec).and(Err(Refusal::lacks_credentials()));
    }
    Ok(())
}

fn is_done_or_under_way(state: &State, spec: &JobSpec, again: bool, after: &[Name]) -> bool {
    let record = state.retired().get(&spec.key()).map(|it| (it.spec_hash, it.phase));
    let known = state.job(&spec.key()).map(|job| (job.current().spec_hash, job.phase)).or(record);
    let is_kept = !again && dependencies::stale_for(state, spec, after).is_none();
    known.is_some_and(|(hash, phase)| {
        hash == spec.hash() && (!phase.is_finished() || (phase == JobPhase::Completed && is_kept))
    })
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
    if let Some(what) = spec.beyond_format_1().filter(|_| state.format() < FormatVersion::SECOND) {
        return Err(conflict(format!(
            "it has {what}, which needs every server and host to be upgraded"
        )));
    }
    let is_template = |name: &&Name| {
        let other = state.job(&spec.key().sibling(name));
        other.is_some_and(|it| it.spec().is_template() && !it.phase.is_finished())
    };
    if let Some(name) = spec.life.depends_on.iter().find(is_template) {
        return Err(invalid(format!("it depends on {name}, {}", dependencies::IS_A_TEMPLATE)));
    }
    for (field, named_by) in NAMED_JOBS {
        let next = |name: &Name| {
            let job = state.job(&JobKey { namespace: spec.namespace.clone(), name: name.clone() });
            let stored = job.filter(|job| !job.phase.is_finished()).map(|job| job.spec().as_ref());
            if *name == spec.name { Some(spec) } else { stored }.map_or(&[][..], named_by)
        };
        if let Some(cycle) = cycle_through(&spec.name, next) {
            return Err(invalid(circle_problem(field, &cycle)));
        }
    }
    Ok(())
}
