use std::{io, path::Path};

use orch_record::LogError;

/// A failure of the system or of RocksDB, which passes the system's on as text alone.
pub(crate) fn io_error(path: &Path, error: impl ToString) -> LogError {
    let (path, problem) = (path.to_owned(), error.to_string());
    let mentions = |errno: rustix::io::Errno| {
        let text = io::Error::from(errno).to_string();
        problem.contains(text.split(" (").next().unwrap_or(&text))
    };
    if mentions(rustix::io::Errno::NOSPC) || mentions(rustix::io::Errno::DQUOT) {
        LogError::Full { path }
    } else {
        LogError::Io { path, problem }
    }
}
