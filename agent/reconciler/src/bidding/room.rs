//! The capacity, ports and devices that this host's attempts really hold, whatever the log thinks.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
};

use orch_core::{
    Name, Resources,
    model::gpu::{WHOLE, counted_as},
    protocol::feed::{Assignment, Placement},
    spec::TaskSpec,
};

use crate::{Claim, Host};

/// Below the range from which Linux gives ports to outgoing connections.
pub const DYNAMIC_PORTS: RangeInclusive<u16> = 20_000..=32_000;

pub(crate) struct Room {
    capacity: Resources,
    used: Resources,
    ports: BTreeSet<u16>,
    /// The thousandths that are held, by kind and ID.
    devices: BTreeMap<(Name, Name), u32>,
    /// How many tasks are pinned to each core.
    pinned: BTreeMap<u32, u32>,
    /// Where the search for dynamic ports goes on, so that open bids do not share any.
    next_port: u16,
}

fn devices_of(placement: &Placement) -> BTreeMap<(Name, Name), u32> {
    let mut millis = BTreeMap::new();
    for it in &placement.devices {
        *millis.entry((counted_as(&it.kind).clone(), it.id.clone())).or_default() += it.millis();
    }
    millis
}

impl Room {
    pub(crate) fn new(capacity: Resources, random: u32) -> Self {
        let next_port = DYNAMIC_PORTS.start() + (random as usize % DYNAMIC_PORTS.len()) as u16;
        Room {
            capacity,
            used: Resources::default(),
            ports: BTreeSet::new(),
            devices: BTreeMap::new(),
            pinned: BTreeMap::new(),
            next_port,
        }
    }

    pub(crate) fn fits(&self, assignment: &Assignment) -> bool {
        (self.used + assignment.group().resources()).fits_in(self.capacity)
            && !assignment.placement.ports.values().any(|port| self.ports.contains(port))
            && devices_of(&assignment.placement)
                .iter()
                .all(|(device, millis)| self.devices.get(device).unwrap_or(&0) + millis <= WHOLE)
    }

    pub(crate) fn load(&self) -> orch_core::Load {
        let mut load = orch_core::Load::from(self.used);
        for ((kind, _), millis) in &self.devices {
            load.add_devices(kind, (*millis).into());
        }
        load
    }

    /// By task. Two tasks get one core only if the host offers more cores than it has.
    pub(crate) fn cores_for(&self, assignment: &Assignment, host: &impl Host) -> Vec<Vec<u32>> {
        let tasks = assignment.group().tasks.values();
        if !tasks.clone().any(|task| task.limits.pins_cores) {
            return Vec::new();
        }
        let mut pinned = self.pinned.clone();
        let of_task = |(position, task): (u32, &TaskSpec)| {
            let own = assignment.placement.devices.iter().filter(|it| it.task == position);
            let mut cores = host.cores_near(&Vec::from_iter(own.map(|it| &it.id)));
            cores.sort_by_key(|core| pinned.get(core).copied().unwrap_or(0));
            cores.truncate(if task.limits.pins_cores {
                task.resources.cpu_millis as usize / 1000
            } else {
                0
            });
            cores.sort_unstable();
            cores.iter().for_each(|core| *pinned.entry(*core).or_default() += 1);
            cores
        };
        (0..).zip(tasks).map(of_task).collect()
    }

    pub(crate) fn occupy(&mut self, claim: &Claim) {
        for core in claim.progress.cores.iter().flatten() {
            *self.pinned.entry(*core).or_default() += 1;
        }
        self.used += claim.group().resources();
        self.ports.extend(claim.progress.placement.ports.values());
        for (device, millis) in devices_of(&claim.progress.placement) {
            *self.devices.entry(device).or_default() += millis;
        }
    }

    pub(crate) fn vacate(&mut self, claim: &Claim) {
        for core in claim.progress.cores.iter().flatten() {
            self.pinned.entry(*core).and_modify(|tasks| *tasks = tasks.saturating_sub(1));
        }
        self.used -= claim.group().resources();
        for port in claim.progress.placement.ports.values() {
            self.ports.remove(port);
        }
        for (device, millis) in devices_of(&claim.progress.placement) {
            self.devices.entry(device).and_modify(|held| *held = held.saturating_sub(millis));
        }
    }

    /// A port of one of orch's own attempts is no obstacle: the scheduler knows of it.
    pub(crate) fn is_taken_outside(&self, port: u16, host: &impl Host) -> bool {
        !self.ports.contains(&port) && !host.port_is_free(port)
    }

    /// Up to `wanted` dynamic ports that nothing holds.
    pub(crate) fn free_ports(
        &mut self,
        wanted: usize,
        except: &[u16],
        host: &impl Host,
    ) -> Vec<u16> {
        let mut found = Vec::new();
        for _ in DYNAMIC_PORTS {
            if found.len() == wanted {
                break;
            }
            let port = self.next_port;
            let is_last = port == *DYNAMIC_PORTS.end();
            self.next_port = if is_last { *DYNAMIC_PORTS.start() } else { port + 1 };
            if !self.ports.contains(&port) && !except.contains(&port) && host.port_is_free(port) {
                found.push(port);
            }
        }
        found
    }
}
