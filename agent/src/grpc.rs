//! Unary gRPC calls, each over an HTTP/2 connection of its own.

use std::fmt;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use http::{HeaderMap, Request, StatusCode};
use percent_encoding::percent_decode;
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::task::AbortOnDropHandle;

/// As in gRPC's own libraries.
const MAX_REPLY_BYTES: usize = 4 << 20;
/// A flag for compression, and a length.
const PREFIX_BYTES: usize = 5;
const CODE_NAMES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

/// Why a call failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Status {
    pub(crate) code: usize,
    pub(crate) message: String,
}

impl Status {
    const INTERNAL: usize = 13;
    const UNAVAILABLE: usize = 14;

    pub(crate) fn unavailable(cause: impl ToString) -> Self {
        Status { code: Status::UNAVAILABLE, message: cause.to_string() }
    }

    fn internal(cause: impl ToString) -> Self {
        Status { code: Status::INTERNAL, message: cause.to_string() }
    }

    /// Such as `NOT_FOUND`.
    pub(crate) fn name(&self) -> &'static str {
        CODE_NAMES.get(self.code).unwrap_or(&"UNKNOWN")
    }

    fn in_headers(headers: &HeaderMap) -> Option<Status> {
        let code = headers.get("grpc-status")?.to_str().ok()?.parse().ok()?;
        let message = headers.get("grpc-message").map_or(&[][..], |it| it.as_bytes());
        Some(Status { code, message: percent_decode(message).decode_utf8_lossy().into() })
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name(), self.message)
    }
}

/// `url` is like `http://localhost/grpc.health.v1.Health/Check`. The caller sets the time limit.
pub(crate) async fn call<Reply: Message + Default>(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    url: &str,
    request: &impl Message,
) -> Result<Reply, Status> {
    let (client, connection) = h2::client::handshake(stream).await.map_err(Status::unavailable)?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    let head =
        Request::post(url).header("content-type", "application/grpc").header("te", "trailers");
    let head = head.body(()).map_err(Status::internal)?;
    let mut client = client.ready().await.map_err(Status::unavailable)?;
    let (response, mut sending) = client.send_request(head, false).map_err(Status::unavailable)?;
    // A server may refuse before it has read the request, and its answer then says why.
    let _ = sending.send_data(framed(request), true);
    let (head, mut body) = response.await.map_err(Status::unavailable)?.into_parts();
    let mut status = Status::in_headers(&head.headers);
    if status.is_none() && head.status != StatusCode::OK {
        return Err(Status::unavailable(format!("it answered with HTTP status {}", head.status)));
    }
    let mut reply = BytesMut::new();
    if status.is_none() {
        while let Some(piece) = body.data().await.transpose().map_err(Status::unavailable)? {
            let _ = body.flow_control().release_capacity(piece.len());
            reply.put(piece);
            if reply.len() > MAX_REPLY_BYTES {
                return Err(Status::internal("its reply is over 4 MiB"));
            }
        }
        let trailers = body.trailers().await.map_err(Status::unavailable)?;
        status = trailers.as_ref().and_then(Status::in_headers);
    }
    match status.ok_or_else(|| Status::internal("its reply has no gRPC status"))? {
        Status { code: 0, .. } => unframed(reply.freeze()),
        failure => Err(failure),
    }
}

fn framed(message: &impl Message) -> Bytes {
    let mut frame = BytesMut::new();
    frame.put_u8(0);
    frame.put_u32(message.encoded_len() as u32);
    frame.put(&message.encode_to_vec()[..]);
    frame.freeze()
}

fn unframed<Reply: Message + Default>(mut frame: Bytes) -> Result<Reply, Status> {
    if frame.len() < PREFIX_BYTES || frame.get_u8() != 0 || frame.get_u32() as usize != frame.len()
    {
        return Err(Status::internal("its reply is not one plain message"));
    }
    Reply::decode(frame).map_err(Status::internal)
}
