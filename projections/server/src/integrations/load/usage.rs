//! What a group's healthy instances use, as their hosts tell.

use std::{collections::BTreeMap, time::Duration};

use futures_util::{StreamExt, stream};
use orch_core::{
    AttemptId, JobKey, Name, Resources,
    protocol::query::{Question, Reply},
    spec::{Aggregate, Number, UsageMetric},
};
use tokio::time::timeout;

use crate::runtime::node::Node;

const PATIENCE: Duration = Duration::from_secs(5);
const HOSTS_ASKED_AT_ONCE: usize = 128;

pub(super) struct Sample {
    /// Of the job.
    pub version: u32,
    pub healthy: u32,
    pub instances: Result<Vec<Instance>, String>,
}

pub(super) struct Instance {
    reserved: Resources,
    cpu_millis: u64,
    memory_bytes: u64,
}

impl Sample {
    /// None if the job or the group has gone.
    pub(super) async fn take(
        node: &Node,
        job: &JobKey,
        group: &Name,
        reads_usage: bool,
    ) -> Option<Sample> {
        let mut by_host = BTreeMap::<Name, BTreeMap<_, _>>::new();
        let (mut healthy, version, count) = {
            let state = &node.committed().state;
            let job = state.job(job)?;
            let attempts = state.attempts_of_group_from(job, group, 0);
            let mut indexes = Vec::new();
            for it in attempts.filter(|it| it.is_healthy() && !job.is_surplus(it)) {
                by_host.entry(it.host.clone()).or_default().insert(it.id, it.resources);
                indexes.push(it.index);
            }
            (indexes, job.current().number, job.spec().groups.get(group)?.count)
        };
        // An instance that is being moved runs twice.
        healthy.dedup();
        let instances = match reads_usage {
            true if healthy.is_empty() && count > 0 => Err("no instance is healthy".into()),
            true => ask_all(node, by_host).await,
            false => Ok(Vec::new()),
        };
        Some(Sample { version, healthy: healthy.len() as u32, instances })
    }
}

/// An instance that is left out may be the busiest, so all are measured or none.
async fn ask_all(
    node: &Node,
    by_host: BTreeMap<Name, BTreeMap<AttemptId, Resources>>,
) -> Result<Vec<Instance>, String> {
    let asked = stream::iter(by_host).map(|(host, attempts)| ask(node, host, attempts));
    let (mut replies, mut all) = (asked.buffer_unordered(HOSTS_ASKED_AT_ONCE), Vec::new());
    while let Some(instances) = replies.next().await {
        all.extend(instances?);
    }
    Ok(all)
}

async fn ask(
    node: &Node,
    host: Name,
    attempts: BTreeMap<AttemptId, Resources>,
) -> Result<Vec<Instance>, String> {
    let question = Question::Usage(attempts.keys().copied().collect());
    let Ok(Ok(Reply::Usage(tasks))) = timeout(PATIENCE, node.ask_host(&host, question)).await
    else {
        return Err(format!("host {host} does not answer"));
    };
    let mut instances = BTreeMap::new();
    for (attempt, _, used) in tasks {
        let Some(&reserved) = attempts.get(&attempt) else { continue };
        let blank = Instance { reserved, cpu_millis: 0, memory_bytes: 0 };
        let sum = instances.entry(attempt).or_insert(blank);
        sum.cpu_millis = sum.cpu_millis.saturating_add(used.cpu_millis);
        sum.memory_bytes = sum.memory_bytes.saturating_add(used.memory_bytes);
    }
    match instances.len() == attempts.len() {
        true => Ok(instances.into_values().collect()),
        false => Err(format!("host {host} could not measure an instance")),
    }
}

/// The mean over the samples. A group that is to have no instance uses nothing.
pub(super) fn of(
    samples: &[Sample],
    metric: UsageMetric,
    across: Aggregate,
) -> Result<Number, String> {
    let percent = |used: u64, of: u64| 100.0 * used as f64 / of.max(1) as f64;
    let value = |it: &Instance| match metric {
        UsageMetric::Cpu => percent(it.cpu_millis, it.reserved.cpu_millis),
        UsageMetric::Memory => percent(it.memory_bytes, it.reserved.memory_bytes),
        UsageMetric::CorePercent => percent(it.cpu_millis, 1000),
        UsageMetric::MemoryBytes => it.memory_bytes as f64,
    };
    let mut total = 0.0;
    for sample in samples {
        let values = sample.instances.as_ref()?.iter().map(value);
        let count = values.len().max(1) as f64;
        total += match across {
            Aggregate::Avg => values.sum::<f64>() / count,
            Aggregate::Min => values.reduce(f64::min).unwrap_or(0.0),
            Aggregate::Max => values.reduce(f64::max).unwrap_or(0.0),
            Aggregate::Sum => values.sum(),
        };
    }
    Ok(Number(total / samples.len() as f64))
}
