//! Keeps a stream of small jobs from starving a large one.
//!
//! The first job in each queue that would fit once batch work has ended gets a reservation on the
//! hosts closest to that, and in the queue's allowance. No two are for the same room, so two gangs
//! cannot each hold half. Other work backfills what is not reserved, and what it would leave in time.

use std::{cmp::Reverse, collections::BTreeMap};

use orch_core::{
    JobKey, Load, Millis, Name, Score, Seq, State, Timestamp,
    spec::JobKind,
    state::{Attempt, Job},
};

use super::{
    Scheduler,
    barriers::{FOR_EVER, lasts},
    gangs::Lack,
    gpus::GpuUse,
    hosts::HostIndex,
    planned::Planned,
    reservations::Reservation,
    shares::Allowance,
    topology,
    trial::Trial,
    wants::Wants,
};
use crate::scheduler::demand::Demand;

const REVIEW_EVERY: Millis = Millis::seconds(2);
/// The jobs of a queue that one review looks at.
const REVIEWED_JOBS: usize = 16;
/// If none of those can have a reservation, the next ones are looked at for this long.
const PASSED_OVER_FOR: Millis = Millis::seconds(60);
/// After this long without a placement, a job's reservation binds jobs of lower priority.
const BINDS_LOWER_AFTER: Millis = Millis::seconds(5);
/// And after this long, those of its own.
const BINDS_EQUAL_AFTER: Millis = Millis::seconds(30);

/// By priority, then by when it was last served, then by age. By age alone, an old job with many small
/// tasks would keep the queue's reservation from a wide one for as long as it had any left.
type Place = (Reverse<u8>, Timestamp, Seq);

struct Starved {
    job: JobKey,
    /// When it was last served.
    since: Timestamp,
    passed_over_until: Timestamp,
}

/// The jobs that wait for room, by queue.
#[derive(Default)]
pub(super) struct Starving {
    lines: BTreeMap<Name, BTreeMap<Place, Starved>>,
    places: BTreeMap<JobKey, (Name, Place)>,
    /// What the queues deserved at the last review.
    deserved: BTreeMap<Name, Load>,
    /// The state's length then.
    reviewed_seq: Seq,
    /// Unless something happens, a review before this would find what the last one did.
    quiet_until: Option<Timestamp>,
}

impl Starving {
    pub(super) fn add(&mut self, job: &Job, now: Timestamp) {
        let new = || Starved { job: job.key.clone(), since: now, passed_over_until: now };
        let (starved, own) = (self.take(&job.key).unwrap_or_else(new), &job.spec().scheduling);
        let place = (Reverse(own.priority), starved.since, job.id);
        self.lines.entry(own.queue.clone()).or_default().insert(place, starved);
        self.places.insert(job.key.clone(), (own.queue.clone(), place));
    }

    pub(super) fn remove(&mut self, job: &JobKey) {
        self.take(job);
    }

    fn take(&mut self, job: &JobKey) -> Option<Starved> {
        let (queue, place) = self.places.remove(job)?;
        let starved = self.lines.get_mut(&queue)?.remove(&place);
        self.lines.retain(|_, line| !line.is_empty());
        starved
    }

    /// The queue's jobs of a higher priority than this, in their order.
    pub(super) fn above<'a>(
        &'a self,
        queue: &Name,
        priority: u8,
    ) -> impl Iterator<Item = &'a JobKey> + use<'a> {
        let line = self.lines.get(queue).into_iter().flatten();
        line.take_while(move |((Reverse(own), ..), _)| *own > priority).map(|(_, it)| &it.job)
    }

    /// Those of the first that have waited long enough, each with the highest priority that it binds.
    fn overdue(&self, queue: &Name, now: Timestamp) -> Vec<(Place, JobKey, u8)> {
        let line = self.lines.get(queue).into_iter().flatten();
        let first = line.filter(|(_, it)| it.passed_over_until <= now).take(REVIEWED_JOBS);
        let overdue =
            first.filter_map(|(place @ (Reverse(priority), ..), it)| match now.since(it.since) {
                waited if waited >= BINDS_EQUAL_AFTER => Some((*place, it.job.clone(), *priority)),
                waited if waited >= BINDS_LOWER_AFTER => {
                    Some((*place, it.job.clone(), priority - 1))
                }
                _ => None,
            });
        overdue.collect()
    }

    /// When time alone next changes who is overdue.
    fn next_change(&self, now: Timestamp) -> Option<Timestamp> {
        let times = self.lines.values().flat_map(|line| {
            let mut reviewed = 0;
            let first = line.values().take_while(move |it| {
                reviewed += usize::from(it.passed_over_until <= now);
                reviewed <= REVIEWED_JOBS
            });
            first.flat_map(|it| {
                [it.passed_over_until, it.since + BINDS_LOWER_AFTER, it.since + BINDS_EQUAL_AFTER]
            })
        });
        times.filter(|it| *it > now).min()
    }
}

