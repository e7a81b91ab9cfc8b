//! What a log is known to have lost.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Hash, Seq, Timestamp};

/// Events that are missing from the log's history.
///
/// If `first` and `next` are the same, the log lost its end there, and went on with other events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Gap {
    /// Before the first event that is missing.
    pub first: Boundary,
    /// Before the next event that is kept.
    pub next: Boundary,
    /// Where a snapshot gives the state again. Events from `next` to here can be read, not folded.
    pub resumes: Boundary,
    /// The hash of the record before `next`.
    pub parent: Hash,
}

/// A place between two records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Boundary {
    /// Of the record after it.
    pub record: u64,
    pub seq: Seq,
    pub time: Timestamp,
}

impl Gap {
    pub fn is_lost_end(&self) -> bool {
        self.first.record == self.next.record
    }

    /// Whether no state is known between these records.
    pub fn hides_state_at(&self, record: u64) -> bool {
        self.first.record < record && record < self.resumes.record
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Gap { first, next, resumes, .. } = self;
        if self.is_lost_end() {
            return write!(
                f,
                "the log has a gap before seq {}: it lost its end there, and was repaired",
                first.seq
            );
        }
        let last = next.seq.saturating_sub(1);
        write!(f, "the log has a gap from seq {} to {last} (until {}): ", first.seq, next.time)?;
        let known = resumes.seq.saturating_sub(1);
        write!(f, "those events are lost, and the state is known again from seq {known}")
    }
}
