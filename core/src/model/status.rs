//! How jobs, attempts and hosts are doing, in the words that users see.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    FormatVersion, Load, Name, Resources, Timestamp, is_default,
    model::{gpu, stored::stored_bytes, string_enum::worded_enum},
    spec::Taint,
};

worded_enum! {
    pub enum JobPhase {
        Pending = "pending",
        Running = "running",
        Restarting = "restarting",
        Suspending = "suspending",
        Suspended = "suspended",
        Completing = "completing",
        Completed = "completed",
        Stopping = "stopping",
        Stopped = "stopped",
        Failed = "failed",
    }
}

impl JobPhase {
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Completed | Self::Stopped | Self::Failed)
    }

    /// Whether the job wants its instances to run.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Pending | Self::Running)
    }
}

worded_enum! {
    /// The state of an attempt, and of each task in it.
    #[derive(Default)]
    pub enum InstanceState {
        /// Not placed, or placed and not yet taken up by its host.
        #[default]
        Pending = "pending",
        /// Claimed by its host. Some task is yet to start, or waits to be restarted.
        Starting = "starting",
        Running = "running",
        Succeeded = "succeeded",
        Failed = "failed",
        Stopped = "stopped",
        /// What became of it cannot be known.
        Lost = "lost",
        /// Handed back by its host before anything ran.
        Returned = "returned",
    }
}

impl InstanceState {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Pending | Self::Starting | Self::Running)
    }
}

worded_enum! {
    /// Why an attempt ended, where its state and exit code do not tell.
    pub enum EndReason {
        StartFailed = "start_failed",
        SupervisorDied = "supervisor_died",
        /// The host restarted, or its agent lost its folder.
        HostRestarted = "host_restarted",
        HostLost = "host_lost",
        /// The kernel killed it for want of memory. `message` has its limit and its peak.
        OutOfMemory = "out_of_memory",
        /// It ran past its group's `time_limit`.
        TimedOut = "timed_out",
    }
}

worded_enum! {
    pub enum EvictionReason {
        /// The job as a whole stops or restarts.
        JobEnding = "job_ending",
        /// A new version of the job needs other tasks.
        Updated = "updated",
        ScaledDown = "scaled_down",
        /// The host no longer has the room that it promised.
        HostShrank = "host_shrank",
        /// A rule of its job, or a taint, no longer lets it stay.
        Disqualified = "disqualified",
        /// A job that replaces its own has arrived on the host.
        Replaced = "replaced",
        /// For a job of higher priority in its queue.
        Preempted = "preempted",
        /// For a queue that has less than its share.
        Reclaimed = "reclaimed",
        /// Too few of its gang are left.
        GangBroken = "gang_broken",
        /// It did not reach `running` in time.
        LaunchDeadline = "launch_deadline",
        /// Its group or instance is restarted, by a policy or a command.
        Restarted = "restarted",
        Drained = "drained",
        Rebalanced = "rebalanced",
    }
}

impl EvictionReason {
    /// Whether work that is still wanted has to give way, and so may ask for a warning.
    pub fn interrupts(self) -> bool {
        use EvictionReason::*;
        !matches!(self, JobEnding | Updated | ScaledDown | LaunchDeadline | Restarted)
    }
}

worded_enum! {
    pub enum HostState {
        Ready = "ready",
        /// It keeps what it runs, and takes nothing new.
        Cordoned = "cordoned",
        /// Cordoned, and its work is leaving.
        Draining = "draining",
        Lost = "lost",
    }
}

/// All that an agent says about an attempt. Each report replaces the last.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AttemptStatus {
    pub state: InstanceState,
    /// Once it has ended: that of the task that decided the outcome. 128 + N after signal N.
    #[serde(skip_serializing_if = "is_default")]
    pub exit_code: Option<i32>,
    #[serde(skip_serializing_if = "is_default")]
    pub reason: Option<EndReason>,
    /// For people: why it ended, or why it waits to restart.
    #[serde(skip_serializing_if = "is_default")]
    pub message: Option<String>,
    /// Its group has checks that have yet to pass, or that fail. `message` says which.
    #[serde(skip_serializing_if = "is_default")]
    pub unhealthy: bool,
    /// It has to restart for changed files, or has done so and is yet to prove healthy. The number
    /// tells one such restart from the next.
    #[serde(skip_serializing_if = "is_default")]
    pub renewal: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub preflight: Option<Box<Preflight>>,
    /// Why it was returned.
    #[serde(skip_serializing_if = "is_default")]
    pub obstacle: Option<Obstacle>,
    /// In the order of the group's tasks. Empty until the attempt is claimed.
    #[serde(skip_serializing_if = "is_default")]
    pub tasks: Vec<TaskStatus>,
}

/// A host's try of all that an attempt's replacement needs before it can start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Preflight {
    pub version: u32,
    pub result: PreflightResult,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PreflightResult {
    Waiting(String),
    /// The host tries again from time to time.
    Failed(String),
    Passed,
}

impl PreflightResult {
    pub fn problem(&self) -> Option<&str> {
        match self {
            Self::Waiting(why) | Self::Failed(why) => Some(why),
            Self::Passed => None,
        }
    }
}

impl AttemptStatus {
    /// A task has exited, and waits to be restarted in place.
    pub fn is_backing_off(&self) -> bool {
        self.tasks.iter().any(|it| it.state == InstanceState::Starting && it.exit_code.is_some())
    }

