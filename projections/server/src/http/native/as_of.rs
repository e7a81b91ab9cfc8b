//! The difference between two moments.

use std::collections::BTreeMap;

use axum::Json;
use orch_api::{
    Changed, Diff, DiffQuery, HostStanding, HostSummary, InstanceKey, InstanceStanding,
    JobStanding, Moment, Named, QueueStanding,
};
use orch_core::{JobKey, Refusal, RefusalKind, State};
use orch_record::Fold;

use crate::http::{
    Shared,
    extract::{Answer, Params},
    paging::Paging,
    pools::on_a_fork,
};

const MAX_LISTED_INSTANCES: usize = 5000;

pub(crate) async fn diff(
    node: Shared,
    paging: Paging,
    Params(query): Params<DiffQuery>,
) -> Answer<Json<Diff>> {
    let paging = paging.at_most(MAX_LISTED_INSTANCES)?;
    on_a_fork(move || {
        let (from, to) = (node.fold_at(Some(query.from))?, node.fold_at(query.to)?);
        let states = [&from.state, &to.state];
        let is_asked = |job: &JobKey| {
            query.namespace.as_ref().is_none_or(|only| job.namespace == *only)
                && query.job.as_ref().is_none_or(|only| job.name == *only)
        };
        if let Some(job) = &query.job
            && !states.iter().flat_map(|state| state.jobs()).any(|job| is_asked(&job.key))
        {
            let within = query.namespace.as_ref().map(|it| format!(" in the namespace {it}"));
            let [from, to] = states.map(|state| state.last_seq().unwrap_or(0));
            let message = format!(
                "there was no job named {job}{} at seq {from} or at seq {to}",
                within.unwrap_or_default()
            );
            return Err(Refusal::new(RefusalKind::NotFound, message));
        }
        let moment = |fold: &Fold| Moment {
            time: node.store.date_of(&fold.head),
            ..Moment::of(&fold.state)
        };
        let instances =
            paging.page(changed(states.map(|state| instances(state, is_asked))), |it| it);
        Ok(Json(Diff {
            from: moment(&from),
            to: moment(&to),
            jobs: changed(states.map(|state| jobs(state, is_asked))),
            instances: instances.items,
            total_instances: instances.total,
            hosts: changed(states.map(hosts)),
            queues: changed(states.map(queues)),
        }))
    })
    .await
}

fn changed<K: Ord, V: PartialEq>([before, mut after]: [BTreeMap<K, V>; 2]) -> Vec<Changed<K, V>> {
    let mut changes = Vec::new();
    for (key, before) in before {
        let (before, after) = (Some(before), after.remove(&key));
        changes.extend((before != after).then_some(Changed { key, before, after }));
    }
    changes.extend(after.into_iter().map(|(key, new)| Changed {
        key,
        before: None,
        after: Some(new),
    }));
    changes.sort_by(|a, b| a.key.cmp(&b.key));
    changes
}

fn jobs(state: &State, is_asked: impl Fn(&JobKey) -> bool) -> BTreeMap<JobKey, JobStanding> {
    let asked = state.jobs().filter(|job| is_asked(&job.key));
    asked
        .map(|job| {
            (job.key.clone(), JobStanding { phase: job.phase, version: job.current().number })
        })
        .collect()
}

fn instances(
    state: &State,
    is_asked: impl Fn(&JobKey) -> bool,
) -> BTreeMap<InstanceKey, InstanceStanding> {
    let latest = state.attempts().filter(|attempt| !attempt.superseded && is_asked(&attempt.job));
    let entries = latest.map(|attempt| {
        let JobKey { namespace, name: job } = attempt.job.clone();
        let key =
            InstanceKey { namespace, job, group: attempt.group.clone(), index: attempt.index };
        let (host, state) = (attempt.host.clone(), attempt.status.state);
        (key, InstanceStanding { attempt: attempt.id, host, state, restarts: attempt.restarts() })
    });
    entries.collect()
}

fn hosts(state: &State) -> BTreeMap<Named, HostStanding> {
    let entries = state.listed_hosts().map(|host| {
        let HostSummary { name, state, labels, taints, .. } = HostSummary::of(host);
        (Named { name }, HostStanding { state, labels, taints })
    });
    entries.collect()
}

fn queues(state: &State) -> BTreeMap<Named, QueueStanding> {
    let entries = state.queues().map(|(name, spec)| {
        let (cap, guarantee) = (spec.cap.clone(), spec.guarantee.clone());
        (Named { name }, QueueStanding { weight: spec.weight, cap, guarantee, closed: spec.closed })
    });
    entries.collect()
}
