//! One method for each route.

mod inventory;
mod life;
mod past;
pub(crate) mod raw;
mod scheduling;
mod services;
mod store;
pub(crate) mod tasks;
mod watches;

use std::{io, path::PathBuf, str::FromStr, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header, response::Parts};
use http_body_util::Full;
use hyper_util::rt::TokioIo;
use orch_core::{
    JobKey, Name, NewToken,
    link::{FromAgent, OutputChunk, ToAgent},
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

use crate::{
    Address, ClientError, Lines, Records, Token,
    api::*,
    endpoint::{Endpoint, Ping, Place},
    frames,
    streams::Pieces,
    tls, token,
    transport::{Body, Transport},
};

/// How long a command is repeated before its failure is reported.
const RETRY_TIME: Duration = Duration::from_secs(15);
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(20);
const MAX_RETRY_DELAY: Duration = Duration::from_millis(500);
/// How long a server may leave a ping unanswered when there are others to turn to.
const PATIENCE_AMONG_SEVERAL: Duration = Duration::from_secs(2);
const PATIENCE_WITH_ONE: Duration = Duration::from_secs(10);
/// In each direction of a session.
const QUEUED_MESSAGES: usize = 256;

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

    /// The same servers and connections, with the rights of another token of their cluster.
    pub fn with_token(&self, token: &Token) -> Self {
        Client { authorization: Some(bearer(token)), ..self.clone() }
    }

    pub async fn status(&self, query: &StatusQuery) -> Result<Status, ClientError> {
        json(self.get("/v1/status", query).await?.1).await
    }

    pub async fn submit(&self, submit: &SubmitJob) -> Result<Accepted, ClientError> {
        self.post("/v1/jobs".into(), to_json(submit)).await
    }

    /// The job with all its instances.
    pub async fn job(&self, job: &JobKey) -> Result<JobDetail, ClientError> {
        let namespace = job.namespace.clone();
        let all = DetailQuery { namespace, limit: usize::MAX, ..DetailQuery::default() };
        self.job_part(&job.name, &all).await
    }

    /// The job with some of its instances. A limit past one page's is met with several requests,
    /// and all else is then as the first of them saw it.
    pub async fn job_part(
        &self,
        job: &Name,
        query: &DetailQuery,
    ) -> Result<JobDetail, ClientError> {
        let page_after = |count: usize| async move {
            let offset = query.offset.saturating_add(count);
            let limit = (query.limit - count).min(MAX_PAGE_INSTANCES);
            let page = DetailQuery { offset, limit, ..query.clone() };
            json::<JobDetail>(self.get(&job_path(job, ""), &page).await?.1).await
        };
        let mut detail = page_after(0).await?;
        let mut last_page = detail.instances.len();
        while last_page == MAX_PAGE_INSTANCES && detail.instances.len() < query.limit {
            let page = page_after(detail.instances.len()).await?.instances;
            last_page = page.len();
            detail.instances.extend(page);
        }
        Ok(detail)
    }

    /// The job now, and after changes to it or its instances.
    pub async fn watch_job(&self, job: &JobKey) -> Result<Lines<JobSummary>, ClientError> {
        let query = JobQuery { namespace: job.namespace.clone() };
        self.stream(&job_path(&job.name, "/watch"), &query).await.map(Lines::new)
    }

    pub async fn stop(&self, job: &JobKey, purge: bool) -> Result<Accepted, ClientError> {
        let query = StopQuery { namespace: job.namespace.clone(), purge };
        self.post(with_query(&job_path(&job.name, "/stop"), &query), Bytes::new()).await
    }

    pub async fn output(
        &self,
        job: &Name,
        query: &OutputQuery,
    ) -> Result<OutputChunk, ClientError> {
        let (head, body) = self.get(&job_path(job, "/output"), query).await?;
        let missing = || ClientError::bad_reply("output came without its offset");
        Ok(OutputChunk {
            offset: parsed_header(&head, OFFSET_HEADER).ok_or_else(missing)?,
            ended: parsed_header(&head, ENDED_HEADER).unwrap_or(false),
            bytes: body.bytes().await?.into(),
        })
    }

    /// Events in the flat form of [`orch_core::Event::to_json`].
    pub async fn events(&self, query: &EventsQuery) -> Result<Lines<Value>, ClientError> {
        self.stream("/v1/events", query).await.map(Lines::new)
    }

    pub async fn records(&self, query: &RecordsQuery) -> Result<Records, ClientError> {
        self.stream("/v1/records", query).await.map(Records)
    }

    pub async fn hosts(&self) -> Result<Vec<HostSummary>, ClientError> {
        json(self.get("/v1/hosts", &()).await?.1).await
    }

    pub async fn cordon(&self, host: &Name, cordoned: bool) -> Result<Accepted, ClientError> {
        let verb = if cordoned { "/cordon" } else { "/uncordon" };
        self.post(path("hosts", host, verb), Bytes::new()).await
    }

    /// Ends the host's credential, and frees its name.
    pub async fn revoke_host(&self, host: &Name) -> Result<Accepted, ClientError> {
        self.post(path("hosts", host, "/revoke"), Bytes::new()).await
    }

    /// The reply has no `seq` if the secret had this value already.
    pub async fn set_secret(
        &self,
        namespace: &Name,
        name: &Name,
        value: &[u8],
    ) -> Result<Accepted, ClientError> {
        let query = crate::api::SecretQuery { namespace: namespace.clone() };
        let body = to_json(&crate::api::SecretValue::new(value));
        self.post(with_query(&path("secrets", name, ""), &query), body).await
    }

    pub async fn delete_secret(
        &self,
        namespace: &Name,
        name: &Name,
    ) -> Result<Accepted, ClientError> {
        let query = crate::api::SecretQuery { namespace: namespace.clone() };
        self.post(with_query(&path("secrets", name, "/delete"), &query), Bytes::new()).await
    }

    pub async fn secrets(
        &self,
        namespace: &Name,
    ) -> Result<Vec<crate::api::SecretSummary>, ClientError> {
        let query = crate::api::SecretQuery { namespace: namespace.clone() };
        json(self.get("/v1/secrets", &query).await?.1).await
    }

    pub async fn authority(&self) -> Result<Authority, ClientError> {
        json(self.get("/v1/ca", &()).await?.1).await
    }

    /// The namespace that the token is held to, or else the default one.
    pub async fn namespace(&self) -> Result<Name, ClientError> {
        if self.authorization.is_none() {
            return Ok(Name::DEFAULT);
        }
        let JobQuery { namespace } = json(self.get("/v1/namespace", &()).await?.1).await?;
        Ok(namespace)
    }

    pub async fn tokens(&self) -> Result<Tokens, ClientError> {
        json(self.get("/v1/tokens", &()).await?.1).await
    }

    pub async fn create_token(&self, token: &NewToken) -> Result<Accepted, ClientError> {
        self.post("/v1/tokens".into(), to_json(token)).await
    }

    pub async fn revoke_token(&self, name: &Name) -> Result<Accepted, ClientError> {
        self.post(path("tokens", name, "/revoke"), Bytes::new()).await
    }

    /// Registers a host's credential. It is safe to repeat, which is left to the caller.
    pub async fn join(&self, join: &Join) -> Result<Accepted, ClientError> {
        let request =
            self.request(Method::POST, "/v1/agent/join".into()).body(to_json(join).into());
        json(self.send_to_any(&request.expect("it is a valid request")).await?.1).await
    }

    /// Opens an agent's session, which ends when its sender is dropped. The need for a further one
    /// speaks against the last one's server, so the others are tried first.
    pub async fn open_session(
        &mut self,
    ) -> Result<(mpsc::Sender<FromAgent>, mpsc::Receiver<ToAgent>), ClientError> {
        if let Some(server) = self.last_session.take() {
            self.transport.pass_over(server);
        }
        let request = self
            .request(Method::GET, "/v1/agent/session".into())
            .header(header::CONNECTION, "upgrade")
            .header(header::UPGRADE, frames::PROTOCOL)
            .body(Full::default());
        let (head, body) = self.send_to_any(&request.expect("it is a valid request")).await?;
        self.last_session = Some(body.server());
        let upgraded = hyper::upgrade::on(Response::from_parts(head, ())).await;
        let stream = TokioIo::new(upgraded.map_err(ClientError::broken)?);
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

    async fn stream(&self, path: &str, query: &impl Serialize) -> Result<Pieces, ClientError> {
        let (head, body) = self.get(path, query).await?;
        Ok(Pieces::new(body, parsed_header(&head, SEQ_HEADER)))
    }

    async fn get(&self, path: &str, query: &impl Serialize) -> Result<(Parts, Body), ClientError> {
        let request = self.request(Method::GET, with_query(path, query)).body(Full::default());
        self.send_to_any(&request.expect("names are encoded")).await
    }

    async fn post(&self, target: String, body: Bytes) -> Result<Accepted, ClientError> {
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
        let bytes = body.bytes().await?;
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

#[cfg(test)]
mod tests {
    use orch_core::{Millis, Timestamp, link::OutputStream};

    use super::*;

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
