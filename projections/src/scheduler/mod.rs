//! Places the demand, by auction.
//!
//! Events mark jobs and hosts. The fairest ready job is evaluated (`evaluation`), which offers a
//! wave of its instances to the best hosts (`wave`). Once the bids settle the result, the award
//! checks each placement against the state as it is by then (`offers`, `award`), and leaves out
//! what another job would evict at once (`rivals`). A job that fits nowhere makes room (`preempt`)
//! or waits (`waiting`) for a change that could help it (`wake`). What runs is stopped for its
//! replacement only once a place is kept for that (`keeping`).

mod award;
mod barriers;
mod bookings;
mod choose;
pub(crate) mod demand;
mod evaluation;
mod evictions;
mod explain;
pub(crate) mod filter;
mod gangs;
mod gpus;
mod hosts;
mod keeping;
mod line;
mod need;
mod offers;
mod planned;
pub(crate) mod policy;
mod pool;
mod preempt;
mod questions;
mod reasons;
mod repairs;
mod reservations;
mod rivals;
mod score;
mod search;
mod shares;
mod starvation;
mod topology;
mod trial;
mod versions;
mod volume_affinity;
mod waiting;
mod wake;
mod wants;
mod wave;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use orch_core::{
    Actor, AttemptId, Fact, InstanceState, JobEvicted, JobKey, JobPhase, JobPhaseChanged,
    JobUnblocked, Load, Millis, Name, Seq, State, Timestamp,
    spec::JobKind,
    state::{Attempt, Job},
};

pub use self::questions::{QueueShare, Wait};
use self::{
    barriers::Barriers,
    gangs::Lack,
    hosts::HostIndex,
    reasons::Reasons,
    shares::{Shares, dominant_share},
    starvation::Starving,
    waiting::{Rank, Waiting},
    wake::Changes,
    wants::Wants,
};
use crate::{
    Controller, Observed, Projection, Signal, Start,
    controllers::lifecycle::Lifecycle,
    engine::{context::Context, timers::Timers},
    scheduler::{
        demand::{Demand, Wanted},
        filter::names,
    },
};

pub(crate) struct Scheduler {
    offer_timeout: Millis,
    hosts: HostIndex,
    barriers: Barriers,
    shares: Shares,
    waiting: Waiting,
    starving: Starving,
    changes: Changes,
    dirty_jobs: BTreeSet<JobKey>,
    dirty_offers: BTreeSet<Seq>,
    replans: evaluation::Replans,
    offer_deadlines: Timers<Seq>,
    /// Offers whose bids are in, and whose room another job may have a better right to.
    contests: BTreeMap<Seq, offers::Contest>,
    /// Offers in a row that a host left unanswered.
    silences: BTreeMap<Name, u32>,
    /// Offers in a row that ended in conflicts alone.
    conflicts: BTreeMap<JobKey, u32>,
    paused_jobs: Timers<JobKey>,
    /// Gangs that are short of members, until they have to let the rest go.
    broken_gangs: Timers<JobKey>,
    /// Jobs that may have instances to keep room for.
    shaken: BTreeSet<JobKey>,
    /// Jobs that lack a place for such an instance, or for a swap. Each review tries them again.
    short_of_room: BTreeSet<JobKey>,
    /// When each attempt's least running time is over, by its job. A gang has one for all.
    protections: Timers<(JobKey, Option<AttemptId>)>,
    reasons: Reasons,
    /// It only answers questions, and has made no reservations.
    is_survey: bool,
    /// Of the reservations, while any job waits for room.
    next_review: Option<Timestamp>,
}

