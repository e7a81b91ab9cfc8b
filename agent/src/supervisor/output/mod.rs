//! One stream of a task's output, in rotated files.
//!
//! `0.stdout` is the active file. A rotated one is named for the offset at which it ends, as in
//! `0.stdout.1024`, and the active file starts at the largest such offset. So one rename both
//! rotates and moves the offsets, and no crash can part the two. An empty rotated file only holds
//! its offset, when the bytes before it are gone. It is read-only if they were lost, and not rotated
//! away.

mod end;
mod links;
mod start;
pub(crate) mod surplus;
mod times;
pub(super) mod tree;

use std::{
    collections::VecDeque,
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    time::SystemTime,
};

use bytes::Bytes;
pub(crate) use end::doubt_output;
pub(super) use end::{Lengths, branch_of, is_being_written, last_chunk};
pub(super) use links::Links;
use orch_core::{Timestamp, protocol::session::OutputChunk, spec::OutputLimits};
use orch_reconciler::run::output_limits;
pub(super) use start::start;

use super::if_found;

/// Each try but the last was overtaken by a rotation.
const READ_TRIES: usize = 16;
const LOST_MODE: u32 = 0o400;

pub(super) struct Writer {
    path: PathBuf,
    limits: OutputLimits,
    links: Links,
    /// Opened by the first byte, so a silent task costs no files.
    files: Option<Files>,
    /// Bytes that could not be written, and that the offsets do not show yet.
    dropped: u64,
    /// Neither this run nor one before it has written a byte.
    is_silent: bool,
}

struct Files {
    active: File,
    active_bytes: u64,
    written_at: Timestamp,
    /// Oldest first.
    rotated: VecDeque<Rotated>,
}

struct Rotated {
    end: u64,
    is_empty: bool,
}

impl Writer {
    pub(super) fn new(path: PathBuf, limits: OutputLimits) -> Self {
        Writer { path, limits, links: Links::default(), files: None, dropped: 0, is_silent: true }
    }

    /// Goes on at `length`, where the run before ended, whatever the files show.
    pub(super) fn after(mut self, length: u64) -> Self {
        if length > 0 {
            (self.is_silent, self.dropped) = (false, length.saturating_sub(self.shown_length()));
        }
        self
    }

    /// A sidecar counts on finding the first file, so that one is made at once.
    pub(super) fn linked(mut self, links: Links) -> Self {
        self.links = links;
        if self.links.are_shared() {
            let _ = self.make_room();
        }
        self
    }

    /// All that the task has written, kept or not.
    pub(super) fn length(&self) -> u64 {
        match &self.files {
            Some(files) => files.active_start() + files.active_bytes + self.dropped,
            None if self.is_silent => 0,
            None => self.shown_length() + self.dropped,
        }
    }

    fn shown_length(&self) -> u64 {
        start::end(&self.path).ok().flatten().map_or(0, |end| end.offset)
    }

    /// Drops what the disk does not take, since the task must go on.
    pub(super) fn write(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            self.is_silent = false;
            match self.write_some(bytes) {
                Ok(written) if written > 0 => bytes = &bytes[written..],
                _ => {
                    self.dropped += bytes.len() as u64;
                    return;
                }
            }
        }
    }

    /// Makes the offsets show a gap at the very end, if the disk allows.
    pub(super) fn finish(&mut self) {
        if self.dropped > 0 {
            let _ = self.make_room();
        }
    }

    fn write_some(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let max_file_bytes = self.limits.max_file_bytes;
        let (path, now) = (self.path.clone(), times::timestamp(SystemTime::now()));
        let files = self.make_room()?;
        let room = max_file_bytes.saturating_sub(files.active_bytes).min(bytes.len() as u64);
        let before = std::mem::replace(&mut files.written_at, now);
        let offset = files.active_start() + files.active_bytes;
        if offset > 0 && before.0 / 1000 != now.0 / 1000 {
            let _ = times::add(&path, times::Mark { time: before, offset });
        }
        let written = files.active.write(&bytes[..room as usize])?;
        files.active_bytes += written as u64;
        Ok(written)
    }

    /// After a failure, the next call starts from what is on disk.
    fn make_room(&mut self) -> io::Result<&mut Files> {
        let mut files = match self.files.take() {
            Some(files) => files,
            None => Files::open(&self.path).inspect(|it| self.links.add(&self.path, &it.active))?,
        };
        if self.dropped > 0 || files.active_bytes >= self.limits.max_file_bytes {
            files.rotate(&self.path)?;
            self.links.add(&self.path, &files.active);
            if self.dropped > 0 {
                files.skip(&self.path, self.dropped)?;
                self.dropped = 0;
            }
            files.prune(
                &self.path,
                self.limits.max_files.saturating_sub(1) as usize,
                &self.links,
            )?;
            if self.limits.max_files == output_limits::UNCOUNTED {
                surplus::leave_room(&self.path);
            }
        }
        Ok(self.files.insert(files))
    }
}

impl Files {
    fn open(path: &Path) -> io::Result<Self> {
        let active = open_to_append(path)?;
        let mut rotated = VecDeque::new();
        for end in rotated_ends(path)? {
            let is_empty = fs::metadata(rotated_path(path, end))?.len() == 0;
            rotated.push_back(Rotated { end, is_empty });
        }
        let measured = active.metadata()?;
        let written_at = times::timestamp(measured.modified()?);
        Ok(Files { active_bytes: measured.len(), written_at, active, rotated })
    }

    fn active_start(&self) -> u64 {
        self.rotated.back().map_or(0, |newest| newest.end)
    }

