//! The state as users see it. A server builds these from the live state, and `replay` from its own.

use orch_core::MoveStage;
use std::collections::BTreeMap;

use orch_core::{
    AttemptId, EndReason, Hash, HostState, InstanceState, JobKey, JobPhase, Name, Ports, Resources,
    RolloutState, Seq, Timestamp,
    spec::JobKind,
    state::{Attempt, Host, Job, Trouble},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    /// The last event.
    pub seq: Option<Seq>,
    /// Of that event.
    pub time: Timestamp,
    /// The oldest event that is kept.
    pub first_seq: Seq,
    pub role: Role,
    /// The server that was last elected.
    #[serde(default)]
    pub leader: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<Hash>,
    /// Why the server cannot write, while it cannot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// The leader's controllers that have failed. The others go on, and these are tried again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub paused: Vec<PausedController>,
    /// What the server's last check of its stored log found, each with the way back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub damage: Vec<String>,
    /// What is lost of the history that it keeps.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<orch_core::Gap>,
    #[serde(default)]
    pub clocks: super::Clocks,
    /// As they are now, also in an answer about the past.
    #[serde(default)]
    pub servers: Vec<ServerSummary>,
    pub jobs: Vec<JobSummary>,
    pub hosts: Vec<HostSummary>,
    /// On all pages.
    pub total_jobs: usize,
    pub total_hosts: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ServerSummary {
    pub name: Name,
    /// None if the server that answers does not hear it.
    pub role: Option<Role>,
    /// Its release, if it has told.
    pub version: Option<String>,
    /// The newest format of the log that it understands.
    pub format: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Leader,
    Follower,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct JobSummary {
    pub namespace: Name,
    pub name: Name,
    pub kind: JobKind,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// It has a schedule or parameters, and no instances.
    #[serde(default)]
    pub is_template: bool,
    #[serde(default = "super::default_queue")]
    pub queue: Name,
    #[serde(default = "super::default_priority")]
    pub priority: u8,
    pub phase: JobPhase,
    pub version: u32,
    /// The event that began its present run: a version that alters its results or asks for fewer,
    /// a submission that runs it again, or a restart that was ordered.
    #[serde(default)]
    pub run_seq: Seq,
    /// When it entered the phase.
    pub since: Timestamp,
    /// Why it failed, why some of it waits, or else the latest trouble of an instance.
    pub message: Option<String>,
    /// Some of it cannot be placed.
    #[serde(default)]
    pub blocked: bool,
    /// The last event about one of its attempts, or else its first submission.
    #[serde(default)]
    pub changed_seq: Seq,
    pub counts: Counts,
    /// Restarts by policy so far.
    #[serde(default)]
    pub retries: u32,
    /// None unless this version had instances to replace.
    #[serde(default)]
    pub rollout: Option<RolloutSummary>,
    /// Of a template, in a list of jobs and in its own status.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runs: Option<super::RunCounts>,
}

/// A job's instances.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Counts {
    /// For a system job, those placed.
    pub wanted: u64,
    pub running: u32,
    /// Those that run, pass their checks and have not been told to stop.
    #[serde(default)]
    pub healthy: u32,
    pub succeeded: u32,
    pub failed: u32,
}

/// An instance and its latest attempt, if it has had one.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Instance {
    pub group: Name,
    pub index: u32,
    /// Its `ORCH_ITEM`, in a sweep.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub item: Option<String>,
    pub host: Option<Name>,
    pub state: InstanceState,
    pub exit_code: Option<i32>,
    /// Whether its checks pass. None unless it runs and has checks.
    #[serde(default)]
    pub healthy: Option<bool>,
    pub attempt: Option<AttemptId>,
    /// The version of the job that the attempt was placed from.
    pub version: Option<u32>,
    /// The job's current version would run something else, or does not allow its host.
    #[serde(default)]
    pub outdated: bool,
    /// It is to be replaced, for a restart or because it no longer meets its rules.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replacing: bool,
    /// It has been told to stop.
    pub evicted: bool,
    /// The last event about the attempt.
    #[serde(default)]
    pub changed_seq: Option<Seq>,
    pub reason: Option<EndReason>,
    pub message: Option<String>,
    pub ports: Ports,
    pub tasks: Vec<Task>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Task {
    pub name: Name,
    pub state: InstanceState,
    pub pid: Option<u32>,
    pub exit_code: Option<i32>,
    pub restarts: u32,
    /// Of its latest run, by its host's clock.
    #[serde(default)]
    pub started_at: Option<Timestamp>,
    /// Of its last run that ended, by its host's clock.
    #[serde(default)]
    pub ended_at: Option<Timestamp>,
    /// The sum for its runs that have ended.
    #[serde(default)]
    pub cpu_time_ms: Option<u64>,
    /// The highest of its runs that have ended.
    #[serde(default)]
    pub peak_memory_bytes: Option<u64>,
    /// If systemd runs it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unit: Option<orch_core::spec::UnitState>,
    /// If it was asked for, the task runs, and its host answered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<orch_core::protocol::query::TaskUsage>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HostSummary {
    pub name: Name,
    pub state: HostState,
    pub since: Timestamp,
    pub capacity: Resources,
    pub used: Resources,
    pub instances: usize,
    /// While it drains.
    #[serde(default)]
    pub drain_deadline: Option<Timestamp>,
    pub obstacles: Vec<String>,
    pub attributes: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
    /// Each as `key=value:Effect`.
    #[serde(default)]
    pub taints: Vec<String>,
    /// By kind.
    #[serde(default)]
    pub devices: BTreeMap<Name, Devices>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Devices {
    pub ids: Vec<Name>,
    /// How many of them tasks have, whole or in part.
    pub used: usize,
    /// By ID, the thousandths that are taken of those that are shared.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub share_millis: BTreeMap<Name, u32>,
}

impl JobSummary {
    pub fn key(&self) -> JobKey {
        JobKey { namespace: self.namespace.clone(), name: self.name.clone() }
    }

    pub fn with_runs(self, state: &orch_core::State) -> Self {
        let runs = self.is_template.then(|| super::RunCounts::of(state, &self.key())).flatten();
        JobSummary { runs, ..self }
    }

    pub fn of(job: &Job) -> Self {
        let spec = job.spec();
        let wanted = job.wanted();
        let trouble = || {
            let Trouble { group, index, message } = job.trouble.as_deref()?;
            Some(format!("{}/{group}/{index}: {message}", job.key.name))
        };
        JobSummary {
            namespace: job.key.namespace.clone(),
            name: job.key.name.clone(),
            kind: spec.kind,
            labels: spec.labels.clone(),
            is_template: spec.is_template(),
            queue: spec.scheduling.queue.clone(),
            priority: spec.scheduling.priority,
            phase: job.phase,
            version: job.current().number,
            run_seq: job.run_seq(),
            since: job.phase_time,
            message: job.message.as_ref().or(job.blocked.values().next()).cloned().or_else(trouble),
            blocked: !job.blocked.is_empty(),
            changed_seq: job.changed_seq,
            retries: job.life.retries,
            rollout: RolloutSummary::of(job),
            runs: None,
            counts: Counts {
                wanted: if spec.is_template() { 0 } else { wanted },
                running: job.tally.of(InstanceState::Running),
                healthy: job.healthy(),
                // A finished job keeps the attempts that a lower count leaves over.
                succeeded: (job.tally.of(InstanceState::Succeeded) + job.retired_successes())
                    .min(wanted.try_into().unwrap_or(u32::MAX)),
                failed: job.tally.of(InstanceState::Failed),
            },
        }
    }
}

impl Instance {
    pub(super) fn unplaced_state(phase: JobPhase) -> InstanceState {
        if phase.is_finished() { InstanceState::Stopped } else { InstanceState::Pending }
    }

    pub(super) fn unplaced(phase: JobPhase, group: &Name, index: u32) -> Self {
        Instance {
            group: group.clone(),
            index,
            item: None,
            host: None,
            state: Instance::unplaced_state(phase),
            exit_code: None,
            healthy: None,
            attempt: None,
            version: None,
            outdated: false,
            replacing: false,
            evicted: false,
            changed_seq: None,
            reason: None,
            message: None,
            ports: Ports::new(),
            tasks: Vec::new(),
        }
    }

    pub(super) fn retired(group: &Name, index: u32) -> Self {
        Instance {
            state: InstanceState::Succeeded,
            message: Some("it succeeded before the job retired".into()),
            ..Instance::unplaced(JobPhase::Completed, group, index)
        }
    }

    pub(super) fn of(job: &Job, attempt: &Attempt) -> Self {
        let status = &attempt.status;
        let group = job
            .version(attempt.version)
            .and_then(|version| version.spec.groups.get(&attempt.group));
        let names = group.into_iter().flat_map(|group| group.tasks.keys());
        let tasks = names.enumerate().map(|(position, name)| {
            let task = status.tasks.get(position).cloned().unwrap_or_default();
            // An attempt that the leader ended leaves its tasks' last report behind.
            let overtaken = status.state.has_ended() && !task.state.has_ended();
            Task {
                name: name.clone(),
                state: if overtaken { status.state } else { task.state },
                pid: task.pid.filter(|_| !overtaken),
                exit_code: task.exit_code,
                restarts: task.restarts,
                started_at: task.started_at,
                ended_at: task.ended_at,
                cpu_time_ms: task.cpu_time_ms,
                peak_memory_bytes: task.peak_memory_bytes,
                unit: task.unit.clone(),
                usage: None,
            }
        });
        Instance {
            group: attempt.group.clone(),
            index: attempt.index,
            item: None,
            host: Some(attempt.host.clone()),
            state: status.state,
            exit_code: status.exit_code,
            healthy: group
                .filter(|group| !group.checks.is_empty() && status.state == InstanceState::Running)
                .map(|_| !status.unhealthy),
            attempt: Some(attempt.id),
            version: Some(attempt.version),
            outdated: job.is_outdated(attempt),
            replacing: attempt.is_staying()
                && matches!(
                    attempt.moving,
                    Some(
                        MoveStage::RestartRequested | MoveStage::Restarting | MoveStage::Relocating
                    )
                ),
            evicted: attempt.eviction.is_some(),
            changed_seq: Some(attempt.updated_seq),
            reason: status.reason,
            message: status.message.clone(),
            ports: attempt.ports.clone(),
            tasks: tasks.collect(),
        }
    }
}

impl HostSummary {
    pub fn of(host: &Host) -> Self {
        let devices = |(kind, ids): (&Name, &std::collections::BTreeSet<Name>)| {
            let taken = ids.iter().map(|id| (id, host.promised_of(kind, id))).filter(|it| it.1 > 0);
            let shared = taken.clone().filter(|it| it.1 < orch_core::model::gpu::WHOLE);
            let share_millis = shared.map(|(id, millis)| (id.clone(), millis)).collect();
            (
                kind.clone(),
                Devices { ids: ids.iter().cloned().collect(), used: taken.count(), share_millis },
            )
        };
        HostSummary {
            name: host.name.clone(),
            state: host.state,
            since: host.state_time,
            capacity: host.info.capacity,
            used: host.used,
            instances: host.live_attempts(),
            drain_deadline: host.drain.map(|drain| drain.deadline),
            obstacles: host.obstacles.iter().map(ToString::to_string).collect(),
            attributes: host.info.attributes.clone(),
            labels: host.info.labels.clone().into_iter().chain(host.marks.labels.clone()).collect(),
            taints: host.taints().map(ToString::to_string).collect(),
            devices: host.info.devices.iter().map(devices).collect(),
        }
    }
}

/// The rollout of a job's current version.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RolloutSummary {
    pub state: RolloutState,
    /// The event that brought that state.
    pub seq: Seq,
    pub since: Timestamp,
    pub canaries: u32,
    /// It begins once these jobs are ready.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub awaits: Vec<Name>,
    /// The version whose failure it undoes.
    pub reverts: Option<u32>,
    /// Why it failed, or why the version that it reverts did.
    pub message: Option<String>,
}

impl RolloutSummary {
    fn of(job: &Job) -> Option<Self> {
        let (rollout, record) = job.rollout().zip(job.life.rollout.as_ref())?;
        Some(RolloutSummary {
            state: rollout.state,
            seq: record.seq,
            since: record.time,
            canaries: rollout.canaries.values().sum(),
            awaits: rollout.awaits.clone(),
            reverts: rollout.reverts,
            message: rollout.message.clone(),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PausedController {
    pub name: String,
    pub problem: String,
}
