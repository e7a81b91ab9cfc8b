//! What a driver is given to start a run.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddrV4},
    path::{Path, PathBuf},
};

use orch_core::{
    AttemptId, DeviceGrant, JobKey, Millis, Name,
    protocol::feed::Placement,
    spec::{
        DEFAULT_NETWORK, DriverKind, Folder, JobSpec, Limits, MountOptions, Network, OutputLimits,
        Redirects, Signal, TaskSpec, Unit, network_attribute,
    },
    state::overlay::Member,
};
use serde::{Deserialize, Serialize};

use crate::gpus::GpuAccess;

/// Where a container or an isolated task finds its own folder, its secrets, and the folder that its
/// instance shares.
pub const TASK_DIR_INSIDE: &str = "/local";
pub const SECRETS_DIR_INSIDE: &str = "/secrets";
pub const INSTANCE_DIR_INSIDE: &str = "/alloc";
/// In the folder of a task that has a `local_folder`. That one is then at [`TASK_DIR_INSIDE`].
pub const LOCAL_FOLDER: &str = "local";
/// Where such a task finds the whole of its folder, if it is isolated.
pub const WHOLE_TASK_DIR_INSIDE: &str = "/task";

/// The user of an unprivileged task that has no other.
pub const NOBODY: u32 = 65_534;

/// In the secrets folder: the files to which links in the task's own folder lead.
pub const LINKED_FILES: &str = ".local";

/// One of the folders of the task whose own is `task`.
pub fn folder_of(task: &Path, folder: Folder) -> PathBuf {
    match folder {
        Folder::Task => task.into(),
        Folder::Secrets => task.with_extension("secrets"),
        Folder::Instance => task.with_file_name("shared"),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RunId {
    pub attempt: AttemptId,
    pub task: u32,
    /// 0, and one more for each restart in place.
    pub run: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    pub id: RunId,
    pub command: Vec<String>,
    /// The task's whole environment.
    pub env: BTreeMap<String, String>,
    pub stop_signal: Signal,
    pub kill_timeout: Millis,
    pub output: OutputLimits,
    pub output_names: Option<Box<OutputNames>>,
    /// Killed by its supervisor the moment the lease ends, even with the agent dead.
    pub leased: bool,
    /// Stopped by its supervisor this long after its start, even with the agent dead.
    #[serde(default)]
    pub time_limit: Option<Millis>,
    /// It has no capabilities, and is kept from the agent. Without a `user` it is `nobody`.
    pub unprivileged: bool,
    /// What its user is called, if the host has no name for it.
    pub user_name: Option<String>,
    /// What it must not see even if it runs as the agent's user.
    pub private: Vec<PathBuf>,
    /// The share of a core that it has asked for, by which it is weighed. 0 for no weight.
    pub cpu_millis: u64,
    /// Added to its processes' scores when the kernel looks for one to kill.
    pub oom_score_adj: u16,
    pub gpus: GpuAccess,
    /// Those that it is pinned to. Empty for any.
    #[serde(default)]
    pub cores: Vec<u32>,
    /// `USER` or `USER:GROUP`, each a name or a number.
    pub user: Option<String>,
    /// Where it starts, if not in its own folder.
    pub workdir: Option<String>,
    #[serde(default)]
    pub redirects: Redirects,
    pub limits: Limits,
    /// It has its own PID and mount namespaces.
    pub isolated: bool,
    #[serde(skip)]
    pub unit: Option<Box<Unit>>,
    /// Its unit is loaded and not started.
    pub held: bool,
    /// Why it must not start. No driver is given such a launch.
    #[serde(skip)]
    pub refusal: Option<String>,
    /// For a container or an isolated task.
    pub mounts: Vec<Mount>,
    #[serde(skip)]
    pub container: Option<Box<ContainerLaunch>>,
}

/// As in `2,3`. None for no cores.
pub fn core_list(cores: &[u32]) -> Option<String> {
    (!cores.is_empty()).then(|| Vec::from_iter(cores.iter().map(u32::to_string)).join(","))
}

impl Launch {
    /// A process with an empty environment, no limits and the native defaults.
    pub fn new(id: RunId, command: Vec<String>) -> Self {
        let native = TaskSpec::native(Vec::new());
        Launch {
            id,
            command,
            env: BTreeMap::new(),
            stop_signal: native.stop_signal,
            kill_timeout: native.kill_timeout_ms,
            output: native.output,
            output_names: None,
            leased: false,
            time_limit: None,
            unprivileged: false,
            user_name: None,
            private: Vec::new(),
            cpu_millis: 0,
            oom_score_adj: 0,
            gpus: GpuAccess::default(),
            cores: Vec::new(),
            user: None,
            workdir: None,
            redirects: Redirects::default(),
            limits: Limits::default(),
            isolated: false,
            unit: None,
            held: false,
            refusal: None,
            mounts: Vec::new(),
            container: None,
        }
    }

    /// In cgroup v2's terms, which systemd shares: a whole core has the usual weight.
    pub fn cpu_weight(&self) -> Option<u64> {
        (self.cpu_millis > 0).then(|| (self.cpu_millis / 10).clamp(1, 10_000))
    }

    /// The same in cgroup v1's terms, which Docker shares.
    pub fn cpu_shares(&self) -> Option<u64> {
        (self.cpu_millis > 0).then(|| (self.cpu_millis * 1024 / 1000).clamp(2, 262_144))
    }

    pub fn driver(&self) -> DriverKind {
        match (&self.container, &self.unit) {
            (Some(_), _) => DriverKind::Docker,
            (None, Some(_)) => DriverKind::Systemd,
            (None, None) => DriverKind::Process,
        }
    }
}

/// What log shippers find a task's output by.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputNames {
    pub job: JobKey,
    pub group: Name,
    pub index: u32,
    pub task: Name,
    /// Its instance's other tasks may read it too, where Nomad has it.
    pub is_shared: bool,
}

/// A folder or file of the host that a container or an isolated task sees.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    pub source: PathBuf,
    pub target: PathBuf,
    pub read_only: bool,
    /// For a container.
    #[serde(skip)]
    pub options: MountOptions,
}

