//! Finds where the last lines of a stream begin, or those since a time. Safe beside a writer.

use std::{fs, io, path::Path};

use orch_core::Timestamp;

use super::{
    READ_TRIES, if_found, read, rotated_ends,
    times::{self, Mark},
};

const WINDOW_BYTES: u64 = 256 * 1024;

/// The offset of the first line that is within both limits. It may have been rotated away.
pub(in crate::supervisor) fn start(
    path: &Path,
    tail: Option<u64>,
    since: Option<Timestamp>,
) -> io::Result<u64> {
    let Some(end) = end(path)? else { return Ok(0) };
    let mut first = 0;
    if let Some(since) = since {
        let marks = times::read(path)?.into_iter().filter(|mark| mark.offset < end.offset);
        let older = marks.chain([end]).take_while(|mark| mark.time < since);
        first = older.last().map_or(0, |mark| mark.offset);
        if first < end.offset {
            first = after_line_breaks(path, first.saturating_sub(WINDOW_BYTES), first, 1)?;
        }
    }
    match tail {
        None => Ok(first),
        Some(0) => Ok(end.offset),
        // The last byte belongs to the last line, whatever it is.
        Some(lines) => after_line_breaks(path, first, end.offset.saturating_sub(1), lines),
    }
}

/// How much has been written, and when the last of it was.
pub(super) fn end(path: &Path) -> io::Result<Option<Mark>> {
    for _ in 0..READ_TRIES {
        let Some(before) = if_found(rotated_ends(path))? else { return Ok(None) };
        let active = if_found(fs::metadata(path))?;
        if rotated_ends(path)?.last() != before.last() {
            continue;
        }
        let start = before.last().copied().unwrap_or(0);
        return Ok(Some(match active {
            Some(active) => {
                Mark { time: times::timestamp(active.modified()?), offset: start + active.len() }
            }
            // It is being rotated, or was never written to.
            None => Mark { time: Timestamp(u64::MAX), offset: start },
        }));
    }
    Ok(None)
}

/// Goes back from `to` over `count` line breaks, to just after the last. `floor` if there are fewer.
fn after_line_breaks(path: &Path, floor: u64, mut to: u64, mut count: u64) -> io::Result<u64> {
    while to > floor {
        let from = floor.max(to.saturating_sub(WINDOW_BYTES));
        let breaks = line_breaks(path, from, to)?;
        let Some(breaks) = breaks else { break };
        match (breaks.len() as u64).checked_sub(count) {
            Some(position) => return Ok(breaks[position as usize] + 1),
            None => (to, count) = (from, count - breaks.len() as u64),
        }
    }
    Ok(floor)
}

/// Their offsets. None if nothing of that part is left.
fn line_breaks(path: &Path, mut from: u64, to: u64) -> io::Result<Option<Vec<u64>>> {
    let mut found = None::<Vec<u64>>;
    while from < to {
        let (offset, bytes) = read(path, from)?;
        if bytes.is_empty() || offset >= to {
            break;
        }
        let breaks = (offset..to).zip(&bytes).filter(|(_, byte)| **byte == b'\n');
        found.get_or_insert_default().extend(breaks.map(|(at, _)| at));
        from = offset + bytes.len() as u64;
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use orch_core::spec::OutputLimits;

    use super::*;
    use crate::supervisor::output::Writer;

    #[test]
    fn lines_are_counted_back_across_files_and_a_time_is_met_at_a_line() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("0.stdout");
        assert_eq!(start(&path, Some(3), Some(Timestamp(5))).unwrap(), 0);
        let limits = OutputLimits { max_file_bytes: 3, max_files: 100 };
        Writer::new(path.clone(), limits).write(b"one\ntwo\n\nfour");
        let tails = [0, 1, 2, 3, 4, 99].map(|lines| start(&path, Some(lines), None).unwrap());
        assert_eq!(tails, [13, 9, 8, 4, 0, 0]);

        if_found(fs::remove_file(path.with_added_extension("times"))).unwrap();
        times::add(&path, Mark { time: Timestamp(1000), offset: 6 }).unwrap();
        let since = |time, tail| start(&path, tail, Some(Timestamp(time))).unwrap();
        assert_eq!([1000, 1001, u64::MAX].map(|time| since(time, None)), [0, 4, 13]);
        assert_eq!([1, 99].map(|lines| since(1001, Some(lines))), [9, 4]);
    }
}
