use orch_core::{Blob, Hash, Seq};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A server's stored log after `orch store compact`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Compacted {
    /// The events before this `seq` are no longer in the database.
    pub archived_events: u64,
    /// The oldest event that is kept.
    pub first_seq: Seq,
    /// Of the archives and their snapshots.
    pub archive_bytes: u64,
    pub removed_archives: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BaseQuery {
    /// The snapshot after a gap instead: its `resumes.record`.
    pub at: Option<u64>,
}

/// The secrets that the log named when it had this many events, encrypted under the cluster key.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SealedSecrets {
    /// The cluster key's public ID.
    pub cluster: Hash,
    pub events: u64,
    pub secrets: Vec<SealedSecret>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SealedSecret {
    pub id: Hash,
    pub sealed: Blob,
}
