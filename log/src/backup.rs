//! A backup: a log and its secrets' ciphertext in one file, without the cluster key.
//!
//! After a line that names the format comes one Zstandard stream of MessagePack items. The last
//! item repeats the head and gives the digest, so a file that is cut short cannot pass for whole.

use std::{
    fs::File,
    io::{self, BufReader, BufWriter, Read, Write},
    path::{Path, PathBuf},
};

use bytes::Bytes;
use orch_core::{Gap, Hash};
use orch_record::{Fold, Head, LogError, StoredRecord};
use serde::{Deserialize, Serialize};

use crate::{Piece, archive::COMPRESSION_LEVEL, decode_snapshot, io_error};

const FIRST_LINE: &[u8] = b"orch backup, format 1\n";

/// What a backup has before its records.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BackupHeader {
    /// The cluster key's public ID.
    pub cluster: Hash,
    /// Ciphertext, by the ID that it is stored as.
    pub secrets: Vec<(Hash, Bytes)>,
    /// The snapshot that the records follow, if they do not start at 0.
    pub base: Option<Bytes>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Item {
    Record(Bytes),
    Gap(Gap),
    Snapshot(Bytes),
    End { head: Head, digest: Hash },
}

pub struct BackupWriter<W: Write>(BufWriter<zstd::Encoder<'static, W>>);

impl<W: Write> BackupWriter<W> {
    pub fn new(mut file: W, header: &BackupHeader) -> io::Result<Self> {
        file.write_all(FIRST_LINE)?;
        let mut compressed = zstd::Encoder::new(file, COMPRESSION_LEVEL)?;
        compressed.include_checksum(true)?;
        let mut writer = BackupWriter(BufWriter::new(compressed));
        writer.put(header)?;
        Ok(writer)
    }

    pub fn add(&mut self, piece: &Piece) -> io::Result<()> {
        self.put(&match piece {
            Piece::Record(record) => Item::Record(record.bytes().clone()),
            Piece::Gap(gap) => Item::Gap(*gap),
            Piece::Snapshot(bytes) => Item::Snapshot(bytes.clone()),
        })
    }

    /// `fold` is that of the records added.
    pub fn finish(mut self, fold: &Fold) -> io::Result<W> {
        self.put(&Item::End { head: fold.head, digest: fold.state.digest() })?;
        self.0.into_inner()?.finish()
    }

    fn put(&mut self, item: &impl Serialize) -> io::Result<()> {
        self.0.write_all(&rmp_serde::to_vec_named(item).expect("an item always encodes"))
    }
}

pub struct BackupReader {
    path: PathBuf,
    items: BufReader<zstd::Decoder<'static, BufReader<File>>>,
    header: BackupHeader,
}

impl BackupReader {
    pub fn open(path: &Path) -> Result<Self, LogError> {
        let mut file = File::open(path).map_err(|error| io_error(path, error))?;
        let mut first_line = [0; FIRST_LINE.len()];
        if file.read_exact(&mut first_line).is_err() || first_line != FIRST_LINE {
            let problem = "it was not made by `orch store backup`, or by that of a newer orch";
            return Err(unusable(path, problem));
        }
        let items = zstd::Decoder::new(file).map_err(|error| io_error(path, error))?;
        let mut items = BufReader::new(items);
        let header = rmp_serde::from_read(&mut items).map_err(|error| broken(path, error))?;
        Ok(BackupReader { path: path.into(), items, header })
    }

    pub fn header(&self) -> &BackupHeader {
        &self.header
    }

    /// The state before the first record.
    pub fn base(&self) -> Result<Fold, LogError> {
        let base = self.header.base.as_deref().map(decode_snapshot).transpose();
        Ok(base
            .map_err(|why| unusable(&self.path, format!("its snapshot: {why}")))?
            .unwrap_or_default())
    }

    /// None at the end, once `fold`, which is that of the records so far, is seen to agree with it.
    pub fn next(&mut self, fold: &Fold) -> Result<Option<Piece>, LogError> {
        let path = &self.path;
        match rmp_serde::from_read(&mut self.items).map_err(|error| broken(path, error))? {
            Item::Record(bytes) => {
                let record = StoredRecord::from_bytes(bytes).ok();
                let record = record.filter(|record| record.follows(&fold.head).is_ok());
                let seq = fold.head.next_seq;
                record
                    .map(|record| Some(Piece::Record(record)))
                    .ok_or_else(|| unusable(path, format!("the hash chain breaks near seq {seq}")))
            }
            Item::Gap(gap) => Ok(Some(Piece::Gap(gap))),
            Item::Snapshot(bytes) => Ok(Some(Piece::Snapshot(bytes))),
            Item::End { head, digest } => {
                // Only reading to the end checks the stream's checksum.
                io::copy(&mut self.items, &mut io::sink()).map_err(|error| broken(path, error))?;
                let agrees = head == fold.head && fold.has_state() && digest == fold.state.digest();
                agrees
                    .then_some(None)
                    .ok_or_else(|| unusable(path, "its records give another digest"))
            }
        }
    }
}

fn unusable(path: &Path, problem: impl ToString) -> LogError {
    LogError::Backup { path: path.into(), problem: problem.to_string() }
}

fn broken(path: &Path, error: impl std::fmt::Display) -> LogError {
    unusable(path, format!("it is cut short or damaged ({error})"))
}
