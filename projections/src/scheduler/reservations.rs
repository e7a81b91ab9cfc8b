//! Room that is kept for a waiting job as it comes free: by its victims' leaving, or by batch work's
//! ending. A reservation is only a hint in memory. A new leader makes it again.

use std::collections::{BTreeMap, BTreeSet};

use orch_core::{Invitation, JobKey, Load, Name, state::Job};

use super::planned::Planned;

pub(super) struct Reservation {
    /// It binds the jobs of this priority and below.
    pub binds_up_to: u8,
    pub queue: Name,
    /// It is for room that evictions free.
    pub after_evictions: bool,
    pub hosts: BTreeMap<u32, Planned>,
}

#[derive(Default)]
pub(super) struct Reservations {
    by_job: BTreeMap<JobKey, Reservation>,
    by_host: BTreeMap<u32, BTreeSet<JobKey>>,
}

impl Reservations {
    pub(super) fn of(&self, job: &JobKey) -> Option<&Reservation> {
        self.by_job.get(job)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = (&JobKey, &Reservation)> {
        self.by_job.iter()
    }

    pub(super) fn holders_on(&self, host: u32) -> impl Iterator<Item = &JobKey> {
        self.by_host.get(&host).into_iter().flatten()
    }

    /// The room on a host that `job` has to leave alone, and for whom.
    pub(super) fn against<'a>(
        &'a self,
        job: &'a Job,
        host: u32,
    ) -> impl Iterator<Item = (&'a JobKey, &'a Planned)> {
        self.holders_on(host).filter(|holder| **holder != job.key).filter_map(move |holder| {
            let reservation = self.by_job.get(holder)?;
            let own = &job.spec().scheduling;
            // Or a victim of high priority would take back the room that was reclaimed from it.
            let is_rival = reservation.after_evictions && own.queue != reservation.queue;
            (is_rival || own.priority <= reservation.binds_up_to)
                .then_some((holder, reservation.hosts.get(&host)?))
        })
    }

    /// What evictions are freeing for the other jobs of `job`'s queue.
    pub(super) fn coming_to_queue_of(&self, job: &Job) -> Load {
        self.coming(job, 0)
    }

    /// The part of that which is for jobs of at least its priority.
    pub(super) fn coming_before(&self, job: &Job) -> Load {
        self.coming(job, job.spec().scheduling.priority)
    }

    fn coming(&self, job: &Job, priority: u8) -> Load {
        let queue = &job.spec().scheduling.queue;
        let others = self
            .all()
            .filter(|(holder, it)| **holder != job.key && it.after_evictions && it.queue == *queue)
            .filter(|(_, it)| it.binds_up_to >= priority);
        let mut load = Load::default();
        others
            .flat_map(|(_, it)| it.hosts.values())
            .for_each(|planned| load.add(&planned.taken, 1));
        load
    }

    /// Room that an offer holds is not reserved as well: counted twice, it would have others evict
    /// for room that is there.
    pub(super) fn note_offered(&mut self, job: &Job, host: u32, to: &Invitation) {
        let planned = self.by_job.get_mut(&job.key).and_then(|it| it.hosts.get_mut(&host));
        if let Some((planned, group)) = planned.zip(job.spec().groups.get(&to.group)) {
            planned.taken.remove(&group.load(), to.count);
        }
    }

    /// Returns the hosts on which less is reserved than before.
    pub(super) fn set(&mut self, job: &JobKey, reservation: Option<Reservation>) -> Vec<u32> {
        let old = self.by_job.remove(job).map(|old| old.hosts).unwrap_or_default();
        for host in old.keys() {
            if self
                .by_host
                .get_mut(host)
                .is_some_and(|holders| holders.remove(job) && holders.is_empty())
            {
                self.by_host.remove(host);
            }
        }
        let kept = |host: &u32, was: &Planned| {
            reservation
                .as_ref()
                .and_then(|new| new.hosts.get(host))
                .is_some_and(|now| now.instances == was.instances)
        };
        let released =
            old.iter().filter(|(host, was)| !kept(host, was)).map(|(host, _)| *host).collect();
        if let Some(mut reservation) = reservation {
            reservation.hosts.retain(|_, planned| !planned.taken.is_zero());
            for host in reservation.hosts.keys() {
                self.by_host.entry(*host).or_default().insert(job.clone());
            }
            self.by_job.insert(job.clone(), reservation);
        }
        released
    }
}
