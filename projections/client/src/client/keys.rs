//! The cluster key's rotation, and subscribers' way into NATS.

use bytes::Bytes;
use orch_api::{NatsAddresses, RotatedKey};
use orch_core::{Hash, KeyRotated};

use super::Client;
use crate::ClientError;

/// A server's exchange key follows it.
pub const HANDOVER_PATH: &str = "/.well-known/orch-key/";

impl Client {
    pub async fn rotate_key(&self) -> Result<RotatedKey, ClientError> {
        self.post("/v1/cluster/rotate-key".into(), Bytes::new()).await
    }

    /// The last rotation, if it has an envelope for the server with this exchange key.
    pub async fn handover(&self, exchange_key: Hash) -> Result<KeyRotated, ClientError> {
        self.read(&format!("{HANDOVER_PATH}{exchange_key}"), &()).await
    }

    pub async fn nats_addresses(&self) -> Result<NatsAddresses, ClientError> {
        self.read("/v1/nats", &()).await
    }
}
