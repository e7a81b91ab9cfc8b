pub(crate) mod apply;

use crate::{
    AttemptId, AttemptStatus, DeviceGrant, EndReason, EvictionReason, InstanceState, JobEvicted,
    JobKey, JobMoveChanged, JobStateUpdated, Load, MoveStage, Name, Ports, PreflightResult,
    Resources, Seq, Timestamp,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attempt {
    pub id: AttemptId,
    /// Of its `job_scheduled`.
    pub seq: Seq,
    pub job: JobKey,
    pub version: u32,
    pub group: Name,
    pub index: u32,
    pub host: Name,
    pub resources: Resources,
    pub ports: Ports,
    pub devices: Vec<DeviceGrant>,
    /// On its group's overlay network. It is held while the attempt lives.
    pub address: Option<std::net::Ipv4Addr>,
    pub failures: u32,
    pub eviction: Option<EvictionReason>,
    /// A later attempt of the instance exists.
    pub superseded: bool,
    /// Its group or instance has been restarted, so its result no longer counts.
    pub discarded: bool,
    pub moving: Option<MoveStage>,
    /// The version that its host is to try for its replacement.
    pub preflight: Option<u32>,
    pub placed_time: Timestamp,
    /// When it last became healthy, stopped being so, or restarted a task while healthy.
    pub health_time: Timestamp,
    /// The event that first showed its status's `renewal`: its place in its group's queue.
    pub renewal_seq: Option<Seq>,
    pub revision: u32,
    pub status: AttemptStatus,
    /// The last event about it.
    pub updated_seq: Seq,
    pub updated_time: Timestamp,
    /// Its instance's restarts in place, failures, moves and evictions, also of earlier attempts.
    pub bookmarks: super::Bookmarks,
}

impl Attempt {
    /// A live attempt holds its capacity and ports.
    pub fn is_live(&self) -> bool {
        !self.status.state.has_ended()
    }

    /// Live, and not told to stop.
    pub fn is_staying(&self) -> bool {
        self.is_live() && self.eviction.is_none()
    }

    /// Running with its checks passing, and not told to stop.
    pub fn is_healthy(&self) -> bool {
        self.status.is_healthy() && self.eviction.is_none()
    }

    /// Losing a host is not the work's fault. Losing its supervisor may be, and the work may have
    /// had its effect.
    pub fn has_failed(&self) -> bool {
        self.status.state == InstanceState::Failed
            || self.status.reason == Some(EndReason::SupervisorDied)
    }

    /// Of its tasks, in place.
    pub fn restarts(&self) -> u64 {
        self.status.tasks.iter().map(|task| u64::from(task.restarts)).sum()
    }

    /// The fact that starts, queues or calls off its move.
    pub fn moved(&self, stage: Option<MoveStage>) -> JobMoveChanged {
        let (job, group, host) = (self.job.clone(), self.group.clone(), self.host.clone());
        JobMoveChanged {
            job,
            group,
            index: self.index,
            host,
            attempt: self.id,
            stage,
            preflight: None,
        }
    }

    /// What its host has said of the preflight that is asked for now.
    pub fn preflight_result(&self) -> Option<&PreflightResult> {
        let said = self.status.preflight.as_deref()?;
        (Some(said.version) == self.preflight).then_some(&said.result)
    }

    pub fn load(&self) -> Load {
        Load::with_grants(self.resources, &self.devices)
    }

    /// The fact that gives it a new status.
    pub fn updated(&self, revision: u32, status: AttemptStatus) -> JobStateUpdated {
        let (job, group, host) = (self.job.clone(), self.group.clone(), self.host.clone());
        JobStateUpdated { job, group, index: self.index, host, attempt: self.id, revision, status }
    }

    /// The fact that evicts it.
    pub fn evicted(&self, reason: EvictionReason) -> JobEvicted {
        let (job, group, host) = (self.job.clone(), self.group.clone(), self.host.clone());
        JobEvicted { job, group, index: self.index, host, attempt: self.id, reason, message: None }
    }
}
