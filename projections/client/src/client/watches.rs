//! Dispatches and watches.

use bytes::Bytes;
use orch_api::{Accepted, Dispatch, Dispatched, NewWatch, WatchList, WatchSummary, WatchesQuery};
use orch_core::{JobKey, Name, WatchKey, spec::run_name};

use super::{Client, job_path, path, to_json, within};
use crate::ClientError;

impl Client {
    pub async fn dispatch(&self, job: &JobKey, run: &Dispatch) -> Result<Dispatched, ClientError> {
        let target = within(&job.namespace, &job_path(&job.name, "/dispatch"));
        let seq = self.post::<Accepted>(target, to_json(run)).await?.seq;
        let seq = seq.ok_or_else(|| ClientError::bad_reply("a dispatch came without its seq"))?;
        Ok(Dispatched {
            seq,
            namespace: job.namespace.clone(),
            name: run_name(&job.name, None, seq),
        })
    }

    pub async fn watches(&self, query: &WatchesQuery) -> Result<Vec<WatchSummary>, ClientError> {
        self.read("/v1/watches", query).await.map(|page: WatchList| page.watches)
    }

    pub async fn add_watch(
        &self,
        namespace: &Name,
        watch: &NewWatch,
    ) -> Result<Accepted, ClientError> {
        self.post(within(namespace, "/v1/watches"), to_json(watch)).await
    }

    pub async fn remove_watch(&self, watch: &WatchKey) -> Result<Accepted, ClientError> {
        let target = within(&watch.namespace, &path("watches", &watch.name, "/remove"));
        self.post(target, Bytes::new()).await
    }
}
