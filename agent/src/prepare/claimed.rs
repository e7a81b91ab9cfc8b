//! The folders of claimed volumes. Beside each lies its label, so that a log which does not know
//! the volume can be told whose it is.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use orch_core::{
    Generation, JobKey,
    model::volume::{VolumeFolder, VolumeLabel},
};
use orch_reconciler::{
    run::NOBODY,
    volumes::{Marking, OnDisk},
};
use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags};
use serde::{Deserialize, Serialize};

use super::{
    folder::{Dir, Owner},
    layout::SHARED_MODE,
};
use crate::supervisor::remove_folder;

/// In the agent's folder.
pub(super) const FOLDER: &str = "volumes";
/// Format 1 has one for all the volumes in a folder, with their job.
const CLAIM_FILE: &str = "claim";
/// The extension of a folder that is being removed.
const GONE: &str = "gone";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Note {
    label: Option<VolumeLabel>,
    /// A disk has been seen mounted on the folder itself.
    is_mount_point: bool,
    /// What `nobody` had in it has been given to its namespace's user.
    is_handed_over: bool,
}

/// An agent's `volumes/`. All of this blocks.
pub(super) struct Folders(pub(super) PathBuf);

impl Folders {
    pub(super) fn path(&self, folder: &VolumeFolder) -> PathBuf {
        self.0.join(folder.as_str())
    }

    fn parts<'a>(&self, folder: &'a VolumeFolder) -> (PathBuf, &'a str) {
        let (parent, name) = folder.as_str().split_once('/').unwrap_or_default();
        (self.0.join(parent), name)
    }

    fn note_path(&self, folder: &VolumeFolder) -> PathBuf {
        self.0.join(format!("{}.json", folder.as_str()))
    }

    fn bin(&self, folder: &VolumeFolder) -> PathBuf {
        self.0.join(format!("{}.{GONE}", folder.as_str().replace('/', "_")))
    }

    pub(super) fn scan(&self) -> OnDisk {
        let found = |path: PathBuf| {
            let below = path.strip_prefix(&self.0).ok()?.to_str()?;
            let folder = VolumeFolder::try_from(below.to_owned()).ok()?;
            let marking = match self.inspect(&folder)?.label {
                Some(label) => Marking::Label(label),
                None => self.job_of_unlabelled(&folder).map_or(Marking::Unreadable, Marking::Job),
            };
            Some((folder, marking))
        };
        entries(&self.0).flat_map(|parent| entries(&parent)).filter_map(found).collect()
    }

    pub(super) fn has(&self, folder: &VolumeFolder) -> bool {
        self.inspect(folder).is_some()
    }

    fn note(&self, folder: &VolumeFolder) -> Note {
        let bytes = fs::read(self.note_path(folder)).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    /// None if the volume's data is not there.
    fn inspect(&self, folder: &VolumeFolder) -> Option<Note> {
        let path = self.path(folder);
        path.symlink_metadata().ok().filter(|found| found.is_dir())?;
        let mut note = self.note(folder);
        let found = rustix::fs::statx(CWD, &path, AtFlags::empty(), StatxFlags::empty());
        if found.is_ok_and(|it| it.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)) {
            if !std::mem::replace(&mut note.is_mount_point, true) {
                let _ = self.write_note(folder, &note);
            }
        } else if note.is_mount_point {
            // Data that has been copied back in its disk's place will do.
            entries(&path).next()?;
        }
        Some(note)
    }

    pub(super) fn label(&self, folder: &VolumeFolder, label: VolumeLabel) -> io::Result<()> {
        self.write_note(folder, &Note { label: Some(label), ..self.note(folder) })
    }

    /// Format 1 ran every unprivileged task as `nobody`. `lock` keeps others from the note.
    pub(super) fn hand_over<G>(
        &self,
        folder: &VolumeFolder,
        user: u32,
        lock: impl FnOnce() -> G,
    ) -> io::Result<()> {
        if self.note(folder).is_handed_over {
            return Ok(());
        }
        let path = self.path(folder);
        Dir::open(&path, None)?.change_owner(NOBODY, user)?;
        if entries(&path).next().is_some() {
            rustix::fs::syncfs(File::open(path)?)?;
        }
        let _alone = lock();
        self.write_note(folder, &Note { is_handed_over: true, ..self.note(folder) })
    }

    fn write_note(&self, folder: &VolumeFolder, note: &Note) -> io::Result<()> {
        let name = format!("{}.json", self.parts(folder).1);
        self.write_beside(folder, &name, &serde_json::to_vec(note)?)
    }

    fn write_beside(&self, folder: &VolumeFolder, name: &str, content: &[u8]) -> io::Result<()> {
        let (parent, _) = self.parts(folder);
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&parent)?;
        Dir::open(&parent, None)?.write(name, content, 0o600)?;
        File::open(parent.join(name))?.sync_all()
    }

    /// It is on the disk before the log hears of it, or a power cut would leave it missing.
    fn make_folder(&self, folder: &VolumeFolder, owner: Owner) -> io::Result<()> {
        let (parent, name) = self.parts(folder);
        Dir::open(&parent, owner)?.make(name, SHARED_MODE)?;
        parent.ancestors().take(3).try_for_each(|it| File::open(it)?.sync_all())
    }

    pub(super) fn make(
        &self,
        folder: &VolumeFolder,
        label: VolumeLabel,
        owner: Owner,
    ) -> io::Result<()> {
        self.label(folder, label)?;
        self.make_folder(folder, owner)
    }

    /// As format 1 does, while the log is at that format.
    pub(super) fn make_unlabelled(
        &self,
        folder: &VolumeFolder,
        claim: (JobKey, Generation),
        owner: Owner,
    ) -> io::Result<()> {
        if self.has(folder) {
            return Ok(());
        }
        self.write_beside(folder, CLAIM_FILE, &serde_json::to_vec(&claim)?)?;
        self.make_folder(folder, owner)
    }

    fn job_of_unlabelled(&self, folder: &VolumeFolder) -> Option<JobKey> {
        let claim = fs::read(self.parts(folder).0.join(CLAIM_FILE)).ok()?;
        let (job, _): (JobKey, Generation) = serde_json::from_slice(&claim).ok()?;
        folder.label(&job, &BTreeSet::new()).map(|_| job)
    }

    /// Quick, and says whether nothing is left of it. [`Folders::empty_bin`] does the rest.
    pub(super) fn discard(&self, folder: &VolumeFolder) -> io::Result<bool> {
        crate::host::disk::check_unmounted(&self.path(folder))?;
        match fs::rename(self.path(folder), self.bin(folder)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        let (parent, _) = self.parts(folder);
        let _ = fs::remove_file(self.note_path(folder));
        if entries(&parent).all(|path| path.ends_with(CLAIM_FILE)) {
            let _ = fs::remove_file(parent.join(CLAIM_FILE));
            let _ = fs::remove_dir(parent);
        }
        Ok(!fs::exists(self.bin(folder))?)
    }

    /// Says whether it could.
    pub(super) fn empty_bin(&self) -> bool {
        let binned = entries(&self.0).filter(|it| it.extension().is_some_and(|end| end == GONE));
        let remove = |path: PathBuf| {
            let removed = remove_folder(&path);
            removed.inspect_err(|error| tracing::warn!("cannot remove {}: {error}", path.display()))
        };
        binned.map(remove).filter(Result::is_err).count() == 0
    }
}

