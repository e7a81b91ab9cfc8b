//! What the log says of a job's attempts. Its status has only the latest of each instance.

use std::{ops::RangeInclusive, time::Duration};

use orch_api::{AttemptSummary, EventsQuery, Instance, Position, ended_unrun};
use orch_client::{Client, ClientError};
use orch_core::{AttemptId, EndReason, InstanceState, JobKey, Name, Seq, TaskStatus};
use serde::Deserialize;
use tokio::time::timeout;

use super::Outage;

/// A host knows of an attempt's end a moment before the log does.
const REPORT_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
pub(super) struct Placed {
    pub group: Name,
    pub index: u32,
    pub attempt: AttemptId,
}

fn events_of(job: &JobKey, kind: &str, from: Seq) -> EventsQuery {
    EventsQuery {
        from: Some(Position::Seq(from)),
        namespace: Some(job.namespace.clone()),
        job: Some(job.name.clone()),
        kind: Some(kind.into()),
        ..EventsQuery::default()
    }
}

/// The attempts that these events placed, oldest first.
pub(super) async fn placed(
    client: &Client,
    job: &JobKey,
    seqs: RangeInclusive<Seq>,
) -> Result<Vec<Placed>, ClientError> {
    let to = Some(Position::Seq(*seqs.end()));
    let query = EventsQuery { to, ..events_of(job, "job_scheduled", *seqs.start()) };
    let read = async || {
        let (mut events, mut placed) = (client.events(&query).await?, Vec::new());
        while let Some(event) = events.next().await? {
            placed.extend(Placed::deserialize(event));
        }
        Ok(placed)
    };
    let mut outage = Outage::default();
    loop {
        match read().await {
            Ok(placed) => return Ok(placed),
            Err(error) => outage.sit_out(error).await?,
        }
    }
}

/// The part of a `job_state_updated` that tells whether anything ran.
#[derive(Deserialize)]
struct Reported {
    state: InstanceState,
    reason: Option<EndReason>,
    #[serde(default)]
    tasks: Vec<TaskStatus>,
}

/// True unless the log shows that the attempt ended before any of its tasks ran.
pub(super) async fn has_run(client: &Client, job: &JobKey, attempt: AttemptId) -> bool {
    let query = EventsQuery { follow: true, ..events_of(job, "job_state_updated", attempt.seq) };
    let search = async {
        let mut events = client.events(&query).await.ok()?;
        loop {
            let event = events.next().await.ok()??;
            if event["attempt"] == attempt.to_string() {
                let status = Reported::deserialize(&event).ok()?;
                if status.state == InstanceState::Running || status.state.has_ended() {
                    let tasks = status.tasks.iter().map(|it| (it.state, it.exit_code, it.restarts));
                    return Some(!ended_unrun(status.state, status.reason, tasks));
                }
            }
        }
    };
    timeout(REPORT_PATIENCE, search).await.ok().flatten().unwrap_or(true)
}

pub(crate) fn has_output(instance: &Instance) -> bool {
    let tasks = instance.tasks.iter().map(|it| (it.state, it.exit_code, it.restarts));
    instance.attempt.is_some()
        && instance.state != InstanceState::Pending
        && !ended_unrun(instance.state, instance.reason, tasks)
}

/// A driver may have said why it could not start a task.
pub(super) fn is_worth_reading(attempt: &AttemptSummary) -> bool {
    attempt.has_run || attempt.reason == Some(EndReason::StartFailed)
}