impl Scheduler {
    pub(super) fn review_soon(&mut self) {
        self.resume_reviews(self.barriers.now);
        self.next_review.get_or_insert(self.barriers.now + REVIEW_EVERY);
    }

    /// Passes over the reviews that would change nothing, which in a simulated week are most.
    pub(super) fn review_due(&self) -> Option<Timestamp> {
        let due = self.next_review?;
        let quiet = self.starving.quiet_until.map_or(0, |until| until.since(due).0);
        Some(due + Millis(quiet.checked_next_multiple_of(REVIEW_EVERY.0)?))
    }

    /// Something has happened, so the next review in their usual beat takes place.
    pub(super) fn resume_reviews(&mut self, now: Timestamp) {
        if let Some(until) = self.starving.quiet_until {
            self.starving.quiet_until = Some(until.min(now));
            self.next_review = self.review_due();
            self.starving.quiet_until = None;
        }
    }

    pub(super) fn review_reservations(&mut self, state: &State, demand: &Demand) {
        (self.next_review, self.starving.quiet_until) = (None, None);
        self.refresh(state);
        let deserved = self.shares.queues().map(|(name, it)| (name.clone(), it.deserved.clone()));
        if std::mem::replace(&mut self.starving.deserved, deserved.collect())
            != self.starving.deserved
        {
            self.wake_for_queues(state, |_| true);
        }
        if std::mem::replace(&mut self.starving.reviewed_seq, state.next_seq()) != state.next_seq()
            || self.barriers.backed_off.next().is_some()
            || self.protections.next().is_some()
        {
            self.dirty_jobs.extend(self.short_of_room.iter().cloned());
        }
        let holders = self
            .barriers
            .reservations
            .all()
            .map(|(holder, it)| (holder.clone(), it.after_evictions));
        let (preempting, starving): (Vec<_>, Vec<_>) = holders.partition(|(_, it)| *it);
        let mut is_quiet = preempting.is_empty()
            && self.short_of_room.is_empty()
            && self.barriers.backed_off.next().is_none();
        self.dirty_jobs.extend(preempting.into_iter().map(|(holder, _)| holder));

        // Taken away first, or they would stand in the way of a job that has come before them.
        let mut old: BTreeMap<_, _> = starving
            .into_iter()
            .filter_map(|(holder, _)| {
                Some((holder.clone(), self.barriers.reservations.take(&holder)?))
            })
            .collect();
        let mut queues: Vec<_> = self
            .starving
            .lines
            .iter()
            .map(|(queue, line)| (line.keys().next().copied(), queue.clone()))
            .collect();
        queues.sort();
        for (_, queue) in queues {
            let Some((key, new)) = self.first_reservation_in(state, demand, &queue) else {
                // Those that it has passed over make way for others.
                is_quiet &= self.starving.lines[&queue].len() <= REVIEWED_JOBS
                    || self.starving.overdue(&queue, self.barriers.now).is_empty();
                continue;
            };
            self.barriers.reservations.set(&key, Some(new));
            if old.get(&key) == self.barriers.reservations.of(&key) {
                old.remove(&key);
            } else {
                self.reasons.doubt(key, self.barriers.now);
            }
        }
        for (holder, reservation) in old {
            self.changes.loosened_hosts.extend(reservation.hosts.keys());
            self.changes.relieved_queues.insert(reservation.queue);
            self.reasons.doubt(holder, self.barriers.now);
        }
        for ordinal in std::mem::take(&mut self.changes.loosened_hosts) {
            self.hosts.get(ordinal).into_iter().for_each(|host| self.changes.improve(&host.name));
        }
        if !(self.starving.lines.is_empty() && self.short_of_room.is_empty()) {
            self.review_soon();
        }
        if is_quiet {
            let starts = self.barriers.reservations.all().filter_map(|(_, it)| it.starts_by);
            let change = starts.chain(self.starving.next_change(self.barriers.now)).min();
            self.starving.quiet_until = Some(change.unwrap_or(Timestamp(u64::MAX)));
        }
    }

