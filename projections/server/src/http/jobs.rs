use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    http::header,
    response::{IntoResponse, Response},
};
use orch_client::api::{
    Accepted, DetailQuery, ENDED_HEADER, JobDetail, JobSummary, MAX_PAGE_INSTANCES, OFFSET_HEADER,
    OutputQuery, Position, StopQuery, SubmitJob,
};
use orch_core::{
    Command, JobKey, Millis, Name, Outcome, Refusal, RefusalKind, Seq, link::OutputRead,
};
use orch_log::Fold;
use tokio::time::{Instant, sleep};

use super::{
    Shared,
    extract::{Answer, Body, Caller, Named, Params},
    off_thread,
};
use crate::node::{Node, storage};

const MAX_OUTPUT_WAIT: Millis = Millis::seconds(30);
/// How long the log gets to resume once its reserve is released.
const RESERVE_PATIENCE: Duration = Duration::from_secs(5);
const RESERVE_RETRY_DELAY: Duration = Duration::from_millis(50);

pub(super) async fn submit(
    node: Shared,
    caller: Caller,
    Body(body): Body<SubmitJob>,
) -> Answer<Json<Accepted>> {
    let key = body.spec.key();
    let outcome = node
        .command(caller.request(Command::SubmitJob {
            spec: body.spec,
            again: body.again,
            if_version: body.if_version,
        })?)
        .await?;
    Ok(accepted(&node, &key, outcome))
}

pub(super) async fn stop(
    node: Shared,
    caller: Caller,
    Named(name): Named,
    Params(query): Params<StopQuery>,
) -> Answer<Json<Accepted>> {
    let job = JobKey { namespace: query.namespace, name };
    let stop = Command::StopJob { job: job.clone(), purge: query.purge };
    let outcome = match even_on_a_full_disk(&node, caller.request(stop)?).await {
        Err(refusal) if refusal.kind == RefusalKind::NotFound => {
            retired(&node, &job)?;
            if query.purge {
                node.command(caller.request(Command::PurgeRetiredJob { job: job.clone() })?).await?
            } else {
                Outcome { seq: None }
            }
        }
        outcome => outcome?,
    };
    Ok(accepted(&node, &job, outcome))
}

/// Spends the log's reserve on a stop, since the job may be what fills the disk.
async fn even_on_a_full_disk(node: &Node, stop: orch_core::Request) -> Result<Outcome, Refusal> {
    let mut deadline = None;
    loop {
        let refusal = match node.command(stop.clone()).await {
            Err(refusal) if refusal.kind == RefusalKind::Storage => refusal,
            settled => return settled,
        };
        if deadline.is_none() && node.store.release_reserve() {
            deadline = Some(Instant::now() + RESERVE_PATIENCE);
        }
        if deadline.is_none_or(|deadline| Instant::now() > deadline) {
            let way_out = "`orch status JOB` shows the PID of a task, for you to kill on its host";
            return Err(Refusal::new(refusal.kind, format!("{refusal}; {way_out}")));
        }
        sleep(RESERVE_RETRY_DELAY).await;
    }
}

fn accepted(node: &Node, key: &JobKey, outcome: Outcome) -> Json<Accepted> {
    Json(Accepted { seq: outcome.seq, job: summary(node, key).ok() })
}

pub(super) fn summary(node: &Node, key: &JobKey) -> Result<JobSummary, Refusal> {
    match node.committed().state.job(key) {
        Some(job) => Ok(JobSummary::of(job)),
        None => Ok(retired(node, key)?.summary),
    }
}

pub(super) fn retired(node: &Node, key: &JobKey) -> Result<JobDetail, Refusal> {
    node.upkeep.history.find(key).map_err(storage)?.ok_or_else(|| Refusal::no_such_job(key))
}

