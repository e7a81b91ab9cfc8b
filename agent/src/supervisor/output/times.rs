//! When output was written, kept beside it so that the output itself stays as the task wrote it.
//!
//! A mark says that all before an offset was written by a time. One is added when a write falls in
//! another second than the one before, so a short task costs no file. A mark that is lost only
//! makes output look newer than it is, and so hides none.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    time::{SystemTime, UNIX_EPOCH},
};

use orch_core::Timestamp;

use super::{if_found, open_to_append};

const MARK_BYTES: usize = 16;
const MAX_MARKS: usize = 4096;
/// Thinning leaves times right to this part of their age.
const AGE_PARTS: u64 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Mark {
    pub time: Timestamp,
    pub offset: u64,
}

pub(super) fn timestamp(time: SystemTime) -> Timestamp {
    Timestamp(time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64)
}

/// `output` is the stream's active file.
pub(super) fn add(output: &Path, mark: Mark) -> io::Result<()> {
    let path = path_of(output);
    let mut file = open_to_append(&path)?;
    let length = file.metadata()?.len() as usize;
    if length.is_multiple_of(MARK_BYTES) && length < MAX_MARKS * MARK_BYTES {
        return file.write_all(&encode(&[mark]));
    }
    let mut marks = read(output)?;
    marks.push(mark);
    let new = path.with_added_extension("new");
    let mut file = open_to_append(&new)?;
    file.set_len(0)?;
    file.write_all(&encode(&thinned(&marks, mark.time)))?;
    fs::rename(new, path)
}

/// Oldest first.
pub(super) fn read(output: &Path) -> io::Result<Vec<Mark>> {
    let bytes = if_found(fs::read(path_of(output)))?.unwrap_or_default();
    let marks = bytes.as_chunks::<MARK_BYTES>().0.iter().map(|mark| u128::from_be_bytes(*mark));
    Ok(marks.map(|it| Mark { time: Timestamp((it >> 64) as u64), offset: it as u64 }).collect())
}

fn encode(marks: &[Mark]) -> Vec<u8> {
    marks.iter().flat_map(|mark| [mark.time.0, mark.offset]).flat_map(u64::to_be_bytes).collect()
}

fn thinned(marks: &[Mark], now: Timestamp) -> Vec<Mark> {
    let mut kept: Vec<Mark> = Vec::new();
    for mark in marks.iter().rev() {
        let is_apart =
            |next: &Mark| next.time.since(mark.time).0 >= now.since(next.time).0 / AGE_PARTS;
        if kept.len() < MAX_MARKS / 2 && kept.last().is_none_or(is_apart) {
            kept.push(*mark);
        }
    }
    kept.reverse();
    kept
}

fn path_of(output: &Path) -> PathBuf {
    output.with_added_extension("times")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_stay_bounded_and_right_to_a_small_part_of_their_age() {
        const SECONDS: u64 = 20_000;
        let folder = tempfile::tempdir().unwrap();
        let output = folder.path().join("0.stdout");
        for second in 1..=SECONDS {
            add(&output, Mark { time: Timestamp(second * 1000), offset: second }).unwrap();
        }
        let marks = read(&output).unwrap();
        assert!(marks.len() <= MAX_MARKS);
        for second in 1..=SECONDS {
            let said = marks[marks.partition_point(|mark| mark.offset < second)].time.0 / 1000;
            assert!(said - second <= (SECONDS - second) / 50, "{second} is taken for {said}");
        }
    }
}
