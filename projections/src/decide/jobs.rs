use std::sync::Arc;

use orch_core::{
    Actor, JobKey, JobPhase, JobPhaseChanged, JobPurged, JobStopRequested, JobSubmitted, Refusal,
    spec::JobSpec,
};

use super::{admission, conflict, invalid};
use crate::{draft::Draft, rollouts, versions::add_version};

/// Of a refused spec.
const SHOWN_PROBLEMS: usize = 10;

pub(super) fn submit(
    draft: &mut Draft,
    actor: &Actor,
    spec: &Arc<JobSpec>,
    again: bool,
) -> Result<(), Refusal> {
    let problems: Vec<String> =
        spec.problems().iter().take(SHOWN_PROBLEMS).map(ToString::to_string).collect();
    if !problems.is_empty() {
        return Err(invalid(problems.join("; ")));
    }
    admission::check_spec(draft.state(), spec)?;
    let (key, spec_hash) = (spec.key(), spec.hash());
    let Some(job) = draft.state().job(&key).cloned() else {
        let spec = Some(spec.clone());
        draft.emit(
            actor,
            None,
            JobSubmitted { job: key, version: 1, spec_hash, spec, forget_versions: vec![] },
        );
        return Ok(());
    };

    let unchanged = job.current().spec_hash == spec_hash;
    let next_phase = match job.phase {
        JobPhase::Completed if unchanged && !again => return Ok(()),
        JobPhase::Completed | JobPhase::Stopped | JobPhase::Failed => Some(JobPhase::Pending),
        JobPhase::Stopping | JobPhase::Completing => Some(JobPhase::Restarting),
        _ if unchanged => return Ok(()),
        _ if job.spec().kind != spec.kind => {
            let (was, wanted) = (job.spec().kind, spec.kind);
            return Err(conflict(format!(
                "{key} is a {was} job; stop it before you submit it as a {wanted} job"
            )));
        }
        _ => None,
    };
    let cause = add_version(draft, actor, None, &job, spec);
    if let Some(phase) = next_phase {
        let afresh = phase == JobPhase::Pending;
        draft.emit(
            actor,
            Some(cause),
            JobPhaseChanged { afresh, retries: Some(0), ..job.entering(phase) },
        );
    } else if job.phase.is_active() {
        rollouts::begin(draft, actor, &job, None);
    }
    Ok(())
}

pub(super) fn stop(
    draft: &mut Draft,
    actor: &Actor,
    key: &JobKey,
    purge: bool,
) -> Result<(), Refusal> {
    let job = draft.state().job(key).ok_or_else(|| Refusal::no_such_job(key))?;
    if job.phase.is_finished() {
        if purge {
            draft.emit(actor, None, JobPurged { job: key.clone() });
        }
    } else if job.phase != JobPhase::Stopping || (purge && !job.purge) {
        draft.emit(actor, None, JobStopRequested { job: key.clone(), purge, message: None });
    }
    Ok(())
}

pub(super) fn purge_retired(draft: &mut Draft, actor: &Actor, key: &JobKey) -> Result<(), Refusal> {
    if draft.state().job(key).is_some() {
        return Err(conflict(format!("{key} has just been submitted again")));
    }
    draft.emit(actor, None, JobPurged { job: key.clone() });
    Ok(())
}
