use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use orch_core::{Name, spec::Taint};

use crate::{drivers::DockerSettings, prepare::HostVolume};

#[derive(Clone, Debug)]
pub struct AgentConfig {
    /// Holds the journal and the tasks' folders. It is made if it is missing.
    pub dir: PathBuf,
    /// Files and folders that no unprivileged task may see, even if it runs as the agent's user.
    pub private: Vec<PathBuf>,
    pub name: Name,
    pub labels: BTreeMap<String, String>,
    /// Where its tasks are reached, in place of the address on the machine's default route.
    pub address: Option<IpAddr>,
    /// Those to which a job may keep a port.
    pub networks: Vec<crate::HostNetwork>,
    pub taints: BTreeSet<Taint>,
    /// IDs by kind.
    pub devices: BTreeMap<Name, BTreeSet<Name>>,
    /// Whether it asks NVIDIA's driver for GPUs.
    pub finds_gpus: bool,
    /// Folders that jobs may mount.
    pub volumes: Vec<HostVolume>,
    /// What to offer, in place of all that the machine has.
    pub cpu_millis: Option<u64>,
    pub memory_bytes: Option<u64>,
    /// How long the folder of an attempt that has ended stays, with its output.
    pub keep_output: Duration,
    /// `None` for a host that takes no containers.
    pub docker: Option<DockerSettings>,
    /// Where to serve metrics, to anyone who asks.
    pub metrics: Option<SocketAddr>,
    /// How many running tasks get series of their own there, which name their jobs.
    pub metrics_tasks: usize,
}
