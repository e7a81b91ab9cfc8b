use bytes::Bytes;

use super::Client;
use crate::{ClientError, api::*};

impl Client {
    pub async fn compact(&self) -> Result<Compacted, ClientError> {
        self.ask("/v1/store/compact", Bytes::new()).await
    }

    /// The snapshot that the oldest record follows, unless that is the log's first.
    pub async fn base(&self, query: &BaseQuery) -> Result<Option<Vec<u8>>, ClientError> {
        let bytes = self.get("/v1/store/base", query).await?.1.bytes().await?;
        Ok((!bytes.is_empty()).then_some(bytes))
    }

    /// The status without its lists of jobs and hosts.
    pub async fn log_status(&self) -> Result<Status, ClientError> {
        self.read("/v1/status", &[("limit", 0)]).await
    }

    pub async fn sealed_secrets(&self) -> Result<SealedSecrets, ClientError> {
        self.read("/v1/store/secrets", &()).await
    }
}
