//! A task's folders, and the agent's own files about it, which lie beside them and out of its reach.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
};

use orch_core::spec::{Folder, Place};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::folder::{Dir, Owner};
use crate::{
    process::{Mount, folder_of, numbers_of},
    reconciler::Recipe,
};

/// For a folder that several users may share. The folder above it keeps all others out.
pub(super) const SHARED_MODE: u32 = 0o777;
const NOMADS_SHARED_FOLDERS: [&str; 3] = ["data", "logs", "tmp"];

pub(super) struct Layout {
    pub(super) task: PathBuf,
    pub(super) owner: Owner,
    /// An image chooses its own user, whom the agent does not know.
    is_container: bool,
    /// Blocking work outlasts a worker that is dropped, and the wiping of secrets waits for it.
    _in_use: TaskTrackerToken,
}

impl Layout {
    /// Makes the folders. Blocks.
    pub(super) fn make(recipe: &Recipe, _in_use: TaskTrackerToken) -> io::Result<Layout> {
        let is_container = recipe.task().container.is_some();
        let layout =
            Layout { task: recipe.task_dir.clone(), owner: owner(recipe), is_container, _in_use };
        let attempt = layout.task.parent().unwrap_or(&layout.task);
        fs::create_dir_all(attempt)?;
        fs::set_permissions(attempt, Permissions::from_mode(0o700))?;
        let own = |mode| if is_container { SHARED_MODE } else { mode };
        let attempt = Dir::open(attempt, layout.owner)?;
        for (folder, mode) in [
            (Folder::Task, own(0o755)),
            (Folder::Secrets, own(0o700)),
            (Folder::Instance, SHARED_MODE),
        ] {
            let path = layout.path(folder);
            attempt.make(&path.file_name().unwrap_or_default().to_string_lossy(), mode)?;
        }
        if recipe.task().files.nomad_folders {
            // Before templates and artifacts, which would make them for their own task's user alone.
            let shared = layout.open(Folder::Instance)?;
            for name in NOMADS_SHARED_FOLDERS {
                if layout.path(Folder::Instance).join(name).symlink_metadata().is_err() {
                    shared.make(name, SHARED_MODE)?;
                }
            }
        }
        Ok(layout)
    }

    pub(super) fn path(&self, folder: Folder) -> PathBuf {
        folder_of(&self.task, folder)
    }

    pub(super) fn own(&self, kind: &str) -> PathBuf {
        self.task.with_extension(kind)
    }

    pub(super) fn open(&self, folder: Folder) -> io::Result<Dir> {
        Dir::open(&self.path(folder), self.owner)
    }

    pub(super) fn write(&self, place: &Place, content: &[u8], mode: u32) -> Result<(), String> {
        let written = self.open(place.folder).and_then(|top| top.write(&place.path, content, mode));
        written.map(drop).map_err(|error| format!("cannot write {}: {error}", place.path))
    }

    pub(super) fn secret_mode(&self) -> u32 {
        if self.is_container { 0o644 } else { 0o600 }
    }

    /// Each folder at the path that the task is told.
    pub(super) fn mounts(&self, recipe: &Recipe) -> Vec<Mount> {
        let mount = |folder| Mount {
            source: self.path(folder),
            target: recipe.sees(folder),
            read_only: false,
        };
        [Folder::Task, Folder::Secrets, Folder::Instance].map(mount).into()
    }
}

/// None if the task runs as the agent does. A user that is unknown is for its driver to report.
fn owner(recipe: &Recipe) -> Owner {
    let task = recipe.task();
    if !rustix::process::geteuid().is_root() {
        return None;
    }
    let numbers = |(user, group): (&str, Option<&str>)| {
        Some((user.parse().ok()?, group.unwrap_or(user).parse().ok()?))
    };
    match &task.container {
        None if recipe.claim.spec.unprivileged => numbers_of(None),
        None => numbers_of(Some(task.user.as_deref()?)),
        Some(_) => task.user_and_group().and_then(numbers),
    }
}
