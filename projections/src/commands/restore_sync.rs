//! Takes back into a restored log what its hosts ran after the backup, so that nothing that runs is
//! stopped and nothing that has finished runs again. Hosts answer in any order, and may repeat
//! themselves.

use crate::controllers::rollouts;
use std::sync::Arc;

use orch_core::{
    Actor, AttemptId, AttemptStatus, EndReason, EvictionReason, Generation, HostRecalled,
    InstanceState, JobEvicted, JobOfferClosed, JobOrder, JobPhase, JobScheduled, LeaderElected,
    Name, Refusal, Seq, State,
    protocol::{feed::Placement, restore_sync::Recollection},
    spec::{Action, JobKind, JobSpec},
    state::{Attempt, Job},
};

use super::{jobs, orders, queues, reports};
use crate::engine::context::Context;

/// For a log that is found to have gone back. The leader stays, as after an election.
pub(super) fn begin_generation(context: &mut Context, after: Generation, generation: Generation) {
    let state = context.state();
    if let Some(server) = state.leader().filter(|_| state.generation() == after).cloned() {
        let elected = LeaderElected { server, epoch: state.epoch() + 1, generation };
        context.emit(&Actor::LEADER, None, elected);
    }
}

/// A page without recollections is the host's last.
pub(super) fn take(
    context: &mut Context,
    actor: &Actor,
    host: &Name,
    page: &[Recollection],
    lost_from: Option<Seq>,
) -> Result<(), Refusal> {
    let Some(question) = context.state().question_for(host, context.now()) else { return Ok(()) };
    let question = question.lost_from(lost_from);
    let cause = context.state().rewind().map(|rewind| rewind.seq);
    if page.is_empty() {
        context.emit(actor, cause, HostRecalled { host: host.clone() });
    }
    // They hold room that has long been given to something else.
    let offers =
        context.state().offers().filter(|it| it.first_choices().any(|to| to.host == *host));
    for offer in offers.cloned().collect::<Vec<_>>() {
        if !context.is_full() {
            let closed = JobOfferClosed { job: offer.job.clone(), offer: offer.id, silent: vec![] };
            context.emit(&Actor::SCHEDULER, cause, closed);
        }
    }
    for Recollection { spec, attempts } in page {
        for (placement, status) in attempts {
            if context.is_nearly_at_limit() || reports::check_status(status).is_err() {
                continue;
            }
            let status = &status.clone().in_format(context.state().format());
            // A system job's instance has its host's number, which this log may have given anew.
            let own = context.state().host(host).filter(|_| spec.is_per_host());
            let index = own.map_or(placement.index, |host| host.ordinal);
            let placement = &Placement { index, ..placement.clone() };
            let id = placement.attempt;
            let namesake = context.state().attempt(id).cloned();
            let is_known =
                namesake.as_ref().is_some_and(|it| is_same(context, it, host, placement));
            let mut logged_as = is_known.then_some(id);
            if let Some(other) = namesake.as_ref().filter(|_| !is_known) {
                give_up_if_mistaken(context, other, host);
            }
            let is_new = namesake.is_some() || !context.state().has_adopted(id);
            if !is_known && is_new && question.has_forgotten(id) {
                let lost = Lost { host, spec, placement, status, parts_at: question.parts_at(id) };
                logged_as = lost.adopt(context, actor, namesake.is_some());
            }
            let known = logged_as.and_then(|id| context.state().attempt(id));
            if let Some(attempt) = known.filter(|it| it.is_live() && it.status != *status) {
                let updated = attempt.updated(attempt.revision + 1, status.clone());
                context.emit(actor, Some(attempt.updated_seq), updated);
            }
        }
        roll_out_again(context, &spec.key());
    }
    Ok(())
}

/// An attempt of an old version that comes back serves on until its replacement has a place.
fn roll_out_again(context: &mut Context, key: &orch_core::JobKey) {
    let state = context.state();
    let has_old =
        |job: &Job| state.attempts_of_job(job).any(|it| it.is_staying() && job.is_outdated(it));
    let job = state.job(key).filter(|job| job.phase.is_active() && !job.is_paced() && has_old(job));
    if let Some(job) = job.cloned().filter(|_| !context.is_nearly_at_limit()) {
        rollouts::begin(context, &Actor::LIFECYCLE, &job, None);
    }
}

/// A log that grew before its loss was noticed may have given an ID a second time.
fn is_same(context: &Context, attempt: &Attempt, host: &Name, placement: &Placement) -> bool {
    let version = context.state().job(&attempt.job).and_then(|job| job.version(attempt.version));
    (&attempt.host, &attempt.group, attempt.index) == (host, &placement.group, placement.index)
        && version.is_none_or(|version| version.spec_hash == placement.spec_hash)
}

/// The host would take its own attempt of that ID for this one, and report the wrong result.
fn give_up_if_mistaken(context: &mut Context, attempt: &Attempt, host: &Name) {
    if attempt.host == *host && attempt.is_live() {
        let status = AttemptStatus {
            state: InstanceState::Lost,
            reason: Some(EndReason::HostRestarted),
            message: Some("its ID was used before the log went back".into()),
            ..attempt.status.clone()
        };
        let updated = attempt.updated(attempt.revision + 1, status);
        context.emit(&Actor::LEADER, Some(attempt.updated_seq), updated);
    }
}

/// An attempt that the log has forgotten.
struct Lost<'a> {
    host: &'a Name,
    spec: &'a Arc<JobSpec>,
    placement: &'a Placement,
    status: &'a AttemptStatus,
    /// What the log has from here on is newer than the attempt.
    parts_at: Seq,
}

