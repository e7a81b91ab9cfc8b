//! Finds how much of the engine's log has been passed on already.
//!
//! While the log is whole, that is a matter of counting. Once it has rotated, the place is where
//! the last bytes that were passed on are found, at about the time when they came.

use bytes::Bytes;
use orch_core::{Timestamp, protocol::session::OutputStream};

pub(super) const LOG_FILE_BYTES: u64 = 20_000_000;
pub(super) const LOG_FILES: u64 = 5;
/// The engine logs a line at a time, and a longer line in pieces of this size.
pub(super) const PIECE_BYTES: usize = 16 * 1024;
/// The log takes no more than this for a line, beside the line itself. A piece takes four times that.
const ENTRY_OVERHEAD_BYTES: u64 = 40;
const COMPARED_BYTES: usize = 4096;
/// How far the time of an entry may be from the time at which the shim got its bytes.
const SLACK_MILLIS: u64 = 1000;

/// Tells an entry from the others of its stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct When {
    pub time: Timestamp,
    /// How many just before it have the same time.
    pub count: u64,
}

pub(super) struct Entry {
    pub stream: OutputStream,
    pub when: When,
    pub bytes: Bytes,
    pub ends_in_guess: bool,
}

/// The last bytes of a stream, and its length.
#[derive(Default)]
struct Tail {
    length: u64,
    bytes: Vec<u8>,
}

impl Tail {
    fn add(&mut self, bytes: &[u8]) {
        self.length += bytes.len() as u64;
        if self.bytes.len() > 2 * COMPARED_BYTES {
            self.bytes.drain(..self.bytes.len() - COMPARED_BYTES);
        }
        self.bytes.extend_from_slice(&bytes[bytes.len().saturating_sub(COMPARED_BYTES)..]);
    }

    fn ends_like(&self, other: &Tail) -> bool {
        let length = COMPARED_BYTES.min(self.bytes.len()).min(other.bytes.len());
        self.bytes.ends_with(&other.bytes[other.bytes.len() - length..])
    }
}

/// What has been passed on of one stream.
#[derive(Default)]
pub(super) struct Trail {
    /// Up to the end of the last whole entry.
    logged: Tail,
    logged_at: Timestamp,
    /// The start of the next.
    rest: Vec<u8>,
}

impl Trail {
    /// Bytes as they come.
    pub(super) fn add(&mut self, bytes: &[u8], now: Timestamp) {
        self.rest.extend_from_slice(bytes);
        let lines = self.rest.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
        let whole = lines + (self.rest.len() - lines) / PIECE_BYTES * PIECE_BYTES;
        if whole > 0 {
            self.logged.add(self.rest.drain(..whole).as_slice());
            self.logged_at = now;
        }
    }

    /// Whether it could be the last that was passed on. The log may leave out a line break.
    pub(super) fn ends_with(&self, entry: &[u8]) -> bool {
        let own = [&self.logged.bytes[..], &self.rest].concat();
        let [own, entry] = [&own[..], entry].map(|it| it.strip_suffix(b"\n").unwrap_or(it));
        self.logged.length + self.rest.len() as u64 > 0
            && own.ends_with(&entry[entry.len().saturating_sub(COMPARED_BYTES - 1)..])
    }

    /// The part of the next entry that has not been passed on.
    pub(super) fn what_is_new<'a>(&mut self, entry: &'a [u8]) -> &'a [u8] {
        entry.strip_prefix(&self.rest[..]).unwrap_or_else(|| {
            // An engine that restarts forgets a line that was unfinished.
            self.rest.clear();
            entry
        })
    }

    /// That part.
    pub(super) fn add_entry(&mut self, new: &[u8], time: Timestamp) {
        self.logged.add(&std::mem::take(&mut self.rest));
        self.logged.add(new);
        self.logged_at = time;
    }
}

/// One pass over the log.
pub(super) struct Search<'a> {
    streams: [StreamSearch<'a>; 2],
    /// At least what the entries take in the log.
    log_bytes: u64,
    log_begins: Option<Timestamp>,
}

struct StreamSearch<'a> {
    trail: &'a Trail,
    seen: Tail,
    by_count: Option<When>,
    by_content: Option<When>,
    matches: u64,
    by_time: Option<When>,
}

impl<'a> Search<'a> {
    pub(super) fn new(trails: &'a [Trail; 2]) -> Self {
        let streams = trails.each_ref().map(|trail| StreamSearch {
            trail,
            seen: Tail::default(),
            by_count: None,
            by_content: None,
            matches: 0,
            by_time: None,
        });
        Search { streams, log_bytes: 0, log_begins: None }
    }

