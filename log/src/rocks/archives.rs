//! The older part of the log, in archives beside the database.
//!
//! The database's floor says where its own records begin. It rises only to the end of an archive
//! that is on disk and has been read back, so every record is in one place or the other until
//! retention removes it. Each archive has the snapshot of its end beside it, from which the log
//! can be folded once the archive has gone.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use orch_core::{Millis, Timestamp};

use super::{RocksLog, database, snapshot};
use crate::{
    Fold, Head, LogError, StoredRecord,
    archive::{Archive, ArchiveWriter, BLOCK_BYTES},
    unpoisoned,
};

/// How much history to keep. Whole archives are removed, oldest first, once either limit is passed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    pub max_age: Option<Millis>,
    /// Of the archives, their snapshots and the database's tables.
    pub max_bytes: Option<u64>,
}

struct Listed {
    first: u64,
    end: u64,
    path: PathBuf,
}

impl RocksLog {
    /// Where the archives end.
    pub fn archived(&self) -> Head {
        *unpoisoned(self.0.floor.lock())
    }

    /// Where the chain stands before the oldest record that is kept.
    pub fn oldest(&self) -> Result<Head, LogError> {
        let floor = self.archived();
        match self.archives_before(&floor)?.first() {
            Some(oldest) if oldest.first == 0 => Ok(Head::default()),
            Some(oldest) => Ok(Archive::open(&oldest.path)?.start()),
            None => Ok(floor),
        }
    }

    /// Moves the records up to this fold into an archive. Nothing changes if that fails.
    pub fn archive(&self, fold: &Fold) -> Result<(), LogError> {
        let _one_at_a_time = unpoisoned(self.0.saving.lock());
        let (floor, end) = (self.archived(), fold.head);
        if end.records <= floor.records {
            return Ok(());
        }
        let folder = self.archive_folder();
        self.write_snapshot(&folder, fold)?;
        let unfinished = folder.join("unfinished");
        let written = self.write_archive(&unfinished, floor, &end);
        written.inspect_err(|_| drop(fs::remove_file(&unfinished)))?;
        let name = || {
            // Left by a crash before the floor rose.
            for stale in list(&folder)?.iter().filter(|it| it.first >= floor.records) {
                fs::remove_file(&stale.path)?;
            }
            let name = format!("{:020}-{:020}.archive", floor.records, end.records);
            fs::rename(&unfinished, folder.join(name))?;
            File::open(&folder)?.sync_all()
        };
        name().map_err(|error| LogError::io(&folder, error))?;
        // First, so that a reader who misses a record in the database knows where it went.
        *unpoisoned(self.0.floor.lock()) = end;
        self.write_aside(database::raising_floor(&end), true)?;
        self.reading(|database| {
            database.reclaim_before(end.records);
            Ok(())
        })
    }

    fn write_archive(&self, path: &Path, start: Head, end: &Head) -> Result<(), LogError> {
        let failed = |error| LogError::io(path, error);
        let mut writer = ArchiveWriter::create(path, start).map_err(failed)?;
        let mut next = start.records;
        while next < end.records {
            let block = self.reading(|database| database.page(next, end.records, BLOCK_BYTES))?;
            writer.add_block(&block).map_err(failed)?;
            next += block.len() as u64;
        }
        writer.finish().map_err(failed)?;
        Archive::open(path)?.verify()
    }

    /// Removes the archives that are past the limits, and says how many.
    pub fn expire(&self, retention: Retention, now: Timestamp) -> Result<usize, LogError> {
        let _one_at_a_time = unpoisoned(self.0.saving.lock());
        let folder = self.archive_folder();
        let (mut removed, mut kept_from) = (0, 0);
        let archives = self.archives_before(&self.archived())?;
        // The database's tables are mostly derived rows, which go with their archives.
        let (tables, count) = (super::recovery::bytes_in(&self.0.folder, &["sst"]), archives.len());
        for listed in archives {
            let bytes = || self.archived_bytes() + tables / count as u64 * (count - removed) as u64;
            let is_too_large = retention.max_bytes.is_some_and(|max| bytes() > max);
            let is_too_old = |max| {
                Archive::open(&listed.path).map(|it| now.since(self.date_of(&it.end())) > max)
            };
            let has_the_last_record = listed.end == self.last().records;
            if has_the_last_record
                || !is_too_large && !retention.max_age.map_or(Ok(false), is_too_old)?
            {
                break;
            }
            // It is about to be the only way to the state.
            let base = snapshot::path_of(&folder, listed.end);
            let end = self.read_snapshot(&base).map_err(|why| LogError::archive(&base, why))?.head;
            if end.records != listed.end {
                return Err(LogError::archive(&base, "it is not the state at its archive's end"));
            }
            let remove = || {
                fs::remove_file(&listed.path)?;
                File::open(&folder)?.sync_all()?;
                let older = snapshot::list(&folder)?.into_iter().filter(|(at, _)| *at < listed.end);
                older.map(|(_, path)| path).try_for_each(fs::remove_file)
            };
            remove().map_err(|error| LogError::io(&folder, error))?;
            (removed, kept_from) = (removed + 1, end.next_seq);
        }
        if removed > 0 {
            *unpoisoned(self.0.last_block.lock()) = Arc::default();
            self.write_aside(self.reading(|database| database.derived_before(kept_from))?, false)?;
            self.reading(|database| {
                database.reclaim_derived();
                Ok(())
            })?;
        }
        Ok(removed)
    }

