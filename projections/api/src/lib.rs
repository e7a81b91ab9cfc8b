//! What crosses the API. A server's `/v1/openapi.json` is made from these types, with their doc
//! comments as its descriptions, and says which route takes and gives each.
//!
//! A refusal is an [`ErrorBody`] with a 4xx or 5xx status. A stream of lines that fails midway ends
//! with one as its last line.

mod cluster;
mod history;
mod jobs;
mod lists;
mod overview;
mod security;
mod services;
mod views;

use std::{fmt, str::FromStr, sync::Arc};

pub use cluster::*;
pub use history::*;
pub use jobs::*;
pub use lists::*;
use orch_core::{
    AttemptId, Millis, Name, Refusal, Seq, Timestamp, protocol::session::OutputStream,
    spec::JobSpec,
};
pub use overview::*;
use schemars::JsonSchema;
pub use security::*;
use serde::{Deserialize, Serialize};
pub use services::*;
pub use views::*;

/// In a server's data folder.
pub const SOCKET_FILE: &str = "orch.sock";
/// On a POST. A retry with the same key takes effect once.
pub const IDEMPOTENCY_HEADER: &str = "idempotency-key";
/// On a command: the `seq` of the event that made the client give it.
pub const CAUSE_HEADER: &str = "orch-cause";
/// On a command about a job: refuse unless this is its version; 0 stands for no job.
pub const IF_VERSION_HEADER: &str = "orch-if-version";
/// The offset of the first byte of a chunk of output.
pub const OFFSET_HEADER: &str = "orch-offset";
/// `true` if no output will follow this chunk.
pub const ENDED_HEADER: &str = "orch-ended";
/// `true` if the output that is gone before this chunk was lost, and not rotated away.
pub const LOST_HEADER: &str = "orch-lost";
/// `true` on the last chunk if the task may have written more than the offsets show.
pub const IN_DOUBT_HEADER: &str = "orch-in-doubt";
/// On streams of events and records: the last committed `seq` when the stream began.
pub const SEQ_HEADER: &str = "orch-seq";
/// On a page of a bare list: how many entries all its pages have.
pub const TOTAL_HEADER: &str = "orch-total";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ErrorBody {
    pub error: Refusal,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StatusQuery {
    /// Only this namespace's jobs, instead of all.
    pub namespace: Option<Name>,
    pub digest: bool,
    /// Answer from the state just after this event, or at this time.
    pub at: Option<Position>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SubmitJob {
    pub spec: Arc<JobSpec>,
    /// Run it again even if this very spec has completed.
    #[serde(default)]
    pub again: bool,
    /// Refuse unless this is the job's version; 0 stands for no job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub if_version: Option<u32>,
    /// Refuse if a job of this name has yet to finish.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub if_finished: bool,
    /// Of the jobs that it depends on, those that were submitted with it, just before. It waits
    /// for their new runs, and runs again if its own results are older than theirs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<Name>,
    /// The groups that keep their count if it comes from a scale order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub uncounted: Vec<Name>,
}

impl SubmitJob {
    /// Without conditions.
    pub fn new(spec: impl Into<Arc<JobSpec>>, again: bool) -> Self {
        let orch_core::Command::SubmitJob {
            spec,
            again,
            if_version,
            if_finished,
            after,
            uncounted,
            screened: _,
        } = orch_core::Command::submit(spec.into(), again)
        else {
            unreachable!("it is a submission")
        };
        SubmitJob { spec, again, if_version, if_finished, after, uncounted }
    }
}

impl From<SubmitJob> for orch_core::Command {
    fn from(
        SubmitJob { spec, again, if_version, if_finished, after, uncounted }: SubmitJob,
    ) -> Self {
        Self::SubmitJob { spec, again, if_version, if_finished, after, uncounted, screened: false }
    }
}

/// The reply to a command, once it is in the log.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Accepted {
    /// The command's first event; null if there was nothing to change.
    pub seq: Option<Seq>,
    /// The job that it was about, unless that is purged by now.
    pub job: Option<JobSummary>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobQuery {
    #[serde(default = "default_namespace")]
    pub namespace: Name,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StopQuery {
    #[serde(default = "default_namespace")]
    pub namespace: Name,
    #[serde(default)]
    pub purge: bool,
}

/// Which output to read, and from where.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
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

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EventsQuery {
    /// Without it, the oldest event that is kept.
    pub from: Option<Position>,
    /// End after this event, or after the last one at or before this time.
    pub to: Option<Position>,
    /// End after so many events have passed the filters.
    pub limit: Option<usize>,
    pub namespace: Option<Name>,
    pub job: Option<Name>,
    pub host: Option<Name>,
    /// One kind, or several with commas between.
    pub kind: Option<String>,
    /// Go on with new events instead of ending at the head.
    pub follow: bool,
    /// Go on past the gaps that `/v1/status` lists, instead of ending at one with an error.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skip_gaps: bool,
}

impl EventsQuery {
    pub fn is_backwards(&self) -> bool {
        match (self.from, self.to) {
            (Some(Position::Seq(from)), Some(Position::Seq(to))) => from > to,
            (Some(Position::Time(from)), Some(Position::Time(to))) => from > to,
            _ => false,
        }
    }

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

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RecordsQuery {
    /// A record's number, which is not a `seq`.
    pub from: u64,
    /// End before the record with this number.
    pub to: Option<u64>,
}

/// A place in the log: an event, or the first one at or after a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Position {
    Seq(Seq),
    Time(Timestamp),
}

impl JsonSchema for Position {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Position".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "string", "description": "A `seq`, or an RFC 3339 time."})
    }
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
