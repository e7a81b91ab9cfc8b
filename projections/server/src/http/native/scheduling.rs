//! Explanations, queues and the marks on hosts.

use axum::Json;
use orch_api::{
    Accepted, AtQuery, ChangeQueue, EventWhy, EventWhyQuery, JobDetail, MAX_EFFECTS,
    MAX_EXPLAINED_INSTANCES, MarkHost, Queue, QueueList, Why, WhyQuery,
};
use orch_core::{Command, JobKey, QueueSpec, Refusal, RefusalKind};

use super::lookup;
use crate::http::{
    Shared,
    access::Identity,
    extract::{Answer, Body, Caller, Named, Params, invalid},
    native::why,
    off_thread,
    paging::Paging,
};

pub(crate) async fn why(
    node: Shared,
    identity: Identity,
    Named(name): Named,
    Params(query): Params<WhyQuery>,
) -> Answer<Json<Why>> {
    if query.limit > MAX_EXPLAINED_INSTANCES {
        return Err(invalid(format!("limit can be at most {MAX_EXPLAINED_INSTANCES}")));
    }
    let key = JobKey { namespace: query.namespace.clone(), name };
    off_thread(move || {
        let (fold, purged) = lookup::last_seen(&node, &key, query.at)?;
        let state = &fold.state;
        let job = state.job(&key).ok_or_else(|| Refusal::no_such_job(&key))?;
        let detail = JobDetail::of_placed(state, job);
        if let Some(group) = query.group.as_ref().filter(|it| !detail.groups.contains_key(*it)) {
            let message = format!("job {key} has no group {group}");
            return Err(Refusal::new(RefusalKind::Invalid, message));
        }
        let sees = identity.sight(identity.namespace().cloned());
        why::explain(&node, (state, job), &sees, detail, purged, &query).map(Json)
    })
    .await
}

pub(crate) async fn why_event(
    node: Shared,
    identity: Identity,
    Params(EventWhyQuery { event, namespace, limit }): Params<EventWhyQuery>,
) -> Answer<Json<EventWhy>> {
    let limit = limit.unwrap_or(100);
    if limit > MAX_EFFECTS {
        return Err(invalid(format!("limit can be at most {MAX_EFFECTS}")));
    }
    off_thread(move || {
        let sees_cluster = identity.namespace().is_none() && !identity.is_held_to_jobs();
        let (state, sees) = (&node.committed().state, identity.sight(namespace));
        why::explain_event(&node.store, state, (&sees, sees_cluster), event, limit).map(Json)
    })
    .await
}

pub(crate) async fn queues(
    node: Shared,
    paging: Paging,
    Params(AtQuery { at }): Params<AtQuery>,
) -> Answer<Json<QueueList>> {
    off_thread(move || {
        let state = &node.fold_at(at)?.state;
        let queues = node.views.explainer(state, at, |explainer| {
            Vec::from_iter(state.queues().map(|(name, spec)| (explainer.queue(&name), name, spec)))
        });
        let page = paging.page(queues, |(share, name, spec)| Queue {
            name,
            weight: spec.weight,
            cap: spec.cap.clone(),
            guarantee: spec.guarantee.clone(),
            reclaimable: spec.reclaimable,
            min_runtime_ms: spec.min_runtime_ms,
            half_life_ms: spec.half_life_ms,
            closed: spec.closed,
            used: share.used.amounts().collect(),
            waiting: share.waiting.amounts().collect(),
            deserved: share.deserved.amounts().collect(),
        });
        Ok(Json(QueueList { queues: page.items, total: page.total }))
    })
    .await
}

pub(crate) async fn change_queue(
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
        min_runtime_ms: change.min_runtime_ms.unwrap_or(old.min_runtime_ms),
        half_life_ms: change.half_life_ms.unwrap_or(old.half_life_ms),
        closed: change.closed.unwrap_or(old.closed),
    };
    caller.give(&node, Command::SetQueue { queue, spec: spec.into() }).await
}

pub(crate) async fn delete_queue(
    node: Shared,
    caller: Caller,
    Named(queue): Named,
) -> Answer<Json<Accepted>> {
    caller.give(&node, Command::DeleteQueue { queue }).await
}

pub(crate) async fn mark_host(
    node: Shared,
    caller: Caller,
    Named(host): Named,
    Body(MarkHost { add, remove_labels, remove_taints }): Body<MarkHost>,
) -> Answer<Json<Accepted>> {
    caller.give(&node, Command::MarkHost { host, add, remove_labels, remove_taints }).await
}
