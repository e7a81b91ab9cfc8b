//! Matches what has happened to a job against its policies.
//!
//! What matches is read from the state, not from an event passing by, so a new leader misses
//! nothing. Every action changes what it matched, so none is taken twice.

use orch_core::{
    Actor, DelayedAction, EvictionReason, InstanceState, JobActionDelayed, Millis, Name, Seq,
    State, Timestamp,
    spec::{Action, Policy, Trigger},
    state::{Attempt, Job},
};

use super::{
    instance::{describe_failure, replacement_time},
    transitions::{Order, act},
};
use crate::engine::context::Context;

const FIRST_PENDING_FLOOR: Millis = Millis(250);
const MAX_PENDING_FLOOR: Millis = Millis::seconds(300);

/// Something that a policy can match.
struct Occasion<'a> {
    trigger: Trigger,
    exit_code: Option<i32>,
    group: &'a Name,
    index: Option<u32>,
    seq: Seq,
    since: Timestamp,
    message: String,
}

pub(super) enum Outcome {
    Nothing,
    /// An event was emitted, after which the job is reviewed again.
    Acted,
    LookAgainAt(Timestamp),
}

pub(super) fn review_attempt(context: &mut Context, job: &Job, latest: &Attempt) -> Outcome {
    let has_policies = job.spec().policies_of(&latest.group).next().is_some();
    if !has_policies && !job.spec().life.fails_together && job.life.delayed.is_empty() {
        return Outcome::Nothing;
    }
    let (group, index) = (&latest.group, Some(latest.index));
    if job.life.delayed.contains_key(&(group.clone(), index)) {
        if !matches!(latest.status.state, InstanceState::Running | InstanceState::Succeeded)
            || latest.eviction.is_some()
        {
            return Outcome::Nothing;
        }
        let called_off =
            JobActionDelayed { job: job.key.clone(), group: group.clone(), index, delayed: None };
        context.emit(&Actor::LIFECYCLE, Some(latest.updated_seq), called_off);
        return Outcome::Acted;
    }
    let Some(occasion) = occasion_of(job, latest) else { return Outcome::Nothing };
    let ends_its_gang = job.spec().life.fails_together
        && occasion.trigger == Trigger::TaskFailed
        && !job.spec().policies_of(group).any(|policy| matches(policy, &occasion))
        && replacement_time(job, latest).is_none();
    if !ends_its_gang {
        return apply(context, job, occasion);
    }
    let (group, message) = (Some(group), Some(occasion.message));
    let order = Order { action: Action::Fail, group, index, spends_retry: false, message };
    carry_out(context, job, occasion.seq, order)
}

fn occasion_of<'a>(job: &Job, attempt: &'a Attempt) -> Option<Occasion<'a>> {
    use EvictionReason::*;
    if attempt.discarded
        || attempt.updated_seq < job.life.resumed_seq
        || job.is_surplus(attempt)
        || job.is_outdated(attempt)
    {
        return None;
    }
    let status = &attempt.status;
    let (trigger, what, since) = match attempt.eviction {
        _ if status.state == InstanceState::Succeeded => return None,
        Some(JobEnding | Updated | ScaledDown | Restarted | Rebalanced) => return None,
        Some(reason) => (Trigger::Evicted, format!("evicted, {reason}"), attempt.updated_time),
        None if attempt.has_failed() => {
            (Trigger::TaskFailed, describe_failure(attempt), attempt.updated_time)
        }
        None if status.state == InstanceState::Lost => {
            (Trigger::Evicted, "lost with its host".into(), attempt.updated_time)
        }
        None if attempt.is_live()
            && status.state != InstanceState::Running
            && attempt.restarts() == 0 =>
        {
            (Trigger::Pending, "it has not started".into(), attempt.placed_time)
        }
        None => return None,
    };
    Some(Occasion {
        exit_code: status.exit_code.filter(|_| trigger == Trigger::TaskFailed),
        trigger,
        group: &attempt.group,
        index: Some(attempt.index),
        seq: attempt.updated_seq,
        since,
        message: format!("{}/{}/{}: {what}", job.key.name, attempt.group, attempt.index),
    })
}

