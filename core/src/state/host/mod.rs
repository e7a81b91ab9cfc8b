pub(crate) mod apply;
pub(crate) mod eligibility;

use std::{collections::BTreeSet, sync::Arc};

use imbl::OrdSet;

use crate::{
    HostInfo, HostMarks, HostState, Load, Name, Obstacle, Resources, Seq, Timestamp,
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
    /// By kind and ID.
    pub(crate) devices: OrdSet<(Name, Name)>,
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

    /// The IDs of the devices of a kind that no live attempt has.
    pub fn unassigned_devices<'a>(&'a self, kind: &'a Name) -> impl Iterator<Item = &'a Name> {
        let ids = self.info.devices.get(kind).into_iter().flatten();
        ids.filter(move |id| !self.devices.contains(&(kind.clone(), (*id).clone())))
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
