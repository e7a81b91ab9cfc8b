//! Small files that say what kind of log a folder holds.

use std::{
    fs::{self, File},
    io::Write,
};

use super::RocksLog;
use crate::LogError;

const COPY: &str = "COPY";
const RESTORED: &str = "RESTORED";

impl RocksLog {
    /// Notes for good that JetStream holds the log. A cluster's server calls this once the stream
    /// is known to hold all that this folder does, and before it copies a record.
    pub fn mark_as_copy(&self) -> Result<(), LogError> {
        self.label(COPY, "This log is a copy of a cluster's. Start its server with --nats.\n")
    }

    /// A server without `--nats` must refuse such a folder, with [`LogError::IsCopy`]: writing to it
    /// would fork the log.
    pub fn is_copy(&self) -> bool {
        self.0.folder.join(COPY).exists()
    }

    /// Notes that the log ends where a backup did.
    pub fn mark_as_restored(&self) -> Result<(), LogError> {
        self.label(RESTORED, &self.restored_text())
    }

    /// Whether nothing has been appended since [`Self::mark_as_restored`].
    pub fn is_just_restored(&self) -> bool {
        fs::read_to_string(self.0.folder.join(RESTORED)).is_ok_and(|it| it == self.restored_text())
    }

    fn restored_text(&self) -> String {
        format!("Restored from a backup of {} records.\n", self.last().records)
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
        written.map_err(|error| LogError::io(folder, error))
    }
}
