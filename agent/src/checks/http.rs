//! One request on a connection of its own. Only the status of the reply is read.

use bytes::Bytes;
use http::{
    HeaderValue, Request,
    header::{CONNECTION, HOST, USER_AGENT},
};
use http_body_util::Full;
use hyper_util::rt::TokioIo;
use orch_core::spec::{HttpProbe, ProbeTls};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};

use super::{Outcome, tls};

pub(super) async fn ask(stream: TcpStream, name: Option<&str>, probe: &HttpProbe) -> Outcome {
    let peer = stream.peer_addr().map_err(|error| format!("the connection broke: {error}"))?;
    let request = request(probe, &authority(peer, name));
    let request = request.map_err(|error| format!("cannot form the request: {error}"))?;
    match &probe.tls {
        Some(settings) => {
            exchange(tls::connect(stream, peer.ip(), &named(settings, name)).await?, request).await
        }
        None => exchange(stream, request).await,
    }
}

pub(super) fn authority(peer: std::net::SocketAddr, name: Option<&str>) -> String {
    name.map_or(peer.to_string(), |name| format!("{name}:{}", peer.port()))
}

pub(super) fn named(settings: &ProbeTls, name: Option<&str>) -> ProbeTls {
    let server_name = settings.server_name.as_deref().or(name).map(str::to_owned);
    ProbeTls { server_name, ..*settings }
}

fn request(probe: &HttpProbe, peer: &str) -> Result<Request<Full<Bytes>>, http::Error> {
    let start = Request::builder().method(probe.method.as_str()).uri(&probe.path);
    let head = probe.headers.iter().fold(start, |head, (name, value)| head.header(name, value));
    let mut request = head.body(Full::from(probe.body.clone()))?;
    for (name, value) in [(HOST, peer), (USER_AGENT, "orch-check"), (CONNECTION, "close")] {
        request.headers_mut().entry(name).or_insert(HeaderValue::from_str(value)?);
    }
    Ok(request)
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<Full<Bytes>>,
) -> Outcome {
    let broken = |error: hyper::Error| format!("no HTTP reply: {error}");
    let handshake = hyper::client::conn::http1::handshake(TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.map_err(broken)?;
    let reply = sender.send_request(request);
    tokio::pin!(reply);
    let reply = tokio::select! {
        reply = &mut reply => reply,
        // A connection that is over has handed over the reply or the error.
        _ = connection => reply.await,
    };
    match reply.map_err(broken)?.status() {
        status if status.is_success() || status.is_redirection() => Ok(()),
        status => Err(format!("status {status}")),
    }
}
