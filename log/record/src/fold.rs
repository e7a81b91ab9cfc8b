use orch_core::{Seq, State};

use crate::{Head, LogError, Record, StoredRecord};

/// A state and the head it was folded to. After [`LogError::Apply`] it is not to be used.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fold {
    pub head: Head,
    pub state: State,
}

impl Fold {
    /// Checks the chain and applies the record's events.
    pub fn push(&mut self, stored: &StoredRecord) -> Result<Record, LogError> {
        stored.follows(&self.head)?;
        let record = stored.decode()?;
        for event in &record.events {
            self.state.apply(record.time, event)?;
        }
        self.head = stored.head();
        Ok(record)
    }

    /// Like [`Fold::push`], but applies no event after `last`. A fold that stopped inside a record
    /// has only its head's `next_seq` and `time` moved, and no record follows it.
    pub fn push_until(&mut self, stored: &StoredRecord, last: Seq) -> Result<(), LogError> {
        let after = stored.head();
        if after.next_seq - 1 <= last {
            return self.push(stored).map(drop);
        }
        stored.follows(&self.head)?;
        let wanted = (last + 1).saturating_sub(stored.first_seq()) as usize;
        let (events, outcome) = stored.known_events();
        if events.len() < wanted {
            return outcome;
        }
        for event in &events[..wanted] {
            self.state.apply(after.time, event)?;
            self.head.next_seq += 1;
            self.head.time = after.time;
        }
        Ok(())
    }
}
