//! The last lines that a job's failing tasks wrote to standard error.

use std::{collections::BTreeSet, fmt, time::Duration};

use futures_util::future::join_all;
use orch_api::{
    AttemptSummary, AttemptsQuery, JobSummary, OutputQuery, OutputStartQuery, TaskSummary,
};
use orch_client::Client;
use orch_core::{
    AttemptId, Millis, Name, RolloutState, Timestamp, protocol::session::OutputStream,
    spec::JobKind,
};
use serde::Serialize;
use tokio::time::timeout;

use crate::render::{self, escape};

const LINES: u64 = 10;
const MAX_BYTES: u64 = 4096;
/// Of how many tasks, each of which a host is asked about.
const MAX_TASKS: usize = 3;
/// They are an extra, for which no answer should wait long.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Serialize)]
pub(crate) struct LastWords {
    job: Name,
    group: Name,
    index: u32,
    task: Name,
    attempt: AttemptId,
    version: u32,
    host: Name,
    /// Those of the task's last run that ended.
    exit_code: Option<i32>,
    ended_at: Option<Timestamp>,
    lines: Vec<String>,
}

/// Of the newest failures among the attempts that `within` allows. Empty where the output cannot be
/// had, as with a token that may not read it.
pub(crate) async fn last_words(
    client: &Client,
    job: &JobSummary,
    within: &AttemptsQuery,
) -> Vec<LastWords> {
    let suspects = timeout(PATIENCE, suspects(client, job, within)).await;
    let mut suspects = suspects.ok().flatten().unwrap_or_default();
    let mut seen = BTreeSet::new();
    suspects.retain(|it| it.has_run && seen.insert((it.group.clone(), it.index)));
    let tasks = suspects.iter().flat_map(|attempt| {
        // After a time limit or a failing check, no task has crashed.
        let has_culprit = attempt.tasks.iter().any(TaskSummary::has_crashed);
        let tasks = attempt.tasks.iter().filter(move |task| task.has_crashed() || !has_culprit);
        tasks.map(move |task| (attempt, task))
    });
    let reads = tasks.take(MAX_TASKS).map(async |(attempt, task)| {
        let lines =
            timeout(PATIENCE, tail(client, job, attempt.attempt, &task.name)).await.ok()??;
        Some(LastWords {
            job: job.name.clone(),
            group: attempt.group.clone(),
            index: attempt.index,
            task: task.name.clone(),
            attempt: attempt.attempt,
            version: attempt.version,
            host: attempt.host.clone(),
            exit_code: task.exit_code,
            ended_at: task.ended_at,
            lines,
        })
    });
    let mut all: Vec<_> = join_all(reads).await.into_iter().flatten().collect();
    let mut said = BTreeSet::new();
    all.retain(|it| !it.lines.is_empty() && said.insert(it.lines.clone()));
    all
}

/// On standard error, for the attempts that were placed from event `from` on.
pub(crate) async fn say_last_words(
    client: &Client,
    job: &JobSummary,
    from: Option<orch_core::Seq>,
) {
    for words in last_words(client, job, &AttemptsQuery { from, ..Default::default() }).await {
        words.to_string().lines().for_each(render::note);
    }
}

/// Newest first.
async fn suspects(
    client: &Client,
    job: &JobSummary,
    within: &AttemptsQuery,
) -> Option<Vec<AttemptSummary>> {
    // A batch job's earlier runs say nothing of this one.
    let from = within.from.max((job.kind == JobKind::Batch).then_some(job.run_seq));
    let query = AttemptsQuery { namespace: job.namespace.clone(), from, ..within.clone() };
    let troubled = AttemptsQuery { troubled: true, ..query.clone() };
    let mut found = client.attempts(&job.name, &troubled).await.ok()?.attempts;
    let failed_version = job.rollout.as_ref().and_then(|rollout| {
        rollout.reverts.or((rollout.state == RolloutState::Failed).then_some(job.version))
    });
    if failed_version.map_or(found.is_empty() && job.message.is_some(), |version| {
        found.iter().all(|it| it.version != version)
    }) {
        // It never became healthy, and did not exit either.
        let query = AttemptsQuery { version: failed_version, ..query };
        let is_ailing = |it: &AttemptSummary| !it.state.has_ended() && it.message.is_some();
        let others = client.attempts(&job.name, &query).await.ok()?.attempts.into_iter();
        let newest = others.filter(|it| it.has_run && (failed_version.is_some() || is_ailing(it)));
        found.splice(..0, newest.take(1));
    }
    Some(found)
}

async fn tail(
    client: &Client,
    job: &JobSummary,
    attempt: AttemptId,
    task: &Name,
) -> Option<Vec<String>> {
    let (namespace, task, stream) = (job.namespace.clone(), task.clone(), OutputStream::Stderr);
    let start_of = async |lines| {
        let (namespace, task, tail) = (namespace.clone(), task.clone(), Some(lines));
        let query = OutputStartQuery { namespace, attempt, task, stream, tail, since: None };
        client.output_start(&job.name, &query).await.ok()
    };
    let (start, end) = (start_of(LINES).await?, start_of(0).await?);
    let offset = start.max(end.saturating_sub(MAX_BYTES));
    let mut query = OutputQuery { namespace, attempt, task, stream, offset, wait_ms: Millis(0) };
    let mut bytes = Vec::new();
    while query.offset < end {
        let chunk = client.output(&job.name, &query).await.ok()?;
        bytes.extend(chunk.bytes.iter().take(end.saturating_sub(chunk.offset) as usize));
        query.offset = chunk.offset.saturating_add(chunk.bytes.len() as u64);
        if chunk.bytes.is_empty() {
            break;
        }
    }
    let text = String::from_utf8_lossy(&bytes);
    let mut lines: Vec<String> = text.trim_end().lines().map(Into::into).collect();
    lines.drain(..lines.len().saturating_sub(LINES as usize));
    Some(lines)
}

impl fmt::Display for LastWords {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let LastWords { job, group, index, task, attempt, version, .. } = self;
        let heading = format!(
            "The last lines on standard error of {job}/{group}/{index}, task {task} \
             (version {version}, attempt {attempt}):"
        );
        writeln!(f, "{}", escape(&heading))?;
        self.lines
            .iter()
            .try_for_each(|it| writeln!(f, "  | {}", escape(&it.replace('\t', "    "))))
    }
}
