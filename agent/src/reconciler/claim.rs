//! What an agent remembers of an attempt: enough to go on with it when no server answers.

use std::sync::Arc;

use orch_core::{
    AttemptId, AttemptStatus, Hash, InstanceState, Millis, Timestamp,
    slice::Placement,
    spec::{GroupSpec, JobSpec, WhenCutOff},
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub spec: Arc<JobSpec>,
    pub progress: Progress,
}

impl Claim {
    pub fn id(&self) -> AttemptId {
        self.progress.placement.attempt
    }

    pub(super) fn group(&self) -> &GroupSpec {
        &self.spec.groups[&self.progress.placement.group]
    }

    pub(super) fn is_leased(&self) -> bool {
        self.group().when_cut_off == WhenCutOff::Stop
    }
}

/// The part of a claim that is its own. These types are the journal's format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub(crate) placement: Placement,
    /// The boot in which it was claimed. Nothing of it is launched in another.
    pub(crate) boot: Hash,
    /// Empty if the attempt was over before anything could run.
    pub(crate) tasks: Vec<TaskProgress>,
    pub(crate) stop: Option<StopOrder>,
    /// How the attempt ends once its other tasks have stopped.
    pub(crate) verdict: Option<AttemptStatus>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StopOrder {
    Evicted,
    /// The log holds it to be over.
    Orphaned,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TaskProgress {
    /// The last run claimed.
    pub(crate) run: u32,
    /// Restarts since its last long run.
    pub(crate) streak: u32,
    pub(crate) exit_code: Option<i32>,
    pub(crate) phase: Phase,
}

/// Times are on the agent's clock, which holds for one boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    /// The run may have been launched.
    Claimed {
        at: Timestamp,
    },
    BackingOff {
        until: Timestamp,
        delay: Millis,
    },
    Ended(InstanceState),
}

/// Changes to write to the journal together.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Batch {
    /// Each replaces what the journal has for its attempt.
    pub saved: Vec<Claim>,
    pub released: Vec<AttemptId>,
    /// A launch waits on this batch, so it must survive a loss of power.
    pub sync: bool,
}