    fn rotate(&mut self, path: &Path) -> io::Result<()> {
        if self.active_bytes > 0 {
            let end = self.active_start() + self.active_bytes;
            fs::rename(path, rotated_path(path, end))?;
            self.rotated.push_back(Rotated { end, is_empty: false });
            self.active = open_to_append(path)?;
            self.active_bytes = 0;
        }
        Ok(())
    }

    /// Moves the start of the active file, which is empty.
    fn skip(&mut self, path: &Path, bytes: u64) -> io::Result<()> {
        let end = self.active_start() + bytes;
        match self.rotated.pop_back_if(|newest| newest.is_empty) {
            Some(gap) => fs::rename(rotated_path(path, gap.end), rotated_path(path, end))?,
            None => drop(open_to_append(&rotated_path(path, end))?),
        }
        self.rotated.push_back(Rotated { end, is_empty: true });
        let _ = mark_as_lost(&rotated_path(path, end));
        Ok(())
    }

    /// Leaves `keep` rotated files that have contents, and the newest name whatever happens.
    fn prune(&mut self, path: &Path, keep: usize, links: &Links) -> io::Result<()> {
        let mut excess = self.rotated.iter().filter(|f| !f.is_empty).count().saturating_sub(keep);
        while excess > 0
            && let Some(oldest) = self.rotated.pop_front()
        {
            excess -= usize::from(!oldest.is_empty);
            links.remove(&rotated_path(path, oldest.end));
            if self.rotated.is_empty() {
                File::create(rotated_path(path, oldest.end))?;
                self.rotated.push_back(Rotated { is_empty: true, ..oldest });
            } else {
                if_found(fs::remove_file(rotated_path(path, oldest.end)))?;
            }
        }
        Ok(())
    }
}

/// The first bytes at or after `offset`, and their offset. Without any, the offset is past a gap at
/// the end. Safe beside a writer.
pub(super) fn read(path: &Path, offset: u64) -> io::Result<(u64, Bytes)> {
    // Output that is kept whole may have thousands of files, which this guess saves listing.
    let size = output_limits::default_limits().max_file_bytes;
    let likely_end = (offset / size + 1).saturating_mul(size);
    if let Some(chunk) = read_rotated(path, likely_end, offset)?.filter(|it| it.0 == offset) {
        return Ok(chunk);
    }
    for _ in 0..READ_TRIES {
        // Measured before the listing: the start of an active file is fixed once it has a byte.
        let active = if_found(File::open(path))?;
        let measured = active.as_ref().map(File::metadata).transpose()?;
        let Some(ends) = if_found(rotated_ends(path))? else { break };
        for &end in ends.iter().filter(|end| **end > offset) {
            if let Some(chunk) = read_rotated(path, end, offset)? {
                return Ok(chunk);
            }
        }
        let start = ends.last().copied().unwrap_or(0);
        let nothing = (offset.max(start), Bytes::new());
        let (Some(active), Some(measured)) = (active, measured) else { return Ok(nothing) };
        if if_found(fs::metadata(path))?.is_some_and(|now| now.ino() == measured.ino()) {
            let chunk = read_part(&active, start, start + measured.len(), offset)?;
            return Ok(chunk.unwrap_or(nothing));
        }
    }
    Ok((offset, Bytes::new()))
}

/// As [`read`], and with the kind of any gap.
pub(super) fn chunk(path: &Path, asked: u64) -> io::Result<OutputChunk> {
    let (offset, bytes) = read(path, asked)?;
    let mut chunk = OutputChunk { offset, bytes, ..OutputChunk::default() };
    if offset > asked {
        for end in rotated_ends(path)?.into_iter().take_while(|end| *end <= offset) {
            let Some(file) = if_found(fs::metadata(rotated_path(path, end)))? else { continue };
            // Rotation takes the oldest first, so it leaves nothing before its gap.
            chunk.lost |= file.len() > 0 || (end > asked && file.permissions().readonly());
        }
    }
    Ok(chunk)
}

fn mark_as_lost(rotated: &Path) -> io::Result<()> {
    fs::set_permissions(rotated, Permissions::from_mode(LOST_MODE))
}

fn read_rotated(path: &Path, end: u64, offset: u64) -> io::Result<Option<(u64, Bytes)>> {
    let Some(file) = if_found(File::open(rotated_path(path, end)))? else { return Ok(None) };
    read_part(&file, end.saturating_sub(file.metadata()?.len()), end, offset)
}

/// Reads from a file that holds the stream from `start` to `end`.
fn read_part(file: &File, start: u64, end: u64, offset: u64) -> io::Result<Option<(u64, Bytes)>> {
    let first = offset.max(start);
    if first >= end {
        return Ok(None);
    }
    let mut bytes = vec![0; (end - first).min(OutputChunk::MAX_BYTES as u64) as usize];
    let count = file.read_at(&mut bytes, first - start)?;
    bytes.truncate(count);
    Ok((count > 0).then(|| (first, bytes.into())))
}

fn open_to_append(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o600).open(path)
}

fn rotated_path(path: &Path, end: u64) -> PathBuf {
    path.with_added_extension(end.to_string())
}

/// In ascending order.
fn rotated_ends(path: &Path) -> io::Result<Vec<u64>> {
    let mut ends = Vec::new();
    for entry in fs::read_dir(path.parent().unwrap_or(path))? {
        let name = PathBuf::from(entry?.file_name());
        if name.file_stem() == path.file_name() {
            ends.extend(name.extension().and_then(|end| end.to_str()?.parse::<u64>().ok()));
        }
    }
    ends.sort_unstable();
    Ok(ends)
}
