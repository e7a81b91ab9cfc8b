//! How a task proves who it is: tokens that the cluster signs for it, and its login to Vault.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::OnChange;
use crate::{Millis, is_default};

/// The task logs in to the cluster's Vault, from which its templates' `secret` then reads.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Vault {
    /// In place of the cluster's default.
    #[serde(skip_serializing_if = "is_default")]
    pub role: Option<String>,
    /// Vault's own kind of namespace, likewise.
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: Option<String>,
    /// Of the JWT with which it logs in, likewise.
    #[serde(skip_serializing_if = "is_default")]
    pub audience: Vec<String>,
    /// Its token is not in `VAULT_TOKEN`.
    #[serde(skip_serializing_if = "is_default")]
    pub without_env: bool,
    /// Its token is not in the secrets folder.
    #[serde(skip_serializing_if = "is_default")]
    pub without_file: bool,
    /// Its token is neither renewed nor replaced.
    #[serde(skip_serializing_if = "is_default")]
    pub may_expire: bool,
    /// For a new token.
    #[serde(skip_serializing_if = "is_default")]
    pub on_change: OnChange,
}

impl Vault {
    pub const TOKEN_VARIABLE: &str = "VAULT_TOKEN";
    pub const NAMESPACE_VARIABLE: &str = "VAULT_NAMESPACE";
    /// In the secrets folder.
    pub const TOKEN_FILE: &str = "vault_token";
}

/// A JWT that names the task, for whoever trusts the cluster's keys.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Identity {
    pub audience: Vec<String>,
    /// It is replaced after half of this. 0 for one that never expires.
    pub ttl_ms: Millis,
    /// The variable that holds it.
    #[serde(skip_serializing_if = "is_default")]
    pub env: Option<String>,
    /// The [`Place`](super::Place) that holds it.
    #[serde(skip_serializing_if = "is_default")]
    pub file: Option<String>,
    pub on_change: OnChange,
}

impl Identity {
    /// With this audience, it lets the task look up its namespace's services in the API.
    pub const API_AUDIENCE: &str = "nomadproject.io";
}
