//! Requests on behalf of another program.

use bytes::Bytes;
use http::{HeaderMap, Method};
use http_body_util::Full;
use orch_api::Accepted;
use orch_core::{Refusal, RefusalKind};

use super::Client;
use crate::{ClientError, transport::Body};

/// A reply as the server sent it.
#[derive(Debug)]
pub struct RawReply {
    pub headers: HeaderMap,
    body: Body,
}

impl RawReply {
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, ClientError> {
        self.body.chunk().await
    }
}

impl Client {
    /// `GET` of a path and query that are already encoded.
    pub async fn read_raw(&self, target: &str) -> Result<RawReply, ClientError> {
        let request = self.request(Method::GET, target.into()).body(Full::default());
        let request = request.map_err(|why| Refusal::new(RefusalKind::Invalid, why.to_string()))?;
        let (head, body) = self.send_to_any(&request).await?;
        Ok(RawReply { headers: head.headers, body })
    }

    /// A command, to a path and query that are already encoded.
    pub async fn post_raw(&self, target: &str, body: Bytes) -> Result<Accepted, ClientError> {
        self.post(target.into(), body).await
    }
}
