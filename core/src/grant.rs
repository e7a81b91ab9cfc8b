//! What a token allows. Commands, events and the state all name it.

use serde::{Deserialize, Serialize};

use crate::{Name, is_default, words::worded_enum};

worded_enum! {
    pub enum TokenRole {
        /// May do everything.
        Admin = "admin",
        /// Runs, stops and sees the jobs of one namespace.
        Deploy = "deploy",
        /// Sees, and changes nothing.
        Read = "read",
        /// Lets hosts join.
        Agent = "agent",
    }
}

/// What a token allows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    pub role: TokenRole,
    /// The only namespace that it reaches.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: Option<Name>,
    /// A deploy token whose tasks run with their agent's rights.
    #[serde(default, skip_serializing_if = "is_default")]
    pub privileged: bool,
}
