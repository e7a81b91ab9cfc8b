//! The cluster key's rotation, and subscribers' way into NATS.

use orch_core::{JobKey, Name, Seq};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Pin;

/// What became of a rotation.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RotatedKey {
    pub seq: Option<Seq>,
    /// How many keys came before the new one.
    pub number: u32,
    /// Of the new CA.
    pub pin: Pin,
    /// The server that answers, and the file in which it keeps the key.
    pub server: Name,
    pub key_file: String,
    /// Those that have saved the key, and encrypted their secrets with it.
    pub servers: Vec<Name>,
    /// Those that will, once they are back or have caught up.
    pub waiting: Vec<Name>,
    /// Those that have never told the log an exchange key, and need a copy of the file.
    pub left_out: Vec<Name>,
    /// Their tasks have an identity only in a variable, where it cannot be replaced.
    pub jobs_to_restart: Vec<JobKey>,
}

/// Where subscribers reach the NATS that orch runs.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NatsAddresses {
    /// Each as `HOST:PORT`. They speak TLS, with a certificate of the cluster's CA.
    pub addresses: Vec<String>,
}
