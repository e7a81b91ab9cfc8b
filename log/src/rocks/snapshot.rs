//! Snapshots. They are files beside the database, so writing one never holds up an append.
//!
//! A file is a line that names the layout, a BLAKE3 checksum, and then the head and the state,
//! compressed. The last two are kept for a quick restart, and one for each archive.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Read, Seek, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use orch_core::state::Snapshot;
use orch_core::{Seq, state::LAYOUT};
use orch_record::{Fold, Head, LogError};

use super::{RocksLog, database::SNAPSHOT_KEY};
use crate::{archive::COMPRESSION_LEVEL, io_error, unpoisoned};

pub(super) const FOLDER: &str = "snapshots";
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
        self.keep_newest_snapshots(KEPT)
    }

    /// Saves a fold of this log without the database's help, so that a repair finds the state
    /// whatever the damage.
    pub fn rescue_snapshot(&self, fold: &Fold) -> Result<(), LogError> {
        let _one_at_a_time = unpoisoned(self.0.saving.lock());
        let folder = self.snapshot_folder();
        write(&folder, fold).map_err(|error| io_error(&folder, error))?;
        self.keep_newest_snapshots(KEPT)
    }

    pub(super) fn keep_newest_snapshots(&self, kept: usize) -> Result<(), LogError> {
        let folder = self.snapshot_folder();
        let tidy = || list(&folder)?.iter().skip(kept).try_for_each(|(_, it)| fs::remove_file(it));
        tidy().map_err(|error| io_error(&folder, error))
    }

    pub(super) fn write_snapshot(&self, folder: &Path, fold: &Fold) -> Result<(), LogError> {
        // Its own error, if the chain cannot be read there.
        self.head_at(fold.head.records.min(self.last().records))?;
        self.check_snapshot(fold).map_err(|problem| io_error(folder, problem))?;
        // Syncing this also syncs the copies and derived rows that the snapshot relies on.
        let reach = fold.head.records.max(self.snapshot_reach()?);
        self.write_aside(true, |batch| batch.put(SNAPSHOT_KEY, reach.to_be_bytes()))?;
        write(folder, fold).map_err(|error| io_error(folder, error))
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

    /// The snapshot file of [`Self::base`], unless that is empty.
    pub fn base_path(&self) -> Result<Option<PathBuf>, LogError> {
        let oldest = self.oldest()?.records;
        Ok((oldest > 0).then(|| self.snapshot_path(oldest)))
    }

    /// Of the snapshot after this many records, which is there if an archive or a gap ends so.
    pub fn snapshot_path(&self, records: u64) -> PathBuf {
        path_of(&self.archive_folder(), records)
    }

    pub(super) fn snapshot_head(&self, records: u64) -> Result<Head, LogError> {
        let path = self.snapshot_path(records);
        read_head(&path, records).map_err(|why| LogError::archive(&path, why))
    }

    /// The size of the newest snapshot.
    pub fn snapshot_bytes(&self) -> u64 {
        let newest = list_all(&self.0.folder).unwrap_or_default().into_iter().next();
        newest.and_then(|(_, path)| path.metadata().ok()).map_or(0, |file| file.len())
    }

    /// The state just after an event, from the nearest snapshot before it.
    pub fn fold_to(&self, last: Seq) -> Result<Fold, LogError> {
        let within = match self.record_at_seq(last.saturating_add(1)) {
            Err(LogError::Gap(gap)) if gap.first.seq == last + 1 => gap.first.record,
            within => within?,
        };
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
        let mut snapshots = list_all(&self.0.folder).map_err(|e| io_error(&self.0.folder, e))?;
        snapshots.retain(|(number, _)| *number <= records);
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

    pub(super) fn snapshot_folder(&self) -> PathBuf {
        self.0.folder.join(FOLDER)
    }

    /// Up to how many records the derived rows are known to be complete.
    fn snapshot_reach(&self) -> Result<u64, LogError> {
        let value = self.get(SNAPSHOT_KEY)?.and_then(|value| value.try_into().ok());
        Ok(value.map_or(0, u64::from_be_bytes))
    }

    fn check_snapshot(&self, Fold { head, state, .. }: &Fold) -> Result<(), String> {
        let in_chain = head.records <= self.last().records
            && self.head_at(head.records).map_err(|error| error.to_string())? == *head;
        if in_chain && state.next_seq() == head.next_seq {
            Ok(())
        } else {
            Err(format!("a state of {} events does not match the log", state.next_seq()))
        }
    }
}

/// Reads the bytes of a snapshot file.
pub fn decode_snapshot(bytes: &[u8]) -> Result<Fold, String> {
    let rest = bytes.strip_prefix(first_line().as_bytes()).ok_or("it has another layout")?;
    let (checksum, body) = rest.split_first_chunk::<32>().ok_or("it is cut short")?;
    if blake3::hash(body) != *checksum {
        return Err("it does not match its checksum".into());
    }
    let body = zstd::decode_all(body).map_err(|error| error.to_string())?;
    let (head, snapshot) = rmp_serde::from_slice(&body).map_err(|error| error.to_string())?;
    let (state, counters) = Snapshot::open(snapshot);
    let fold = Fold { head, state, counters };
    if fold.state.format() > orch_core::FormatVersion::NEWEST {
        return Err("it was written by a newer orch".into());
    }
    Ok(fold)
}

pub(super) fn path_of(folder: &Path, records: u64) -> PathBuf {
    folder.join(format!("{records:020}.snapshot"))
}

/// The snapshots and their numbers of records, newest first.
pub(super) fn list(folder: &Path) -> io::Result<Vec<(u64, PathBuf)>> {
    let files = super::files_ending(folder, ".snapshot")?.into_iter().rev();
    Ok(files.filter_map(|(stem, path)| Some((stem.parse().ok()?, path))).collect())
}

/// Those of both folders in `log/`, newest first.
pub(super) fn list_all(log: &Path) -> io::Result<Vec<(u64, PathBuf)>> {
    let mut all = [list(&log.join(FOLDER))?, list(&log.join(ARCHIVE_FOLDER))?].concat();
    all.sort_by(|a, b| b.cmp(a));
    Ok(all)
}

/// Checks the whole file, and that it has this many records. It does not hold the state in memory.
pub(super) fn read_head(path: &Path, records: u64) -> Result<Head, String> {
    let read = || -> Result<Head, Box<dyn std::error::Error>> {
        let (mut file, mut start) = (File::open(path)?, vec![0; first_line().len() + 32]);
        file.read_exact(&mut start).map_err(|_| "it is cut short")?;
        let checksum =
            start.strip_prefix(first_line().as_bytes()).ok_or("it has another layout")?;
        if blake3::Hasher::new().update_reader(&file)?.finalize() != *checksum {
            return Err("it does not match its checksum".into());
        }
        file.seek(io::SeekFrom::Start(start.len() as u64))?;
        let mut body = zstd::Decoder::new(file)?;
        // The start of the array of the head and the state.
        body.read_exact(&mut [0])?;
        Ok(rmp_serde::from_read(body)?)
    };
    let head = read().map_err(|error| error.to_string())?;
    (head.records == records).then_some(head).ok_or("it is not of the record in its name".into())
}

pub(super) fn read(path: &Path) -> Result<Fold, String> {
    decode_snapshot(&fs::read(path).map_err(|error| error.to_string())?)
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

fn write_file(path: &Path, Fold { head, state, counters }: &Fold) -> io::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(&[first_line().as_bytes(), &[0; 32]].concat())?;
    let compressed = zstd::Encoder::new(Hashing(&file, blake3::Hasher::new()), COMPRESSION_LEVEL)?;
    let mut body = BufWriter::with_capacity(1 << 16, compressed);
    rmp_serde::encode::write_named(&mut body, &(head, Snapshot::of(state, counters))).map_err(
        |error| match error {
            rmp_serde::encode::Error::InvalidValueWrite(cause) => cause.into(),
            other => io::Error::other(other),
        },
    )?;
    let Hashing(_, hasher) = body.into_inner()?.finish()?;
    file.write_all_at(hasher.finalize().as_bytes(), first_line().len() as u64)?;
    file.sync_all()
}
