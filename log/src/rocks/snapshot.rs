//! Snapshots. They are files beside the database, so writing one never holds up an append.
//!
//! A file is a line that names the layout, a BLAKE3 checksum, and then the head and the state,
//! compressed. The last two are kept for a quick restart, and one for each archive.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use orch_core::{Seq, state::LAYOUT};
use rocksdb::WriteBatch;

use super::{RocksLog, database::SNAPSHOT_KEY};
use crate::{Fold, LogError, archive::COMPRESSION_LEVEL, unpoisoned};

const FOLDER: &str = "snapshots";
pub(super) const ARCHIVE_FOLDER: &str = "archives";
const KEPT: usize = 2;
const READ_BYTES: usize = 1 << 20;

fn first_line() -> String {
    format!("orch snapshot, layout {LAYOUT}\n")
}

impl RocksLog {
    /// Saves a fold of this log, and keeps the one saved before it.
    pub fn save_snapshot(&self, fold: &Fold) -> Result<(), LogError> {
        let _one_at_a_time = unpoisoned(self.0.saving.lock());
        let folder = self.snapshot_folder();
        self.write_snapshot(&folder, fold)?;
        let tidy = || {
            let records = self.last().records;
            let (usable, ahead): (Vec<_>, Vec<_>) =
                list(&folder)?.into_iter().partition(|(number, _)| *number <= records);
            usable.iter().skip(KEPT).chain(&ahead).try_for_each(|(_, path)| fs::remove_file(path))
        };
        tidy().map_err(|error| LogError::io(&folder, error))
    }

    pub(super) fn write_snapshot(&self, folder: &Path, fold: &Fold) -> Result<(), LogError> {
        self.check_snapshot(fold).map_err(|problem| LogError::io(folder, problem))?;
        // Syncing this also syncs the copies and derived rows that the snapshot relies on.
        let mut batch = WriteBatch::default();
        batch.put(SNAPSHOT_KEY, fold.head.records.max(self.snapshot_reach()?).to_be_bytes());
        self.write_aside(batch, true)?;
        write(folder, fold).map_err(|error| LogError::io(folder, error))
    }

    /// The newest snapshot that is intact, has this release's layout and matches the chain.
    pub fn load_snapshot(&self) -> Result<Option<Fold>, LogError> {
        self.snapshot_within(self.snapshot_reach()?)
    }

    /// The oldest state from which the log can be folded to its end: that of no events, unless
    /// retention has removed some.
    pub fn base(&self) -> Result<Fold, LogError> {
        let Some(path) = self.base_path()? else { return Ok(Fold::default()) };
        self.read_snapshot(&path).map_err(|why| LogError::archive(&path, why))
    }

    /// Checks that every snapshot in `data_dir` can be read, beside a running server or without one.
    pub fn verify_snapshots(data_dir: &Path) -> Result<(), LogError> {
        for name in [ARCHIVE_FOLDER, FOLDER] {
            let folder = data_dir.join("log").join(name);
            for (_, path) in list(&folder).map_err(|error| LogError::io(&folder, error))? {
                match read(&path) {
                    Ok(_) => {}
                    // A running server has removed it meanwhile.
                    Err(_) if !path.exists() => {}
                    Err(problem) if name == FOLDER => {
                        return Err(LogError::Snapshot { path, problem });
                    }
                    Err(problem) => return Err(LogError::archive(&path, problem)),
                }
            }
        }
        Ok(())
    }

    /// The snapshot file of [`Self::base`], unless that is empty.
    pub fn base_path(&self) -> Result<Option<PathBuf>, LogError> {
        let oldest = self.oldest()?.records;
        Ok((oldest > 0).then(|| path_of(&self.archive_folder(), oldest)))
    }

    /// The state just after an event, from the nearest snapshot before it.
    pub fn fold_to(&self, last: Seq) -> Result<Fold, LogError> {
        let within = self.record_at_seq(last.saturating_add(1))?;
        let mut fold = self.snapshot_within(within)?.unwrap_or_default();
        while fold.head.next_seq <= last && fold.head.records < self.last().records {
            for record in self.read_blocking(fold.head.records, READ_BYTES)? {
                if fold.head.next_seq <= last {
                    fold.push_until(&record, last)?;
                }
            }
        }
        Ok(fold)
    }

