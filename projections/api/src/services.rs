//! Services, in the shape of Nomad's API so that its clients can read them.

use std::collections::BTreeMap;

use orch_core::{AttemptId, Name, Seq};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The namespace that stands for all.
pub const ALL_NAMESPACES: &str = "*";

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ServicesQuery {
    pub namespace: Option<Name>,
    /// Only `Tags contains "TAG"`.
    pub filter: Option<String>,
    /// Of an earlier reply. If nothing has happened since, the reply waits for a change.
    pub index: Option<u64>,
    /// The longest such wait, as in `500ms`, `30s` or `5m`.
    pub wait: Option<String>,
    /// Nomad's clients send these two, which change nothing.
    pub stale: Option<String>,
    pub region: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
pub struct NamespaceServices {
    pub namespace: Name,
    pub services: Vec<ServiceSummary>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
pub struct ServiceSummary {
    pub service_name: Name,
    pub tags: Vec<String>,
    /// How many are healthy. Nomad has no such field.
    pub instances: usize,
}

/// A healthy instance of a service. Nomad has all but the last three fields.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Registration {
    #[serde(rename = "ID")]
    pub id: String,
    pub service_name: Name,
    pub namespace: Name,
    #[serde(rename = "NodeID")]
    pub host: Name,
    pub datacenter: String,
    #[serde(rename = "JobID")]
    pub job: Name,
    #[serde(rename = "AllocID")]
    pub attempt: AttemptId,
    pub tags: Vec<String>,
    pub address: String,
    pub port: u16,
    pub create_index: Seq,
    pub modify_index: Seq,
    pub group: Name,
    pub index: u32,
    pub meta: BTreeMap<String, String>,
}