impl Mount {
    pub fn new(source: impl Into<PathBuf>, target: impl Into<PathBuf>, read_only: bool) -> Self {
        Mount {
            source: source.into(),
            target: target.into(),
            read_only,
            options: MountOptions::default(),
        }
    }
}

/// What a container needs beyond the rest of its [`Launch`]. Variables are replaced already.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ContainerLaunch {
    pub job: JobKey,
    pub group: Name,
    pub index: u32,
    pub is_batch: bool,
    /// It has a `container`. Its command and environment are those of the launch.
    pub task: TaskSpec,
    /// The instance's, or the task's own.
    pub network: Network,
    /// Those of all the containers on that network.
    pub network_sysctls: BTreeMap<String, String>,
    pub published: Vec<Published>,
    /// None unless it is to reach a bridge on another host.
    pub routes: Option<Vec<Route>>,
    /// None too if the host cannot make the overlay, and all its members are there.
    pub overlay: Option<Membership>,
    pub grants: Vec<DeviceGrant>,
}

impl ContainerLaunch {
    /// `None` unless the task at `position` is a container. Variables are still to be replaced.
    pub fn of(job: &JobSpec, placement: &Placement, position: u32) -> Option<Box<Self>> {
        let group = job.groups.get(&placement.group)?;
        let task = group.tasks.values().nth(position as usize)?;
        task.container.as_ref()?;
        let owner = task.own_network().map(|_| position as usize);
        let network = group.network_of_task(task).clone();
        let published = (placement.ports.iter())
            .filter(|(label, _)| group.owner_of_port(label) == owner)
            .filter_map(|(label, port)| Some((label, *port, group.port_inside(label, *port)?)))
            .flat_map(|(label, on_host, inside)| {
                let addresses = Published::addresses(group.port_networks.get(label));
                addresses.into_iter().map(move |address| Published { address, on_host, inside })
            });
        let mut task = task.clone();
        let mut network_sysctls = BTreeMap::new();
        let tasks = group.tasks.values().enumerate();
        let beside = tasks.filter(|(other, it)| it.own_network().map(|_| *other) == owner);
        for container in beside.filter_map(|(_, task)| task.container.as_ref()) {
            let sysctls = container.sysctls.clone().into_iter();
            network_sysctls.extend(sysctls.filter(|(name, _)| name.starts_with("net.")));
        }
        task.container.as_mut()?.sysctls.retain(|name, _| !network_sysctls.contains_key(name));
        Some(Box::new(ContainerLaunch {
            job: job.key(),
            group: placement.group.clone(),
            index: placement.index,
            is_batch: job.kind == orch_core::spec::JobKind::Batch,
            task,
            network,
            network_sysctls,
            published: published.collect(),
            routes: None,
            overlay: None,
            grants: placement.devices.iter().filter(|it| it.task == position).cloned().collect(),
        }))
    }

    /// The texts that may name variables, the registry's password among them.
    pub fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let of_container = self.task.container.iter_mut().flat_map(|it| it.texts_mut());
        let addresses = self.published.iter_mut().map(|port| &mut port.address);
        of_container
            .chain(self.network.texts_mut())
            .chain(addresses)
            .chain(self.network_sysctls.values_mut())
    }
}

/// A port of the host that leads into a container's network.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Published {
    /// Empty for all of the host's.
    pub address: String,
    pub on_host: u16,
    pub inside: u16,
}

impl Published {
    /// The attribute of a host that names networks: a port that names none stays off them.
    pub const USUAL_ADDRESS: &str = "host.published_address";

    /// A host that has lost a network keeps its ports to itself. Checks come from there too.
    fn addresses(network: Option<&Name>) -> Vec<String> {
        let on =
            |network: &str, or: &str| format!("${{attr.{}:-{or}}}", network_attribute(network));
        match network.map(Name::as_str) {
            None => vec![
                format!("${{attr.{}:-}}", Self::USUAL_ADDRESS),
                Ipv4Addr::LOCALHOST.to_string(),
            ],
            Some(DEFAULT_NETWORK) => vec![on(DEFAULT_NETWORK, ""), Ipv4Addr::LOCALHOST.to_string()],
            Some(named) => vec![on(named, "127.0.0.1")],
        }
    }
}

/// An instance's place on its overlay network.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Membership {
    pub own: Member,
    pub others: Vec<Member>,
    /// Those that the agent's checks call.
    pub checked_ports: Vec<u16>,
}

/// A port of an instance on another host, and where that host publishes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub from: SocketAddrV4,
    pub to: SocketAddrV4,
}

impl Route {
    /// Set aside by RFC 2544, so no real host has one of these. No packet leaves with one.
    pub const STAND_INS: (Ipv4Addr, u8) = (Ipv4Addr::new(198, 18, 0, 0), 15);

    /// The address that stands for the peer with this number.
    pub fn stand_in(number: u32) -> Ipv4Addr {
        // The range's first address is not a host's.
        Ipv4Addr::from_bits(Self::STAND_INS.0.to_bits() + 1 + number)
    }
}
