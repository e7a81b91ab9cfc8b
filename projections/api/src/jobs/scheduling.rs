//! Explanations, plans, queues and the marks on hosts.

use std::collections::BTreeMap;

pub use orch_core::Amounts;
use orch_core::{EvictionReason, HostMarks, InstanceState, JobKey, Millis, Name, Score, Seq};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::JobSummary;

/// The most instances in one explanation.
pub const MAX_EXPLAINED_INSTANCES: usize = 100;
pub const MAX_EFFECTS: usize = 5000;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WhyQuery {
    pub namespace: Name,
    pub group: Option<Name>,
    pub index: Option<u32>,
    pub host: Option<Name>,
    /// At most [`MAX_EXPLAINED_INSTANCES`].
    #[schemars(range(max = MAX_EXPLAINED_INSTANCES))]
    pub limit: usize,
    /// Answer from the state just after this event, or at this time.
    pub at: Option<crate::Position>,
}

impl Default for WhyQuery {
    fn default() -> Self {
        WhyQuery {
            namespace: Name::DEFAULT,
            group: None,
            index: None,
            host: None,
            limit: 3,
            at: None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Why {
    #[serde(flatten)]
    pub job: JobSummary,
    /// Its versions, its orders and how it came to its phase, oldest first.
    pub story: Vec<Step>,
    pub waiting: Vec<Waiting>,
    /// What is on offer, or being evicted for the job.
    pub under_way: Vec<String>,
    /// Those in trouble come first.
    pub placed: Vec<Placed>,
    /// How many placed instances pass the filters, whatever the limit.
    pub total_placed: usize,
}

/// An event that is part of a story.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    pub seq: Seq,
    pub time: orch_core::Timestamp,
    pub kind: String,
    pub text: String,
    /// The event that led to it.
    #[serde(default)]
    pub cause: Option<Seq>,
    /// Of the job that it is about, if the caller may see that.
    #[serde(default)]
    pub namespace: Option<Name>,
    #[serde(default)]
    pub job: Option<Name>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EventWhyQuery {
    /// The event's `seq`.
    pub event: Seq,
    /// Show only this namespace's jobs.
    pub namespace: Option<Name>,
    /// The most effects to give: 100 by default, and [`MAX_EFFECTS`] at most.
    #[schemars(range(max = MAX_EFFECTS))]
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct EventWhy {
    pub event: Step,
    /// Its line of causes, oldest first. Offers and bids are left out.
    pub causes: Vec<Step>,
    /// What has it in its own line of causes, oldest first.
    pub effects: Vec<Step>,
    /// The last event that was looked at for effects.
    pub searched_to: Seq,
    /// False if a limit ended that search before the log's end.
    pub complete: bool,
}

/// Instances of one group that have no place.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Waiting {
    pub group: Name,
    pub instances: u32,
    /// For each of them.
    pub needs: Amounts,
    pub reason: String,
    /// No host could take one even when empty, or its gang exceeds the cluster or its queue's cap.
    #[serde(default)]
    pub fits_nowhere: bool,
}

/// An instance's latest attempt, and how it came to its host.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Placed {
    pub group: Name,
    pub index: u32,
    pub host: Name,
    pub state: InstanceState,
    #[serde(default)]
    pub tasks: Vec<crate::Task>,
    /// Why it was evicted, or failed.
    pub trouble: Option<String>,
    /// Its last attempts and their causes, oldest first.
    pub story: Vec<Step>,
    /// The `seq` of its `job_offered`, unless the log no longer has that.
    pub offer: Option<Seq>,
    /// Why this host won.
    pub verdict: String,
    /// The winner, and the others that matter most.
    pub candidates: Vec<Candidate>,
    /// How many hosts were invited.
    pub invited: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Candidate {
    pub host: Name,
    pub spare: bool,
    /// How many instances it was offered.
    pub offered: u32,
    pub score: Score,
    #[serde(flatten)]
    pub answer: HostAnswer,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "answer", rename_all = "snake_case")]
pub enum HostAnswer {
    Bid {
        count: u32,
        penalty: u16,
    },
    Declined {
        obstacle: String,
    },
    /// It missed the deadline.
    Silent,
    /// The offer closed without a need for its answer.
    NotAwaited,
    /// The log between the offer and its award was too long to read.
    Unknown,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PlanQuery {
    /// Name only this namespace's instances. The others are still counted.
    pub namespace: Option<Name>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Plan {
    #[serde(flatten)]
    pub job: JobKey,
    /// For `if_version`; 0 if there is no such job.
    pub version: u32,
    /// Null if nothing would change.
    pub next_version: Option<u32>,
    pub diff: Vec<Difference>,
    /// How many instances have succeeded, and would not run again.
    #[serde(default)]
    pub kept: u64,
    /// Of this job and of others. A long list is cut, and `totals` is not.
    pub changes: Vec<PlannedChange>,
    pub totals: BTreeMap<PlannedAction, usize>,
    pub waiting: Vec<Waiting>,
    /// The rollout would halt at its canaries.
    pub awaits_promotion: bool,
    /// False if there was too much to foresee.
    pub complete: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Difference {
    /// In the stored spec.
    pub path: Vec<String>,
    /// Null if absent or at its default.
    pub old: Value,
    pub new: Value,
    pub restarts: bool,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum PlannedAction {
    Start,
    /// Only in a what-if.
    Move,
    Stop,
    Preempt,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PlannedChange {
    pub action: PlannedAction,
    pub namespace: Name,
    pub job: Name,
    pub group: Name,
    pub index: u32,
    pub host: Name,
    /// The host that a move leaves.
    pub from: Option<Name>,
    pub reason: Option<EvictionReason>,
    pub message: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Queue {
    pub name: Name,
    pub weight: u32,
    pub cap: Amounts,
    pub guarantee: Amounts,
    pub reclaimable: bool,
    #[serde(default)]
    pub min_runtime_ms: Millis,
    #[serde(default)]
    pub half_life_ms: Millis,
    pub closed: bool,
    pub used: Amounts,
    pub waiting: Amounts,
    pub deserved: Amounts,
}

/// What is left out stays as it is.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ChangeQueue {
    /// Make the queue if there is none.
    pub create: bool,
    pub weight: Option<u32>,
    pub cap: Option<Amounts>,
    pub guarantee: Option<Amounts>,
    pub reclaimable: Option<bool>,
    /// 0 for none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_runtime_ms: Option<Millis>,
    /// 0 for none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub half_life_ms: Option<Millis>,
    pub closed: Option<bool>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MarkHost {
    pub add: HostMarks,
    pub remove_labels: Vec<String>,
    /// By key.
    pub remove_taints: Vec<Name>,
}

/// A score or penalty as people read it: 1000 is `1.000`.
pub fn format_score(thousandths: impl Into<f64>) -> String {
    format!("{:.3}", thousandths.into() / 1000.0)
}

impl Candidate {
    /// The parts of its score, by name.
    pub fn parts(&self) -> [(&'static str, i16); 6] {
        let Score { packing, fragmentation, crowding, aversion, affinity, spread, .. } = self.score;
        [
            ("packing", packing),
            ("fragmentation", fragmentation),
            ("crowding", crowding),
            ("aversion", aversion),
            ("affinity", affinity),
            ("spread", spread),
        ]
    }
}

/// What follows the host's name in a sentence.
impl std::fmt::Display for HostAnswer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            HostAnswer::Bid { count, penalty: 0 } => write!(f, "bid for {count}"),
            HostAnswer::Bid { count, penalty } => {
                write!(f, "bid for {count} with a penalty of {}", format_score(*penalty))
            }
            HostAnswer::Declined { obstacle } => write!(f, "declined because {obstacle}"),
            HostAnswer::Silent => f.write_str("did not answer in time"),
            HostAnswer::NotAwaited => f.write_str("was not waited for"),
            HostAnswer::Unknown => f.write_str("may have answered; see `orch tail events`"),
        }
    }
}
