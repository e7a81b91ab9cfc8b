//! Tasks that are containers, and the network that an instance's containers share.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{EngineOptions, GroupSpec, MountOptions, TaskSpec};
use crate::{Millis, Name, is_default, model::string_enum::worded_enum};

worded_enum! {
    /// What runs a task.
    pub enum DriverKind {
        Process = "process",
        Docker = "docker",
        Systemd = "systemd",
    }
}

/// The task's `command` replaces the image's arguments, unless it is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Container {
    pub image: String,
    /// In place of the image's. An empty list removes it.
    #[serde(skip_serializing_if = "is_default")]
    pub entrypoint: Option<Vec<String>>,
    #[serde(skip_serializing_if = "is_default")]
    pub pull: PullPolicy,
    #[serde(skip_serializing_if = "is_default")]
    pub login: Option<RegistryLogin>,
    #[serde(skip_serializing_if = "is_default")]
    pub mounts: Vec<ContainerMount>,
    /// Sizes in bytes by path. 0 leaves the size to the kernel.
    #[serde(skip_serializing_if = "is_default")]
    pub tmpfs: BTreeMap<String, u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub shm_bytes: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub ulimits: BTreeMap<Name, Ulimit>,
    #[serde(skip_serializing_if = "is_default")]
    pub sysctls: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub cap_add: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub cap_drop: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub privileged: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub host_devices: Vec<HostDevice>,
    /// It sees the host's processes.
    #[serde(skip_serializing_if = "is_default")]
    pub host_pid: bool,
    /// The root file system.
    #[serde(skip_serializing_if = "is_default")]
    pub read_only: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    /// The engine's init is the first process, and passes signals on.
    #[serde(skip_serializing_if = "is_default")]
    pub init: bool,
    /// A pull that takes longer fails. Without it, only one that stalls does.
    #[serde(skip_serializing_if = "is_default")]
    pub pull_timeout_ms: Option<Millis>,
    /// The job has asked for SIGTERM by name. Otherwise that gives way to the image's signal.
    #[serde(skip_serializing_if = "is_default")]
    pub ignores_image_signal: bool,
    /// In place of the one that its instance shares.
    #[serde(skip_serializing_if = "is_default")]
    pub own_network: Option<Box<OwnNetwork>>,
    #[serde(skip_serializing_if = "is_default")]
    pub engine: Box<EngineOptions>,
}

worded_enum! {
    #[derive(Default)]
    pub enum PullPolicy {
        #[default]
        Missing = "missing",
        /// Before each attempt's first run.
        Always = "always",
        Never = "never",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RegistryLogin {
    pub username: String,
    pub password: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ContainerMount {
    /// A path on the host if it is absolute, and otherwise one in the task's folder.
    pub source: String,
    pub target: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub read_only: bool,
    /// A source that is missing is made as a folder.
    #[serde(default, skip_serializing_if = "is_default")]
    pub create: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: MountOptions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ulimit {
    /// -1 for unlimited.
    pub soft: i64,
    pub hard: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HostDevice {
    pub source: String,
    pub target: String,
    /// Some of `r`, `w` and `m`.
    pub permissions: String,
}

/// What an instance's containers share. Its other tasks use the host's network.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Network {
    #[serde(skip_serializing_if = "is_default")]
    pub mode: NetworkMode,
    /// The port inside to which each labelled port of the host leads, if it is another.
    #[serde(skip_serializing_if = "is_default")]
    pub port_maps: BTreeMap<Name, u16>,
    /// The ports that are kept free on the host, and lead nowhere.
    #[serde(skip_serializing_if = "is_default")]
    pub unpublished: BTreeSet<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub hostname: Option<String>,
    /// More names by which containers on the host reach the instance.
    #[serde(skip_serializing_if = "is_default")]
    pub aliases: Vec<String>,
    /// Its containers reach the job's instances by name on any host, and not only on their bridge.
    #[serde(skip_serializing_if = "is_default")]
    pub peers: bool,
    /// The instance has an address at which others reach it from any host, on any port.
    #[serde(skip_serializing_if = "is_default")]
    pub overlay: Option<Overlay>,
    #[serde(skip_serializing_if = "is_default")]
    pub dns: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub dns_search: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub dns_options: Vec<String>,
    /// Addresses by name.
    #[serde(skip_serializing_if = "is_default")]
    pub extra_hosts: BTreeMap<String, String>,
    /// A network that the host's engine already has, in place of the namespace's bridge.
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// On that network.
    #[serde(skip_serializing_if = "is_default")]
    pub ipv4_address: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub ipv6_address: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub mac_address: Option<String>,
}

/// The network of one container alone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OwnNetwork {
    /// The group's ports that lead into it.
    #[serde(skip_serializing_if = "is_default")]
    pub ports: BTreeSet<Name>,
    /// Which port leads where, and whether peers are named, is for the group's to say.
    #[serde(skip_serializing_if = "is_default")]
    pub settings: Network,
}

worded_enum! {
    #[derive(Default)]
    pub enum NetworkMode {
        #[default]
        Bridge = "bridge",
        Host = "host",
        /// Loopback alone.
        None = "none",
    }
}

worded_enum! {
    /// Whose instances share an overlay network.
    pub enum Overlay {
        Job = "job",
        Namespace = "namespace",
    }
}

impl DriverKind {
    /// The attribute of the hosts that have it. Every host runs processes.
    pub fn attribute(self) -> Option<&'static str> {
        match self {
            DriverKind::Process => None,
            DriverKind::Docker => Some("driver.docker"),
            DriverKind::Systemd => Some("driver.systemd"),
        }
    }
}

impl Container {
    pub fn of(image: impl Into<String>) -> Self {
        Container { image: image.into(), ..Container::default() }
    }

    /// The texts in which variables are replaced.
    pub fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let login = self.login.iter_mut().flat_map(|it| [&mut it.username, &mut it.password]);
        let mounts = self.mounts.iter_mut().flat_map(|it| [&mut it.source, &mut it.target]);
        std::iter::once(&mut self.image)
            .chain(self.entrypoint.iter_mut().flatten())
            .chain(self.labels.values_mut())
            .chain(login)
            .chain(mounts)
            .chain(self.sysctls.values_mut())
            .chain(self.host_devices.iter_mut().flat_map(|it| [&mut it.source, &mut it.target]))
            .chain(self.engine.texts_mut())
    }
}

impl Network {
    /// The texts in which variables are replaced.
    pub fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let names = self.hostname.iter_mut().chain(&mut self.aliases).chain(&mut self.dns_search);
        let on_engine =
            [&mut self.name, &mut self.ipv4_address, &mut self.ipv6_address, &mut self.mac_address];
        let addresses = self.dns.iter_mut().chain(self.extra_hosts.values_mut());
        names.chain(addresses).chain(on_engine.into_iter().flatten())
    }
}

