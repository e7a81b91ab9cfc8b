//! What an agent remembers of an attempt: enough to go on with it when no server answers.

pub(crate) mod saves;
pub(crate) mod unclaimed;

use std::sync::Arc;

use orch_core::{
    AttemptId, AttemptStatus, FormatVersion, Hash, InstanceState, Millis, Name, Timestamp,
    protocol::feed::Placement,
    spec::{GroupSpec, JobSpec, TaskSpec, WhenCutOff},
    user_id_of,
};
use serde::{Deserialize, Serialize};

use crate::run::{Measures, NOBODY};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub spec: Arc<JobSpec>,
    pub progress: Progress,
}

impl Claim {
    pub fn id(&self) -> AttemptId {
        self.progress.placement.attempt
    }

    pub fn group(&self) -> &GroupSpec {
        &self.spec.groups[&self.progress.placement.group]
    }

    pub(super) fn task(&self, position: usize) -> &TaskSpec {
        self.group().tasks.values().nth(position).expect("a run belongs to a task")
    }

    pub fn task_name(&self, position: usize) -> &Name {
        self.group().tasks.keys().nth(position).expect("a run belongs to a task")
    }

    /// Its namespace's own, unless it has privileges or runs as `nobody`.
    pub fn namespace_user(&self) -> Option<u32> {
        let is_used = self.spec.unprivileged && self.progress.has_own_user;
        is_used.then(|| user_id_of(&self.spec.namespace))
    }

    /// As in a task's `user`. None for the agent's own, or an image's.
    pub fn user_of(&self, task: &TaskSpec) -> Option<String> {
        if !self.spec.unprivileged {
            return task.user.clone();
        }
        let own = || format!("{0}:{0}", self.namespace_user().unwrap_or(NOBODY));
        Some(task.chosen_user().map_or_else(own, Into::into))
    }

    /// Whether the job has its own answer to this exit code, so that the agent restarts nothing.
    pub(super) fn has_policy_for_exit(&self, code: i32) -> bool {
        self.spec.has_policy_for_exit(&self.progress.placement.group, code)
    }

    pub(super) fn time_limit(&self) -> Option<Millis> {
        self.progress.time_limit.map_or(self.group().time_limit_ms, |changed| changed.ms)
    }

    pub(super) fn is_leased(&self) -> bool {
        self.group().when_cut_off == WhenCutOff::Stop
    }
}

/// The part of a claim that is its own. These types are the journal's format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub placement: Placement,
    /// The boot in which it was claimed. Nothing of it is launched in another.
    pub boot: Hash,
    /// Empty if the attempt was over before anything could run.
    pub tasks: Vec<TaskProgress>,
    pub stop: Option<StopOrder>,
    /// How the attempt ends once its other tasks have stopped.
    pub verdict: Option<AttemptStatus>,
    /// When its first task started. Kept only for a group with hooks or a time limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Timestamp>,
    /// If the job has been given another since the attempt was placed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_limit: Option<TimeLimit>,
    /// The end of the shutdown delay after an eviction.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop_at: Option<Timestamp>,
    /// That delay is also the time that its group's `warning` asks for.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_warned_of_eviction: bool,
    /// The stop that its tasks were last warned of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warned_of: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub poststop_until: Option<Timestamp>,
    #[serde(default)]
    pub poststop_is_over: bool,
    /// One for each of the group's checks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<Standing>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renewal: Option<Renewal>,
    /// Format 1 ran every unprivileged task as `nobody`, and its attempts keep their files' owner.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_own_user: bool,
    /// Those of each task that is pinned, by its position.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cores: Vec<Vec<u32>>,
    /// That of the log when it was claimed, for a hello that goes out before any update has come.
    #[serde(default)]
    pub format: FormatVersion,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeLimit {
    /// None for no limit.
    pub ms: Option<Millis>,
}

/// A restart of the tasks that are outdated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Renewal {
    pub number: u32,
    pub stage: RenewalStage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RenewalStage {
    Queued,
    /// It is no longer listed, and waits out its shutdown delay.
    Leaving {
        until: Timestamp,
    },
    /// At `until` it gives up its turn, healthy or not.
    Restarting {
        until: Timestamp,
    },
    /// It is healthy, and must stay so until `healthy_at`.
    Settling {
        until: Timestamp,
        healthy_at: Timestamp,
    },
}

/// What a check says, from best to worst.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Passing,
    Unknown,
    Failing(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopOrder {
    Evicted,
    /// The log holds it to be over.
    Orphaned,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskProgress {
    /// The last run claimed.
    pub run: u32,
    /// Restarts since its last long run.
    pub streak: u32,
    pub exit_code: Option<i32>,
    pub phase: Phase,
    /// Restarts are counted from this time and this run.
    #[serde(default)]
    pub interval_start: Timestamp,
    #[serde(default)]
    pub interval_first_run: u32,
    /// The check for which its last run is to be stopped, or was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_check: Option<u32>,
    /// Its run started with secrets or templates that have changed since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub outdated: bool,
    /// It is outdated only in that this user has asked for its restart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restart_asked_by: Option<orch_core::Actor>,
    /// If that is how its last run ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub out_of_memory: Option<MemoryKill>,
    /// Why the `pre_stop` command of its last run failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_pre_stop: Option<String>,
    /// Of its runs that have ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub measures: Option<Measures>,
}

/// In bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryKill {
    pub limit: u64,
    pub peak: u64,
}

/// Times are on the agent's clock, which holds for one boot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// For its turn.
    #[default]
    Waiting,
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
