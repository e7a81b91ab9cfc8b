//! The folder of an import. Only its owner can read it, and it gets its name once it is whole.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use orch_core::Hash;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tempfile::TempDir;

use crate::exit::usage;

/// Leaves room for an extension.
const MAX_NAME_BYTES: usize = 200;

pub(super) struct Folder {
    pub name: PathBuf,
    partial: TempDir,
}

impl Folder {
    pub(super) fn begin(name: &Path) -> Result<Self> {
        let shown = name.display();
        let is_free = match fs::read_dir(name) {
            Ok(mut entries) => entries.next().is_none() && name.file_name().is_some(),
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        };
        if !is_free {
            return Err(usage(format!("{shown} is there already; name a new folder")));
        }
        let parent = name.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(".".as_ref());
        let mut builder = tempfile::Builder::new();
        builder.prefix(".orch-import-").permissions(Permissions::from_mode(0o700));
        let partial = fs::create_dir_all(parent).and_then(|()| builder.tempdir_in(parent));
        let partial = partial.with_context(|| format!("cannot make {shown}"))?;
        let folder = Folder { name: name.into(), partial };
        // Jobs hold passwords too, so nothing here goes into a repository unasked.
        folder.write(".gitignore", "*\n")?;
        Ok(folder)
    }

    pub(super) fn write(&self, file: &str, content: impl AsRef<[u8]>) -> Result<()> {
        let path = self.partial.path().join(file);
        let write = || {
            DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(&path))?;
            File::options()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(&path)?
                .write_all(content.as_ref())
        };
        write().with_context(|| format!("cannot write {}", self.name.join(file).display()))
    }

    pub(super) fn finish(mut self) -> Result<()> {
        let finish = || {
            rustix::fs::syncfs(File::open(self.partial.path())?)?;
            fs::rename(self.partial.path(), &self.name)
        };
        finish().with_context(|| format!("cannot make {}", self.name.display()))?;
        self.partial.disable_cleanup(true);
        Ok(())
    }
}

/// One part of a path, whatever the name holds, and another for each name.
pub(super) fn file_name(name: &str) -> String {
    const KEPT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    let encoded = utf8_percent_encode(name, KEPT).to_string();
    let encoded = encoded.strip_prefix('.').map_or(encoded.clone(), |rest| format!("%2E{rest}"));
    match encoded.len() {
        1..=MAX_NAME_BYTES => encoded,
        _ => format!("{encoded:.150}~{:.32}", Hash::of(name.as_bytes())),
    }
}