    fn first_reservation_in(
        &mut self,
        state: &State,
        demand: &Demand,
        queue: &Name,
    ) -> Option<(JobKey, Reservation)> {
        let (now, overdue) = (self.barriers.now, self.starving.overdue(queue, self.barriers.now));
        for (_, key, binds_up_to) in &overdue {
            if self.barriers.reservations.of(key).is_none()
                && let Some(it) = self.reservation_for(state, demand, key, *binds_up_to)
            {
                return Some((key.clone(), it));
            }
        }
        let line = self.starving.lines.get_mut(queue).filter(|line| line.len() > REVIEWED_JOBS)?;
        for (place, ..) in overdue {
            line.entry(place).and_modify(|it| it.passed_over_until = now + PASSED_OVER_FOR);
        }
        None
    }

    fn reservation_for(
        &mut self,
        state: &State,
        demand: &Demand,
        key: &JobKey,
        binds_up_to: u8,
    ) -> Option<Reservation> {
        let (job, wanted) = (state.job(key)?, demand.of(key)?);
        self.hosts.prepare(job);
        let queue = job.spec().scheduling.queue.clone();
        let wants =
            Wants::of(state, job, wanted, &Lack::of(state, job, wanted)).with_held(state, job);
        let account = self.shares.queue(&queue)?;
        let users = account.users.iter().filter_map(|key| state.job(key));
        let batch = users.filter(|it| it.spec().kind == JobKind::Batch);

        // Beyond its queue's share it would take another's, which would then reclaim it.
        let mut then = account.used.clone();
        then.remove(&account.ending, 1);
        then.add(&wants.least_load(), 1);
        let has_rivals = self.shares.queues().any(|(name, it)| {
            *name != queue && (!it.used.is_zero() || self.starving.lines.contains_key(name))
        });
        if has_rivals
            && !(account.used.fits_in(&account.deserved) && then.fits_in(&account.deserved))
        {
            return None;
        }
        let allowance_if =
            |freed: &Load| self.shares.allowance_if(state, &queue, &Load::default(), freed);
        let trial = Trial::new(state, &self.barriers, job).placing(wants.indexes()).considerate();
        let allowance = allowance_if(&account.ending);
        let hosts = topology::choices(trial, &self.hosts, &wants)
            .find_map(|trial| room_to_reserve(trial, &self.hosts, &wants, &allowance))?;
        let mut reservation = Reservation {
            binds_up_to,
            queue: queue.clone(),
            after_evictions: false,
            starts_by: None,
            hosts,
        };

        if !self.barriers.policy.backfill {
            return Some(reservation);
        }
        let needed = reservation.load();
        let of_queue = batch.flat_map(|it| state.attempts_of_job(it)).map(AsRef::as_ref);
        let allowed = freed_by(state, of_queue, |freed| allowance_if(freed).covers(&needed));
        let on_hosts = reservation.hosts.iter().filter(|(_, it)| !it.instances.is_empty()).map(
            |(ordinal, planned)| {
                let host = self.hosts.get(*ordinal)?;
                freed_by(state, state.attempts_on(host).map(AsRef::as_ref), |freed| {
                    let mut room = host.free();
                    room.add(freed, 1);
                    planned.taken.fits_in(&room)
                        && (planned.ports.is_empty() || *freed == planned.freed)
                })
            },
        );
        let times: Option<Vec<_>> = on_hosts.chain([allowed]).collect();
        reservation.starts_by =
            times.and_then(|it| it.into_iter().max()).filter(|it| *it > self.barriers.now);
        self.count_what_is_coming(state, &mut reservation);
        Some(reservation)
    }

