//! A job as orch stores it. Every file format is read into these types, with that format's defaults
//! already filled in: a `#[serde(default)]` here is part of the log's format and never changes.

mod artifact;
mod calendar;
mod changes;
mod checks;
mod container;
pub mod credentials;
mod cycles;
mod engine;
mod files;
mod formats;
mod gpu;
mod identity;
mod items;
mod lifecycle;
mod matcher;
mod mount;
pub mod nomad_host;
mod order;
mod periodic;
mod ports;
mod process;
mod readable_secrets;
mod rules;
mod scaling;
mod services;
mod shell;
mod stages;
mod storage;
mod unit;
mod validate;
pub mod variables;
mod versions;

use std::collections::BTreeMap;

pub use artifact::*;
pub use calendar::Calendar;
pub use changes::Retry;
pub use checks::*;
pub use container::*;
pub use cycles::{NAMED_JOBS, circle_problem, cycle_through, submission_order};
pub use engine::*;
pub use files::*;
pub use gpu::GpuRequest;
pub use identity::{Identity, Vault};
pub use items::*;
pub use lifecycle::*;
pub use matcher::Matcher;
pub use mount::*;
pub use order::*;
pub use periodic::*;
pub use ports::{DEFAULT_NETWORK, network_attribute};
pub use process::{Limits, Redirects};
pub use readable_secrets::ReadableSecrets;
pub use rules::*;
pub use scaling::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use services::Service;
pub use shell::shell_script;
pub use storage::*;
pub use unit::{Unit, UnitState};
pub use validate::SpecProblem;

use crate::{
    Hash, JobKey, Load, Millis, Name, Resources, is_default,
    model::{
        gpu::{WHOLE, is_gpu},
        limits::{MAX_DECISION_BYTES, MAX_NAME_BYTES},
        string_enum::worded_enum,
    },
};

/// A job in its stored form: the `spec` of a `job_submitted` event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobSpec {
    pub namespace: Name,
    pub name: Name,
    pub kind: JobKind,
    /// For finding it. Nothing that runs depends on them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub scheduling: Scheduling,
    #[serde(default, skip_serializing_if = "is_default")]
    pub life: JobLife,
    pub groups: BTreeMap<Name, GroupSpec>,
    /// Its tasks never run as root. A server sets this on what a deploy token submits.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unprivileged: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub schedule: Option<Box<Schedule>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub parameters: Option<Box<Parameters>>,
    /// Set by the leader on the children of a template.
    #[serde(default, skip_serializing_if = "is_default")]
    pub origin: Option<Box<Origin>>,
    /// The job as a client of another API sent it, encrypted by a server, for that client to read
    /// back. Nothing that runs depends on it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: Option<crate::Blob>,
}

