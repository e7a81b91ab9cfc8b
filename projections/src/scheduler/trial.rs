//! Placing one job's instances on paper. Evaluations, awards, preemption, wake-ups and explanations
//! all ask [`Trial::check`], so they cannot disagree.

use std::{collections::BTreeMap, rc::Rc};

use orch_core::{
    DeviceGrant, Invitation, JobKey, Load, Millis, Name, Obstacle, Resources, Score, State,
    spec::GroupSpec,
    state::{Attempt, Host, Job, Offer},
};
use rangemap::RangeSet;

pub(super) use super::need::{Counts, Need};
use super::{
    barriers::{Barriers, FOR_EVER},
    bookings::Bookings,
    gpus::Slots,
    planned::{Planned, room_on},
    repairs,
    reservations::Reservation,
    topology::Domain,
    volume_affinity::Homes,
    waiting::Rank,
};
use crate::scheduler::filter::{Misfit, Residents, names, was_displaced};

#[derive(Clone, Copy)]
pub(super) struct Pick<'a> {
    pub group: &'a Name,
    pub host: &'a Host,
    pub score: Score,
}

/// How a job stands to the reservations of jobs that wait their turn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    NewWork,
    /// It goes before those of its own priority.
    Repair,
    /// The room was its own, so it goes before all of them.
    Owner,
}

#[derive(Clone)]
pub(super) struct Trial<'a> {
    pub state: &'a State,
    pub job: &'a Job,
    pub barriers: &'a Barriers,
    was_displaced: bool,
    pub standing: Standing,
    /// It keeps out of other queues' reservations, even within its own queue's share.
    is_considerate: bool,
    /// Its offer has used up the part of its queue's share by which it may enter those.
    was_offered: bool,
    /// By group and host, before any pick.
    pub returning: BTreeMap<(&'a Name, &'a Name), u32>,
    /// The job's own attempts that are supposed gone, likewise.
    replaced: BTreeMap<(&'a Name, &'a Name), u32>,
    /// Of the groups that claim volumes, before any pick.
    pub homes: BTreeMap<&'a Name, Homes<'a>>,
    pub bookings: Bookings<'a>,
    /// By ordinal.
    pub planned: BTreeMap<u32, Planned>,
    pub picks: Vec<Pick<'a>>,
    /// Of each pick that has any, with its group and host.
    pub gpus: Vec<(&'a Name, &'a Name, Vec<DeviceGrant>)>,
    /// The only hosts that it looks at.
    pub domain: Option<Rc<Domain<'a>>>,
    /// Of all the picks.
    pub taken: Load,
}

impl<'a> Trial<'a> {
    pub(super) fn new(state: &'a State, barriers: &'a Barriers, job: &'a Job) -> Self {
        Trial {
            state,
            job,
            barriers,
            was_displaced: !job.spec().scheduling.replaces.is_empty()
                && (barriers.outranked.get(&job.key).is_some_and(|it| it.after_evictions)
                    || was_displaced(state, job)),
            standing: if barriers.kept.of(&job.key).is_some() {
                Standing::Owner
            } else {
                Standing::NewWork
            },
            is_considerate: false,
            was_offered: false,
            returning: BTreeMap::new(),
            replaced: BTreeMap::new(),
            homes: BTreeMap::new(),
            bookings: Bookings::new(state, job, &barriers.kept_volumes),
            planned: BTreeMap::new(),
            picks: Vec::new(),
            gpus: Vec::new(),
            domain: None,
            taken: Load::default(),
        }
    }

    pub(super) fn considerate(self) -> Self {
        Trial { is_considerate: true, ..self }
    }

    pub(super) fn within(self, domain: Option<Rc<Domain<'a>>>) -> Self {
        Trial { domain, ..self }
    }

    pub(super) fn offered(self) -> Self {
        Trial { was_offered: true, ..self }
    }

    pub(super) fn with_standing(mut self, rank: &Rank) -> Self {
        if !rank.is_new_work && self.standing == Standing::NewWork {
            self.standing = Standing::Repair;
        }
        self
    }

