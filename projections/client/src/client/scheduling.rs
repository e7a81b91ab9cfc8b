use bytes::Bytes;
use orch_api::*;
use orch_core::{GrantChange, Name};

use super::{Client, job_path, path, to_json};
use crate::ClientError;

impl Client {
    pub async fn why(&self, job: &Name, query: &WhyQuery) -> Result<Why, ClientError> {
        self.read(&job_path(job, "/why"), query).await
    }

    pub async fn why_event(&self, query: &EventWhyQuery) -> Result<EventWhy, ClientError> {
        self.read("/v1/why", query).await
    }

    /// What submitting would do. Nothing is appended.
    pub async fn plan(&self, submit: &SubmitJob) -> Result<Plan, ClientError> {
        self.ask("/v1/plan", to_json(submit)).await
    }

    pub async fn namespaces(&self) -> Result<Vec<NamespaceSummary>, ClientError> {
        self.read("/v1/namespaces", &()).await.map(|page: NamespaceList| page.namespaces)
    }

    pub async fn change_namespace(
        &self,
        namespace: &Name,
        change: &GrantChange,
    ) -> Result<Accepted, ClientError> {
        self.post(path("namespaces", namespace, ""), to_json(change)).await
    }

    pub async fn queues(&self) -> Result<Vec<Queue>, ClientError> {
        self.read("/v1/queues", &()).await.map(|page: QueueList| page.queues)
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
}
