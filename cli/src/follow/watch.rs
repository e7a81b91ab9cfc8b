//! One job, as it changes.

use std::time::Duration;

use futures_util::FutureExt;
use orch_client::{
    Client, ClientError, Lines,
    api::{JobDetail, JobSummary},
};
use orch_core::{JobKey, RefusalKind};
use tokio::time::{Instant, sleep_until, timeout};

use super::Outage;

/// An instance can restart or be replaced without its job's summary changing.
const DETAIL_INTERVAL: Duration = Duration::from_millis(500);
/// Reading all instances of a large job is costly, so a slow reading is followed by a rest several
/// times as long.
const SLOW_READING: Duration = Duration::from_millis(20);
const REST_FACTOR: u32 = 3;
const MAX_REST: Duration = Duration::from_secs(5);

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

    /// The job with its instances, after a change or a short while.
    pub(crate) async fn detail(&mut self) -> Result<Option<JobDetail>, ClientError> {
        if !self.detail_is_due
            && let Ok(changed) = timeout(DETAIL_INTERVAL, self.summary()).await
            && changed?.is_none()
        {
            return Ok(None);
        }
        self.detail_is_due = true;
        if self.next_detail > Instant::now() {
            sleep_until(self.next_detail).await;
        }
        // One reading covers all the changes announced so far.
        while let Some(line) = self.lines.as_mut().and_then(|lines| lines.next().now_or_never()) {
            self.lines.take_if(|_| !matches!(line, Ok(Some(_))));
        }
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
                    let rest = started.elapsed().saturating_sub(SLOW_READING) * REST_FACTOR;
                    self.next_detail = Instant::now() + rest.min(MAX_REST);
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
