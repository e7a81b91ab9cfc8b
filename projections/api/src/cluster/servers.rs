//! A cluster's servers: how they join, and how they are doing.

use orch_core::{ClusterMember, Name, Seq};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ServerSummary;

/// On every answer of a cluster that was made with `--join`: its servers' addresses, with commas.
pub const SERVERS_HEADER: &str = "orch-servers";
/// Where servers ask each other for their [`Standing`]. No token opens it.
pub const STANDING_PATH: &str = "/internal/standing";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ClusterStatus {
    pub servers: Vec<ClusterServer>,
    /// How many machines can be lost now, whichever they are.
    pub tolerates: usize,
    /// Whether a leader is in reach.
    pub available: bool,
    /// What to do, if something is amiss or no machine can be lost.
    pub advice: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ClusterServer {
    #[serde(flatten)]
    pub summary: ServerSummary,
    /// None unless it is a member of a cluster that was made with `--join`.
    pub address: Option<String>,
    pub log: LogHolding,
}

/// What a server has of the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LogHolding {
    /// Writes are acknowledged by its disk alone.
    Sole,
    /// Its NATS node is one of those that acknowledge writes.
    Replica,
    /// It follows a log that is kept elsewhere.
    Copy,
    CatchingUp,
    /// It is out of reach.
    Unknown,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct JoinCluster {
    pub member: ClusterMember,
    /// The host by which the new server reached this one, which may listen on all its addresses.
    pub reached: String,
    /// Whether it runs an agent too, under the same name.
    pub has_agent: bool,
}

/// It has no `Debug`, which would print the key.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct JoinedCluster {
    /// The cluster key, as it stands in a key file.
    pub key: String,
    pub roster: Roster,
}

/// What a server must know before it can read the log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Roster {
    pub home: LogHome,
    pub members: Vec<ClusterMember>,
    /// The members are those before the event with this `seq`.
    pub next_seq: Seq,
}

/// The NATS that keeps the log. Each has a store of its own, and none is used again after the next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LogHome {
    /// It rises with each move.
    pub number: u64,
    /// The server that moved the log here.
    pub keeper: Name,
    /// Whether every member has a node. If not, the keeper alone has one, and it alone leads.
    pub is_replicated: bool,
    /// How many records the log had when it was moved, or fewer.
    pub records: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Standing {
    pub roster: Roster,
    /// In the server's copy of the log.
    pub records: u64,
    pub has_leader: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Recovered {
    /// The servers that go on.
    pub kept: Vec<Name>,
    pub removed: Vec<Name>,
}
