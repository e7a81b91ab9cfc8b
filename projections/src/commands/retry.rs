//! Runs a batch job's failed instances again, and keeps its successes.

use std::sync::Arc;

use orch_core::{
    Actor, FormatVersion, InstanceState, JobPhase, JobPhaseChanged, JobSubmitted, Refusal, State,
    spec::JobSpec, state::Job,
};

use super::{
    admission, conflict, items, jobs,
    reruns::{self, Effect},
    retired,
    versions::next_version,
};
use crate::{controllers::lifecycle::dependencies, engine::context::Context};

/// `spec` is the job's own, with what the retry changes.
pub(super) fn retry(
    context: &mut Context,
    actor: &Actor,
    job: &Job,
    spec: &Arc<JobSpec>,
) -> Result<(), Refusal> {
    use JobPhase::*;
    let state = context.state();
    check(state, actor, spec)?;
    let results = || state.attempts_of_job(job).filter(|it| job.counts(it) && !it.superseded);
    // An earlier retry may have asked for a size that no host has.
    let amends_a_retry = job.spec() != spec && state.attempts_of_job(job).any(|it| it.has_failed());
    match job.phase {
        Pending | Running | Suspended if amends_a_retry => {}
        Failed | Stopped if spec.life.fails_together => {
            return jobs::submit(context, actor, spec, true, None);
        }
        Failed | Stopped => {}
        Pending | Running | Suspended | Completed if !results().any(|it| it.has_failed()) => {
            return Ok(());
        }
        Pending | Running | Suspended => {}
        Completed => return Err(has_enough(spec)),
        phase => {
            let key = &job.key;
            return Err(conflict(format!(
                "cannot retry {key}, which is {phase}: wait for that to end"
            )));
        }
    }
    if job.retired_successes() > 0
        || results().any(|it| it.status.state == InstanceState::Succeeded)
    {
        check_dependencies(state, spec)?;
    }
    let stale = reruns::stale_groups(state, job, spec, Effect::Reopen);
    let submitted = JobSubmitted {
        keeps_results: true,
        forgives_failures: true,
        ..next_version(state, job, spec)
    };
    let cause = Some(context.emit(actor, None, submitted));
    reruns::discard(context, actor, cause, job, stale.iter());
    if job.phase.is_finished() {
        context.emit(actor, cause, JobPhaseChanged { retries: Some(0), ..job.entering(Pending) });
    }
    Ok(())
}

pub(super) fn retry_retired(
    context: &mut Context,
    actor: &Actor,
    spec: &Arc<JobSpec>,
) -> Result<(), Refusal> {
    let (state, key) = (context.state(), spec.key());
    check(state, actor, spec)?;
    let changed = || conflict(format!("{key} has changed since it retired; submit it instead"));
    let record = state.retired().get(&key).ok_or_else(changed)?;
    if record.phase == JobPhase::Completed {
        let has_failures = record.groups.iter().any(|group| group.failed > 0);
        return if has_failures { Err(has_enough(spec)) } else { Ok(()) };
    } else if record.work_hash.is_none() || record.work_hash != spec.work_hash() {
        return Err(conflict(format!(
            "{key} has retired without a record of what succeeded; `orch job start` runs it anew"
        )));
    }
    admission::check_credentials(state, spec, true, &[])?;
    admission::check_room(context, spec, true, &[])?;
    items::check_stored(state, spec)?;
    let mut submitted = JobSubmitted::of(spec.clone(), spec.hash(), record.version + 1);
    if !spec.life.fails_together && record.groups.iter().any(|group| group.succeeded > 0) {
        check_dependencies(state, spec)?;
        submitted = retired::keeping_results(record, spec, submitted)?;
    }
    context.emit(actor, None, submitted);
    Ok(())
}

fn check(state: &State, actor: &Actor, spec: &JobSpec) -> Result<(), Refusal> {
    if !spec.has_results() {
        let key = spec.key();
        return Err(conflict(format!(
            "cannot retry {key}: only a batch job's instances fail for good"
        )));
    } else if state.format() < FormatVersion::SECOND {
        return Err(conflict("a retry needs every server and host to be upgraded"));
    }
    spec.check()?;
    state.check_grants(actor, spec)?;
    admission::check_spec(state, spec)
}

/// Results from before and after a dependency's new run must not make up one run.
fn check_dependencies(state: &State, spec: &JobSpec) -> Result<(), Refusal> {
    dependencies::stale_for(state, spec, &spec.life.depends_on).map_or(Ok(()), |other| {
        Err(conflict(format!(
            "{other} has run again since the successes of {}; `orch job start` runs all of it anew",
            spec.key()
        )))
    })
}

fn has_enough(spec: &JobSpec) -> Refusal {
    let key = spec.key();
    conflict(format!("{key} has completed in spite of its failures; `orch job start` runs it anew"))
}
