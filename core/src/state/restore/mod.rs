pub(crate) mod apply;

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

impl Rewind {
    pub fn time(&self) -> Timestamp {
        self.time
    }
}

impl State {
    /// The log's first generation. It tells one history from another, through every restore.
    pub fn origin(&self) -> Generation {
        let ends = self.rewind().into_iter().flat_map(|rewind| &rewind.ends);
        ends.min_by_key(|(_, end)| **end).map_or(self.generation, |(first, _)| *first)
    }

    pub fn has_had_generation(&self, generation: Generation) -> bool {
        self.generation_reaches(generation, 0)
    }

    /// Whether the log was in this generation, and had at least this many events when it left it.
    pub fn generation_reaches(&self, generation: Generation, events: Seq) -> bool {
        let now = (generation == self.generation).then_some(self.next_seq);
        let end = now.or_else(|| self.rewind()?.ends.get(&generation).copied());
        end.is_some_and(|end| end >= events)
    }

    /// Whether the host has told its past since the last restore.
    pub fn has_recalled(&self, host: &Name) -> bool {
        self.rewind().is_some_and(|rewind| rewind.recalled.contains(host))
    }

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
