//! Which files of a sticky disk came from a repository, so that the next clone replaces them all.
//!
//! A file that has changed since it was put there is the task's own, and stays.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::Path,
};

use orch_core::spec::{Folder, Place, TaskSpec};
use orch_reconciler::run::folder_of;
use rustix::fs::{AtFlags, unlinkat};
use serde::{Deserialize, Serialize};

use super::folder::{Dir, steps};

/// Of the notes beside a task's folder, which have a line for each clone.
pub(super) const EXTENSION: &str = "cloned";

/// The inode, the size and the time of the last write.
type Stamp = (u64, u64, i64, i64);

#[derive(Serialize, Deserialize)]
struct Tree {
    destination: String,
    /// By their paths below it.
    files: Vec<(String, Stamp)>,
}

fn stamp(task: &Path, place: &Place, path: &str) -> Option<Stamp> {
    let found = folder_of(task, place.folder).join(&place.path).join(path).symlink_metadata();
    found.ok().map(|it| (it.ino(), it.len(), it.mtime(), it.mtime_nsec()))
}

fn read(notes: &Path) -> Vec<(Place, Tree)> {
    let text = fs::read_to_string(notes).unwrap_or_default();
    let trees = text.lines().filter_map(|line| serde_json::from_str::<Tree>(line).ok());
    trees.filter_map(|tree| Some((Place::parse(&tree.destination).ok()?, tree))).collect()
}

fn line(tree: &Tree) -> io::Result<String> {
    Ok(format!("\n{}\n", serde_json::to_string(tree)?))
}

/// Blocks, as do the others.
pub(super) fn note(task: &Path, destination: &str, paths: Vec<String>) -> io::Result<()> {
    let place = Place::parse(destination).map_err(io::Error::other)?;
    // The task's own commits may rest on these.
    let is_history = |path: &str| path.contains(".git/") && path.contains("/objects/");
    let files = paths.into_iter().filter(|path| !is_history(path));
    let files = files.filter_map(|path| stamp(task, &place, &path).map(|it| (path, it))).collect();
    let mut notes =
        File::options().create(true).append(true).open(task.with_extension(EXTENSION))?;
    notes.write_all(line(&Tree { destination: destination.into(), files })?.as_bytes())
}

/// The notes, without the files that have changed.
pub(super) fn untouched(task: &Path) -> io::Result<String> {
    let trees = read(&task.with_extension(EXTENSION)).into_iter().map(|(place, mut tree)| {
        tree.files.retain(|(path, then)| stamp(task, &place, path) == Some(*then));
        line(&tree)
    });
    trees.collect()
}

/// Removes them from an unpacked `disk`, where the task of that `name` will get another clone.
pub(super) fn discard(disk: &Path, name: &str, task: &TaskSpec) -> io::Result<()> {
    let disk_dir = Dir::open(disk, None)?;
    for (place, tree) in read(&disk.join(name).with_extension(EXTENSION)) {
        let clones = task.files.artifacts.iter().filter(|it| it.git.is_some());
        let mut places = clones.filter_map(|it| Place::parse(&it.destination).ok());
        if !places.any(|it| it.folder == place.folder && it.path == place.path) {
            continue;
        }
        let top = match place.folder {
            Folder::Task => format!("{name}/{}", place.path),
            // Its `data` lies at the top of the disk.
            Folder::Instance => format!("./{}", place.path),
            Folder::Secrets => continue,
        };
        let depth = steps(&top)?.len();
        for (path, _) in &tree.files {
            let path = format!("{top}/{path}");
            let way = steps(&path)?;
            let is_carried = place.folder == Folder::Task || way.first() == Some(&"data");
            if !is_carried || disk_dir.remove(&path).is_err() {
                continue;
            }
            // The folders that this has emptied go too.
            let _up_to_one_that_is_not_empty = (depth..way.len() - 1).rev().try_for_each(|at| {
                let parent = disk_dir.descend(&way[..at], false)?;
                io::Result::Ok(unlinkat(&parent.fd, way[at], AtFlags::REMOVEDIR)?)
            });
        }
    }
    Ok(())
}
