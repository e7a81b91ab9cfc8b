//! Finds the blocked jobs that a change could help.

use std::collections::BTreeSet;

use orch_core::{Fact, JobKey, Load, Name, State, state::Host};

use super::{
    Scheduler,
    barriers::FOR_EVER,
    line::Size,
    preempt::{Victims, outranks_in_queue},
    trial::Trial,
    waiting::{Awaits, Opening},
};
use crate::scheduler::demand::Demand;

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
    pub(super) fn wake_step(&mut self, state: &State, demand: &Demand) -> bool {
        let now = self.barriers.now;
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
                .for_each(|host| self.wake_for_host(state, host, is_altered));
        } else if let Some((key, own)) = self.protections.pop_due(now) {
            let Some(job) = state.job(&key) else { return true };
            match own {
                Some(id) => state.attempt(id).iter().for_each(|it| self.changes.improve(&it.host)),
                None => state.presences(job).for_each(|(_, host, _)| self.changes.improve(host)),
            }
            self.changes.relieved_queues.insert(job.spec().scheduling.queue.clone());
        } else if let Some(queue) = self.changes.relieved_queues.pop_first() {
            self.wake_for_queues(state, |name| *name == queue);
        } else if self.review_due().is_some_and(|due| due <= now) {
            self.review_reservations(state, demand);
        } else {
            return self.choose_among_awake(state, demand);
        }
        true
    }

    fn wake_for_host(&mut self, state: &State, host: &Host, is_altered: bool) {
        // Jobs that were told that there is no host deserve a better reason.
        let is_first = state.hosts().len() == 1;
        self.waiting.wake(|class, sleepers| match class.awaits {
            // A host adds to what a queue may use beside the others' guarantees.
            _ if is_altered && (is_first || sleepers.is_limited) => {
                Some(Opening::Anywhere(Size::ANY))
            }
            Awaits::Host if !is_altered => None,
            _ => Some(Opening::Host(host.ordinal)),
        });
        // A holder may stand behind others of its class, for whom its room is out of reach.
        let barriers = &self.barriers;
        let has_room = |holder: &&JobKey| {
            let planned =
                barriers.reservations.of(holder).and_then(|it| it.hosts.get(&host.ordinal));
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

    /// Wakes the jobs of these queues that could now be allowed, or reclaim.
    pub(super) fn wake_for_queues(&mut self, state: &State, of_queue: impl Fn(&Name) -> bool) {
        let (barriers, shares) = (&self.barriers, &self.shares);
        self.waiting.wake(|class, sleepers| {
            let queue =
                Some(&class.queue).filter(|it| class.awaits == Awaits::Room && of_queue(it))?;
            if sleepers.is_limited {
                return Some(Opening::Anywhere(Size::ANY));
            }
            let credit = barriers
                .credits
                .get(queue)
                .filter(|_| shares.debtors(state, queue).next().is_some())?;
            Some(Opening::Anywhere(Size::of(credit, &class.devices)))
        });
        let holders = barriers
            .reservations
            .all()
            .filter(|(_, it)| !it.after_evictions && of_queue(&it.queue));
        self.dirty_jobs.extend(holders.map(|(holder, _)| holder.clone()));
    }

    /// One member stands for its class in all but size.
    pub(super) fn choose_among_awake(&mut self, state: &State, demand: &Demand) -> bool {
        let (barriers, shares, hosts) = (&self.barriers, &self.shares, &self.hosts);
        self.waiting.decide(|class, sleepers| {
            let (first, group) = sleepers.line.first(|_| true)?;
            let Some(job) = state.job(&first.job) else { return Some(first.clone()) };
            let trial = Trial::new(state, barriers, job).with_standing(first);
            let victims = Victims::of(&trial, shares, hosts.total(), &Load::default());
            let size_of = |load: &Load| Size::of(load, &class.devices);
            let (mut openings, need) = (Vec::from_iter(sleepers.elsewhere), trial.need(group));
            let wanted = demand.of(&job.key).and_then(|wanted| wanted.get(group));
            for host in sleepers.hosts.iter().filter_map(|ordinal| hosts.get(*ordinal)) {
                // With a standby version, what waits may need less than the current one does.
                let Some(need) = need.as_ref().filter(|_| job.standby().is_none()) else {
                    openings.push(Size::ANY);
                    break;
                };
                if job.spec().is_per_host() && !wanted.is_some_and(|it| it.contains(&host.ordinal))
                {
                    continue;
                } else if class.awaits == Awaits::Host {
                    openings.extend(
                        need.filter.admits(host).is_ok().then(|| size_of(&host.info.size())),
                    );
                } else if trial.check_rules(need, host).is_ok() {
                    openings.extend(trial.openings(host).map(|(room, lasts)| {
                        let room = if class.gpus.is_empty() {
                            hosts.gpus.narrow(host, room)
                        } else {
                            room
                        };
                        Size { lasts, ..size_of(&room) }
                    }));
                    openings.extend(
                        victims
                            .as_ref()
                            .and_then(|it| it.most_room_on(&trial, host))
                            .map(|it| size_of(&it)),
                    );
                }
            }
            let mut total = [Size::ANY; 2];
            if class.awaits == Awaits::Room {
                let allowance = shares.allowance(state, &class.queue);
                let promised = barriers.promised_before(job, Some(FOR_EVER));
                let is_limited = !shares
                    .allowance_if(state, &class.queue, &promised, &Load::default())
                    .covers(&sleepers.largest);
                // It is told afresh by a look everywhere, and else must not be forgotten.
                sleepers.is_limited =
                    is_limited || (sleepers.is_limited && sleepers.elsewhere != Some(Size::ANY));
                if job.standby().is_none() && !outranks_in_queue(job, shares) {
                    total[0] = size_of(&allowance.most_of(&class.devices));
                    total[1] = if victims.is_some() { Size::ANY } else { size_of(&shares.free()) };
                }
            }
            let could_fit = |size: &Size| {
                openings.iter().any(|room| size.fits_in(room))
                    && total.iter().all(|total| size.adds_up_within(total))
                    && !sleepers.too_large.iter().any(|failed| failed.fits_in(size))
            };
            // Backfill takes the shortest first. The line keeps its order in who is reserved for.
            let next = match barriers.reservations.timed_holder_in(&class.queue) {
                Some(holder) => sleepers.line.shortest(could_fit, |(own, _), (other, _)| {
                    own.job != *holder && other.share <= own.share
                }),
                None => sleepers.line.first(could_fit),
            };
            next.map(|(rank, _)| rank.clone())
        })
    }
}
