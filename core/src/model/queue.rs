use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Dimension, is_default};

/// How the jobs in a queue share the cluster with other queues.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct QueueSpec {
    /// Its part of what is fought over.
    pub weight: u32,
    /// The most that its jobs may use.
    #[serde(skip_serializing_if = "is_default")]
    pub cap: BTreeMap<Dimension, u64>,
    /// Kept free of other queues, even while it is idle.
    #[serde(skip_serializing_if = "is_default")]
    pub guarantee: BTreeMap<Dimension, u64>,
    /// Whether other queues may evict what it uses beyond its share.
    pub reclaimable: bool,
    /// It takes no new jobs.
    #[serde(skip_serializing_if = "is_default")]
    pub closed: bool,
}

impl QueueSpec {
    pub const DEFAULT: &QueueSpec = &QueueSpec {
        weight: 1,
        cap: BTreeMap::new(),
        guarantee: BTreeMap::new(),
        reclaimable: true,
        closed: false,
    };
}

impl Default for QueueSpec {
    fn default() -> Self {
        QueueSpec::DEFAULT.clone()
    }
}
