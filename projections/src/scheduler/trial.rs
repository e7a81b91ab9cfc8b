//! Placing one job's instances on paper. Evaluations, awards, preemption, wake-ups and explanations
//! all ask [`Trial::check`], so they cannot disagree.

use std::collections::BTreeMap;

use orch_core::{
    Invitation, JobKey, Load, Name, Obstacle, Resources, Score, Seq, State,
    spec::GroupSpec,
    state::{Attempt, Host, Job, Offer},
};
use rangemap::RangeSet;

use super::{planned::Planned, reservations::Reservations, volume_affinity::Homes};
use crate::{
    engine::timers::Timers,
    scheduler::filter::{Filter, Misfit, Residents, names, was_displaced},
};

/// What keeps work off hosts beside the state.
#[derive(Default)]
pub(super) struct Barriers {
    /// Hosts that left an offer unanswered, until they are asked again.
    pub backed_off: Timers<Name>,
    pub reservations: Reservations,
    /// Jobs that conflict with others or replace them. While there is none, no host's residents
    /// have to be looked at. Each has the `seq` of its version.
    pub repelling: BTreeMap<JobKey, Seq>,
}

/// The job's instances for each value of an attribute.
pub(super) type Counts<'a> = BTreeMap<&'a str, u32>;

/// What one instance of a group needs.
#[derive(Clone)]
pub(super) struct Need<'a> {
    pub name: &'a Name,
    pub group: &'a GroupSpec,
    pub load: Load,
    pub filter: Filter,
    homes: Option<Homes<'a>>,
    /// One for each of the group's rules of that kind.
    distinct: Vec<Counts<'a>>,
    pub spreads: Vec<Counts<'a>>,
}

#[derive(Clone, Copy)]
pub(super) struct Pick<'a> {
    pub group: &'a Name,
    pub host: &'a Host,
    pub score: Score,
}

#[derive(Clone)]
pub(super) struct Trial<'a> {
    pub state: &'a State,
    pub job: &'a Job,
    barriers: &'a Barriers,
    was_displaced: bool,
    /// Of the groups that claim volumes, before any pick.
    homes: BTreeMap<&'a Name, Homes<'a>>,
    /// By ordinal.
    pub planned: BTreeMap<u32, Planned>,
    pub picks: Vec<Pick<'a>>,
    /// Of all the picks.
    pub taken: Load,
}

impl<'a> Trial<'a> {
    pub(super) fn new(state: &'a State, barriers: &'a Barriers, job: &'a Job) -> Self {
        Trial {
            state,
            job,
            barriers,
            was_displaced: !job.spec().scheduling.replaces.is_empty() && was_displaced(state, job),
            homes: BTreeMap::new(),
            planned: BTreeMap::new(),
            picks: Vec::new(),
            taken: Load::default(),
        }
    }

    /// Holds the waiting instances to the hosts that have their volumes.
    pub(super) fn placing(
        mut self,
        waiting: impl Iterator<Item = (&'a Name, &'a RangeSet<u32>)>,
    ) -> Self {
        let homes = waiting.filter_map(|(group, indexes)| {
            Some((group, Homes::of(self.state, self.job, group, indexes)?))
        });
        self.homes = homes.collect();
        self
    }

