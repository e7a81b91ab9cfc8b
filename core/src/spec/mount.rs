//! How a container's mounts are made, and the volumes that its engine keeps.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{is_default, model::string_enum::worded_enum};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MountOptions {
    #[serde(skip_serializing_if = "is_default")]
    pub propagation: Propagation,
    #[serde(skip_serializing_if = "is_default")]
    pub relabel: Option<Relabel>,
}

worded_enum! {
    /// Where mounts show that are made later below a mount. See `mount_namespaces(7)`.
    #[derive(Default)]
    pub enum Propagation {
        #[default]
        Private = "rprivate",
        /// The host's show in the container.
        Slave = "slave",
        RecursiveSlave = "rslave",
        /// The container's show on the host too.
        Shared = "shared",
        RecursiveShared = "rshared",
    }
}

worded_enum! {
    /// For whom SELinux labels a mount's source.
    pub enum Relabel {
        Shared = "z",
        Private = "Z",
    }
}

/// It is made at its first use, and stays on its host until someone has the engine remove it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EngineVolume {
    /// Empty for one that goes with its container.
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
    pub target: String,
    #[serde(skip_serializing_if = "is_default")]
    pub read_only: bool,
    /// A new one does not start with what the image has at `target`.
    #[serde(skip_serializing_if = "is_default")]
    pub no_copy: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub driver: Option<String>,
    /// The driver's. They may hold secrets.
    #[serde(skip_serializing_if = "is_default")]
    pub options: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
}
