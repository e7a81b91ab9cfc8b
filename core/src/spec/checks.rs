//! Health checks, which an instance's own agent runs.

use std::{collections::BTreeMap, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Millis, Name, is_default, model::string_enum::worded_enum};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Check {
    /// For messages, in place of a description of the probe.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Option<Name>,
    pub probe: Probe,
    /// Where the probe goes, in place of the host. See [`Check::INSIDE`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub address: Option<String>,
    /// Where a command runs, and what `restart` restarts. Without it: the main tasks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub task: Option<Name>,
    pub interval_ms: Millis,
    pub timeout_ms: Millis,
    /// Successes in a row that make it pass.
    pub successes: u32,
    /// Failures in a row that make it fail.
    pub failures: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub restart: Option<CheckRestart>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub role: CheckRole,
    /// Before the first probe.
    #[serde(default, skip_serializing_if = "is_default")]
    pub delay_ms: Millis,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Probe {
    /// Succeeds on a status from 200 to 399.
    Http(HttpProbe),
    /// Succeeds if the port with this label takes a connection.
    Tcp { port: Name },
    /// Succeeds if gRPC's health service answers `SERVING`.
    Grpc(GrpcProbe),
    /// Succeeds on exit code 0.
    Command(Vec<String>),
}

impl Probe {
    /// Its label, or its number.
    pub fn port(&self) -> Option<&Name> {
        match self {
            Probe::Http(HttpProbe { port, .. })
            | Probe::Grpc(GrpcProbe { port, .. })
            | Probe::Tcp { port } => Some(port),
            Probe::Command(_) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpProbe {
    /// A label.
    pub port: Name,
    pub path: String,
    pub method: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub headers: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub body: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tls: Option<ProbeTls>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GrpcProbe {
    pub port: Name,
    /// Empty for the whole server.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tls: Option<ProbeTls>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ProbeTls {
    #[serde(skip_serializing_if = "is_default")]
    pub skip_verify: bool,
    /// The name that the certificate must have, in place of the address. It is never looked up.
    #[serde(skip_serializing_if = "is_default")]
    pub server_name: Option<String>,
}

worded_enum! {
    #[derive(Default)]
    pub enum CheckRole {
        /// The instance is healthy only while it passes.
        #[default]
        Readiness = "readiness",
        /// It only restarts, and says nothing of the instance's health.
        Liveness = "liveness",
        /// It ends once it has passed, and the other checks of its tasks wait for that.
        Startup = "startup",
    }
}

/// A task that keeps failing its check is restarted in place, under its restart policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckRestart {
    /// Failures in a row.
    pub after: u32,
    /// Failures this soon after the task's start do not count.
    pub grace_ms: Millis,
}

impl Check {
    /// As an `address`: the probe goes into the instance's own network, to the port there.
    pub const INSIDE: &str = "${instance.address}";

    /// A check with the native defaults.
    pub fn native(probe: Probe) -> Self {
        Check {
            name: None,
            probe,
            address: None,
            task: None,
            interval_ms: Millis::seconds(5),
            timeout_ms: Millis::seconds(2),
            successes: 1,
            failures: 2,
            restart: None,
            role: CheckRole::Readiness,
            delay_ms: Millis(0),
        }
    }
}

impl HttpProbe {
    pub fn get(port: Name, path: String) -> Self {
        let (headers, body) = Default::default();
        HttpProbe { port, path, method: "GET".into(), headers, body, tls: None }
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.name, &self.probe) {
            (Some(name), _) => write!(f, "check {name}"),
            (None, Probe::Http(http)) => write!(f, "check {} {}", http.method, http.path),
            (None, Probe::Tcp { port }) => write!(f, "the check of port {port}"),
            (None, Probe::Grpc(grpc)) => write!(f, "the gRPC check of port {}", grpc.port),
            (None, Probe::Command(_)) => f.write_str("the command check"),
        }
    }
}
