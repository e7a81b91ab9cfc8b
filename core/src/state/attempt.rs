use serde::{Deserialize, Serialize};

use crate::{
    AttemptId, AttemptStatus, DeviceGrant, EvictionReason, JobEvicted, JobKey, JobStateUpdated,
    Load, Name, Ports, Resources, Seq, Timestamp,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempt {
    pub id: AttemptId,
    pub job: JobKey,
    pub version: u32,
    pub group: Name,
    pub index: u32,
    pub host: Name,
    pub resources: Resources,
    pub ports: Ports,
    pub devices: Vec<DeviceGrant>,
    pub failures: u32,
    pub eviction: Option<EvictionReason>,
    /// A later attempt of the instance exists.
    pub superseded: bool,
    pub revision: u32,
    pub status: AttemptStatus,
    /// The last event about it.
    pub updated_seq: Seq,
    pub updated_time: Timestamp,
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

    pub fn load(&self) -> Load {
        let mut load = Load::from(self.resources);
        for device in &self.devices {
            *load.devices.entry(device.kind.clone()).or_default() += 1;
        }
        load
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
