//! Looks after the stored log as a whole: snapshots and archives, backups, and the move to NATS.

mod migrate;
mod restore;
pub(crate) mod upkeep;

use std::{io, path::PathBuf};

pub use migrate::{Migrated, migrate};
use orch_core::{Actor, Event, Generation, LeaderElected, Name, Refusal};
use orch_log::{Head, LogError, RocksLog, StoredRecord};
pub use restore::{Restore, Restored};
pub use upkeep::compact_folder;

pub use crate::secrets::sealed_secrets;
use crate::{ClusterKeyError, clock};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Key(#[from] ClusterKeyError),
    #[error(transparent)]
    Secrets(#[from] Refusal),
    #[error("cannot use {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{0} already holds a log, and nothing was changed; add --overwrite to replace it")]
    Occupied(String),
    #[error(
        "this backup is from another cluster: it was not made under the key in {}; give \
         --cluster-key the key of the server that was backed up",
        .0.display()
    )]
    OtherCluster(PathBuf),
    #[error(
        "the stream in NATS holds another history than this folder, so nothing was copied; see \
         docs/log.md"
    )]
    OtherHistory,
    #[error(
        "record {0} does not continue the stream: either a server is writing to it, or this \
         folder is damaged, which `orch store verify` would show"
    )]
    Overtaken(u64),
    #[error("interrupted; nothing was changed")]
    Interrupted,
}

pub(crate) fn random_generation() -> Generation {
    use std::hash::BuildHasher;
    Generation(std::hash::RandomState::new().hash_one(()) as u32)
}

/// The first record after a restore. It tells agents and subscribers that history has turned. A
/// restore does not write it, so that a restored log has its backup's digest.
pub(crate) fn turning_record(store: &RocksLog, server: Name) -> Option<StoredRecord> {
    let head: Head = store.is_just_restored().then(|| store.last())?;
    let elected = LeaderElected { server, epoch: head.epoch + 1, generation: random_generation() };
    let event = Event { cause: None, actor: Actor::LEADER, request: None, fact: elected.into() };
    let time = clock::now().max(head.time);
    Some(StoredRecord::seal(&head, head.epoch + 1, time, &[event]).expect("it is small"))
}
