//! Who may call the API. A secret is known here by its hash alone.

pub(crate) mod apply;
pub(crate) mod secrets;

use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use crate::{Hash, KeyRotated, Name, State, Timestamp, model::grant::Grant};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    pub name: Name,
    pub secret_hash: Hash,
    pub grant: Grant,
    pub created: Timestamp,
    pub expires: Option<Timestamp>,
    /// Its `token_expired` is logged.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub lapsed: bool,
}

impl Token {
    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.lapsed || self.expires.is_some_and(|expires| expires <= now)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostCredential {
    pub secret_hash: Hash,
    pub created: Timestamp,
}

/// Whose a secret is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Holder {
    Token(Arc<Token>),
    Host(Name),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    pub(crate) tokens: OrdMap<Name, Arc<Token>>,
    /// `None` marks a name that was set free. A host that is not here at all is a server's own.
    pub(crate) hosts: OrdMap<Name, Option<HostCredential>>,
    /// An index of both.
    pub(crate) holders: OrdMap<Hash, Holder>,
    pub(crate) revocations: u64,
    #[serde(default, skip_serializing_if = "OrdMap::is_empty")]
    pub(crate) exchange_keys: OrdMap<Name, Hash>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) last_rotation: Option<Arc<KeyRotated>>,
}

impl Access {
    pub fn holder(&self, secret_hash: &Hash) -> Option<&Holder> {
        self.holders.get(secret_hash)
    }

    /// Tokens and hosts' credentials together.
    pub fn total_credentials(&self) -> usize {
        self.holders.len()
    }

    pub fn token(&self, name: &str) -> Option<&Arc<Token>> {
        self.tokens.get(name)
    }

    pub fn tokens(&self) -> impl Iterator<Item = &Arc<Token>> {
        self.tokens.values()
    }

    pub fn credential(&self, host: &str) -> Option<&HostCredential> {
        self.hosts.get(host)?.as_ref()
    }

    pub fn credentials(&self) -> impl Iterator<Item = (&Name, &HostCredential)> {
        self.hosts.iter().filter_map(|(host, credential)| Some((host, credential.as_ref()?)))
    }

    /// Whether another machine may take this host's name.
    pub fn is_freed(&self, host: &str) -> bool {
        self.hosts.get(host) == Some(&None)
    }

    /// The servers that get the next cluster key, and the public key of each.
    pub fn exchange_keys(&self) -> impl Iterator<Item = (&Name, Hash)> {
        self.exchange_keys.iter().map(|(server, key)| (server, *key))
    }

    pub fn last_rotation(&self) -> Option<&Arc<KeyRotated>> {
        self.last_rotation.as_ref()
    }

    /// How many there have been, so that a reader notices one without a search.
    pub fn revocations(&self) -> u64 {
        self.revocations
    }
}

impl State {
    /// Whether a server of this name may be given the next cluster key.
    pub fn counts_as_server(&self, name: &Name) -> bool {
        self.members.contains_key(name)
            || self.members.is_empty() && self.servers.contains_key(name)
    }
}