    /// It counts the picks so far, and must be the one that further picks of its group go through.
    pub(super) fn need(&self, group: &Name) -> Option<Need<'a>> {
        let (name, group) = self.job.spec().groups.get_key_value(group)?;
        let rules = &group.rules;
        let homes = self.homes.get(name).cloned().map(|mut homes| {
            let own = self.picks.iter().filter(|pick| pick.group == name);
            own.for_each(|pick| homes.place(&pick.host.name));
            homes
        });
        Some(Need {
            homes,
            name,
            group,
            load: group.load(),
            filter: Filter::of(self.job, group),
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
            Some((group, self.state.host(host)?.as_ref(), count))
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

    pub(super) fn check(&self, need: &Need, host: &Host) -> Result<(), Misfit> {
        self.check_rules(need, host)?;
        self.check_room(need, host, self.planned.get(&host.ordinal).unwrap_or(&Planned::default()))
    }

    /// All that no eviction can help.
    pub(super) fn check_rules(&self, need: &Need, host: &Host) -> Result<(), Misfit> {
        need.filter.admits(host)?;
        need.homes.iter().try_for_each(|homes| homes.admit(&host.name))?;
        if !self.barriers.repelling.is_empty() || !self.job.spec().scheduling.run_with.is_empty() {
            Residents::of(self.state, host).admit(self.job, self.was_displaced)?;
        }
        for (rule, counts) in need.group.rules.distinct.iter().zip(&need.distinct) {
            let count = host.attribute(&rule.attribute).and_then(|value| counts.get(value));
            if count.is_some_and(|count| *count >= rule.limit) {
                return Err(Misfit::NotDistinct(rule.attribute.clone(), rule.limit));
            }
        }
        if let Some(obstacle) = host.obstacles.iter().find(|obstacle| hinders(obstacle, need.group))
        {
            return Err(Misfit::Obstacle(obstacle.clone()));
        }
        if self.barriers.backed_off.is_set(&host.name) { Err(Misfit::Silent) } else { Ok(()) }
    }

    pub(super) fn check_room(
        &self,
        need: &Need,
        host: &Host,
        planned: &Planned,
    ) -> Result<(), Misfit> {
        let mut room = room_on(host, planned);
        if let Some((dimension, amount)) =
            need.load.amounts().find(|(dimension, amount)| *amount > room.of(dimension))
        {
            return Err(Misfit::Short(dimension, amount));
        }
        let is_taken = |port: &u16| {
            planned.ports.contains(port)
                || (host.has_assigned(*port) && !planned.freed_ports.contains(port))
                || self.is_on_offer(host, *port)
        };
        if let Some(port) = need.group.static_ports().find(is_taken) {
            return Err(Misfit::PortAssigned(port));
        }
        for (holder, reserved) in self.barriers.reservations.against(self.job, host.ordinal) {
            room.remove(&reserved.taken, 1);
            if !need.load.fits_in(&room)
                || need.group.static_ports().any(|port| reserved.ports.contains(&port))
            {
                return Err(Misfit::Reserved(holder.as_told_to(&self.job.key)));
            }
        }
        Ok(())
    }

    /// An offer holds no ports, so without this a job's next wave would ask for them again.
    fn is_on_offer(&self, host: &Host, port: u16) -> bool {
        self.job.offers.iter().filter_map(|id| self.state.offer(*id)).any(|offer| {
            first_choices_on(offer, host)
                .filter_map(|to| self.job.spec().groups.get(&to.group))
                .any(|group| group.static_ports().any(|own| own == port))
        })
    }

    /// The jobs for which room on the host is held or reserved.
    pub(super) fn expected_on(&self, host: &'a Host) -> impl Iterator<Item = &'a Job> + use<'a> {
        let state = self.state;
        let offers = state.offers().take_while(|_| host.held != Resources::default());
        let offers = offers.filter(|offer| first_choices_on(offer, host).next().is_some());
        let holders = self.barriers.reservations.holders_on(host.ordinal);
        let jobs = offers.map(|offer| &offer.job).chain(holders);
        jobs.filter_map(|key| state.job(key).map(AsRef::as_ref))
    }

    /// Whether a rule between jobs sets this one apart from others of its size.
    pub(super) fn is_named(&self) -> bool {
        let mut repelling = self.barriers.repelling.keys().filter_map(|key| self.state.job(key));
        self.job.spec().scheduling.repels() || repelling.any(|other| names(other, &self.job.key))
    }

    /// The hosts on which evictions are making room for the job.
    pub(super) fn hosts_being_cleared(&self) -> impl Iterator<Item = u32> + use<'a> {
        let own = self.barriers.reservations.of(&self.job.key).filter(|it| it.after_evictions);
        own.into_iter().flat_map(|reservation| reservation.hosts.keys().copied())
    }

    pub(super) fn suppose_gone(&mut self, attempt: &Attempt) {
        if let Some(host) = self.state.host(&attempt.host) {
            self.planned.entry(host.ordinal).or_default().free_up(attempt);
        }
    }

    pub(super) fn suppose_staying(&mut self, attempt: &Attempt) {
        if let Some(host) = self.state.host(&attempt.host) {
            self.planned.entry(host.ordinal).or_default().spare(attempt);
        }
    }

    pub(super) fn picks_of(&self, group: &Name) -> u32 {
        self.picks.iter().filter(|pick| pick.group == group).count() as u32
    }

    pub(super) fn room_on(&self, host: &Host) -> Load {
        room_on(host, self.planned.get(&host.ordinal).unwrap_or(&Planned::default()))
    }

    /// The group's instances on the host: live, held and picked.
    pub(super) fn neighbours(&self, need: &Need, host: &Host) -> u32 {
        let picked =
            self.planned.get(&host.ordinal).and_then(|planned| planned.instances.get(need.name));
        let present = if self.job.load.is_zero() {
            0
        } else {
            self.state.presence(self.job, need.name, &host.name)
        };
        present + picked.copied().unwrap_or(0)
    }

    pub(super) fn place(&mut self, need: &mut Need<'a>, host: &'a Host, score: Score) {
        let planned = self.planned.entry(host.ordinal).or_default();
        planned.taken.add(&need.load, 1);
        planned.ports.extend(need.group.static_ports());
        *planned.instances.entry(need.name.clone()).or_default() += 1;
        self.taken.add(&need.load, 1);
        need.homes.iter_mut().for_each(|homes| homes.place(&host.name));
        self.picks.push(Pick { group: need.name, host, score });
        let rules = &need.group.rules;
        let distinct = rules.distinct.iter().map(|rule| &rule.attribute).zip(&mut need.distinct);
        let spreads = rules.spreads.iter().map(|spread| &spread.attribute).zip(&mut need.spreads);
        for (attribute, counts) in distinct.chain(spreads) {
            if let Some(value) = host.attribute(attribute) {
                *counts.entry(value).or_default() += 1;
            }
        }
    }
}

fn first_choices_on<'a>(offer: &'a Offer, host: &Host) -> impl Iterator<Item = &'a Invitation> {
    let first = offer.invitations.partition_point(|to| to.host < host.name);
    offer.invitations[first..].iter().take_while(|to| to.host == host.name).filter(|to| !to.spare)
}

fn room_on(host: &Host, planned: &Planned) -> Load {
    let (mut room, mut promised) = (host.info.size(), host.promised.clone());
    promised.remove(&planned.freed, 1);
    promised.add(&planned.taken, 1);
    if !promised.fits_in(&room) {
        return Load::default();
    }
    room.remove(&promised, 1);
    room
}

fn hinders(obstacle: &Obstacle, group: &GroupSpec) -> bool {
    match obstacle {
        Obstacle::PortInUse(port) => group.static_ports().any(|own| own == *port),
        Obstacle::NoDynamicPorts => group.dynamic_ports() > 0,
        Obstacle::DiskFull => true,
    }
}
