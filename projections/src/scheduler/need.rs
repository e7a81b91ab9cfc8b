//! What a trial works out once for a group, and then holds against each host.

use std::collections::BTreeMap;

use orch_core::{Load, Millis, Name, spec::GroupSpec, state::Host};

use super::{
    filter::{Filter, Misfit},
    gpus::GpuNeed,
    trial::Trial,
    volume_affinity::Homes,
};

/// The job's instances for each value of an attribute.
pub(super) type Counts<'a> = BTreeMap<&'a str, u32>;

/// What one instance of a group needs.
#[derive(Clone)]
pub(super) struct Need<'a> {
    pub name: &'a Name,
    pub group: &'a GroupSpec,
    pub load: Load,
    /// The most that its queue is charged. That is more only for a share of a GPU that goes by memory.
    pub charge: Load,
    pub gpus: GpuNeed<'a>,
    pub filter: Filter,
    pub lasts: Millis,
    /// How many of the waiting instances may return to each host.
    pub returning: BTreeMap<&'a Name, u32>,
    pub homes: Option<Homes<'a>>,
    /// One for each of the group's rules of that kind.
    pub distinct: Vec<Counts<'a>>,
    pub spreads: Vec<Counts<'a>>,
    /// The attribute of which the job requires one value, with the values that it has so far.
    pub domain: Option<(&'a str, Counts<'a>)>,
}

impl Need<'_> {
    pub(super) fn check_domain(&self, host: &Host) -> Result<(), Misfit> {
        let Some((attribute, counts)) = &self.domain else { return Ok(()) };
        let value = host.attribute(attribute).ok_or_else(|| Misfit::Lacks((*attribute).into()))?;
        let is_own =
            counts.get(value).is_some_and(|it| *it > 0) || counts.values().all(|it| *it == 0);
        if is_own { Ok(()) } else { Err(Misfit::OtherDomain((*attribute).into())) }
    }
}

impl<'a> Trial<'a> {
    /// It counts the picks so far, and must be the one that further picks of its group go through.
    pub(super) fn need(&self, group: &Name) -> Option<Need<'a>> {
        let (name, group) = self.job.spec().groups.get_key_value(group)?;
        let rules = &group.rules;
        let homes = self.homes.get(name).cloned().map(|mut homes| {
            let own = self.picks.iter().filter(|pick| pick.group == name);
            own.for_each(|pick| homes.place(&pick.host.name));
            homes
        });
        let own = self.returning.iter().filter(|((group, _), _)| *group == name);
        let mut returning: BTreeMap<_, _> = own.map(|((_, host), count)| (*host, *count)).collect();
        for pick in self
            .picks
            .iter()
            .take_while(|_| !self.returning.is_empty())
            .filter(|it| it.group == name)
        {
            returning.entry(&pick.host.name).and_modify(|it| *it = it.saturating_sub(1));
        }
        let (load, gpus) = (group.load(), GpuNeed::of(group));
        let required = self.job.spec().scheduling.topology.require.as_deref();
        Some(Need {
            returning,
            lasts: super::barriers::lasts(self.job, group, group.time_limit_ms),
            homes,
            name,
            group,
            charge: gpus.charge(&load, &self.barriers.mix.sizes),
            load,
            gpus,
            domain: required.map(|attribute| (attribute, self.count(attribute, None))),
            filter: Filter::of(self.state, self.job, group),
            distinct: rules
                .distinct
                .iter()
                .map(|rule| self.count(&rule.attribute, (!rule.whole_job).then_some(name)))
                .collect(),
            spreads: rules
                .spreads
                .iter()
                .map(|spread| self.count(&spread.attribute, Some(name)))
                .collect(),
        })
    }

    fn count(&self, attribute: &str, only: Option<&Name>) -> Counts<'a> {
        let present = self.state.presences(self.job);
        let present = present.filter_map(|(group, host, count)| {
            Some((group, self.state.host(host)?.as_ref(), count - self.replaced_on(group, host)))
        });
        let mut counts = Counts::new();
        for (group, host, count) in
            present.chain(self.picks.iter().map(|pick| (pick.group, pick.host, 1)))
        {
            if let Some(value) =
                host.attribute(attribute).filter(|_| only.is_none_or(|only| only == group))
            {
                *counts.entry(value).or_default() += count;
            }
        }
        counts
    }
}
