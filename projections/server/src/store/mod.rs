//! Looks after the stored log as a whole: snapshots and archives, backups, and the move to NATS.

pub(crate) mod as_of;
mod carry_over;
pub(crate) mod ended_attempts;
mod folder;
pub(crate) mod identity;
mod migrate;
mod repair;
mod replace_file;
mod reset;
mod restore;
pub(crate) mod retired_jobs;
pub(crate) mod retired_records;
pub(crate) mod scrub;
pub(crate) mod upkeep;

use std::{io, path::PathBuf};

pub(crate) use carry_over::begin_generation;
pub use folder::{Checked, Folder, FolderError};
pub use migrate::{Migrated, migrate};
use orch_core::{Actor, Event, Fact, Generation, LeaderElected, Name, Refusal, Seq};
use orch_log::RocksLog;
use orch_record::{Head, LogError, StoredRecord};
pub(crate) use repair::derive;
pub use repair::{Repair, repair};
pub(crate) use replace_file::replace_file;
pub use restore::{Restore, Restored};
pub use upkeep::compact_folder;

pub use crate::security::secrets::sealed_secrets;
use crate::{ClusterKeyError, runtime::clock};

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Key(#[from] ClusterKeyError),
    #[error(transparent)]
    Folder(#[from] FolderError),
    #[error("{} is not lost, so nothing was changed; to replace it, move it away first", .0.display())]
    NotLost(PathBuf),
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
         docs/concepts/log.md"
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
/// restore writes it only to carry something over, so that a restored log has its backup's digest.
pub(crate) fn turning_record(store: &RocksLog, server: Name) -> Option<StoredRecord> {
    store.is_just_restored().then(|| election_after(&store.last(), server, random_generation()))
}

pub(crate) fn election_after(head: &Head, server: Name, generation: Generation) -> StoredRecord {
    let elected = LeaderElected { server, epoch: head.epoch + 1, generation };
    let event = Event::new(Actor::LEADER, elected);
    let time = clock::now().max(head.time);
    StoredRecord::seal(head, head.epoch + 1, time, &[event]).expect("it is small")
}

/// None if it cannot be read. It reads the disk.
pub(crate) fn fact_at(store: &RocksLog, seq: Seq) -> Option<Fact> {
    let page = store.read_blocking(store.record_at_seq(seq).ok()?, 0).ok()?;
    let record = page.first()?.decode().ok()?;
    Some(record.events.into_iter().nth(seq.checked_sub(record.first_seq)? as usize)?.fact)
}
