use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Amounts, Millis, is_default};

/// How the jobs in a queue share the cluster with other queues.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct QueueSpec {
    /// Its part of what is fought over.
    pub weight: u32,
    /// The most that its jobs may use.
    #[serde(skip_serializing_if = "is_default")]
    pub cap: Amounts,
    /// Kept free of other queues, even while it is idle.
    #[serde(skip_serializing_if = "is_default")]
    pub guarantee: Amounts,
    /// Whether other queues may evict what it uses beyond its share.
    pub reclaimable: bool,
    /// Its work is neither preempted nor reclaimed before it has run this long.
    #[serde(skip_serializing_if = "is_default")]
    pub min_runtime_ms: Millis,
    /// Its weight goes down with its past use, which counts half as much after this long. 0 for never.
    #[serde(skip_serializing_if = "is_default")]
    pub half_life_ms: Millis,
    /// It takes no new jobs.
    #[serde(skip_serializing_if = "is_default")]
    pub closed: bool,
}

impl QueueSpec {
    pub const DEFAULT: &QueueSpec = &QueueSpec {
        weight: 1,
        cap: Amounts::new(),
        guarantee: Amounts::new(),
        reclaimable: true,
        min_runtime_ms: Millis(0),
        half_life_ms: Millis(0),
        closed: false,
    };
}

impl Default for QueueSpec {
    fn default() -> Self {
        QueueSpec::DEFAULT.clone()
    }
}
