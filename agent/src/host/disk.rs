//! How full the disk with the tasks' folders is, and what else is mounted in them.

use std::{
    ffi::OsStr,
    fs, io,
    os::unix::{
        ffi::OsStrExt,
        fs::{MetadataExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

const MIN_FREE_BYTES: u64 = 64 << 20;
/// Folders of small tasks use up inodes before bytes, and the log may share the disk.
const MIN_FREE_INODES: u64 = 4096;
const MIN_MARGIN_BYTES: u64 = 16 << 20;
const MAX_MARGIN_BYTES: u64 = 2 << 30;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Disk {
    pub bytes: u64,
    pub free_bytes: u64,
    /// How many more would have to be free for the disk to have room.
    pub lacking_inodes: u64,
}

impl Disk {
    pub(crate) fn of(path: &Path) -> Option<Disk> {
        let disk = rustix::fs::statvfs(path).ok()?;
        let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
        // Some file systems have no fixed number of inodes, and report 0 of 0.
        let lacking_inodes = MIN_FREE_INODES.min(disk.f_files / 20).saturating_sub(disk.f_favail);
        Some(Disk { bytes: bytes(disk.f_blocks), free_bytes: bytes(disk.f_bavail), lacking_inodes })
    }

    pub(crate) fn has_inodes(self) -> bool {
        self.lacking_inodes == 0
    }

    pub(crate) fn has_room(self) -> bool {
        self.free_bytes >= self.floor() && self.has_inodes()
    }

    pub(crate) fn is_short(&self) -> bool {
        self.free_bytes < self.left_by_agent() || !self.has_inodes()
    }

    /// With less than this free, the disk is full.
    pub(crate) fn floor(self) -> u64 {
        MIN_FREE_BYTES.min(self.bytes / 20)
    }

    /// With less than this free, tasks give way, so that the log and the journal need not.
    pub(crate) fn left_by_tasks(self) -> u64 {
        self.floor() + (self.margin() / 2).min(self.bytes / 20)
    }

    /// A task leaves this much free, rather than keep output beyond the default limits.
    pub(crate) fn left_by_writers(self) -> u64 {
        self.floor() + self.margin()
    }

    /// The agent trims such output first, since only it knows whose should go.
    pub(crate) fn left_by_agent(self) -> u64 {
        self.left_by_writers() + self.margin()
    }

    fn margin(self) -> u64 {
        (self.bytes / 40).clamp(MIN_MARGIN_BYTES, MAX_MARGIN_BYTES)
    }
}

pub(crate) fn share_a_disk(a: &Path, b: &Path) -> bool {
    matches!([a, b].map(fs::metadata), [Ok(a), Ok(b)] if a.dev() == b.dev())
}

/// Shows all that is in a folder, until `see` says to stop. It follows no link, and stays on the
/// folder's disk.
pub(crate) fn walk(folder: &Path, mut see: impl FnMut(&fs::Metadata) -> bool) {
    let Some(top) = fs::symlink_metadata(folder).ok().filter(|top| see(top)) else { return };
    let mut folders: Vec<PathBuf> = top.is_dir().then(|| folder.into()).into_iter().collect();
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            match entry.metadata().ok().filter(|it| it.dev() == top.dev()) {
                Some(found) if !see(&found) => return,
                Some(found) if found.is_dir() => folders.push(entry.path()),
                _ => {}
            }
        }
    }
}

/// Gives an agent that is not root its way back into the folders that a task of its user has closed.
pub(crate) fn reopen_folders(folder: PathBuf) {
    let mut folders = vec![folder];
    while let Some(folder) = folders.pop() {
        let Some(found) = fs::symlink_metadata(&folder).ok().filter(|it| it.is_dir()) else {
            continue;
        };
        if found.mode() & 0o500 != 0o500 {
            let _ = fs::set_permissions(&folder, fs::Permissions::from_mode(found.mode() | 0o500));
        }
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        folders.extend(
            entries.filter(|it| it.file_type().is_ok_and(|it| it.is_dir())).map(|it| it.path()),
        );
    }
}

/// The mount points at or below a folder, relative to it. Their data is not orch's.
pub(crate) fn mounts_in(folder: &Path) -> Vec<PathBuf> {
    let escaped = |byte: &u8| match byte {
        b' ' | b'\t' | b'\n' | b'\\' => format!("\\{byte:03o}").into_bytes(),
        _ => vec![*byte],
    };
    let Ok(folder) = folder.canonicalize() else { return Vec::new() };
    let folder: Vec<u8> = folder.as_os_str().as_bytes().iter().flat_map(escaped).collect();
    let below = |line: &[u8]| {
        let point = Path::new(OsStr::from_bytes(line.split(|byte| *byte == b' ').nth(4)?));
        Some(point.strip_prefix(OsStr::from_bytes(&folder)).ok()?.to_owned())
    };
    let table = fs::read("/proc/thread-self/mountinfo").unwrap_or_default();
    table.split(|byte| *byte == b'\n').filter_map(below).collect()
}

pub(crate) fn check_unmounted(folder: &Path) -> io::Result<()> {
    match mounts_in(folder).is_empty() {
        true => Ok(()),
        false => Err(io::Error::other("something is mounted in it")),
    }
}