impl Lost<'_> {
    /// Gives its ID in the log. None if it is of no use, or the log has moved on without it.
    ///
    /// If its ID is taken, a success is logged under a new one. For a task that runs, only the job
    /// comes back, and the instance is placed again.
    fn adopt(&self, context: &mut Context, actor: &Actor, is_taken: bool) -> Option<AttemptId> {
        let Lost { host, spec, placement, status, parts_at } = *self;
        let has_result = spec.kind == JobKind::Batch
            && matches!(status.state, InstanceState::Succeeded | InstanceState::Failed);
        let state = context.state();
        let is_wanted = (has_result || !status.state.has_ended())
            && has_room(state, host, spec, placement)
            && !latest(state, spec, placement).is_some_and(|it| self.is_older_than(state, it));
        let version =
            is_wanted.then(|| version_for(context, actor, spec, placement.attempt, parts_at))??;
        if is_taken && status.state != InstanceState::Succeeded {
            return None;
        }
        self.evict_earlier(context, actor);
        let state = context.state();
        let fresh = AttemptId { seq: state.next_seq(), generation: state.generation() };
        let attempt = if is_taken { fresh } else { placement.attempt };
        let earlier = latest(state, spec, placement);
        let scheduled = JobScheduled {
            job: spec.key(),
            group: placement.group.clone(),
            index: placement.index,
            host: host.clone(),
            attempt,
            version,
            ports: placement.ports.clone(),
            devices: placement.devices.clone(),
            address: placement.address,
            replaces: earlier.map(|it| it.updated_seq),
            failures: earlier.map_or(0, |it| it.failures + u32::from(it.has_failed())),
        };
        context.emit(actor, state.rewind().map(|rewind| rewind.seq), scheduled);
        Some(attempt)
    }

    /// Its host may be the last to tell that it has ended. One that moves is stopped by its move.
    fn evict_earlier(&self, context: &mut Context, actor: &Actor) {
        let earlier = latest(context.state(), self.spec, self.placement);
        if let Some(earlier) = earlier.filter(|it| it.is_staying() && it.moving.is_none()) {
            let message = Some("it was replaced in the part of the log that is lost".into());
            let evicted = JobEvicted { message, ..earlier.evicted(EvictionReason::Replaced) };
            context.emit(actor, Some(earlier.updated_seq), evicted);
        }
    }

    fn is_older_than(&self, state: &State, other: &Attempt) -> bool {
        let is_past_the_turn = state.placed_at(other.id) >= self.parts_at;
        is_past_the_turn
            && (!state.has_adopted(other.id) || other.id.seq > self.placement.attempt.seq)
    }
}

fn has_room(state: &State, host: &Name, spec: &JobSpec, placement: &Placement) -> bool {
    let (Some(host), Some(group)) = (state.host(host), spec.groups.get(&placement.group)) else {
        return false;
    };
    let ports: std::collections::BTreeSet<_> = placement.ports.values().collect();
    spec.problems().is_empty()
        && placement.address.is_some() == group.network.overlay.is_some()
        && placement.address.is_none_or(|it| {
            orch_core::state::overlay::is_in_range(it) && !state.overlays().is_held(it)
        })
        && group.load().fits_in(&host.free())
        && host.can_grant(&placement.devices)
        && placement.ports.len() == group.ports.len()
        && ports.len()
            == std::collections::BTreeSet::from_iter(group.static_ports()).len()
                + group.dynamic_ports()
        && !ports.into_iter().any(|port| host.has_assigned(*port))
}

fn latest<'a>(state: &'a State, spec: &JobSpec, placement: &Placement) -> Option<&'a Arc<Attempt>> {
    state.attempts_of_instance(state.job(&spec.key())?, &placement.group, placement.index).last()
}

/// Its queue may be lost too, and then comes back with the default settings.
pub(super) fn submit_again(
    context: &mut Context,
    actor: &Actor,
    spec: &Arc<JobSpec>,
    again: bool,
) -> Result<(), Refusal> {
    if context.state().queue(&spec.scheduling.queue).is_none() {
        queues::set(context, actor, &spec.scheduling.queue, &Arc::default())?;
    }
    jobs::submit(context, actor, spec, again, None)
}

/// Submits the spec again if the log has lost that too.
fn version_for(
    context: &mut Context,
    actor: &Actor,
    spec: &Arc<JobSpec>,
    id: AttemptId,
    restored_at: Seq,
) -> Option<u32> {
    let (key, hash) = (spec.key(), spec.hash());
    let job = context.state().job(&key).cloned();
    match job.as_deref() {
        Some(job) if !job.phase.is_active() && job.phase_seq >= restored_at => return None,
        Some(job) if job.phase == JobPhase::Suspended => {
            let resume = JobOrder::Act { action: Action::Resume, group: None, index: None };
            orders::order(context, actor, &key, &resume, false).ok()?;
        }
        Some(job) if job.phase.is_active() => {}
        // A change that altered no result had left the earlier successes standing.
        _ => {
            submit_again(context, actor, spec, false).ok()?;
            submit_again(context, actor, spec, true).ok()?;
        }
    }
    let job = context.state().job(&key).filter(|job| job.phase.is_active())?.clone();
    let number_in = |job: &Job| Some(job.versions.iter().rfind(|it| it.spec_hash == hash)?.number);
    if let Some(number) = number_in(&job) {
        return Some(number);
    }
    // A version that is newer than this one must stay the current one.
    let (state, current) = (context.state(), job.current());
    let is_older = current.seq >= restored_at
        && (state.attempts_of_job(&job).filter(|it| state.has_adopted(it.id)))
            .all(|other| other.version != current.number || other.id.seq > id.seq);
    submit_again(context, actor, spec, false).ok()?;
    if is_older {
        jobs::submit(context, actor, &current.spec, false, None).ok()?;
    }
    number_in(context.state().job(&key)?)
}