/// Delayed actions that are due, and what concerns whole groups.
pub(super) fn review_job(context: &mut Context, job: &Job) -> Outcome {
    let mut next = None;
    let mut note = |due: Timestamp| next = Some(due.min(next.unwrap_or(due)));
    for ((group, index), delayed) in &job.life.delayed {
        let due = context.leap().defer(delayed.due);
        if due <= context.now() {
            let DelayedAction { action, spends_retry, message, .. } = delayed.clone();
            let order = Order {
                action,
                group: Some(group),
                index: *index,
                spends_retry,
                message: Some(message),
            };
            return carry_out(context, job, delayed.trigger, order);
        }
        note(due);
    }
    for group in
        job.spec().groups.keys().filter(|group| job.spec().policies_of(group).next().is_some())
    {
        let occasions = occasions_of_group(context.state(), job, group, context.now());
        for occasion in occasions
            .into_iter()
            .flatten()
            .filter(|_| !job.life.delayed.contains_key(&(group.clone(), None)))
        {
            match apply(context, job, occasion) {
                Outcome::Acted => return Outcome::Acted,
                Outcome::LookAgainAt(due) => note(due),
                Outcome::Nothing => {}
            }
        }
    }
    next.map_or(Outcome::Nothing, Outcome::LookAgainAt)
}

fn occasions_of_group<'a>(
    state: &State,
    job: &Job,
    group: &'a Name,
    now: Timestamp,
) -> [Option<Occasion<'a>>; 3] {
    let (spec, tally) = (&job.spec().groups[group], job.group_tally(group));
    let occasion = |trigger, seq, since, what: &str| {
        let message = format!("{}/{group}: {what}", job.key.name);
        Occasion { trigger, exit_code: None, group, index: None, seq, since, message }
    };
    let is_news = tally.changed_seq > job.life.resumed_seq;
    let counts = |attempt: &&std::sync::Arc<Attempt>| {
        attempt.status.state == InstanceState::Succeeded && job.counts(attempt)
    };
    let needed = spec.count - job.retired_successes_of(group);
    let has_completed = spec.count > 0
        && tally.succeeded >= needed
        && state.attempts_of_group_from(job, group, 0).filter(counts).count() >= needed as usize;
    let has_failed = spec.life.max_retry > 0 && tally.restarts >= spec.life.max_retry.into();
    [
        (is_news && has_completed).then(|| {
            occasion(Trigger::GroupCompleted, tally.changed_seq, now, "every instance succeeded")
        }),
        (is_news && has_failed).then(|| {
            occasion(
                Trigger::GroupFailed,
                tally.changed_seq,
                now,
                &format!("{} restarts", tally.restarts),
            )
        }),
        job.life.blocked_since.get(group).map(|since| {
            occasion(Trigger::Pending, job.current().seq, *since, "it cannot be placed")
        }),
    ]
}

fn matches(policy: &Policy, occasion: &Occasion) -> bool {
    let is_named = policy.on.contains(&occasion.trigger) || policy.on.contains(&Trigger::Any);
    (is_named && (occasion.trigger != Trigger::Pending || policy.timeout_ms.is_some()))
        || occasion.exit_code.is_some_and(|code| policy.exit_codes.contains(&code))
}

fn apply(context: &mut Context, job: &Job, occasion: Occasion) -> Outcome {
    let Some(policy) =
        job.spec().policies_of(occasion.group).find(|policy| matches(policy, &occasion))
    else {
        return Outcome::Nothing;
    };
    let Occasion { trigger, group, index, seq, since, message, .. } = occasion;
    let (mut action, spends_retry) = (policy.action, trigger != Trigger::Evicted);
    // A restart leaves it pending again, and no task's run lies in between to slow that down.
    let floor = FIRST_PENDING_FLOOR.doubled(job.life.retries, MAX_PENDING_FLOOR);
    let is_a_loop = trigger == Trigger::Pending
        && matches!(action, Action::RestartJob | Action::RestartGroup | Action::RestartInstance);
    let timeout =
        policy.timeout_ms.map(|timeout| if is_a_loop { timeout.max(floor) } else { timeout });
    let due = timeout.map(|timeout| context.leap().defer(since + timeout));
    match due.filter(|due| *due > context.now()) {
        // Being pending lasts, so the state itself remembers it.
        Some(due) if trigger == Trigger::Pending => Outcome::LookAgainAt(due),
        // The attempt may be replaced before then.
        Some(due) => {
            let delayed = Some(DelayedAction { action, due, trigger: seq, spends_retry, message });
            context.emit(
                &Actor::LIFECYCLE,
                Some(seq),
                JobActionDelayed { job: job.key.clone(), group: group.clone(), index, delayed },
            );
            Outcome::Acted
        }
        None => {
            // What was never placed has nothing of its own to restart.
            if trigger == Trigger::Pending
                && index.is_none()
                && matches!(action, Action::RestartGroup | Action::RestartInstance)
            {
                action = Action::RestartJob;
            }
            carry_out(
                context,
                job,
                seq,
                Order { action, group: Some(group), index, spends_retry, message: Some(message) },
            )
        }
    }
}

fn carry_out(context: &mut Context, job: &Job, cause: Seq, order: Order) -> Outcome {
    act(context, &Actor::LIFECYCLE, Some(cause), job, order)
        .map_or(Outcome::Nothing, |()| Outcome::Acted)
}
