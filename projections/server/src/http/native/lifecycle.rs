//! Orders to jobs, their versions, drains and rebalancing.

use std::sync::Arc;

use axum::Json;
use orch_api::{
    Accepted, DrainQuery, DrainStatus, HistoryQuery, JobHistory, JobQuery, Leaver, MAX_MOVES,
    MoveAttempts, PlannedMove, RebalancePlan, RebalanceQuery, StartDrain, SubmitJob, Version,
};
use orch_core::{
    Command, JobKey, JobOrder, Name, Refusal, RefusalKind, Request, RolloutState, State,
    spec::{JobKind, JobSpec},
    state::{Job, JobVersion},
};
use orch_projections::{FieldChange, Move, Rebalance};

use super::{dry_run::difference, lookup, why};
use crate::{
    http::{
        Shared,
        access::Identity,
        extract::{Answer, Body, Caller, Named, Params, invalid},
        off_thread,
        pools::on_a_fork,
    },
    runtime::node::Node,
    store::retired_records,
};

pub(crate) async fn order(
    node: Shared,
    caller: Caller,
    Named(name): Named,
    Params(JobQuery { namespace }): Params<JobQuery>,
    Body(order): Body<JobOrder>,
) -> Answer<Json<Accepted>> {
    let key = JobKey { namespace, name };
    let starts = order == JobOrder::Start;
    let retry = if let JobOrder::Retry(retry) = order { Some(retry) } else { None };
    let command = Command::OrderJob { job: key.clone(), order, unprivileged: false };
    match node.command(caller.request(command)?).await {
        Ok(outcome) => Ok(lookup::accepted(&node, &key, outcome)),
        Err(refusal) if refusal == Refusal::no_such_job(&key) && (starts || retry.is_some()) => {
            let spec = bring_back(&node, &caller, &key).await?;
            let Some(retry) = retry else {
                return super::jobs::submit_whole(node, caller, SubmitJob::new(spec, true)).await;
            };
            retired_records::restore(&node, vec![key.clone()]).await?;
            let command = Command::RetryRetiredJob { spec: retry.applied_to(&spec).into() };
            Ok(lookup::accepted(&node, &key, node.command(caller.request(command)?).await?))
        }
        Err(refusal) if refusal == Refusal::no_such_job(&key) => Err(absent(&node, &key).into()),
        Err(refusal) => Err(refusal.into()),
    }
}

/// A retired job's spec, from history. Its items are stored again.
async fn bring_back(node: &Arc<Node>, caller: &Caller, key: &JobKey) -> Answer<Arc<JobSpec>> {
    let (reader, asked) = (node.clone(), key.clone());
    let (spec, pages) = off_thread(move || {
        lookup::retired(&reader, &asked)?;
        let state = &lookup::last_seen(&reader, &asked, None)?.0.state;
        let spec = state.job(&asked).ok_or_else(|| Refusal::no_such_job(&asked))?.spec();
        let items = spec.groups.values().filter_map(|group| group.items.as_ref());
        let lists = items.filter_map(|items| state.item_list(&asked, items.list));
        Ok((spec.clone(), lists.flat_map(|list| list.pages().cloned()).collect::<Vec<_>>()))
    })
    .await?;
    for page in pages {
        let request = caller.request(Command::StoreItems { job: key.clone(), page })?;
        node.command(Request::new(request.actor, request.command)).await?;
    }
    Ok(spec)
}

/// Why a job is not in the live state.
fn absent(node: &Node, key: &JobKey) -> Refusal {
    match lookup::retired(node, key) {
        Ok(job) => {
            let phase = job.summary.phase;
            let message =
                format!("{key} has {phase} and is retired; `orch job start` runs it anew");
            Refusal::new(RefusalKind::Conflict, message)
        }
        Err(refusal) => refusal,
    }
}

pub(crate) async fn history(
    node: Shared,
    identity: Identity,
    Named(name): Named,
    Params(HistoryQuery { namespace, at }): Params<HistoryQuery>,
) -> Answer<Json<JobHistory>> {
    let key = JobKey { namespace, name };
    off_thread(move || {
        let state = &lookup::last_seen(&node, &key, at)?.0.state;
        let job = state.job(&key).ok_or_else(|| Refusal::no_such_job(&key))?;
        let mut shown = job.versions.clone();
        shown.iter_mut().for_each(|version| identity.conceal(&mut version.spec));
        let versions = shown.iter().enumerate().rev();
        let submissions = why::logged(&node.store, shown.iter().map(|version| version.seq))?;
        let versions = versions.map(|(at, it)| Version {
            actor: submissions.get(&it.seq).map(|event| event.actor.as_str().into()),
            ..version(state, job, it, &shown[..at])
        });
        Ok(Json(JobHistory { versions: versions.collect(), job: key }))
    })
    .await
}

