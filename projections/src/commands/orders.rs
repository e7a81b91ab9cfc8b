//! Commands to a job that is there already, and drains.

use std::{collections::BTreeMap, sync::Arc};

use orch_core::{
    Actor, AttemptId, FormatVersion, HostDrainStarted, JobKey, JobOrder, JobPartRestarted,
    JobPhase, Millis, MoveStage, Name, Refusal, RefusalKind, State,
    model::limits::MAX_DURATION_MS,
    spec::{Action, JobKind, JobSpec},
    state::Job,
};

use super::{conflict, hosts, invalid, jobs, retry, versions};
use crate::{
    controllers::{
        lifecycle::transitions::{Order, act},
        rollouts,
    },
    engine::context::Context,
    scheduler::filter::{Filter, takes_back},
};

/// In one command.
const MAX_MOVES: usize = 1000;

pub(super) fn order(
    context: &mut Context,
    actor: &Actor,
    key: &JobKey,
    order: &JobOrder,
    unprivileged: bool,
) -> Result<(), Refusal> {
    let job = context.state().job(key).cloned().ok_or_else(|| Refusal::no_such_job(key))?;
    let resubmit = |context: &mut Context, spec: Arc<JobSpec>, scaled: Option<&Name>| {
        let starts = *order == JobOrder::Start;
        if !starts && !job.phase.is_active() && job.phase != JobPhase::Suspended {
            return Err(conflict(format!(
                "cannot change {key}, which is {}; `orch job start` runs it anew",
                job.phase
            )));
        }
        check_privileges(&spec, unprivileged)?;
        // A job that has outlasted a grant can still shrink.
        if !matches!(order, JobOrder::Scale { .. }) || spec.instances() > job.spec().instances() {
            context.state().check_grants(actor, &spec)?;
        }
        jobs::submit(context, actor, &spec, starts, scaled)
    };
    match order {
        JobOrder::Act { action, group, index } => {
            let is_partial = matches!(action, Action::RestartGroup | Action::RestartInstance);
            let group = is_partial.then(|| group_of(&job, group.as_ref())).transpose()?;
            if let (Some(group), Action::RestartInstance) = (group, action) {
                check_placed(
                    context,
                    &job,
                    group,
                    index.ok_or_else(|| invalid("say which instance to restart"))?,
                )?;
            }
            if is_partial || *action == Action::RestartJob {
                let index = index.filter(|_| *action == Action::RestartInstance);
                check_can_come_back(context.state(), &job, group, index)?;
            }
            act(
                context,
                actor,
                None,
                &job,
                Order { action: *action, group, index: *index, spends_retry: false, message: None },
            )
        }
        JobOrder::Restart { group, index } => restart(context, actor, &job, group, *index),
        JobOrder::Start if job.phase.is_active() => Ok(()),
        JobOrder::Start if job.phase.is_finished() => resubmit(context, job.spec().clone(), None),
        JobOrder::Start => {
            let advice =
                if job.phase == JobPhase::Suspended { "resume it" } else { "wait for that to end" };
            Err(conflict(format!("cannot start {key}, which is {}: {advice}", job.phase)))
        }
        JobOrder::Scale { .. } if job.spec().is_per_host() => Err(conflict(format!(
            "cannot scale {key}: it has one instance on each host that meets its rules"
        ))),
        JobOrder::Scale { group, count } => {
            let (name, mut spec) = (group_of(&job, group.as_ref())?, JobSpec::clone(job.spec()));
            spec.groups.entry(name.clone()).and_modify(|group| group.count = *count);
            resubmit(context, Arc::new(spec), Some(name))
        }
        JobOrder::Retry(changes) => {
            check_privileges(job.spec(), unprivileged)?;
            retry::retry(context, actor, &job, &Arc::new(changes.applied_to(job.spec())))
        }
        JobOrder::Promote => rollouts::promote(context, actor, &job),
        JobOrder::Revert { version } => resubmit(context, earlier_spec(&job, *version)?, None),
    }
}

fn check_privileges(spec: &JobSpec, unprivileged: bool) -> Result<(), Refusal> {
    if unprivileged && !spec.unprivileged {
        let key = spec.key();
        let message =
            format!("that version of {key} runs with privileges that this token does not have");
        return Err(Refusal::new(RefusalKind::Forbidden, message));
    }
    Ok(())
}

fn restart(
    context: &mut Context,
    actor: &Actor,
    job: &Job,
    group: &Option<Name>,
    index: Option<u32>,
) -> Result<(), Refusal> {
    let is_partial = group.is_some() || index.is_some();
    let in_turns = job.spec().kind != JobKind::Batch
        && job.phase.is_active()
        && context.state().format() >= FormatVersion::SECOND;
    if !in_turns {
        let action = match index {
            Some(_) => Action::RestartInstance,
            None if is_partial => Action::RestartGroup,
            None => Action::RestartJob,
        };
        return order(
            context,
            actor,
            &job.key,
            &JobOrder::Act { action, group: group.clone(), index },
            false,
        );
    }
    let only = is_partial.then(|| group_of(job, group.as_ref())).transpose()?;
    only.zip(index).map_or(Ok(()), |(group, index)| check_placed(context, job, group, index))?;
    for group in job.spec().groups.keys().filter(|it| only.is_none_or(|only| only == *it)) {
        let (key, group, retries) = (job.key.clone(), group.clone(), job.life.retries);
        context.emit(
            actor,
            None,
            JobPartRestarted { job: key, group, index, in_turns, retries, message: None },
        );
    }
    Ok(())
}

