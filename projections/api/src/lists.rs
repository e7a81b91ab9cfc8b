//! Pages of lists. Each is an object, so that it can gain fields.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{HostSummary, Queue, SecretSummary, WatchSummary};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HostList {
    pub hosts: Vec<HostSummary>,
    /// On all pages.
    pub total: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct QueueList {
    pub queues: Vec<Queue>,
    /// On all pages.
    pub total: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SecretList {
    pub secrets: Vec<SecretSummary>,
    /// On all pages.
    pub total: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WatchList {
    pub watches: Vec<WatchSummary>,
    /// On all pages.
    pub total: usize,
}
