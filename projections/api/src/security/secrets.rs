//! Secrets, as the API takes and shows them.

use base64::{Engine, engine::general_purpose::STANDARD};
use orch_core::{Name, Timestamp, protocol::subscription::Plaintext, state::Secret};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretQuery {
    #[serde(default = "crate::default_namespace")]
    pub namespace: Name,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeleteSecretQuery {
    #[serde(default = "crate::default_namespace")]
    pub namespace: Name,
    /// Delete it even if a job that has not finished uses it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub force: bool,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretValue {
    value_base64: String,
}

impl SecretValue {
    pub fn new(value: &[u8]) -> Self {
        SecretValue { value_base64: STANDARD.encode(value) }
    }

    pub fn decode(&self) -> Option<Plaintext> {
        STANDARD.decode(&self.value_base64).ok().map(|bytes| Plaintext(bytes.into()))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SecretSummary {
    pub namespace: Name,
    pub name: Name,
    pub version: u32,
    pub updated: Timestamp,
}

impl SecretSummary {
    pub fn of(Secret { current, updated }: &Secret) -> Self {
        let (namespace, name) = (current.namespace.clone(), current.secret.clone());
        SecretSummary { namespace, name, version: current.version, updated: *updated }
    }
}
