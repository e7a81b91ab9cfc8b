//! Removes the oldest archives, and measures what counts against the limit on size.

use std::{
    fs::{self, File},
    sync::{Arc, atomic::Ordering},
};

use orch_core::{Millis, Timestamp};
use orch_record::LogError;

use super::{RocksLog, archives, recovery::bytes_in, snapshot};
use crate::{io_error, unpoisoned};

/// How much history to keep. Whole archives are removed, oldest first, once either limit is passed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    pub max_age: Option<Millis>,
    /// Of the archives, the snapshots, the database's tables and its write-ahead log.
    pub max_bytes: Option<u64>,
}

impl RocksLog {
    /// Removes the archives that are past the limits, and says how many.
    pub fn expire(&self, retention: Retention, now: Timestamp) -> Result<usize, LogError> {
        if retention == Retention::default() {
            return Ok(0);
        }
        let _one_at_a_time = unpoisoned(self.0.saving.lock());
        let (gaps, mut ends) = (self.gaps()?, self.listed()?);
        // History can begin only where there is a state.
        ends.retain(|it| it.first < it.end && !gaps.iter().any(|gap| gap.hides_state_at(it.end)));
        // The database's tables are mostly derived rows, which go with their archives.
        let (tables, count) = (bytes_in(&self.0.folder, &["sst"]), ends.len());
        let (mut removed, mut kept_from) = (0, 0);
        for end in ends.iter().map(|listed| listed.end) {
            let tables = tables / count as u64 * (count - removed) as u64;
            let is_too_large = |max| self.bytes_beside_tables() + tables > max;
            if retention.max_bytes.is_some_and(is_too_large) {
                self.remove_snapshots_behind_the_floor()?;
            }
            let is_too_old =
                |max| self.snapshot_head(end).map(|it| now.since(self.date_of(&it)) > max);
            let has_the_last_record = end == self.last().records;
            if has_the_last_record
                || !retention.max_bytes.is_some_and(is_too_large)
                    && !retention.max_age.map_or(Ok(false), is_too_old)?
            {
                break;
            }
            // It is about to be the only way to the state.
            let base = self.snapshot_path(end);
            let head = self.read_snapshot(&base).map_err(|why| LogError::archive(&base, why))?.head;
            if head.records != end {
                return Err(LogError::archive(&base, "it is not the state at its archive's end"));
            }
            self.remove_before(end)?;
            (removed, kept_from) = (removed + 1, head.next_seq);
        }
        if removed > 0 {
            *unpoisoned(self.0.last_block.lock()) = Arc::default();
            let keys = self.reading(|database| database.derived_before(kept_from))?;
            self.write_aside(false, |batch| keys.iter().for_each(|key| batch.delete(key)))?;
            self.reading(|database| {
                database.reclaim_derived();
                Ok(())
            })?;
        }
        Ok(removed)
    }

    fn remove_before(&self, end: u64) -> Result<(), LogError> {
        let folder = self.archive_folder();
        let remove = || {
            for listed in archives::list(&folder)?.iter().filter(|it| it.first < end) {
                if listed.end <= end {
                    fs::remove_file(&listed.path)?;
                }
            }
            File::open(&folder)?.sync_all()?;
            let older = snapshot::list(&folder)?.into_iter().filter(|(at, _)| *at < end);
            older.map(|(_, path)| path).try_for_each(fs::remove_file)
        };
        remove().map_err(|error| io_error(&folder, error))
    }

    /// They are spares for the newest archive's, so they go before any history does.
    fn remove_snapshots_behind_the_floor(&self) -> Result<(), LogError> {
        let (floor, folder) = (self.archived().records, self.snapshot_folder());
        let all = snapshot::list(&folder).map_err(|error| io_error(&folder, error))?;
        let newer = all.iter().filter(|(at, _)| *at > floor).count();
        if newer < all.len() {
            self.snapshot_head(floor)?;
            self.keep_newest_snapshots(newer)?;
        }
        Ok(())
    }

    fn bytes_beside_tables(&self) -> u64 {
        self.archived_bytes()
            + bytes_in(&self.snapshot_folder(), &["snapshot"])
            + bytes_in(&self.0.folder, &["log"])
    }

    /// The size of the archives and their snapshots.
    pub fn archived_bytes(&self) -> u64 {
        bytes_in(&self.archive_folder(), &["archive", "snapshot"])
    }

    /// Of the records that are not archived, and the rows derived from the log.
    pub fn database_bytes(&self) -> u64 {
        bytes_in(&self.0.folder, &["sst", "log"])
    }

    /// About the size of the records that are not archived. It reads no file.
    pub fn unarchived_bytes(&self) -> u64 {
        self.0.unarchived_bytes.load(Ordering::Relaxed)
    }
}
