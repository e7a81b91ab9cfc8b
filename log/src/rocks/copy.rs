//! The mark of a folder whose log is only a copy of the one in JetStream.

use std::{fs::File, io::Write};

use super::RocksLog;
use crate::LogError;

const FILE_NAME: &str = "COPY";
const TEXT: &str = "This log is a copy of a cluster's. Start its server with --nats.\n";

impl RocksLog {
    /// Notes for good that JetStream holds the log. A cluster's server calls this once the stream
    /// is known to hold all that this folder does, and before it copies a record.
    pub fn mark_as_copy(&self) -> Result<(), LogError> {
        let folder = &self.0.folder;
        if self.0.writer.is_none() {
            return Err(LogError::ReadOnly { path: folder.clone() });
        }
        if self.is_copy() {
            return Ok(());
        }
        let marked = File::create(folder.join(FILE_NAME)).and_then(|mut file| {
            file.write_all(TEXT.as_bytes())?;
            file.sync_all()?;
            File::open(folder)?.sync_all()
        });
        marked.map_err(|error| LogError::io(folder, error))
    }

    /// A server without `--nats` must refuse such a folder, with [`LogError::IsCopy`]: writing to it
    /// would fork the log.
    pub fn is_copy(&self) -> bool {
        self.0.folder.join(FILE_NAME).exists()
    }
}
