//! What crosses the API, as JSON unless a route says otherwise.
//!
//! | Route | Takes | Gives |
//! |---|---|---|
//! | `GET /v1/status` | [`StatusQuery`] | [`Status`] |
//! | `POST /v1/jobs` | [`SubmitJob`] | [`Accepted`] |
//! | `GET /v1/jobs/{name}` | [`DetailQuery`] | a page of [`JobDetail`] |
//! | `GET /v1/jobs/{name}/watch` | [`JobQuery`] | a [`JobSummary`] line now and after changes; ends if the job is purged |
//! | `POST /v1/jobs/{name}/stop` | [`StopQuery`] | [`Accepted`] |
//! | `GET /v1/jobs/{name}/output` | [`OutputQuery`] | bytes, with [`OFFSET_HEADER`] and [`ENDED_HEADER`] |
//! | `GET /v1/jobs/{name}/output/start` | [`OutputStartQuery`] | [`OutputOffset`] |
//! | `GET /v1/jobs/{name}/exec` | [`ExecQuery`], an upgrade, [`ToExec`] | [`FromExec`] |
//! | `GET /v1/services` | [`ServicesQuery`] | a list of [`NamespaceServices`] |
//! | `GET /v1/service/{name}` | [`ServicesQuery`] | a list of [`Registration`] |
//! | `POST /v1/jobs/{name}/dispatch` | [`JobQuery`], [`Dispatch`] | [`Dispatched`] |
//! | `POST /v1/jobs/{name}/order` | [`JobQuery`], [`orch_core::JobOrder`] | [`Accepted`] |
//! | `GET /v1/jobs/{name}/history` | [`JobQuery`] | [`JobHistory`] |
//! | `POST /v1/hosts/{name}/drain` | [`StartDrain`] | [`Accepted`] |
//! | `GET /v1/hosts/{name}/drain` | [`DrainQuery`] | [`DrainStatus`] |
//! | `GET /v1/rebalance` | [`RebalanceQuery`] | [`RebalancePlan`] |
//! | `POST /v1/rebalance` | [`MoveAttempts`] | [`Accepted`] |
//! | `GET /v1/watches` | [`WatchesQuery`] | a list of [`WatchSummary`] |
//! | `POST /v1/watches` | [`JobQuery`], [`NewWatch`] | [`Accepted`] |
//! | `POST /v1/watches/{name}/remove` | [`JobQuery`] | [`Accepted`] |
//! | `GET /v1/events` | [`EventsQuery`] | one event a line |
//! | `GET /v1/records` | [`RecordsQuery`] | stored records up to the head, each after its length as 4 big-endian bytes |
//! | `GET /v1/hosts` | | a list of [`HostSummary`] |
//! | `POST /v1/hosts/{name}/cordon`, `/uncordon`, `/revoke` | | [`Accepted`] |
//! | `GET /v1/tokens` | | [`Tokens`] |
//! | `POST /v1/tokens` | [`orch_core::NewToken`] | [`Accepted`] |
//! | `POST /v1/tokens/{name}/revoke` | | [`Accepted`] |
//! | `GET /v1/ca` | | [`Authority`] |
//! | `GET /v1/ping` | | nothing, or a refusal if the server is out of touch with its cluster |
//! | `POST /v1/agent/join` | [`Join`] | [`Accepted`] |
//! | `GET /v1/agent/session` | an upgrade | the messages of [`orch_core::link`] |
//!
//! A refusal is an [`ErrorBody`] with a 4xx or 5xx status. A stream of lines that fails midway ends
//! with one as its last line.

mod access;
mod detail;
mod life;
mod runs;
mod scheduling;
mod secrets;
mod services;
mod store;
mod tasks;
mod views;
mod watches;

use std::{fmt, str::FromStr, sync::Arc};

