//! What only a task's host knows.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use axum::{
    Json,
    http::header,
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use orch_api::{
    AttemptsQuery, ENDED_HEADER, IN_DOUBT_HEADER, JobDetail, LOST_HEADER, OFFSET_HEADER,
    OutputOffset, OutputQuery, OutputStartQuery,
};
use orch_core::{
    AttemptId, Fact, InstanceState, JobKey, Millis, Name, Refusal, RefusalKind,
    protocol::{
        query::{OutputStart, Question, Reply},
        session::OutputRead,
    },
};
use tokio::time::sleep;

use super::{attempts, lookup};
use crate::{
    http::{
        Shared,
        extract::{Answer, Named, Params},
        off_thread,
    },
    runtime::{
        node::Node,
        refusals::{storage, unavailable},
    },
};

const MAX_OUTPUT_WAIT: Millis = Millis::seconds(30);
/// Hosts that take longer are left out, so that a status comes whatever has become of them.
const USAGE_PATIENCE: Duration = Duration::from_secs(5);
const HOSTS_ASKED_AT_ONCE: usize = 512;

pub(crate) async fn output(
    node: Shared,
    Named(name): Named,
    Params(query): Params<OutputQuery>,
) -> Answer<Response> {
    let key = JobKey { namespace: query.namespace.clone(), name };
    let (host, task) = locate(&node, key, query.attempt, query.task).await?;
    let wait = query.wait_ms.min(MAX_OUTPUT_WAIT);
    let read = OutputRead {
        attempt: query.attempt,
        task,
        stream: query.stream,
        offset: query.offset,
        wait,
    };
    let chunk = node.read_output(&host, read).await?;
    let place = [
        (OFFSET_HEADER, chunk.offset.to_string()),
        (ENDED_HEADER, chunk.ended.to_string()),
        (LOST_HEADER, chunk.lost.to_string()),
        (IN_DOUBT_HEADER, chunk.in_doubt.to_string()),
    ];
    // Without `nosniff`, a browser could take a task's output for a page.
    let kind = [
        (header::CONTENT_TYPE, "application/octet-stream"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    Ok((place, kind, chunk.bytes).into_response())
}

pub(crate) async fn output_start(
    node: Shared,
    Named(name): Named,
    Params(query): Params<OutputStartQuery>,
) -> Answer<Json<OutputOffset>> {
    let OutputStartQuery { namespace, attempt, task, stream, tail, since } = query;
    let (host, task) = locate(&node, JobKey { namespace, name }, attempt, task).await?;
    let question = Question::OutputStart(OutputStart { attempt, task, stream, tail, since });
    match node.ask_host(&host, question).await? {
        Reply::Offset(offset) => Ok(Json(OutputOffset { offset })),
        _ => Err(unavailable(format!("the reply of host {host} does not fit the question")).into()),
    }
}

/// The attempt's host, and the task's position in its group.
async fn locate(node: &Arc<Node>, key: JobKey, id: AttemptId, task: Name) -> Answer<(Name, u32)> {
    match lookup::locate(node, &key, id, &task) {
        Err(missing) if missing.kind == RefusalKind::NotFound => {
            // A purged job has no output.
            lookup::summary(node, &key)?;
            let node = node.clone();
            off_thread(move || locate_replaced(&node, &key, id, &task)?.ok_or(missing)).await
        }
        found => Ok(found?),
    }
}

/// An attempt leaves the state when the next is placed, and its output stays.
fn locate_replaced(
    node: &Node,
    key: &JobKey,
    id: AttemptId,
    task: &Name,
) -> Result<Option<(Name, u32)>, Refusal> {
    if let Some(found) = locate_by_placement(node, key, id, task)? {
        return Ok(Some(found));
    }
    let query = AttemptsQuery { attempt: Some(id), ..AttemptsQuery::default() };
    let attempt = attempts::page(node, key, &query)?.attempts.pop();
    Ok(attempt.and_then(|attempt| {
        Some((attempt.host, attempt.tasks.iter().position(|it| it.name == *task)? as u32))
    }))
}

/// Takes one record however many attempts have followed, but needs a version that the state has.
fn locate_by_placement(
    node: &Node,
    key: &JobKey,
    id: AttemptId,
    task: &Name,
) -> Result<Option<(Name, u32)>, Refusal> {
    let now = node.committed();
    if !(node.store.oldest().map_err(storage)?.next_seq..now.head.next_seq).contains(&id.seq) {
        return Ok(None);
    }
    let number = node.store.record_at_seq(id.seq).map_err(storage)?;
    let records = node.store.read_blocking(number, 1).map_err(storage)?;
    let Some(record) = records.first() else { return Ok(None) };
    let record = record.decode().map_err(storage)?;
    let event = (record.first_seq..).zip(&record.events).find(|(seq, _)| *seq == id.seq);
    let placed = match event.map(|(_, event)| &event.fact) {
        Some(Fact::JobScheduled(placed)) if placed.attempt == id && placed.job == *key => placed,
        _ => return Ok(None),
    };
    let version = now.state.job(key).and_then(|job| job.version(placed.version));
    let position = version.filter(|it| it.seq < id.seq).and_then(|version| {
        version.spec.groups.get(&placed.group)?.tasks.keys().position(|name| name == task)
    });
    Ok(position.map(|position| (placed.host.clone(), position as u32)))
}

pub(crate) async fn add_usage(node: &Node, job: &mut JobDetail) {
    let mut by_host = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (position, instance) in job.instances.iter().enumerate() {
        let runs = instance.tasks.iter().any(|task| task.state == InstanceState::Running);
        if let (true, Some(host), Some(attempt)) = (runs, &instance.host, instance.attempt) {
            by_host.entry(host.clone()).or_default().insert(attempt, position);
        }
    }
    let asked = stream::iter(by_host).map(|(host, positions)| async move {
        let question = Question::Usage(positions.keys().copied().collect());
        (node.ask_host(&host, question).await, positions)
    });
    let replies = asked.buffer_unordered(HOSTS_ASKED_AT_ONCE).take_until(sleep(USAGE_PATIENCE));
    for (reply, positions) in replies.collect::<Vec<_>>().await {
        let Ok(Reply::Usage(measured)) = reply else { continue };
        for (attempt, task, usage) in measured {
            let instance = positions.get(&attempt).map(|position| &mut job.instances[*position]);
            if let Some(task) = instance.and_then(|it| it.tasks.get_mut(task as usize)) {
                task.usage = Some(usage);
            }
        }
    }
}
