//! Folds the log into the tables, a step at a time. Each step is one transaction, which also notes
//! how far the tables have got and in which history.

mod attempts;
mod rows;

use std::{
    ops::Range,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use orch_core::{Gap, Hash, Refusal, RefusalKind, Seq, state::SetBacks};
use orch_log::RocksLog;
use orch_record::{Fold, Head, LogError};
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

use self::rows::Rows;
use super::{Failure, Reader, file, schema};
use crate::runtime::refusals::stopping;

/// Of records. It bounds how long a request or a shutdown waits for a step.
const STEP_BYTES: usize = 2 << 20;
/// Retention removes this many events' rows in one step.
const TRIM_EVENTS: u64 = 200_000;

pub(super) struct Builder {
    folder: PathBuf,
    is_stopping: Arc<AtomicBool>,
    open: Option<Open>,
}

struct Open {
    db: Connection,
    progress: Progress,
    /// At the tables' head, once it has been needed.
    fold: Option<Fold>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Progress {
    layout: Hash,
    /// The log's oldest event when the rows were last trimmed to it.
    oldest: Head,
    head: Head,
    /// They change the dates of earlier events.
    set_backs: SetBacks,
    /// Those that have been passed over.
    gaps: Vec<Gap>,
}

impl Progress {
    fn read(db: &Connection) -> Result<Self, Failure> {
        let bytes: Vec<u8> =
            db.query_row("SELECT progress FROM orch$progress", [], |it| it.get(0))?;
        rmp_serde::from_slice(&bytes).map_err(|error| Failure::Damaged(error.to_string()))
    }

    fn write(&self, db: &Connection) -> rusqlite::Result<()> {
        let bytes = rmp_serde::to_vec(self).expect("it always encodes");
        db.execute("REPLACE INTO orch$progress VALUES (0, ?)", [bytes]).map(drop)
    }

    /// Whether going on from here gives the rows that starting afresh would.
    fn continues(&self, log: &RocksLog, oldest: &Head, now: &Fold) -> Result<bool, LogError> {
        let is_passed = |gap: &&Gap| {
            !gap.is_lost_end() && (oldest.records..self.head.records).contains(&gap.first.record)
        };
        let is_within = (self.oldest.records..=self.head.records).contains(&oldest.records)
            && self.head.records <= now.head.records;
        Ok(is_within
            && self.layout == schema::layout()
            && self.set_backs == *now.state.set_backs()
            && log.gaps()?.iter().filter(is_passed).eq(self.gaps.iter().filter(is_passed))
            && match log.head_at(self.head.records) {
                Err(error) if error.is_absent() => false,
                head => head?.hash == self.head.hash,
            })
    }
}

impl Builder {
    pub(super) fn new(folder: PathBuf, is_stopping: Arc<AtomicBool>) -> Self {
        Builder { folder, is_stopping, open: None }
    }

    /// Gives the events that the tables have. They end before `now` while any work is left.
    pub(super) fn step(&mut self, log: &RocksLog, now: &Fold) -> Result<Range<Seq>, Refusal> {
        if self.is_stopping.load(Ordering::Relaxed) {
            return Err(stopping());
        }
        match self.try_step(log, now) {
            Err(failure) if failure.is_of_the_file() => {
                self.discard(&failure);
                Ok(self.try_step(log, now)?)
            }
            // Retention or a repair has come between.
            Err(Failure::Refused(it)) if it.kind == RefusalKind::NotFound => {
                Ok(self.try_step(log, now)?)
            }
            stepped => Ok(stepped?),
        }
    }

    fn try_step(&mut self, log: &RocksLog, now: &Fold) -> Result<Range<Seq>, Failure> {
        if self.open.is_none()
            && let Some(db) = file::open(&self.folder, &self.is_stopping)?
        {
            self.open = Some(Open { progress: Progress::read(&db)?, db, fold: None });
        }
        let oldest = log.oldest()?;
        if let Some(open) = &self.open
            && !open.progress.continues(log, &oldest, now)?
        {
            self.open = None;
        }
        let is_done = |it: &Open| it.progress.oldest == oldest && it.progress.head == now.head;
        if !self.open.as_ref().is_some_and(is_done)
            && let Err(refusal) = file::check_room(&self.folder)
        {
            self.open = None;
            file::remove(&self.folder)?;
            return Err(refusal.into());
        }
        let open = match &mut self.open {
            Some(open) => open,
            none => none.insert(Open::begin(&self.folder, log, now)?),
        };
        if open.progress.oldest.records < oldest.records && !open.trim(oldest)? {
            return Ok(oldest.next_seq..oldest.next_seq);
        }
        if open.progress.head.records < now.head.records {
            open.advance(log, now)?;
        }
        if open.progress.head == now.head {
            // The two states then share their memory.
            open.fold = Some(now.clone());
        }
        Ok(open.progress.oldest.next_seq..open.progress.head.next_seq)
    }

    /// None if the tables no longer have `wanted` events.
    pub(super) fn reader(&self, wanted: Seq) -> Result<Option<Reader>, Failure> {
        let Some(Open { progress, .. }) = &self.open else { return Ok(None) };
        let Progress { oldest, head, set_backs, .. } = progress;
        if head.next_seq < wanted {
            return Ok(None);
        }
        let connection = file::open_to_read(&self.folder)?;
        connection.execute_batch("PRAGMA temp_store = MEMORY; BEGIN")?;
        if Progress::read(&connection)? != *progress {
            return Err(Failure::Damaged("the file has been replaced".into()));
        }
        let horizon = oldest.next_seq.checked_sub(1).map(|seq| set_backs.date(seq, oldest.time));
        Ok(Some(Reader { connection, next_seq: head.next_seq, horizon }))
    }

    pub(super) fn discard(&mut self, why: &Failure) {
        tracing::warn!("the tables are made again from the log: {why}");
        self.open = None;
        // If it fails, so does making new ones, which reports it.
        let _ = file::remove(&self.folder);
    }

    pub(super) fn close(&mut self) {
        if let Some(Err(failure)) = self.open.take().map(|it| file::close(&self.folder, it.db)) {
            tracing::warn!("cannot close the tables: {failure}");
        }
    }
}

impl Open {
    /// With what the state holds where the log's history begins.
    fn begin(folder: &Path, log: &RocksLog, now: &Fold) -> Result<Self, Failure> {
        let (base, set_backs) = (log.base()?, now.state.set_backs().clone());
        let (db, head) = (file::create(folder)?, base.head);
        let progress =
            Progress { layout: schema::layout(), oldest: head, head, set_backs, gaps: Vec::new() };
        let transaction = db.unchecked_transaction()?;
        let mut rows = Rows::new(&db, &progress.set_backs);
        rows.take_state(&base.state, head.next_seq)?;
        rows.finish()?;
        progress.write(&db)?;
        transaction.commit()?;
        Ok(Open { db, progress, fold: Some(base) })
    }

    fn advance(&mut self, log: &RocksLog, now: &Fold) -> Result<(), Failure> {
        let mut progress = self.progress.clone();
        // After a failure it is no longer at the tables' head.
        let mut fold = match self.fold.take() {
            Some(fold) => fold,
            None if progress.head == progress.oldest => log.base()?,
            None => log.fold_to(progress.head.next_seq - 1)?,
        };
        let transaction = self.db.unchecked_transaction()?;
        let (mut rows, mut bytes) = (Rows::new(&self.db, &self.progress.set_backs), 0);
        while bytes < STEP_BYTES && fold.head.records < now.head.records {
            let records = match log.read_blocking(fold.head.records, STEP_BYTES - bytes) {
                Err(LogError::Gap(gap)) => {
                    fold = pass_over(&gap, log, &fold, &mut rows)?;
                    progress.gaps.push(*gap);
                    break;
                }
                records => records?,
            };
            if records.is_empty() {
                return Err(LogError::damaged(fold.head.next_seq, "the record is missing").into());
            }
            for stored in records.iter().take_while(|it| it.number() < now.head.records) {
                stored.follows(&fold.head)?;
                rows.fold(&mut fold.state, &stored.decode()?)?;
                (fold.head, bytes) = (stored.head(), bytes + stored.bytes().len());
            }
        }
        rows.finish()?;
        progress.head = fold.head;
        progress.write(&self.db)?;
        transaction.commit()?;
        (self.progress, self.fold) = (progress, Some(fold));
        Ok(())
    }

    /// Removes the rows that had stopped changing before the oldest event. False if some are left.
    fn trim(&mut self, oldest: Head) -> Result<bool, Failure> {
        let transaction = self.db.unchecked_transaction()?;
        let first: Option<Seq> =
            self.db.query_row("SELECT min(seq) FROM orch$events", [], |row| row.get(0))?;
        let before = first.map_or(Seq::MAX, |it| it + TRIM_EVENTS).min(oldest.next_seq);
        for table in schema::ALL.iter().filter(|it| it.has("job")) {
            let (name, key) = (table.name, table.columns[0].name());
            let is_closed = if table.has("closed") { "AND closed < ?1" } else { "" };
            let statement = format!("DELETE FROM orch${name} WHERE {key} < ?1 {is_closed}");
            self.db.execute(&statement, params![before])?;
        }
        self.db.execute("DELETE FROM orch$spans WHERE closed < ?", params![before])?;
        let mut progress = self.progress.clone();
        if before == oldest.next_seq {
            progress.oldest = oldest;
            progress.gaps.retain(|gap| gap.first.record >= oldest.records);
            progress.write(&self.db)?;
        }
        transaction.commit()?;
        self.progress = progress;
        Ok(before == oldest.next_seq)
    }
}

/// Gives the fold after the gap.
fn pass_over(gap: &Gap, log: &RocksLog, before: &Fold, rows: &mut Rows) -> Result<Fold, Failure> {
    let mut next = gap.next.record;
    while next < gap.resumes.record {
        let records = log.read_blocking(next, STEP_BYTES)?;
        for stored in records.iter().take_while(|it| it.number() < gap.resumes.record) {
            rows.list(&stored.decode()?)?;
        }
        next += records.len().max(1) as u64;
    }
    let after = log.fold_after(gap)?;
    rows.give_up(&before.state, &after.state)?;
    rows.take_state(&after.state, gap.first.seq)?;
    Ok(after)
}
