use std::sync::Arc;

use orch_core::{
    Actor, FormatVersion, JobHeld, JobKey, JobPhase, JobPhaseChanged, JobPurged, JobStopRequested,
    JobSubmitted, Name, Refusal,
    spec::{JobKind, JobSpec},
    state::Job,
};

use super::{
    admission, conflict, invalid,
    reruns::{self, Effect},
    retired,
};
use crate::{commands::versions::next_version, controllers::rollouts, engine::context::Context};

pub(super) fn submit(
    context: &mut Context,
    actor: &Actor,
    spec: &Arc<JobSpec>,
    again: bool,
    scaled: Option<&Name>,
) -> Result<(), Refusal> {
    spec.check()?;
    submit_after(context, actor, spec, again, &[], scaled)
}

/// The spec is valid. `after` names jobs that it depends on and was submitted with, and `scaled` the
/// group that a scale order has changed.
pub(super) fn submit_after(
    context: &mut Context,
    actor: &Actor,
    spec: &Arc<JobSpec>,
    again: bool,
    after: &[Name],
    scaled: Option<&Name>,
) -> Result<(), Refusal> {
    admission::check_spec(context.state(), spec)?;
    if let Some(name) = after.iter().find(|name| !spec.life.depends_on.contains(name)) {
        return Err(invalid(format!("`after` names {name}, which the job does not depend on")));
    }
    super::volume_guard::check_submission(context.state(), actor, spec)?;
    let (key, spec_hash) = (spec.key(), spec.hash());
    let is_upgraded = context.state().format() >= FormatVersion::SECOND;
    let mut stored_after = if is_upgraded { spec.life.depends_on.clone() } else { Vec::new() };
    stored_after.retain(|name| after.contains(name));
    let Some(job) = context.state().job(&key).cloned() else {
        let first = JobSubmitted::of(spec.clone(), spec_hash, context.state().version_of(&key) + 1);
        let first = JobSubmitted { after: stored_after, ..first };
        let fact = if again {
            Some(first.into())
        } else {
            retired::resubmit(context.state(), spec, first)?
        };
        if let Some(fact) = fact {
            context.emit(actor, None, fact);
        }
        return Ok(());
    };

    let is_unchanged = job.current().spec_hash == spec_hash;
    let Some(effect) = reruns::effect(context.state(), &job, spec, is_unchanged, again, after)?
    else {
        return Ok(());
    };
    // Whoever follows the run has asked for all of it.
    let is_cut_short = job.phase != JobPhase::Completed && spec.asks_less_than(job.spec());
    let mut submitted = JobSubmitted {
        keeps_results: is_upgraded
            && matches!(effect, Effect::Keep | Effect::Reopen)
            && !is_cut_short,
        after: stored_after,
        ..next_version(context.state(), &job, spec)
    };
    submitted
        .scaled
        .extend(scaled.filter(|_| is_upgraded && spec.kind == JobKind::Service).cloned());
    let cause = Some(context.emit(actor, None, submitted));
    let enter = |context: &mut Context, phase, afresh| {
        context.emit(
            actor,
            cause,
            JobPhaseChanged { afresh, retries: Some(0), ..job.entering(phase) },
        );
    };
    match effect {
        Effect::Afresh if job.phase.is_finished() => enter(context, JobPhase::Pending, true),
        Effect::Afresh if matches!(job.phase, JobPhase::Suspending | JobPhase::Suspended) => {
            reruns::discard(context, actor, cause, &job, job.spec().groups.keys());
        }
        Effect::Afresh => enter(context, JobPhase::Restarting, false),
        Effect::Keep | Effect::Reopen | Effect::Update => {
            let stale = reruns::stale_groups(context.state(), &job, spec, effect);
            reruns::discard(context, actor, cause, &job, stale.iter());
            if effect == Effect::Reopen {
                enter(context, JobPhase::Pending, false);
            } else if job.phase.is_active() {
                rollouts::begin(context, actor, &job, None);
            }
        }
    }
    if is_upgraded && must_wait_again(&job, spec, effect, after) {
        context.emit(actor, cause, JobHeld { job: key });
    }
    Ok(())
}

/// `job` is as it was. The submission itself holds one that had finished.
fn must_wait_again(job: &Job, spec: &JobSpec, effect: Effect, after: &[Name]) -> bool {
    let has_yet_to_begin =
        job.phase == JobPhase::Restarting || (job.phase == JobPhase::Pending && !job.has_begun());
    job.life.released
        && !job.phase.is_finished()
        && !spec.life.depends_on.is_empty()
        && (effect == Effect::Afresh || (has_yet_to_begin && !after.is_empty()))
}

pub(super) fn stop(
    context: &mut Context,
    actor: &Actor,
    key: &JobKey,
    purge: bool,
) -> Result<(), Refusal> {
    let job = context.state().job(key).ok_or_else(|| Refusal::no_such_job(key))?;
    if job.phase.is_finished() {
        if purge {
            context.emit(actor, None, JobPurged { job: key.clone() });
        }
    } else if job.phase != JobPhase::Stopping || (purge && !job.purge) {
        context.emit(actor, None, JobStopRequested { job: key.clone(), purge, message: None });
    }
    Ok(())
}

pub(super) fn purge_retired(
    context: &mut Context,
    actor: &Actor,
    key: &JobKey,
) -> Result<(), Refusal> {
    if context.state().job(key).is_some() {
        return Err(conflict(format!("{key} has just been submitted again")));
    }
    context.emit(actor, None, JobPurged { job: key.clone() });
    Ok(())
}