/// What restarts at once is placed like new work, which a cordon or a taint may keep off its host.
fn check_can_come_back(
    state: &State,
    job: &Job,
    group: Option<&Name>,
    index: Option<u32>,
) -> Result<(), Refusal> {
    let covered = state.attempts_of_job(job).filter(|it| {
        it.is_staying()
            && group.is_none_or(|group| it.group == *group)
            && index.is_none_or(|index| it.index == index)
    });
    let mut can_move = BTreeMap::new();
    for attempt in covered.take_while(|_| job.phase.is_active()) {
        let spec = job.spec().groups.get(&attempt.group);
        let Some((spec, host)) = spec.zip(state.host(&attempt.host)) else { continue };
        let filter = Filter::of(state, job, spec);
        let is_shut_out = filter.admits(host).is_err() && filter.admits_back(host).is_ok();
        let has_another = || {
            !job.spec().is_per_host()
                && !spec.claims_volumes()
                && state.hosts().any(|it| filter.admits(it).is_ok())
        };
        if is_shut_out
            && !(group.is_some() && takes_back(job, host))
            && !*can_move.entry(&attempt.group).or_insert_with(has_another)
        {
            let in_turns =
                if takes_back(job, host) { ", or restart without --all-at-once" } else { "" };
            return Err(conflict(format!(
                "cannot restart {}/{}/{}: host {} takes no new work, and it can go to no other; uncordon or untaint the host{in_turns}",
                job.key, attempt.group, attempt.index, host.name
            )));
        }
    }
    Ok(())
}

fn check_placed(context: &Context, job: &Job, group: &Name, index: u32) -> Result<(), Refusal> {
    match context.state().attempts_of_instance(job, group, index).next() {
        Some(_) => Ok(()),
        None => Err(conflict(format!(
            "{}/{group}/{index} is not placed, so there is nothing to restart",
            job.key
        ))),
    }
}

fn group_of<'a>(job: &'a Job, name: Option<&Name>) -> Result<&'a Name, Refusal> {
    let groups = &job.spec().groups;
    let all = || groups.keys().map(Name::as_str).collect::<Vec<_>>().join(", ");
    match name {
        Some(name) => groups
            .keys()
            .find(|own| *own == name)
            .ok_or_else(|| invalid(format!("{} has no group {name}; it has {}", job.key, all()))),
        None => groups
            .keys()
            .next()
            .filter(|_| groups.len() == 1)
            .ok_or_else(|| invalid(format!("say which group: {}", all()))),
    }
}

/// Without a number: the last healthy version if a rollout is unfinished, else the last other
/// code that was healthy.
fn earlier_spec(job: &Job, version: Option<u32>) -> Result<Arc<JobSpec>, Refusal> {
    let unfinished = job.rollout().filter(|_| job.is_paced()).and_then(|rollout| rollout.fallback);
    let found = match version.or(unfinished) {
        Some(number) => job.version(number),
        None => versions::last_healthy(job),
    };
    let kept: Vec<String> = job.versions.iter().map(|version| version.number.to_string()).collect();
    let any = || "earlier version that is sound and different".into();
    let wanted = version.map_or_else(any, |number| format!("version {number}"));
    let missing = || {
        Refusal::new(
            RefusalKind::NotFound,
            format!("{} has no {wanted} to go back to; it keeps {}", job.key, kept.join(", ")),
        )
    };
    found.map(|version| versions::with_present_counts(job, &version.spec)).ok_or_else(missing)
}

/// Draining a host again sets a new deadline.
pub(super) fn drain(
    context: &mut Context,
    actor: &Actor,
    host: &Name,
    within: Millis,
) -> Result<(), Refusal> {
    hosts::find(context.state(), host)?;
    if within.0 > MAX_DURATION_MS {
        return Err(invalid(format!("a deadline can be at most {}", Millis(MAX_DURATION_MS))));
    }
    context.emit(
        actor,
        None,
        HostDrainStarted { host: host.clone(), deadline: context.now() + within },
    );
    Ok(())
}

/// Attempts that have gone or are moving since they were chosen are passed over.
pub(super) fn move_attempts(
    context: &mut Context,
    actor: &Actor,
    ids: &[AttemptId],
) -> Result<(), Refusal> {
    if ids.len() > MAX_MOVES {
        return Err(invalid(format!("at most {MAX_MOVES} instances can be moved at once")));
    }
    for id in ids {
        let state = context.state();
        let attempt = state
            .attempt(*id)
            .filter(|it| it.is_staying() && !it.superseded && it.moving.is_none());
        if let Some(attempt) = attempt
            .filter(|it| state.job(&it.job).is_some_and(|job| job.spec().kind == JobKind::Service))
        {
            context.emit(actor, None, attempt.moved(Some(MoveStage::Requested)));
        }
    }
    Ok(())
}