impl Projection for Scheduler {
    fn rebuild(&Start { state, settings, now, .. }: &Start) -> Self {
        let mut scheduler = Scheduler {
            offer_timeout: settings.offer_timeout,
            hosts: HostIndex::new(state),
            barriers: Barriers {
                now,
                policy: settings.policy,
                mix: gpus::mix::Mix::of(state),
                ..Barriers::default()
            },
            shares: Shares::new(state),
            waiting: Waiting::default(),
            starving: Starving::default(),
            changes: Changes::default(),
            dirty_jobs: BTreeSet::new(),
            replans: evaluation::Replans::default(),
            dirty_offers: state.offers().map(|offer| offer.id).collect(),
            offer_deadlines: Timers::default(),
            contests: BTreeMap::new(),
            silences: BTreeMap::new(),
            conflicts: BTreeMap::new(),
            paused_jobs: Timers::default(),
            broken_gangs: Timers::default(),
            shaken: state
                .jobs()
                .filter(|job| job.phase.is_active() || job.tally.live() > 0)
                .map(|job| job.key.clone())
                .collect(),
            short_of_room: BTreeSet::new(),
            protections: Timers::default(),
            reasons: Reasons::new(settings.explains_waits),
            is_survey: false,
            next_review: None,
        };
        scheduler.note_protections(state);
        if state.jobs().any(|job| !job.blocked.is_empty()) {
            scheduler.reasons.doubt_all(now);
        }
        scheduler
    }

    fn observe(&mut self, &Observed { state, fact, now, .. }: &Observed) {
        self.changes.notice(state, fact);
        self.resume_reviews(now);
        if self.waiting.jobs().len() + self.short_of_room.len() > 0 {
            self.reasons.notice(fact, now);
        }
        if let Some(host) = fact.host().filter(|_| !matches!(fact, Fact::JobBid(_))) {
            self.hosts.mark_stale(host);
        }
        if bookings::may_free_a_volume(state, fact) {
            self.wake_for_volumes(state);
        }
        match fact {
            Fact::JobStateUpdated(updated) if updated.status.state.has_ended() => {
                self.dirty_jobs.insert(updated.job.clone());
                if let Some(host) = state.host(&updated.host) {
                    self.barriers.reservations.note_end_on(host.ordinal);
                }
                let lasts = |job: &Arc<Job>| {
                    job.spec().kind != JobKind::Batch || job.spec().gang_size() > 0
                };
                if updated.status.state == InstanceState::Failed
                    && state.job(&updated.job).is_some_and(lasts)
                {
                    self.shaken.insert(updated.job.clone());
                }
            }
            Fact::JobEvicted(JobEvicted { job, .. })
            | Fact::JobPhaseChanged(JobPhaseChanged { job, phase: JobPhase::Restarting, .. })
                if state
                    .job(job)
                    .is_some_and(|it| it.phase.is_active() || it.phase == JobPhase::Restarting) =>
            {
                self.shaken.insert(job.clone());
                self.dirty_jobs.insert(job.clone());
            }
            // A gang that cannot be whole keeps no room.
            Fact::JobBlocked(blocked) if self.barriers.kept.of(&blocked.job).is_some() => {
                self.dirty_jobs.insert(blocked.job.clone());
            }
            Fact::JobSubmitted(submitted) => {
                self.barriers.outranked.remove(&submitted.job);
                state.job(&submitted.job).into_iter().for_each(|job| self.barriers.mix.note(job));
            }
            Fact::JobScheduled(scheduled) => {
                state
                    .attempt(scheduled.attempt)
                    .into_iter()
                    .for_each(|it| self.note_protection(state, it));
            }
            Fact::HostJoined(_) | Fact::HostMarked(_) => {
                // Its attempts may have come back with it, or count towards another distinct value.
                let host = fact.host().and_then(|name| state.host(name));
                let attempts = host.into_iter().flat_map(|host| state.attempts_on(host));
                self.dirty_jobs.extend(attempts.map(|attempt| attempt.job.clone()));
            }
            Fact::HostLost(lost) => {
                let concerned = state
                    .offers()
                    .filter(|offer| offer.invitations.iter().any(|to| to.host == lost.host));
                self.dirty_offers.extend(concerned.map(|offer| offer.id));
            }
            Fact::JobBid(bid) => {
                self.dirty_offers.insert(bid.offer);
                self.silences.remove(&bid.host);
            }
            Fact::JobDeclined(declined) => drop(self.dirty_offers.insert(declined.offer)),
            // One that is still followed here was closed by a host's recall, which frees its room.
            Fact::JobOfferClosed(closed)
                if self.offer_deadlines.cancel(&closed.offer)
                    | self.contests.remove(&closed.offer).is_some()
                    | self.dirty_offers.remove(&closed.offer) =>
            {
                self.dirty_jobs.insert(closed.job.clone());
                for host in state.hosts() {
                    self.hosts.mark_stale(&host.name);
                    self.changes.improve(&host.name);
                }
            }
            // An instance that waits for its home may have another now, or none.
            Fact::VolumeFound(_) | Fact::VolumeRenamed(_) | Fact::VolumeDeleteRequested(_) => {
                let job = fact.job().and_then(|key| state.job(key));
                self.dirty_jobs.extend(job.map(|job| job.key.clone()));
            }
            Fact::QueueSet(_) | Fact::QueueDeleted(_) => {
                self.shares.note_queues(state);
                self.note_protections(state);
                self.dirty_jobs.extend(self.waiting.jobs().cloned());
            }
            _ => {}
        }
    }
}

