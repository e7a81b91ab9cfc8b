//! The order in which several jobs are submitted, so that each waits for the others' new runs.

use orch_api::{SubmissionTurn, Submissions, SubmitJob};
use orch_core::{
    Name,
    spec::{JobSpec, submission_order},
};
use orch_jobfile::Contents;

use super::{Destination, FileError, failed_to};

/// As far as the files alone tell. It fails for a cycle among them.
pub fn own_order(jobs: &[JobSpec]) -> Result<Vec<usize>, FileError> {
    submission_order(&Vec::from_iter(jobs), |_| None).map_err(FileError::Invalid)
}

/// Fails if the leader would refuse any of them. Nothing is changed.
pub async fn turns(
    client: &impl Destination,
    contents: &Contents,
    again: bool,
) -> Result<Vec<SubmissionTurn>, FileError> {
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
    let jobs = jobs
        .into_iter()
        .map(|spec| SubmitJob {
            uncounted: contents.uncounted_in(&spec),
            ..SubmitJob::new(spec, again)
        })
        .collect();
    let order = client.check_submissions(&Submissions { jobs }).await;
    Ok(order.map_err(failed_to("submit these jobs, so none is submitted"))?.jobs)
}
