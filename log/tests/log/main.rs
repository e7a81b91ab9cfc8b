mod archives;
mod connecting;
mod contract;
mod damage;
mod full_disk;
mod jetstream;
#[path = "../../../tests/harness/src/nats.rs"]
#[allow(dead_code, unreachable_pub, reason = "other tests use the rest")]
mod nats;
#[path = "../../../tests/harness/src/needs.rs"]
#[allow(dead_code, unreachable_pub, reason = "other tests use the rest")]
mod needs;
mod records;
mod repair;
mod rocks;
mod snapshots;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use orch_core::{
    Actor, Event, Fact, Generation, Hash, JobBlocked, JobKey, LeaderElected, Name, Timestamp,
};
use orch_log::RocksLog;
use orch_record::{Fold, Head, LogError, StoredRecord};

fn event(fact: impl Into<Fact>) -> Event {
    Event::new(Actor::LEADER, fact)
}

/// An event that any state accepts at `seq`, and that changes it.
fn elected(seq: u64) -> Event {
    let server = Name::new(&format!("{:.16}", Hash::of(&seq.to_be_bytes()))).unwrap();
    event(LeaderElected { server, epoch: seq + 1, generation: Generation(7) })
}

/// An event with this many bytes of text. It cannot be folded.
fn bulky(bytes: usize) -> Event {
    let job = JobKey { namespace: Name::DEFAULT, name: Name::DEFAULT };
    event(JobBlocked { job, group: Name::DEFAULT, message: "x".repeat(bytes) })
}

/// The next record, ten milliseconds later.
fn record_after(head: &Head, events: u64) -> StoredRecord {
    let events: Vec<_> = (head.next_seq..head.next_seq + events).map(elected).collect();
    StoredRecord::seal(head, 1, Timestamp(head.time.0 + 10), &events).unwrap()
}

/// Records of three events each.
fn chain(records: usize) -> Vec<StoredRecord> {
    let first = record_after(&Head::default(), 3);
    std::iter::successors(Some(first), |last| Some(record_after(&last.head(), 3)))
        .take(records)
        .collect()
}

fn fold(records: &[StoredRecord]) -> Fold {
    let mut fold = Fold::default();
    for record in records {
        fold.push(record).unwrap();
    }
    fold
}

/// A closed log whose records are all in the write-ahead log.
fn folder_with(records: &[StoredRecord]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let log = RocksLog::open(folder.path()).unwrap();
    let (last, earlier) = records.split_last().unwrap();
    for record in earlier {
        log.append_copies(std::slice::from_ref(record)).unwrap();
    }
    log.append_blocking(last).unwrap();
    folder
}

/// Folds on to the end of the log.
fn replay(log: &RocksLog, mut fold: Fold) -> Result<Fold, LogError> {
    loop {
        let page = log.read_blocking(fold.head.records, 10_000)?;
        if page.is_empty() {
            return Ok(fold);
        }
        for record in &page {
            fold.push(record)?;
        }
    }
}

/// Every file under a folder, with the hash of its contents.
fn files(folder: &Path) -> BTreeMap<PathBuf, Hash> {
    let mut found = BTreeMap::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            found.extend(files(&path));
        } else {
            found.insert(path.clone(), Hash::of(&fs::read(path).unwrap()));
        }
    }
    found
}

/// Oldest first.
fn files_ending(folder: &Path, extension: &str) -> Vec<PathBuf> {
    files(folder).into_keys().filter(|path| path.extension() == Some(extension.as_ref())).collect()
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

fn offset_of(part: &[u8], whole: &[u8]) -> usize {
    whole.windows(part.len()).position(|window| window == part).unwrap()
}

/// The same cases on every run.
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