/// The state at a position, or else the last that has the job, with the event that purged it.
pub(super) fn last_seen(
    node: &Node,
    key: &JobKey,
    at: Option<Position>,
) -> Result<(Arc<Fold>, Option<Seq>), Refusal> {
    let fold = node.fold_at(at)?;
    if at.is_some() || fold.state.job(key).is_some() {
        return Ok((fold, None));
    }
    let departed = node.upkeep.history.departed(key).map_err(storage)?;
    let departed = departed.ok_or_else(|| Refusal::no_such_job(key))?;
    Ok((node.fold_at(Some(Position::Seq(departed.left - 1)))?, departed.purged))
}

pub(super) async fn detail(
    node: Shared,
    Named(name): Named,
    Params(query): Params<DetailQuery>,
) -> Answer<Response> {
    if query.limit > MAX_PAGE_INSTANCES {
        return Err(super::extract::invalid(format!("limit can be at most {MAX_PAGE_INSTANCES}")));
    }
    let key = JobKey { namespace: query.namespace.clone(), name };
    let (asker, wants_usage) = (node.clone(), query.usage && query.at.is_none());
    let mut detail = off_thread(move || {
        let state = &node.fold_at(query.at)?.state;
        let detail = match state.job(&key) {
            Some(job) => {
                let mut detail = JobDetail::of(state, job, &query);
                // A follower asks after every change, and has no use for it.
                if query.changed_from.is_none() && query.attempt.is_none() {
                    crate::why::freshen(&mut detail, state, job);
                }
                detail
            }
            None if query.at.is_some() => {
                let message =
                    format!("there was no job named {key} at seq {}", state.next_seq() - 1);
                return Err(Refusal::new(RefusalKind::NotFound, message));
            }
            None => retired(&node, &key)?.page(&query),
        };
        Ok(detail)
    })
    .await?;
    if wants_usage {
        super::tasks::add_usage(&asker, &mut detail).await;
    }
    off_thread(move || Ok(Json(detail).into_response())).await
}

pub(super) async fn output(
    node: Shared,
    Named(name): Named,
    Params(query): Params<OutputQuery>,
) -> Answer<Response> {
    let key = JobKey { namespace: query.namespace.clone(), name };
    let (host, task) = locate(&node, &key, query.attempt, &query.task)?;
    let wait = query.wait_ms.min(MAX_OUTPUT_WAIT);
    let read = OutputRead {
        attempt: query.attempt,
        task,
        stream: query.stream,
        offset: query.offset,
        wait,
    };
    let chunk = node.read_output(&host, read).await?;
    let place =
        [(OFFSET_HEADER, chunk.offset.to_string()), (ENDED_HEADER, chunk.ended.to_string())];
    // Without `nosniff`, a browser could take a task's output for a page.
    let kind = [
        (header::CONTENT_TYPE, "application/octet-stream"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    Ok((place, kind, chunk.bytes).into_response())
}

/// The attempt's host, and the task's position in its group.
pub(super) fn locate(
    node: &Node,
    key: &JobKey,
    id: orch_core::AttemptId,
    name: &Name,
) -> Result<(Name, u32), Refusal> {
    let state = &node.committed().state;
    let found = match state.job(key) {
        Some(job) => state.attempt(id).filter(|attempt| attempt.job == *key).and_then(|attempt| {
            let tasks = &job.version(attempt.version)?.spec.groups.get(&attempt.group)?.tasks;
            Some((attempt.host.clone(), tasks.keys().position(|task| *task == *name)?))
        }),
        None => {
            let mut instances = retired(node, key)?.instances.into_iter();
            instances.find(|instance| instance.attempt == Some(id)).and_then(|instance| {
                Some((instance.host?, instance.tasks.iter().position(|task| task.name == *name)?))
            })
        }
    };
    let missing = || format!("job {key} has no attempt {id} with a task {name}");
    found
        .map(|(host, task)| (host, task as u32))
        .ok_or_else(|| Refusal::new(RefusalKind::NotFound, missing()))
}
