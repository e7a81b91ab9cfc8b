//! Tells a torn last write from damage, before anything is written.
//!
//! Opening for writing discards whatever follows a break in the write-ahead log. So the log is first
//! opened for reading and held against its [`Mark`] and its other files, and a damaged one is left
//! exactly as it is.

use std::{
    fs,
    path::{Path, PathBuf},
};

use orch_record::{Head, LogError};
use rocksdb::DBRecoveryMode;

use super::{
    archives,
    database::{Database, is_damage, options},
    mark::Mark,
    snapshot, wal,
};
use crate::io_error;

/// Whether a database was ever completed here. RocksDB writes `CURRENT` before any data.
pub(super) fn exists(folder: &Path) -> Result<bool, LogError> {
    let current = folder.join("CURRENT").try_exists();
    let current = current.map_err(|error| io_error(folder, error))?;
    Ok(current
        || Mark::read(folder).records > 0
        || bytes_in(folder, &["log", "sst"]) > 0
        || furthest_file(folder).is_some())
}

/// The snapshot or archive that tells of the most records. They were durable before it was written.
pub(super) fn furthest_file(folder: &Path) -> Option<(u64, PathBuf)> {
    let archives = archives::list(&folder.join(snapshot::ARCHIVE_FOLDER)).unwrap_or_default();
    let ends = archives.into_iter().map(|archive| (archive.end, archive.path));
    ends.chain(snapshot::list_all(folder).unwrap_or_default()).max()
}

/// The size of the files with these extensions.
pub(super) fn bytes_in(folder: &Path, extensions: &[&str]) -> u64 {
    let files = fs::read_dir(folder).into_iter().flatten().flatten();
    files
        .filter(|file| extensions.iter().any(|end| file.path().extension() == Some(end.as_ref())))
        .filter_map(|file| Some(file.metadata().ok()?.len()))
        .sum()
}

/// Opens the log for reading, if nothing is missing from its end but a write that was never
/// acknowledged.
pub(super) fn inspect(folder: &Path) -> Result<(Database, Head), LogError> {
    // Read first: a running server only ever moves these on.
    let (mark, furthest) = (Mark::read(folder), furthest_file(folder));
    let mut written: Option<(u64, u64)> = None;
    wal::scan(folder, |record| {
        let (first, last) = written.unwrap_or((u64::MAX, 0));
        written = Some((first.min(record.number()), last.max(record.number())));
    });
    let open = |mode| Database::for_reading(folder, &options(mode));
    // This mode accepts a file that ends early, and refuses a checksum that does not match.
    let (database, mismatch) = match open(DBRecoveryMode::TolerateCorruptedTailRecords) {
        Ok(database) => (database, None),
        Err(error) => {
            let database = open(DBRecoveryMode::PointInTime);
            (database.map_err(|error| locate(folder, error))?, Some(error))
        }
    };
    let records = database.count().map_err(|error| locate(folder, error))?;
    let (head, floor) = (database.head_at(records)?, database.stored_floor()?);
    let damaged = |problem: String| Err(LogError::damaged(database.intact_until(), problem));

    let has_more = written.is_some_and(|(_, last)| last >= records);
    if let Some(error) = mismatch.filter(|_| records < mark.records || has_more) {
        return damaged(format!("the write-ahead log in {} ({error})", folder.display()));
    }
    if records < mark.records {
        let (folder, acknowledged) = (folder.display(), mark.records);
        return damaged(format!(
            "{acknowledged} records were written to {folder}, and only {records} can be read"
        ));
    } else if let Some(marked) = mark.records.checked_sub(1)
        && marked >= floor.records
    {
        let record = database.record(marked)?;
        if record.head().hash != mark.hash {
            let problem = format!("record {marked} is not the one that was written");
            let seq = database.intact_until().min(record.first_seq());
            return Err(LogError::damaged(seq, problem));
        }
    }
    if has_more {
        return damaged(format!("the write-ahead log in {} breaks off", folder.display()));
    }
    if let Some((end, path)) = furthest.filter(|(end, _)| *end > records) {
        let path = path.display();
        return damaged(format!("{path} tells of {end} records, and only {records} can be read"));
    }
    // RocksDB takes a catalogue that is cut short for whole, and deletes the tables that it lacks.
    if written.is_some_and(|(first, _)| first > floor.records && database.lacks(first - 1)) {
        return damaged(format!("the MANIFEST in {} has lost tables", folder.display()));
    }
    Ok((database, head))
}

/// Finds how far the records can be read in a database that RocksDB refuses.
pub(super) fn locate(folder: &Path, error: rocksdb::Error) -> LogError {
    if !is_damage(&error) {
        return io_error(folder, error);
    }
    let mut lenient = options(DBRecoveryMode::PointInTime);
    lenient.set_paranoid_checks(false);
    let intact = Database::for_reading(folder, &lenient).map(|database| database.intact_until());
    LogError::damaged(intact.unwrap_or(0), error)
}
