pub(crate) mod apply;
pub(crate) mod items;
pub(crate) mod lifecycle;
pub(crate) mod ranks;
pub(crate) mod results;
pub(crate) mod retired;
pub(crate) mod runs;
pub(crate) mod scaling;

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    Hash, InstanceState, JobKey, JobPhase, JobPhaseChanged, Load, Name, Rollout, RolloutState, Seq,
    Timestamp,
    spec::{JobKind, JobSpec},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Job {
    pub key: JobKey,
    /// The `seq` of its first submission. A job submitted again after a purge has another.
    pub id: Seq,
    /// Oldest first, and never empty.
    pub versions: Vec<JobVersion>,
    pub phase: JobPhase,
    /// The event that brought the phase.
    pub phase_seq: Seq,
    pub phase_time: Timestamp,
    pub message: Option<String>,
    /// It is to be purged once it has stopped.
    pub purge: bool,
    /// Why a group waits, as last logged.
    pub blocked: BTreeMap<Name, String>,
    /// Those that are open.
    pub offers: Vec<Seq>,
    /// Of its live attempts and first choices.
    pub load: Load,
    pub tally: Tally,
    pub(crate) group_tallies: Vec<(Name, super::GroupTally)>,
    pub life: super::Life,
    /// The last event about one of its attempts, or else its `id`.
    pub changed_seq: Seq,
    /// What an attempt last had to say, until all instances run.
    pub trouble: Option<Arc<Trouble>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trouble {
    pub group: Name,
    pub index: u32,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobVersion {
    pub number: u32,
    pub spec_hash: Hash,
    pub spec: Arc<JobSpec>,
    pub seq: Seq,
    pub time: Timestamp,
    /// As it last stood, if the version had one. It stays under way if a later version took over.
    pub rollout: Option<Arc<Rollout>>,
}

impl JobVersion {
    pub fn rollout_state(&self) -> Option<RolloutState> {
        self.rollout.as_ref().map(|rollout| rollout.state)
    }
}

impl Job {
    pub fn current(&self) -> &JobVersion {
        self.versions.last().expect("a job has a version")
    }

    /// The fact that brings it into a phase, with nothing else to say.
    pub fn entering(&self, phase: JobPhase) -> JobPhaseChanged {
        JobPhaseChanged {
            job: self.key.clone(),
            phase,
            message: None,
            afresh: false,
            retries: None,
            failing: false,
        }
    }

    pub fn spec(&self) -> &Arc<JobSpec> {
        &self.current().spec
    }

    /// How many instances it is to have. On every host, that is known only once they are placed.
    pub fn wanted(&self) -> u64 {
        match self.spec().kind {
            JobKind::System => self.tally.live().into(),
            _ if self.spec().is_per_host() => {
                self.group_tallies.iter().map(|(_, it)| u64::from(it.attempts)).sum()
            }
            _ => self.spec().instances(),
        }
    }

    pub fn version(&self, number: u32) -> Option<&JobVersion> {
        self.versions.iter().rfind(|version| version.number == number)
    }
}

/// A job's attempts in the state, counted by their state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally([u32; InstanceState::WORDS.len()]);

impl Tally {
    pub fn of(&self, state: InstanceState) -> u32 {
        self.0[state as usize]
    }

    /// Those that have not ended.
    pub fn live(&self) -> u32 {
        use InstanceState::*;
        self.of(Pending) + self.of(Starting) + self.of(Running)
    }

    pub fn total(&self) -> u32 {
        self.0.iter().sum()
    }

    pub(crate) fn add(&mut self, state: InstanceState) {
        self.0[state as usize] += 1;
    }

    pub(crate) fn remove(&mut self, state: InstanceState) {
        self.0[state as usize] -= 1;
    }
}
