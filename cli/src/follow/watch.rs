//! One job, as it changes.

use std::time::Duration;

use futures_util::FutureExt;
use orch_api::{DetailQuery, JobDetail, JobSummary};
use orch_client::{Client, ClientError, Lines};
use orch_core::{JobKey, RefusalKind, Seq};
use tokio::time::{Instant, sleep_until};

use super::Outage;

/// Reading many instances is costly, so a slow reading is followed by a rest several times as long.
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
    /// The last reading, so that the next asks only for what has changed.
    known: Option<JobDetail>,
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
            known: None,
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

    /// The job with the instances that were placed: now at first, and then after its next change.
    pub(crate) async fn detail(&mut self) -> Result<Option<JobDetail>, ClientError> {
        if !self.detail_is_due && self.summary().await?.is_none() {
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
            match self.read().await {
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

    /// The job without its instances, of which there may be a million.
    pub(crate) async fn outline_now(&mut self) -> Result<Option<JobDetail>, ClientError> {
        let namespace = self.job.namespace.clone();
        let query = DetailQuery { namespace, limit: 0, ..DetailQuery::default() };
        loop {
            match self.client.job_part(&self.job.name, &query).await {
                Err(error) if is_gone(&error) => return Ok(None),
                Err(error) => self.outage.sit_out(error).await?,
                Ok(job) => return Ok(Some(job)),
            }
        }
    }

    /// The job with the instances that were placed. It fails at once if there is no server.
    pub(crate) async fn read(&mut self) -> Result<JobDetail, ClientError> {
        let from = self.known.as_ref().map_or(0, |known| known.summary.changed_seq + 1);
        let mut job = self.changed_from(from).await?;
        // Another run of the job starts without the attempts of the last.
        let run = |job: &JobSummary| (job.version, job.phase, job.since);
        let has_gone_back = job.summary.changed_seq + 1 < from;
        if has_gone_back
            || self.known.as_ref().is_some_and(|known| run(&known.summary) != run(&job.summary))
        {
            job = self.changed_from(0).await?;
            self.known = None;
        }
        job.fill_from(self.known.take().map(|known| known.instances).unwrap_or_default());
        Ok(self.known.insert(job).clone())
    }

    async fn changed_from(&mut self, seq: Seq) -> Result<JobDetail, ClientError> {
        let query = DetailQuery {
            namespace: self.job.namespace.clone(),
            limit: usize::MAX,
            changed_from: Some(seq),
            ..DetailQuery::default()
        };
        self.client.job_part(&self.job.name, &query).await
    }
}

pub(super) fn is_gone(error: &ClientError) -> bool {
    error.refusal() == Some(RefusalKind::NotFound)
}