    /// Any work may have the free room that the reserved job will not need. Only a host's first
    /// reservation counts on what is coming there.
    fn count_what_is_coming(&self, state: &State, reservation: &mut Reservation) {
        let Some(start) = reservation.starts_by else { return };
        for (ordinal, planned) in &mut reservation.hosts {
            let is_first = self.barriers.reservations.holders_on(*ordinal).next().is_none();
            let host =
                self.hosts.get(*ordinal).filter(|_| is_first && !planned.instances.is_empty());
            let attempts = host.into_iter().flat_map(|host| state.attempts_on(host));
            let in_time = attempts.filter(|it| end_of(state, it).is_some_and(|end| end <= start));
            in_time.for_each(|it| planned.coming.add(&it.load(), 1));
        }
    }
}

/// When its time limit frees a live attempt's room, if it has one.
fn end_of(state: &State, attempt: &Attempt) -> Option<Timestamp> {
    let job = state.job(&attempt.job).filter(|_| attempt.is_live())?;
    let group = job.version(attempt.version)?.spec.groups.get(&attempt.group)?;
    let lasts = Some(lasts(job, group, job.time_limit_of(attempt))).filter(|it| *it != FOR_EVER)?;
    // Its limit counts from its start, which was no later than this.
    let started = if attempt.restarts() == 0 { attempt.health_time } else { attempt.placed_time };
    Some(started + lasts)
}

/// By when enough of these attempts will have reached their time limits. None if they never do.
fn freed_by<'a>(
    state: &State,
    attempts: impl Iterator<Item = &'a Attempt>,
    is_enough: impl Fn(&Load) -> bool,
) -> Option<Timestamp> {
    let (mut freed, mut time) = (Load::default(), Timestamp::default());
    if is_enough(&freed) {
        return Some(time);
    }
    let mut ends: Vec<_> =
        attempts.filter_map(|it| Some((end_of(state, it)?, it.load()))).collect();
    ends.sort();
    let is_reached = ends.into_iter().any(|(end, load)| {
        freed.add(&load, 1);
        time = end;
        is_enough(&freed)
    });
    is_reached.then_some(time)
}

/// Where one instance, or what the gang lacks, would go if the batch work there had ended.
fn room_to_reserve<'a>(
    mut trial: Trial<'a>,
    hosts: &'a HostIndex,
    wants: &Wants<'a>,
    allowance: &Allowance,
) -> Option<BTreeMap<u32, Planned>> {
    let is_system = trial.job.spec().is_per_host();
    let is_usable = wants.fill(&mut trial, 1, |trial, need, want, count| {
        let goal = trial.picks.len()
            + count.min(allowance.instances_after(&trial.taken, &need.charge)) as usize;
        let closest = hosts.pool(&need.group.rules).closest_to(need.load.clone(), hosts);
        let mut closest = closest.filter(|host| !is_system || want.indexes.contains(&host.ordinal));
        while trial.picks.len() < goal
            && let Some(host) = closest.next()
        {
            let planned = trial.planned.entry(host.ordinal).or_default();
            planned.freed = host.promised.clone();
            planned.freed.remove(&host.lasting, 1);
            if planned.freed.gpu_millis() > 0 {
                let lasts = |it: &&std::sync::Arc<Attempt>| {
                    trial.state.job(&it.job).is_some_and(|job| job.spec().kind != JobKind::Batch)
                };
                let lasting = trial.state.attempts_on(host).filter(lasts);
                planned.freed_gpus = GpuUse::on(host);
                planned.freed_gpus.remove(&GpuUse::of(lasting.flat_map(|it| &it.devices)));
            }
            while trial.picks.len() < goal && trial.check(need, host).is_ok() {
                trial.place(need, host, Score::default());
            }
        }
    });
    is_usable.then_some(trial.planned)
}