impl Controller for Scheduler {
    fn name() -> &'static str {
        "scheduler"
    }

    fn needs() -> Option<&'static str> {
        Some(Lifecycle::name())
    }

    /// Evaluations come last, so that freed room goes to the first job in line, not the first noticed.
    fn step(&mut self, context: &mut Context, demand: &mut Demand) -> bool {
        let now = context.now();
        self.barriers.now = now;
        if let Some(key) = demand.pop_changed() {
            // Its offers may be for a version or a demand that is gone.
            self.dirty_offers
                .extend(context.state().job(&key).into_iter().flat_map(|job| &job.offers));
            self.note_repelling(context.state(), &key);
            self.dirty_jobs.insert(key);
        } else if let Some(offer) =
            self.dirty_offers.pop_first().or_else(|| self.offer_deadlines.pop_due(now))
        {
            self.review_offer(context, demand, offer);
        } else if let Some(key) =
            self.dirty_jobs.pop_first().or_else(|| self.paused_jobs.pop_due(now))
        {
            self.review_job(context, demand, &key);
        } else if let Some(key) = self.broken_gangs.pop_due(now) {
            gangs::disband(context, &key);
        } else {
            self.refresh(context.state());
            return self.wake_step(context.state(), demand)
                || self.evaluate_next(context, demand)
                || self.decide_contest(context, demand)
                || self.review_reasons(context, demand);
        }
        true
    }

    fn next_wake(&self, _: &Context) -> Option<Timestamp> {
        let timers = [&self.paused_jobs, &self.broken_gangs].map(Timers::next);
        let others = [
            self.offer_deadlines.next(),
            self.barriers.backed_off.next(),
            self.review_due(),
            self.protections.next(),
            self.reasons.due,
        ];
        timers.into_iter().chain(others).flatten().min()
    }

    fn hear(&mut self, signal: Signal, _: &Context) {
        if let Signal::Hello(host) = signal
            && self.barriers.backed_off.cancel(host)
        {
            self.changes.improve(host);
        }
    }

    fn backs_off(&self) -> bool {
        true
    }
}

impl Scheduler {
    fn refresh(&mut self, state: &State) {
        self.hosts.refresh(state);
        self.barriers.mix.sizes.extend(&self.hosts.gpus.sizes);
        if self.shares.settle(state, self.hosts.total(), self.barriers.now) {
            self.barriers.credits = self.shares.credits();
        }
    }

    fn note_protections(&mut self, state: &State) {
        if self.protections.next().is_some()
            || state.queues().any(|(_, it)| it.min_runtime_ms > Millis(0))
        {
            self.protections = Timers::default();
            state.attempts().for_each(|attempt| self.note_protection(state, attempt));
        }
    }

