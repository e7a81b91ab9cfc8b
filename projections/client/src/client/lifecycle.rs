//! Orders to jobs, drains and rebalancing.

use orch_api::{
    Accepted, DrainQuery, DrainStatus, JobHistory, JobQuery, MoveAttempts, RebalancePlan,
    RebalanceQuery, StartDrain,
};
use orch_core::{AttemptId, JobKey, JobOrder, Millis, Name};

use super::{Client, job_path, path, to_json, within};
use crate::ClientError;

impl Client {
    pub async fn order_job(&self, job: &JobKey, order: &JobOrder) -> Result<Accepted, ClientError> {
        self.post(within(&job.namespace, &job_path(&job.name, "/order")), to_json(order)).await
    }

    pub async fn job_history(&self, job: &JobKey) -> Result<JobHistory, ClientError> {
        let query = JobQuery { namespace: job.namespace.clone() };
        self.read(&job_path(&job.name, "/history"), &query).await
    }

    pub async fn drain(&self, host: &Name, deadline_ms: Millis) -> Result<Accepted, ClientError> {
        self.post(path("hosts", host, "/drain"), to_json(&StartDrain { deadline_ms })).await
    }

    pub async fn drain_status(&self, host: &Name) -> Result<DrainStatus, ClientError> {
        self.read(&path("hosts", host, "/drain"), &DrainQuery::default()).await
    }

    /// Which moves would even services out. Nothing is appended.
    pub async fn plan_rebalance(
        &self,
        query: &RebalanceQuery,
    ) -> Result<RebalancePlan, ClientError> {
        self.read("/v1/rebalance", query).await
    }

    pub async fn move_attempts(&self, attempts: Vec<AttemptId>) -> Result<Accepted, ClientError> {
        self.post("/v1/rebalance".into(), to_json(&MoveAttempts { attempts })).await
    }
}
