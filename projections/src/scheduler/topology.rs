//! Keeps a job within one domain: the hosts that share a value of a label, such as a rack.
//!
//! What a job requires is a rule that every trial checks. This module only chooses where to try.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use orch_core::{Load, Name};

use super::{hosts::HostIndex, shares::dominant_share, trial::Trial, wants::Wants, wave::Wave};

/// The domains of one label in which a placement is tried.
const MAX_TRIED: usize = 64;

#[derive(Default)]
pub(super) struct Domain<'a> {
    pub attribute: &'a str,
    pub hosts: BTreeSet<&'a Name>,
    /// On the hosts that have room for some instance.
    usable: Load,
    free: Load,
    /// The job runs there, or room is being made for it there.
    is_home: bool,
}

fn domains<'a>(
    trial: &Trial<'a>,
    hosts: &'a HostIndex,
    wants: &Wants,
    attribute: &'a str,
) -> Vec<Rc<Domain<'a>>> {
    let groups = trial.job.spec().groups.values();
    let mut ordinals: BTreeSet<u32> =
        groups.flat_map(|it| hosts.pool(&it.rules).members()).collect();
    let present =
        trial.state.presences(trial.job).filter_map(|(_, host, _)| trial.state.host(host));
    let homes: BTreeSet<u32> =
        present.map(|it| it.ordinal).chain(trial.hosts_being_cleared()).collect();
    ordinals.extend(&homes);
    let mut domains: BTreeMap<&str, Domain> = BTreeMap::new();
    for host in ordinals.into_iter().filter_map(|ordinal| hosts.get(ordinal)) {
        let Some(value) = host.attribute(attribute) else { continue };
        let domain =
            domains.entry(value).or_insert_with(|| Domain { attribute, ..Domain::default() });
        let free = host.free();
        domain.hosts.insert(&host.name);
        domain.usable.add(&free, wants.groups.iter().any(|it| it.each.fits_in(&free)).into());
        domain.free.add(&free, 1);
        domain.is_home |= homes.contains(&host.ordinal);
    }
    domains.into_values().map(Rc::new).collect()
}

/// A trial in each domain of what the job requires, the roomiest first; or the one trial.
pub(super) fn choices<'a>(
    empty: Trial<'a>,
    hosts: &'a HostIndex,
    wants: &Wants,
) -> impl Iterator<Item = Trial<'a>> + use<'a> {
    let required = empty.job.spec().scheduling.topology.require.as_ref();
    let mut all = required.map_or_else(Vec::new, |it| domains(&empty, hosts, wants, it));
    let load = if all.is_empty() { Load::default() } else { wants.load() };
    all.sort_by_cached_key(|it| (!it.is_home, dominant_share(&load, &it.free)));
    let tried = all.len().clamp(1, MAX_TRIED);
    let domains = all.into_iter().map(Some).chain([None]);
    std::iter::repeat_n(empty, tried).zip(domains).map(|(trial, domain)| trial.within(domain))
}

/// The wave in the narrowest kind of domain, and the fullest domain of that kind, that takes all that
/// waits. `plan` places up to `most` instances.
pub(super) fn plan<'a>(
    empty: &Trial<'a>,
    hosts: &'a HostIndex,
    wants: &Wants<'a>,
    most: u32,
    plan: impl Fn(&Trial<'a>) -> Wave<'a>,
) -> Wave<'a> {
    let topology = &empty.job.spec().scheduling.topology;
    for attribute in topology.levels() {
        let (mut all, load) = (domains(empty, hosts, wants, attribute), wants.load());
        let waiting: u32 = wants.groups.iter().map(|it| it.count).sum();
        let goal = waiting.min(most.max(wants.required)) as usize;
        // Part of it runs already, and a second domain of this kind would not bring the rest closer.
        let has_home = all.iter().any(|it| it.is_home);
        all.retain(|it| load.fits_in(&it.usable) && (it.is_home || !has_home));
        all.sort_by_cached_key(|it| Reverse(dominant_share(&load, &it.usable)));
        let mut waves =
            all.into_iter().take(MAX_TRIED).map(|it| plan(&empty.clone().within(Some(it))));
        if let Some(wave) = waves.find(|it| it.is_usable && it.trial.picks.len() >= goal) {
            return wave;
        }
    }
    if topology.require.is_none() {
        return plan(empty);
    }
    let mut waves = choices(empty.clone(), hosts, wants).map(|trial| plan(&trial));
    let first = waves.next().unwrap_or_else(|| plan(empty));
    if first.is_usable { first } else { waves.find(|it| it.is_usable).unwrap_or(first) }
}
