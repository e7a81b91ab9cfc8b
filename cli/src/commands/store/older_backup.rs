//! The file that a backup is to replace. That may only be a backup which the new one continues.

use std::{
    fs::{self, Metadata},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Error, Result, anyhow, ensure};
use orch_core::Hash;
use orch_log::{BackupReader, Fold};

use crate::exit::usage;

pub(super) struct OlderBackup {
    path: PathBuf,
    file: Option<Metadata>,
    /// None if there is no file, or it is empty.
    end: Option<Fold>,
    is_continued: bool,
}

impl OlderBackup {
    /// `start` is the state from which the new backup's records go on.
    pub(super) fn at(path: &Path, cluster: Hash, start: &Fold) -> Result<Self> {
        let file = metadata_of(path)?;
        let mut older = OlderBackup { path: path.into(), file, end: None, is_continued: false };
        let Some(file) = &older.file else { return Ok(older) };
        if !file.is_file() {
            let what = if file.is_symlink() { "a link, and not a file" } else { "not a file" };
            return Err(usage(format!("{} is {what}", path.display())));
        }
        if file.len() == 0 {
            return Ok(older);
        }
        let Ok(reader) = BackupReader::open(path) else {
            return Err(older.refusal("is not a backup that this orch can read"));
        };
        if reader.header().cluster != cluster {
            return Err(older.refusal("is a backup of another cluster"));
        }
        let end = fold(reader).map_err(|_| older.refusal("is a backup that is damaged"))?;
        // Retention has removed the record that would prove it. The generation still tells.
        older.is_continued = end.head.records < start.head.records
            && start.state.generation_reaches(end.state.generation(), end.head.next_seq);
        older.end = Some(end);
        older.pass(start);
        Ok(older)
    }

    /// Is shown each place that the new backup passes. Equal heads have equal histories.
    pub(super) fn pass(&mut self, fold: &Fold) {
        self.is_continued |= self.end.as_ref().is_some_and(|end| end.head == fold.head);
    }

    /// Just before the new backup, which ends at `new`, takes the name.
    pub(super) fn check_replaced_by(&self, new: &Fold) -> Result<()> {
        let version = |file: &Metadata| (file.ino(), file.len(), file.mtime(), file.mtime_nsec());
        let before = self.file.as_ref().map(version);
        let is_unchanged = metadata_of(&self.path)?.as_ref().map(version) == before;
        ensure!(is_unchanged, "something else has written it meanwhile; run this again");
        match &self.end {
            Some(end) if end.state.origin() != new.state.origin() => {
                Err(self.refusal("is a backup of another history"))
            }
            Some(end) if !self.is_continued => Err(self.refusal(&format!(
                "is a backup with events that this log lacks, up to seq {} ({})",
                end.state.last_seq().unwrap_or(0),
                end.state.time()
            ))),
            _ => Ok(()),
        }
    }

    fn refusal(&self, what: &str) -> Error {
        let path = self.path.display();
        anyhow!("{path} {what}, so it is left as it is; choose another name, or move it away")
    }
}

fn metadata_of(path: &Path) -> io::Result<Option<Metadata>> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}

fn fold(mut reader: BackupReader) -> Result<Fold> {
    let mut fold = reader.base()?;
    while let Some(record) = reader.next(&fold)? {
        fold.push(&record)?;
    }
    Ok(fold)
}
