//! What an agent watches through its server: secrets, services and volume claims. None of it is in
//! the host's slice, and a secret's value is not in the log at all.

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use crate::service_instance::ServiceInstance;
use crate::{AttemptId, Generation, JobKey, Name, peers::Peer};

/// A watch lasts as long as the session and its attempt, or for a claim until there is none.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Watch {
    /// In the namespace of a live attempt on the host.
    Input(AttemptId, Input),
    Claim(JobKey),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    Secret(Name),
    Service(Name),
    Services,
    /// That of the attempt's job.
    Claim,
    /// The attempt's turn to restart for changed files.
    Turn,
    /// The instances of the attempt's job.
    Peers,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Found {
    /// None if it is not set.
    Secret(Option<Plaintext>),
    Service(Vec<ServiceInstance>),
    /// Names and tags.
    Services(Vec<(Name, Vec<String>)>),
    /// `id` tells a job's volumes from those of a purged job of the same name.
    Claim {
        id: Option<AttemptId>,
        generation: Generation,
    },
    /// The `renewal` in the attempt's status, once it may go ahead.
    Turn(Option<u32>),
    Peers(Vec<Peer>),
    /// Why there is no answer for now.
    Unavailable(String),
}

/// A secret's value, which `Debug` does not show.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plaintext(pub Bytes);

impl Plaintext {
    pub const MAX_BYTES: usize = 64 * 1024;
}

impl fmt::Debug for Plaintext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Plaintext(..)")
    }
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Input::Secret(name) => write!(f, "secret {name}"),
            Input::Service(name) => write!(f, "service {name}"),
            Input::Services => f.write_str("the list of services"),
            Input::Claim => f.write_str("its volumes"),
            Input::Peers => f.write_str("the list of its job's instances"),
            Input::Turn => f.write_str("its turn to restart"),
        }
    }
}
