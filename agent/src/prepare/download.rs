//! Fetches a URL into a file, and checks its hash on the way.

use std::{collections::BTreeMap, error::Error, path::Path, time::Duration};

use http::{HeaderMap, StatusCode, header::LOCATION};
use md5::{Digest, Md5};
use orch_core::{
    format_bytes,
    spec::{Checksum, HashAlgorithm},
};
use reqwest::{Client, Response, redirect::Policy};
use ring::digest;
use tokio::io::AsyncWriteExt;
use tokio_rustls::rustls;
use url::Url;

const MAX_BYTES: u64 = 16 << 30;
const MAX_REDIRECTS: usize = 10;
/// For an answer, and for each further piece of it.
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) enum Failure {
    /// Another try may succeed.
    Passing(String),
    Lasting(String),
}

pub(super) async fn download(
    url: &Url,
    headers: &BTreeMap<String, String>,
    checksum: Option<&Checksum>,
    to: &Path,
) -> Result<(), Failure> {
    let mut reply = follow(url, headers).await?;
    let unwritable = |error| Failure::Lasting(format!("cannot store it: {error}"));
    let mut file = tokio::fs::File::create(to).await.map_err(unwritable)?;
    let mut hasher = checksum.map(|wanted| Hasher::new(wanted.algorithm));
    let mut size = 0;
    while let Some(bytes) = reply.chunk().await.map_err(|it| failure("it broke off", it))? {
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

/// The headers may hold credentials, so they go to the first URL's origin alone. reqwest's own
/// redirects would hold back only the standard ones.
async fn follow(first: &Url, headers: &BTreeMap<String, String>) -> Result<Response, Failure> {
    let client = client().map_err(|it| failure("cannot make a client", it))?;
    let mut own = HeaderMap::new();
    for (name, value) in headers {
        let header = name.parse::<http::HeaderName>().ok().zip(value.try_into().ok());
        own.extend([
            header.ok_or_else(|| Failure::Lasting(format!("header {name:?} cannot be sent")))?
        ]);
    }
    let mut url = first.clone();
    for _ in 0..=MAX_REDIRECTS {
        let headers = if url.origin() == first.origin() { own.clone() } else { HeaderMap::new() };
        let unreachable = format!("cannot connect to {}", url.host_str().unwrap_or_default());
        let reply = client.get(url.clone()).headers(headers).send().await.map_err(|error| {
            failure(if error.is_connect() { &unreachable } else { "no HTTP reply" }, error)
        })?;
        let location =
            reply.headers().get(LOCATION).and_then(|to| url.join(to.to_str().ok()?).ok());
        let why = format!("the server answered {}", reply.status());
        match (reply.status(), location) {
            (StatusCode::OK, _) => return Ok(reply),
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

fn client() -> reqwest::Result<Client> {
    Client::builder()
        .tls_backend_preconfigured(rustls::ClientConfig::clone(&crate::checks::tls::VERIFYING))
        .user_agent("orch")
        .no_proxy()
        .redirect(Policy::none())
        .connect_timeout(PATIENCE)
        .read_timeout(PATIENCE)
        .build()
}

/// Gives the innermost cause alone, since reqwest's own message quotes the URL and its query.
fn failure(what: &str, error: reqwest::Error) -> Failure {
    if error.is_timeout() {
        return Failure::Passing(format!("the server was silent for {}s", PATIENCE.as_secs()));
    }
    let error = error.without_url();
    let mut cause: &(dyn Error + 'static) = &error;
    // An `io::Error` leaves what it wraps out of its sources.
    while let Some(inner) = match cause.downcast_ref::<std::io::Error>() {
        Some(wrapper) => wrapper.get_ref().map(|it| it as &(dyn Error + 'static)),
        None => cause.source(),
    } {
        cause = inner;
    }
    match cause.is::<rustls::Error>() {
        true => Failure::Lasting(format!("TLS failed: {cause}")),
        false => Failure::Passing(format!("{what}: {cause}")),
    }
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
