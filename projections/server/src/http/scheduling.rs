//! Explanations, plans, queues and the marks on hosts.

use std::collections::BTreeMap;

use axum::Json;
use orch_client::api::{
    Accepted, ChangeQueue, Difference, JobDetail, MAX_EXPLAINED_INSTANCES, MarkHost, Plan,
    PlanQuery, PlannedAction, PlannedChange, Queue, SubmitJob, Why, WhyQuery,
};
use orch_core::{Command, EvictionReason, JobKey, Name, QueueSpec, Refusal, RefusalKind};
use orch_projections::{FieldChange, Preview, Survey};

use super::{
    Shared,
    extract::{Answer, Body, Caller, Named, Params, invalid},
    jobs, off_thread,
};
use crate::why;

const MAX_LISTED_CHANGES: usize = 5000;

pub(super) async fn why(
    node: Shared,
    Named(name): Named,
    Params(query): Params<WhyQuery>,
) -> Answer<Json<Why>> {
    if query.limit > MAX_EXPLAINED_INSTANCES {
        return Err(invalid(format!("limit can be at most {MAX_EXPLAINED_INSTANCES}")));
    }
    let key = JobKey { namespace: query.namespace.clone(), name };
    off_thread(move || {
        let state = &node.committed().state;
        let detail = match state.job(&key) {
            Some(job) => JobDetail::of_placed(state, job),
            None => jobs::retired(&node, &key)?,
        };
        if let Some(group) = query.group.as_ref().filter(|it| !detail.groups.contains_key(*it)) {
            let message = format!("job {key} has no group {group}");
            return Err(Refusal::new(RefusalKind::Invalid, message));
        }
        why::explain(&node.store, state, detail, &query).map(Json)
    })
    .await
}

pub(super) async fn plan(
    node: Shared,
    caller: Caller,
    Params(query): Params<PlanQuery>,
    Body(SubmitJob { spec, again, if_version }): Body<SubmitJob>,
) -> Answer<Json<Plan>> {
    // As it would be submitted: held to the token's namespace, and unprivileged if the token is.
    let submit = caller.request(Command::SubmitJob { spec, again, if_version })?;
    off_thread(move || {
        let Command::SubmitJob { spec, .. } = &submit.command else {
            unreachable!("a permitted command keeps its kind")
        };
        let (key, state) = (spec.key(), &node.committed().state);
        let preview =
            Preview::of(state, &node.settings, state.time(), spec.clone(), again, if_version)?;
        Ok(Json(shown(key, preview, query.namespace.as_ref())))
    })
    .await
}

fn shown(job: JobKey, preview: Preview, namespace: Option<&Name>) -> Plan {
    let change = |action, job: JobKey, group, index, host| PlannedChange {
        action,
        namespace: job.namespace,
        job: job.name,
        group,
        index,
        host,
        reason: None,
        message: None,
    };
    let stops = preview.stops.into_iter().map(|stop| {
        let action = match stop.reason {
            EvictionReason::Preempted | EvictionReason::Reclaimed => PlannedAction::Preempt,
            _ => PlannedAction::Stop,
        };
        let stopped = change(action, stop.job, stop.group, stop.index, stop.host);
        PlannedChange { reason: Some(stop.reason), message: stop.message, ..stopped }
    });
    let starts = preview.starts.into_iter();
    let starts = starts.map(|it| change(PlannedAction::Start, it.job, it.group, it.index, it.host));
    let (mut changes, mut totals) = (Vec::new(), BTreeMap::new());
    for change in stops.chain(starts) {
        *totals.entry(change.action).or_default() += 1;
        if changes.len() < MAX_LISTED_CHANGES && namespace.is_none_or(|it| *it == change.namespace)
        {
            changes.push(change);
        }
    }
    let difference =
        |FieldChange { path, old, new, restarts }| Difference { path, old, new, restarts };
    let waiting =
        preview.waits.into_iter().map(|wait| why::waiting(wait, "its turn was not reached"));
    Plan {
        job,
        version: preview.version,
        next_version: preview.next_version,
        diff: preview.fields.into_iter().map(difference).collect(),
        changes,
        totals,
        waiting: waiting.collect(),
        awaits_promotion: preview.awaits_promotion,
        complete: preview.is_complete,
    }
}

pub(super) async fn queues(node: Shared) -> Answer<Json<Vec<Queue>>> {
    off_thread(move || {
        let state = &node.committed().state;
        let survey = Survey::of(state);
        let queues = state.queues().map(|(name, spec)| {
            let share = survey.queue(&name);
            Queue {
                name,
                weight: spec.weight,
                cap: spec.cap.clone(),
                guarantee: spec.guarantee.clone(),
                reclaimable: spec.reclaimable,
                closed: spec.closed,
                used: share.used.amounts().collect(),
                waiting: share.waiting.amounts().collect(),
                deserved: share.deserved.amounts().collect(),
            }
        });
        Ok(Json(queues.collect()))
    })
    .await
}

pub(super) async fn change_queue(
    node: Shared,
    caller: Caller,
    Named(queue): Named,
    Body(change): Body<ChangeQueue>,
) -> Answer<Json<Accepted>> {
    let old = node.committed().state.queue(&queue).cloned();
    let old = old.or_else(|| change.create.then(QueueSpec::default)).ok_or_else(|| {
        Refusal::new(RefusalKind::NotFound, format!("there is no queue named {queue}"))
    })?;
    let spec = QueueSpec {
        weight: change.weight.unwrap_or(old.weight),
        cap: change.cap.unwrap_or(old.cap),
        guarantee: change.guarantee.unwrap_or(old.guarantee),
        reclaimable: change.reclaimable.unwrap_or(old.reclaimable),
        closed: change.closed.unwrap_or(old.closed),
    };
    caller.give(&node, Command::SetQueue { queue, spec: spec.into() }).await
}

pub(super) async fn delete_queue(
    node: Shared,
    caller: Caller,
    Named(queue): Named,
) -> Answer<Json<Accepted>> {
    caller.give(&node, Command::DeleteQueue { queue }).await
}

pub(super) async fn mark_host(
    node: Shared,
    caller: Caller,
    Named(host): Named,
    Body(MarkHost { add, remove_labels, remove_taints }): Body<MarkHost>,
) -> Answer<Json<Accepted>> {
    caller.give(&node, Command::MarkHost { host, add, remove_labels, remove_taints }).await
}
