//! Does again, in a log that goes back, what users revoked and stopped in the part that it loses.
//! It is in the log before any server reads it, so nothing that was revoked works for a moment.

use std::{fs, path::Path};

use orch_core::{Name, Timestamp, model::bisect::first_where};
use orch_log::{JetStreamLog, RocksLog, decode_snapshot};
use orch_projections::{CarriedOver, Withdrawals};
use orch_record::{Fold, Head, Log, LogError, StoredRecord};

use super::{
    election_after,
    identity::{self, Identity},
    random_generation,
    upkeep::Upkeep,
};
use crate::runtime::clock;

const READ_BYTES: usize = 4 << 20;

/// For the log of a server without others, which has lost its end.
pub(crate) fn begin_generation(
    data_dir: &Path,
    store: &RocksLog,
    upkeep: &Upkeep,
    fold: &mut Fold,
    server: Name,
) -> Result<(), LogError> {
    let mut withdrawals = Withdrawals::default();
    identity::revoked_in(data_dir).iter().for_each(|it| withdrawals.note_revoked(&fold.state, it));
    let carried = append(store, upkeep, fold, withdrawals)?;
    for name in carried.revoked_tokens.iter().chain(&carried.revoked_hosts) {
        tracing::warn!("the log had lost the revocation of {name}, which is revoked again");
    }
    if carried == CarriedOver::default() {
        let record = election_after(&fold.head, server, random_generation());
        store.append_blocking(&record)?;
        upkeep.fold(fold, &record)?;
    }
    Ok(())
}

/// For a log that has lost its end. If anything is left to do, this begins its new generation.
pub(super) fn append(
    store: &RocksLog,
    upkeep: &Upkeep,
    fold: &mut Fold,
    withdrawals: Withdrawals,
) -> Result<CarriedOver, LogError> {
    let now = clock::now_in(&fold.state);
    let (batches, carried) = withdrawals.redo(fold.state.clone(), random_generation(), now);
    for batch in batches {
        let record =
            StoredRecord::seal(&fold.head, batch.state.epoch(), batch.time, &batch.events)?;
        store.append_blocking(&record)?;
        upkeep.fold(fold, &record)?;
    }
    Ok(carried)
}

/// Reads the logs that a restored one is to replace.
pub(super) struct Comparison<'a> {
    store: &'a RocksLog,
    restored: &'a Fold,
    pub withdrawals: Withdrawals,
    /// Whether some of what came after the backup could not be read.
    pub has_holes: bool,
    /// The most records that any of them was seen to have.
    reached: u64,
}

impl<'a> Comparison<'a> {
    pub(super) fn with(store: &'a RocksLog, restored: &'a Fold) -> Self {
        let (withdrawals, reached) = (Withdrawals::default(), restored.head.records);
        Comparison { store, restored, withdrawals, has_holes: false, reached }
    }

    /// After the logs. It outlasts one that is lost, or has gone back.
    pub(super) fn read_identity(&mut self, data_dir: &Path) {
        let state = &self.restored.state;
        if let Some(identity) = Identity::read(data_dir).filter(|it| it.origin == state.origin()) {
            identity.revoked.iter().for_each(|hash| self.withdrawals.note_revoked(state, hash));
            self.has_holes |= identity.head.records > self.reached;
        }
    }

    pub(super) fn read_folder(&mut self, data_dir: &Path) {
        let snapshot = newest_snapshot(data_dir);
        if snapshot.as_ref().is_some_and(|it| it.state.origin() != self.restored.state.origin()) {
            return;
        }
        let (end, mut reading) = (self.restored.head, Reading::default());
        // Where records are missing, a later state tells what they did.
        let mut snapshot = snapshot.filter(|it| it.head.records > end.records);
        let from = match RocksLog::open_read_only(data_dir) {
            Ok(log) => self.shared_records(log.last().records, |count| log.head_at(count).ok()),
            Err(_) => Some(end.records),
        };
        let Some(from) = from else { return };
        reading.next = from;
        let whole = salvage(data_dir, from, |record| {
            self.bridge(&mut snapshot, &mut reading, record.number());
            self.take(record, &mut reading);
        });
        self.bridge(&mut snapshot, &mut reading, u64::MAX);
        self.has_holes |= reading.has_holes || !whole;
        self.reached = self.reached.max(reading.next);
    }

