//! A file system in memory beside a task's folder, so that its secrets never reach the disk.

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
};

use crate::supervisor::{mount_memory, unmount};

const EXTENSION: &str = "memory";

/// None unless it is mounted.
pub(super) fn of(task_dir: &Path) -> Option<PathBuf> {
    let folder = task_dir.with_extension(EXTENSION);
    let [own, above] = [&folder, task_dir.parent()?].map(fs::metadata);
    (own.ok()?.dev() != above.ok()?.dev()).then_some(folder)
}

/// None if the agent may not mount.
pub(super) fn make(task_dir: &Path) -> Option<PathBuf> {
    of(task_dir).or_else(|| {
        let folder = task_dir.with_extension(EXTENSION);
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).ok()?;
        let mounted = mount_memory(&folder).inspect_err(|_| drop(fs::remove_dir(&folder)));
        mounted.ok().map(|()| folder)
    })
}

pub(super) fn remove(task_dir: &Path) -> io::Result<()> {
    if let Some(folder) = of(task_dir) {
        // A copy of the mount may outlast this one, in the namespace of another task.
        let entries = fs::read_dir(&folder)?.flatten().map(|entry| entry.path());
        entries.for_each(|it| drop(fs::remove_dir_all(&it).or_else(|_| fs::remove_file(&it))));
        unmount(&folder)?;
    }
    let _unless_it_never_had_one = fs::remove_dir(task_dir.with_extension(EXTENSION));
    Ok(())
}
