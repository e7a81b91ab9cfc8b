//! Snapshots. They are files beside the database, so writing one never holds up an append.
//!
//! A file is a line that names the layout, a BLAKE3 checksum, and then the head and the state.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use orch_core::{State, state::LAYOUT};
use rocksdb::WriteBatch;

use super::{RocksLog, database::SNAPSHOT_KEY};
use crate::{Fold, Head, LogError, unpoisoned};

const KEPT: usize = 2;

fn first_line() -> String {
    format!("orch snapshot, layout {LAYOUT}\n")
}

impl RocksLog {
    /// Saves the state that was folded to `head`, and keeps the one saved before it.
    pub fn save_snapshot(&self, head: &Head, state: &State) -> Result<(), LogError> {
        let _one_at_a_time = unpoisoned(self.0.saving.lock());
        let folder = self.snapshot_folder();
        self.check_snapshot(head, state).map_err(|problem| LogError::io(&folder, problem))?;
        // Syncing this also syncs the copies and derived rows that the snapshot relies on.
        let mut batch = WriteBatch::default();
        batch.put(SNAPSHOT_KEY, head.records.max(self.snapshot_reach()?).to_be_bytes());
        self.write_aside(batch, true)?;

        let unfinished = folder.join("unfinished");
        let save = || {
            fs::create_dir_all(&folder)?;
            write_file(&unfinished, head, state)?;
            fs::rename(&unfinished, folder.join(format!("{:020}.snapshot", head.records)))?;
            File::open(&folder)?.sync_all()?;
            let records = self.last().records;
            let (usable, ahead): (Vec<_>, Vec<_>) =
                list(&folder)?.into_iter().partition(|(number, _)| *number <= records);
            usable.iter().skip(KEPT).chain(&ahead).try_for_each(|(_, path)| fs::remove_file(path))
        };
        save().map_err(|error| {
            let _ = fs::remove_file(&unfinished);
            LogError::io(&folder, error)
        })
    }

    /// The newest snapshot that is intact, has this release's layout and matches the chain.
    pub fn load_snapshot(&self) -> Result<Option<Fold>, LogError> {
        let folder = self.snapshot_folder();
        let reach = self.snapshot_reach()?;
        for (_, path) in list(&folder).map_err(|error| LogError::io(&folder, error))? {
            let loaded = read_file(&path).and_then(|fold| {
                self.check_snapshot(&fold.head, &fold.state)?;
                let covered = fold.head.records <= reach;
                covered.then_some(fold).ok_or_else(|| "the log does not know of it".into())
            });
            match loaded {
                Ok(fold) => return Ok(Some(fold)),
                Err(why) => tracing::warn!("passing over the snapshot {}: {why}", path.display()),
            }
        }
        Ok(None)
    }

    fn snapshot_folder(&self) -> PathBuf {
        self.0.folder.join("snapshots")
    }

    /// Up to how many records the derived rows are known to be complete.
    fn snapshot_reach(&self) -> Result<u64, LogError> {
        let value = self.get(SNAPSHOT_KEY)?.and_then(|value| value.try_into().ok());
        Ok(value.map_or(0, u64::from_be_bytes))
    }

    fn check_snapshot(&self, head: &Head, state: &State) -> Result<(), String> {
        if state.format() > orch_core::FormatVersion::NEWEST {
            return Err("it was written by a newer orch".into());
        }
        let in_chain = head.records <= self.last().records
            && self.reading(|db| db.head_at(head.records)).map_err(|e| e.to_string())? == *head;
        if in_chain && state.next_seq() == head.next_seq {
            Ok(())
        } else {
            Err(format!("a state of {} events does not match the log", state.next_seq()))
        }
    }
}

/// The snapshots and their numbers of records, newest first.
fn list(folder: &Path) -> io::Result<Vec<(u64, PathBuf)>> {
    let files = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        files => files?.collect::<io::Result<Vec<_>>>()?,
    };
    let numbered = |file: &fs::DirEntry| {
        Some((file.file_name().to_str()?.strip_suffix(".snapshot")?.parse().ok()?, file.path()))
    };
    let mut snapshots: Vec<_> = files.iter().filter_map(numbered).collect();
    snapshots.sort_by(|a, b| b.cmp(a));
    Ok(snapshots)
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

fn write_file(path: &Path, head: &Head, state: &State) -> io::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(&[first_line().as_bytes(), &[0; 32]].concat())?;
    let mut body = BufWriter::with_capacity(1 << 16, Hashing(&file, blake3::Hasher::new()));
    rmp_serde::encode::write_named(&mut body, &(head, state)).map_err(|error| match error {
        rmp_serde::encode::Error::InvalidValueWrite(cause) => cause.into(),
        other => io::Error::other(other),
    })?;
    body.flush()?;
    file.write_all_at(body.get_ref().1.finalize().as_bytes(), first_line().len() as u64)?;
    file.sync_all()
}

fn read_file(path: &Path) -> Result<Fold, String> {
    let bytes = fs::read(path).map_err(|error| error.to_string())?;
    let rest = bytes.strip_prefix(first_line().as_bytes()).ok_or("it has another layout")?;
    let (checksum, body) = rest.split_first_chunk::<32>().ok_or("it is cut short")?;
    if blake3::hash(body) != *checksum {
        return Err("it does not match its checksum".into());
    }
    let (head, state) = rmp_serde::from_slice(body).map_err(|error| error.to_string())?;
    Ok(Fold { head, state })
}
