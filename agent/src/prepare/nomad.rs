//! A process's folder as a task written for Nomad expects it.

use std::{
    fs::{File, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use orch_core::spec::Folder;
use orch_reconciler::{Recipe, run::LOCAL_FOLDER};

use super::layout::Layout;

/// Makes the links `local`, `secrets` and `alloc`. Gives the program's path if it is a file in the
/// task's folder. One that is there or in the instance's is made executable. Blocks.
pub(super) fn arrange(
    recipe: &Recipe,
    layout: &Layout,
    program: &str,
) -> io::Result<Option<PathBuf>> {
    let (folder, task) = (layout.open(Folder::Task)?, recipe.task());
    let [seen, secrets, shared] =
        [Folder::Task, Folder::Secrets, Folder::Instance].map(|it| recipe.sees(it));
    let mut links = vec![(LOCAL_FOLDER, ".".into()), ("secrets", secrets), ("alloc", shared)];
    let is_as_root = task.isolated && task.files.local_folder;
    if is_as_root {
        // In Nomad it starts at its root, so all that is there has a relative path too.
        let mounted = task.files.mounts.iter().filter_map(|it| it.destination.strip_prefix('/'));
        let names = mounted.filter_map(|path| path.split('/').find(|it| !it.is_empty()));
        links.extend(names.chain(["tmp"]).map(|name| (name, Path::new("/").join(name))));
    }
    for (name, target) in links {
        if layout.task.join(name).symlink_metadata().is_err() {
            folder.link(name, &target)?;
        }
    }
    let program = Path::new(program);
    let below = |starts: &[&str]| {
        let mut starts = [seen.as_path()].into_iter().chain(starts.iter().map(Path::new));
        starts.find_map(|it| program.strip_prefix(it).ok()).unwrap_or(program).to_owned()
    };
    let candidates = match task.files.local_folder {
        true => {
            let own = below(if is_as_root { &["/", "."] } else { &["."] });
            vec![Path::new(LOCAL_FOLDER).join(&own), own]
        }
        false => vec![below(&["/local", "local", "./local"])],
    };
    let opened = |own: PathBuf| Some((folder.read(&own.to_string_lossy()).ok()?, own));
    let Some((file, own)) = candidates.into_iter().find_map(opened) else {
        let starts = [&recipe.sees(Folder::Instance), Path::new("../alloc"), Path::new("alloc")];
        let own = starts.iter().find_map(|it| program.strip_prefix(it).ok());
        let shared = layout.open(Folder::Instance)?;
        let file = own.and_then(|own| shared.read(&own.to_string_lossy()).ok());
        return file.as_ref().map_or(Ok(()), make_executable).map(|()| None);
    };
    make_executable(&file)?;
    let is_mounted = is_as_root && own.starts_with(LOCAL_FOLDER);
    Ok(Some(if is_mounted { Path::new("/").join(own) } else { seen.join(own) }))
}

fn make_executable(file: &File) -> io::Result<()> {
    let found = file.metadata()?;
    // A hard link could be to a file that is not the task's.
    match found.nlink() {
        1 => file.set_permissions(Permissions::from_mode(found.mode() & 0o777 | 0o111)),
        _ => Ok(()),
    }
}
