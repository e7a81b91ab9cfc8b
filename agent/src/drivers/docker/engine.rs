//! A thin client of the Docker Engine API, with one connection for each request.
//!
//! Paths carry no version, so each engine answers in its own. All that is used here has been the
//! same since API 1.41.

use std::{error::Error, io, path::PathBuf, time::Duration};

use bytes::{Buf, Bytes, BytesMut};
use futures_util::TryStreamExt;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::{
    Method, Request, Response, StatusCode,
    body::{Body, Frame, Incoming},
    upgrade::Upgraded,
};
use hyper_util::rt::TokioIo;
use orch_core::protocol::session::OutputStream;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    net::UnixStream,
    time::timeout,
};
use tokio_util::io::ReaderStream;

/// An engine that is silent for this long counts as down.
const PATIENCE: Duration = Duration::from_secs(300);
const MAX_REPLY_BYTES: usize = 64 << 20;
const MAX_FRAME_BYTES: usize = 1 << 20;
const HEADER_BYTES: usize = 8;

#[derive(Debug, thiserror::Error)]
pub(super) enum EngineError {
    #[error("the Docker engine does not answer: {0}")]
    Down(String),
    #[error("{message}")]
    Refused { status: StatusCode, message: String },
}

impl EngineError {
    pub(super) fn is_not_found(&self) -> bool {
        matches!(self, Self::Refused { status: StatusCode::NOT_FOUND, .. })
    }

    pub(super) fn refused(message: impl ToString) -> Self {
        Self::Refused { status: StatusCode::BAD_REQUEST, message: message.to_string() }
    }

    fn down(cause: impl ToString) -> Self {
        Self::Down(cause.to_string())
    }
}

impl From<EngineError> for io::Error {
    fn from(error: EngineError) -> Self {
        io::Error::other(error.to_string())
    }
}

pub(super) type Reply<T> = Result<T, EngineError>;