    fn note_protection(&mut self, state: &State, attempt: &Attempt) {
        let Some(job) = state.job(&attempt.job) else { return };
        if let Some(until) =
            preempt::protected_until(state, job, attempt).filter(|it| *it > self.barriers.now)
        {
            let own = Some(attempt.id).filter(|_| job.spec().gang_size() == 0);
            self.protections.set((job.key.clone(), own), until);
        }
    }

    /// Brings the books and the job's place in line up to date.
    fn review_job(&mut self, context: &mut Context, demand: &Demand, key: &JobKey) {
        self.resume_reviews(context.now());
        let job = context.state().job(key).cloned();
        let (job, wanted) = (job.as_deref(), demand.of(key));
        self.book(context.state(), demand, key);
        let stuck = job.map_or(Vec::new(), |job| self.keep_room(context, demand, job));
        if job.is_none() {
            self.set_kept(key, None);
            self.set_kept_volumes(context.state(), key, None);
            self.shaken.remove(key);
            self.short_of_room.remove(key);
        }
        for group in job.iter().flat_map(|job| job.blocked.keys()).filter(|it| !stuck.contains(it))
        {
            let is_at_its_limit = job.is_some_and(|it| {
                (1..=it.tally.live()).contains(&it.spec().scheduling.max_parallel)
            });
            if is_at_its_limit || wanted.is_none_or(|wanted| !wanted.contains_key(group)) {
                context.emit(
                    &Actor::SCHEDULER,
                    None,
                    JobUnblocked { job: key.clone(), group: group.clone() },
                );
            }
        }
        match job.zip(wanted) {
            Some((job, wanted)) => {
                self.hosts.refresh(context.state());
                self.waiting.make_ready(job, self.rank(context.state(), job, wanted));
            }
            None => {
                self.waiting.remove(key);
                self.conflicts.remove(key);
                self.barriers.outranked.remove(key);
                self.stop_waiting(key);
            }
        }
    }

    fn book(&mut self, state: &State, demand: &Demand, key: &JobKey) {
        let job = state.job(key).map(AsRef::as_ref);
        let waiting = job.zip(demand.of(key)).map_or_else(Load::default, |(job, wanted)| {
            Wants::of(state, job, wanted, &Lack::default()).load()
        });
        self.changes.relieved_queues.extend(self.shares.note_job(key, job, waiting));
    }

    fn note_repelling(&mut self, state: &State, key: &JobKey) {
        let repels = |job: &&Arc<Job>| job.spec().scheduling.repels() && !job.phase.is_finished();
        let Some(job) = state.job(key).filter(repels) else {
            self.barriers.repelling.remove(key);
            return;
        };
        let version = job.current().seq;
        if self.barriers.repelling.insert(key.clone(), version) != Some(version) {
            // The jobs that it names no longer fit where others of their shape do.
            self.dirty_jobs.extend(self.waiting.jobs().filter(|other| names(job, other)).cloned());
        }
    }

    fn rank(&self, state: &State, job: &Job, wanted: &Wanted) -> Rank {
        let share = dominant_share(&job.load, self.hosts.total());
        Rank {
            priority: Reverse(job.spec().scheduling.priority),
            is_new_work: wanted
                .iter()
                .all(|(group, it)| repairs::count(state, job, group, it) == 0),
            share,
            id: job.id,
            job: job.key.clone(),
        }
    }

    /// The job has been served, or wants nothing.
    fn stop_waiting(&mut self, key: &JobKey) {
        self.starving.remove(key);
        self.broken_gangs.cancel(key);
        self.release(key);
    }

    fn release(&mut self, key: &JobKey) {
        let promised = self.barriers.reservations.of(key);
        self.changes.relieved_queues.extend(promised.map(|it| it.queue.clone()));
        for ordinal in self.barriers.reservations.set(key, None) {
            self.hosts.get(ordinal).into_iter().for_each(|host| self.changes.improve(&host.name));
        }
    }
}
