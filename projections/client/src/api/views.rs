//! The state as users see it. A server builds these from the live state, and `replay` from its own.

use std::collections::BTreeMap;

use orch_core::{
    AttemptId, EndReason, Hash, HostState, InstanceState, JobKey, JobPhase, Name, Ports, Resources,
    Seq, State, Timestamp,
    spec::JobKind,
    state::{Attempt, Host, Job},
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    /// The last event.
    pub seq: Option<Seq>,
    pub role: Role,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<Hash>,
    /// Why the server cannot write, while it cannot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    pub jobs: Vec<JobSummary>,
    pub hosts: Vec<HostSummary>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Leader,
    Follower,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobSummary {
    pub namespace: Name,
    pub name: Name,
    pub kind: JobKind,
    pub phase: JobPhase,
    pub version: u32,
    /// When it entered the phase.
    pub since: Timestamp,
    /// Why it failed, or why some of it waits.
    pub message: Option<String>,
    pub counts: Counts,
}

/// A job's instances.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// For a system job, those placed.
    pub wanted: u64,
    pub running: u32,
    pub succeeded: u32,
    pub failed: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobDetail {
    #[serde(flatten)]
    pub summary: JobSummary,
    pub spec_hash: Hash,
    pub instances: Vec<Instance>,
}

/// An instance and its latest attempt, if it has had one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Instance {
    pub group: Name,
    pub index: u32,
    pub host: Option<Name>,
    pub state: InstanceState,
    pub exit_code: Option<i32>,
    pub attempt: Option<AttemptId>,
    /// The version of the job that the attempt was placed from.
    pub version: Option<u32>,
    /// It has been told to stop.
    pub evicted: bool,
    pub reason: Option<EndReason>,
    pub message: Option<String>,
    pub ports: Ports,
    pub tasks: Vec<Task>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    pub name: Name,
    pub state: InstanceState,
    pub pid: Option<u32>,
    pub exit_code: Option<i32>,
    pub restarts: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostSummary {
    pub name: Name,
    pub state: HostState,
    pub since: Timestamp,
    pub capacity: Resources,
    pub used: Resources,
    pub instances: usize,
    pub obstacles: Vec<String>,
    pub attributes: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
}

impl JobSummary {
    pub fn key(&self) -> JobKey {
        JobKey { namespace: self.namespace.clone(), name: self.name.clone() }
    }

    pub fn of(job: &Job) -> Self {
        let spec = job.spec();
        let wanted =
            if spec.kind == JobKind::System { job.tally.live().into() } else { spec.instances() };
        JobSummary {
            namespace: job.key.namespace.clone(),
            name: job.key.name.clone(),
            kind: spec.kind,
            phase: job.phase,
            version: job.current().number,
            since: job.phase_time,
            message: job.message.as_ref().or(job.blocked.values().next()).cloned(),
            counts: Counts {
                wanted,
                running: job.tally.of(InstanceState::Running),
                succeeded: job.tally.of(InstanceState::Succeeded),
                failed: job.tally.of(InstanceState::Failed),
            },
        }
    }
}

impl JobDetail {
    pub fn of(state: &State, job: &Job) -> Self {
        let mut instances = BTreeMap::new();
        for (name, group) in job.spec().groups.iter().filter(|_| job.spec().kind != JobKind::System)
        {
            instances.extend((0..group.count).map(|index| ((name, index), None)));
        }
        for attempt in state.attempts_of_job(job) {
            let key = (&attempt.group, attempt.index);
            // What an update has removed is shown only until it has ended.
            if attempt.is_live()
                || job.spec().kind == JobKind::System
                || instances.contains_key(&key)
            {
                instances.insert(key, Some(attempt));
            }
        }
        let instances = instances.into_iter().map(|((group, index), attempt)| match attempt {
            Some(attempt) => Instance::of(job, attempt),
            None => Instance::unplaced(job, group, index),
        });
        JobDetail {
            summary: JobSummary::of(job),
            spec_hash: job.current().spec_hash,
            instances: instances.collect(),
        }
    }
}

impl Instance {
    fn unplaced(job: &Job, group: &Name, index: u32) -> Self {
        Instance {
            group: group.clone(),
            index,
            host: None,
            state: if job.phase.is_finished() {
                InstanceState::Stopped
            } else {
                InstanceState::Pending
            },
            exit_code: None,
            attempt: None,
            version: None,
            evicted: false,
            reason: None,
            message: job.blocked.get(group).cloned(),
            ports: Ports::new(),
            tasks: Vec::new(),
        }
    }

    fn of(job: &Job, attempt: &Attempt) -> Self {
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
            }
        });
        Instance {
            group: attempt.group.clone(),
            index: attempt.index,
            host: Some(attempt.host.clone()),
            state: status.state,
            exit_code: status.exit_code,
            attempt: Some(attempt.id),
            version: Some(attempt.version),
            evicted: attempt.eviction.is_some(),
            reason: status.reason,
            message: status.message.clone(),
            ports: attempt.ports.clone(),
            tasks: tasks.collect(),
        }
    }
}

impl HostSummary {
    pub fn of(host: &Host) -> Self {
        HostSummary {
            name: host.name.clone(),
            state: host.state,
            since: host.state_time,
            capacity: host.info.capacity,
            used: host.used,
            instances: host.live_attempts(),
            obstacles: host.obstacles.iter().map(ToString::to_string).collect(),
            attributes: host.info.attributes.clone(),
            labels: host.info.labels.clone(),
        }
    }
}
