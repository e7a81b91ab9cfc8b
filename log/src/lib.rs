//! The places that keep orch's log: RocksDB, JetStream, archives and backups.

mod archive;
mod backup;
mod io_error;
mod jetstream;
mod nats;
mod piece;
mod rocks;

use std::sync::{LockResult, PoisonError};

pub use backup::{BackupHeader, BackupReader, BackupWriter};
use io_error::io_error;
pub use jetstream::JetStreamLog;
pub use nats::{
    NatsConfig, NatsMessage, NatsStream, Published, Room, StreamInfo, check_nats_version,
};
pub use piece::Piece;
pub use rocks::{Derive, Filling, Repaired, Retention, RocksLog, decode_snapshot};

/// What this crate locks is changed in single steps, so a panic elsewhere leaves it whole.
fn unpoisoned<T>(locked: LockResult<T>) -> T {
    locked.unwrap_or_else(PoisonError::into_inner)
}