    pub(super) fn pass(&mut self, Entry { stream, when, bytes, ends_in_guess }: &Entry) {
        let is_line = bytes.ends_with(b"\n") && !ends_in_guess;
        self.log_bytes += bytes.len() as u64 + ENTRY_OVERHEAD_BYTES * if is_line { 1 } else { 4 };
        self.log_begins.get_or_insert(when.time);
        let search = &mut self.streams[*stream as usize];
        let Trail { logged, logged_at, .. } = search.trail;
        search.seen.add(bytes);
        if search.seen.length == logged.length && search.seen.ends_like(logged) {
            search.by_count = Some(*when);
        }
        if when.time.0.abs_diff(logged_at.0) <= SLACK_MILLIS && search.seen.ends_like(logged) {
            (search.by_content, search.matches) = (Some(*when), search.matches + 1);
        }
        if when.time <= *logged_at {
            search.by_time = Some(*when);
        }
    }

    /// The last entry of each stream that has been passed on, and whether that is sure.
    pub(super) fn finish(self) -> ([Option<When>; 2], bool) {
        let is_whole = self.log_bytes < LOG_FILE_BYTES * (LOG_FILES - 1);
        let is_before_log =
            |time: Timestamp| self.log_begins.is_some_and(|it| it.0 > time.0 + SLACK_MILLIS);
        let places = self.streams.each_ref().map(|it| match it.by_count {
            Some(_) if is_whole => (it.by_count, true),
            _ if it.trail.logged.length == 0 => (None, true),
            _ => {
                let is_sure = it.matches == 1 || is_before_log(it.trail.logged_at);
                (it.by_content.filter(|_| is_sure).or(it.by_time), is_sure && !is_whole)
            }
        });
        let reaches_back = is_whole || self.streams.iter().any(|it| it.matches == 1);
        (places.map(|it| it.0), reaches_back && places.iter().all(|it| it.1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The time of the last entry of stdout that was passed on, and whether that is sure.
    fn place(
        passed_on: &str,
        at: u64,
        log: &[(u64, &str)],
        has_rotated: bool,
    ) -> (Option<u64>, bool) {
        let mut trails = <[Trail; 2]>::default();
        trails[0].add(passed_on.as_bytes(), Timestamp(at));
        let mut search = Search::new(&trails);
        search.log_bytes = if has_rotated { LOG_FILE_BYTES * LOG_FILES } else { 0 };
        for (time, line) in log {
            let (when, bytes) =
                (When { time: Timestamp(*time), count: 0 }, line.to_string().into());
            search.pass(&Entry { stream: OutputStream::Stdout, when, bytes, ends_in_guess: false });
        }
        let ([stdout, _], is_sure) = search.finish();
        (stdout.map(|it| it.time.0), is_sure)
    }

    #[test]
    fn a_whole_log_is_counted_whatever_the_clock_says() {
        let log = [(1, "y\n"), (2, "y\n"), (3, "y\n")];
        assert_eq!(place("y\ny\ny", 99_000, &log, false), (Some(2), true));
        assert_eq!(place("", 0, &log, false), (None, true));
        assert_eq!(place("y\ny\ny\ny\n", 3, &log, false), (Some(3), false));
    }

    #[test]
    fn a_rotated_log_must_have_the_last_bytes_just_once() {
        let log = [(5000, "c\n"), (5001, "d\n"), (5002, "e\n")];
        assert_eq!(place("a\nb\nc\nd\n", 5003, &log, true), (Some(5001), true));
        assert_eq!(place("a\n", 1000, &log, true), (None, false));
        assert_eq!(place("", 0, &log, true), (None, false));
        let alike = [(5000, "y\n"), (5001, "y\n"), (5002, "y\n")];
        assert_eq!(place("y\ny\ny\ny\n", 5001, &alike, true), (Some(5001), false));
    }

    #[test]
    fn the_last_entry_shows_whether_a_connection_carried_all() {
        let long = "x".repeat(PIECE_BYTES + 9);
        for (passed_on, entry, is_last) in [
            ("a\nb\n", "b\n", true),
            ("a\nb", "b", true),
            (&format!("{long}\n")[..], &long[PIECE_BYTES..], true),
            (&long[9..], &long[9..], true),
            ("a\n", "b\n", false),
            ("", "\n", false),
        ] {
            let mut trail = Trail::default();
            trail.add(passed_on.as_bytes(), Timestamp(1));
            assert_eq!(trail.ends_with(entry.as_bytes()), is_last, "{entry:.9}");
        }
    }

    #[test]
    fn the_start_of_a_line_is_passed_on_once_whether_or_not_the_engine_kept_it() {
        for entry in ["partial\n", "tial\n"] {
            let mut trail = Trail::default();
            trail.add(b"one\npar", Timestamp(1));
            assert_eq!(trail.what_is_new(entry.as_bytes()), b"tial\n");
            trail.add_entry(b"tial\n", Timestamp(2));
            assert_eq!(trail.logged.length, 4 + entry.len() as u64);
        }
    }
}
