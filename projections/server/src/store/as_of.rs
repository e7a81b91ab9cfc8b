//! The state as it was at some moment.

use std::sync::{Arc, Mutex, PoisonError};

use orch_api::Position;
use orch_core::{Millis, Refusal, Seq};
use orch_log::RocksLog;
use orch_record::{Fold, LogError};

use crate::runtime::{
    clock,
    refusals::{invalid, storage},
};

/// Remembers the last answer for some minutes, since a page asks several questions of one moment.
/// Its lock lets one fold run at a time.
#[derive(Default)]
pub(crate) struct Past(Mutex<Option<Arc<Fold>>>);

impl Past {
    /// A large state is not to be held twice for long.
    pub(crate) fn forget(&self) {
        if let Ok(mut last) = self.0.try_lock() {
            *last = None;
        }
    }

    pub(crate) fn at(
        &self,
        store: &RocksLog,
        committed: Arc<Fold>,
        position: Position,
    ) -> Result<Arc<Fold>, Refusal> {
        let seq = last_event_by(store, position, &committed)?;
        if seq + 1 == committed.head.next_seq {
            return Ok(committed);
        }
        let mut last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let fold = match last.take().filter(|fold| fold.head.next_seq == seq + 1) {
            Some(fold) => fold,
            None => Arc::new(store.fold_to(seq).map_err(storage)?),
        };
        Ok(last.insert(fold).clone())
    }
}

fn last_event_by(
    store: &RocksLog,
    position: Position,
    Fold { head, .. }: &Fold,
) -> Result<Seq, Refusal> {
    let outside = |why| Err(invalid(format!("{position} is {why}")));
    let Some(last) = head.next_seq.checked_sub(1) else {
        return outside("not in an empty log".into());
    };
    let time = match position {
        Position::Seq(seq) if seq <= last => return Ok(seq),
        Position::Seq(_) => {
            return outside(format!("past the end of the log, whose last event is seq {last}"));
        }
        Position::Time(time) if time > clock::now().max(head.time) => {
            return outside("in the future".into());
        }
        Position::Time(time) => time,
    };
    let events_by_then = || {
        let records = store.record_at_time(time + Millis(1))?;
        Ok::<_, LogError>(store.head_at(records)?.next_seq)
    };
    match events_by_then().map_err(storage)?.checked_sub(1) {
        Some(seq) => Ok(seq.min(last)),
        None => {
            let first = store.date_of(&store.head_at(1).map_err(storage)?);
            outside(format!("before the log's first event, at {first}"))
        }
    }
}