/// The folder of each volume of the agent in `dir`, and whose it is. Blocks.
pub(crate) fn claimed_volumes(dir: &Path) -> Vec<(PathBuf, Marking)> {
    let folders = Folders(dir.join(FOLDER));
    folders.scan().into_iter().map(|(folder, marking)| (folders.path(&folder), marking)).collect()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use rustix::thread::{UnshareFlags, unshare_unsafe};

    use super::*;

    #[test]
    fn a_volume_is_not_deleted_through_a_mount_inside_it() {
        let root = tempfile::tempdir().unwrap();
        let folders = Folders(root.path().join("with space"));
        let folder = VolumeFolder::try_from("00000001-7/db-0-data".to_owned()).unwrap();
        let (inner, disk) = (folders.path(&folder).join("inner"), root.path().join("disk"));
        [&inner, &disk].into_iter().for_each(|it| fs::create_dir_all(it).unwrap());
        fs::write(disk.join("kept"), "").unwrap();
        let with_mount = || {
            // SAFETY: this flag leaves the table of descriptors shared.
            if unsafe { unshare_unsafe(UnshareFlags::NEWNS) }.is_err() {
                return eprintln!("skipped, for want of root");
            }
            let script = r#"mount --make-rprivate / && mount --bind "$0" "$1""#;
            let mount = Command::new("sh").args(["-c", script]).args([&disk, &inner]).status();
            assert!(mount.unwrap().success());
            assert!(folders.discard(&folder).is_err());
            assert!(remove_folder(&folders.path(&folder)).is_err());
        };
        std::thread::scope(|scope| scope.spawn(with_mount).join()).unwrap();
        assert!(disk.join("kept").exists());
    }
}
