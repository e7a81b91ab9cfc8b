//! Tries every arrangement of a small gang, for when taking the best host for each instance in turn
//! has left no place for the last.

use orch_core::state::Host;

use super::{
    hosts::HostIndex,
    score,
    shares::Allowance,
    trial::{Need, Trial},
    wants::Wants,
};

const MAX_GANG: u32 = 16;
/// For each group.
const MAX_HOSTS: usize = 16;
const MAX_PLACEMENTS: u32 = 2048;

struct Search<'a, 's> {
    hosts: &'a HostIndex,
    wants: &'s Wants<'a>,
    allowance: &'s Allowance,
    /// For each group, the hosts that could take one instance, and the most that they could take.
    candidates: Vec<(Vec<&'a Host>, u32)>,
    placements_left: u32,
}

/// A place for just what the gang lacks.
pub(super) fn arrange<'a>(
    empty: &Trial<'a>,
    hosts: &'a HostIndex,
    wants: &Wants<'a>,
    allowance: &Allowance,
) -> Option<Trial<'a>> {
    let mut candidates = Vec::new();
    for want in wants.groups.iter().filter(|_| wants.required <= MAX_GANG) {
        let need = empty.need(want.group)?;
        let buckets = hosts.pool(&need.group.rules).buckets().iter();
        let roomy = buckets.flat_map(|bucket| bucket.with_room_for(need.load.resources));
        let fitting = roomy.filter_map(|ordinal| hosts.get(ordinal));
        let fitting: Vec<&Host> =
            fitting.filter(|host| empty.check(&need, host).is_ok()).take(MAX_HOSTS).collect();
        let room = fitting.iter().map(|host| need.load.times_in(&host.free()).min(MAX_GANG.into()));
        let most = want.count.min(room.sum::<u64>() as u32);
        (most >= want.required).then_some(())?;
        candidates.push((fitting, most));
    }
    (!candidates.is_empty()).then_some(())?;
    Search { hosts, wants, allowance, candidates, placements_left: MAX_PLACEMENTS }.group(empty, 0)
}

impl<'a> Search<'a, '_> {
    /// Goes on with the groups from this one.
    fn group(&mut self, trial: &Trial<'a>, group: usize) -> Option<Trial<'a>> {
        let to_come: u32 = self.candidates[group..].iter().map(|(_, most)| most).sum();
        (trial.picks.len() as u32 + to_come >= self.wants.required).then_some(())?;
        match self.wants.groups.get(group) {
            Some(want) => self.instance(trial, &trial.need(want.group)?, group, 0, 0),
            None => Some(trial.clone()),
        }
    }

    /// Instances are alike, so each one only tries the hosts from its predecessor's on.
    fn instance(
        &mut self,
        trial: &Trial<'a>,
        need: &Need<'a>,
        group: usize,
        first_host: usize,
        placed: u32,
    ) -> Option<Trial<'a>> {
        let has_minimum = placed >= self.wants.groups[group].required;
        if let Some(whole) = has_minimum.then(|| self.group(trial, group + 1)).flatten() {
            return Some(whole);
        }
        let is_enough = has_minimum && trial.picks.len() as u32 >= self.wants.required;
        if is_enough
            || placed == self.candidates[group].1
            || self.allowance.exceeded_after(&trial.taken, &need.charge).is_some()
        {
            return None;
        }
        (first_host..self.candidates[group].0.len()).find_map(|position| {
            let host = self.candidates[group].0[position];
            trial.check(need, host).ok()?;
            self.placements_left = self.placements_left.checked_sub(1)?;
            let traits = self.hosts.pool(&need.group.rules).traits_of(host)?;
            let score = score::of_host(trial, need, host, traits, false);
            let (mut trial, mut need) = (trial.clone(), need.clone());
            trial.place(&mut need, host, score);
            self.instance(&trial, &need, group, position, placed + 1)
        })
    }
}
