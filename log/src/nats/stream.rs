//! The few JetStream requests that orch makes. All are answered by the stream's leader: a direct
//! get or a consumer may be served by a replica that lags.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use async_nats::{Client, HeaderMap, Request, RequestErrorKind, connection::State};
use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use orch_record::LogError;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::room::{self, Room};
use crate::unpoisoned;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
/// NATS elects a leader within 9 seconds. A node that has none for longer may be cut off from the
/// others, although its connection to us is sound.
const TRY_ANOTHER_NODE_AFTER: Duration = Duration::from_secs(10);
/// Replicas wait at least 4 seconds before they elect another leader.
const LEADER_IS_CURRENT_FOR: Duration = Duration::from_secs(3);
const CLUSTER_REPLICAS: usize = 3;

// JetStream's error codes.
const NO_SUITABLE_PEERS: u32 = 10005;
const NO_MESSAGE: u32 = 10037;
const NAME_IN_USE: u32 = 10058;
const NO_STREAM: u32 = 10059;
const NOT_CLUSTERED: u32 = 10074;
const WRONG_LAST_SEQUENCE: [u32; 2] = [10071, 10164];
const NOT_ENABLED: [u32; 2] = [10039, 10076];

/// One JetStream stream. A call asks once, and gives [`LogError::Unavailable`] if asking again may
/// help.
#[derive(Clone, Debug)]
pub struct NatsStream {
    client: Client,
    name: &'static str,
    silent_since: Arc<Mutex<Option<Instant>>>,
    pub(crate) room: Room,
}

#[derive(Debug, Deserialize)]
pub struct StreamInfo {
    /// As JetStream's API spells it.
    pub config: Value,
    state: Bounds,
    #[serde(default)]
    cluster: Peers,
}

#[derive(Debug, Deserialize)]
struct Bounds {
    messages: u64,
    first_seq: u64,
    last_seq: u64,
}

#[derive(Debug, Default, Deserialize)]
struct Peers {
    #[serde(default)]
    replicas: Vec<Peer>,
}

#[derive(Debug, Deserialize)]
struct Peer {
    current: bool,
    /// Nanoseconds since the leader heard from it, or 0 if it never did.
    active: u64,
}

