use bytes::Bytes;
use orch_api::*;

use super::Client;
use crate::ClientError;

/// Of a snapshot, or of all secrets together.
const MAX_STORED_BYTES: u64 = 16 << 30;

impl Client {
    pub async fn compact(&self) -> Result<Compacted, ClientError> {
        self.ask("/v1/store/compact", Bytes::new()).await
    }

    /// The snapshot that the oldest record follows, unless that is the log's first.
    pub async fn base(&self, query: &BaseQuery) -> Result<Option<Vec<u8>>, ClientError> {
        let bytes =
            self.get("/v1/store/base", query).await?.1.bytes_up_to(MAX_STORED_BYTES).await?;
        Ok((!bytes.is_empty()).then_some(bytes))
    }

    /// The status without its lists of jobs and hosts.
    pub async fn log_status(&self) -> Result<Status, ClientError> {
        self.read("/v1/status", &[("limit", 0)]).await
    }

    pub async fn sealed_secrets(&self) -> Result<SealedSecrets, ClientError> {
        let bytes =
            self.get("/v1/store/secrets", &()).await?.1.bytes_up_to(MAX_STORED_BYTES).await?;
        serde_json::from_slice(&bytes).map_err(ClientError::bad_reply)
    }
}
