//! What a server and an agent say about named volumes and sticky disks.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{AttemptId, Name, Seq, model::named_volume::*};

/// All that a host has to do with one volume. It replaces the last, and lasts for the session.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumeDuties {
    pub key: VolumeKey,
    pub spec: Arc<VolumeSpec>,
    pub status: VolumeStatus,
    /// Those on this host. With a use that waits, the reason.
    pub uses: Vec<(AttemptId, VolumeUse, Option<String>)>,
    /// Each with the event that made it due.
    pub chores: Vec<(Seq, Chore)>,
    /// Or why they cannot be read now.
    pub secrets: Result<VolumeSecrets, String>,
}

/// Work on the storage itself. Each is safe to repeat.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Chore {
    Create,
    Delete,
    Attach { node: String, capability: Capability, file_system: crate::spec::FileSystem },
    Detach { node: String },
}

/// A host repeats it until its duties change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StorageReport {
    Chore(Seq, Result<ChoreResult, String>),
    /// Nothing of the attempt runs on the host, and the volume is no longer mounted for it.
    Unmounted(AttemptId),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChoreResult {
    Done,
    Provisioned(Box<Provisioned>),
    Attached(TextMap),
}

/// The attempt that last ran on an instance's sticky disk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiskHolder {
    pub attempt: AttemptId,
    pub host: Name,
    /// In the order of their folders.
    pub tasks: Vec<Name>,
}

/// An answer to an attempt that asks for its instance's files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DiskPiece {
    /// It starts empty. With the reason, if files are left behind.
    Nothing(Option<String>),
    /// They are on its own host.
    Here(DiskHolder),
    /// Of a tar archive, from the offset that was asked for. Empty at its end.
    Bytes(Bytes),
    /// Ask the same again. With what it waits for.
    NotYet(String),
}

impl VolumeDuties {
    pub fn is_empty(&self) -> bool {
        self.uses.is_empty() && self.chores.is_empty()
    }
}

impl ChoreResult {
    /// Whether it is small enough for the log.
    pub fn fits(&self) -> bool {
        crate::model::stored::stored_bytes(self) <= MAX_VOLUME_BYTES
    }
}
