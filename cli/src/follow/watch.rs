//! One job, as it changes.

use std::time::Duration;

use futures_util::FutureExt;
use orch_client::{
    Client, ClientError, Lines,
    api::{JobDetail, JobSummary},
};
use orch_core::{JobKey, RefusalKind};
use tokio::time::{Instant, sleep_until};

use super::Outage;

/// Reading all instances of a large job is costly, so it may take only one part in this many of the
/// time.
const DETAIL_DUTY: u32 = 4;
const MAX_DETAIL_PAUSE: Duration = Duration::from_secs(2);

/// Watches a job that is known to have existed; `None` means that it has been purged since. Every
/// method may be cancelled without a change being missed.
pub(crate) struct JobWatch {
    client: Client,
    job: JobKey,
    lines: Option<Lines<JobSummary>>,
    outage: Outage,
    detail_is_due: bool,
    next_detail: Instant,
}

impl JobWatch {
    pub(crate) fn new(client: &Client, job: &JobKey) -> Self {
        JobWatch {
            client: client.clone(),
            job: job.clone(),
            lines: None,
            outage: Outage::default(),
            detail_is_due: false,
            next_detail: Instant::now(),
        }
    }

    /// Fails at once if there is no server or no such job.
    pub(crate) async fn open(client: &Client, job: &JobKey) -> Result<Self, ClientError> {
        let lines = Some(client.watch_job(job).await?);
        Ok(JobWatch { lines, ..JobWatch::new(client, job) })
    }

    /// The job now at first, and then after its next change.
    pub(crate) async fn summary(&mut self) -> Result<Option<JobSummary>, ClientError> {
        loop {
            let line = match &mut self.lines {
                Some(lines) => lines.next().await,
                None => match self.client.watch_job(&self.job).await {
                    Ok(lines) => self.lines.insert(lines).next().await,
                    Err(error) => Err(error),
                },
            };
            if !matches!(line, Ok(Some(_))) {
                self.lines = None;
            }
            match line {
                Ok(Some(summary)) => {
                    self.outage.end();
                    return Ok(Some(summary));
                }
                // A purge or a shutdown; asking again tells which.
                Ok(None) => self.outage.pause().await,
                Err(error) if is_gone(&error) => return Ok(None),
                Err(error) => self.outage.sit_out(error).await?,
            }
        }
    }

    /// Like [`Self::summary`], with the instances.
    pub(crate) async fn detail(&mut self) -> Result<Option<JobDetail>, ClientError> {
        if !self.detail_is_due && self.summary().await?.is_none() {
            return Ok(None);
        }
        self.detail_is_due = true;
        if self.next_detail > Instant::now() {
            sleep_until(self.next_detail).await;
        }
        // One reading covers all the changes announced so far.
        while let Some(Ok(Some(_))) =
            self.lines.as_mut().and_then(|lines| lines.next().now_or_never())
        {}
        let detail = self.detail_now().await?;
        self.detail_is_due = false;
        Ok(detail)
    }

    pub(crate) async fn detail_now(&mut self) -> Result<Option<JobDetail>, ClientError> {
        loop {
            let started = Instant::now();
            match self.client.job(&self.job).await {
                Ok(detail) => {
                    self.outage.end();
                    self.next_detail =
                        started + (started.elapsed() * DETAIL_DUTY).min(MAX_DETAIL_PAUSE);
                    return Ok(Some(detail));
                }
                Err(error) if is_gone(&error) => return Ok(None),
                Err(error) => self.outage.sit_out(error).await?,
            }
        }
    }
}

pub(super) fn is_gone(error: &ClientError) -> bool {
    error.refusal() == Some(RefusalKind::NotFound)
}
