//! What only a task's host knows.

use std::{collections::BTreeMap, time::Duration};

use axum::Json;
use futures_util::{StreamExt, stream};
use orch_client::api::{JobDetail, OutputOffset, OutputStartQuery};
use orch_core::{
    InstanceState, JobKey,
    ask::{OutputStart, Question, Reply},
};
use tokio::time::sleep;

use super::{
    Shared,
    extract::{Answer, Named, Params},
    jobs,
};
use crate::node::{Node, unavailable};

/// Hosts that take longer are left out, so that a status comes whatever has become of them.
const USAGE_PATIENCE: Duration = Duration::from_secs(5);
const HOSTS_ASKED_AT_ONCE: usize = 512;

pub(super) async fn output_start(
    node: Shared,
    Named(name): Named,
    Params(query): Params<OutputStartQuery>,
) -> Answer<Json<OutputOffset>> {
    let OutputStartQuery { namespace, attempt, task, stream, tail, since } = query;
    let (host, task) = jobs::locate(&node, &JobKey { namespace, name }, attempt, &task)?;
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
