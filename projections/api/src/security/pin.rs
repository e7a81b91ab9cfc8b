use orch_core::Hash;
use serde::{Deserialize, Serialize};

/// The Ed25519 public key of a cluster's CA.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Pin(Hash);

impl Pin {
    pub fn new(public_key: [u8; 32]) -> Self {
        Pin(Hash(public_key))
    }

    pub fn public_key(&self) -> &[u8; 32] {
        &self.0.0
    }
}
