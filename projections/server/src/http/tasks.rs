//! What only a task's host knows.

use std::{collections::BTreeMap, time::Duration};

use axum::{
    Json,
    http::header,
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use orch_client::api::{
    ENDED_HEADER, JobDetail, OFFSET_HEADER, OutputOffset, OutputQuery, OutputStartQuery,
};
use orch_core::{
    InstanceState, JobKey, Millis,
    ask::{OutputStart, Question, Reply},
    link::OutputRead,
};
use tokio::time::sleep;

use super::{
    Shared,
    extract::{Answer, Named, Params},
    lookup,
};
use crate::{node::Node, refusals::unavailable};

const MAX_OUTPUT_WAIT: Millis = Millis::seconds(30);
/// Hosts that take longer are left out, so that a status comes whatever has become of them.
const USAGE_PATIENCE: Duration = Duration::from_secs(5);
const HOSTS_ASKED_AT_ONCE: usize = 512;

pub(super) async fn output(
    node: Shared,
    Named(name): Named,
    Params(query): Params<OutputQuery>,
) -> Answer<Response> {
    let key = JobKey { namespace: query.namespace.clone(), name };
    let (host, task) = lookup::locate(&node, &key, query.attempt, &query.task)?;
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

pub(super) async fn output_start(
    node: Shared,
    Named(name): Named,
    Params(query): Params<OutputStartQuery>,
) -> Answer<Json<OutputOffset>> {
    let OutputStartQuery { namespace, attempt, task, stream, tail, since } = query;
    let (host, task) = lookup::locate(&node, &JobKey { namespace, name }, attempt, &task)?;
    let question = Question::OutputStart(OutputStart { attempt, task, stream, tail, since });
    match node.ask_host(&host, question).await? {
        Reply::Offset(offset) => Ok(Json(OutputOffset { offset })),
        _ => Err(unavailable(format!("the reply of host {host} does not fit the question")).into()),
    }
}

pub(super) async fn add_usage(node: &Node, job: &mut JobDetail) {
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
