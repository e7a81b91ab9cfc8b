//! Gives each file of a stream the further names that log shippers read.
//!
//! They are hard links, numbered from 0. So they take no room, work in a container that sees only
//! their folder, and stay as they are when the stream rotates. A failure costs only the link.

use std::{
    fs::{DirBuilder, File, Permissions},
    io,
    os::{
        fd::OwnedFd,
        unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

use orch_core::{protocol::session::OutputStream, spec::Folder};
use orch_reconciler::run::{Launch, folder_of};
use rustix::fs::{self, AtFlags, CWD, Dir, Mode, OFlags};

use super::tree;
use crate::supervisor::folders::Folders;

/// Each try but the last lost a race with the removal of an empty folder.
const LINK_TRIES: usize = 4;
/// An instance's tasks may have different users. The attempt's folder keeps the host's users out.
const SHARED_MODE: u32 = 0o644;

#[derive(Default)]
pub(in crate::supervisor) struct Links(Vec<Series>);

/// The links in one folder.
struct Series {
    folder: PathBuf,
    /// All of a name but its number.
    prefix: String,
    /// Tasks can change the folder, or put a link to another in its place.
    is_shared: bool,
    /// A shipper may delete what it has read, and a name must not come again.
    next: u64,
}

impl Links {
    pub(in crate::supervisor) fn of(
        launch: &Launch,
        folders: &Folders,
        stream: OutputStream,
    ) -> Self {
        let Some(names) = &launch.output_names else { return Links::default() };
        let (id, task) = (launch.id, tree::step(&names.task));
        let series = |folder, prefix, is_shared| Series { folder, prefix, is_shared, next: 0 };
        let leaf = folders.tree().join(tree::branch(names));
        let mut all = vec![series(leaf, format!("{task}.{}.{stream}.", id.attempt), false)];
        if names.is_shared {
            let shared = folder_of(&folders.task(id.attempt, id.task), Folder::Instance);
            let task = if names.task.contains('/') { &task } else { names.task.as_str() };
            all.push(series(shared.join("logs"), format!("{task}.{stream}."), true));
        }
        Links(all)
    }

    pub(super) fn are_shared(&self) -> bool {
        self.0.iter().any(|series| series.is_shared)
    }

    /// For the active file, which may have its links already.
    pub(super) fn add(&mut self, path: &Path, file: &File) {
        if self.are_shared() {
            let _ = file.set_permissions(Permissions::from_mode(SHARED_MODE));
        }
        let Ok(inode) = file.metadata().map(|it| it.ino()) else { return };
        for series in &mut self.0 {
            let _ = (0..LINK_TRIES).any(|_| series.add(path, inode).is_ok());
        }
    }

    /// Before a rotated file goes.
    pub(super) fn remove(&self, path: &Path) {
        let Ok(inode) = path.metadata().map(|it| it.ino()) else { return };
        self.0.iter().for_each(|series| drop(series.remove(inode)));
    }
}

impl Series {
    fn add(&mut self, path: &Path, inode: u64) -> io::Result<()> {
        if !self.is_shared {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        }
        let folder = self.open()?;
        let last = self.numbers(&folder)?.pop();
        self.next = self.next.max(last.map_or(0, |it| it.saturating_add(1)));
        if !last.is_some_and(|last| self.leads_to(&folder, last, inode)) {
            fs::linkat(CWD, path, &folder, self.name(self.next), AtFlags::empty())?;
            self.next = self.next.saturating_add(1);
        }
        Ok(())
    }

    fn remove(&self, inode: u64) -> io::Result<()> {
        let folder = self.open()?;
        let found =
            self.numbers(&folder)?.into_iter().find(|it| self.leads_to(&folder, *it, inode));
        Ok(found.map_or(Ok(()), |it| fs::unlinkat(&folder, self.name(it), AtFlags::empty()))?)
    }

    /// Only the last step of a shared folder's path is within the reach of tasks.
    fn open(&self) -> io::Result<OwnedFd> {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(fs::open(&self.folder, flags, Mode::empty())?)
    }

    fn name(&self, number: u64) -> String {
        format!("{}{number}", self.prefix)
    }

    /// In ascending order.
    fn numbers(&self, folder: &OwnedFd) -> io::Result<Vec<u64>> {
        let number = |entry: fs::DirEntry| {
            entry.file_name().to_str().ok()?.strip_prefix(&self.prefix)?.parse().ok()
        };
        let mut numbers: Vec<u64> = Dir::read_from(folder)?.flatten().filter_map(number).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    fn leads_to(&self, folder: &OwnedFd, number: u64, inode: u64) -> bool {
        let found = fs::statat(folder, self.name(number), AtFlags::SYMLINK_NOFOLLOW);
        found.is_ok_and(|it| it.st_ino == inode)
    }
}
