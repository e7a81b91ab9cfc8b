//! What one instance needs, judged from its job and its latest attempt.

use orch_core::{
    EvictionReason, InstanceState, Millis, Seq, Timestamp,
    spec::{Growth, JobKind, Reschedule},
    state::{Attempt, Job},
};

/// An attempt that fails sooner than this has not lasted, whatever its policy's `interval`.
const SHORTEST_LASTING: Millis = Millis::seconds(1);

/// The least wait before a job or an instance is tried again, whatever its spec says.
pub(super) fn least_wait(earlier_tries: u32) -> Millis {
    const FREE_TRIES: u32 = 5;
    let wait = |tries| Millis(50).doubled(tries, Millis::seconds(10));
    earlier_tries.checked_sub(FREE_TRIES).map_or(Millis(0), wait)
}

/// Why a live attempt has to go now, and the event behind that.
pub(super) fn eviction(job: &Job, attempt: &Attempt) -> Option<(EvictionReason, Seq)> {
    if !attempt.is_staying() {
        None
    } else if !job.phase.is_active() {
        Some((EvictionReason::JobEnding, job.phase_seq))
    } else if attempt.discarded {
        Some((EvictionReason::Restarted, attempt.updated_seq))
    } else if job.is_surplus(attempt) {
        let rollout_seq = job.life.rollout.as_ref().map_or(0, |record| record.seq);
        Some((EvictionReason::ScaledDown, job.current().seq.max(rollout_seq)))
    } else if !job.is_paced() && job.is_outdated(attempt) {
        Some((EvictionReason::Updated, job.current().seq))
    } else {
        None
    }
}

/// When the instance is to get its next attempt, if ever.
pub(crate) fn replacement_time(job: &Job, latest: &Attempt) -> Option<Timestamp> {
    let at_once = Some(latest.updated_time);
    if latest.is_live() {
        at_once.filter(|_| {
            latest.is_staying()
                && latest.moving.is_some_and(|stage| job.starts_first(latest, stage))
        })
    } else if latest.discarded {
        at_once.max(Some(latest.placed_time + least_wait(job.life.retries)))
    } else if is_forgiven(job, latest) {
        at_once
    } else if latest.has_failed() {
        let (policy, earlier) = (reschedule(job, latest), failures_so_far(job, latest) - 1);
        policy
            .attempts
            .is_none_or(|allowed| earlier < allowed)
            .then(|| latest.updated_time + delay(&policy, earlier).max(least_wait(earlier)))
    } else {
        at_once.filter(|_| latest.status.state != InstanceState::Succeeded)
    }
}

/// Whether its result no longer counts: the job has changed, was restarted, or was resumed after it failed.
fn is_forgiven(job: &Job, attempt: &Attempt) -> bool {
    // An instance that comes back on the version that it had keeps its back-off.
    let comes_back = job.standby().is_some_and(|standby| standby.number == attempt.version);
    attempt.discarded
        || (job.is_outdated(attempt) && !comes_back)
        || (attempt.has_failed() && attempt.updated_seq < job.life.resumed_seq)
}

fn reschedule(job: &Job, attempt: &Attempt) -> Reschedule {
    let own = job.spec().groups.get(&attempt.group).and_then(|group| group.life.reschedule);
    own.unwrap_or_else(|| Reschedule::native(job.spec().kind))
}

fn delay(policy: &Reschedule, earlier_failures: u32) -> Millis {
    match policy.growth {
        Growth::Constant => policy.delay_ms,
        Growth::Exponential => policy.delay_ms.doubled(earlier_failures, policy.max_delay_ms),
        Growth::Fibonacci => {
            let (factor, _) = (0..earlier_failures.min(80))
                .fold((1u64, 1u64), |(this, next), _| (next, this + next));
            Millis(policy.delay_ms.0.saturating_mul(factor)).min(policy.max_delay_ms)
        }
    }
}

/// The `failures` of the attempt that follows `latest`. Being lost or evicted is none.
pub(crate) fn failures_so_far(job: &Job, latest: &Attempt) -> u32 {
    if is_forgiven(job, latest) {
        return 0;
    }
    let policy = reschedule(job, latest);
    let interval = policy.interval_ms.max(SHORTEST_LASTING);
    let lasted = latest.updated_time.since(latest.placed_time) >= interval;
    // Batch work that always fails late would otherwise be retried for ever.
    let starts_afresh = lasted && (policy.renews || job.spec().kind != JobKind::Batch);
    (if starts_afresh { 0 } else { latest.failures }).saturating_add(latest.has_failed().into())
}

pub(crate) fn describe_failure(attempt: &Attempt) -> String {
    match (&attempt.status.message, attempt.status.exit_code) {
        (Some(message), _) => message.clone(),
        (None, Some(code)) => format!("exit code {code}"),
        (None, None) => attempt.status.state.to_string(),
    }
}
