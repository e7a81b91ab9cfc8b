//! Fetches a URL into a file, and checks its hash on the way.

use std::{collections::BTreeMap, path::Path, time::Duration};

use bytes::Bytes;
use http::{
    HeaderName, HeaderValue, Request, Response, StatusCode,
    header::{HOST, LOCATION, USER_AGENT},
};
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use md5::{Digest, Md5};
use orch_core::{
    format_bytes,
    spec::{Checksum, HashAlgorithm, ProbeTls},
};
use ring::digest;
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;
use url::{Position, Url};

const MAX_BYTES: u64 = 16 << 30;
const MAX_REDIRECTS: usize = 10;
/// For an answer, and for each further piece of it.
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) enum Failure {
    /// Another try may succeed.
    Passing(String),
    Lasting(String),
}

/// With what drives its connection.
type Reply = (Response<Incoming>, AbortOnDropHandle<()>);

pub(super) async fn download(
    url: &Url,
    headers: &BTreeMap<String, String>,
    checksum: Option<&Checksum>,
    to: &Path,
) -> Result<(), Failure> {
    let (reply, _connection) = follow(url, headers).await?;
    let unwritable = |error| Failure::Lasting(format!("cannot store it: {error}"));
    let mut file = tokio::fs::File::create(to).await.map_err(unwritable)?;
    let mut hasher = checksum.map(|wanted| Hasher::new(wanted.algorithm));
    let (mut body, mut size) = (reply.into_body(), 0);
    while let Some(frame) = timeout(PATIENCE, body.frame()).await.map_err(silence)? {
        let frame = frame.map_err(|error| Failure::Passing(format!("it broke off: {error}")))?;
        let Ok(bytes) = frame.into_data() else { continue };
        size += bytes.len() as u64;
        if size > MAX_BYTES {
            return Err(Failure::Lasting(format!("it is over {}", format_bytes(MAX_BYTES))));
        }
        hasher.iter_mut().for_each(|hasher| hasher.update(&bytes));
        file.write_all(&bytes).await.map_err(unwritable)?;
    }
    file.flush().await.map_err(unwritable)?;
    match checksum.zip(hasher.map(Hasher::hex)) {
        Some((Checksum { algorithm, hex }, found)) if *hex != found => {
            Err(Failure::Lasting(format!("wrong checksum: it has {algorithm}:{found}")))
        }
        _ => Ok(()),
    }
}

/// The headers may hold credentials, so they go to the first URL's origin alone.
async fn follow(first: &Url, headers: &BTreeMap<String, String>) -> Result<Reply, Failure> {
    let mut url = first.clone();
    for _ in 0..=MAX_REDIRECTS {
        let headers = Some(headers).filter(|_| url.origin() == first.origin());
        let request = request(&url, headers.into_iter().flatten())?;
        let (reply, connection) =
            timeout(PATIENCE, send(&url, request)).await.map_err(silence)??;
        let location =
            reply.headers().get(LOCATION).and_then(|to| url.join(to.to_str().ok()?).ok());
        let why = format!("the server answered {}", reply.status());
        match (reply.status(), location) {
            (StatusCode::OK, _) => return Ok((reply, connection)),
            (status, Some(next)) if status.is_redirection() => {
                if ![url.scheme(), "https"].contains(&next.scheme()) {
                    return Err(Failure::Lasting(format!("it redirects to {}:", next.scheme())));
                }
                url = next;
            }
            (status, _) if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                return Err(Failure::Passing(why));
            }
            _ => return Err(Failure::Lasting(why)),
        }
    }
    Err(Failure::Lasting(format!("it redirects over {MAX_REDIRECTS} times")))
}

fn request<'a>(
    url: &Url,
    headers: impl Iterator<Item = (&'a String, &'a String)>,
) -> Result<Request<Empty<Bytes>>, Failure> {
    let mut request = Request::get(&url[Position::BeforePath..Position::AfterQuery])
        .header(HOST, &url[Position::BeforeHost..Position::AfterPort])
        .header(USER_AGENT, "orch")
        .body(Empty::new())
        .map_err(|error| Failure::Lasting(format!("cannot form the request: {error}")))?;
    for (name, value) in headers {
        let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        let (name, value) =
            header.ok_or_else(|| Failure::Lasting(format!("header {name:?} cannot be sent")))?;
        request.headers_mut().insert(name, value);
    }
    Ok(request)
}

async fn send(url: &Url, request: Request<Empty<Bytes>>) -> Result<Reply, Failure> {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let unreachable = |error| Failure::Passing(format!("cannot connect to {host}: {error}"));
    let port = url.port_or_known_default().unwrap_or_default();
    let stream = TcpStream::connect((host, port)).await.map_err(unreachable)?;
    if url.scheme() != "https" {
        return exchange(stream, request).await;
    }
    let address = stream.peer_addr().map_err(unreachable)?.ip();
    let settings = ProbeTls { server_name: Some(host.into()), skip_verify: false };
    let stream = crate::checks::tls::connect(stream, address, &settings).await;
    exchange(stream.map_err(Failure::Lasting)?, request).await
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: Request<Empty<Bytes>>,
) -> Result<Reply, Failure> {
    let broken = |error: hyper::Error| Failure::Passing(format!("no HTTP reply: {error}"));
    let handshake = hyper::client::conn::http1::handshake(TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.map_err(broken)?;
    // Its errors reach the reply or the body.
    let connection = AbortOnDropHandle::new(tokio::spawn(async { drop(connection.await) }));
    Ok((sender.send_request(request).await.map_err(broken)?, connection))
}

fn silence(_: tokio::time::error::Elapsed) -> Failure {
    Failure::Passing(format!("the server was silent for {}s", PATIENCE.as_secs()))
}

enum Hasher {
    Md5(Md5),
    Sha(Box<digest::Context>),
}

impl Hasher {
    fn new(algorithm: HashAlgorithm) -> Self {
        let sha = |algorithm| Hasher::Sha(Box::new(digest::Context::new(algorithm)));
        match algorithm {
            HashAlgorithm::Md5 => Hasher::Md5(Md5::new()),
            HashAlgorithm::Sha1 => sha(&digest::SHA1_FOR_LEGACY_USE_ONLY),
            HashAlgorithm::Sha256 => sha(&digest::SHA256),
            HashAlgorithm::Sha512 => sha(&digest::SHA512),
        }
    }

    fn update(&mut self, bytes: &[u8]) {
        match self {
            Hasher::Md5(hasher) => hasher.update(bytes),
            Hasher::Sha(hasher) => hasher.update(bytes),
        }
    }

    fn hex(self) -> String {
        let bytes = match self {
            Hasher::Md5(hasher) => hasher.finalize().to_vec(),
            Hasher::Sha(hasher) => hasher.finish().as_ref().to_vec(),
        };
        bytes.iter().map(|byte| format!("{byte:02x}")).collect()
    }
}
