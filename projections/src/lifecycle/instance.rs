//! What one instance needs, judged from its job and its latest attempt.

use orch_core::{
    EndReason, EvictionReason, InstanceState, Millis, Seq, Timestamp,
    spec::JobKind,
    state::{Attempt, Job},
};

/// Before a failed attempt of a service is replaced. It doubles with each failure in a row.
const FIRST_DELAY: Millis = Millis::seconds(1);
const MAX_DELAY: Millis = Millis::seconds(300);

/// Why a live attempt has to go, and the event behind that.
pub(super) fn eviction(job: &Job, attempt: &Attempt) -> Option<(EvictionReason, Seq)> {
    if !attempt.is_live() || attempt.eviction.is_some() {
        None
    } else if !job.phase.is_active() {
        Some((EvictionReason::JobEnding, job.phase_seq))
    } else if is_surplus(job, attempt) {
        Some((EvictionReason::ScaledDown, job.current().seq))
    } else if is_outdated(job, attempt) {
        Some((EvictionReason::Updated, job.current().seq))
    } else {
        None
    }
}

/// When the instance is to get its next attempt, if ever.
pub(super) fn replacement_time(job: &Job, latest: &Attempt) -> Option<Timestamp> {
    let is_batch = job.spec().kind == JobKind::Batch;
    if latest.is_live() {
        None
    } else if is_outdated(job, latest) {
        Some(latest.updated_time)
    } else if has_failed(latest) {
        (!is_batch).then(|| latest.updated_time + FIRST_DELAY.doubled(latest.failures, MAX_DELAY))
    } else if is_batch && latest.status.state == InstanceState::Succeeded {
        None
    } else {
        Some(latest.updated_time)
    }
}

/// The `failures` of the attempt that follows `latest`.
pub(crate) fn failures_so_far(job: &Job, latest: &Attempt) -> u32 {
    if is_outdated(job, latest) { 0 } else { latest.failures + u32::from(has_failed(latest)) }
}

/// Losing a host is not the work's fault. Losing its supervisor may be, and the work may have had
/// its effect, so batch work is not run again for that.
pub(super) fn has_failed(attempt: &Attempt) -> bool {
    attempt.status.state == InstanceState::Failed
        || attempt.status.reason == Some(EndReason::SupervisorDied)
}

pub(super) fn is_surplus(job: &Job, attempt: &Attempt) -> bool {
    let group = job.spec().groups.get(&attempt.group);
    group.is_none_or(|group| job.spec().kind != JobKind::System && attempt.index >= group.count)
}

/// Whether the current version would run something else. A new count alone restarts nothing.
fn is_outdated(job: &Job, attempt: &Attempt) -> bool {
    if attempt.version == job.current().number {
        return false;
    }
    let placed = job.version(attempt.version).map(|version| &version.spec);
    let placed = placed.filter(|spec| spec.unprivileged == job.spec().unprivileged);
    let placed = placed.and_then(|spec| spec.groups.get(&attempt.group));
    match (placed, job.spec().groups.get(&attempt.group)) {
        (Some(old), Some(new)) => !old.runs_like(new),
        _ => true,
    }
}
