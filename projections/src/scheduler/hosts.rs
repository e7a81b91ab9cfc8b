//! The scheduler's view of the hosts, and for each set of rules in use a [`Pool`] of those that meet it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use orch_core::{
    HostState, Load, Name, State,
    spec::HostRules,
    state::{Host, Job},
};

use super::{gpus::ranking::GpuRooms, pool::Pool};

/// Beside those of the job being evaluated. The longest unused goes first.
const KEPT_POOLS: usize = 32;

#[derive(Default)]
pub(super) struct HostIndex {
    /// By ordinal, each with the tick of its last change.
    hosts: Vec<Option<(Arc<Host>, u64)>>,
    /// Ordinals by that tick, so that a pool catches up on what changed and no more.
    changes: BTreeMap<u64, u32>,
    tick: u64,
    stale: BTreeSet<Name>,
    /// Each with the tick that it has caught up to, and when it was last asked for.
    pools: BTreeMap<HostRules, (Pool, u64, u64)>,
    uses: u64,
    /// The size of the hosts that are not lost.
    total: Load,
    /// Hosts that a former leader's victims have yet to leave, by ordinal.
    being_left: BTreeSet<u32>,
    pub gpus: GpuRooms,
}

impl HostIndex {
    pub(super) fn new(state: &State) -> Self {
        HostIndex {
            stale: state.hosts().map(|host| host.name.clone()).collect(),
            being_left: state.hosts().map(|host| host.ordinal).collect(),
            ..HostIndex::default()
        }
    }

    pub(super) fn mark_stale(&mut self, host: &Name) {
        self.stale.insert(host.clone());
    }

    pub(super) fn refresh(&mut self, state: &State) {
        for host in std::mem::take(&mut self.stale).iter().filter_map(|name| state.host(name)) {
            let position = host.ordinal as usize;
            if self.hosts.len() <= position {
                self.hosts.resize(position + 1, None);
            }
            if self.being_left.contains(&host.ordinal)
                && state.attempts_on(host).all(|it| it.is_staying())
            {
                self.being_left.remove(&host.ordinal);
            }
            self.gpus.update(host, self.hosts[position].as_ref().map(|(old, _)| old.as_ref()));
            self.tick += 1;
            if let Some((old, changed)) = self.hosts[position].replace((host.clone(), self.tick)) {
                self.changes.remove(&changed);
                self.total.remove(&old.info.size(), (old.state != HostState::Lost).into());
            }
            self.changes.insert(self.tick, host.ordinal);
            self.total.add(&host.info.size(), (host.state != HostState::Lost).into());
        }
    }

    /// Brings the pools of the job's groups up to date.
    pub(super) fn prepare(&mut self, job: &Job) {
        self.uses += 1;
        for group in job.spec().groups.values() {
            if !self.pools.contains_key(&group.rules) {
                self.pools.insert(group.rules.clone(), (Pool::new(&group.rules), 0, 0));
            }
            let Some((pool, caught_up, used)) = self.pools.get_mut(&group.rules) else { continue };
            let changed = self
                .changes
                .range(*caught_up + 1..)
                .map(|(_, ordinal)| &self.hosts[*ordinal as usize]);
            changed.flatten().for_each(|(host, _)| pool.update(host));
            (*caught_up, *used) = (self.tick, self.uses);
        }
        while self.pools.len() > KEPT_POOLS + job.spec().groups.len() {
            let oldest = self.pools.values().map(|(.., used)| *used).min();
            self.pools.retain(|_, (.., used)| Some(*used) != oldest);
        }
    }

    /// For a group of the job last prepared.
    pub(super) fn pool(&self, rules: &HostRules) -> &Pool {
        &self.pools[rules].0
    }

    pub(super) fn get(&self, ordinal: u32) -> Option<&Host> {
        self.hosts.get(ordinal as usize)?.as_ref().map(|(host, _)| host.as_ref())
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Host> {
        self.hosts.iter().flatten().map(|(host, _)| host.as_ref())
    }

    pub(super) fn being_left(&self) -> impl Iterator<Item = u32> {
        self.being_left.iter().copied()
    }

    pub(super) fn total(&self) -> &Load {
        &self.total
    }
}