    fn bridge(&mut self, snapshot: &mut Option<Fold>, reading: &mut Reading, upto: u64) {
        if let Some(newer) = snapshot.take_if(|it| it.head.records <= upto)
            && (reading.has_holes || reading.next < newer.head.records)
        {
            self.withdrawals.note_difference(&self.restored.state, &newer.state);
            (reading.next, reading.has_holes) = (newer.head.records, false);
        }
    }

    /// It blocks on the runtime. The stream's beginning may be trimmed.
    pub(super) fn read_stream(&mut self, stream: &JetStreamLog) -> Result<(), LogError> {
        let runtime = tokio::runtime::Handle::current();
        let read = |from, bytes| runtime.block_on(stream.read(from, bytes));
        let end = runtime.block_on(stream.head())?.records;
        let head_at = |count: u64| Some(read(count - 1, 0).ok()?.first()?.head());
        let Some(from) = self.shared_records(end, head_at) else { return Ok(()) };
        let mut reading = Reading { next: from, has_holes: false };
        let mut next = from;
        while next < end {
            match read(next, READ_BYTES) {
                Ok(page) => {
                    page.iter().for_each(|record| self.take(record, &mut reading));
                    next += page.len().max(1) as u64;
                }
                Err(away @ LogError::Unavailable { .. }) => return Err(away),
                Err(_) => next = first_where(next + 1, end, |number| read(number, 0).is_ok()),
            }
        }
        self.has_holes |= reading.has_holes || reading.next < end;
        self.reached = self.reached.max(end);
        Ok(())
    }

    /// How many records another log has in common with the restored one. None if it is another
    /// history. What cannot be read is taken to be the same.
    fn shared_records(&self, records: u64, head_at: impl Fn(u64) -> Option<Head>) -> Option<u64> {
        let differs =
            |count| head_at(count).zip(self.store.head_at(count).ok()).is_some_and(|(a, b)| a != b);
        match records.min(self.restored.head.records) {
            0 => None,
            both if differs(both) => Some(first_where(1, both, differs) - 1).filter(|it| *it > 0),
            both => Some(both),
        }
    }

    fn take(&mut self, record: &StoredRecord, reading: &mut Reading) {
        let Ok(decoded) = record.decode() else { return reading.has_holes = true };
        reading.has_holes |= record.number() > reading.next;
        reading.next = record.number() + 1;
        // Past the backup's end all is newer than the backup, whatever the clock said.
        let is_past = record.number() >= self.restored.head.records;
        let time = if is_past { Timestamp(u64::MAX) } else { decoded.time };
        decoded.events.iter().for_each(|event| self.withdrawals.note(time, event));
    }
}

#[derive(Default)]
struct Reading {
    next: u64,
    has_holes: bool,
}

/// False if the log's end may be missing.
fn salvage(data_dir: &Path, from: u64, mut show: impl FnMut(&StoredRecord)) -> bool {
    let log = match RocksLog::open_read_only(data_dir) {
        Ok(log) => log,
        Err(LogError::NotFound { .. }) => return true,
        Err(_) => {
            if let Err(error) = RocksLog::salvage(data_dir, from, show) {
                tracing::warn!("cannot read on in the log that is replaced: {error}");
            }
            return false;
        }
    };
    let mut next = from;
    while next < log.last().records {
        let page = log.read_blocking(next, READ_BYTES).unwrap_or_default();
        page.iter().for_each(&mut show);
        next += page.len().max(1) as u64;
    }
    true
}

/// It is read as a file, since the database may not open.
fn newest_snapshot(data_dir: &Path) -> Option<Fold> {
    let folders = ["log/snapshots", "log/archives"].map(|it| fs::read_dir(data_dir.join(it)));
    let mut files: Vec<_> = folders.into_iter().flatten().flatten().flatten().collect();
    files.retain(|file| file.path().extension() == Some("snapshot".as_ref()));
    files.sort_by_key(fs::DirEntry::file_name);
    files.iter().rev().find_map(|file| decode_snapshot(&fs::read(file.path()).ok()?).ok())
}
