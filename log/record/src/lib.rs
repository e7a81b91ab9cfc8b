//! orch's log as values: hash-chained records of events, their fold, and the [`Log`] contract.
//! Nothing here does I/O.

mod error;
mod fold;
mod gap;
mod memory;
mod record;

pub use error::LogError;
pub use fold::Fold;
pub use memory::MemoryLog;
pub use record::{Head, Record, StoredRecord};

/// Where records are kept. Every implementation passes the cases in orch-log's `contract` tests.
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
