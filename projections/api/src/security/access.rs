//! Tokens and hosts' credentials, as the API shows them.

use std::collections::BTreeSet;

use orch_core::{
    Hash, Name, Timestamp,
    state::{Token, TokenAction, TokenRole},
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
    /// Globs of the only jobs that it reaches; empty for all.
    #[serde(default)]
    pub jobs: BTreeSet<String>,
    /// All that it may do; empty for all that its role may.
    #[serde(default)]
    pub actions: BTreeSet<TokenAction>,
    #[serde(default)]
    pub show_env: bool,
    #[serde(default)]
    pub show_secrets: bool,
    /// It has an account in the NATS that orch runs.
    #[serde(default)]
    pub nats: bool,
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
            jobs: token.grant.jobs.clone(),
            actions: token.grant.actions.clone(),
            show_env: token.grant.show_env,
            show_secrets: token.grant.show_secrets,
            nats: token.grant.nats_password_hash.is_some(),
            created: token.created,
            expires: token.expires,
            secret_hash: token.secret_hash,
        }
    }
}
