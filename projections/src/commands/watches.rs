use std::sync::Arc;

use orch_core::{
    Actor, EventFilter, Fact, GroupRecord, InstanceState, JobKey, JobPhase, Match, Millis, Refusal,
    RefusalKind, Seq, State, WatchAction, WatchAdded, WatchKey, WatchRemoved, WatchSpec,
    model::limits::{MAX_DURATION_MS, MAX_URL_BYTES, MAX_WATCH_BACKLOG, MAX_WATCHES, has_room},
    spec::Origin,
};

use super::{conflict, invalid};
use crate::{controllers::watches, engine::context::Context};

pub(super) fn add(
    context: &mut Context,
    actor: &Actor,
    key: &WatchKey,
    spec: &Arc<WatchSpec>,
) -> Result<(), Refusal> {
    let state = context.state();
    check_filter(&spec.filter).and_then(|()| check_timing(spec)).map_err(invalid)?;
    for action in spec.on_match.iter().chain(&spec.on_expiry) {
        check_action(state, key, action)?;
    }
    if state.watches().named(key).is_some() {
        return Err(conflict(format!("there is a watch named {key}; remove it first")));
    }
    let own = state.watches().all().filter(|it| it.key.namespace == key.namespace).map(|_| 1);
    if !has_room(state.watches().all().len() as u64, MAX_WATCHES as u64, own) {
        return Err(conflict(format!("there can be at most {MAX_WATCHES} watches")));
    }
    let added = WatchAdded {
        watch: key.clone(),
        spec: spec.clone(),
        backlog: MAX_WATCH_BACKLOG,
        // A match counts from its record's time too, and must not bring the deadline nearer.
        deadline: spec.within_ms.map(|within| context.record_time() + within),
        already: already_so(state, spec),
    };
    context.emit(actor, None, added);
    Ok(())
}

pub(super) fn remove(
    context: &mut Context,
    actor: &Actor,
    key: &WatchKey,
    even_a_webhook: bool,
) -> Result<(), Refusal> {
    let missing = || Refusal::new(RefusalKind::NotFound, format!("there is no watch named {key}"));
    let watch = context.state().watches().named(key).ok_or_else(missing)?;
    if watch.spec.has_webhook() && !even_a_webhook {
        let message = format!("{key} has a webhook, so only an admin may remove it");
        return Err(Refusal::new(RefusalKind::Forbidden, message));
    }
    let id = watch.id;
    context.emit(actor, Some(id), WatchRemoved { watch: key.clone(), id });
    Ok(())
}

/// A report that is late or repeated changes nothing.
pub(super) fn report_delivery(
    context: &mut Context,
    id: Seq,
    event: Seq,
    failure: &Option<String>,
) -> Result<(), Refusal> {
    if let Some(watch) = context.state().watches().get(id).cloned()
        && let Some((matched, WatchAction::Webhook { .. })) = watch.next_action()
        && matched.seq == event
    {
        watches::handled(context, id, event, failure.clone());
    }
    Ok(())
}

fn check_filter(filter: &EventFilter) -> Result<(), String> {
    let watchable = || Fact::KINDS.iter().copied().filter(|kind| !Fact::is_kind_of_watch(kind));
    if let Some(kind) = filter.kinds.iter().find(|kind| watchable().all(|it| *it != ***kind)) {
        let known = watchable().collect::<Vec<_>>().join(", ");
        return Err(format!(
            "{kind} is not a kind of event that can be watched; there are {known}"
        ));
    }
    let admits = |kind: &str| filter.kinds.is_empty() || filter.kinds.contains(kind);
    let has_phases = ["job_phase_changed", "job_stop_requested", "job_stopped"].map(admits);
    let of_no_job = filter.kinds.iter().find(|kind| !kind.starts_with("job_"));
    let problem = if filter.job.is_some() && filter.namespace.is_none() {
        "a filter on a job needs the job's namespace"
    } else if filter.phase.is_some() && (filter.state.is_some() || filter.host.is_some()) {
        "no event has both a job's phase and an attempt's state or host"
    } else if filter.state.is_some() && !admits("job_state_updated") {
        "only job_state_updated has a state"
    } else if filter.phase.is_some() && !has_phases.contains(&true) {
        "only job_phase_changed, job_stop_requested and job_stopped have a phase"
    } else if let Some(kind) = of_no_job.filter(|_| filter.namespace.is_some()) {
        return Err(format!("{kind} is about no job, so a filter on a namespace never matches it"));
    } else {
        return Ok(());
    };
    Err(problem.into())
}

