//! Room that is kept for a waiting job as it comes free: by its victims' leaving, by batch work's
//! ending, or by its own instances' stopping. A reservation is only a hint in memory. A new leader makes it again.

use std::collections::{BTreeMap, BTreeSet};

use orch_core::{Invitation, JobKey, Load, Name, Timestamp, state::Job};

use super::{gpus::GpuUse, planned::Planned};

#[derive(PartialEq, Eq)]
pub(super) struct Reservation {
    /// It binds the jobs of this priority and below.
    pub binds_up_to: u8,
    pub queue: Name,
    /// It is for room that evictions free.
    pub after_evictions: bool,
    /// By when time limits will have freed it. Work that ends before then may use it.
    pub starts_by: Option<Timestamp>,
    pub hosts: BTreeMap<u32, Planned>,
}

impl Reservation {
    pub(super) fn load(&self) -> Load {
        let mut load = Load::default();
        self.hosts.values().for_each(|planned| load.add(&planned.taken, 1));
        load
    }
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
    ) -> impl Iterator<Item = (&'a JobKey, &'a Reservation, &'a Planned)> {
        self.holders_on(host).filter(|holder| **holder != job.key).filter_map(move |holder| {
            let reservation = self.by_job.get(holder)?;
            let own = &job.spec().scheduling;
            // Or a victim of high priority would take back the room that was reclaimed from it.
            let is_rival = reservation.after_evictions && own.queue != reservation.queue;
            (is_rival || own.priority <= reservation.binds_up_to).then_some((
                holder,
                reservation,
                reservation.hosts.get(&host)?,
            ))
        })
    }

    /// What the other jobs of `job`'s queue have reserved, of the reservations that count.
    pub(super) fn in_queue_of(&self, job: &Job, counts: impl Fn(&Reservation) -> bool) -> Load {
        let (queue, mut load) = (&job.spec().scheduling.queue, Load::default());
        let others = self.all().filter(|(holder, it)| **holder != job.key && it.queue == *queue);
        others.filter(|(_, it)| counts(it)).for_each(|(_, it)| load.add(&it.load(), 1));
        load
    }

    /// Room that an offer holds is not reserved as well: counted twice, it would have others evict
    /// for room that is there.
    pub(super) fn note_offered(&mut self, job: &Job, host: u32, to: &Invitation) {
        let planned = self.by_job.get_mut(&job.key).and_then(|it| it.hosts.get_mut(&host));
        if let Some((planned, group)) = planned.zip(job.spec().groups.get(&to.group)) {
            planned.taken.remove(&group.load(), to.count);
            planned.taken_gpus.remove(&GpuUse::of(&to.gpus));
            planned.taken_gpus.limit_to(planned.taken.gpu_millis());
        }
    }

    /// What was coming may now be free, and must not count twice. The next review counts again.
    pub(super) fn note_end_on(&mut self, host: u32) {
        for holder in self.by_host.get(&host).into_iter().flatten() {
            let planned = self.by_job.get_mut(holder).and_then(|it| it.hosts.get_mut(&host));
            planned.into_iter().for_each(|it| it.coming = Load::default());
        }
    }

    /// The job that the queue's other work backfills around.
    pub(super) fn timed_holder_in(&self, queue: &Name) -> Option<&JobKey> {
        let timed = self.all().find(|(_, it)| it.starts_by.is_some() && it.queue == *queue);
        timed.map(|(holder, _)| holder)
    }

    pub(super) fn take(&mut self, job: &JobKey) -> Option<Reservation> {
        let old = self.by_job.remove(job)?;
        for host in old.hosts.keys() {
            if self
                .by_host
                .get_mut(host)
                .is_some_and(|holders| holders.remove(job) && holders.is_empty())
            {
                self.by_host.remove(host);
            }
        }
        Some(old)
    }

    /// Returns the hosts on which less is reserved than before.
    pub(super) fn set(&mut self, job: &JobKey, reservation: Option<Reservation>) -> Vec<u32> {
        let old = self.take(job).map(|old| old.hosts).unwrap_or_default();
        let kept = |host: &u32, was: &Planned| {
            reservation
                .as_ref()
                .and_then(|new| new.hosts.get(host))
                .is_some_and(|now| now.instances == was.instances)
        };
        let released =
            old.iter().filter(|(host, was)| !kept(host, was)).map(|(host, _)| *host).collect();
        if let Some(mut reservation) = reservation {
            reservation.hosts.retain(|_, planned| !planned.instances.is_empty());
            // Only a trial supposes anything gone, and it must not make two reservations differ.
            reservation.hosts.values_mut().for_each(Planned::forget_freed);
            for host in reservation.hosts.keys() {
                self.by_host.entry(*host).or_default().insert(job.clone());
            }
            self.by_job.insert(job.clone(), reservation);
        }
        released
    }
}
