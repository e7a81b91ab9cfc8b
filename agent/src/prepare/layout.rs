//! A task's folders, and the agent's own files about it, which lie beside them and out of its reach.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use orch_core::spec::{Folder, Place};
use orch_reconciler::{
    Recipe,
    run::{LINKED_FILES, LOCAL_FOLDER, Mount, TASK_DIR_INSIDE, folder_of},
};
use tokio_util::{sync::CancellationToken, task::task_tracker::TaskTrackerToken};

use super::{
    folder::{Access, Dir, Owner},
    memory,
};
use crate::{drivers::Drivers, supervisor::numbers_of};

/// For a folder that several users may share. The folder above it keeps all others out.
pub(super) const SHARED_MODE: u32 = 0o777;
const NOMADS_SHARED_FOLDERS: [&str; 3] = ["data", "logs", "tmp"];
/// Beside the tasks' folders, so that `../alloc` leads to the instance's.
const NOMADS_SHARED_NAME: &str = "alloc";

pub(super) struct Layout {
    pub(super) task: PathBuf,
    pub(super) owner: Owner,
    /// An image chooses its own user, whom the agent does not know.
    is_container: bool,
    /// The secrets folder as the task sees it, if that is in memory.
    memory: Option<PathBuf>,
    /// The run is over, so long work is to be given up.
    pub(super) ended: CancellationToken,
    /// Blocking work outlasts a worker that is dropped, and the wiping of secrets waits for it.
    _in_use: TaskTrackerToken,
}

impl Layout {
    /// Makes the folders. Blocks.
    pub(super) fn make(
        recipe: &Recipe,
        drivers: &Drivers,
        _in_use: TaskTrackerToken,
        ended: CancellationToken,
    ) -> io::Result<Layout> {
        let is_container = recipe.task().container.is_some();
        let (task, owner) = (recipe.task_dir.clone(), owner(recipe));
        let mut layout = Layout { task, owner, is_container, memory: None, ended, _in_use };
        let attempt = recipe.task_dir.parent().unwrap_or(&recipe.task_dir);
        fs::create_dir_all(attempt)?;
        fs::set_permissions(attempt, Permissions::from_mode(0o700))?;
        let own = |mode| if is_container { SHARED_MODE } else { mode };
        let (attempt, secrets) = (Dir::open(attempt, owner)?, layout.path(Folder::Secrets));
        let name_of =
            |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let task = attempt.make(&name_of(&layout.task), own(0o755))?;
        attempt.make(&name_of(&layout.path(Folder::Instance)), SHARED_MODE)?;
        let is_first_run = secrets.symlink_metadata().is_err();
        let wants_memory =
            || recipe.may_have_secrets() && (!is_container || drivers.engine_sees_mounts());
        let has_memory = secrets.is_symlink() || (is_first_run && wants_memory());
        match has_memory.then(|| memory::make(&layout.task)).flatten() {
            Some(memory) => {
                Dir::open(&memory, owner)?.make("secrets", own(0o700))?;
                attempt.link(&name_of(&secrets), &Path::new(&name_of(&memory)).join("secrets"))?;
                layout.memory = Some(recipe.sees(Folder::Secrets));
            }
            None => drop(attempt.make(&name_of(&secrets), own(0o700))?),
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
        if recipe.task().files.local_folder {
            // It fails for a link, which a task could have left there to have its target mounted.
            task.make(LOCAL_FOLDER, own(0o755))?;
            if !recipe.task().is_enclosed() {
                let _it_may_have_put_something_else_there = task.make("tmp", 0o755);
                let shared = name_of(&layout.path(Folder::Instance));
                attempt.link(NOMADS_SHARED_NAME, Path::new(&shared))?;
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

    pub(super) fn write(
        &self,
        place: &Place,
        content: &[u8],
        access: Access,
    ) -> Result<(), String> {
        let written =
            self.open(place.folder).and_then(|top| top.write_with(&place.path, content, access));
        written.map(drop).map_err(|error| format!("cannot write {}: {error}", place.path))
    }

    /// A file in the task's own folder becomes a link into its secrets folder, if that is in memory.
    pub(super) fn write_secret(
        &self,
        place: &Place,
        content: &[u8],
        access: Access,
    ) -> Result<(), String> {
        let Some(seen) = self.memory.as_ref().filter(|_| place.folder == Folder::Task) else {
            return self.write(place, content, access);
        };
        let kept =
            Place { folder: Folder::Secrets, path: format!("{LINKED_FILES}/{}", place.path) };
        self.write(&kept, content, access)?;
        let linked =
            self.open(Folder::Task).and_then(|top| top.link(&place.path, &seen.join(kept.path)));
        linked.map_err(|error| format!("cannot write {}: {error}", place.path))
    }

    pub(super) fn secret_mode(&self) -> u32 {
        if self.is_container { 0o644 } else { 0o600 }
    }

    /// Each folder at the path that the task is told.
    pub(super) fn mounts(&self, recipe: &Recipe) -> Vec<Mount> {
        let mount = |folder| Mount::new(self.path(folder), recipe.sees(folder), false);
        let mut all = Vec::from([Folder::Task, Folder::Secrets, Folder::Instance].map(mount));
        if recipe.task().files.local_folder {
            let link = self.task.with_file_name(NOMADS_SHARED_NAME);
            let (source, target) = match recipe.task().is_enclosed() {
                true => (self.task.join(LOCAL_FOLDER), TASK_DIR_INSIDE.into()),
                false => (link.clone(), link),
            };
            all.retain(|mount| mount.target != target);
            all.push(Mount { source, target, ..mount(Folder::Task) });
        }
        all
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
        Some(_) if !recipe.claim.spec.unprivileged => task.user_and_group().and_then(numbers),
        _ => numbers_of(Some(&recipe.claim.user_of(task)?)),
    }
}
