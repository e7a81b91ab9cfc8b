//! Fetches a URL into a file.

use std::{error::Error, fs, net::IpAddr, path::Path, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{
    HeaderMap, StatusCode,
    header::{ETAG, IF_NONE_MATCH, LOCATION},
};
use orch_core::{format_bytes, spec::Artifact};
use percent_encoding::percent_decode_str;
use reqwest::{Client, Response, redirect::Policy};
use tokio::io::AsyncWriteExt;
use tokio_rustls::rustls;
use url::Url;

use super::Fetched;
use crate::checks::tls::{TRUSTING, VERIFYING};

pub(super) const MAX_BYTES: u64 = 16 << 30;
/// Of a listing.
const MAX_TEXT_BYTES: usize = 16 << 20;
const MAX_REDIRECTS: usize = 10;
/// For an answer, and for each further piece of it.
pub(super) const PATIENCE: Duration = Duration::from_secs(60);

pub(super) enum Failure {
    /// Another try may succeed.
    Passing(String),
    /// The server has nothing at that path.
    Missing(String),
    Lasting(String),
}

impl Failure {
    pub(super) fn lasting(why: impl ToString) -> Self {
        Failure::Lasting(why.to_string())
    }

    pub(super) fn unstored(error: std::io::Error) -> Self {
        Failure::Lasting(format!("cannot store it: {error}"))
    }

    pub(super) fn too_large() -> Self {
        Failure::Lasting(format!("it is over {}", format_bytes(MAX_BYTES)))
    }

    pub(super) fn within(mut self, what: &str) -> Self {
        let (Failure::Passing(why) | Failure::Missing(why) | Failure::Lasting(why)) = &mut self;
        why.insert_str(0, &format!("{what}: "));
        self
    }
}

pub(super) struct Request {
    pub url: Url,
    /// They may hold credentials, so they go to this URL's origin alone.
    pub headers: HeaderMap,
    skip_verify: bool,
}

/// Takes the user and the password out of it.
pub(super) fn take_login(url: &mut Url) -> Option<[String; 2]> {
    let login = [url.username(), url.password().unwrap_or_default()];
    let login = login.map(|it| percent_decode_str(it).decode_utf8_lossy().into_owned());
    let _only_a_url_without_a_host_fails = url.set_password(None).and(url.set_username(""));
    login.iter().any(|it| !it.is_empty()).then_some(login)
}

pub(super) fn parse(url: &str) -> Result<Url, Failure> {
    Url::parse(url).map_err(|error| Failure::Lasting(format!("its URL cannot be used: {error}")))
}

impl Request {
    /// With the artifact's headers.
    pub(super) fn of(url: &str, artifact: &Artifact) -> Result<Self, Failure> {
        let mut request = Request {
            url: parse(url)?,
            headers: HeaderMap::new(),
            skip_verify: artifact.skip_verify,
        };
        if !["http", "https"].contains(&request.url.scheme()) {
            return Err(Failure::lasting("its URL starts with neither http:// nor https://"));
        }
        if let Some(login) = take_login(&mut request.url) {
            request.set(
                "authorization",
                &format!("Basic {}", BASE64_STANDARD.encode(login.join(":"))),
            )?;
        }
        artifact.headers.iter().try_for_each(|(name, value)| request.set(name, value))?;
        Ok(request)
    }

    pub(super) fn set(&mut self, name: &str, value: &str) -> Result<(), Failure> {
        let header = name.parse::<http::HeaderName>().ok().zip(value.try_into().ok());
        let (name, value) =
            header.ok_or_else(|| Failure::Lasting(format!("header {name:?} cannot be sent")))?;
        self.headers.insert(name, value);
        Ok(())
    }

    /// Leaves the file as it is, if the server still has what it once tagged with `etag`.
    pub(super) async fn save(&self, etag: Option<&str>, to: &Path) -> Result<Fetched, Failure> {
        let (mut reply, is_direct) = self.send(etag).await?;
        if reply.status() == StatusCode::NOT_MODIFIED {
            return Ok(Fetched::Unchanged);
        }
        // A weak tag may stand for other bytes too, and any tag holds for one URL alone.
        let etag = reply.headers().get(ETAG).and_then(|it| it.to_str().ok());
        let etag = etag.filter(|it| is_direct && it.starts_with('"')).map(str::to_owned);
        if reply.content_length() > Some(MAX_BYTES) {
            return Err(Failure::too_large());
        }
        let (mut file, mut size) = (tokio::fs::File::from_std(new_file(to)?), 0);
        while let Some(bytes) = reply.chunk().await.map_err(|it| failure("it broke off", it))? {
            size += bytes.len() as u64;
            if size > MAX_BYTES {
                return Err(Failure::too_large());
            }
            file.write_all(&bytes).await.map_err(Failure::unstored)?;
        }
        file.flush().await.map_err(Failure::unstored)?;
        Ok(Fetched::File { etag })
    }

    pub(super) async fn text(&self) -> Result<String, Failure> {
        text_of(self.send(None).await?.0).await
    }

    /// Also says whether the reply is that of this very URL. reqwest's own redirects would hold back
    /// only the standard headers.
    async fn send(&self, etag: Option<&str>) -> Result<(Response, bool), Failure> {
        let mut url = self.url.clone();
        for redirects in 0..=MAX_REDIRECTS {
            let mut headers = if url.origin() == self.url.origin() {
                self.headers.clone()
            } else {
                HeaderMap::new()
            };
            let etag = etag.filter(|_| redirects == 0).and_then(|it| it.try_into().ok());
            let is_conditional = etag.is_some();
            headers.extend(etag.map(|it: http::HeaderValue| (IF_NONE_MATCH, it)));
            let unreachable = format!("cannot connect to {}", url.host_str().unwrap_or_default());
            let client = client(self.skip_verify, !is_loopback(&url))?;
            let reply = client.get(url.clone()).headers(headers).send().await.map_err(|error| {
                failure(if error.is_connect() { &unreachable } else { "no HTTP reply" }, error)
            })?;
            let location =
                reply.headers().get(LOCATION).and_then(|to| url.join(to.to_str().ok()?).ok());
            match (reply.status(), location) {
                (StatusCode::OK, _) => return Ok((reply, redirects == 0)),
                (StatusCode::NOT_MODIFIED, _) if is_conditional => return Ok((reply, true)),
                (status, Some(next)) if status.is_redirection() => {
                    if ![url.scheme(), "https"].contains(&next.scheme()) {
                        return Err(Failure::Lasting(format!(
                            "it redirects to {}:",
                            next.scheme()
                        )));
                    }
                    url = next;
                }
                _ => return Err(refusal(&reply)),
            }
        }
        Err(Failure::Lasting(format!("it redirects over {MAX_REDIRECTS} times")))
    }
}

fn refusal(reply: &Response) -> Failure {
    let region = reply.headers().get("x-amz-bucket-region").and_then(|it| it.to_str().ok());
    let region = region.filter(|it| it.len() < 64).map(|it| format!(", and its bucket is in {it}"));
    let why = format!("the server answered {}{}", reply.status(), region.unwrap_or_default());
    match reply.status() {
        StatusCode::NOT_FOUND => Failure::Missing(why),
        status if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
            Failure::Passing(why)
        }
        _ => Failure::Lasting(why),
    }
}

