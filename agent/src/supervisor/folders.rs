//! Where a run's files are. These paths are made of numbers alone, never of a user's names.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use orch_core::{AttemptId, protocol::session::OutputStream};
use orch_reconciler::run::RunId;

use super::{if_found, output};

/// A task's runs take turns at this many files, so endless restarts take no more room.
pub(super) const RUN_FILES_PER_TASK: u32 = 8;

pub(super) struct Folders {
    root: PathBuf,
}

impl Folders {
    pub(super) fn new(root: PathBuf) -> Self {
        Folders { root }
    }

    pub(super) fn root(&self) -> &Path {
        &self.root
    }

    pub(super) fn lease(&self) -> PathBuf {
        self.root.join("lease")
    }

    /// See [`output::tree`].
    pub(super) fn tree(&self) -> PathBuf {
        self.root.with_file_name("logs")
    }

    pub(super) fn attempt(&self, attempt: AttemptId) -> PathBuf {
        self.root.join(attempt.to_string())
    }

    pub(super) fn task(&self, attempt: AttemptId, task: u32) -> PathBuf {
        self.attempt(attempt).join(task.to_string())
    }

    pub(super) fn output(&self, attempt: AttemptId, task: u32, stream: OutputStream) -> PathBuf {
        self.attempt(attempt).join(format!("{task}.{stream}"))
    }

    pub(super) fn run_file(&self, id: RunId) -> PathBuf {
        self.attempt(id.attempt).join(format!("{}.run.{}", id.task, id.run % RUN_FILES_PER_TASK))
    }

    /// The first run that has the run file of this name.
    pub(super) fn run_of_file(attempt: AttemptId, name: &str) -> Option<RunId> {
        let (task, slot) = name.split_once(".run.")?;
        Some(RunId { attempt, task: task.parse().ok()?, run: slot.parse().ok()? })
    }

    pub(super) fn run_files(&self, attempt: AttemptId) -> io::Result<Vec<RunId>> {
        let entries = if_found(fs::read_dir(self.attempt(attempt)))?.into_iter().flatten();
        let names = entries.flatten().map(|entry| entry.file_name());
        Ok(names.filter_map(|name| Folders::run_of_file(attempt, name.to_str()?)).collect())
    }

    pub(super) fn attempts(&self) -> io::Result<Vec<AttemptId>> {
        let mut attempts = Vec::new();
        for entry in fs::read_dir(&self.root)? {
            let name = entry?.file_name();
            attempts.extend(name.to_str().and_then(|name| name.parse::<AttemptId>().ok()));
        }
        attempts.sort_unstable();
        Ok(attempts)
    }

    pub(super) fn remove_attempt(&self, attempt: AttemptId) -> io::Result<()> {
        // Moved aside first, so that no reader takes what is left of it for all that there was.
        let (folder, bin) = (self.attempt(attempt), self.root.join("removed"));
        output::branch_of(&folder).iter().for_each(|it| output::tree::remove(self, it, attempt));
        match remove_folder(&bin).and_then(|()| fs::rename(&folder, &bin)) {
            Ok(()) => remove_folder(&bin),
            Err(_) => remove_folder(&folder),
        }
    }
}

/// With all that is in it, if it exists.
pub(crate) fn remove_folder(folder: &Path) -> io::Result<()> {
    crate::host::disk::check_unmounted(folder)?;
    match if_found(fs::remove_dir_all(folder)) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            make_folders_writable(folder)?;
            fs::remove_dir_all(folder)
        }
        other => other.map(drop),
    }
}

/// Tasks leave read-only folders behind, which only root can empty as they are.
fn make_folders_writable(top: &Path) -> io::Result<()> {
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        fs::set_permissions(&folder, Permissions::from_mode(0o700))?;
        for entry in fs::read_dir(&folder)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                folders.push(entry.path());
            }
        }
    }
    Ok(())
}
