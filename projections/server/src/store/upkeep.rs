//! Saves the state now and then, so that a restart folds only what came after; moves older records
//! to archives; and removes archives that are past the retention limit.

use std::{
    path::Path,
    sync::atomic::{AtomicU64, Ordering},
};

use orch_api::Compacted;
use orch_core::{Seq, Timestamp};
use orch_log::{Piece, Retention, RocksLog};
use orch_record::{Fold, LogError, StoredRecord};

use super::scrub::Scrub;
use crate::{runtime::clock::Ageing, store::retired_jobs::History};

/// A larger state waits for as many events as it has entries, so that saving costs each event the same.
const MIN_EVENTS_BETWEEN: u64 = 20_000;
/// Each archive keeps a snapshot, so this also bounds what a look at the past has to fold.
const MIN_ARCHIVE_EVENTS: u64 = 200_000;
const ARCHIVE_EVENTS_PER_ENTRY: u64 = 4;
/// On a quiet log, records are archived at this fraction of the age limit, so that they can expire.
const ARCHIVES_PER_MAX_AGE: u64 = 8;
/// Whatever their number, records are archived at this fraction of the size limit, within bounds.
const ARCHIVES_PER_MAX_BYTES: u64 = 8;
const MIN_ARCHIVE_BYTES: u64 = 256 << 10;
const MAX_ARCHIVE_BYTES: u64 = 256 << 20;
const READ_BYTES: usize = 4 << 20;

pub(crate) struct Upkeep {
    store: RocksLog,
    pub history: History,
    retention: Retention,
    ageing: Ageing,
    /// How many events the last snapshot has.
    saved: AtomicU64,
    /// The size of unarchived records at which they are next archived.
    due_bytes: AtomicU64,
    /// Past this many records, the log is held against the size limit again. The archive with the
    /// last record cannot be removed before another comes.
    measure_after: AtomicU64,
    pub scrub: Scrub,
}

impl Upkeep {
    pub(crate) fn new(store: RocksLog, retention: Retention) -> Self {
        Upkeep {
            history: History::new(store.clone()),
            ageing: Ageing::default(),
            saved: 0.into(),
            due_bytes: archive_bytes(&store, retention).into(),
            measure_after: retention.max_bytes.map_or(u64::MAX, |_| 0).into(),
            scrub: Scrub::default(),
            store,
            retention,
        }
    }

    /// The newest snapshot plus the records after it, and how many events the snapshot had.
    pub(crate) fn recover(&self) -> Result<(Fold, Seq), LogError> {
        let mut fold = self.last_saved()?;
        let saved = fold.head.next_seq;
        self.saved.store(saved, Ordering::Relaxed);
        self.fold_on(&mut fold, |fold, record| self.fold(fold, record))?;
        self.store.date_by(fold.state.set_backs());
        Ok((fold, saved))
    }

    fn last_saved(&self) -> Result<Fold, LogError> {
        self.store.load_snapshot()?.map_or_else(|| self.store.base(), Ok)
    }

    /// To the end of the store.
    fn fold_on(
        &self,
        fold: &mut Fold,
        step: impl Fn(&mut Fold, &StoredRecord) -> Result<(), LogError>,
    ) -> Result<(), LogError> {
        loop {
            match self.store.read_blocking(fold.head.records, READ_BYTES) {
                Ok(records) if records.is_empty() => return Ok(()),
                Ok(records) => records.iter().try_for_each(|record| step(fold, record))?,
                Err(LogError::Gap(gap)) => *fold = self.store.fold_after(&gap)?,
                Err(error) => return Err(error),
            }
        }
    }

    /// Adds a piece of another log's history to the store, when no server is running.
    pub(super) fn take(&self, fold: &mut Fold, piece: &Piece) -> Result<(), LogError> {
        match piece {
            Piece::Record(record) => {
                self.store.append_copies(std::slice::from_ref(record))?;
                if fold.has_state() { self.fold(fold, record) } else { piece.fold_into(fold) }
            }
            Piece::Gap(gap) => self.store.skip_gap(gap, fold).and_then(|()| piece.fold_into(fold)),
            Piece::Snapshot(_) => piece.fold_into(fold).and_then(|()| self.store.resume_from(fold)),
        }
    }

    /// For a record that is in the store, when no server is running.
    pub(super) fn fold(&self, fold: &mut Fold, record: &StoredRecord) -> Result<(), LogError> {
        let before = fold.state.clone();
        self.history.note(&before, &fold.push(record)?.events);
        let is_at_the_end = fold.head == self.store.last();
        if self.has_many_unarchived(fold) && self.has_many_unsaved(fold)
            || is_at_the_end && self.is_too_large()
        {
            self.tend(fold);
        }
        Ok(())
    }

    pub(crate) fn saved_events(&self) -> u64 {
        self.saved.load(Ordering::Relaxed)
    }

