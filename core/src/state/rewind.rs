use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

use crate::{AttemptId, Generation, Name, Seq, State, Timestamp};

/// The last restore, which began the log's present generation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rewind {
    /// Of the generation's first event.
    pub seq: Seq,
    pub(crate) time: Timestamp,
    /// How many hosts the log knew.
    pub(crate) hosts: u32,
    /// Where each earlier generation ends.
    pub(crate) ends: OrdMap<Generation, Seq>,
    pub(crate) recalled: OrdSet<Name>,
}

impl State {
    pub fn rewind(&self) -> Option<&Rewind> {
        self.rewind.as_deref()
    }

    /// Whether an attempt of an earlier generation has been taken into this one.
    pub fn has_adopted(&self, id: AttemptId) -> bool {
        self.adopted.contains_key(&id)
    }

    /// The `seq` of the attempt's `job_scheduled`. Only an adopted one's differs from its ID's.
    pub fn placed_at(&self, id: AttemptId) -> Seq {
        self.adopted.get(&id).copied().unwrap_or(id.seq)
    }
}