    fn snapshot_within(&self, records: u64) -> Result<Option<Fold>, LogError> {
        let mut snapshots = Vec::new();
        for folder in [self.snapshot_folder(), self.archive_folder()] {
            snapshots.extend(list(&folder).map_err(|error| LogError::io(&folder, error))?);
        }
        snapshots.retain(|(number, _)| *number <= records);
        snapshots.sort_by(|a, b| b.cmp(a));
        for (_, path) in snapshots {
            match self.read_snapshot(&path) {
                Ok(fold) => return Ok(Some(fold)),
                Err(why) => tracing::warn!("passing over the snapshot {}: {why}", path.display()),
            }
        }
        Ok(None)
    }

    /// A snapshot that is intact and of this log.
    pub(super) fn read_snapshot(&self, path: &Path) -> Result<Fold, String> {
        read(path).and_then(|fold| self.check_snapshot(&fold).map(|()| fold))
    }

    fn snapshot_folder(&self) -> PathBuf {
        self.0.folder.join(FOLDER)
    }

    /// Up to how many records the derived rows are known to be complete.
    fn snapshot_reach(&self) -> Result<u64, LogError> {
        let value = self.get(SNAPSHOT_KEY)?.and_then(|value| value.try_into().ok());
        Ok(value.map_or(0, u64::from_be_bytes))
    }

    fn check_snapshot(&self, Fold { head, state }: &Fold) -> Result<(), String> {
        let in_chain = head.records <= self.last().records
            && self.head_at(head.records).map_err(|error| error.to_string())? == *head;
        if in_chain && state.next_seq() == head.next_seq {
            Ok(())
        } else {
            Err(format!("a state of {} events does not match the log", state.next_seq()))
        }
    }
}

impl Fold {
    /// Reads the bytes of a snapshot file.
    pub fn from_snapshot(bytes: &[u8]) -> Result<Fold, String> {
        let rest = bytes.strip_prefix(first_line().as_bytes()).ok_or("it has another layout")?;
        let (checksum, body) = rest.split_first_chunk::<32>().ok_or("it is cut short")?;
        if blake3::hash(body) != *checksum {
            return Err("it does not match its checksum".into());
        }
        let body = zstd::decode_all(body).map_err(|error| error.to_string())?;
        let (head, state) = rmp_serde::from_slice(&body).map_err(|error| error.to_string())?;
        let fold = Fold { head, state };
        if fold.state.format() > orch_core::FormatVersion::NEWEST {
            return Err("it was written by a newer orch".into());
        }
        Ok(fold)
    }
}

pub(super) fn path_of(folder: &Path, records: u64) -> PathBuf {
    folder.join(format!("{records:020}.snapshot"))
}

/// The snapshots and their numbers of records, newest first.
pub(super) fn list(folder: &Path) -> io::Result<Vec<(u64, PathBuf)>> {
    let files = super::files_ending(folder, ".snapshot")?.into_iter().rev();
    Ok(files.filter_map(|(stem, path)| Some((stem.parse().ok()?, path))).collect())
}

fn read(path: &Path) -> Result<Fold, String> {
    Fold::from_snapshot(&fs::read(path).map_err(|error| error.to_string())?)
}

pub(super) fn write(folder: &Path, fold: &Fold) -> io::Result<()> {
    let unfinished = folder.join("unfinished");
    let save = || {
        fs::create_dir_all(folder)?;
        write_file(&unfinished, fold)?;
        fs::rename(&unfinished, path_of(folder, fold.head.records))?;
        folder.ancestors().take(2).try_for_each(|folder| File::open(folder)?.sync_all())
    };
    save().inspect_err(|_| drop(fs::remove_file(&unfinished)))
}

/// Hashes what passes through, so that a large state is never held encoded in memory.
struct Hashing<'a>(&'a File, blake3::Hasher);

impl Write for Hashing<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.0.write(bytes)?;
        self.1.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

fn write_file(path: &Path, Fold { head, state }: &Fold) -> io::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(&[first_line().as_bytes(), &[0; 32]].concat())?;
    let compressed = zstd::Encoder::new(Hashing(&file, blake3::Hasher::new()), COMPRESSION_LEVEL)?;
    let mut body = BufWriter::with_capacity(1 << 16, compressed);
    rmp_serde::encode::write_named(&mut body, &(head, state)).map_err(|error| match error {
        rmp_serde::encode::Error::InvalidValueWrite(cause) => cause.into(),
        other => io::Error::other(other),
    })?;
    let Hashing(_, hasher) = body.into_inner()?.finish()?;
    file.write_all_at(hasher.finalize().as_bytes(), first_line().len() as u64)?;
    file.sync_all()
}
