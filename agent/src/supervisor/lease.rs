//! The file that says until when leased runs may go on.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
    thread,
    time::Duration,
};

use rustix::time::{ClockId, clock_gettime};

use super::{folders::Folders, procfs::BootId, run_file::frame};

const READ_TRIES: usize = 3;

/// The time since boot. It cannot be set, and goes on while the host is suspended.
pub(super) fn now() -> Duration {
    Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default()
}

/// Overwrites the file in place, which needs no room on a full disk.
pub(super) fn set_end(path: &Path, boot: &BootId, end: Duration) -> io::Result<()> {
    let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(path)?;
    file.write_all_at(&frame::encode(&(boot, end))?, 0)
}

/// What is left of the lease of the agent with this tasks folder. Zero without one.
pub(crate) fn remaining(root: &Path) -> Duration {
    let path = Folders::new(root.into()).lease();
    let end = BootId::current().ok().and_then(|boot| end(&path, &boot));
    end.unwrap_or_default().saturating_sub(now())
}

/// `None` without a readable lease from this boot.
pub(super) fn end(path: &Path, boot: &BootId) -> Option<Duration> {
    for _ in 0..READ_TRIES {
        let bytes = fs::read(path).ok()?;
        if let Some((written_in, end)) = frame::take::<(BootId, Duration)>(&mut &bytes[..]) {
            return (written_in == *boot).then_some(end);
        }
        // The read may have met a renewal half way.
        thread::sleep(Duration::from_millis(1));
    }
    None
}