    /// Holds the waiting instances to the hosts that have their volumes, and lets those return that may.
    pub(super) fn placing(
        mut self,
        waiting: impl Iterator<Item = (&'a Name, &'a RangeSet<u32>)>,
    ) -> Self {
        for (group, indexes) in waiting {
            self.homes
                .extend(Homes::of(self.state, self.job, group, indexes).map(|it| (group, it)));
            self.bookings.wait_for(self.state, self.job, group, indexes);
            if self.standing == Standing::NewWork
                && repairs::count(self.state, self.job, group, indexes) > 0
            {
                self.standing = Standing::Repair;
            }
            for attempt in repairs::returning(self.state, self.job, group, indexes) {
                *self.returning.entry((group, &attempt.host)).or_default() += 1;
            }
        }
        for offer in self.job.offers.iter().filter_map(|id| self.state.offer(*id)) {
            for to in offer.first_choices() {
                self.returning
                    .entry((&to.group, &to.host))
                    .and_modify(|it| *it = it.saturating_sub(to.count));
            }
        }
        self
    }

    pub(super) fn replaced_on(&self, group: &Name, host: &Name) -> u32 {
        self.replaced.get(&(group, host)).copied().unwrap_or(0)
    }

    pub(super) fn check(&self, need: &Need, host: &Host) -> Result<(), Misfit> {
        self.check_rules(need, host)?;
        self.check_room(need, host, self.planned.get(&host.ordinal).unwrap_or(&Planned::default()))
    }

    /// All that no eviction can help.
    pub(super) fn check_rules(&self, need: &Need, host: &Host) -> Result<(), Misfit> {
        match need.returning.get(&host.name) {
            Some(1..) => need.filter.admits_back(host)?,
            _ => need.filter.admits(host)?,
        }
        need.check_domain(host)?;
        if let Some(domain) = self.domain.as_ref().filter(|it| !it.hosts.contains(&host.name)) {
            return Err(Misfit::OtherDomain(domain.attribute.into()));
        } else if !need.gpus.suits(host) {
            return Err(Misfit::NoSuchGpus(need.gpus.describe()));
        }
        need.homes.iter().try_for_each(|homes| homes.admit(&host.name))?;
        self.bookings.admit(need.name, host)?;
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
        let mut slots = (!need.gpus.is_empty()).then(|| Slots::of(host, planned));
        let has_gpus =
            |slots: &Option<Slots>| slots.clone().is_none_or(|it| need.gpus.fits(host, it));
        if !has_gpus(&slots) {
            return Err(Misfit::GpusTaken(need.gpus.describe()));
        }
        let is_taken = |port: &u16| {
            planned.ports.contains(port)
                || (host.has_assigned(*port) && !planned.freed_ports.contains(port))
                || self.is_on_offer(host, *port)
        };
        if let Some(port) = need.group.static_ports().find(is_taken) {
            return Err(Misfit::PortAssigned(port));
        }
        for (holder, reserved) in self.binding_on(need, host) {
            room.remove(&reserved.kept_free(), 1);
            slots.iter_mut().for_each(|it| it.remove(&reserved.taken_gpus));
            if !need.load.fits_in(&room)
                || !has_gpus(&slots)
                || need.group.static_ports().any(|port| reserved.ports.contains(&port))
            {
                return Err(Misfit::Reserved(holder.as_told_to(&self.job.key)));
            }
        }
        Ok(())
    }

    /// The room on the host that one more instance has to leave alone, and for whom.
    pub(super) fn binding_on(
        &self,
        need: &Need,
        host: &Host,
    ) -> impl Iterator<Item = (&'a JobKey, &'a Planned)> {
        let is_within_credit = move |credit: &Load| {
            let mut all = self.taken.clone();
            all.add(&need.charge, 1);
            all.fits_in(credit)
        };
        let binding = self.reserved_on(host).filter(move |(_, reservation, _)| {
            !(need.lasts <= self.barriers.gap_before(reservation)
                || self.credit_against(reservation).is_some_and(is_within_credit)
                || (self.was_offered && self.yields_to_credit(reservation)))
        });
        binding.map(|(holder, _, reserved)| (holder, reserved))
    }