worded_enum! {
    pub enum JobKind {
        /// Runs until it is stopped.
        Service = "service",
        /// Runs to its end.
        Batch = "batch",
        /// A service with one instance on every matching host.
        System = "system",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GroupSpec {
    /// Always 1 in a system job, where it is for each host.
    pub count: u32,
    /// How many of the job's gang must come from this group.
    #[serde(default, skip_serializing_if = "is_default")]
    pub min_available: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rules: HostRules,
    #[serde(default, skip_serializing_if = "is_default")]
    pub life: GroupLife,
    pub tasks: BTreeMap<Name, TaskSpec>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ports: BTreeMap<Name, Port>,
    /// By label, the host's network that a port is on. Any other port is on all its addresses.
    #[serde(default, skip_serializing_if = "is_default")]
    pub port_networks: BTreeMap<Name, Name>,
    /// It reserves what its largest stage needs, and not the sum of its tasks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reserves_peak: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub network: Network,
    #[serde(default, skip_serializing_if = "is_default")]
    pub restart: RestartPolicy,
    #[serde(default, skip_serializing_if = "is_default")]
    pub when_cut_off: WhenCutOff,
    #[serde(default, skip_serializing_if = "is_default")]
    pub volumes: BTreeMap<Name, Volume>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sticky_disk: StickyDisk,
    #[serde(default, skip_serializing_if = "is_default")]
    pub checks: Vec<Check>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub services: Vec<Service>,
    /// An attempt that has run this long, restarts included, is stopped and fails.
    #[serde(default, skip_serializing_if = "is_default")]
    pub time_limit_ms: Option<Millis>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub warning: Option<Warning>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub items: Option<Box<Items>>,
    /// Between an eviction and the stop signal.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shutdown_delay_ms: Millis,
    #[serde(default, skip_serializing_if = "is_default")]
    pub poststop_timeout_ms: Option<Millis>,
    /// Its instances are placed, and their tasks are not started.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hold: bool,
    /// An attempt that has not run by then is placed again. None for the leader's default, and 0
    /// for no deadline.
    #[serde(default, skip_serializing_if = "is_default")]
    pub launch_deadline_ms: Option<Millis>,
}

worded_enum! {
    /// What becomes of an instance whose host cannot reach a leader.
    #[derive(Default)]
    pub enum WhenCutOff {
        /// It runs on, beside its replacement, until the host is back.
        #[default]
        KeepRunning = "keep_running",
        /// It is stopped before it can be replaced, so at most one copy runs.
        Stop = "stop",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Port {
    Dynamic,
    Static(u16),
}

/// How the agent restarts a task in place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RestartPolicy {
    /// Restarts allowed for each task, unless `unlimited`.
    pub attempts: u32,
    pub unlimited: bool,
    /// The first wait. It doubles with each restart in a row.
    pub delay_ms: Millis,
    pub max_delay_ms: Millis,
    /// `attempts` are counted anew after this long. 0 for never.
    #[serde(skip_serializing_if = "is_default")]
    pub interval_ms: Millis,
    #[serde(skip_serializing_if = "is_default")]
    pub mode: RestartMode,
    /// See [`GroupSpec::restart_on`].
    #[serde(skip_serializing_if = "is_default")]
    pub on: Option<RestartOn>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TaskSpec {
    /// The program and its arguments. No shell is involved.
    pub command: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub container: Option<Box<Container>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, String>,
    pub resources: Resources,
    /// How many of each kind it gets for itself.
    #[serde(default, skip_serializing_if = "is_default")]
    pub devices: BTreeMap<Name, u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub gpu: GpuRequest,
    /// Runs where the task does, before its stop signal, for at most the kill timeout.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pre_stop: Vec<String>,
    pub stop_signal: Signal,
    /// Between the stop signal and the kill.
    pub kill_timeout_ms: Millis,
    pub output: OutputLimits,
    #[serde(default, skip_serializing_if = "is_default")]
    pub redirects: Redirects,
    /// Where in its folder a dispatch's payload goes, if not to `payload`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub payload_file: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub limits: Limits,
    /// `USER` or `USER:GROUP`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub user: Option<String>,
    /// Where it starts, if not in its folder.
    #[serde(default, skip_serializing_if = "is_default")]
    pub workdir: Option<String>,
    /// In PID, IPC and mount namespaces of its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub isolated: bool,
    /// With a `command` too, that runs in its place on a host without systemd.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unit: Option<Unit>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: TaskFiles,
    #[serde(default, skip_serializing_if = "is_default")]
    pub role: TaskRole,
    /// In place of its group's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restart: Option<RestartPolicy>,
}

worded_enum! {
    pub enum Signal {
        Hup = "SIGHUP",
        Int = "SIGINT",
        Quit = "SIGQUIT",
        Kill = "SIGKILL",
        Usr1 = "SIGUSR1",
        Usr2 = "SIGUSR2",
        Term = "SIGTERM",
        Winch = "SIGWINCH",
    }
}

/// Rotation of standard output and of standard error, each on its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OutputLimits {
    pub max_file_bytes: u64,
    /// Including the file being written.
    pub max_files: u32,
}

impl JobSpec {
    /// A job of one group with one task, both named after the job, with the native defaults.
    pub fn of_one_task(name: Name, kind: JobKind, command: Vec<String>) -> Self {
        let group = GroupSpec {
            count: 1,
            tasks: [(name.clone(), TaskSpec::native(command))].into(),
            restart: RestartPolicy::native(kind),
            ..GroupSpec::default()
        };
        JobSpec {
            namespace: Name::DEFAULT,
            name: name.clone(),
            kind,
            labels: BTreeMap::new(),
            scheduling: Scheduling::default(),
            life: JobLife::default(),
            groups: [(name, group)].into(),
            unprivileged: false,
            schedule: None,
            parameters: None,
            origin: None,
            source: None,
        }
    }

    pub fn key(&self) -> JobKey {
        JobKey { namespace: self.namespace.clone(), name: self.name.clone() }
    }

    pub fn hash(&self) -> Hash {
        Hash::of(&self.encode())
    }

    pub fn tasks(&self) -> impl Iterator<Item = &TaskSpec> {
        self.groups.values().flat_map(|group| group.tasks.values())
    }

    /// Whether it has one instance on each host, whose index is that host's ordinal.
    pub fn is_per_host(&self) -> bool {
        self.kind == JobKind::System || self.scheduling.every_host
    }

    /// The groups' counts together.
    pub fn instances(&self) -> u64 {
        self.groups.values().map(|group| u64::from(group.count)).sum()
    }

    /// How many instances are placed together or not at all.
    pub fn gang_size(&self) -> u32 {
        let of_groups =
            self.groups.values().fold(0, |sum: u32, group| sum.saturating_add(group.min_available));
        self.scheduling.min_available.max(of_groups)
    }

    /// How many placements are sure to fit in one record, as an offer or as its award.
    pub fn largest_wave(&self) -> usize {
        const FIELD_BYTES: usize = 224;
        let group_bytes = self.groups.iter().map(|(name, group)| {
            let ports: usize = group.ports.keys().map(|label| label.len() + 8).sum();
            let of_task = |task: &TaskSpec| {
                let each = 24 + 2 * MAX_NAME_BYTES + task.gpu.share_millis.map_or(0, |_| 16);
                task.devices.values().map(|count| *count as usize * each).sum::<usize>()
            };
            name.len() + ports + group.tasks.values().map(of_task).sum::<usize>()
        });
        let names = self.namespace.len() + self.name.len() + MAX_NAME_BYTES;
        MAX_DECISION_BYTES * 9 / 10 / (FIELD_BYTES + names + group_bytes.max().unwrap_or(0))
    }

    fn encode(&self) -> Vec<u8> {
        rmp_serde::to_vec_named(self).expect("a spec always encodes")
    }
}

impl GroupSpec {
    /// What one instance needs.
    pub fn resources(&self) -> Resources {
        if self.reserves_peak { self.peak_resources() } else { self.summed_resources() }
    }

    /// The same, with its devices. A share that goes by memory counts as the least that it can be.
    pub fn load(&self) -> Load {
        let mut load = Load::from(self.resources());
        for task in self.tasks.values() {
            for (kind, count) in &task.devices {
                let each = if is_gpu(kind) { task.gpu.least_millis() } else { WHOLE };
                load.add_devices(kind, u64::from(*count) * u64::from(each));
            }
        }
        load
    }

    /// Whether an attempt of one would run just as an attempt of the other.
    pub fn runs_like(&self, other: &GroupSpec) -> bool {
        let rules = other.rules.clone();
        *other
            == GroupSpec {
                count: other.count,
                min_available: other.min_available,
                launch_deadline_ms: other.launch_deadline_ms,
                reserves_peak: other.reserves_peak,
                rules,
                life: other.life.clone(),
                services: other.services.clone(),
                ..self.clone()
            }
    }

    pub fn static_ports(&self) -> impl Iterator<Item = u16> + '_ {
        self.ports.values().filter_map(|port| match port {
            Port::Static(number) => Some(*number),
            Port::Dynamic => None,
        })
    }

    pub fn dynamic_ports(&self) -> usize {
        self.ports.values().filter(|port| **port == Port::Dynamic).count()
    }
}

impl RestartPolicy {
    /// The native default: a service always comes back, and batch work is not retried.
    pub fn native(kind: JobKind) -> Self {
        RestartPolicy {
            attempts: 0,
            unlimited: kind != JobKind::Batch,
            delay_ms: Millis(500),
            max_delay_ms: Millis::seconds(30),
            ..RestartPolicy::default()
        }
    }
}

impl TaskSpec {
    /// A task with the native defaults.
    pub fn native(command: Vec<String>) -> Self {
        TaskSpec {
            command,
            container: None,
            env: BTreeMap::new(),
            resources: Resources { cpu_millis: 100, memory_bytes: 128 << 20, disk_bytes: 0 },
            devices: BTreeMap::new(),
            gpu: GpuRequest::default(),
            pre_stop: Vec::new(),
            stop_signal: Signal::Term,
            kill_timeout_ms: Millis::seconds(5),
            output: OutputLimits { max_file_bytes: 10 << 20, max_files: 10 },
            redirects: Redirects::default(),
            limits: Limits::default(),
            user: None,
            workdir: None,
            isolated: false,
            unit: None,
            files: TaskFiles::default(),
            role: TaskRole::default(),
            payload_file: None,
            restart: None,
        }
    }
}
