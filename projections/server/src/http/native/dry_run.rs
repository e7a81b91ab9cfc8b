//! Plans and what-ifs: what the real controllers decide on a fork of the state.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use axum::Json;
use orch_api::{
    AddedHosts, Difference, Forecast, MAX_ADDED_HOSTS, Moment, NewlyWaiting, Plan, PlanQuery,
    PlannedAction, PlannedChange, SubmitJob, WhatIf,
};
use orch_core::{
    Command, EvictionReason, HostInfo, HostState, JobEvicted, JobKey, JobScheduled, Name,
    QueueSpec, Refusal, RefusalKind, State,
};
use orch_projections::{Consequences, FieldChange, Preview, Supposition};

use crate::{
    http::{
        Shared,
        access::Identity,
        extract::{Answer, Body, Caller, Params},
        native::why,
        pools::on_a_fork,
    },
    runtime::prevalidation::screen,
};

const MAX_LISTED_CHANGES: usize = 5000;
const NOT_REACHED: &str = "its turn was not reached";

pub(crate) async fn plan(
    node: Shared,
    caller: Caller,
    identity: Identity,
    Params(query): Params<PlanQuery>,
    Body(submission): Body<SubmitJob>,
) -> Answer<Json<Plan>> {
    // As it would be submitted: held to the token's namespace, and unprivileged if the token is.
    let mut submit = caller.request(submission.into())?;
    on_a_fork(move || {
        screen(&node, &mut submit.command)?;
        let Command::SubmitJob { spec, .. } = &submit.command else {
            unreachable!("a permitted command keeps its kind")
        };
        let state = &node.committed().state;
        state.check_grants(&submit.actor, spec)?;
        let preview =
            Preview::of(state, &node.settings, state.time(), spec, submit.command.clone())?;
        let stops = preview.stops.into_iter().map(stop);
        let reaches = identity.job_filter();
        let is_shown = |change: &PlannedChange| {
            query.namespace.iter().all(|own| *own == change.namespace) && reaches(&change.job)
        };
        let (changes, totals) =
            listed(stops.chain(preview.starts.into_iter().map(start)), is_shown);
        Ok(Json(Plan {
            job: spec.key(),
            version: preview.version,
            next_version: preview.next_version,
            diff: preview.fields.into_iter().map(difference).collect(),
            kept: preview.kept,
            changes,
            totals,
            waiting: preview.waits.into_iter().map(|it| why::waiting(it, NOT_REACHED)).collect(),
            awaits_promotion: preview.awaits_promotion,
            complete: preview.is_complete,
        }))
    })
    .await
}

pub(crate) async fn what_if(node: Shared, Body(asked): Body<WhatIf>) -> Answer<Json<Forecast>> {
    on_a_fork(move || {
        let state = &node.fold_at(asked.at)?.state;
        let mut supposition = supposition(state, asked)?;
        supposition.lose.retain(|it| state.host(it).is_some_and(|it| it.state != HostState::Lost));
        let lost_hosts = supposition.lose.clone();
        let added_hosts = supposition.add.iter().map(|(name, _)| name.clone()).collect();
        let Consequences { starts, stops, lost, waits, is_complete } =
            Consequences::of(state, &node.settings, state.time(), supposition)?;
        let lost = lost.iter().map(|attempt| PlannedChange {
            message: Some("its host is lost".into()),
            ..change(
                PlannedAction::Stop,
                attempt.job.clone(),
                attempt.group.clone(),
                attempt.index,
                attempt.host.clone(),
            )
        });
        let (changes, totals) =
            listed(as_moves(lost.chain(stops.into_iter().map(stop)), starts), |_| true);
        let waiting = waits.into_iter().map(|(JobKey { namespace, name: job }, wait)| {
            NewlyWaiting { namespace, job, waiting: why::waiting(wait, NOT_REACHED) }
        });
        let (moment, waiting, complete) = (Moment::of(state), waiting.collect(), is_complete);
        Ok(Json(Forecast { moment, lost_hosts, added_hosts, changes, totals, waiting, complete }))
    })
    .await
}

/// Finds the hosts and queues that the changes name.
pub fn supposition(state: &State, asked: WhatIf) -> Result<Supposition, Refusal> {
    Ok(Supposition {
        lose: hosts_to_lose(state, &asked)?,
        add: asked.add_hosts.map_or(Ok(Vec::new()), |added| hosts_to_add(state, added))?,
        queues: asked
            .weights
            .into_iter()
            .map(|it| weighted(state, it))
            .collect::<Result<_, _>>()?,
        submit: asked.submit,
    })
}

pub(crate) fn difference(FieldChange { path, old, new, restarts }: FieldChange) -> Difference {
    Difference { path, old, new, restarts }
}

fn not_found(what: String) -> Refusal {
    Refusal::new(RefusalKind::NotFound, format!("there is no {what}"))
}

