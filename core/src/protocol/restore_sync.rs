//! After a restore the log has forgotten what happened since its backup, and the hosts have not.
//! Before an agent gets its slice again, it is asked what it runs and has run.

use std::{collections::BTreeSet, sync::Arc};

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use crate::{
    AttemptId, AttemptStatus, Generation, Millis, Name, Seq, State, Timestamp,
    protocol::feed::Placement, spec::JobSpec,
};

/// A host that the restored log has never heard of is believed for this long.
const STRANGERS_WINDOW: Millis = Millis::seconds(24 * 3600);

/// What an agent is asked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question {
    generation: Generation,
    ends: OrdMap<Generation, Seq>,
    /// What the log holds to be running on the host.
    live: BTreeSet<AttemptId>,
}

/// Attempts of one spec that a host runs or has run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recollection {
    pub spec: Arc<JobSpec>,
    pub attempts: Vec<(Placement, AttemptStatus)>,
}

impl Recollection {
    pub fn stored_bytes(&self) -> usize {
        crate::model::stored::stored_bytes(self)
    }
}

impl Question {
    /// Whether the attempt was placed in the part of history that the log has lost.
    pub fn has_forgotten(&self, id: AttemptId) -> bool {
        id.generation != self.generation
            && self.ends.get(&id.generation).is_none_or(|end| id.seq >= *end)
    }

    pub fn is_about(&self, id: AttemptId) -> bool {
        self.live.contains(&id) || self.has_forgotten(id)
    }

    /// A log that went back unnoticed has grown since, so its generation ends later than the part
    /// that it shares with the host.
    pub fn lost_from(mut self, seq: Option<Seq>) -> Self {
        let lowered = |(generation, end): (&Generation, &Seq)| {
            (*generation, seq.map_or(*end, |seq| seq.min(*end)))
        };
        self.ends = self.ends.iter().map(lowered).collect();
        self
    }

    /// Where the log turned away from the history in which a forgotten attempt was placed.
    pub fn parts_at(&self, id: AttemptId) -> Seq {
        let last = || self.ends.values().max();
        self.ends.get(&id.generation).or_else(last).copied().unwrap_or_default()
    }
}

impl State {
    /// None unless the host has yet to tell what it did while the log was lost.
    pub fn question_for(&self, name: &Name, now: Timestamp) -> Option<Question> {
        let (rewind, host) = (self.rewind()?, self.host(name)?);
        self.would_recall(name, now).then(|| Question {
            generation: self.generation,
            ends: rewind.ends.clone(),
            live: self.attempts_on(host).map(|attempt| attempt.id).collect(),
        })
    }

    /// Whether there is a question for the host, or will be if it joins now.
    pub fn would_recall(&self, name: &Name, now: Timestamp) -> bool {
        let Some(rewind) = self.rewind() else { return false };
        let was_known = self.host(name).is_some_and(|host| host.ordinal < rewind.hosts);
        (was_known || now.since(rewind.time) < STRANGERS_WINDOW) && !self.has_recalled(name)
    }
}
