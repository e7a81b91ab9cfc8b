//! Named volumes, as the API takes and shows them.

use orch_core::{
    AttemptId, Name, Timestamp,
    model::named_volume::{NamedStage, TextMap, UseStage, VolumeSecrets, VolumeSpec},
    spec::{AccessMode, Constraint},
    state::NamedVolume,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SetVolume {
    pub spec: VolumeSpec,
    /// Of a CSI volume. No route gives them back.
    #[serde(default)]
    pub hidden: VolumeSecrets,
    /// For the host of a new folder, as in a job's spec.
    #[serde(default)]
    #[schemars(with = "Vec<TextMap>")]
    pub constraints: Vec<Constraint>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RemoveVolume {
    /// Leaves the storage that orch has made. Other storage is always left.
    #[serde(default)]
    pub keep_data: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DetachVolume {
    /// The caller vouches that it no longer writes to the volume.
    pub host: Name,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NamedVolumeList {
    pub volumes: Vec<NamedVolumeSummary>,
    /// On all pages.
    pub total: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NamedVolumeSummary {
    pub name: Name,
    pub namespace: Name,
    pub spec: VolumeSpec,
    pub state: NamedStage,
    /// Why its last piece of work failed, or has yet to begin.
    pub problem: Option<String>,
    /// What a CSI plugin calls it.
    pub external_id: Option<String>,
    pub capacity_bytes: Option<u64>,
    pub uses: Vec<VolumeUseSummary>,
    pub created: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct VolumeUseSummary {
    pub attempt: AttemptId,
    pub job: Name,
    pub host: Name,
    pub state: UseStage,
    pub access: AccessMode,
    pub writes: bool,
}

impl NamedVolumeSummary {
    pub const NO_CONTROLLER: &str = "no controller of its plugin is ready";

    pub fn of(volume: &NamedVolume) -> Self {
        let (status, made) = (&volume.status, volume.status.provisioned.as_ref());
        let has_chores = !volume.chores(volume.generation).is_empty();
        let is_stalled = has_chores && status.worker.is_none() && volume.spec.csi().is_some();
        let uses = volume.uses().map(|(attempt, held)| VolumeUseSummary {
            attempt,
            job: held.job.name.clone(),
            host: held.host.clone(),
            state: held.stage,
            access: held.capability.access,
            writes: held.writes,
        });
        NamedVolumeSummary {
            name: volume.key.name.clone(),
            namespace: volume.key.namespace.clone(),
            spec: VolumeSpec::clone(&volume.spec),
            state: status.stage,
            problem: is_stalled.then(|| Self::NO_CONTROLLER.into()).or(status.problem.clone()),
            external_id: made.map(|it| it.external_id.clone()),
            capacity_bytes: made.map(|it| it.capacity_bytes).filter(|it| *it > 0),
            uses: uses.collect(),
            created: volume.created,
        }
    }
}
