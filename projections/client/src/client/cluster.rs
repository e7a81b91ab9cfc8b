//! The cluster's servers.

use bytes::Bytes;
use orch_api::*;
use orch_core::Name;

use super::{Client, path, to_json};
use crate::ClientError;

impl Client {
    pub async fn cluster_status(&self) -> Result<ClusterStatus, ClientError> {
        self.read("/v1/cluster", &()).await
    }

    /// Repeating it changes nothing.
    pub async fn join_cluster(&self, join: &JoinCluster) -> Result<JoinedCluster, ClientError> {
        self.ask("/v1/cluster/servers", to_json(join)).await
    }

    pub async fn remove_server(&self, name: &Name) -> Result<Accepted, ClientError> {
        self.post(path("cluster/servers", name, "/remove"), Bytes::new()).await
    }

    pub async fn recover_cluster(&self) -> Result<Recovered, ClientError> {
        self.ask("/v1/cluster/recover", Bytes::new()).await
    }

    pub async fn standing(&self) -> Result<Standing, ClientError> {
        self.ask(STANDING_PATH, Bytes::new()).await
    }
}
