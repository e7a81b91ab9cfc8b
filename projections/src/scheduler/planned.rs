use std::collections::BTreeMap;

use orch_core::{
    Load, Name,
    state::{Attempt, Host},
};

use super::gpus::GpuUse;

/// What a trial has put on one host, and supposes to be gone from it.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Planned {
    pub taken: Load,
    pub taken_gpus: GpuUse,
    pub ports: Vec<u16>,
    pub instances: BTreeMap<Name, u32>,
    pub freed: Load,
    pub freed_gpus: GpuUse,
    pub freed_ports: Vec<u16>,
    /// In a reservation: what time limits will have freed by its start.
    pub coming: Load,
}

impl Planned {
    /// What has to come out of the room that is free now.
    pub(super) fn kept_free(&self) -> Load {
        let mut kept = self.taken.clone();
        kept.remove(&self.coming, 1);
        kept
    }

    pub(super) fn free_up(&mut self, attempt: &Attempt) {
        self.freed.add(&attempt.load(), 1);
        self.freed_gpus.add(&attempt.devices);
        self.freed_ports.extend(attempt.ports.values());
    }

    pub(super) fn forget_freed(&mut self) {
        (self.freed, self.freed_gpus, self.freed_ports) = Default::default();
    }

    pub(super) fn spare(&mut self, attempt: &Attempt) {
        self.freed.remove(&attempt.load(), 1);
        self.freed_gpus.remove(&GpuUse::of(&attempt.devices));
        self.freed_ports.retain(|port| !attempt.ports.values().any(|own| own == port));
    }
}

pub(super) fn room_on(host: &Host, planned: &Planned) -> Load {
    let (mut room, mut promised) = (host.info.size(), host.promised.clone());
    promised.remove(&planned.freed, 1);
    promised.add(&planned.taken, 1);
    if !promised.fits_in(&room) {
        return Load::default();
    }
    room.remove(&promised, 1);
    room
}
