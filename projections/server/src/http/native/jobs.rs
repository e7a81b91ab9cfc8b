//! Submitting, stopping and showing a job.

use std::time::Duration;

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use orch_api::{
    Accepted, DetailQuery, JobDetail, JobQuery, MAX_PAGE_INSTANCES, StopQuery, SubmitJob,
};
use orch_core::{
    Command, JobKey, Outcome, Refusal, RefusalKind, Request, model::limits::MAX_RULES,
    protocol::subscription::Plaintext, spec::ItemPage,
};
use tokio::time::{Instant, sleep};

use super::{
    lookup::{accepted, retired},
    secrets, tasks,
};
use crate::{
    http::{
        Shared,
        access::Identity,
        extract::{Answer, Body, Caller, Named, Params, invalid},
        native::why,
        off_thread,
    },
    runtime::{node::Node, prevalidation::screen},
    store::retired_records,
};

/// How long the log gets to resume once its reserve is released.
const RESERVE_PATIENCE: Duration = Duration::from_secs(5);
const RESERVE_RETRY_DELAY: Duration = Duration::from_millis(50);

pub(crate) async fn submit(
    node: Shared,
    caller: Caller,
    mut submission: SubmitJob,
) -> Answer<Json<Accepted>> {
    // A spec that was read from here and then changed is no longer what its source says.
    if submission.spec.source.is_some() {
        let (fold, spec) = (node.committed(), &mut submission.spec);
        let mut kept = fold.state.job(&spec.key()).into_iter().flat_map(|job| &job.versions);
        if kept.all(|version| version.spec != *spec) {
            std::sync::Arc::make_mut(spec).source = None;
        }
    }
    submit_whole(node, caller, submission).await
}

/// For a spec whose source, if it has one, is known to be its own.
pub(crate) async fn submit_whole(
    node: Shared,
    caller: Caller,
    submission: SubmitJob,
) -> Answer<Json<Accepted>> {
    let (key, named) = (submission.spec.key(), submission.spec.life.depends_on.clone());
    let (mut request, screener) = (caller.request(submission.into())?, node.clone());
    let (mut request, credentials) = off_thread(move || {
        screen(&screener, &mut request.command).map(|credentials| (request, credentials))
    })
    .await?;
    if let Command::SubmitJob { screened, .. } = &mut request.command {
        *screened = true;
    }
    if retired_records::is_done_already(&node, &request.command)? {
        return Ok(accepted(&node, &key, Outcome { seq: None }));
    }
    let dependencies = || named.iter().take(MAX_RULES).map(|name| key.sibling(name));
    retired_records::restore(&node, dependencies().chain([key.clone()]).collect()).await?;
    let outcome = match node.command(request.clone()).await {
        Err(refusal) if refusal == Refusal::lacks_credentials() => {
            for (name, value) in credentials {
                let set = |new| Ok(Request::new(request.actor.clone(), Command::SetSecret(new)));
                secrets::store(&node, (&key.namespace, &name), &Plaintext(value.into()), set)
                    .await?;
            }
            node.command(request).await?
        }
        outcome => outcome?,
    };
    // A template's run may have retired meanwhile.
    let _ = retired_records::restore(&node, dependencies().collect()).await;
    Ok(accepted(&node, &key, outcome))
}

pub(crate) async fn store_items(
    node: Shared,
    caller: Caller,
    Named(name): Named,
    Params(JobQuery { namespace }): Params<JobQuery>,
    Body(page): Body<ItemPage>,
) -> Answer<Json<Accepted>> {
    caller.give(&node, Command::StoreItems { job: JobKey { namespace, name }, page }).await
}

pub(crate) async fn stop(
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

/// Spends the log's reserve on a command, since what it ends may be what fills the disk.
pub(crate) async fn even_on_a_full_disk(node: &Node, stop: Request) -> Result<Outcome, Refusal> {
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

pub(crate) async fn detail(
    node: Shared,
    identity: Identity,
    Named(name): Named,
    Params(query): Params<DetailQuery>,
) -> Answer<Response> {
    if query.limit > MAX_PAGE_INSTANCES {
        return Err(invalid(format!("limit can be at most {MAX_PAGE_INSTANCES}")));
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
                    why::freshen(&node, &mut detail, (state, query.at), job);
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
    if !identity.sees_env() {
        let examples = detail.failures.iter_mut().flat_map(|alike| &mut alike.examples);
        detail.instances.iter_mut().chain(examples).for_each(|instance| instance.item = None);
    }
    if wants_usage {
        tasks::add_usage(&asker, &mut detail).await;
    }
    off_thread(move || Ok(Json(detail).into_response())).await
}
