//! Keeps an instance on the host that has its volumes.

use std::collections::BTreeMap;

use orch_core::{Name, State, state::Job};
use rangemap::RangeSet;

use crate::scheduler::filter::Misfit;

/// Where a group's waiting instances may go.
#[derive(Clone)]
pub(super) struct Homes<'a> {
    /// How many have their volumes on each host.
    pub bound: BTreeMap<&'a Name, u32>,
    /// How many have none yet.
    pub free: u32,
}

impl<'a> Homes<'a> {
    /// None for a group that claims no volumes, and for a system job, which cannot move anyway.
    pub(super) fn of(
        state: &'a State,
        job: &Job,
        group: &Name,
        waiting: &RangeSet<u32>,
    ) -> Option<Self> {
        let spec = job.spec();
        spec.groups.get(group).filter(|it| it.claims_volumes() && !spec.is_per_host())?;
        let mut homes = Homes { bound: BTreeMap::new(), free: 0 };
        let known = state.homes(job, group);
        for index in waiting.iter().flat_map(Clone::clone) {
            match known.of(index) {
                Some(host) => *homes.bound.entry(host).or_default() += 1,
                None => homes.free += 1,
            }
        }
        for host in known.vacant().into_iter().take(homes.free as usize) {
            *homes.bound.entry(host).or_default() += 1;
            homes.free -= 1;
        }
        let offers = job.offers.iter().filter_map(|id| state.offer(*id));
        for to in offers.flat_map(|offer| offer.first_choices()).filter(|to| to.group == *group) {
            (0..to.count).for_each(|_| homes.place(&to.host));
        }
        Some(homes)
    }

    pub(super) fn admit(&self, host: &Name) -> Result<(), Misfit> {
        match self.bound.keys().next() {
            Some(home) if self.free == 0 && !self.bound.contains_key(host) => {
                Err(Misfit::VolumesElsewhere((*home).clone()))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn place(&mut self, host: &Name) {
        match self.bound.get_mut(host) {
            Some(1) => drop(self.bound.remove(host)),
            Some(count) => *count -= 1,
            None => self.free = self.free.saturating_sub(1),
        }
    }
}

/// The waiting instance that a place on `host` goes to.
pub(super) fn instance_for(
    state: &State,
    job: &Job,
    group: &Name,
    waiting: &RangeSet<u32>,
    host: &Name,
) -> Option<u32> {
    let indexes = || waiting.iter().flat_map(Clone::clone);
    if !job.spec().groups.get(group)?.claims_volumes() {
        return match super::bookings::Seeker::of(state, job, group) {
            Some(seeker) => seeker.instance_for(waiting, state.host(host)?),
            None => indexes().next(),
        };
    }
    let homes = state.homes(job, group);
    let home = |index: &u32| homes.of(*index);
    indexes().find(|it| home(it) == Some(host)).or_else(|| indexes().find(|it| home(it).is_none()))
}
