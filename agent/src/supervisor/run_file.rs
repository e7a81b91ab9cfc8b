//! What is known of a run on disk, and the lock that lets it begin at most once.
//!
//! The agent locks the file before it asks for a launch, and the lock travels with the request.
//! The supervisor writes [`Step::Begun`] before it starts anything, and unlocks once the task has
//! started. So whoever holds the lock and finds no `Begun` knows that the run did not start and
//! that no request for it is under way.
//!
//! Nothing is synced: the page cache survives all that a supervisor survives.

use std::{
    fs::{File, Permissions},
    io::{self, Read},
    os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt},
    path::Path,
};

use orch_core::Timestamp;
use orch_reconciler::run::{Measures, RunEnd};
use serde::{Deserialize, Serialize};

use super::{
    cgroup::Cgroup,
    procfs::{BootId, Identity},
};

const MAX_FILE_BYTES: u64 = 64 * 1024;
const UNUSED_MODE: u32 = 0o600;
/// Tells a file that has lost its contents from one that never had any.
const USED_MODE: u32 = 0o640;

/// A supervisor writes these to the run file, and to the agent that launched it. The next release
/// must be able to read them.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Step {
    Begun(Begun),
    Started {
        pid: u32,
        /// What was asked for and could not be done.
        #[serde(default)]
        unenforced: Vec<String>,
        /// The step is written again when an agent asks for a stop. Not every release records it.
        #[serde(default)]
        was_stopped: Option<bool>,
    },
    /// Just before its end, and to the run file alone.
    Measured(Measures),
    Ended(RunEnd),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Begun {
    pub boot: BootId,
    pub supervisor: Identity,
    pub cgroup: Option<Cgroup>,
    /// In the other trees of v1.
    #[serde(default)]
    pub more_cgroups: Vec<Cgroup>,
    /// The task is started next.
    #[serde(default)]
    pub at: Option<Timestamp>,
    /// Where log shippers find its output.
    #[serde(default)]
    pub branch: Option<String>,
}

impl Begun {
    pub(super) fn cgroups(&self) -> Vec<Cgroup> {
        self.cgroup.iter().chain(&self.more_cgroups).cloned().collect()
    }
}

pub(super) enum Progress {
    NotBegun,
    Begun {
        begun: Begun,
        pid: Option<u32>,
    },
    Ended(RunEnd),
    /// The file is damaged, or a later run has taken it over.
    Unknown,
}

pub(super) fn create(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(UNUSED_MODE).open(path)
}

/// The sound steps of one run.
#[derive(Default)]
pub(super) struct Record {
    pub run: u32,
    pub begun: Option<Begun>,
    pub pid: Option<u32>,
    pub was_stopped: Option<bool>,
    pub measures: Measures,
    pub end: Option<RunEnd>,
}

pub(super) fn is_unused(file: &File) -> io::Result<bool> {
    let metadata = file.metadata()?;
    Ok(metadata.len() == 0 && metadata.permissions().mode() & USED_MODE & !UNUSED_MODE == 0)
}

/// Of the last run that has written to the file. Damage costs only the steps that it touches.
/// Reads from the file's position, so `file` must be newly opened.
pub(super) fn last_record(file: &File) -> io::Result<Option<Record>> {
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    let (mut rest, mut last) = (&bytes[..], None::<Record>);
    while !rest.is_empty() {
        let Some((run, step)) = frame::take::<(u32, Step)>(&mut rest) else {
            rest = &rest[1..];
            continue;
        };
        // The steps of an earlier run may follow, where this one has not overwritten them yet.
        let record = last.get_or_insert(Record { run, ..Record::default() });
        match step {
            _ if run != record.run => {}
            Step::Begun(begun) => record.begun = Some(begun),
            Step::Started { pid, was_stopped, .. } => {
                (record.pid, record.was_stopped) = (Some(pid), was_stopped);
            }
            Step::Measured(measures) => record.measures = measures,
            Step::Ended(end) => record.end = Some(end),
        }
    }
    Ok(last)
}

/// `file` must be newly opened.
pub(super) fn read(file: &File, run: u32) -> io::Result<Progress> {
    if is_unused(file)? {
        return Ok(Progress::NotBegun);
    }
    Ok(match last_record(file)?.filter(|record| record.run <= run) {
        Some(Record { run: earlier, begun: Some(_), .. }) if earlier < run => Progress::NotBegun,
        Some(Record { run: earlier, .. }) if earlier < run => Progress::Unknown,
        Some(Record { end: Some(end), .. }) => Progress::Ended(end),
        Some(Record { begun: Some(begun), pid, .. }) => Progress::Begun { begun, pid },
        _ => Progress::Unknown,
    })
}

/// A run's steps fit in the block that its first one took, so a disk that fills later loses none.
pub(super) struct Writer {
    file: File,
    run: u32,
    position: u64,
}

impl Writer {
    /// `file` is locked.
    pub(super) fn new(file: File, run: u32) -> Self {
        Writer { file, run, position: 0 }
    }

    pub(super) fn append(&mut self, step: &Step) -> io::Result<()> {
        let bytes = frame::encode(&(self.run, step))?;
        self.file.write_all_at(&bytes, self.position)?;
        self.position += bytes.len() as u64;
        match step {
            Step::Begun(_) => self.file.set_permissions(Permissions::from_mode(USED_MODE)),
            Step::Started { .. } | Step::Measured(_) | Step::Ended(_) => Ok(()),
        }
    }

    /// After the end, where no reader of steps looks.
    pub(super) fn append_lengths(&self, lengths: super::output::Lengths) -> io::Result<()> {
        self.file.write_all_at(&frame::encode(&(self.run, lengths))?, self.position)
    }

    pub(super) fn unlock(&self) -> io::Result<()> {
        self.file.unlock()
    }
}

/// A value as its length, a checksum and named MessagePack.
pub(super) mod frame {
    use std::io;

    use serde::{Serialize, de::DeserializeOwned};

    const CHECKSUM_BYTES: usize = 8;

    pub(in crate::supervisor) fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
        let body = rmp_serde::to_vec_named(value).map_err(io::Error::other)?;
        let length = u32::try_from(body.len()).map_err(io::Error::other)?;
        let hash = blake3::hash(&body);
        Ok([&length.to_le_bytes(), &hash.as_bytes()[..CHECKSUM_BYTES], &body].concat())
    }

    /// Takes the first value off `bytes`, if it is whole and sound.
    pub(in crate::supervisor) fn take<T: DeserializeOwned>(bytes: &mut &[u8]) -> Option<T> {
        let (length, rest) = bytes.split_first_chunk()?;
        let (checksum, rest) = rest.split_at_checked(CHECKSUM_BYTES)?;
        let (body, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        if !blake3::hash(body).as_bytes().starts_with(checksum) {
            return None;
        }
        let value = rmp_serde::from_slice(body).ok()?;
        *bytes = rest;
        Some(value)
    }
}