/// Between two versions as the caller sees them. A value that is hidden in both may have changed too.
fn changes(job: &Job, before: &JobVersion, own: &JobVersion) -> Vec<FieldChange> {
    let mut changes = FieldChange::between(&before.spec, &own.spec);
    let Some((old, new)) = job.version(before.number).zip(job.version(own.number)) else {
        return changes;
    };
    if old.spec != before.spec || new.spec != own.spec {
        let shown = serde_json::json!(own.spec);
        for change in FieldChange::between(&old.spec, &new.spec) {
            let value = change.path.iter().try_fold(&shown, |value, key| value.get(key));
            if let Some(value) = value.filter(|_| changes.iter().all(|it| it.path != change.path)) {
                changes.push(FieldChange { old: value.clone(), new: value.clone(), ..change });
            }
        }
    }
    changes
}

fn version(state: &State, job: &Job, own: &JobVersion, earlier: &[JobVersion]) -> Version {
    let rollout = own.rollout_state().map(|state| {
        let was_taken_over = state.is_under_way() && own.number != job.current().number;
        if was_taken_over { RolloutState::Cancelled } else { state }
    });
    let failed = own.rollout.as_ref().filter(|rollout| rollout.state == RolloutState::Failed);
    let changes = earlier.last().map(|before| changes(job, before, own));
    let attempts = state.attempts_of_job(job);
    Version {
        version: own.number,
        seq: own.seq,
        time: own.time,
        actor: None,
        spec_hash: own.spec_hash,
        spec: own.spec.clone(),
        same_as: earlier.iter().rfind(|it| it.spec_hash == own.spec_hash).map(|it| it.number),
        rollout,
        message: failed.and_then(|rollout| rollout.message.clone()),
        instances: attempts.filter(|it| it.is_live() && it.version == own.number).count(),
        diff: changes.into_iter().flatten().map(difference).collect(),
    }
}

pub(crate) async fn drain(
    node: Shared,
    caller: Caller,
    Named(host): Named,
    Body(StartDrain { deadline_ms }): Body<StartDrain>,
) -> Answer<Json<Accepted>> {
    caller.give(&node, Command::DrainHost { host, within: deadline_ms }).await
}

pub(crate) async fn drain_status(
    node: Shared,
    Named(name): Named,
    Params(query): Params<DrainQuery>,
) -> Answer<Json<DrainStatus>> {
    off_thread(move || {
        let state = &node.committed().state;
        let host = state.host(&name).filter(|host| !host.removed);
        let host = host.ok_or_else(|| Refusal::no_such_host(&name))?;
        Ok(Json(DrainStatus::of(state, host, query.namespace.as_ref())))
    })
    .await
}

pub(crate) async fn plan_rebalance(
    node: Shared,
    Params(RebalanceQuery { namespace, job, limit }): Params<RebalanceQuery>,
) -> Answer<Json<RebalancePlan>> {
    if limit > MAX_MOVES {
        return Err(invalid(format!("limit can be at most {MAX_MOVES}")));
    }
    let only =
        job.map(|name| JobKey { namespace: namespace.clone().unwrap_or(Name::DEFAULT), name });
    on_a_fork(move || {
        let state = &node.committed().state;
        if let Some(key) = &only {
            let kind = state.job(key).ok_or_else(|| absent(&node, key))?.spec().kind;
            if kind != JobKind::Service {
                let message = format!("{key} is a {kind} job, and only services are rebalanced");
                return Err(Refusal::new(RefusalKind::Invalid, message));
            }
        }
        let is_chosen = |key: &JobKey| {
            only.as_ref().is_none_or(|only| only == key)
                && namespace.as_ref().is_none_or(|only| *only == key.namespace)
        };
        let moving = state.attempts().map(AsRef::as_ref);
        let moving = moving.filter(|it| it.moving.is_some() && it.is_live() && is_chosen(&it.job));
        let found = Rebalance::of(state, &node.settings, is_chosen, limit);
        Ok(Json(RebalancePlan {
            moves: found.moves.into_iter().map(planned).collect(),
            complete: found.is_complete,
            under_way: Leaver::first_of(state, moving),
        }))
    })
    .await
}

fn planned(Move { attempt, to }: Move) -> PlannedMove {
    let JobKey { namespace, name: job } = attempt.job.clone();
    let (group, index, from) = (attempt.group.clone(), attempt.index, attempt.host.clone());
    PlannedMove { namespace, job, group, index, attempt: attempt.id, from, to }
}

pub(crate) async fn move_attempts(
    node: Shared,
    caller: Caller,
    Body(MoveAttempts { attempts }): Body<MoveAttempts>,
) -> Answer<Json<Accepted>> {
    caller.give(&node, Command::MoveAttempts { attempts }).await
}
