//! The newest receipt that a server gave this agent. It outlasts a restart, so that a log which has
//! gone back meanwhile is still found out. It is not synced: an older one is as true.

use std::{
    fs::{self, File},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
};

use orch_core::Receipt;

const FILE_NAME: &str = "receipt";

pub(crate) struct Receipts {
    last: Option<Receipt>,
    file: Option<File>,
}

/// That of the agent whose folder this is. A damaged one proves nothing to a server.
pub fn last_receipt(dir: &Path) -> Option<Receipt> {
    fs::read_to_string(dir.join(FILE_NAME)).ok()?.lines().next()?.parse().ok()
}

/// Whether the agent of this folder has been given work, or has followed a log.
pub fn has_past(dir: &Path) -> bool {
    let mut tasks = fs::read_dir(dir.join("tasks")).into_iter().flatten().flatten();
    last_receipt(dir).is_some() || tasks.any(|entry| entry.path().is_dir())
}

impl Receipts {
    /// On a full disk the agent still starts.
    pub(crate) fn in_folder(dir: &Path) -> Self {
        let path = dir.join(FILE_NAME);
        let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(&path);
        let file = file.inspect_err(|why| tracing::warn!("cannot write {}: {why}", path.display()));
        Receipts { last: last_receipt(dir), file: file.ok() }
    }

    pub(crate) fn last(&self) -> Option<Receipt> {
        self.last
    }

    pub(crate) fn keep(&mut self, receipt: Option<Receipt>) {
        let Some(receipt) = receipt else { return };
        self.last = Some(receipt);
        if let Some(file) = &self.file
            && let Err(error) = file.write_all_at(format!("{receipt}\n").as_bytes(), 0)
        {
            tracing::debug!("cannot write the file `{FILE_NAME}`: {error}");
        }
    }
}
