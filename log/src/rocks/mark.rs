//! The mark: a small file that tells how far the log had been acknowledged.
//!
//! RocksDB cannot tell a torn tail from a damaged length field, a zeroed block or a missing file,
//! and would drop what follows without a word. The mark is written after each sync and is not synced
//! itself, so it is cheap, and may lag after a power cut, but never runs ahead.

use std::{
    fs::{self, File, TryLockError},
    os::unix::fs::FileExt,
    path::Path,
    time::Duration,
};

use orch_core::Hash;
use orch_record::{Head, LogError};

use crate::io_error;

pub(super) const FILE_NAME: &str = "ACKNOWLEDGED";
/// [`MarkFile::is_locked`] holds the lock for a moment.
const LOCK_TRIES: u32 = 25;
const LOCK_PAUSE: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Default)]
pub(super) struct Mark {
    pub(super) records: u64,
    pub(super) hash: Hash,
}

impl Mark {
    /// A mark that is missing or unreadable promises nothing.
    pub(super) fn read(folder: &Path) -> Mark {
        let parse = |bytes: Vec<u8>| {
            let (checksum, body) = bytes.split_first_chunk::<32>()?;
            let (records, hash) = body.split_first_chunk()?;
            let mark =
                Mark { records: u64::from_be_bytes(*records), hash: Hash(hash.try_into().ok()?) };
            (Hash::of(body).0 == *checksum).then_some(mark)
        };
        fs::read(folder.join(FILE_NAME)).ok().and_then(parse).unwrap_or_default()
    }
}

/// The right to write a log. Unlike RocksDB's own lock, it holds while the database is reopened.
pub(super) struct MarkFile(File);

impl MarkFile {
    pub(super) fn lock(folder: &Path) -> Result<Self, LogError> {
        let path = folder.join(FILE_NAME);
        let file = File::options().write(true).create(true).truncate(false).open(&path);
        let file = file.map_err(|error| io_error(&path, error))?;
        for _ in 0..LOCK_TRIES {
            match file.try_lock() {
                Ok(()) => return Ok(MarkFile(file)),
                Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_PAUSE),
                Err(TryLockError::Error(error)) => return Err(io_error(&path, error)),
            }
        }
        Err(LogError::Locked { path: folder.to_owned() })
    }

    pub(super) fn is_locked(folder: &Path) -> bool {
        File::open(folder.join(FILE_NAME))
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// `head` must be durable. It stays so if this fails, so a failure is only worth a warning.
    pub(super) fn write(&self, head: &Head) {
        let body = [&head.records.to_be_bytes()[..], &head.hash.0].concat();
        if let Err(error) = self.0.write_all_at(&[&Hash::of(&body).0[..], &body].concat(), 0) {
            tracing::warn!("cannot update the log's {FILE_NAME} file: {error}");
        }
    }
}

impl Drop for MarkFile {
    fn drop(&mut self) {
        // A child between fork and exec shares the lock, so closing alone may not release it.
        let _ = self.0.unlock();
    }
}