/// `None` for what the engine does not have.
pub(super) fn if_found<T>(reply: Reply<T>) -> Reply<Option<T>> {
    match reply {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}

/// A path with its query.
pub(super) fn with_query(path: &str, pairs: &[(&str, &str)]) -> String {
    format!("{path}?{}", serde_urlencoded::to_string(pairs).unwrap_or_default())
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Engine {
    pub socket: PathBuf,
}

impl Engine {
    pub(super) async fn get(&self, path: &str) -> Reply<Value> {
        self.call(Method::GET, path, &Value::Null).await
    }

    pub(super) async fn post(&self, path: &str, body: &Value) -> Reply<Value> {
        self.call(Method::POST, path, body).await
    }

    /// Succeeds also if it was gone already.
    pub(super) async fn delete(&self, path: &str) -> Reply<()> {
        if_found(self.call(Method::DELETE, path, &Value::Null).await).map(drop)
    }

    /// Kills it, and removes its anonymous volumes too.
    pub(super) async fn remove_container(&self, name: &str) -> Reply<()> {
        self.delete(&format!("/containers/{name}?force=true&v=true")).await
    }

    pub(super) async fn signal(&self, container: &str, signal: &str) -> Reply<()> {
        let path = with_query(&format!("/containers/{container}/kill"), &[("signal", signal)]);
        self.post(&path, &Value::Null).await.map(drop)
    }

    /// For a reply that is one JSON value a line.
    pub(super) async fn lines(
        &self,
        method: Method,
        path: &str,
        headers: &[(&str, &str)],
        body: Bytes,
    ) -> Reply<Lines> {
        let body = self.send(method, path, headers, Full::new(body)).await?.into_body();
        Ok(Lines { body, buffer: BytesMut::new() })
    }

    /// The same, for a request that carries an archive.
    pub(super) async fn upload(&self, path: &str, archive: tokio::fs::File) -> Reply<Lines> {
        let body =
            StreamBody::new(ReaderStream::with_capacity(archive, 1 << 18).map_ok(Frame::data));
        let headers = [("content-type", "application/x-tar")];
        let body = self.send(Method::POST, path, &headers, body).await?.into_body();
        Ok(Lines { body, buffer: BytesMut::new() })
    }

    /// Podman speaks Docker's API, with a few differences.
    pub(super) async fn is_podman(&self) -> Reply<bool> {
        match self.send(Method::GET, "/_ping", &[], encode(&Value::Null)).await {
            Ok(reply) => Ok(reply.headers().contains_key("libpod-api-version")),
            Err(EngineError::Refused { .. }) => Ok(false),
            Err(down) => Err(down),
        }
    }

    /// For a request after which the connection carries a process's input and output.
    pub(super) async fn hijack(&self, path: &str, body: &Value) -> Reply<TokioIo<Upgraded>> {
        let headers = [("connection", "Upgrade"), ("upgrade", "tcp"), JSON];
        let response = self.send(Method::POST, path, &headers, encode(body)).await?;
        hyper::upgrade::on(response).await.map(TokioIo::new).map_err(EngineError::down)
    }

    async fn call(&self, method: Method, path: &str, body: &Value) -> Reply<Value> {
        let bytes = collect(self.send(method, path, &[JSON], encode(body)).await?).await?;
        if bytes.is_empty() {
            return Ok(Value::Null);
        }
        serde_json::from_slice(&bytes).map_err(EngineError::down)
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        headers: &[(&str, &str)],
        body: impl Body<Data = Bytes, Error: Into<Box<dyn Error + Send + Sync>> + Send> + Send + 'static,
    ) -> Reply<Response<Incoming>> {
        let request = Request::builder().method(method).uri(path).header("host", "docker");
        let request = headers.iter().fold(request, |it, (name, value)| it.header(*name, *value));
        let request = request.body(body).map_err(EngineError::refused)?;
        let socket = UnixStream::connect(&self.socket).await;
        let socket = socket
            .map_err(|error| EngineError::Down(format!("{}: {error}", self.socket.display())))?;
        let handshake = hyper::client::conn::http1::handshake(TokioIo::new(socket));
        let (mut sender, connection) = handshake.await.map_err(EngineError::down)?;
        tokio::spawn(connection.with_upgrades());
        let response = timeout(PATIENCE, sender.send_request(request)).await;
        let response = response.map_err(EngineError::down)?.map_err(EngineError::down)?;
        let status = response.status();
        // 304 says that a container has been started already.
        if status.is_informational() || status.is_success() || status == StatusCode::NOT_MODIFIED {
            return Ok(response);
        }
        let bytes = collect(response).await?;
        let json: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let message = json["message"].as_str().map(str::to_owned);
        let message = message.unwrap_or_else(|| format!("the Docker engine answered {status}"));
        Err(EngineError::Refused { status, message })
    }
}

const JSON: (&str, &str) = ("content-type", "application/json");

fn encode(body: &Value) -> Full<Bytes> {
    if body.is_null() { Full::default() } else { body.to_string().into() }
}

async fn collect(response: Response<Incoming>) -> Reply<Bytes> {
    let body = timeout(PATIENCE, Limited::new(response.into_body(), MAX_REPLY_BYTES).collect());
    Ok(body.await.map_err(EngineError::down)?.map_err(EngineError::down)?.to_bytes())
}

pub(super) struct Lines {
    body: Incoming,
    buffer: BytesMut,
}

impl Lines {
    /// A failure that comes after the status line is a line too, and is given as an error.
    pub(super) async fn next(&mut self) -> Reply<Option<Value>> {
        loop {
            if let Some(end) = self.buffer.iter().position(|byte| *byte == b'\n') {
                let line = self.buffer.split_to(end + 1);
                let line: Value = serde_json::from_slice(&line).unwrap_or_default();
                let error = line["errorDetail"]["message"].as_str().or(line["error"].as_str());
                return error.map(EngineError::refused).map_or(Ok(Some(line)), Err);
            }
            if self.buffer.len() > MAX_FRAME_BYTES {
                return Err(EngineError::down("it sent a line without an end"));
            }
            if !self.fill().await? {
                return Ok(None);
            }
        }
    }

    /// For a reply that has the pieces of [`next_frame`] in place of lines.
    pub(super) async fn next_frame(&mut self) -> Reply<Option<(OutputStream, Bytes)>> {
        loop {
            if let Some((stream, length)) =
                self.buffer.first_chunk().map(read_header).transpose()?
                && self.buffer.len() >= HEADER_BYTES + length
            {
                self.buffer.advance(HEADER_BYTES);
                return Ok(Some((stream, self.buffer.split_to(length).freeze())));
            }
            if !self.fill().await? {
                return if self.buffer.is_empty() { Ok(None) } else { Err(cut_off()) };
            }
        }
    }

    /// False at the end.
    async fn fill(&mut self) -> Reply<bool> {
        let Some(frame) = self.body.frame().await else { return Ok(false) };
        let bytes = frame.map_err(EngineError::down)?.into_data().unwrap_or_default();
        self.buffer.extend_from_slice(&bytes);
        Ok(true)
    }
}

/// The next piece of a process without a terminal. `None` if the connection ends between two.
pub(super) async fn next_frame(
    from: &mut (impl AsyncRead + Unpin),
) -> Reply<Option<(OutputStream, Bytes)>> {
    let mut header = [0; HEADER_BYTES];
    match from.read(&mut header).await.map_err(EngineError::down)? {
        0 => return Ok(None),
        read => from.read_exact(&mut header[read..]).await.map_err(|_| cut_off())?,
    };
    let (stream, length) = read_header(&header)?;
    let mut bytes = vec![0; length];
    from.read_exact(&mut bytes).await.map_err(|_| cut_off())?;
    Ok(Some((stream, bytes.into())))
}

/// A stream's number, three zeros, and the length of what follows.
fn read_header(header: &[u8; HEADER_BYTES]) -> Reply<(OutputStream, usize)> {
    match (header[0], (&header[4..]).get_u32() as usize) {
        (1, length @ ..=MAX_FRAME_BYTES) => Ok((OutputStream::Stdout, length)),
        (2, length @ ..=MAX_FRAME_BYTES) => Ok((OutputStream::Stderr, length)),
        _ => Err(EngineError::refused("the Docker engine cannot give the output")),
    }
}

fn cut_off() -> EngineError {
    EngineError::down("it broke off")
}
