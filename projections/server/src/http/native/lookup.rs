//! Finds a job in the live state, or else in history.

use std::sync::Arc;

use axum::Json;
use orch_api::{Accepted, JobDetail, JobSummary, Position};
use orch_core::{AttemptId, JobKey, Name, Outcome, Refusal, RefusalKind, Seq};
use orch_record::Fold;

use crate::runtime::{node::Node, refusals::storage};

/// The answer to a command about a job.
pub(crate) fn accepted(node: &Node, key: &JobKey, outcome: Outcome) -> Json<Accepted> {
    Json(Accepted { seq: outcome.seq, job: summary(node, key).ok() })
}

pub(crate) fn summary(node: &Node, key: &JobKey) -> Result<JobSummary, Refusal> {
    match node.committed().state.job(key) {
        Some(job) => Ok(JobSummary::of(job)),
        None => Ok(retired(node, key)?.summary),
    }
}

pub(crate) fn retired(node: &Node, key: &JobKey) -> Result<JobDetail, Refusal> {
    let record = node.committed().state.retired().get(key).cloned();
    match (record, node.upkeep.history.find(key).map_err(storage)?) {
        (Some(record), kept) => Ok(JobDetail::of_record(key, &record, kept)),
        (None, kept) => kept.ok_or_else(|| Refusal::no_such_job(key)),
    }
}

/// The state at a position, or else the last that has the job, with the event that purged it.
pub(crate) fn last_seen(
    node: &Node,
    key: &JobKey,
    at: Option<Position>,
) -> Result<(Arc<Fold>, Option<Seq>), Refusal> {
    let fold = node.fold_at(at)?;
    if at.is_some() || fold.state.job(key).is_some() {
        return Ok((fold, None));
    }
    let departed = node.upkeep.history.departed(key).map_err(storage)?;
    let departed = departed.ok_or_else(|| match fold.state.retired().get(key) {
        Some(record) => {
            let phase = record.phase;
            let message =
                format!("{key} has {phase} and retired, and its events are no longer kept");
            Refusal::new(RefusalKind::NotFound, message)
        }
        None => Refusal::no_such_job(key),
    })?;
    Ok((node.fold_at(Some(Position::Seq(departed.left - 1)))?, departed.purged))
}

/// The attempt's host, and the task's position in its group.
pub(crate) fn locate(
    node: &Node,
    key: &JobKey,
    id: AttemptId,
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