pub use access::*;
pub use detail::*;
pub use life::*;
use orch_core::{
    AttemptId, Millis, Name, Refusal, Seq, Timestamp, link::OutputStream, spec::JobSpec,
};
pub use runs::*;
pub use scheduling::*;
pub use secrets::*;
use serde::{Deserialize, Serialize};
pub use services::*;
pub use store::*;
pub use tasks::*;
pub use views::*;
pub use watches::*;

/// In a server's data folder.
pub const SOCKET_FILE: &str = "orch.sock";
/// On a POST. A retry with the same key takes effect once.
pub const IDEMPOTENCY_HEADER: &str = "idempotency-key";
/// The offset of the first byte of a chunk of output.
pub const OFFSET_HEADER: &str = "orch-offset";
/// `true` if no output will follow this chunk.
pub const ENDED_HEADER: &str = "orch-ended";
/// On streams of events and records: the last committed `seq` when the stream began.
pub const SEQ_HEADER: &str = "orch-seq";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ErrorBody {
    pub error: Refusal,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StatusQuery {
    /// Only this namespace's jobs, instead of all.
    pub namespace: Option<Name>,
    pub digest: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SubmitJob {
    pub spec: Arc<JobSpec>,
    /// Run it again even if this very spec has completed.
    #[serde(default)]
    pub again: bool,
    /// Refuse unless this is the job's version; 0 stands for no job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub if_version: Option<u32>,
}

/// The reply to a command, once it is in the log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Accepted {
    /// The command's first event; null if there was nothing to change.
    pub seq: Option<Seq>,
    /// The job that it was about, unless that is purged by now.
    pub job: Option<JobSummary>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JobQuery {
    #[serde(default = "default_namespace")]
    pub namespace: Name,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StopQuery {
    #[serde(default = "default_namespace")]
    pub namespace: Name,
    #[serde(default)]
    pub purge: bool,
}

/// See [`orch_core::link::OutputRead`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OutputQuery {
    #[serde(default = "default_namespace")]
    pub namespace: Name,
    pub attempt: AttemptId,
    pub task: Name,
    pub stream: OutputStream,
    #[serde(default)]
    pub offset: u64,
    /// Cut to 30 seconds.
    #[serde(default)]
    pub wait_ms: Millis,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EventsQuery {
    /// Without it, the oldest event that is kept.
    pub from: Option<Position>,
    pub namespace: Option<Name>,
    pub job: Option<Name>,
    pub host: Option<Name>,
    /// One kind, or several with commas between.
    pub kind: Option<String>,
    /// Go on with new events instead of ending at the head.
    pub follow: bool,
}

impl EventsQuery {
    /// Whether the filters let a fact through.
    pub fn matches(&self, fact: &orch_core::Fact) -> bool {
        let job = fact.job();
        self.namespace
            .as_ref()
            .is_none_or(|namespace| job.is_some_and(|job| job.namespace == *namespace))
            && self.job.as_ref().is_none_or(|name| job.is_some_and(|job| job.name == *name))
            && self.host.as_ref().is_none_or(|host| fact.involves(host))
            && self
                .kind
                .as_ref()
                .is_none_or(|kinds| kinds.split(',').any(|kind| kind == fact.kind()))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RecordsQuery {
    /// A record's number, which is not a `seq`.
    pub from: u64,
}

/// A place in the log: an event, or the first one at or after a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Position {
    Seq(Seq),
    Time(Timestamp),
}

impl FromStr for Position {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let position =
            text.parse().map(Position::Seq).or_else(|_| text.parse().map(Position::Time));
        position.map_err(|_| {
            format!("{text:?} is neither a seq nor a time such as 2026-12-25T10:00:00Z")
        })
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Position::Seq(seq) => seq.fmt(f),
            Position::Time(time) => time.fmt(f),
        }
    }
}

impl TryFrom<String> for Position {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Position> for String {
    fn from(position: Position) -> String {
        position.to_string()
    }
}

fn default_priority() -> u8 {
    orch_core::spec::Scheduling::default().priority
}

fn default_queue() -> Name {
    Name::DEFAULT
}

fn default_namespace() -> Name {
    Name::DEFAULT
}
