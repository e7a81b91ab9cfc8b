//! One call of `grpc.health.v1.Health/Check`, on a connection of its own.

use bytes::{BufMut, Bytes};
use http::{
    HeaderMap, Request,
    header::{CONTENT_TYPE, TE, USER_AGENT},
};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::{TokioExecutor, TokioIo};
use orch_core::spec::GrpcProbe;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};

use super::{
    Outcome,
    http::{authority, named},
    tls,
};

const MAX_REPLY_BYTES: usize = 4096;
/// A flag for compression, and a length.
const PREFIX_BYTES: usize = 5;
/// Field 1 of the request, which is a string, and of the reply, which is a number.
const SERVICE_TAG: u8 = 0x0a;
const STATUS_TAG: u8 = 0x08;

pub(super) async fn ask(stream: TcpStream, name: Option<&str>, probe: &GrpcProbe) -> Outcome {
    let peer = stream.peer_addr().map_err(|error| format!("the connection broke: {error}"))?;
    let scheme = if probe.tls.is_some() { "https" } else { "http" };
    let url = format!("{scheme}://{}/grpc.health.v1.Health/Check", authority(peer, name));
    let request = Request::post(url)
        .header(CONTENT_TYPE, "application/grpc")
        .header(TE, "trailers")
        .header(USER_AGENT, "orch-check")
        .body(Full::from(question(&probe.service)))
        .map_err(|error| format!("cannot form the request: {error}"))?;
    match &probe.tls {
        Some(settings) => {
            let settings = named(settings, name);
            call(tls::connect_for(stream, peer.ip(), &settings, Some("h2")).await?, request).await
        }
        None => call(stream, request).await,
    }
}

fn question(service: &str) -> Bytes {
    let mut message = vec![SERVICE_TAG];
    let mut length = service.len();
    while length >= 0x80 {
        message.push(length as u8 | 0x80);
        length >>= 7;
    }
    message.push(length as u8);
    message.extend(service.bytes());
    let mut framed = vec![0];
    framed.put_u32(message.len() as u32);
    framed.extend(message);
    framed.into()
}

async fn call(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: Request<Full<Bytes>>,
) -> Outcome {
    let broken = |error: hyper::Error| format!("no gRPC reply: {error}");
    let handshake =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.map_err(broken)?;
    let reply = async {
        let (head, body) = sender.send_request(request).await.map_err(broken)?.into_parts();
        if !head.status.is_success() {
            return Err(format!("HTTP status {}", head.status));
        }
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await;
        let body = body.map_err(|error| format!("no gRPC reply: {error}"))?;
        // A call that fails at once has its trailers among its headers.
        check_call(body.trailers().unwrap_or(&head.headers))?;
        check_answer(&body.to_bytes())
    };
    tokio::pin!(reply);
    tokio::select! {
        outcome = &mut reply => outcome,
        _ = connection => reply.await,
    }
}

fn check_call(trailers: &HeaderMap) -> Outcome {
    match trailers.get("grpc-status").and_then(|it| it.to_str().ok()?.parse::<u8>().ok()) {
        Some(0) => Ok(()),
        Some(5) => Err("the server does not know the service".into()),
        Some(12) => Err("the server has no health service".into()),
        Some(code) => Err(format!("gRPC status {code}")),
        None => Err("the reply is not gRPC".into()),
    }
}

fn check_answer(framed: &[u8]) -> Outcome {
    match framed.get(PREFIX_BYTES..) {
        Some([STATUS_TAG, 1, ..]) => Ok(()),
        Some([STATUS_TAG, 2, ..]) => Err("status NOT_SERVING".into()),
        _ => Err("status UNKNOWN".into()),
    }
}
