pub(crate) mod apply;
pub(crate) mod eligibility;

use std::{collections::BTreeSet, sync::Arc};

use imbl::{OrdMap, OrdSet};

use crate::{
    DeviceGrant, HostInfo, HostMarks, HostState, Load, Name, Obstacle, Resources, Seq, Timestamp,
    model::gpu,
    spec::{CLASS, DATACENTER, DEFAULT_POOL, HOST_NAME, POOL, Taint},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    pub name: Name,
    pub ordinal: u32,
    pub info: Arc<HostInfo>,
    pub marks: Arc<HostMarks>,
    pub state: HostState,
    /// The last time that it joined or was lost.
    pub state_seq: Seq,
    pub state_time: Timestamp,
    /// This outlasts its being lost.
    pub cordoned: bool,
    /// It is lost, and off the lists. It keeps its ordinal, should it come back.
    pub removed: bool,
    pub drain: Option<super::Drain>,
    pub obstacles: BTreeSet<Obstacle>,
    /// By live attempts.
    pub used: Resources,
    /// For open offers.
    pub held: Resources,
    /// Both, with their devices.
    pub promised: Load,
    /// The part of that which does not end by itself: all but batch work.
    pub lasting: Load,
    pub(crate) ports: OrdSet<u16>,
    /// Those that live attempts have whole, by kind and ID.
    pub(crate) devices: OrdSet<(Name, Name)>,
    /// By ID, the thousandths of GPUs that live attempts have as shares, and that offers hold.
    pub(crate) gpu_shares: OrdMap<Name, u32>,
    pub(crate) attempts: OrdSet<Seq>,
}

impl Host {
    /// What can still be promised. Nothing, on a host that came back smaller than its load.
    pub fn free(&self) -> Load {
        let mut free = self.info.size();
        if !self.promised.fits_in(&free) {
            return Load::default();
        }
        free.remove(&self.promised, 1);
        free
    }

    /// Whether a live attempt has this port.
    pub fn has_assigned(&self, port: u16) -> bool {
        self.ports.contains(&port)
    }

    /// The IDs of the devices of a kind of which nothing is promised.
    pub fn unassigned_devices<'a>(&'a self, kind: &'a Name) -> impl Iterator<Item = &'a Name> {
        self.info.devices_of(kind).filter(move |id| self.promised_of(kind, id) == 0)
    }

    /// The thousandths of a device that live attempts have and offers hold.
    pub fn promised_of(&self, kind: &Name, id: &Name) -> u32 {
        let is_whole = |kind: &Name| self.devices.contains(&(kind.clone(), id.clone()));
        if !gpu::is_gpu(kind) {
            return gpu::WHOLE * u32::from(is_whole(kind));
        }
        let other_kind = self.devices.get_max().map(|it| &it.0).filter(|it| **it != Name::GPU);
        let is_whole = is_whole(&Name::GPU)
            || other_kind
                .is_some_and(|_| Name::new(gpu::KUBERNETES_KIND).is_ok_and(|it| is_whole(&it)));
        gpu::WHOLE * u32::from(is_whole) + self.gpu_shares.get(id).copied().unwrap_or(0)
    }

    pub fn has_device(&self, grant: &DeviceGrant) -> bool {
        self.info.devices_of(&grant.kind).any(|id| *id == grant.id)
    }

    /// Whether it has these devices, with as much of each free.
    pub fn can_grant(&self, grants: &[DeviceGrant]) -> bool {
        grants.iter().all(|grant| {
            let kind = gpu::counted_as(&grant.kind);
            let same =
                grants.iter().filter(|it| it.id == grant.id && gpu::counted_as(&it.kind) == kind);
            let all = same
                .fold(self.promised_of(kind, &grant.id), |sum, it| sum.saturating_add(it.millis()));
            self.has_device(grant) && all <= gpu::WHOLE
        })
    }

    /// What the host says of one of its GPUs, or else of them all.
    pub fn gpu_attribute<'a>(&'a self, id: &'a Name, field: &str) -> Option<&'a str> {
        let own = self.attribute(&gpu::attribute(id, field));
        own.or_else(|| self.attribute(&format!("gpu.{field}")))
            .or_else(|| (field == "id").then_some(id.as_str()))
    }

    pub fn gpu_memory_bytes(&self, id: &Name) -> Option<u64> {
        self.gpu_attribute(id, gpu::MEMORY_MIB)?.parse::<u64>().ok()?.checked_mul(1 << 20)
    }

    pub fn live_attempts(&self) -> usize {
        self.attempts.len()
    }

    /// What a rule means by `name`: `host.name`, an attribute that the agent found, or a label.
    /// `label.KEY` is a label in any case.
    pub fn attribute(&self, name: &str) -> Option<&str> {
        if name == HOST_NAME {
            return Some(&self.name);
        }
        let label = |key: &str| self.marks.labels.get(key).or_else(|| self.info.labels.get(key));
        if name == CLASS {
            return Some(label("class").map_or("", String::as_str));
        }
        if name == POOL {
            return Some(label("pool").map_or(DEFAULT_POOL, String::as_str));
        }
        let value = match name.strip_prefix("label.") {
            Some(key) => label(key),
            None if name == DATACENTER => {
                label("datacenter").or_else(|| self.info.attributes.get(name))
            }
            None => self.info.attributes.get(name).or_else(|| label(name)),
        };
        value.map(String::as_str)
    }

    pub fn taints(&self) -> impl Iterator<Item = &Taint> {
        self.info.taints.iter().chain(&self.marks.taints)
    }
}
