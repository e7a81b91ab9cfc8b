//! The order in which several jobs are submitted, so that each waits for the others' new runs.

use anyhow::{Context, Result};
use orch_api::{SubmissionTurn, Submissions, SubmitJob};
use orch_client::Client;
use orch_core::{
    Name,
    spec::{JobSpec, submission_order},
};
use orch_jobfile::Contents;

use crate::exit;

/// As far as the files alone tell. A cycle among them is bad usage.
pub(crate) fn own_order(jobs: &[JobSpec]) -> Result<Vec<usize>> {
    submission_order(&Vec::from_iter(jobs), |_| None).map_err(exit::usage)
}

/// Fails if the leader would refuse any of them. Nothing is changed.
pub(crate) async fn turns(
    client: &Client,
    contents: &Contents,
    again: bool,
) -> Result<Vec<SubmissionTurn>> {
    let alone = |position: usize| {
        let job = contents.jobs[position].key();
        SubmissionTurn { job, position, after: Vec::new(), stale_for: None }
    };
    let own = own_order(&contents.jobs)?.into_iter().map(alone).collect();
    // A job that is refused must not have changed a secret.
    if contents.jobs.len() < 2 && (contents.secrets.is_empty() || contents.jobs.is_empty()) {
        return Ok(own);
    }
    let mut jobs = contents.jobs.clone();
    // The files' own queues are set only once the jobs have passed.
    let is_declared =
        |queue: &Name| contents.queues.iter().any(|(name, it)| name == queue && !it.closed);
    for spec in jobs.iter_mut().filter(|spec| is_declared(&spec.scheduling.queue)) {
        spec.scheduling.queue = Name::DEFAULT;
    }
    let jobs = jobs.into_iter().map(|spec| SubmitJob::new(spec, again)).collect();
    let order = client.check_submissions(&Submissions { jobs }).await;
    Ok(order.context("cannot submit these jobs, so none is submitted")?.jobs)
}
