use orch_core::{
    Actor, JobKey, JobRunRequested, Refusal, Seq, State,
    limits::MAX_WAITING_RUNS,
    spec::{JobSpec, RunInput, run_name},
};

use super::{conflict, invalid};
use crate::{draft::Draft, occupancy::Growth, schedules};

pub(super) fn dispatch(
    draft: &mut Draft,
    actor: &Actor,
    key: &JobKey,
    input: &RunInput,
) -> Result<(), Refusal> {
    let run = request_run(draft, key, input.clone(), Vec::new())?;
    draft.emit(actor, None, run);
    Ok(())
}

/// The fact of a dispatch, which must be the next event.
pub(crate) fn request_run(
    draft: &Draft,
    key: &JobKey,
    input: RunInput,
    watches: Vec<Seq>,
) -> Result<JobRunRequested, Refusal> {
    let state = draft.state();
    let job = state.job(key).ok_or_else(|| Refusal::no_such_job(key))?;
    let cannot = |why: &str| format!("{key} cannot be dispatched: {why}");
    if !job.spec().is_template() {
        return Err(invalid(cannot("it has no `parameters` and no `schedule`")));
    }
    if !job.phase.is_active() {
        return Err(conflict(cannot(&format!("it is {}", job.phase))));
    }
    if let Some(why) =
        schedules::queue_trouble(state, job.spec()).or_else(|| draft.shortage(Growth::New))
    {
        return Err(conflict(cannot(&why)));
    }
    if state.runs().of(key).is_some_and(|runs| runs.waiting.len() >= MAX_WAITING_RUNS) {
        return Err(conflict(cannot(&format!("{MAX_WAITING_RUNS} runs wait already"))));
    }
    let run = run_name(&key.name, None, state.next_seq());
    let run = JobRunRequested { job: key.clone(), run, tick: None, input, watches };
    let child = schedules::child(state, job.spec(), state.next_seq(), &run);
    child.map(|_| run).map_err(|why| invalid(cannot(&why)))
}

/// Only the leader makes children, or a job could take another's place in line.
pub(super) fn check_origin(state: &State, spec: &JobSpec) -> Result<(), Refusal> {
    let known = state.job(&spec.key()).and_then(|job| job.spec().origin.as_ref());
    match &spec.origin {
        Some(origin) if known != Some(origin) || spec.is_template() => {
            Err(invalid("`origin` cannot be submitted; dispatch the template instead"))
        }
        _ => Ok(()),
    }
}
