//! Saves the state now and then, so that a restart folds only what came after; moves older records
//! to archives; and removes archives that are past the retention limit.

use std::{
    path::Path,
    sync::atomic::{AtomicU64, Ordering},
};

use orch_client::api::Compacted;
use orch_core::{Seq, Timestamp};
use orch_log::{Fold, LogError, Retention, RocksLog, StoredRecord};

use crate::{clock::Ageing, history::History};

/// A larger state waits for as many events as it has entries, so that saving costs each event the same.
const MIN_EVENTS_BETWEEN: u64 = 20_000;
/// Each archive keeps a snapshot, so this also bounds what a look at the past has to fold.
const MIN_ARCHIVE_EVENTS: u64 = 200_000;
const ARCHIVE_EVENTS_PER_ENTRY: u64 = 4;
/// On a quiet log, records are archived at this fraction of the age limit, so that they can expire.
const ARCHIVES_PER_MAX_AGE: u64 = 8;
const READ_BYTES: usize = 4 << 20;

pub(crate) struct Upkeep {
    store: RocksLog,
    pub history: History,
    retention: Retention,
    ageing: Ageing,
    /// How many events the last snapshot has.
    saved: AtomicU64,
}

impl Upkeep {
    pub(crate) fn new(store: RocksLog, retention: Retention) -> Self {
        let (history, ageing) = (History::new(store.clone()), Ageing::default());
        Upkeep { history, store, retention, ageing, saved: 0.into() }
    }

    /// The newest snapshot plus the records after it, and how many events the snapshot had.
    pub(crate) fn recover(&self) -> Result<(Fold, Seq), LogError> {
        let mut fold = self.store.load_snapshot()?.map_or_else(|| self.store.base(), Ok)?;
        let saved = fold.head.next_seq;
        self.saved.store(saved, Ordering::Relaxed);
        loop {
            let records = self.store.read_blocking(fold.head.records, READ_BYTES)?;
            if records.is_empty() {
                self.store.date_by(fold.state.set_backs());
                return Ok((fold, saved));
            }
            records.iter().try_for_each(|record| self.fold(&mut fold, record))?;
        }
    }

    /// For a record that is in the store, when no server is running.
    pub(super) fn fold(&self, fold: &mut Fold, record: &StoredRecord) -> Result<(), LogError> {
        let before = fold.state.clone();
        self.history.note(&before, &fold.push(record)?.events);
        if self.wants_archive(fold) && self.wants_snapshot(fold) {
            self.tend(fold);
        }
        Ok(())
    }

    pub(crate) fn saved_events(&self) -> u64 {
        self.saved.load(Ordering::Relaxed)
    }

    pub(crate) fn wants_snapshot(&self, fold: &Fold) -> bool {
        let unsaved = fold.head.next_seq.saturating_sub(self.saved_events());
        unsaved >= MIN_EVENTS_BETWEEN.max(entries(fold))
    }

    fn wants_archive(&self, fold: &Fold) -> bool {
        let unarchived = fold.head.next_seq.saturating_sub(self.store.archived().next_seq);
        unarchived >= MIN_ARCHIVE_EVENTS.max(entries(fold) * ARCHIVE_EVENTS_PER_ENTRY)
    }

    fn now(&self, fold: &Fold) -> Timestamp {
        self.retention.max_age.map(|_| self.ageing.now(&self.store, fold)).unwrap_or_default()
    }

    fn has_aged(&self, fold: &Fold) -> Result<bool, LogError> {
        let Some(max_age) = self.retention.max_age else { return Ok(false) };
        let first = self.store.read_blocking(self.store.archived().records, 0)?;
        let age =
            first.first().map(|record| self.now(fold).since(self.store.date_of(&record.head())));
        Ok(age.is_some_and(|age| age.0 > max_age.0 / ARCHIVES_PER_MAX_AGE))
    }

    /// Does what is due. A failure costs time and disk space, and loses nothing.
    pub(crate) fn tend(&self, fold: &Fold) {
        let is_unsaved =
            self.saved.swap(fold.head.next_seq, Ordering::Relaxed) < fold.head.next_seq;
        let tend = || {
            if self.wants_archive(fold) || self.has_aged(fold)? {
                self.archive(fold)?;
            } else if is_unsaved && self.history.is_complete() {
                self.store.save_snapshot(fold)?;
            }
            self.store.expire(self.retention, self.now(fold))
        };
        if let Err(error) = tend() {
            tracing::warn!("cannot save a snapshot or look after the archives: {error}");
        }
    }

    fn archive(&self, fold: &Fold) -> Result<(), LogError> {
        // The next start mends the history by folding from the last snapshot, so that must stay the last.
        if self.history.is_complete() { self.store.archive(fold) } else { Ok(()) }
    }

    /// Archives all that is committed, and applies the retention limit.
    pub(crate) fn compact(&self, fold: &Fold) -> Result<Compacted, LogError> {
        self.archive(fold)?;
        Ok(Compacted {
            removed_archives: self.store.expire(self.retention, self.now(fold))?,
            archived_events: self.store.archived().next_seq,
            first_seq: self.store.oldest()?.next_seq,
            archive_bytes: self.store.archived_bytes(),
        })
    }
}

fn entries(Fold { state, .. }: &Fold) -> u64 {
    (state.attempts().len() + state.jobs().len() + state.requests().len()) as u64
}

/// Compacts the log of a server that is not running.
pub fn compact_folder(data_dir: &Path, retention: Retention) -> Result<Compacted, LogError> {
    let upkeep = Upkeep::new(RocksLog::open_existing(data_dir)?, retention);
    upkeep.compact(&upkeep.recover()?.0)
}
