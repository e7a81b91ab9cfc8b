//! Claimed and named volumes, as the API takes and shows them.

use orch_core::{
    AttemptId, FormatVersion, Name, State, Timestamp,
    model::{
        named_volume::{NamedStage, TextMap, UseStage, VolumeSecrets, VolumeSpec},
        volume::{ClaimedVolume, VolumeName, VolumeStage},
    },
    spec::{AccessMode, Constraint},
    state::NamedVolume,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VolumeQuery {
    #[serde(default = "crate::default_namespace")]
    pub namespace: Name,
    /// Only those of this job, and of its runs.
    pub job: Option<Name>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateVolume {
    /// `JOB/GROUP/VOLUME`, or `JOB/VOLUME` for a volume of the whole job.
    pub name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RenameVolume {
    /// `JOB/GROUP/VOLUME`, or `JOB/VOLUME` for a volume of the whole job.
    pub to: String,
    /// The instance that is to have it, if not the same.
    pub index: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct VolumeList {
    pub volumes: Vec<VolumeSummary>,
    /// On all pages.
    pub total: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct VolumeSummary {
    pub id: String,
    /// The volumes of a group's instances have the same name.
    pub name: String,
    pub namespace: Name,
    pub job: Name,
    /// Null for a volume of the whole job, as is `index`.
    pub group: Option<Name>,
    pub index: Option<u32>,
    /// As the job's file calls it.
    pub volume: Name,
    pub state: VolumeState,
    pub host: Option<Name>,
    /// Below `volumes/` in the agent's folder.
    pub folder: Option<String>,
    pub created: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum VolumeState {
    /// No host has made it yet.
    Created,
    InUse,
    Unused,
    /// Its host cannot find its folder.
    Missing,
    /// Its host has yet to confirm.
    Deleting,
}

impl VolumeSummary {
    /// By name, index and host.
    pub fn all(state: &State, query: &VolumeQuery) -> Vec<VolumeSummary> {
        let is_asked = |name: &VolumeName| {
            let is_of = |job: &Name| {
                let rest = name.job.name.strip_prefix(job.as_str());
                let runs = ["/periodic-", "/dispatch-"];
                rest.is_some_and(|it| it.is_empty() || runs.iter().any(|run| it.starts_with(run)))
            };
            name.job.namespace == query.namespace && query.job.as_ref().is_none_or(is_of)
        };
        let volumes = state.volumes();
        let created = volumes.created().iter().filter(|(name, _)| is_asked(name));
        let mut all: Vec<_> = created.map(|(name, time)| Self::created(name, *time)).collect();
        for volume in volumes.all().filter(|it| is_asked(&it.label.name)) {
            all.push(Self::of(volume, state.is_mounted(volume) || state.is_wanted(volume)));
        }
        for job in state.jobs().filter(|_| state.format() < FormatVersion::SECOND) {
            for found in state.implied_volumes(job).iter().filter(|it| is_asked(&it.label().name)) {
                let (host, folder, label) =
                    (found.host.clone(), found.folder.clone(), found.label());
                let (stage, seq, time) = (VolumeStage::Present, job.id, job.current().time);
                let volume = ClaimedVolume { host, folder, label, stage, seq, time };
                all.push(Self::of(&volume, !job.phase.is_finished()));
            }
        }
        all.sort_by(|a, b| (&a.name, a.index, &a.host).cmp(&(&b.name, b.index, &b.host)));
        all
    }

    fn created(name: &VolumeName, created: Timestamp) -> Self {
        VolumeSummary {
            id: name.id(),
            name: name.to_string(),
            namespace: name.job.namespace.clone(),
            job: name.job.name.clone(),
            group: name.group.clone(),
            index: None,
            volume: name.volume.clone(),
            state: VolumeState::Created,
            host: None,
            folder: None,
            created,
        }
    }

    fn of(volume: &ClaimedVolume, is_in_use: bool) -> Self {
        let label = &volume.label;
        VolumeSummary {
            id: volume.id(),
            index: label.name.group.as_ref().map(|_| label.index),
            state: match volume.stage {
                VolumeStage::Present if is_in_use => VolumeState::InUse,
                VolumeStage::Present => VolumeState::Unused,
                VolumeStage::Missing => VolumeState::Missing,
                VolumeStage::Deleting => VolumeState::Deleting,
            },
            host: Some(volume.host.clone()),
            folder: Some(volume.folder.as_str().into()),
            ..Self::created(&label.name, volume.time)
        }
    }
}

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
