use orch_core::{
    Actor, JobKey, Refusal, State,
    spec::{JobSpec, RunInput},
};

use super::invalid;
use crate::{controllers::cron::request_run, engine::context::Context};

pub(super) fn dispatch(
    context: &mut Context,
    actor: &Actor,
    key: &JobKey,
    input: &RunInput,
) -> Result<(), Refusal> {
    let run = request_run(context, key, input.clone(), Vec::new())?;
    context.emit(actor, None, run);
    Ok(())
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
