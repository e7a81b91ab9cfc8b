//! Tells a torn last write from damage, before anything is written.
//!
//! Opening for writing discards whatever follows a break in the write-ahead log. So the log is first
//! opened for reading and held against its [`Mark`], and a damaged one is left exactly as it is.

use std::{fs, path::Path};

use rocksdb::DBRecoveryMode;

use super::{
    database::{Database, is_damage, options},
    mark::Mark,
};
use crate::{Head, LogError};

/// Whether a database was ever completed here. RocksDB writes `CURRENT` before any data.
pub(super) fn exists(folder: &Path) -> Result<bool, LogError> {
    let current = folder.join("CURRENT").try_exists();
    let current = current.map_err(|error| LogError::io(folder, error))?;
    Ok(current || Mark::read(folder).records > 0 || bytes_in(folder, &["log", "sst"]) > 0)
}

/// The size of the files with these extensions.
pub(super) fn bytes_in(folder: &Path, extensions: &[&str]) -> u64 {
    let files = fs::read_dir(folder).into_iter().flatten().flatten();
    files
        .filter(|file| extensions.iter().any(|end| file.path().extension() == Some(end.as_ref())))
        .filter_map(|file| Some(file.metadata().ok()?.len()))
        .sum()
}

/// Opens the log for reading, if nothing is missing from its end but a torn last write.
pub(super) fn inspect(folder: &Path) -> Result<(Database, Head), LogError> {
    // Read first: a running server only ever moves it on.
    let mark = Mark::read(folder);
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
    let head = database.head_at(records)?;
    let damaged = |problem: String| Err(LogError::damaged(database.intact_until(), problem));

    if let Some(error) = mismatch {
        let beyond = open(DBRecoveryMode::SkipAnyCorruptedRecord).and_then(|all| all.count());
        if records < mark.records || beyond.is_ok_and(|beyond| beyond > records) {
            return damaged(format!("the write-ahead log in {} ({error})", folder.display()));
        }
    }
    if records + 1 == mark.records {
        tracing::warn!(
            "the last record of the log, from seq {}, was cut short and is left out",
            head.next_seq
        );
    } else if records < mark.records {
        let (folder, acknowledged) = (folder.display(), mark.records);
        return damaged(format!(
            "{acknowledged} records were written to {folder}, and only {records} can be read"
        ));
    } else if let Some(marked) = mark.records.checked_sub(1)
        && marked >= database.floor().records
    {
        let record = database.record(marked)?;
        if record.head().hash != mark.hash {
            let problem = format!("record {marked} is not the one that was written");
            let seq = database.intact_until().min(record.first_seq());
            return Err(LogError::damaged(seq, problem));
        }
    }
    Ok((database, head))
}

/// Finds how far the records can be read in a database that RocksDB refuses.
pub(super) fn locate(folder: &Path, error: rocksdb::Error) -> LogError {
    if !is_damage(&error) {
        return LogError::io(folder, error);
    }
    let mut lenient = options(DBRecoveryMode::PointInTime);
    lenient.set_paranoid_checks(false);
    let intact = Database::for_reading(folder, &lenient).map(|database| database.intact_until());
    LogError::damaged(intact.unwrap_or(0), error)
}