fn hosts_to_lose(state: &State, asked: &WhatIf) -> Result<Vec<Name>, Refusal> {
    let mut hosts = Vec::new();
    for name in &asked.lose_hosts {
        hosts.push(state.host(name).ok_or_else(|| not_found(format!("host named {name}")))?);
    }
    for (key, value) in &asked.lose_labels {
        let named_before = hosts.len();
        hosts.extend(state.listed_hosts().filter(|host| {
            host.marks.labels.get(key).or(host.info.labels.get(key)) == Some(value)
        }));
        if hosts.len() == named_before {
            return Err(not_found(format!("host with the label {key}={value}")));
        }
    }
    Ok(BTreeSet::from_iter(hosts.into_iter().map(|host| host.name.clone())).into_iter().collect())
}

fn hosts_to_add(state: &State, added: AddedHosts) -> Result<Vec<(Name, Arc<HostInfo>)>, Refusal> {
    let invalid = |message: String| Err(Refusal::new(RefusalKind::Invalid, message));
    if added.count > MAX_ADDED_HOSTS {
        return invalid(format!("at most {MAX_ADDED_HOSTS} hosts can be added"));
    }
    let mut info = match (&added.like, state.listed_hosts().next()) {
        (Some(name), _) => {
            let host = state.host(name).ok_or_else(|| not_found(format!("host named {name}")))?;
            let labels = host.info.labels.clone().into_iter().chain(host.marks.labels.clone());
            let (labels, taints) = (labels.collect(), host.taints().cloned().collect());
            HostInfo { labels, taints, ..HostInfo::clone(&host.info) }
        }
        (None, Some(first)) => HostInfo {
            labels: BTreeMap::new(),
            taints: BTreeSet::new(),
            ..HostInfo::clone(&first.info)
        },
        (None, None) if added.cpu_millis.and(added.memory_bytes).is_some() => HostInfo::default(),
        (None, None) => return invalid("there is no host to copy; give cpu and memory".into()),
    };
    info.understands = state.format();
    info.capacity.cpu_millis = added.cpu_millis.unwrap_or(info.capacity.cpu_millis);
    info.capacity.memory_bytes = added.memory_bytes.unwrap_or(info.capacity.memory_bytes);
    info.labels.extend(added.labels);
    let names = (1..).filter_map(|number| Name::new(&format!("new-{number}")).ok());
    let (unused, info) = (names.filter(|name| state.host(name).is_none()), Arc::new(info));
    Ok(unused.take(added.count as usize).map(|name| (name, info.clone())).collect())
}

fn weighted(state: &State, (name, weight): (Name, u32)) -> Result<(Name, QueueSpec), Refusal> {
    let spec = state.queue(&name).ok_or_else(|| not_found(format!("queue named {name}")))?;
    Ok((name, QueueSpec { weight, ..spec.clone() }))
}

fn change(
    action: PlannedAction,
    job: JobKey,
    group: Name,
    index: u32,
    host: Name,
) -> PlannedChange {
    let JobKey { namespace, name: job } = job;
    PlannedChange {
        action,
        namespace,
        job,
        group,
        index,
        host,
        from: None,
        reason: None,
        message: None,
    }
}

fn start(it: JobScheduled) -> PlannedChange {
    change(PlannedAction::Start, it.job, it.group, it.index, it.host)
}

fn stop(it: JobEvicted) -> PlannedChange {
    let action = match it.reason {
        EvictionReason::Preempted | EvictionReason::Reclaimed => PlannedAction::Preempt,
        _ => PlannedAction::Stop,
    };
    let stopped = change(action, it.job, it.group, it.index, it.host);
    PlannedChange { reason: Some(it.reason), message: it.message, ..stopped }
}

/// An instance that stops on one host and starts on another moves, unless it was preempted.
fn as_moves(
    stops: impl Iterator<Item = PlannedChange>,
    starts: Vec<JobScheduled>,
) -> impl Iterator<Item = PlannedChange> {
    let key =
        |it: &PlannedChange| (it.namespace.clone(), it.job.clone(), it.group.clone(), it.index);
    let mut starts: BTreeMap<_, _> =
        starts.into_iter().map(start).map(|it| (key(&it), it)).collect();
    let stops = stops.map(|stop| match starts.get(&key(&stop)).map(|start| start.host.clone()) {
        Some(host) if stop.action == PlannedAction::Stop && host != stop.host => {
            starts.remove(&key(&stop));
            PlannedChange {
                action: PlannedAction::Move,
                from: Some(stop.host.clone()),
                host,
                ..stop
            }
        }
        _ => stop,
    });
    stops.collect::<Vec<_>>().into_iter().chain(starts.into_values())
}

/// Those that the caller may not see are only counted.
fn listed(
    all: impl Iterator<Item = PlannedChange>,
    is_shown: impl Fn(&PlannedChange) -> bool,
) -> (Vec<PlannedChange>, BTreeMap<PlannedAction, usize>) {
    let (mut changes, mut totals) = (Vec::new(), BTreeMap::new());
    for change in all {
        *totals.entry(change.action).or_default() += 1;
        if changes.len() < MAX_LISTED_CHANGES && is_shown(&change) {
            changes.push(change);
        }
    }
    (changes, totals)
}
