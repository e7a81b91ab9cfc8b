//! Validates events against their schema, with a validator that is not orch's. One Python process
//! serves all the tests of a program, and ends with it.

use std::{
    collections::HashSet,
    fs,
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{LazyLock, Mutex, PoisonError},
};

use orch_core::{Event, Hash};
use orch_log::RocksLog;
use orch_record::StoredRecord;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::nats::{cache_path, cached};

const PYTHON: &str = "python/bin/python";
const PAGE_BYTES: usize = 1 << 20;

/// What is wrong with these events.
pub fn misfits(events: &[Value]) -> Vec<String> {
    static VALIDATOR: LazyLock<Mutex<Child>> = LazyLock::new(|| {
        let mut python = Command::new(cached(PYTHON));
        python.args(["-c", include_str!("validate.py")]).current_dir("/");
        let mut python = python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        send(&mut python, &orch_api::event_schema());
        Mutex::new(python)
    });
    if events.is_empty() {
        return Vec::new();
    }
    let (mut python, mut line) =
        (VALIDATOR.lock().unwrap_or_else(PoisonError::into_inner), String::new());
    send(&mut python, &json!(events));
    BufReader::new(python.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    serde_json::from_str(&line).expect("the validator has ended")
}

fn send(python: &mut Child, value: &Value) {
    python.stdin.as_mut().unwrap().write_all(format!("{value}\n").as_bytes()).unwrap();
}

/// The same for the events of these records. Of those that differ only in digits, as in their IDs
/// and times, a program validates the first.
pub fn misfits_in(records: &[StoredRecord]) -> Vec<String> {
    static SHAPES: LazyLock<Mutex<HashSet<Hash>>> = LazyLock::new(Mutex::default);
    let mut unlike = Vec::new();
    for record in records {
        // `decode` refuses the later formats that some tests raise a log to.
        let decoded = rmp_serde::from_slice::<(IgnoredAny, Vec<Event>)>(record.bytes());
        let events = decoded.map(|(_, events)| events).unwrap_or_default();
        for (seq, event) in (record.first_seq()..).zip(events) {
            let Event { fact, leaves, .. } = &event;
            let mut shape = format!("{fact:?}{leaves:?}").into_bytes();
            // Zero is a default, at which a field is left out.
            shape.dedup_by(|next, first| (b'1'..=b'9').contains(first) && next.is_ascii_digit());
            shape.iter_mut().filter(|it| (b'2'..=b'9').contains(it)).for_each(|it| *it = b'1');
            if SHAPES.lock().unwrap().insert(Hash::of(&shape)) {
                unlike.push(event.to_json(seq, record.head().time));
            }
        }
    }
    misfits(&unlike)
}

/// The same for the logs in a sandbox, as far as a test has left them readable.
pub(crate) fn misfits_under(root: &Path) -> Vec<String> {
    if !cache_path(PYTHON).exists() {
        return Vec::new();
    }
    let near = folders_in(root).flat_map(|folder| folders_in(&folder).chain([folder]));
    let logs = near.filter(|folder| folder.join("log/CURRENT").exists());
    let mut found = Vec::new();
    for log in logs.filter_map(|folder| RocksLog::open_read_only(&folder).ok()) {
        let mut next = log.oldest().map_or(0, |oldest| oldest.records);
        while let Some(page) = log.read_blocking(next, PAGE_BYTES).ok().filter(|it| !it.is_empty())
        {
            next += page.len() as u64;
            found.extend(misfits_in(&page));
        }
    }
    found
}

fn folders_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| it.path())
}
