//! What a shim and the agent share of a unit, beside the task's own folder.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use orch_core::spec::UnitState;
use orch_reconciler::run::RunEnd;
use rustix::{
    fs::{CWD, Mode, mkfifoat},
    io::Errno,
};
use serde::{Deserialize, Serialize};
use tokio::net::unix::pipe::Receiver;

/// What a shim knows. The next release must be able to read it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Notes {
    pub run: u32,
    pub name: String,
    /// With its companions'.
    pub all_names: Vec<String>,
    /// Why it is not being started.
    pub waiting: Option<String>,
    pub state: Option<UnitState>,
    /// Once it has started. 0 while it has no main process.
    pub pid: Option<u32>,
    /// Written when the unit has been removed.
    pub end: Option<RunEnd>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Folder(PathBuf);

impl Folder {
    pub(super) fn beside(task_dir: &Path) -> Self {
        Folder(task_dir.with_extension("unit"))
    }

    pub(super) fn path(&self) -> &Path {
        &self.0
    }

    /// It does unless the task runs as a process.
    pub(super) fn exists(&self) -> bool {
        self.0.exists()
    }

    pub(super) fn create(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)
    }

    pub(super) fn streams(&self) -> [PathBuf; 2] {
        ["stdout", "stderr"].map(|name| self.0.join(name))
    }

    /// Open at both ends, it never blocks an opening and never ends.
    pub(super) fn open_pipe(path: &Path) -> io::Result<File> {
        match mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(error) => return Err(error.into()),
        }
        File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(path)
    }

    /// Gets a byte whenever the notes change.
    pub(super) fn bell(&self) -> io::Result<Receiver> {
        Receiver::from_file(Folder::open_pipe(&self.0.join("bell"))?)
    }

    pub(super) fn write(&self, notes: &Notes) -> io::Result<()> {
        let draft = self.0.join("draft");
        fs::write(&draft, serde_json::to_vec(notes)?)?;
        fs::rename(draft, self.0.join("notes"))?;
        let _has_rung_if_it_is_full = Folder::open_pipe(&self.0.join("bell"))?.write_all(&[0]);
        Ok(())
    }

    pub(super) fn read(&self, run: u32) -> Option<Notes> {
        let notes: Notes = serde_json::from_slice(&fs::read(self.0.join("notes")).ok()?).ok()?;
        (notes.run == run).then_some(notes)
    }
}
