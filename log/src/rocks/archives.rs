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
    sync::{Arc, atomic::Ordering},
};

use orch_record::{Fold, Head, LogError, StoredRecord};

use super::{RocksLog, database, gaps, snapshot};
use crate::{
    archive::{Archive, ArchiveWriter, BLOCK_BYTES},
    io_error, unpoisoned,
};

pub(super) const ENDING: &str = ".archive";

/// An archive or a gap, and the records that its name gives it.
pub(super) struct Listed {
    pub(super) first: u64,
    pub(super) end: u64,
    pub(super) path: PathBuf,
}

impl Listed {
    pub(super) fn is_gap(&self) -> bool {
        self.path.extension() == Some(gaps::ENDING[1..].as_ref())
    }

    /// A sound archive under another's name would pass for history that retention has removed.
    pub(super) fn open(&self) -> Result<Archive, LogError> {
        let archive = Archive::open(&self.path)?;
        if (archive.start().records, archive.end().records) != (self.first, self.end) {
            return Err(LogError::archive(&self.path, "it has other records than its name says"));
        }
        Ok(archive)
    }
}

impl RocksLog {
    /// Where the archives end.
    pub fn archived(&self) -> Head {
        *unpoisoned(self.0.floor.lock())
    }

    /// Where the chain stands before the oldest record that is kept.
    pub fn oldest(&self) -> Result<Head, LogError> {
        let floor = self.archived();
        match self.listed()?.iter().find(|it| it.first < it.end) {
            Some(oldest) if oldest.first == 0 => Ok(Head::default()),
            Some(oldest) if oldest.is_gap() => self.snapshot_head(oldest.first),
            Some(oldest) => Ok(oldest.open()?.start()),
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
        let unfinished = folder.join("archiving");
        let written = self.write_archive(&unfinished, floor, &end);
        let bytes = written
            .and_then(|bytes| self.write_snapshot(&folder, fold).map(|()| bytes))
            .inspect_err(|_| drop(fs::remove_file(&unfinished)))?;
        let name = || {
            // Left by a crash before the floor rose. The new one has all their records.
            let is_stale = |it: &&Listed| it.first >= floor.records && it.end <= end.records;
            for stale in list(&folder)?.iter().filter(is_stale).filter(|it| !it.is_gap()) {
                fs::remove_file(&stale.path)?;
            }
            fs::rename(&unfinished, folder.join(stem(floor.records, end.records) + ENDING))?;
            File::open(&folder)?.sync_all()
        };
        name().map_err(|error| io_error(&folder, error))?;
        // First, so that a reader who misses a record in the database knows where it went.
        *unpoisoned(self.0.floor.lock()) = end;
        let is_all = end.records == self.last().records;
        let less = |all: u64| Some(if is_all { 0 } else { all.saturating_sub(bytes) });
        let _ = self.0.unarchived_bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, less);
        self.write_aside(true, |batch| database::raise_floor(batch, &end))?;
        self.reading(|database| {
            database.reclaim_before(end.records);
            Ok(())
        })
    }

    /// Gives the size of the records.
    fn write_archive(&self, path: &Path, start: Head, end: &Head) -> Result<u64, LogError> {
        let failed = |error| io_error(path, error);
        fs::create_dir_all(self.archive_folder()).map_err(failed)?;
        let mut writer = ArchiveWriter::create(path, start).map_err(failed)?;
        let (mut next, mut bytes) = (start.records, 0);
        while next < end.records {
            for record in self.reading(|database| database.page(next, end.records, BLOCK_BYTES))? {
                writer.add(&record).map_err(failed)?;
                (next, bytes) = (next + 1, bytes + record.bytes().len() as u64);
            }
        }
        writer.finish().map_err(failed)?;
        Archive::open(path)?.verify().map(|()| bytes)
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
        let mut listed = self.listed()?;
        listed.retain(|it| !it.is_gap() && it.end <= floor.records);
        let (mut low, mut high) = (0, listed.len());
        let (mut end_before, mut found) = (Head::default(), None);
        while low < high {
            let middle = low.midpoint(high);
            let archive = listed[middle].open()?;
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
            None => Err(self.absence(&end_before, &start, reached)?),
        }
    }

    /// Why no archive has the record that has `reached` something, which lies between these heads.
    fn absence(
        &self,
        before: &Head,
        after: &Head,
        reached: impl Fn(&Head) -> bool,
    ) -> Result<LogError, LogError> {
        let (mut before, mut after) = (*before, *after);
        let between = before.records..after.records;
        let gaps = self.gaps()?.into_iter();
        for gap in gaps.filter(|gap| !gap.is_lost_end() && between.contains(&gap.first.record)) {
            if gap.first.record > 0 && reached(&Head::near(gap.first)) {
                after = Head::near(gap.first);
                break;
            } else if reached(&Head::near(gap.next)) {
                return Ok(LogError::Gap(gap.into()));
            }
            before = Head::near(gap.next);
        }
        let (first, last) = (before.next_seq, after.next_seq.saturating_sub(1));
        Ok(match before.records {
            0 => LogError::Gone { first, last, until: self.date_of(&after) },
            _ => LogError::TakenAway { first, last },
        })
    }

    pub(super) fn archive_folder(&self) -> PathBuf {
        self.0.folder.join(snapshot::ARCHIVE_FOLDER)
    }

    /// The archives and gaps that make up the log, oldest first. The folder is listed each time,
    /// since an operator may take archives away or bring them back.
    pub(super) fn listed(&self) -> Result<Vec<Listed>, LogError> {
        let (folder, floor) = (self.archive_folder(), self.archived().records);
        let mut listed = list(&folder).map_err(|error| io_error(&folder, error))?;
        // A whole archive that is brought back takes the place of the parts that a repair left.
        let mut covered = 0;
        listed.retain(|it| {
            let is_part = it.end <= floor && it.end > covered;
            covered = if is_part && it.first < it.end { it.end } else { covered };
            is_part || it.first == it.end
        });
        Ok(listed)
    }
}

pub(super) fn stem(first: u64, end: u64) -> String {
    format!("{first:020}-{end:020}")
}

/// Oldest first. Of those that begin together, a lost end comes first, and then the longest.
pub(super) fn list(folder: &Path) -> io::Result<Vec<Listed>> {
    let parse = |(stem, path): (String, PathBuf)| {
        let (first, end) = stem.split_once('-')?;
        Some(Listed { first: first.parse().ok()?, end: end.parse().ok()?, path })
    };
    let files = [super::files_ending(folder, ENDING)?, super::files_ending(folder, gaps::ENDING)?];
    let mut listed: Vec<_> = files.into_iter().flatten().filter_map(parse).collect();
    listed.sort_by_key(|it| (it.first, it.first < it.end, std::cmp::Reverse(it.end)));
    Ok(listed)
}
