//! The frozen fixtures: what each version of the format stored, which every later release must open.

mod freeze;
mod recording;
mod story;

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

pub use freeze::freeze;
use orch_core::FormatVersion;
use orch_harness::files_under;
use orch_log::RocksLog;
use orch_record::{LogError, StoredRecord};

/// The name of the frozen agent's host.
pub const HOST: &str = "frozen";
/// The value of the secret `word`.
pub const SECRET: &str = "not a real secret";
/// No release understands it, so the record that raises the format to it is refused for good.
pub const FUTURE_FORMAT: FormatVersion = FormatVersion(1000);

pub fn folder_of(format: FormatVersion) -> PathBuf {
    fixtures().join(format!("format-{format}"))
}

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("fixtures")
}

/// Copies plain files, which is all that git keeps, into folders that only their owner can read.
pub fn copy_files(from: &Path, to: &Path) -> io::Result<()> {
    for file in files_under(from).into_iter().filter(|it| it.is_file() && !it.is_symlink()) {
        let copy = to.join(file.strip_prefix(from).expect("it was found there"));
        DirBuilder::new().recursive(true).mode(0o700).create(copy.with_file_name(""))?;
        fs::copy(file, copy)?;
    }
    Ok(())
}

/// Every record in a data folder, archived or not.
pub fn records_in(data_dir: &Path) -> Result<Vec<StoredRecord>, LogError> {
    let (log, mut records) = (RocksLog::open_read_only(data_dir)?, Vec::new());
    while (records.len() as u64) < log.last().records {
        records.extend(log.read_blocking(records.len() as u64, 1 << 20)?);
    }
    Ok(records)
}
