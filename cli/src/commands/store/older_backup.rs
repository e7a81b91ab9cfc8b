//! The file that a backup is to replace. That may only be a backup which the new one continues.

use std::{
    fs::{self, Metadata},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Error, Result, anyhow, ensure};
use orch_core::{Gap, Hash};
use orch_log::{BackupReader, Piece};
use orch_record::Fold;

use crate::{exit::usage, input::history::History, render};

pub(super) struct OlderBackup {
    path: PathBuf,
    file: Option<Metadata>,
    /// None if there is no file, or it is empty.
    end: Option<Fold>,
    is_continued: bool,
    /// Whether its last record is in a gap of the log, so that no head can prove it continued.
    ends_in_a_gap: bool,
    /// Whether it has records that the log has lost since.
    fills_a_gap: bool,
}

impl OlderBackup {
    /// `history` is what the new backup will have.
    pub(super) fn at(path: &Path, cluster: Hash, history: &History) -> Result<Self> {
        let (file, start) = (metadata_of(path)?, &history.start);
        let mut older = OlderBackup {
            path: path.into(),
            file,
            end: None,
            is_continued: false,
            ends_in_a_gap: false,
            fills_a_gap: false,
        };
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
        let (end, fills_a_gap) = fold(reader, &history.gaps)
            .map_err(|_| older.refusal("is a backup that is damaged"))?;
        older.fills_a_gap = fills_a_gap;
        older.ends_in_a_gap = is_in_a_gap(&history.gaps, end.head.records.saturating_sub(1));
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
            Some(Fold { head, state, .. })
                if self.ends_in_a_gap
                    && new.state.generation_reaches(state.generation(), head.next_seq) =>
            {
                Ok(())
            }
            Some(end) if !self.is_continued => Err(self.refusal(&format!(
                "is a backup with events that this log lacks, up to seq {} ({})",
                end.state.last_seq().unwrap_or(0),
                end.state.time()
            ))),
            _ => Ok(()),
        }
    }

    /// It may be the only copy of those records.
    pub(super) fn keep_if_it_fills_a_gap(&self) -> Result<()> {
        let Some(end) = self.end.as_ref().filter(|_| self.fills_a_gap) else { return Ok(()) };
        let mut kept = self.path.clone().into_os_string();
        kept.push(format!(".up-to-{}", end.state.last_seq().unwrap_or(0)));
        if metadata_of(kept.as_ref())?.is_some() {
            return Err(self.refusal("is a backup with events that this log has lost"));
        }
        fs::rename(&self.path, &kept)?;
        render::warn(format!(
            "the older backup has events that this log has lost, so it is kept as {}",
            kept.display()
        ));
        Ok(())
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

fn is_in_a_gap(gaps: &[Gap], record: u64) -> bool {
    gaps.iter().any(|gap| (gap.first.record..gap.next.record).contains(&record))
}

/// With whether it has a record of one of these gaps.
fn fold(mut reader: BackupReader, gaps: &[Gap]) -> Result<(Fold, bool)> {
    let (mut fold, mut fills_a_gap) = (reader.base()?, false);
    while let Some(piece) = reader.next(&fold)? {
        fills_a_gap |= matches!(&piece, Piece::Record(it) if is_in_a_gap(gaps, it.number()));
        piece.fold_into(&mut fold)?;
    }
    Ok((fold, fills_a_gap))
}
