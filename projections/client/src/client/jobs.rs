//! Submitting, reading and stopping jobs.

use bytes::Bytes;
use orch_api::*;
use orch_core::{JobKey, Name, protocol::session::OutputChunk, spec::ItemPage};

use super::{Client, job_path, parsed_header, to_json, with_query};
use crate::{ClientError, Lines};

impl Client {
    pub async fn status(&self, query: &StatusQuery) -> Result<Status, ClientError> {
        self.read("/v1/status", query).await
    }

    pub async fn submit(&self, submit: &SubmitJob) -> Result<Accepted, ClientError> {
        self.post("/v1/jobs".into(), to_json(submit)).await
    }

    pub async fn store_items(
        &self,
        job: &JobKey,
        page: &ItemPage,
    ) -> Result<Accepted, ClientError> {
        let query = JobQuery { namespace: job.namespace.clone() };
        self.post(with_query(&job_path(&job.name, "/items"), &query), to_json(page)).await
    }

    /// The order in which to submit these, if none would be refused. Nothing is appended.
    pub async fn check_submissions(
        &self,
        submissions: &Submissions,
    ) -> Result<SubmissionOrder, ClientError> {
        self.ask("/v1/submissions/check", to_json(submissions)).await
    }

    /// The job with all its instances.
    pub async fn job(&self, job: &JobKey) -> Result<JobDetail, ClientError> {
        let namespace = job.namespace.clone();
        let all = DetailQuery { namespace, limit: usize::MAX, ..DetailQuery::default() };
        self.job_part(&job.name, &all).await
    }

    /// The job with some of its instances. A limit past one page's is met with several requests,
    /// and all else is then as the first of them saw it.
    pub async fn job_part(
        &self,
        job: &Name,
        query: &DetailQuery,
    ) -> Result<JobDetail, ClientError> {
        let page_after = |count: usize| async move {
            let offset = query.offset.saturating_add(count);
            let limit = (query.limit - count).min(MAX_PAGE_INSTANCES);
            let page = DetailQuery { offset, limit, ..query.clone() };
            self.read::<JobDetail>(&job_path(job, ""), &page).await
        };
        let mut detail = page_after(0).await?;
        let mut last_page = detail.instances.len();
        while last_page == MAX_PAGE_INSTANCES && detail.instances.len() < query.limit {
            let page = page_after(detail.instances.len()).await?.instances;
            last_page = page.len();
            detail.instances.extend(page);
        }
        Ok(detail)
    }

    /// The job now, and after changes to it or its instances.
    pub async fn watch_job(&self, job: &JobKey) -> Result<Lines<JobSummary>, ClientError> {
        let query = JobQuery { namespace: job.namespace.clone() };
        self.stream(&job_path(&job.name, "/watch"), &query).await.map(Lines::new)
    }

    pub async fn stop(&self, job: &JobKey, purge: bool) -> Result<Accepted, ClientError> {
        let query = StopQuery { namespace: job.namespace.clone(), purge };
        self.post(with_query(&job_path(&job.name, "/stop"), &query), Bytes::new()).await
    }

    pub async fn output(
        &self,
        job: &Name,
        query: &OutputQuery,
    ) -> Result<OutputChunk, ClientError> {
        let (head, body) = self.get(&job_path(job, "/output"), query).await?;
        let missing = || ClientError::bad_reply("output came without its offset");
        Ok(OutputChunk {
            offset: parsed_header(&head, OFFSET_HEADER).ok_or_else(missing)?,
            ended: parsed_header(&head, ENDED_HEADER).unwrap_or(false),
            lost: parsed_header(&head, LOST_HEADER).unwrap_or(false),
            in_doubt: parsed_header(&head, IN_DOUBT_HEADER).unwrap_or(false),
            bytes: body.bytes().await?.into(),
        })
    }
}
