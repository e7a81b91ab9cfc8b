//! One method for each route.

use std::{path::PathBuf, str::FromStr, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Method, Request, header, response::Parts};
use http_body_util::Full;
use orch_core::{Hash, JobKey, Name, link::OutputChunk};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rustix::rand::{GetRandomFlags, getrandom};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::{
    ClientError, Lines, Records,
    api::*,
    streams::Pieces,
    transport::{Body, Transport},
};

/// How long a command is repeated before its failure is reported.
const RETRY_TIME: Duration = Duration::from_secs(15);
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(20);
const MAX_RETRY_DELAY: Duration = Duration::from_millis(500);

/// A handle on a server. Clones share their connections.
///
/// A command that meets a broken connection or an unavailable server is repeated for a while, with
/// one idempotency key, so it takes effect once. A read fails at once.
#[derive(Clone, Debug)]
pub struct Client {
    transport: Arc<Transport>,
}

impl Client {
    /// For the server of a data folder. It connects when it is first used.
    pub fn local(data_dir: impl Into<PathBuf>) -> Self {
        Client { transport: Arc::new(Transport::local(data_dir.into())) }
    }

    pub async fn status(&self, query: &StatusQuery) -> Result<Status, ClientError> {
        json(self.get("/v1/status", query).await?.1).await
    }

    pub async fn submit(&self, submit: &SubmitJob) -> Result<Accepted, ClientError> {
        let body = serde_json::to_vec(submit).expect("a spec always encodes");
        self.post("/v1/jobs".into(), body.into()).await
    }

    pub async fn job(&self, job: &JobKey) -> Result<JobDetail, ClientError> {
        let query = JobQuery { namespace: job.namespace.clone() };
        json(self.get(&job_path(&job.name, ""), &query).await?.1).await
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

    async fn stream(&self, path: &str, query: &impl Serialize) -> Result<Pieces, ClientError> {
        let (head, body) = self.get(path, query).await?;
        Ok(Pieces::new(body, parsed_header(&head, SEQ_HEADER)))
    }

    async fn get(&self, path: &str, query: &impl Serialize) -> Result<(Parts, Body), ClientError> {
        let request = request(Method::GET, with_query(path, query)).body(Full::default());
        self.send(&request.expect("names are encoded")).await
    }

    async fn post(&self, target: String, body: Bytes) -> Result<Accepted, ClientError> {
        let request = request(Method::POST, target)
            .header(header::CONTENT_TYPE, "application/json")
            .header(IDEMPOTENCY_HEADER, random_key())
            .body(Full::new(body))
            .expect("names are encoded");
        let deadline = Instant::now() + RETRY_TIME;
        let (mut delay, mut maybe_taken) = (FIRST_RETRY_DELAY, false);
        loop {
            let error = match async { json(self.send(&request).await?.1).await }.await {
                Err(error) if error.is_transient() => error,
                settled => return settled,
            };
            let nobody_heard = matches!(error, ClientError::NoServer { .. });
            if nobody_heard && delay == FIRST_RETRY_DELAY {
                return Err(error);
            }
            maybe_taken |= !matches!(error, ClientError::Connect { .. }) && !nobody_heard;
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

    async fn send(&self, request: &Request<Full<Bytes>>) -> Result<(Parts, Body), ClientError> {
        let (head, body) = self.transport.send(request).await?;
        if head.status.is_success() {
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

fn request(method: Method, target: String) -> http::request::Builder {
    Request::builder().method(method).uri(target).header(header::HOST, "localhost")
}

/// Dots are encoded too, so that a job named `..` is not a step in the path.
fn job_path(name: &Name, suffix: &str) -> String {
    format!("/v1/jobs/{}{suffix}", utf8_percent_encode(name, NON_ALPHANUMERIC))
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

fn random_key() -> String {
    let mut key = Hash::default();
    rustix::io::retry_on_intr(|| getrandom(&mut key.0[..], GetRandomFlags::empty()))
        .expect("Linux has had getrandom since 3.17");
    format!("{key:.32}")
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
