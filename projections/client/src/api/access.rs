//! Tokens and hosts' credentials, as the API shows them.

use orch_core::{Hash, Name, State, Timestamp, state::TokenRole};
use serde::{Deserialize, Serialize};

use crate::Pin;

/// The cluster's CA.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Authority {
    pub pin: Pin,
    pub pem: String,
}

/// Exchanges an agent token for a credential that the agent has made.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Join {
    pub host: Name,
    pub secret_hash: Hash,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tokens {
    pub tokens: Vec<TokenSummary>,
    pub hosts: Vec<CredentialSummary>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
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
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CredentialSummary {
    pub name: Name,
    pub created: Timestamp,
}

impl Tokens {
    pub fn of(state: &State) -> Self {
        let tokens = state.access().tokens().map(|token| TokenSummary {
            name: token.name.clone(),
            role: token.grant.role,
            namespace: token.grant.namespace.clone(),
            privileged: token.grant.privileged,
            created: token.created,
            expires: token.expires,
            secret_hash: token.secret_hash,
        });
        let hosts = state.access().credentials().map(|(host, credential)| CredentialSummary {
            name: host.clone(),
            created: credential.created,
        });
        Tokens { tokens: tokens.collect(), hosts: hosts.collect() }
    }
}
