use orch_core::{Name, Resources, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UsageQuery {
    /// Without it, from the oldest event that is kept.
    pub since: Option<Timestamp>,
    /// Without it, until now.
    pub until: Option<Timestamp>,
    /// Some of `user`, `namespace`, `queue` and `job`, with commas between. Without it, `user`.
    pub by: Option<String>,
    /// Only this namespace's jobs.
    pub namespace: Option<Name>,
}

/// What was reserved and used in a period.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UsageReport {
    /// Later than was asked for, if retention has removed older events.
    pub since: Option<Timestamp>,
    pub until: Timestamp,
    /// Those with the most `core_seconds` come first.
    pub rows: Vec<UsageRow>,
    /// The 20 groups that would give back the most.
    pub oversized: Vec<Oversized>,
    /// How many such groups there are in all.
    pub oversized_total: usize,
}

/// It has the keys that were asked for, and `namespace` whenever it has `job`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UsageRow {
    /// Who submitted the work, as in `user:ada` or `token:ci`; `unknown` if no kept event tells.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
    /// Those that ran in the period.
    pub attempts: u64,
    /// Reserved while running.
    pub core_seconds: f64,
    /// Reserved while running. A share of a GPU counts as that share.
    pub gpu_seconds: f64,
    /// Memory that was reserved while running.
    pub gib_seconds: f64,
    /// Processor time that was used, as far as it was measured.
    pub cpu_seconds: f64,
    /// `cpu_seconds` over the `core_seconds` of the attempts that were measured.
    pub cpu_efficiency: Option<f64>,
    /// Their peak memory over what they reserved, weighted by how long they ran.
    pub memory_efficiency: Option<f64>,
}

/// A group that asks for at least twice what it should. The amounts are for one instance.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Oversized {
    pub namespace: String,
    /// A template stands for all its runs.
    pub job: String,
    pub group: String,
    /// Those that were measured.
    pub attempts: u64,
    /// By its latest attempt.
    pub requested: Resources,
    /// The highest mean use of the processors by any attempt, in thousandths of a core.
    pub used_cpu_millis: Option<u64>,
    pub peak_bytes: Option<u64>,
    /// Some attempts still run, and their memory of this moment stands for their peak.
    pub still_runs: bool,
    pub suggested: Resources,
}
