//! What templates are told of the cluster.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{AttemptId, Name};

/// Where one instance of a service is reached.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServiceInstance {
    pub attempt: AttemptId,
    pub host: Name,
    pub address: String,
    pub port: u16,
    pub tags: Vec<String>,
    /// An agent of format 1 has kept none.
    #[serde(default)]
    pub details: InstanceDetails,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct InstanceDetails {
    pub job: String,
    pub meta: BTreeMap<String, String>,
    pub is_unhealthy: bool,
    pub host: HostListing,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostListing {
    pub name: String,
    pub address: String,
    pub datacenter: String,
    pub labels: BTreeMap<String, String>,
}
