//! After a restore the log has forgotten what happened since its backup, and the hosts have not.
//! Before an agent gets its slice again, it is asked what it runs and has run.

use std::{collections::BTreeSet, sync::Arc};

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

use crate::{
    AttemptId, AttemptStatus, Generation, Millis, Name, Seq, State, Timestamp, slice::Placement,
    spec::JobSpec,
};

/// A host that the restored log has never heard of is believed for this long.
const STRANGERS_WINDOW: Millis = Millis::seconds(24 * 3600);

/// The last restore, which began the log's present generation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rewind {
    /// Of the generation's first event.
    pub seq: Seq,
    time: Timestamp,
    /// How many hosts the log knew.
    hosts: u32,
    /// Where each earlier generation ends.
    ends: OrdMap<Generation, Seq>,
    recalled: OrdSet<Name>,
}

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

impl Question {
    /// Whether the attempt was placed in the part of history that the log has lost.
    pub fn has_forgotten(&self, id: AttemptId) -> bool {
        id.generation != self.generation
            && self.ends.get(&id.generation).is_none_or(|end| id.seq >= *end)
    }

    pub fn is_about(&self, id: AttemptId) -> bool {
        self.live.contains(&id) || self.has_forgotten(id)
    }
}

impl State {
    pub fn rewind(&self) -> Option<&Rewind> {
        self.rewind.as_deref()
    }

    /// None unless the host has yet to tell what it did while the log was lost.
    pub fn question_for(&self, name: &Name, now: Timestamp) -> Option<Question> {
        let (rewind, host) = (self.rewind()?, self.host(name)?);
        let is_believed = host.ordinal < rewind.hosts || now.since(rewind.time) < STRANGERS_WINDOW;
        (is_believed && !rewind.recalled.contains(name)).then(|| Question {
            generation: self.generation,
            ends: rewind.ends.clone(),
            live: self.attempts_on(host).map(|attempt| attempt.id).collect(),
        })
    }

    /// Whether an attempt of an earlier generation has been taken into this one.
    pub fn has_adopted(&self, id: AttemptId) -> bool {
        self.adopted.contains_key(&id)
    }

    /// The `seq` of the attempt's `job_scheduled`. Only an adopted one's differs from its ID's.
    pub fn placed_at(&self, id: AttemptId) -> Seq {
        self.adopted.get(&id).copied().unwrap_or(id.seq)
    }

    pub(crate) fn enter_generation(&mut self, generation: Generation) {
        let former = std::mem::replace(&mut self.generation, generation);
        if self.next_seq > 0 && former != generation {
            let mut ends = self.rewind().map(|rewind| rewind.ends.clone()).unwrap_or_default();
            ends.insert(former, self.next_seq);
            let (seq, time, hosts) = (self.next_seq, self.time, self.hosts.len() as u32);
            self.rewind =
                Some(Arc::new(Rewind { seq, time, hosts, ends, recalled: OrdSet::new() }));
        }
    }

    pub(crate) fn host_recalled(&mut self, host: &Name) -> Result<(), String> {
        let rewind = self.rewind.as_mut().ok_or("the log has not been restored")?;
        Arc::make_mut(rewind).recalled.insert(host.clone());
        Ok(())
    }

    pub(crate) fn forget_adopted_that_have_left(&mut self) {
        let kept = self.adopted.iter().filter(|(_, seq)| self.attempts.contains_key(*seq));
        self.adopted = kept.map(|(id, seq)| (*id, *seq)).collect();
    }
}
