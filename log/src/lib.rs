//! orch's log: hash-chained records of events, the places that keep them, and their fold.

mod archive;
mod backup;
mod error;
mod fold;
mod jetstream;
mod memory;
mod nats;
mod piece;
mod record;
mod rocks;

use std::sync::{LockResult, PoisonError};

pub use backup::{BackupHeader, BackupReader, BackupWriter};
pub use error::LogError;
pub use fold::Fold;
pub use jetstream::JetStreamLog;
pub use memory::MemoryLog;
pub use nats::{NatsConfig, NatsMessage, NatsStream, Published, StreamInfo};
pub use piece::Piece;
pub use record::{Head, Record, StoredRecord};
pub use rocks::{Derive, Filling, Repaired, Retention, RocksLog};

/// Where records are kept. Every implementation passes the cases in `tests/log/contract.rs`.
pub trait Log: Send + Sync + 'static {
    fn head(&self) -> impl Future<Output = Result<Head, LogError>> + Send;

    /// Appends a record if it follows the head; it is durable on `Ok`. Appending the very record
    /// that is already there is `Ok`, which settles a lost acknowledgement. After any other error
    /// than a conflict, [`Log::head`] tells whether the record got in.
    fn append(&self, record: &StoredRecord) -> impl Future<Output = Result<(), LogError>> + Send;

    /// Consecutive records from this number: about `max_bytes` but at least one, and none at the
    /// head.
    fn read(
        &self,
        from: u64,
        max_bytes: usize,
    ) -> impl Future<Output = Result<Vec<StoredRecord>, LogError>> + Send;
}

/// What this crate locks is changed in single steps, so a panic elsewhere leaves it whole.
fn unpoisoned<T>(locked: LockResult<T>) -> T {
    locked.unwrap_or_else(PoisonError::into_inner)
}