impl TaskSpec {
    pub fn own_network(&self) -> Option<&OwnNetwork> {
        self.container.as_ref()?.own_network.as_deref()
    }

    pub fn driver(&self) -> DriverKind {
        match (&self.container, &self.unit) {
            (Some(_), _) => DriverKind::Docker,
            (None, Some(_)) => DriverKind::Systemd,
            (None, None) => DriverKind::Process,
        }
    }
}

impl GroupSpec {
    /// Those that a host must have, and that not every host has.
    pub fn drivers(&self) -> BTreeSet<DriverKind> {
        let has_no_stand_in = |task: &&TaskSpec| task.unit.is_none() || task.command.is_empty();
        let drivers = self.tasks.values().filter(has_no_stand_in).map(TaskSpec::driver);
        drivers.filter(|driver| driver.attribute().is_some()).collect()
    }

    /// The images that a host would have to pull if it lacked them.
    pub fn images(&self) -> BTreeSet<String> {
        self.tasks
            .values()
            .filter_map(|task| Some(task.container.as_ref()?.image.clone()))
            .collect()
    }

    /// The one that a task is on, if it is a container.
    pub fn network_of_task<'a>(&'a self, task: &'a TaskSpec) -> &'a Network {
        task.own_network().map_or(&self.network, |own| &own.settings)
    }

    /// The position of the task into whose own network the port leads.
    pub fn owner_of_port(&self, label: &str) -> Option<usize> {
        self.tasks
            .values()
            .position(|it| it.own_network().is_some_and(|it| it.ports.contains(label)))
    }

    pub fn network_of_port(&self, label: &str) -> &Network {
        let owner = self.owner_of_port(label).and_then(|it| self.tasks.values().nth(it));
        owner.map_or(&self.network, |task| self.network_of_task(task))
    }

    /// The port in the instance's own network to which the host's port leads. Beside tasks that
    /// are not containers, a port without a map is theirs.
    pub fn port_inside(&self, label: &str, host_port: u16) -> Option<u16> {
        let mode = self.network_of_port(label).mode;
        if mode != NetworkMode::Bridge || self.network.unpublished.contains(label) {
            return None;
        }
        let all_are_containers = self.tasks.values().all(|task| task.container.is_some());
        let is_inside = all_are_containers || self.owner_of_port(label).is_some();
        self.network.port_maps.get(label).copied().or(is_inside.then_some(host_port))
    }
}
