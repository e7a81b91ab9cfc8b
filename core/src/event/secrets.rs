//! The facts about secrets. They hold no value, and nothing that is derived from one.

use serde::{Deserialize, Serialize};

use crate::{Hash, Name};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SecretSet {
    pub namespace: Name,
    pub secret: Name,
    pub version: u32,
    /// The random name of its ciphertext in the store.
    pub stored_as: Hash,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SecretDeleted {
    pub namespace: Name,
    pub secret: Name,
}
