//! Gaps in the history. Each is a small file among the archives, in the place of what is missing.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use orch_core::{Gap, Hash};
use orch_record::{Fold, Head, LogError, StoredRecord};

use super::{RocksLog, archives, database, snapshot};
use crate::{
    archive::{Archive, ArchiveWriter},
    io_error, unpoisoned,
};

pub(super) const ENDING: &str = ".gap";

impl RocksLog {
    /// Oldest first. One whose records have been brought back is left out.
    pub fn gaps(&self) -> Result<Vec<Gap>, LogError> {
        let listed = self.listed()?.into_iter().filter(archives::Listed::is_gap);
        let read = |path: PathBuf| match read(&path) {
            // Retention has removed it meanwhile.
            Err(_) if !path.exists() => None,
            gap => Some(gap),
        };
        listed.filter_map(|listed| read(listed.path)).collect()
    }

    /// The state from which the log goes on after a gap.
    pub fn fold_after(&self, gap: &Gap) -> Result<Fold, LogError> {
        let path = self.snapshot_path(gap.resumes.record);
        self.read_snapshot(&path).map_err(|why| LogError::archive(&path, why))
    }

    /// Copies another log's gap, at this one's head. `fold` is the state there. Unless the gap is
    /// a lost end, [`Self::resume_from`] must follow the records that lead to the next snapshot.
    pub fn skip_gap(&self, gap: &Gap, fold: &Fold) -> Result<(), LogError> {
        if gap.is_lost_end() {
            return self.record_gap(gap);
        }
        self.archive(fold)?;
        self.record_gap(gap)?;
        self.raise_to(&Head::after(gap))
    }

    /// Keeps the state that is known again after a gap.
    pub fn resume_from(&self, fold: &Fold) -> Result<(), LogError> {
        if fold.head.records > self.archived().records {
            return self.archive(fold);
        }
        self.keep_snapshot(fold)?;
        self.raise_to(&fold.head)
    }

    /// Makes a log that ends before this fold go on from it. If it has records, they are kept, and
    /// those between are a gap.
    pub fn skip_to(&self, fold: &Fold) -> Result<(), LogError> {
        let last = self.last();
        if fold.head.records <= last.records {
            return Err(LogError::Conflict { number: fold.head.records, records: last.records });
        }
        if last.records > self.archived().records {
            self.archive(&self.fold_to(last.next_seq - 1)?)?;
        }
        let _one_at_a_time = unpoisoned(self.0.saving.lock());
        self.keep_snapshot(fold)?;
        if last.records > 0 {
            let (first, next) = (last.boundary(), fold.head.boundary());
            self.record_gap(&Gap { first, next, resumes: next, parent: fold.head.hash })?;
        }
        self.raise_to(&fold.head)
    }

    /// Begins an archive for the records of a gap.
    pub fn fill(&self, gap: &Gap) -> Result<Filling, LogError> {
        let (head, path) = (self.head_at(gap.first.record)?, self.archive_folder().join("filling"));
        let writer = ArchiveWriter::create(&path, head).map_err(|e| io_error(&path, e))?;
        Ok(Filling { gap: *gap, head, writer, file: Unfinished(path) })
    }

    pub(super) fn keep_snapshot(&self, fold: &Fold) -> Result<(), LogError> {
        let folder = self.archive_folder();
        snapshot::write(&folder, fold).map_err(|error| io_error(&folder, error))
    }

    /// Has the database begin and end at this head.
    pub(super) fn raise_to(&self, head: &Head) -> Result<(), LogError> {
        self.writing(|writer| {
            let mut batch = rocksdb::WriteBatch::default();
            database::raise_floor(&mut batch, head);
            batch.put(database::SNAPSHOT_KEY, head.records.to_be_bytes());
            self.write(batch, true)?;
            *unpoisoned(self.0.floor.lock()) = *head;
            *unpoisoned(self.0.head.lock()) = *head;
            writer.mark.write(head);
            Ok(())
        })
    }

    pub(super) fn record_gap(&self, gap: &Gap) -> Result<(), LogError> {
        let folder = self.archive_folder();
        let body = rmp_serde::to_vec_named(gap).expect("a gap always encodes");
        let write = || {
            fs::create_dir_all(&folder)?;
            let unfinished = folder.join("unfinished");
            let mut file = File::create(&unfinished)?;
            file.write_all(&[&Hash::of(&body).0[..], &body].concat())?;
            file.sync_all()?;
            let name = archives::stem(gap.first.record, gap.next.record) + ENDING;
            fs::rename(unfinished, folder.join(name))?;
            folder.ancestors().take(2).try_for_each(|folder| File::open(folder)?.sync_all())
        };
        write().map_err(|error: io::Error| io_error(&folder, error))
    }
}

pub(super) fn read(path: &Path) -> Result<Gap, LogError> {
    let bytes = fs::read(path).map_err(|error| LogError::archive(path, error))?;
    let parts = bytes.split_first_chunk::<32>().filter(|(sum, body)| Hash::of(body).0 == **sum);
    let gap = parts.and_then(|(_, body)| rmp_serde::from_slice::<Gap>(body).ok());
    let is_named_so = |gap: &Gap| {
        path.file_stem() == Some(archives::stem(gap.first.record, gap.next.record).as_ref())
    };
    gap.filter(is_named_so).ok_or_else(|| LogError::archive(path, "it does not match its checksum"))
}

/// The records of a gap, as they come from elsewhere. Nothing changes unless it is finished.
pub struct Filling {
    gap: Gap,
    head: Head,
    writer: ArchiveWriter,
    file: Unfinished,
}

struct Unfinished(PathBuf);

impl Drop for Unfinished {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

impl Filling {
    /// The number of the next record, while one is missing.
    pub fn wanted(&self) -> Option<u64> {
        Some(self.head.records).filter(|next| *next < self.gap.next.record)
    }

    /// Records past the gap are left out.
    pub fn add(&mut self, records: &[StoredRecord]) -> Result<(), LogError> {
        for record in records.iter().take_while(|record| record.number() < self.gap.next.record) {
            record.follows(&self.head)?;
            self.writer.add(record).map_err(|error| io_error(&self.file.0, error))?;
            self.head = record.head();
        }
        Ok(())
    }

    pub fn finish(self) -> Result<(), LogError> {
        let Filling { gap, head, writer, file } = self;
        if head.hash != gap.parent {
            return Err(LogError::damaged(gap.first.seq, "these records do not close the gap"));
        }
        let (path, failed) = (&file.0, |error| io_error(&file.0, error));
        writer.finish().map_err(failed)?;
        Archive::open(path)?.verify()?;
        let name = archives::stem(gap.first.record, gap.next.record) + archives::ENDING;
        fs::rename(path, path.with_file_name(name)).map_err(failed)?;
        File::open(path.with_file_name("")).and_then(|folder| folder.sync_all()).map_err(failed)
    }
}
