use http::Method;
use http_body_util::Full;

use super::{Client, json};
use crate::{ClientError, api::*};

impl Client {
    pub async fn compact(&self) -> Result<Compacted, ClientError> {
        let request = self.request(Method::POST, "/v1/store/compact".into()).body(Full::default());
        json(self.send_to_any(&request.expect("it is a valid request")).await?.1).await
    }

    /// The snapshot that the oldest record follows, unless that is the log's first.
    pub async fn base(&self) -> Result<Option<Vec<u8>>, ClientError> {
        let bytes = self.get("/v1/store/base", &()).await?.1.bytes().await?;
        Ok((!bytes.is_empty()).then_some(bytes))
    }

    pub async fn sealed_secrets(&self) -> Result<SealedSecrets, ClientError> {
        json(self.get("/v1/store/secrets", &()).await?.1).await
    }
}
