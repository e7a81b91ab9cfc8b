use bytes::Bytes;
use http::Method;
use orch_core::Name;

use super::{Client, job_path, json, path, to_json};
use crate::{ClientError, api::*};

impl Client {
    pub async fn why(&self, job: &Name, query: &WhyQuery) -> Result<Why, ClientError> {
        json(self.get(&job_path(job, "/why"), query).await?.1).await
    }

    /// What submitting would do. Nothing is appended.
    pub async fn plan(&self, submit: &SubmitJob) -> Result<Plan, ClientError> {
        let request = self.request(Method::POST, "/v1/plan".into()).body(to_json(submit).into());
        json(self.send_to_any(&request.expect("it is a valid request")).await?.1).await
    }

    pub async fn queues(&self) -> Result<Vec<Queue>, ClientError> {
        json(self.get("/v1/queues", &()).await?.1).await
    }

    pub async fn change_queue(
        &self,
        queue: &Name,
        change: &ChangeQueue,
    ) -> Result<Accepted, ClientError> {
        self.post(path("queues", queue, ""), to_json(change)).await
    }

    pub async fn delete_queue(&self, queue: &Name) -> Result<Accepted, ClientError> {
        self.post(path("queues", queue, "/delete"), Bytes::new()).await
    }

    pub async fn mark_host(&self, host: &Name, marks: &MarkHost) -> Result<Accepted, ClientError> {
        self.post(path("hosts", host, "/mark"), to_json(marks)).await
    }
}