fn check_timing(spec: &WatchSpec) -> Result<(), String> {
    match spec.within_ms {
        _ if spec.on_match.is_none() && spec.on_expiry.is_none() => {
            Err("a watch needs a webhook to call or a job to dispatch".into())
        }
        None if spec.on_expiry.is_some() => Err("an action on expiry needs a deadline".into()),
        Some(within) if !(1..=MAX_DURATION_MS).contains(&within.0) => {
            Err(format!("a deadline goes from 1ms to {}", Millis(MAX_DURATION_MS)))
        }
        _ => Ok(()),
    }
}

fn check_action(state: &State, key: &WatchKey, action: &WatchAction) -> Result<(), Refusal> {
    match action {
        WatchAction::Webhook { shown, sealed }
            if shown.len() + sealed.0.len() > 3 * MAX_URL_BYTES =>
        {
            Err(invalid(format!("a URL can have at most {MAX_URL_BYTES} bytes")))
        }
        WatchAction::Webhook { .. } => Ok(()),
        WatchAction::Dispatch { job, input } => {
            let target = JobKey { namespace: key.namespace.clone(), name: job.clone() };
            let spec = state.job(&target).ok_or_else(|| Refusal::no_such_job(&target))?.spec();
            let cannot = |why: &str| invalid(format!("{target} cannot be dispatched: {why}"));
            if !spec.is_template() {
                return Err(cannot("it has no `parameters` and no `schedule`"));
            }
            let sample = Match { seq: 0, job: None, host: None, watches: Vec::new() };
            let input = watches::input_for(spec, input, key, &sample);
            let origin = Origin { template: job.clone(), request: 0, input, watches: Vec::new() };
            spec.child(job.clone(), origin).map(drop).map_err(|why| cannot(&why))
        }
    }
}

/// A watch is added after the job that it is about, which may have got there first. A deadline
/// must not expire for that.
fn already_so(state: &State, spec: &WatchSpec) -> Option<Match> {
    let filter = &spec.filter;
    let key = JobKey { namespace: filter.namespace.clone()?, name: filter.job.clone()? };
    let job = state.job(&key).filter(|job| !job.spec().is_template());
    let record = state.retired().get(&key);
    let (phase, phase_seq) =
        job.map(|it| (it.phase, it.phase_seq)).or(record.map(|it| (it.phase, it.phase_seq)))?;
    let had_state = |group: &GroupRecord| match filter.state {
        Some(InstanceState::Succeeded) => filter.host.is_none() && group.succeeded > 0,
        Some(InstanceState::Failed) => filter.host.is_none() && group.failed > 0,
        _ => false,
    };
    let (seq, host) = if spec.every || spec.within_ms.is_none() {
        return None;
    } else if filter.phase == Some(phase)
        || record.is_some_and(|it| it.groups.iter().any(had_state))
    {
        (phase_seq, None)
    } else {
        // An attempt that a restart or an update has overtaken says nothing of the present run.
        let (job, wanted) = (job.filter(|_| phase != JobPhase::Restarting)?, filter.state?);
        let attempt = state.attempts_of_job(job).filter(|it| job.counts(it)).find(|attempt| {
            attempt.status.state == wanted && filter.host.iter().all(|host| *host == attempt.host)
        })?;
        (attempt.updated_seq, Some(attempt.host.clone()))
    };
    Some(Match { seq, job: Some(key.name), host, watches: Vec::new() })
}
