//! Small files that say what kind of log a folder holds.

use std::{
    fs::{self, File},
    io::Write,
    path::Path,
};

use orch_record::LogError;

use super::{
    RocksLog,
    database::{COPY_KEY, RESTORED_KEY},
};
use crate::io_error;

const COPY: &str = "COPY";
pub(super) const RESTORED: &str = "RESTORED";

impl RocksLog {
    /// Notes for good that JetStream holds the log. A cluster's server calls this once the stream
    /// is known to hold all that this folder does, and before it copies a record. The database
    /// notes it too, so that no one lost file lets the log fork.
    pub fn mark_as_copy(&self) -> Result<(), LogError> {
        self.label(COPY, "This log is a copy of a cluster's. Start its server with --nats.\n")?;
        if self.get(COPY_KEY) == Ok(None) {
            self.write_aside(true, |batch| batch.put(COPY_KEY, []))?;
        }
        Ok(())
    }

    /// A server without `--nats` must refuse such a folder, with [`LogError::IsCopy`]: writing to it
    /// would fork the log.
    pub fn is_copy(&self) -> bool {
        self.0.folder.join(COPY).exists() || self.get(COPY_KEY).is_ok_and(|it| it.is_some())
    }

    /// [`Self::is_copy`], of a log that may not open.
    pub fn holds_a_copy(data_dir: &Path) -> bool {
        data_dir.join("log").join(COPY).exists()
    }

    /// Notes that the log ends earlier than it did, as where a backup does. The database notes it
    /// too, so that no one damaged file lets finished work run again.
    pub fn mark_as_restored(&self) -> Result<(), LogError> {
        let records = self.last().records.to_be_bytes();
        self.write_aside(true, |batch| batch.put(RESTORED_KEY, records))?;
        self.label(RESTORED, &restored_text(self.last().records))
    }

    /// Whether nothing has been appended since [`Self::mark_as_restored`].
    pub fn is_just_restored(&self) -> bool {
        let records = self.last().records;
        says_restored_to(&self.0.folder, records)
            || self
                .get(RESTORED_KEY)
                .is_ok_and(|it| it.is_some_and(|it| it == records.to_be_bytes()))
    }

    fn label(&self, name: &str, text: &str) -> Result<(), LogError> {
        let folder = &self.0.folder;
        if self.0.writer.is_none() {
            return Err(LogError::ReadOnly { path: folder.clone() });
        }
        if folder.join(name).exists() {
            return Ok(());
        }
        let written = File::create(folder.join(name)).and_then(|mut file| {
            file.write_all(text.as_bytes())?;
            file.sync_all()?;
            File::open(folder)?.sync_all()
        });
        written.map_err(|error| io_error(folder, error))
    }
}

pub(super) fn says_restored_to(folder: &Path, records: u64) -> bool {
    fs::read_to_string(folder.join(RESTORED)).is_ok_and(|it| it == restored_text(records))
}

fn restored_text(records: u64) -> String {
    format!("Restored from a backup of {records} records.\n")
}
