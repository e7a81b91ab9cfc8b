//! The hosts in order of their free room, so that an evaluation looks at few of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use orch_core::{HostState, Name, Resources, State, state::Host};

use super::fit::{Misfit, Need, Planned};
use crate::timers::Timers;

/// Free CPU, free memory and ordinal.
type RoomKey = (u64, u64, u32);

#[derive(Default)]
pub(super) struct HostIndex {
    by_ordinal: BTreeMap<u32, Arc<Host>>,
    by_room: BTreeSet<RoomKey>,
    stale: BTreeSet<Name>,
    had_hosts: bool,
    /// Hosts that left an offer unanswered, until they are asked again.
    pub backed_off: Timers<Name>,
}

impl HostIndex {
    pub(super) fn new(state: &State) -> Self {
        let stale: BTreeSet<Name> = state.hosts().map(|host| host.name.clone()).collect();
        HostIndex { had_hosts: !stale.is_empty(), stale, ..HostIndex::default() }
    }

    pub(super) fn mark_stale(&mut self, host: &Name) {
        self.stale.insert(host.clone());
    }

    /// True once, for the cluster's first host.
    pub(super) fn take_first_arrival(&mut self) -> bool {
        !std::mem::replace(&mut self.had_hosts, true)
    }

    pub(super) fn refresh(&mut self, state: &State) {
        for host in std::mem::take(&mut self.stale).iter().filter_map(|name| state.host(name)) {
            if let Some(old) = self.by_ordinal.insert(host.ordinal, host.clone()) {
                self.by_room.remove(&room_key(&old));
            }
            if host.state == HostState::Ready {
                self.by_room.insert(room_key(host));
            }
        }
    }

    pub(super) fn get(&self, ordinal: u32) -> Option<&Host> {
        self.by_ordinal.get(&ordinal).map(Arc::as_ref)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Host> {
        self.by_ordinal.values().map(Arc::as_ref)
    }

    pub(super) fn check(&self, need: &Need, host: &Host, planned: &Planned) -> Result<(), Misfit> {
        need.check(host, planned)?;
        if self.backed_off.is_set(&host.name) { Err(Misfit::Silent) } else { Ok(()) }
    }

    /// The ready hosts with this much CPU and memory free, tightest fit first.
    pub(super) fn with_room_for(&self, need: Resources) -> impl Iterator<Item = &Host> {
        let mut from = (need.cpu_millis, need.memory_bytes, 0);
        std::iter::from_fn(move || {
            loop {
                let &(cpu, memory, ordinal) = self.by_room.range(from..).next()?;
                if memory >= need.memory_bytes {
                    from = (cpu, memory, ordinal + 1);
                    return self.get(ordinal);
                }
                from = (cpu, need.memory_bytes, 0);
            }
        })
    }
}

fn room_key(host: &Host) -> RoomKey {
    let free = host.free();
    (free.cpu_millis, free.memory_bytes, host.ordinal)
}