    pub fn is_healthy(&self) -> bool {
        self.state == InstanceState::Running && !self.unhealthy
    }

    /// Without the measures that a log of this format cannot hold.
    pub fn in_format(mut self, format: FormatVersion) -> Self {
        for task in self.tasks.iter_mut().filter(|_| format < FormatVersion::SECOND) {
            (task.started_at, task.ended_at) = (None, None);
            (task.cpu_time_ms, task.peak_memory_bytes) = (None, None);
        }
        self
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TaskStatus {
    pub state: InstanceState,
    /// While it runs.
    #[serde(skip_serializing_if = "is_default")]
    pub pid: Option<u32>,
    /// Of its last run that ended.
    #[serde(skip_serializing_if = "is_default")]
    pub exit_code: Option<i32>,
    #[serde(skip_serializing_if = "is_default")]
    pub restarts: u32,
    /// If systemd runs it.
    #[serde(skip_serializing_if = "is_default")]
    pub unit: Option<crate::spec::UnitState>,
    /// Of its latest run, by its host's clock.
    #[serde(skip_serializing_if = "is_default")]
    pub started_at: Option<Timestamp>,
    /// Of its last run that ended, by its host's clock.
    #[serde(skip_serializing_if = "is_default")]
    pub ended_at: Option<Timestamp>,
    /// The sum for its runs that have ended.
    #[serde(skip_serializing_if = "is_default")]
    pub cpu_time_ms: Option<u64>,
    /// The highest of its runs that have ended.
    #[serde(skip_serializing_if = "is_default")]
    pub peak_memory_bytes: Option<u64>,
}

/// Something in the way that only a host's agent can see. It stands, for every job that it
/// concerns, until the agent reports that it has cleared.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Obstacle {
    PortInUse(u16),
    NoDynamicPorts,
    DiskFull,
}

impl Obstacle {
    pub const KINDS: &[&str] = &["port_in_use", "no_dynamic_ports", "disk_full"];

    pub fn kind(&self) -> &'static str {
        Self::KINDS[match self {
            Self::PortInUse(_) => 0,
            Self::NoDynamicPorts => 1,
            Self::DiskFull => 2,
        }]
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PortInUse(port) => write!(f, "port {port} is in use outside orch"),
            Self::NoDynamicPorts => f.write_str("no dynamic port is free"),
            Self::DiskFull => f.write_str("the disk is full"),
        }
    }
}

/// What an agent says of its host when it joins.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HostInfo {
    pub capacity: Resources,
    /// Found by the agent: `os.name`, `cpu.arch` and so on.
    pub attributes: BTreeMap<String, String>,
    /// Given by the operator.
    #[serde(skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    /// The newest format that the agent understands.
    #[serde(skip_serializing_if = "is_default")]
    pub understands: FormatVersion,
    #[serde(skip_serializing_if = "is_default")]
    pub taints: BTreeSet<Taint>,
    /// IDs by kind.
    #[serde(skip_serializing_if = "is_default")]
    pub devices: BTreeMap<Name, BTreeSet<Name>>,
}

impl HostInfo {
    /// The attribute of a host on which an unprivileged process would have its agent's rights.
    pub const CANNOT_CONFINE: &str = "agent.cannot_confine";

    pub fn stored_bytes(&self) -> usize {
        stored_bytes(self)
    }

    /// Its capacity, with its devices.
    pub fn size(&self) -> Load {
        let mut size = Load::from(self.capacity);
        for (kind, ids) in &self.devices {
            // One that is offered under both of a GPU's names is one device.
            let known = self
                .devices
                .get(gpu::counted_as(kind))
                .filter(|_| kind.as_str() == gpu::KUBERNETES_KIND);
            let count = known.map_or(ids.len(), |known| ids.difference(known).count());
            size.add_devices(kind, count as u64 * u64::from(gpu::WHOLE));
        }
        size
    }

    /// The IDs of the devices that a task gets which asks for this kind.
    pub fn devices_of<'a>(&'a self, kind: &str) -> impl Iterator<Item = &'a Name> + use<'a> {
        let is_gpu = gpu::is_gpu(kind);
        let own = self.devices.get(if is_gpu { "gpu" } else { kind });
        let others =
            self.devices.get(gpu::KUBERNETES_KIND).filter(|_| is_gpu).into_iter().flatten();
        let others = others.filter(move |id| own.is_none_or(|own| !own.contains(*id)));
        own.into_iter().flatten().chain(others)
    }
}

/// Labels and taints given to a host through the API. They add to its agent's own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HostMarks {
    pub labels: BTreeMap<String, String>,
    pub taints: BTreeSet<Taint>,
}

/// One device, or a share of one, given to one task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeviceGrant {
    /// The task's position in its group.
    pub task: u32,
    pub kind: Name,
    pub id: Name,
    /// Thousandths of the device. Absent for the whole of it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub share_millis: Option<u32>,
}

impl DeviceGrant {
    pub fn whole(task: u32, kind: Name, id: Name) -> Self {
        DeviceGrant { task, kind, id, share_millis: None }
    }

    pub fn millis(&self) -> u32 {
        self.share_millis.unwrap_or(gpu::WHOLE)
    }

    pub fn is_gpu(&self) -> bool {
        gpu::is_gpu(&self.kind)
    }
}

/// Port numbers by label.
pub type Ports = BTreeMap<Name, u16>;

impl HostMarks {
    pub fn stored_bytes(&self) -> usize {
        stored_bytes(self)
    }
}
