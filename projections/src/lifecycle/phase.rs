//! When a job moves to its next phase.

use orch_core::{
    Actor, InstanceState, JobKey, JobPhase, JobPhaseChanged, JobPurged, JobStopped, Seq, State,
    spec::JobKind, state::Job,
};

use super::instance::{has_failed, is_surplus};
use crate::draft::Draft;

/// `has_demand`: some instance waits to be placed.
pub(super) fn review(draft: &mut Draft, key: &JobKey, has_demand: bool, cause: Option<Seq>) {
    let Some(job) = draft.state().job(key).cloned() else { return };
    let Some((phase, message)) = next_phase(draft.state(), &job, has_demand) else { return };
    let (actor, cause) = (&Actor::LIFECYCLE, cause.or(Some(job.phase_seq)));
    if phase == JobPhase::Stopped {
        let stopped = draft.emit(actor, cause, JobStopped { job: key.clone() });
        if job.purge {
            draft.emit(actor, Some(stopped), JobPurged { job: key.clone() });
        }
    } else {
        let afresh = job.phase == JobPhase::Restarting;
        draft.emit(actor, cause, JobPhaseChanged { job: key.clone(), phase, message, afresh });
    }
}

fn next_phase(state: &State, job: &Job, has_demand: bool) -> Option<(JobPhase, Option<String>)> {
    use JobPhase::*;
    let is_idle = job.tally.live() == 0 && job.offers.is_empty();
    let is_batch = job.spec().kind == JobKind::Batch;
    match job.phase {
        Stopping if is_idle => Some((Stopped, None)),
        Restarting if is_idle => Some((Pending, None)),
        Pending | Running if is_batch && is_idle && !has_demand => Some(batch_result(state, job)),
        Pending if has_started(job, has_demand) => Some((Running, None)),
        Pending | Running
            if job.spec().kind == JobKind::System
                && is_idle
                && !has_demand
                && job.tally.total() == 0 =>
        {
            job.message.is_none().then(|| (Pending, Some("no ready host meets its rules".into())))
        }
        Running if !is_batch && is_idle && !job.blocked.is_empty() => Some((Pending, None)),
        _ => None,
    }
}

/// A service counts as running once all of it that can run does, so that `wait --for running`
/// means that it is up.
fn has_started(job: &Job, has_demand: bool) -> bool {
    let count = |state| job.tally.of(state);
    if job.spec().kind == JobKind::Batch {
        return count(InstanceState::Running) + count(InstanceState::Succeeded) > 0;
    }
    let more_is_coming = count(InstanceState::Pending) > 0
        || !job.offers.is_empty()
        || (has_demand && job.blocked.is_empty());
    (count(InstanceState::Running) > 0 && !more_is_coming) || job.spec().instances() == 0
}

fn batch_result(state: &State, job: &Job) -> (JobPhase, Option<String>) {
    let mut failed = state
        .attempts_of_job(job)
        .filter(|attempt| has_failed(attempt) && !is_surplus(job, attempt));
    let Some(first) = failed.next() else { return (JobPhase::Completed, None) };
    let how = match (&first.status.message, first.status.exit_code) {
        (Some(message), _) => message.clone(),
        (None, Some(code)) => format!("exit code {code}"),
        (None, None) => first.status.state.to_string(),
    };
    let message = match job.spec().instances() {
        1 => how,
        all => format!(
            "{} of {all} instances failed; {}/{}/{}: {how}",
            1 + failed.count(),
            job.key.name,
            first.group,
            first.index
        ),
    };
    (JobPhase::Failed, Some(message))
}
