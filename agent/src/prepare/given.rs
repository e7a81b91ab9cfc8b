//! What a run was given, kept so that a restarted agent can go on without a server, and can
//! tell what has changed meanwhile. It holds secrets, and goes when the attempt ends.

use std::{
    collections::BTreeSet,
    fs,
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use orch_core::{
    Hash, Timestamp,
    protocol::subscription::{Found, Input},
    spec::{Folder, Place},
};
use orch_reconciler::run::folder_of;
use serde::{Deserialize, Serialize};

use super::{folder::Dir, memory};
use crate::supervisor::remove_folder;

const EXTENSION: &str = "given";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Given {
    /// What templates take for the time, so that time alone changes none.
    pub(super) time: Timestamp,
    /// Of each part, as the run last got it.
    pub(super) hashes: Vec<Hash>,
    pub(super) inputs: Vec<(Input, Found)>,
    /// The destinations of templates that hold secrets.
    pub(super) secret_files: BTreeSet<String>,
    pub(super) vault: super::vault::Session,
}

impl Given {
    /// Empty if a file is missing or damaged.
    pub(super) fn read(task_dir: &Path) -> Given {
        let on_disk = Given::in_file(&task_dir.with_extension(EXTENSION));
        match memory::of(task_dir).filter(|_| on_disk.hashes.is_empty()) {
            Some(memory) => Given {
                secret_files: on_disk.secret_files,
                ..Given::in_file(&memory.join(EXTENSION))
            },
            None => on_disk,
        }
    }

    /// One of format 1 has no checksum at its end.
    fn in_file(path: &Path) -> Given {
        let bytes = fs::read(path).unwrap_or_default();
        let mut rest = &bytes[..];
        let given = rmp_serde::from_read(&mut rest).ok();
        let is_sound = rest.is_empty() || Hash::of(&bytes[..bytes.len() - rest.len()]).0 == rest;
        given.filter(|_| is_sound).unwrap_or_default()
    }

    /// Where there is memory for it, the disk gets only what is needed to clear up after a reboot.
    pub(super) fn write(&self, task_dir: &Path) -> io::Result<()> {
        let on_disk = task_dir.with_extension(EXTENSION);
        let Some(memory) = memory::of(task_dir) else { return self.to_file(&on_disk) };
        self.to_file(&memory.join(EXTENSION))?;
        Given { secret_files: self.secret_files.clone(), ..Given::default() }.to_file(&on_disk)
    }

    /// Not synced: no attempt outlasts its host's boot.
    fn to_file(&self, path: &Path) -> io::Result<()> {
        let draft = path.with_extension("draft");
        let mut options = fs::File::options();
        let mut file = options.write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        let mut bytes = rmp_serde::to_vec_named(self).map_err(io::Error::other)?;
        bytes.extend(Hash::of(&bytes).0);
        file.write_all(&bytes)?;
        fs::rename(draft, path)
    }
}

/// Removes every secret that the agent put in place for a task.
pub(crate) fn wipe(task_dir: &Path) -> io::Result<()> {
    for place in Given::read(task_dir).secret_files.iter().flat_map(|it| Place::parse(it)) {
        // The task may have moved it or its folder, and it is then the task's own.
        let top = Dir::open(&folder_of(task_dir, place.folder), None);
        let _ = top.and_then(|top| top.remove(&place.path));
    }
    for extension in [EXTENSION, "draft", "download"] {
        let _ = fs::remove_file(task_dir.with_extension(extension));
    }
    let secrets = folder_of(task_dir, Folder::Secrets);
    memory::remove(task_dir)?;
    if secrets.is_symlink() { fs::remove_file(secrets) } else { remove_folder(&secrets) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_with_any_bit_flipped_gives_nothing_and_one_without_a_checksum_is_read() {
        let folder = tempfile::tempdir().unwrap();
        let (task, file) = (folder.path().join("0"), folder.path().join("0.given"));
        let secret_files = ["secrets/key".into()].into();
        let given = Given { hashes: vec![Hash::of(b"part")], secret_files, ..Given::default() };
        given.write(&task).unwrap();
        assert!(Given::read(&task) == given);
        let whole = fs::read(&file).unwrap();
        for bit in 0..whole.len() * 8 {
            let mut bytes = whole.clone();
            bytes[bit / 8] ^= 1 << (bit % 8);
            fs::write(&file, bytes).unwrap();
            assert!(Given::read(&task) == Given::default(), "bit {bit}");
        }
        fs::write(&file, rmp_serde::to_vec_named(&given).unwrap()).unwrap();
        assert!(Given::read(&task) == given);
    }
}
