//! Finds the blocked jobs that a change could help, and keeps the reservations current.

use std::collections::{BTreeMap, BTreeSet};

use orch_core::{Fact, JobKey, Load, Millis, Name, State, Timestamp, spec::JobKind, state::Host};

use super::{
    Scheduler,
    gangs::Lack,
    preempt::Victims,
    reservations::Reservation,
    starvation::room_to_reserve,
    trial::Trial,
    waiting::{Awaits, Shape},
    wants::Wants,
};
use crate::scheduler::demand::Demand;

pub(super) const REVIEW_EVERY: Millis = Millis::seconds(2);
/// Starving jobs that one review tries to find a reservation for.
const REVIEWED_JOBS: usize = 16;

/// What has happened that blocked jobs have not been held against yet.
#[derive(Default)]
pub(super) struct Changes {
    /// Hosts that may take something that they could not.
    improved_hosts: BTreeSet<Name>,
    /// Those among them that are new, or have other labels, taints or sizes.
    altered_hosts: BTreeSet<Name>,
    /// Queues that use less.
    pub relieved_queues: BTreeSet<Name>,
    /// Hosts whose reservation has shrunk. They wait for the next review, so that two jobs cannot
    /// keep waking each other.
    pub loosened_hosts: BTreeSet<u32>,
    /// What the queues deserved at the last review.
    deserved: BTreeMap<Name, Load>,
}

impl Changes {
    pub(super) fn improve(&mut self, host: &Name) {
        self.improved_hosts.insert(host.clone());
    }

    pub(super) fn notice(&mut self, state: &State, fact: &Fact) {
        match fact {
            Fact::HostJoined(_) | Fact::HostMarked(_) | Fact::HostCordoned(_) => {
                self.improved_hosts.extend(fact.host().cloned());
                self.altered_hosts.extend(fact.host().cloned());
            }
            // A job may have been waiting to run with this one, or for its replacer to go.
            Fact::HostObstacleCleared(_) | Fact::JobScheduled(_) | Fact::JobEvicted(_) => {
                self.improved_hosts.extend(fact.host().cloned());
            }
            Fact::JobStateUpdated(updated) if updated.status.state.has_ended() => {
                self.improve(&updated.host)
            }
            // Its conflicts, priority or queue may no longer be in others' way.
            Fact::JobSubmitted(submitted) => {
                let hosts =
                    state.job(&submitted.job).into_iter().flat_map(|job| state.presences(job));
                self.improved_hosts.extend(hosts.map(|(_, host, _)| host.clone()));
            }
            _ => {}
        }
    }
}

impl Scheduler {
    pub(super) fn wake_step(&mut self, state: &State, demand: &Demand, now: Timestamp) -> bool {
        if let Some(name) = self
            .changes
            .improved_hosts
            .pop_first()
            .or_else(|| self.barriers.backed_off.pop_due(now))
        {
            let is_altered = self.changes.altered_hosts.remove(&name);
            state
                .host(&name)
                .into_iter()
                .for_each(|host| self.wake_for_host(state, demand, host, is_altered));
        } else if let Some(queue) = self.changes.relieved_queues.pop_first() {
            self.waiting.wake(Awaits::Allowance, |shape, _, _| shape.queue == queue);
            self.wake_claimants(state, |name| *name == queue);
        } else if self.next_review.take_if(|due| *due <= now).is_some() {
            self.review_reservations(state, demand, now);
        } else {
            return false;
        }
        true
    }

    fn wake_for_host(&mut self, state: &State, demand: &Demand, host: &Host, is_altered: bool) {
        let (barriers, shares, total) = (&self.barriers, &self.shares, self.hosts.total());
        let free = host.free();
        let helps = |shape: &Shape, key: &JobKey, group: &Name, supposing: Supposing| {
            // With a standby version, what waits may need less than the current one does.
            let Some(job) = state.job(key).filter(|job| job.standby().is_none()) else {
                return true;
            };
            let trial = Trial::new(state, barriers, job);
            let victims = (supposing == Supposing::Evictions)
                .then(|| Victims::of(&trial, shares, total, &Load::default()))
                .flatten();
            let room = if supposing == Supposing::Empty || victims.is_some() {
                &host.info.size()
            } else {
                &free
            };
            let wants_this_host = || {
                job.spec().kind != JobKind::System
                    || demand
                        .of(key)
                        .and_then(|wanted| wanted.get(group))
                        .is_some_and(|hosts| hosts.contains(&host.ordinal))
            };
            let need = (shape.load.fits_in(room) && wants_this_host())
                .then(|| trial.need(group))
                .flatten();
            need.is_some_and(|need| match supposing {
                Supposing::Empty => need.filter.admits(host).is_ok(),
                Supposing::Evictions => {
                    trial.check(&need, host).is_ok()
                        || victims.is_some_and(|victims| victims.on(&trial, &need, host).is_some())
                }
            })
        };
        self.waiting
            .wake(Awaits::Room, |shape, key, group| helps(shape, key, group, Supposing::Evictions));
        if is_altered {
            // Jobs that were told that there is no host deserve a better reason.
            let is_first = state.hosts().len() == 1;
            self.waiting.wake(Awaits::Host, |shape, key, group| {
                is_first || helps(shape, key, group, Supposing::Empty)
            });
            self.waiting.wake(Awaits::Allowance, |_, _, _| true);
        }
        // A holder may stand behind others of its shape, for whom its room is out of reach.
        let has_room = |holder: &&JobKey| {
            let planned = barriers
                .reservations
                .of(holder)
                .and_then(|reservation| reservation.hosts.get(&host.ordinal));
            let groups = planned.into_iter().flat_map(|planned| planned.instances.keys());
            let trial = state.job(holder).map(|job| Trial::new(state, barriers, job));
            trial.is_none_or(|trial| {
                groups
                    .filter_map(|group| trial.need(group))
                    .any(|need| trial.check(&need, host).is_ok())
            })
        };
        self.dirty_jobs
            .extend(barriers.reservations.holders_on(host.ordinal).filter(has_room).cloned());
    }

