//! How requests are sent and repeated. The submodules have one method for each route.

mod access;
mod as_of;
mod cluster;
mod hosts;
mod inventory;
mod jobs;
pub(crate) mod keys;
mod lifecycle;
pub(crate) mod raw;
mod scheduling;
mod services;
mod store;
mod tables;
pub(crate) mod tasks;
mod volumes;
mod watches;

use std::{path::PathBuf, str::FromStr, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header, response::Parts};
use http_body_util::Full;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use orch_api::{ErrorBody, IDEMPOTENCY_HEADER, JobQuery, SEQ_HEADER};
use orch_core::Name;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::{Instant, sleep};

use crate::{
    Address, ClientError, Token,
    endpoint::{Endpoint, Ping, Place},
    streams::Pieces,
    tls, token,
    transport::{Body, KnownServers, Transport},
};

const MAX_REFUSAL_BYTES: u64 = 4 << 20;
/// How long a command is repeated before its failure is reported.
const RETRY_TIME: Duration = Duration::from_secs(15);
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(20);
const MAX_RETRY_DELAY: Duration = Duration::from_millis(500);
/// How long a server may leave a ping unanswered when there are others to turn to.
pub(crate) const PATIENCE_AMONG_SEVERAL: Duration = Duration::from_secs(2);
const PATIENCE_WITH_ONE: Duration = Duration::from_secs(10);

/// A handle on a cluster. Clones share their connections.
///
/// A command that meets a broken connection or an unavailable server is repeated for a while, with
/// one idempotency key, so it takes effect once. A read fails once each server has had a try.
#[derive(Clone, Debug)]
pub struct Client {
    transport: Arc<Transport>,
    authorization: Option<HeaderValue>,
    /// The server of the last session.
    last_session: Option<usize>,
}

impl Client {
    /// For the server of a data folder. It connects when it is first used.
    pub fn local(data_dir: impl Into<PathBuf>) -> Self {
        let transport = Transport::new(vec![Endpoint::new(Place::Folder(data_dir.into()))]);
        Client { transport, authorization: None, last_session: None }
    }

    /// For the servers of the cluster that made the token. It stays with one while that works.
    ///
    /// # Panics
    /// If `servers` is empty.
    pub fn remote(servers: &[Address], token: &Token) -> Self {
        assert!(!servers.is_empty(), "a client needs a server");
        let (tls, authorization) = (tls::config(token.pin()), Some(bearer(token)));
        let is_choosy = servers.len() > 1;
        let request = request(Method::GET, "/v1/ping".into(), &authorization);
        let ping = Box::new(Ping {
            request: request.body(Full::default()).expect("it is a valid request"),
            patience: if is_choosy { PATIENCE_AMONG_SEVERAL } else { PATIENCE_WITH_ONE },
            is_choosy,
        });
        let endpoints = servers.iter().cloned().map(|address| {
            Endpoint::new(Place::Remote { address, tls: tls.clone(), ping: ping.clone() })
        });
        Client { transport: Transport::new(endpoints.collect()), authorization, last_session: None }
    }

    /// Makes it turn to any server that one of the given ones names, now or in an earlier run.
    pub fn learning_servers(self, file: Option<PathBuf>) -> Self {
        self.transport.learn_servers(KnownServers::in_file(file));
        self
    }

    /// The same servers and connections, with the rights of another token of their cluster.
    pub fn with_token(&self, token: &Token) -> Self {
        Client { authorization: Some(bearer(token)), ..self.clone() }
    }

