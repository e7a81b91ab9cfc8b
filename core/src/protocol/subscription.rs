//! What an agent watches through its server: secrets, services and volume claims. None of it is in
//! the host's slice, and a secret's value is not in the log at all.

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use crate::model::service_instance::{HostListing, ServiceInstance};
use crate::{
    AttemptId, Generation, JobKey, Name, model::volume::VolumeFolder,
    state::instance_addresses::Peer,
};

/// A watch lasts as long as the session and its attempt.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Watch {
    /// In the namespace of a live attempt on the host.
    Input(AttemptId, Input),
    /// An agent of format 1 asks this to learn what to delete, and gets no answer.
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
    /// A service's instances, also those that are not healthy.
    Registered(Name),
    /// The services that have such an instance.
    RegisteredServices,
    /// The secrets whose names start so, of those that the attempt may read.
    SecretNames(String),
    Host(Name),
    Hosts,
    Vault(TaskOf),
    Identity(TaskOf, Name),
    /// The members of the attempt's gang. It is answered once.
    Ranks,
    /// Who is on the attempt's overlay network.
    Overlay,
    /// Those of this kind that the attempt's job holds.
    Devices(Name),
}

/// A task of the attempt's group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TaskOf {
    pub task: Name,
    /// The version whose preflight asks, if it is not for the attempt itself.
    pub preflight: Option<u32>,
}

/// Where tasks log in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct VaultServer {
    pub url: String,
    /// As PEM, in place of the host's authorities.
    pub authorities: Option<String>,
    /// Where its JWT method is mounted.
    pub auth_path: String,
    pub role: Option<String>,
    pub namespace: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VaultLogin {
    /// With the task's own role and namespace.
    pub server: VaultServer,
    pub jwt: Plaintext,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Found {
    /// None if it is not set.
    Secret(Option<Plaintext>),
    Service(Vec<ServiceInstance>),
    /// Names and tags.
    Services(Vec<(Name, Vec<String>)>),
    /// In format 1 there are no `folders`, and the job's volumes lie in the folder `id`.
    Claim {
        id: Option<AttemptId>,
        generation: Generation,
        /// By the group's names for them. None for one that is yet to be made.
        #[serde(default, skip_serializing_if = "crate::is_default")]
        folders: Option<Vec<(Name, Option<VolumeFolder>)>>,
    },
    /// The `renewal` in the attempt's status, once it may go ahead.
    Turn(Option<u32>),
    Peers(Vec<Peer>),
    /// Why there is no answer for now.
    Unavailable(String),
    /// Why the attempt cannot start on this host. From format 2 on.
    Refused(String),
    Names(Vec<Name>),
    Hosts(Vec<HostListing>),
    /// None if the server knows of no Vault.
    Vault(Option<Box<VaultLogin>>),
    /// With the key by which they know each other.
    Ranks(Vec<crate::state::Rank>, Plaintext),
    Overlay(Vec<crate::state::overlay::Member>),
    Devices(Vec<crate::state::job_devices::DeviceHolder>),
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
            Input::Service(name) | Input::Registered(name) => write!(f, "service {name}"),
            Input::Services | Input::RegisteredServices => f.write_str("the list of services"),
            Input::SecretNames(prefix) => write!(f, "the list of secrets under {prefix:?}"),
            Input::Host(name) => write!(f, "host {name}"),
            Input::Hosts => f.write_str("the list of hosts"),
            Input::Vault(_) => f.write_str("its login to Vault"),
            Input::Identity(_, name) => write!(f, "its identity {name}"),
            Input::Claim => f.write_str("its volumes"),
            Input::Peers => f.write_str("the list of its job's instances"),
            Input::Overlay => f.write_str("its overlay network"),
            Input::Devices(kind) => write!(f, "its job's devices of kind {kind}"),
            Input::Ranks => f.write_str("the list of its gang's ranks"),
            Input::Turn => f.write_str("its turn to restart"),
        }
    }
}
