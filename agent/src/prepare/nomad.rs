//! A process's folder as a task written for Nomad expects it.

use std::{
    fs::Permissions,
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use orch_core::spec::Folder;
use orch_reconciler::Recipe;

use super::layout::Layout;

/// Makes the links `local`, `secrets` and `alloc`. Gives the program's path if it is a file in the
/// task's folder, which is then made executable. Blocks.
pub(super) fn arrange(
    recipe: &Recipe,
    layout: &Layout,
    program: &str,
) -> io::Result<Option<PathBuf>> {
    let (folder, seen) = (layout.open(Folder::Task)?, recipe.sees(Folder::Task));
    let [secrets, shared] = [Folder::Secrets, Folder::Instance].map(|it| recipe.sees(it));
    for (name, target) in [("local", Path::new(".")), ("secrets", &secrets), ("alloc", &shared)] {
        if layout.task.join(name).symlink_metadata().is_err() {
            folder.link(name, target)?;
        }
    }
    let program = Path::new(program);
    let starts = [&seen, Path::new("/local"), Path::new("local"), Path::new("./local")];
    let own = starts.iter().find_map(|start| program.strip_prefix(start).ok()).unwrap_or(program);
    let Ok(file) = folder.read(&own.to_string_lossy()) else { return Ok(None) };
    let found = file.metadata()?;
    // A hard link could be to a file that is not the task's.
    if found.nlink() == 1 {
        file.set_permissions(Permissions::from_mode(found.mode() & 0o777 | 0o111))?;
    }
    Ok(Some(seen.join(own)))
}