    /// Those that bind the job unless it is short, or within its queue's share.
    fn reserved_on(
        &self,
        host: &Host,
    ) -> impl Iterator<Item = (&'a JobKey, &'a Reservation, &'a Planned)> + use<'a> {
        let (standing, priority) = (self.standing, self.job.spec().scheduling.priority);
        let binds = move |it: &Reservation| match standing {
            Standing::NewWork => true,
            Standing::Repair => it.after_evictions || it.binds_up_to > priority,
            Standing::Owner => it.after_evictions,
        };
        let reserved = self.barriers.reservations.against(self.job, host.ordinal);
        reserved
            .filter(move |(_, it, _)| binds(it))
            .chain(self.barriers.kept.against(self.job, host.ordinal))
    }

    fn yields_to_credit(&self, it: &Reservation) -> bool {
        let queue = &self.job.spec().scheduling.queue;
        !it.after_evictions && it.binds_up_to < u8::MAX && it.queue != *queue
    }

    fn credit_against(&self, it: &Reservation) -> Option<&'a Load> {
        let credit = self.barriers.credits.get(&self.job.spec().scheduling.queue);
        credit.filter(|_| self.yields_to_credit(it) && !self.is_considerate)
    }

    /// Each room that an instance could find on the host without evictions, and for how long.
    pub(super) fn openings(&self, host: &Host) -> impl Iterator<Item = (Load, Millis)> + use<> {
        let (free, mut unreserved, mut gap, mut credit) =
            (host.free(), host.free(), Millis(0), None);
        for (_, reservation, reserved) in self.reserved_on(host) {
            unreserved.remove(&reserved.kept_free(), 1);
            gap = gap.max(self.barriers.gap_before(reservation));
            credit = credit.or(self.credit_against(reservation));
        }
        let deserved = credit.map(|credit| {
            let (mut within, mut beyond) = (free.clone(), free.clone());
            beyond.remove(credit, 1);
            within.remove(&beyond, 1);
            (within, FOR_EVER)
        });
        [(unreserved, FOR_EVER), (free, gap)].into_iter().chain(deserved)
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

    /// Supposes one of the job's own attempts gone, or takes that back.
    pub(super) fn suppose_replaced(&mut self, attempt: &'a Attempt, is_gone: bool) {
        let count = self.replaced.entry((&attempt.group, &attempt.host)).or_default();
        *count = if is_gone { *count + 1 } else { *count - 1 };
        if is_gone { self.suppose_gone(attempt) } else { self.suppose_staying(attempt) }
    }

    pub(super) fn was_outranked(&self) -> bool {
        self.barriers.outranked.get(&self.job.key).is_some_and(|it| it.by_another_queue)
    }

    pub(super) fn now(&self) -> orch_core::Timestamp {
        self.barriers.now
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
                - self.replaced_on(need.name, &host.name)
        };
        present + picked.copied().unwrap_or(0)
    }

    pub(super) fn place(&mut self, need: &mut Need<'a>, host: &'a Host, score: Score) {
        let gpus = self.gpus_for(need, host, &[]);
        self.place_with(need, host, score, gpus);
    }

    pub(super) fn place_with(
        &mut self,
        need: &mut Need<'a>,
        host: &'a Host,
        score: Score,
        gpus: Vec<DeviceGrant>,
    ) {
        let (planned, mut load) =
            (self.planned.entry(host.ordinal).or_default(), need.load.clone());
        if !gpus.is_empty() {
            load.set(
                orch_core::model::gpu::DIMENSION,
                gpus.iter().map(|it| u64::from(it.millis())).sum(),
            );
            planned.taken_gpus.add(&gpus);
            self.gpus.push((need.name, &host.name, gpus));
        }
        planned.taken.add(&load, 1);
        planned.ports.extend(need.group.static_ports());
        *planned.instances.entry(need.name.clone()).or_default() += 1;
        self.taken.add(&load, 1);
        need.returning.entry(&host.name).and_modify(|it| *it = it.saturating_sub(1));
        need.homes.iter_mut().for_each(|homes| homes.place(&host.name));
        self.bookings.place(need.name, host);
        self.picks.push(Pick { group: need.name, host, score });
        let rules = &need.group.rules;
        let distinct = rules.distinct.iter().map(|rule| &*rule.attribute).zip(&mut need.distinct);
        let spreads = rules.spreads.iter().map(|spread| &*spread.attribute).zip(&mut need.spreads);
        let domain = need.domain.as_mut().map(|(attribute, counts)| (*attribute, counts));
        for (attribute, counts) in distinct.chain(spreads).chain(domain) {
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

fn hinders(obstacle: &Obstacle, group: &GroupSpec) -> bool {
    match obstacle {
        Obstacle::PortInUse(port) => group.static_ports().any(|own| own == *port),
        Obstacle::NoDynamicPorts => group.dynamic_ports() > 0,
        Obstacle::DiskFull => true,
    }
}