    /// The size of the archives and their snapshots.
    pub fn archived_bytes(&self) -> u64 {
        super::recovery::bytes_in(&self.archive_folder(), &["archive", "snapshot"])
    }

    /// Of the records that are not archived, and the rows derived from the log.
    pub fn database_bytes(&self) -> u64 {
        super::recovery::bytes_in(&self.0.folder, &["sst", "log"])
    }

    /// Makes a log that ends before this fold go on from it. The records between stay missing.
    pub fn skip_to(&self, fold: &Fold) -> Result<(), LogError> {
        let _one_at_a_time = unpoisoned(self.0.saving.lock());
        let (folder, records) = (self.archive_folder(), self.last().records);
        if fold.head.records <= records {
            return Err(LogError::Conflict { number: fold.head.records, records });
        }
        snapshot::write(&folder, fold).map_err(|error| LogError::io(&folder, error))?;
        let mut batch = database::raising_floor(&fold.head);
        batch.put(database::SNAPSHOT_KEY, fold.head.records.to_be_bytes());
        self.writing(|writer| {
            self.write(batch, true)?;
            *unpoisoned(self.0.floor.lock()) = fold.head;
            *unpoisoned(self.0.head.lock()) = fold.head;
            writer.mark.write(&fold.head);
            Ok(())
        })?;
        let earlier = self.archives_before(&fold.head)?.into_iter().map(|listed| listed.path);
        earlier.rev().try_for_each(fs::remove_file).map_err(|error| LogError::io(&folder, error))
    }

    /// The block of the first archived record after which the chain has `reached` something. It
    /// must have by the floor.
    pub(super) fn archived_block(
        &self,
        reached: impl Fn(&Head) -> bool,
    ) -> Result<Arc<[StoredRecord]>, LogError> {
        let last_read = unpoisoned(self.0.last_block.lock()).clone();
        if let (Some(first), Some(last)) = (last_read.first(), last_read.last())
            && !reached(&first.head())
            && reached(&last.head())
        {
            return Ok(last_read);
        }
        let floor = self.archived();
        let listed = self.archives_before(&floor)?;
        let (mut low, mut high) = (0, listed.len());
        let (mut end_before, mut found) = (Head::default(), None);
        while low < high {
            let middle = low.midpoint(high);
            let archive = Archive::open(&listed[middle].path)?;
            if reached(&archive.end()) {
                (high, found) = (middle, Some(archive));
            } else {
                (low, end_before) = (middle + 1, archive.end());
            }
        }
        let start = found.as_ref().map_or(floor, Archive::start);
        match found.filter(|_| start.records == 0 || !reached(&start)) {
            Some(archive) => {
                let block = Arc::from(archive.block_where(reached)?);
                *unpoisoned(self.0.last_block.lock()) = Arc::clone(&block);
                Ok(block)
            }
            None => Err(LogError::Gone {
                first: end_before.next_seq,
                last: start.next_seq.saturating_sub(1),
                until: self.date_of(&start),
            }),
        }
    }

    pub(super) fn archive_folder(&self) -> PathBuf {
        self.0.folder.join(snapshot::ARCHIVE_FOLDER)
    }

    /// The folder is listed each time, since an operator may take archives away or bring them back.
    fn archives_before(&self, floor: &Head) -> Result<Vec<Listed>, LogError> {
        let folder = self.archive_folder();
        let mut listed = list(&folder).map_err(|error| LogError::io(&folder, error))?;
        listed.retain(|archive| archive.end <= floor.records);
        Ok(listed)
    }
}

/// Oldest first.
fn list(folder: &Path) -> io::Result<Vec<Listed>> {
    let parse = |(stem, path): (String, PathBuf)| {
        let (first, end) = stem.split_once('-')?;
        Some(Listed { first: first.parse().ok()?, end: end.parse().ok()?, path })
    };
    Ok(super::files_ending(folder, ".archive")?.into_iter().filter_map(parse).collect())
}
