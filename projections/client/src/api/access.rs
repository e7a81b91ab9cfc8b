//! Tokens and hosts' credentials, as the API shows them.

use orch_core::{
    Hash, Name, Timestamp,
    state::{Token, TokenRole},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Pin;

/// The cluster's CA.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Authority {
    pub pin: Pin,
    pub pem: String,
}

/// Exchanges an agent token for a credential that the agent has made.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Join {
    pub host: Name,
    pub secret_hash: Hash,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Tokens {
    pub tokens: Vec<TokenSummary>,
    pub hosts: Vec<CredentialSummary>,
    /// On all pages.
    pub total_tokens: usize,
    pub total_hosts: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TokenSummary {
    pub name: Name,
    pub role: TokenRole,
    pub namespace: Option<Name>,
    pub privileged: bool,
    pub created: Timestamp,
    pub expires: Option<Timestamp>,
    pub secret_hash: Hash,
}

/// A host's own credential.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CredentialSummary {
    pub name: Name,
    pub created: Timestamp,
}

impl TokenSummary {
    pub fn of(token: &Token) -> Self {
        TokenSummary {
            name: token.name.clone(),
            role: token.grant.role,
            namespace: token.grant.namespace.clone(),
            privileged: token.grant.privileged,
            created: token.created,
            expires: token.expires,
            secret_hash: token.secret_hash,
        }
    }
}
