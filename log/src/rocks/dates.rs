//! When records were written. A wrong clock's times stay in its records, and are read as no later
//! than the moment at which the clock was set back. So dates never fall, and can be searched.

use orch_core::{Seq, Timestamp, state::SetBacks};
use orch_record::{Head, LogError};

use super::RocksLog;
use crate::unpoisoned;

const READ_BYTES: usize = 4 << 20;

impl RocksLog {
    /// Takes the set-backs from the state at the log's end.
    pub fn date_by(&self, set_backs: &SetBacks) {
        unpoisoned(self.0.set_backs.lock()).clone_from(set_backs);
    }

    /// [`Self::date_by`], for a reader that has no state.
    pub fn find_set_backs(&self) -> Result<SetBacks, LogError> {
        let fold = self.load_snapshot()?.map_or_else(|| self.base(), Ok)?;
        let (mut head, mut set_backs) = (fold.head, fold.state.set_backs().clone());
        while head.records < self.last().records {
            for record in self.read_blocking(head.records, READ_BYTES)? {
                if record.head().time < head.time {
                    set_backs.add(record.first_seq(), record.head().time);
                }
                head = record.head();
            }
        }
        self.date_by(&set_backs);
        Ok(set_backs)
    }

    /// Of an event whose record has this time.
    pub fn date(&self, seq: Seq, recorded: Timestamp) -> Timestamp {
        unpoisoned(self.0.set_backs.lock()).date(seq, recorded)
    }

    /// Of the last record before this head.
    pub fn date_of(&self, head: &Head) -> Timestamp {
        self.date(head.next_seq.saturating_sub(1), head.time)
    }

    /// The dates of each leader's first and last record, newest first, as far as they can be read.
    pub fn terms(&self, mut end: Head) -> impl Iterator<Item = (Timestamp, Timestamp)> {
        std::iter::from_fn(move || {
            end.records.checked_sub(1)?;
            let first = self.first_record_where(|after| after.epoch >= end.epoch).ok()?;
            let term = (self.date_of(&self.head_at(first + 1).ok()?), self.date_of(&end));
            end = self.head_at(first).unwrap_or_default();
            Some(term)
        })
    }
}
