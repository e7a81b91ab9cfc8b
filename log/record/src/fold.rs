use std::sync::Arc;

use orch_core::{ApplyError, Event, Seq, State, Timestamp, metrics::Counters};

use crate::{Head, LogError, Record, StoredRecord};

/// A state, its counters and the head that they were folded to. After [`LogError::Apply`] it is not
/// to be used.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fold {
    pub head: Head,
    pub state: State,
    pub counters: Arc<Counters>,
}

impl Fold {
    /// Leaves the head as it is.
    pub fn apply(&mut self, time: Timestamp, event: &Event) -> Result<(), ApplyError> {
        Arc::make_mut(&mut self.counters).observe(&self.state, time, &event.fact);
        self.state.apply(time, event)
    }

    /// Checks the chain and applies the record's events.
    pub fn push(&mut self, stored: &StoredRecord) -> Result<Record, LogError> {
        stored.follows(&self.head)?;
        let record = stored.decode()?;
        for event in &record.events {
            self.apply(record.time, event)?;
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
            self.apply(after.time, event)?;
            self.head.next_seq += 1;
            self.head.time = after.time;
        }
        Ok(())
    }
}