pub(super) async fn text_of(mut reply: Response) -> Result<String, Failure> {
    let mut text = Vec::new();
    while let Some(bytes) = reply.chunk().await.map_err(|it| failure("it broke off", it))? {
        text.extend(bytes);
        if text.len() > MAX_TEXT_BYTES {
            return Err(Failure::Lasting(format!(
                "it is over {}",
                format_bytes(MAX_TEXT_BYTES as u64)
            )));
        }
    }
    Ok(String::from_utf8_lossy(&text).into_owned())
}

/// What was there may be the cache's file too, and so is not written to.
pub(super) fn new_file(path: &Path) -> Result<fs::File, Failure> {
    let _ = fs::remove_file(path);
    fs::File::create_new(path).map_err(Failure::unstored)
}

pub(super) fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback())
}

/// The proxy is the one in the agent's environment.
pub(super) fn client(skip_verify: bool, may_use_proxy: bool) -> Result<Client, Failure> {
    let tls = rustls::ClientConfig::clone(if skip_verify { &TRUSTING } else { &VERIFYING });
    let builder = Client::builder()
        .tls_backend_preconfigured(tls)
        .user_agent("orch")
        .redirect(Policy::none())
        .connect_timeout(PATIENCE)
        .read_timeout(PATIENCE);
    let builder = if may_use_proxy { builder } else { builder.no_proxy() };
    builder.build().map_err(|it| failure("cannot make a client", it))
}

/// Gives the innermost cause alone, since reqwest's own message quotes the URL and its query.
pub(super) fn failure(what: &str, error: reqwest::Error) -> Failure {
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
