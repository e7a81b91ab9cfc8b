//! Hosts, and what their agents call.

use std::io;

use bytes::Bytes;
use orch_api::*;
use orch_core::{
    Name,
    protocol::session::{FromAgent, ToAgent},
};
use tokio::sync::mpsc;

use super::{Client, path, to_json};
use crate::{ClientError, frames};

/// In each direction of a session.
const QUEUED_MESSAGES: usize = 256;

impl Client {
    pub async fn hosts(&self) -> Result<Vec<HostSummary>, ClientError> {
        self.read("/v1/hosts", &()).await.map(|page: HostList| page.hosts)
    }

    pub async fn host(&self, host: &Name, query: &HostQuery) -> Result<HostDetail, ClientError> {
        self.read(&path("hosts", host, ""), query).await
    }

    pub async fn remove_host(&self, host: &Name) -> Result<Accepted, ClientError> {
        self.post(path("hosts", host, "/remove"), Bytes::new()).await
    }

    pub async fn cordon(&self, host: &Name, cordoned: bool) -> Result<Accepted, ClientError> {
        let verb = if cordoned { "/cordon" } else { "/uncordon" };
        self.post(path("hosts", host, verb), Bytes::new()).await
    }

    /// Ends the host's credential, and frees its name.
    pub async fn revoke_host(&self, host: &Name) -> Result<Accepted, ClientError> {
        self.post(path("hosts", host, "/revoke"), Bytes::new()).await
    }

    /// Registers a host's credential. It is safe to repeat, which is left to the caller.
    pub async fn join(&self, join: &Join) -> Result<Accepted, ClientError> {
        self.ask("/v1/agent/join", to_json(join)).await
    }

    /// Opens an agent's session, which ends when its sender is dropped. The need for a further one
    /// speaks against the last one's server, so the others are tried first.
    pub async fn open_session(
        &mut self,
    ) -> Result<(mpsc::Sender<FromAgent>, mpsc::Receiver<ToAgent>), ClientError> {
        self.open_session_showing(None).await
    }

    /// The receipt tells a server that does not know the credential what its log has lost.
    pub async fn open_session_showing(
        &mut self,
        receipt: Option<orch_core::Receipt>,
    ) -> Result<(mpsc::Sender<FromAgent>, mpsc::Receiver<ToAgent>), ClientError> {
        if let Some(server) = self.last_session.take() {
            self.transport.pass_over(server);
        }
        let query = receipt.map(|receipt| format!("?receipt={receipt}")).unwrap_or_default();
        let (stream, server) =
            self.upgrade(format!("/v1/agent/session{query}"), frames::PROTOCOL).await?;
        self.last_session = Some(server);
        let (to_server, outgoing) = mpsc::channel(QUEUED_MESSAGES);
        let (incoming, from_server) = mpsc::channel(QUEUED_MESSAGES);
        tokio::spawn(async move {
            let ended = frames::pump(stream, frames::MAX_TO_AGENT_BYTES, incoming, outgoing).await;
            if let Some(error) =
                ended.err().filter(|error| error.kind() == io::ErrorKind::InvalidData)
            {
                tracing::warn!("cannot understand the server: {error}");
            }
        });
        Ok((to_server, from_server))
    }

    pub async fn mark_host(&self, host: &Name, marks: &MarkHost) -> Result<Accepted, ClientError> {
        self.post(path("hosts", host, "/mark"), to_json(marks)).await
    }
}
