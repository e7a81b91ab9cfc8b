//! What running attempts have used so far. The log hears of a run's use only when it ends.

use std::{
    collections::{BTreeMap, HashMap},
    pin::pin,
    time::Duration,
};

use futures_util::{StreamExt, stream};
use orch_core::{
    AttemptId, InstanceState, Name,
    protocol::query::{Question, Reply, TaskUsage},
    state::Attempt,
};

use crate::runtime::node::Node;

/// For all hosts together. The attempts of one that has not answered by then are not measured.
const PATIENCE: Duration = Duration::from_secs(3);
const HOSTS_ASKED_AT_ONCE: usize = 256;

/// Milliseconds of processor time, and bytes of memory.
pub(super) async fn measure(node: &Node, ids: Vec<AttemptId>) -> HashMap<AttemptId, (u64, u64)> {
    let (committed, mut by_host) = (node.committed(), BTreeMap::<Name, Vec<_>>::new());
    for attempt in ids.into_iter().filter_map(|id| committed.state.attempt(id)) {
        by_host.entry(attempt.host.clone()).or_default().push(attempt.id);
    }
    let asked = stream::iter(by_host)
        .map(|(host, ids)| async move { node.ask_host(&host, Question::Usage(ids)).await })
        .buffer_unordered(HOSTS_ASKED_AT_ONCE);
    let mut replies = pin!(asked.take_until(tokio::time::sleep(PATIENCE)));
    let mut told = HashMap::<AttemptId, BTreeMap<u32, TaskUsage>>::new();
    while let Some(reply) = replies.next().await {
        let Ok(Reply::Usage(tasks)) = reply else { continue };
        for (id, task, usage) in tasks {
            told.entry(id).or_default().insert(task, usage);
        }
    }
    let total = |(id, tasks)| Some((id, total(committed.state.attempt(id)?, &tasks)?));
    told.into_iter().filter_map(total).collect()
}

/// With its runs that have ended. None if a task that runs was not measured.
fn total(attempt: &Attempt, told: &BTreeMap<u32, TaskUsage>) -> Option<(u64, u64)> {
    (0..).zip(&attempt.status.tasks).try_fold((0u64, 0u64), |(cpu_ms, bytes), (place, task)| {
        let (more_ms, now_bytes) = match told.get(&place) {
            Some(now) => (now.cpu_time_ms, now.memory_bytes),
            None if task.state == InstanceState::Running => return None,
            None => (0, 0),
        };
        let own_ms = task.cpu_time_ms.unwrap_or(0).saturating_add(more_ms);
        let own_bytes = task.peak_memory_bytes.unwrap_or(0).max(now_bytes);
        Some((cpu_ms.saturating_add(own_ms), bytes.saturating_add(own_bytes)))
    })
}
