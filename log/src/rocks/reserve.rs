//! Disk space that is set aside, so that the job which has filled the disk can still be stopped.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use rustix::fs::{FallocateFlags, fallocate};

const FILE_NAME: &str = "RESERVE";
/// Enough to reopen the database with a full write-ahead log, and to go on for a while.
const RESERVE_BYTES: u64 = 8 << 20;
/// So that what was just released is not taken back.
const MIN_FREE_BYTES: u64 = 3 * RESERVE_BYTES;
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Reserve {
    path: PathBuf,
    /// None while the file is there.
    next_try: Option<Instant>,
}

impl Reserve {
    pub(super) fn new(folder: &Path) -> Self {
        let path = folder.join(FILE_NAME);
        let is_whole = path.metadata().is_ok_and(|file| file.len() == RESERVE_BYTES);
        Reserve { path, next_try: (!is_whole).then(Instant::now) }
    }

    /// Makes the file if it is missing and there is room.
    pub(super) fn refill(&mut self) {
        if self.next_try.is_some_and(|time| time <= Instant::now()) {
            self.next_try = self.make().is_err().then(|| Instant::now() + RETRY_AFTER);
        }
    }

    /// Whether there was anything to release.
    pub(super) fn release(&mut self) -> bool {
        self.next_try = Some(Instant::now());
        fs::remove_file(&self.path).is_ok()
    }

    fn make(&self) -> io::Result<()> {
        if self.path.parent().is_some_and(|folder| has_less_free(folder, MIN_FREE_BYTES)) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let made = fallocate(File::create(&self.path)?, FallocateFlags::empty(), 0, RESERVE_BYTES);
        Ok(made.inspect_err(|_| drop(fs::remove_file(&self.path)))?)
    }
}

/// False for a file system that does not tell.
pub(super) fn has_less_free(folder: &Path, bytes: u64) -> bool {
    rustix::fs::statvfs(folder).is_ok_and(|disk| {
        let free = if rustix::process::geteuid().is_root() { disk.f_bfree } else { disk.f_bavail };
        disk.f_blocks > 0 && free.saturating_mul(disk.f_frsize) < bytes
    })
}