    /// Wakes the jobs of these queues that could now reclaim.
    fn wake_claimants(&mut self, state: &State, of_queue: impl Fn(&Name) -> bool) {
        let (barriers, shares, total) = (&self.barriers, &self.shares, self.hosts.total());
        if shares.queues().nth(1).is_some() {
            self.waiting.wake(Awaits::Room, |shape, key, _| {
                let trial = state
                    .job(key)
                    .filter(|_| of_queue(&shape.queue))
                    .map(|job| Trial::new(state, barriers, job));
                let victims =
                    trial.and_then(|trial| Victims::of(&trial, shares, total, &Load::default()));
                victims.is_some_and(|victims| victims.can_reclaim())
            });
        }
    }

    fn review_reservations(&mut self, state: &State, demand: &Demand, now: Timestamp) {
        let deserved: BTreeMap<Name, Load> = self
            .shares
            .queues()
            .map(|(name, queue)| (name.clone(), queue.deserved.clone()))
            .collect();
        if std::mem::replace(&mut self.changes.deserved, deserved) != self.changes.deserved {
            self.wake_claimants(state, |_| true);
            self.waiting.wake(Awaits::Allowance, |_, _, _| true);
        }
        let holders = self
            .barriers
            .reservations
            .all()
            .map(|(holder, it)| (holder.clone(), it.after_evictions));
        let (preempting, starving): (Vec<_>, Vec<_>) =
            holders.partition(|(_, after_evictions)| *after_evictions);
        self.dirty_jobs.extend(preempting.into_iter().map(|(holder, _)| holder));

        // Taken away first, or they would stand in the way of a job that has come before them.
        let mut loosened = std::mem::take(&mut self.changes.loosened_hosts);
        for (holder, _) in starving {
            loosened.extend(self.barriers.reservations.set(&holder, None));
        }
        let overdue = self
            .starving
            .overdue(now)
            .filter(|(key, _)| self.barriers.reservations.of(key).is_none());
        let overdue: Vec<(JobKey, u8)> =
            overdue.take(REVIEWED_JOBS).map(|(key, binds)| (key.clone(), binds)).collect();
        let first = overdue.into_iter().find_map(|(key, binds)| {
            Some((self.reservation_for(state, demand, &key, binds)?, key))
        });
        if let Some((reservation, key)) = first {
            self.barriers.reservations.set(&key, Some(reservation));
        }
        for host in loosened.into_iter().filter_map(|ordinal| self.hosts.get(ordinal)) {
            self.changes.improve(&host.name);
        }
        self.next_review = (!self.starving.is_empty()).then_some(now + REVIEW_EVERY);
    }

    fn reservation_for(
        &mut self,
        state: &State,
        demand: &Demand,
        key: &JobKey,
        binds_up_to: u8,
    ) -> Option<Reservation> {
        let job = state.job(key)?;
        let queue = job.spec().scheduling.queue.clone();
        let is_over_its_share = self
            .shares
            .queue(&queue)
            .is_some_and(|account| !account.used.fits_in(&account.deserved));
        let wanted = demand.of(key).filter(|_| !is_over_its_share)?;
        let wants = Wants::of(state, job, wanted, &Lack::of(job, wanted));
        self.hosts.prepare(job);
        let trial = Trial::new(state, &self.barriers, job);
        let hosts =
            room_to_reserve(trial, &self.hosts, &wants, &self.shares.allowance(state, &queue))?;
        Some(Reservation { binds_up_to, queue, after_evictions: false, hosts })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Supposing {
    /// That its possible victims were gone.
    Evictions,
    /// That the host were empty.
    Empty,
}
