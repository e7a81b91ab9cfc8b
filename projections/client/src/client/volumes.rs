//! Claimed volumes. `volume` is an ID, or a name that stands for all that have it.

use bytes::Bytes;
use orch_api::*;
use orch_core::Name;

use super::{Client, path, to_json, within};
use crate::ClientError;

impl Client {
    pub async fn volumes(
        &self,
        namespace: &Name,
        job: Option<&Name>,
    ) -> Result<Vec<VolumeSummary>, ClientError> {
        let query = VolumeQuery { namespace: namespace.clone(), job: job.cloned() };
        self.read("/v1/volumes", &query).await.map(|page: VolumeList| page.volumes)
    }

    pub async fn create_volume(
        &self,
        namespace: &Name,
        name: &str,
    ) -> Result<Accepted, ClientError> {
        self.post(within(namespace, "/v1/volumes"), to_json(&CreateVolume { name: name.into() }))
            .await
    }

    pub async fn rename_volume(
        &self,
        namespace: &Name,
        volume: &Name,
        rename: &RenameVolume,
    ) -> Result<Accepted, ClientError> {
        self.post(within(namespace, &path("volumes", volume, "/rename")), to_json(rename)).await
    }

    pub async fn delete_volume(
        &self,
        namespace: &Name,
        volume: &Name,
    ) -> Result<Accepted, ClientError> {
        self.post(within(namespace, &path("volumes", volume, "/delete")), Bytes::new()).await
    }
}
