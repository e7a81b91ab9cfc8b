//! Takes back into a restored log what its hosts ran after the backup, so that nothing that runs is
//! stopped and nothing that has finished runs again. Hosts answer in any order, and may repeat
//! themselves.

use std::sync::Arc;

use orch_core::{
    Actor, AttemptId, AttemptStatus, HostRecalled, InstanceState, JobOfferClosed, JobOrder,
    JobPhase, JobScheduled, Name, Refusal, State,
    recall::Recollection,
    slice::Placement,
    spec::{Action, JobKind, JobSpec},
    state::{Attempt, Job},
};

use super::{jobs, life, reports};
use crate::draft::Draft;

/// A page without recollections is the host's last.
pub(super) fn take(
    draft: &mut Draft,
    actor: &Actor,
    host: &Name,
    page: &[Recollection],
) -> Result<(), Refusal> {
    let Some(question) = draft.state().question_for(host, draft.now()) else { return Ok(()) };
    let cause = draft.state().rewind().map(|rewind| rewind.seq);
    if page.is_empty() {
        draft.emit(actor, cause, HostRecalled { host: host.clone() });
    }
    // They hold room that has long been given to something else.
    let offers = draft.state().offers().filter(|it| it.first_choices().any(|to| to.host == *host));
    for offer in offers.cloned().collect::<Vec<_>>() {
        if !draft.is_full() {
            let closed = JobOfferClosed { job: offer.job.clone(), offer: offer.id, silent: vec![] };
            draft.emit(&Actor::SCHEDULER, cause, closed);
        }
    }
    for Recollection { spec, attempts } in page {
        for (placement, status) in attempts {
            if draft.is_nearly_at_limit() || reports::check_status(status).is_err() {
                continue;
            }
            let id = placement.attempt;
            if question.has_forgotten(id) && !draft.state().has_adopted(id) {
                adopt(draft, actor, host, spec, placement, status);
            }
            let known = draft.state().attempt(id).filter(|it| it.host == *host && it.is_live());
            if let Some(attempt) = known.filter(|attempt| attempt.status != *status) {
                let updated = attempt.updated(attempt.revision + 1, status.clone());
                draft.emit(actor, Some(attempt.updated_seq), updated);
            }
        }
    }
    Ok(())
}

/// None if the attempt is of no use, or the log has moved on without it.
fn adopt(
    draft: &mut Draft,
    actor: &Actor,
    host: &Name,
    spec: &Arc<JobSpec>,
    placement: &Placement,
    status: &AttemptStatus,
) -> Option<()> {
    let has_result = spec.kind == JobKind::Batch
        && matches!(status.state, InstanceState::Succeeded | InstanceState::Failed);
    let state = draft.state();
    let is_wanted = (has_result || !status.state.has_ended())
        && has_room(state, host, spec, placement)
        && !latest(state, spec, placement).is_some_and(|it| is_newer(state, it, placement.attempt));
    let version = is_wanted.then(|| version_for(draft, actor, spec, placement.attempt))??;
    let earlier = latest(draft.state(), spec, placement);
    let scheduled = JobScheduled {
        job: spec.key(),
        group: placement.group.clone(),
        index: placement.index,
        host: host.clone(),
        attempt: placement.attempt,
        version,
        ports: placement.ports.clone(),
        devices: placement.devices.clone(),
        replaces: earlier.map(|it| it.updated_seq),
        failures: earlier.map_or(0, |it| it.failures + u32::from(it.has_failed())),
    };
    draft.emit(actor, draft.state().rewind().map(|rewind| rewind.seq), scheduled);
    Some(())
}

fn has_room(state: &State, host: &Name, spec: &JobSpec, placement: &Placement) -> bool {
    let (Some(host), Some(group)) = (state.host(host), spec.groups.get(&placement.group)) else {
        return false;
    };
    let is_free = |kind, id| host.unassigned_devices(kind).any(|free| free == id);
    let ports: std::collections::BTreeSet<_> = placement.ports.values().collect();
    spec.problems().is_empty()
        && group.load().fits_in(&host.free())
        && placement.devices.iter().all(|device| is_free(&device.kind, &device.id))
        && ports.len() == group.ports.len()
        && !ports.into_iter().any(|port| host.has_assigned(*port))
}

fn latest<'a>(state: &'a State, spec: &JobSpec, placement: &Placement) -> Option<&'a Arc<Attempt>> {
    state.attempts_of_instance(state.job(&spec.key())?, &placement.group, placement.index).last()
}

fn is_newer(state: &State, attempt: &Attempt, than: AttemptId) -> bool {
    attempt.id.generation == state.generation()
        || (state.has_adopted(attempt.id) && attempt.id.seq > than.seq)
}

/// Submits the spec again if the log has lost that too.
fn version_for(
    draft: &mut Draft,
    actor: &Actor,
    spec: &Arc<JobSpec>,
    id: AttemptId,
) -> Option<u32> {
    let (key, hash, restored_at) = (spec.key(), spec.hash(), draft.state().rewind()?.seq);
    let job = draft.state().job(&key).cloned();
    match job.as_deref() {
        Some(job) if !job.phase.is_active() && job.phase_seq > restored_at => return None,
        Some(job) if job.phase == JobPhase::Suspended => {
            let resume = JobOrder::Act { action: Action::Resume, group: None, index: None };
            life::order(draft, actor, &key, &resume, false).ok()?;
        }
        Some(job) if job.phase.is_active() => {}
        _ => jobs::submit(draft, actor, spec, true).ok()?,
    }
    let job = draft.state().job(&key).filter(|job| job.phase.is_active())?.clone();
    let number_in = |job: &Job| Some(job.versions.iter().rfind(|it| it.spec_hash == hash)?.number);
    if let Some(number) = number_in(&job) {
        return Some(number);
    }
    // A version that is newer than this one must stay the current one.
    let (state, current) = (draft.state(), job.current());
    let is_older = current.seq > restored_at
        && (state.attempts_of_job(&job).filter(|it| state.has_adopted(it.id)))
            .all(|other| other.version != current.number || other.id.seq > id.seq);
    jobs::submit(draft, actor, spec, false).ok()?;
    if is_older {
        jobs::submit(draft, actor, &current.spec, false).ok()?;
    }
    number_in(draft.state().job(&key)?)
}
