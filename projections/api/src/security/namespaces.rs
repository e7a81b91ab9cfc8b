//! What namespaces are granted.

use std::collections::BTreeSet;

use orch_core::Name;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NamespaceList {
    /// Those that have grants, tokens or jobs.
    pub namespaces: Vec<NamespaceSummary>,
    /// On all pages.
    pub total: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NamespaceSummary {
    pub name: Name,
    /// The user and the group as which its unprivileged tasks run.
    pub user_id: u32,
    /// Beside the default queue.
    pub queues: BTreeSet<Name>,
    pub max_priority: u8,
    pub host_volumes: BTreeSet<Name>,
    /// The keys of taints, or `*`.
    pub tolerations: BTreeSet<String>,
    /// Beside its own.
    pub users: BTreeSet<String>,
    /// Whether its scaling rules may query Prometheus.
    #[serde(default)]
    pub prometheus: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct NamespaceQuery {
    /// Only this one.
    pub namespace: Option<Name>,
}
