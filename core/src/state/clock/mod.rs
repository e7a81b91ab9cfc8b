//! Where the log's time has gone back.

pub(crate) mod apply;

use serde::{Deserialize, Serialize};

use crate::{Seq, State, Timestamp};

/// With more, the oldest are forgotten, and the events before them show their records' times.
const MAX_SET_BACKS: usize = 256;

/// The `seq` and time of each `clock_set_back`, both rising.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SetBacks(Vec<(Seq, Timestamp)>);

impl SetBacks {
    /// When an event happened at the latest: its record's time, or that of a set-back after it.
    /// These dates never fall as `seq` rises.
    pub fn date(&self, seq: Seq, recorded: Timestamp) -> Timestamp {
        let next = self.0.iter().find(|(at, _)| seq < *at);
        next.map_or(recorded, |(_, time)| recorded.min(*time))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, seq: Seq, time: Timestamp) {
        self.0.retain(|(_, earlier)| *earlier < time);
        self.0.push((seq, time));
        self.0.drain(..self.0.len().saturating_sub(MAX_SET_BACKS));
    }
}

impl State {
    pub fn set_backs(&self) -> &SetBacks {
        &self.set_backs
    }
}