    async fn read<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &impl Serialize,
    ) -> Result<T, ClientError> {
        json(self.get(path, query).await?.1).await
    }

    /// A `POST` that needs no idempotency key. Like a read, it gives each server one try.
    async fn ask<T: DeserializeOwned>(&self, path: &str, body: Bytes) -> Result<T, ClientError> {
        let request = self.request(Method::POST, path.into()).body(Full::new(body));
        json(self.send_to_any(&request.expect("it is a valid request")).await?.1).await
    }

    /// A connection that has switched to `protocol`, and which server it is to.
    async fn upgrade(
        &self,
        target: String,
        protocol: &str,
    ) -> Result<(TokioIo<Upgraded>, usize), ClientError> {
        let request = self
            .request(Method::GET, target)
            .header(header::CONNECTION, "upgrade")
            .header(header::UPGRADE, protocol)
            .body(Full::default());
        let (head, body) = self.send_to_any(&request.expect("names are encoded")).await?;
        let upgraded = hyper::upgrade::on(Response::from_parts(head, ())).await;
        Ok((TokioIo::new(upgraded.map_err(ClientError::broken)?), body.server()))
    }

    async fn stream(&self, path: &str, query: &impl Serialize) -> Result<Pieces, ClientError> {
        let (head, body) = self.get(path, query).await?;
        Ok(Pieces::new(body, parsed_header(&head, SEQ_HEADER)))
    }

    async fn get(&self, path: &str, query: &impl Serialize) -> Result<(Parts, Body), ClientError> {
        let request = self.request(Method::GET, with_query(path, query)).body(Full::default());
        self.send_to_any(&request.expect("names are encoded")).await
    }

    async fn post<T: DeserializeOwned>(
        &self,
        target: String,
        body: Bytes,
    ) -> Result<T, ClientError> {
        let request = self
            .request(Method::POST, target)
            .header(header::CONTENT_TYPE, "application/json")
            .header(IDEMPOTENCY_HEADER, format!("{:.32}", token::random()))
            .body(Full::new(body))
            .expect("names are encoded");
        let deadline = Instant::now() + RETRY_TIME;
        let (mut delay, mut maybe_taken) = (FIRST_RETRY_DELAY, false);
        loop {
            let error = match async { json(self.send(&request).await?.1).await }.await {
                Err(error) if error.is_transient() => error,
                settled => return settled,
            };
            // Nothing listens anywhere, which is more likely a mistake than an outage.
            let is_busy = matches!(error, ClientError::Connect { .. });
            if error.is_unheard() && !is_busy && delay == FIRST_RETRY_DELAY {
                return Err(error);
            }
            maybe_taken |= !error.is_unheard();
            if Instant::now() + delay > deadline {
                return Err(if maybe_taken {
                    ClientError::Unconfirmed(error.into())
                } else {
                    error
                });
            }
            sleep(delay).await;
            delay = (delay * 2).min(MAX_RETRY_DELAY);
        }
    }

    fn request(&self, method: Method, target: String) -> http::request::Builder {
        request(method, target, &self.authorization)
    }

    /// The transport passes over a server that fails, so each try goes to another.
    async fn send_to_any(
        &self,
        request: &Request<Full<Bytes>>,
    ) -> Result<(Parts, Body), ClientError> {
        for _ in 1..self.transport.servers() {
            match self.send(request).await {
                Err(error) if error.is_transient() && !error.is_unheard() => {}
                settled => return settled,
            }
        }
        self.send(request).await
    }

    async fn send(&self, request: &Request<Full<Bytes>>) -> Result<(Parts, Body), ClientError> {
        let (head, body) = self.transport.send(request).await?;
        if head.status.is_success() || head.status == StatusCode::SWITCHING_PROTOCOLS {
            return Ok((head, body));
        }
        let bytes = body.bytes_up_to(MAX_REFUSAL_BYTES).await?;
        Err(match serde_json::from_slice::<ErrorBody>(&bytes) {
            Ok(body) => body.error.into(),
            Err(_) => {
                let text = String::from_utf8_lossy(&bytes);
                ClientError::BadReply(format!("{} {text:.200}", head.status))
            }
        })
    }
}

fn request(
    method: Method,
    target: String,
    authorization: &Option<HeaderValue>,
) -> http::request::Builder {
    let request = Request::builder().method(method).uri(target).header(header::HOST, "localhost");
    authorization
        .iter()
        .fold(request, |request, token| request.header(header::AUTHORIZATION, token))
}

fn bearer(token: &Token) -> HeaderValue {
    let mut value = HeaderValue::try_from(format!("Bearer {token}")).expect("a token is ASCII");
    value.set_sensitive(true);
    value
}

/// Dots are encoded too, so that a job named `..` is not a step in the path.
fn path(collection: &str, name: &Name, suffix: &str) -> String {
    format!("/v1/{collection}/{}{suffix}", utf8_percent_encode(name, NON_ALPHANUMERIC))
}

fn job_path(name: &Name, suffix: &str) -> String {
    path("jobs", name, suffix)
}

fn with_query(path: &str, query: &impl Serialize) -> String {
    format!("{path}?{}", serde_urlencoded::to_string(query).expect("queries are flat"))
}

fn parsed_header<T: FromStr>(head: &Parts, name: &str) -> Option<T> {
    head.headers.get(name)?.to_str().ok()?.parse().ok()
}

async fn json<T: DeserializeOwned>(body: Body) -> Result<T, ClientError> {
    serde_json::from_slice(&body.bytes().await?).map_err(ClientError::bad_reply)
}

fn to_json(body: &impl Serialize) -> Bytes {
    serde_json::to_vec(body).expect("API types always encode").into()
}

fn within(namespace: &Name, path: &str) -> String {
    with_query(path, &JobQuery { namespace: namespace.clone() })
}

#[cfg(test)]
mod tests {
    use orch_core::{Millis, Timestamp, protocol::session::OutputStream};

    use super::*;
    use orch_api::{EventsQuery, OutputQuery, Position};

    #[test]
    fn a_name_is_always_one_step_of_the_path() {
        let paths = ["a/b", "..", "a b?*"].map(|name| job_path(&name.parse().unwrap(), "/stop"));
        assert_eq!(
            paths,
            ["/v1/jobs/a%2Fb/stop", "/v1/jobs/%2E%2E/stop", "/v1/jobs/a%20b%3F%2A/stop"]
        );
    }

    #[test]
    fn queries_are_flat_and_leave_out_what_is_not_given() {
        let events = EventsQuery {
            from: Some(Position::Time(Timestamp(0))),
            job: "a&b".parse().ok(),
            ..EventsQuery::default()
        };
        assert_eq!(
            with_query("/", &events),
            "/?from=1970-01-01T00%3A00%3A00.000Z&job=a%26b&follow=false"
        );
        let output = OutputQuery {
            namespace: Name::DEFAULT,
            attempt: "0000000a-7".parse().unwrap(),
            task: "t".parse().unwrap(),
            stream: OutputStream::Stderr,
            offset: 3,
            wait_ms: Millis(5),
        };
        assert_eq!(
            with_query("/", &output),
            "/?namespace=default&attempt=0000000a-7&task=t&stream=stderr&offset=3&wait_ms=5"
        );
    }
}