    pub(crate) fn wants_snapshot(&self, fold: &Fold) -> bool {
        self.has_many_unsaved(fold)
            || self.is_too_large()
            || fold.head.records > self.measure_after.load(Ordering::Relaxed)
    }

    fn has_many_unsaved(&self, fold: &Fold) -> bool {
        let unsaved = fold.head.next_seq.saturating_sub(self.saved_events());
        unsaved >= MIN_EVENTS_BETWEEN.max(entries(fold))
    }

    fn has_many_unarchived(&self, fold: &Fold) -> bool {
        let unarchived = fold.head.next_seq.saturating_sub(self.store.archived().next_seq);
        unarchived >= MIN_ARCHIVE_EVENTS.max(entries(fold) * ARCHIVE_EVENTS_PER_ENTRY)
    }

    fn is_too_large(&self) -> bool {
        self.store.unarchived_bytes() >= self.due_bytes.load(Ordering::Relaxed)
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
        self.measure_after.store(u64::MAX, Ordering::Relaxed);
        let tend = || {
            if self.has_many_unarchived(fold) || self.is_too_large() || self.has_aged(fold)? {
                self.archive(fold)?;
            } else if is_unsaved {
                self.complete_history()?;
                self.store.save_snapshot(fold)?;
            }
            self.expire(fold)?;
            let is_over = |max| self.store.archived_bytes() > max;
            if self.store.archived() == fold.head && self.retention.max_bytes.is_some_and(is_over) {
                self.measure_after.store(fold.head.records, Ordering::Relaxed);
            }
            Ok::<_, LogError>(())
        };
        if let Err(error) = tend() {
            tracing::warn!("cannot save a snapshot or look after the archives: {error}");
            let more = archive_bytes(&self.store, self.retention);
            self.due_bytes.store(self.store.unarchived_bytes() + more, Ordering::Relaxed);
            self.scrub.suspect(&error);
            if error.is_damage() {
                self.rescue(fold);
            }
        }
    }

    /// Saves the state of a damaged log: so that a restart can use it, or else only for a repair.
    pub(super) fn rescue(&self, fold: &Fold) {
        let saved = self.complete_history().and_then(|()| self.store.save_snapshot(fold));
        if let Err(error) = saved.or_else(|_| self.store.rescue_snapshot(fold)) {
            tracing::warn!("cannot save the state for a repair: {error}");
        }
    }

    fn expire(&self, fold: &Fold) -> Result<usize, LogError> {
        if self.retention.max_age.is_some() || self.retention.max_bytes.is_some() {
            self.history.spare_those_without_record(&fold.state)?;
        }
        self.store.expire(self.retention, self.now(fold))
    }

    fn archive(&self, fold: &Fold) -> Result<(), LogError> {
        self.complete_history()?;
        self.store.archive(fold)?;
        self.due_bytes.store(archive_bytes(&self.store, self.retention), Ordering::Relaxed);
        Ok(())
    }

    /// Rows that could not be written are made again from the last snapshot, so until they are,
    /// that must stay the last.
    fn complete_history(&self) -> Result<(), LogError> {
        if self.history.is_complete() {
            return Ok(());
        }
        let failures = self.history.failures();
        self.fold_on(&mut self.last_saved()?, |fold, record| {
            let before = fold.state.clone();
            super::derive(&self.store, &before, &fold.push(record)?.events)
        })?;
        self.history.make_up_for(failures);
        Ok(())
    }

    /// Archives all that is committed, and applies the retention limit.
    pub(crate) fn compact(&self, fold: &Fold) -> Result<Compacted, LogError> {
        self.archive(fold).inspect_err(|error| self.scrub.suspect(error))?;
        Ok(Compacted {
            removed_archives: self.expire(fold)?,
            archived_events: self.store.archived().next_seq,
            first_seq: self.store.oldest()?.next_seq,
            archive_bytes: self.store.archived_bytes(),
        })
    }
}

/// Each archive brings a snapshot, so a large state waits for records of half its size.
fn archive_bytes(store: &RocksLog, retention: Retention) -> u64 {
    let share = retention.max_bytes.map_or(u64::MAX, |max| max / ARCHIVES_PER_MAX_BYTES);
    share.clamp(MIN_ARCHIVE_BYTES, MAX_ARCHIVE_BYTES).max(store.snapshot_bytes() / 2)
}

fn entries(Fold { state, .. }: &Fold) -> u64 {
    (state.attempts().len()
        + state.jobs().len()
        + state.retired().records().len()
        + state.requests().len()) as u64
}

/// Compacts the log of a server that is not running.
pub fn compact_folder(data_dir: &Path, retention: Retention) -> Result<Compacted, LogError> {
    let upkeep = Upkeep::new(RocksLog::open_existing(data_dir)?, retention);
    upkeep.compact(&upkeep.recover()?.0)
}
