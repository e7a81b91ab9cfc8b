//! Named and claimed volumes. Of the latter, `volume` is an ID, or a name that stands for all that have it.

use bytes::Bytes;
use orch_api::*;
use orch_core::Name;

use super::{Client, path, to_json, within};
use crate::ClientError;

impl Client {
    pub async fn named_volumes(
        &self,
        namespace: &Name,
    ) -> Result<Vec<NamedVolumeSummary>, ClientError> {
        let query = JobQuery { namespace: namespace.clone() };
        self.read("/v1/named-volumes", &query).await.map(|page: NamedVolumeList| page.volumes)
    }

    pub async fn set_volume(
        &self,
        namespace: &Name,
        name: &Name,
        volume: &SetVolume,
    ) -> Result<Accepted, ClientError> {
        self.post(within(namespace, &path("named-volumes", name, "")), to_json(volume)).await
    }

    pub async fn remove_volume(
        &self,
        namespace: &Name,
        name: &Name,
        how: &RemoveVolume,
    ) -> Result<Accepted, ClientError> {
        self.post(within(namespace, &path("named-volumes", name, "/delete")), to_json(how)).await
    }

    pub async fn detach_volume(
        &self,
        namespace: &Name,
        name: &Name,
        from: &DetachVolume,
    ) -> Result<Accepted, ClientError> {
        self.post(within(namespace, &path("named-volumes", name, "/detach")), to_json(from)).await
    }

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