#[derive(Debug)]
pub struct NatsMessage {
    pub(crate) sequence: u64,
    headers: String,
    pub(crate) payload: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Published {
    /// The stream sequence of the message.
    At(u64),
    /// The stream did not end where it was expected to, and nothing was stored.
    Overtaken,
}

#[derive(Deserialize)]
struct Refusal {
    code: u16,
    #[serde(default)]
    err_code: u32,
    #[serde(default)]
    description: String,
}

impl NatsStream {
    pub fn new(client: Client, name: &'static str) -> Self {
        NatsStream { client, name, silent_since: Arc::default(), room: Room::default() }
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Creates the stream unless it exists. It gets one replica only from a server that says it is
    /// no part of a cluster, and so never from a cluster that is still forming.
    /// A number of replicas in `config` is kept.
    pub async fn ensure(&self, mut config: Value) -> Result<StreamInfo, LogError> {
        if !self.client.server_info().jetstream && self.client.server_info().cluster.is_none() {
            return Err(LogError::nats("JetStream is off; start nats-server with --jetstream"));
        }
        match self.api("INFO", &json!({})).await? {
            Err(refusal) if refusal.err_code == NO_STREAM => {}
            answer => return answer.map_err(|refusal| self.explain(refusal)),
        }
        config["name"] = self.name.into();
        if config["num_replicas"].is_null() {
            config["num_replicas"] = CLUSTER_REPLICAS.into();
        }
        let mut answer = self.api("CREATE", &config).await?;
        if answer.as_ref().is_err_and(|refusal| refusal.err_code == NOT_CLUSTERED) {
            config["num_replicas"] = 1.into();
            answer = self.api("CREATE", &config).await?;
        }
        answer.map_err(|refusal| self.explain(refusal))
    }

    /// From a leader that cannot have been replaced, so it covers all that was acknowledged.
    pub async fn info(&self) -> Result<StreamInfo, LogError> {
        let answer = self.api("INFO", &json!({})).await?;
        let info: StreamInfo = answer.map_err(|refusal| self.explain(refusal))?;
        let in_touch = info.cluster.replicas.iter().filter(|peer| match peer.active {
            0 => peer.current,
            silence => Duration::from_nanos(silence) < LEADER_IS_CURRENT_FOR,
        });
        if in_touch.count() < info.replicas() / 2 {
            return Err(self.unavailable("its leader is out of touch with the other replicas"));
        }
        Ok(info)
    }

    /// None if the stream has no message with this sequence.
    pub(crate) async fn message(&self, sequence: u64) -> Result<Option<NatsMessage>, LogError> {
        #[derive(Deserialize)]
        struct Found {
            message: Encoded,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Encoded {
            hdrs: String,
            data: String,
        }
        let message = match self.api("MSG.GET", &json!({"seq": sequence})).await? {
            Ok(Found { message }) => message,
            Err(refusal) if refusal.err_code == NO_MESSAGE => return Ok(None),
            Err(refusal) => return Err(self.explain(refusal)),
        };
        let decode = |text| STANDARD.decode(text).map_err(|error| self.unavailable(error));
        let headers = String::from_utf8_lossy(&decode(message.hdrs)?).into_owned();
        Ok(Some(NatsMessage { sequence, headers, payload: decode(message.data)?.into() }))
    }

    /// Removes the messages before this sequence. Later ones keep theirs.
    pub(crate) async fn purge_before(&self, sequence: u64) -> Result<(), LogError> {
        // NATS takes 0 to mean all.
        let purged = self.api::<Value>("PURGE", &json!({"seq": sequence.max(1)})).await?;
        purged.map(drop).map_err(|refusal| self.explain(refusal))
    }

    /// The nearest message with this header, looking back from `sequence`.
    pub async fn last_with_header(
        &self,
        header: &str,
        info: &StreamInfo,
        sequence: u64,
    ) -> Result<Option<NatsMessage>, LogError> {
        if info.state.messages == 0 {
            return Ok(None);
        }
        for sequence in (info.state.first_seq..=sequence).rev() {
            match self.message(sequence).await? {
                Some(message) if message.header(header).is_some() => return Ok(Some(message)),
                _ => {}
            }
        }
        Ok(None)
    }

    /// After [`LogError::Unavailable`] the message may or may not have been stored.
    pub async fn publish(
        &self,
        subject: String,
        headers: HeaderMap,
        payload: Bytes,
    ) -> Result<Published, LogError> {
        #[derive(Deserialize)]
        struct Ack {
            seq: u64,
        }
        match self.request(subject, Request::new().headers(headers).payload(payload)).await? {
            Ok(Ack { seq }) => Ok(Published::At(seq)),
            Err(refusal) if WRONG_LAST_SEQUENCE.contains(&refusal.err_code) => {
                Ok(Published::Overtaken)
            }
            Err(refusal) => Err(self.explain(refusal)),
        }
    }

    async fn api<T: DeserializeOwned>(
        &self,
        verb: &str,
        body: &Value,
    ) -> Result<Result<T, Refusal>, LogError> {
        let subject = format!("$JS.API.STREAM.{verb}.{}", self.name);
        self.request(subject, Request::new().payload(body.to_string().into())).await
    }

    async fn request<T: DeserializeOwned>(
        &self,
        subject: String,
        request: Request,
    ) -> Result<Result<T, Refusal>, LogError> {
        #[derive(Deserialize)]
        struct Outcome {
            error: Option<Refusal>,
        }
        // The client would keep the request, and send it long after it was given up.
        if self.client.connection_state() != State::Connected {
            *unpoisoned(self.silent_since.lock()) = None;
            return Err(self.unavailable("there is no connection"));
        }
        let request = request.timeout(Some(REQUEST_TIMEOUT));
        let reply = match self.client.send_request(subject, request).await {
            Ok(reply) => reply.payload,
            Err(error) if error.kind() == RequestErrorKind::MaxPayloadExceeded => {
                return Err(LogError::nats(format!("{error}; raise max_payload")));
            }
            Err(error) => {
                self.note_silence().await;
                return Err(self.unavailable(format!("it has no leader within reach ({error})")));
            }
        };
        let unreadable = |error| self.unavailable(format!("its answer is unreadable ({error})"));
        let Outcome { error } = serde_json::from_slice(&reply).map_err(unreadable)?;
        match &error {
            Some(refusal) if refusal.code == 503 && !room::is_lacking(&refusal.description) => {
                self.note_silence().await
            }
            _ => *unpoisoned(self.silent_since.lock()) = None,
        }
        match error {
            Some(refusal) => Ok(Err(refusal)),
            None => serde_json::from_slice(&reply).map(Ok).map_err(unreadable),
        }
    }

    async fn note_silence(&self) {
        let overdue = {
            let mut since = unpoisoned(self.silent_since.lock());
            since.get_or_insert_with(Instant::now);
            since.take_if(|since| since.elapsed() > TRY_ANOTHER_NODE_AFTER).is_some()
        };
        if overdue && self.client.server_info().cluster.is_some() {
            // It fails only for a client that has been closed.
            drop(self.client.force_reconnect().await);
        }
    }

    fn explain(&self, Refusal { code, err_code, description }: Refusal) -> LogError {
        let refused = || LogError::nats(format!("stream {}: {description}", self.name));
        match err_code {
            _ if room::is_lacking(&description) => {
                self.room.note(&description);
                self.unavailable(room::explain(&description))
            }
            // A cluster that is starting may say this of a stream that it has.
            NO_STREAM => {
                self.unavailable("it does not exist; if it was lost, see docs/concepts/log.md")
            }
            NO_SUITABLE_PEERS => self.unavailable(format!(
                "it needs {CLUSTER_REPLICAS} NATS nodes with JetStream ({description})"
            )),
            NAME_IN_USE => self.unavailable("another server is creating it"),
            _ if NOT_ENABLED.contains(&err_code) => refused(),
            _ if code == 503 || code == 429 => self.unavailable(&description),
            _ => refused(),
        }
    }

    fn unavailable(&self, problem: impl std::fmt::Display) -> LogError {
        LogError::unavailable(format!("stream {}: {problem}", self.name))
    }
}

impl StreamInfo {
    /// 0 for a stream that never had a message.
    pub fn last_sequence(&self) -> u64 {
        self.state.last_seq
    }

    pub(crate) fn replicas(&self) -> usize {
        self.config["num_replicas"].as_u64().unwrap_or(1) as usize
    }
}

impl NatsMessage {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers
            .lines()
            .find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
    }
}
