//! One job's turn: offer what fits, or make room, or wait.

use std::collections::BTreeMap;

use orch_core::{
    Actor, Invitation, JobBlocked, JobEvicted, JobKey, JobOffered, Load, Millis, Name, Seq, State,
    state::Job,
};

use super::{
    Scheduler, barriers,
    explain::{NO_HOSTS, why_not},
    gangs,
    line::Size,
    planned::Planned,
    preempt::Victims,
    repairs,
    reservations::Reservation,
    shares::dominant_share,
    trial::Trial,
    versions::{Part, parts},
    waiting::{Awaits, Class, Rank},
    wants::{Want, Wants},
    wave::{MAX_WAVE, Wave},
};
use crate::{
    engine::context::Context,
    scheduler::demand::{Demand, Wanted},
};

const MAX_OPEN_OFFERS: usize = 64;
/// When room is fought over, a turn takes at least this part of it, so that turns stay few.
const LEAST_PART: u64 = 16;
const MAX_REPLANS: u32 = 8;
const RESTLESS_PAUSE: Millis = Millis(250);

enum Verdict {
    Offer(Vec<Invitation>),
    Blocked {
        /// Evictions, and the room that they make.
        preemption: Option<(Vec<JobEvicted>, BTreeMap<u32, Planned>)>,
        to_log: Vec<(Name, String)>,
        awaits_room: bool,
    },
}

/// How often each job has planned its evictions since the last event. Two jobs can each undo the
/// other's plan for as long as their victims take to stop.
#[derive(Default)]
pub(super) struct Replans {
    since: Seq,
    counts: BTreeMap<JobKey, u32>,
}

impl Replans {
    fn is_restless(&mut self, job: &JobKey, state: &State) -> bool {
        if std::mem::replace(&mut self.since, state.next_seq()) != state.next_seq() {
            self.counts.clear();
        }
        let count = self.counts.entry(job.clone()).or_default();
        *count = (*count + 1) % (MAX_REPLANS + 1);
        *count == 0
    }
}

impl Scheduler {
    /// The emptiest queue goes first, but for a repair of at least that job's priority. A gang that
    /// would take its queue over its share goes last, or it would be placed and reclaimed.
    fn next_in_line(&self, state: &State, demand: &Demand) -> Option<Rank> {
        let overshoots = |queue: &Name, rank: &Rank| {
            let (job, wanted) = (state.job(&rank.job)?, demand.of(&rank.job)?);
            let lack = Some(gangs::Lack::of(state, job, wanted))
                .filter(|it| it.total > 1 && self.shares.queues().nth(1).is_some())?;
            let least = Wants::of(state, job, wanted, &lack).least_load();
            Some(!self.barriers.credits.get(queue).is_some_and(|credit| least.fits_in(credit)))
        };
        let order = |(queue, rank): &(&Name, &Rank)| {
            (overshoots(queue, rank) == Some(true), self.shares.fullness(queue), (*rank).clone())
        };
        let (_, fairest) = self.waiting.heads().min_by_key(order)?;
        let repairs = self
            .waiting
            .heads()
            .filter(|(_, it)| !it.is_new_work && it.priority <= fairest.priority);
        Some(repairs.min_by_key(order).map_or(fairest, |(_, repair)| repair).clone())
    }

    pub(super) fn evaluate_next(&mut self, context: &mut Context, demand: &Demand) -> bool {
        let Some(rank) = self.next_in_line(context.state(), demand) else { return false };
        self.waiting.remove(&rank.job);
        // Its turn ends where that of the next in its class begins, so that one has to be ready.
        while self.choose_among_awake(context.state(), demand) {}
        let (Some(job), Some(wanted)) =
            (context.state().job(&rank.job).cloned(), demand.of(&rank.job))
        else {
            return true;
        };
        let mut is_blocked = false;
        for part in parts(context.state(), &job, wanted) {
            // One offer at a time, or each version would count the other's as its own.
            let is_on_offer = context.state().job(&job.key).is_some_and(|it| !it.offers.is_empty());
            if is_on_offer && job.standby().is_some() {
                break;
            }
            is_blocked = self.evaluate(context, &part, &rank);
            if self.barriers.reservations.of(&job.key).is_some_and(|it| it.after_evictions) {
                break;
            }
        }
        if !gangs::is_broken(context.state(), &job, wanted) {
            self.broken_gangs.cancel(&job.key);
        } else if is_blocked && !self.broken_gangs.is_set(&job.key) {
            self.broken_gangs.set(job.key.clone(), context.now() + gangs::PATIENCE);
        }
        true
    }

    /// True if it fits nowhere. A job that is passed over here is marked again when its offer
    /// closes, its pause is over or its attempt ends.
    fn evaluate(&mut self, context: &mut Context, part: &Part, rank: &Rank) -> bool {
        let (state, job, wanted) = (context.state(), &*part.job, &*part.wanted);
        let wants = Wants::of(state, job, wanted, &part.lack).with_held(state, job);
        let is_leaving =
            || state.attempts_of_job(job).any(|attempt| attempt.is_live() && !attempt.is_staying());
        // A gang's members count towards it only once it is settled which of them there are.
        let gang_is_unsettled = job.spec().gang_size() > 0
            && (!job.offers.is_empty() || (wants.required > 0 && is_leaving()));
        if wants.groups.is_empty() {
            if !self.is_cleared_for_an_offer(job) {
                self.stop_waiting(&job.key);
            }
            return false;
        }
        if gang_is_unsettled
            || job.offers.len() >= MAX_OPEN_OFFERS
            || self.paused_jobs.is_set(&job.key)
        {
            return false;
        }
        let cause = Some(cause(state, job, wanted));
        match self.judge(state, job, &wants, rank) {
            Verdict::Offer(invitations) => {
                for to in invitations.iter().filter(|to| !to.spare) {
                    self.hosts.mark_stale(&to.host);
                    if let Some(host) = state.host(&to.host) {
                        self.barriers.reservations.note_offered(job, host.ordinal, to);
                    }
                }
                let (version, deadline) =
                    (job.current().number, context.now() + self.offer_timeout);
                let offered = JobOffered { job: job.key.clone(), version, deadline, invitations };
                let id = context.emit(&Actor::SCHEDULER, cause, offered);
                self.offer_deadlines.set(id, deadline);
                // Room that is still being freed stays reserved for the rest of the job.
                if !self.barriers.reservations.of(&job.key).is_some_and(|it| it.after_evictions) {
                    self.stop_waiting(&job.key);
                }
                self.broken_gangs.cancel(&job.key);
                self.dirty_jobs.insert(job.key.clone());
                false
            }
            Verdict::Blocked { preemption, to_log, awaits_room } => {
                for (group, message) in to_log {
                    context.emit(
                        &Actor::SCHEDULER,
                        cause,
                        JobBlocked { job: job.key.clone(), group, message },
                    );
                }
                if awaits_room {
                    self.starving.add(job, context.now());
                    self.review_soon();
                } else {
                    self.starving.remove(&job.key);
                }
                self.make_room(context, job, cause, preemption);
                true
            }
        }
    }

    /// An offer holds no ports, so the reservation keeps them from its victims until the award.
    fn is_cleared_for_an_offer(&self, job: &Job) -> bool {
        !job.offers.is_empty()
            && self.barriers.reservations.of(&job.key).is_some_and(|it| it.after_evictions)
    }

    /// What is reserved for others of the queue is theirs, or victims would take it back.
    pub(super) fn promised_before(&self, state: &State, job: &Job, wants: &Wants) -> Load {
        let lasts_of = |want: &Want| {
            job.spec().groups.get(want.group).map(|it| barriers::lasts(job, it, it.time_limit_ms))
        };
        let is_new_work =
            self.barriers.kept.of(&job.key).is_none() && repairs_in(state, job, wants) == 0;
        self.barriers.promised_before(
            job,
            wants.groups.iter().filter_map(lasts_of).max().filter(|_| is_new_work),
        )
    }

    /// A job that is blocked is put to sleep here too.
    fn judge(&mut self, state: &State, job: &Job, wants: &Wants, rank: &Rank) -> Verdict {
        self.hosts.prepare(job);
        let (hosts, queue) = (&self.hosts, &job.spec().scheduling.queue);
        let coming = self.barriers.reservations.in_queue_of(job, |it| it.after_evictions);
        let promised = self.promised_before(state, job, wants);
        let allowance_if = |freed: &Load| self.shares.allowance_if(state, queue, &promised, freed);
        let allowance = allowance_if(&Load::default());
        // New instances of a job that is being repaired wait their turn, and leave room for held ones.
        let turn = match repairs_in(state, job, wants) {
            _ if wants.groups.iter().any(|it| it.is_held) => 1,
            0 => self.fair_turn(queue, rank, wants),
            repairs => repairs,
        };
        let most = turn.min(MAX_WAVE).min(job.spec().largest_wave() as u32);
        let empty = Trial::new(state, &self.barriers, job).placing(wants.indexes());
        let may_intrude = self.barriers.credits.contains_key(queue)
            && self.barriers.reservations.all().next().is_some();
        let considerate = may_intrude
            .then(|| Wave::plan(&empty.clone().considerate(), hosts, wants, &allowance, most));
        let wave = considerate
            .filter(|it| it.is_usable)
            .unwrap_or_else(|| Wave::plan(&empty, hosts, wants, &allowance, most));
        if wave.is_usable {
            return Verdict::Offer(wave.invitations(wants));
        }

        // A gang that one group alone keeps from fitting sleeps as that group.
        let short_of = |want| {
            let alone = Some(wants.only(want)).filter(|it| it.required > 0)?;
            let tried =
                (wants.groups.len() > 1).then(|| Wave::plan(&empty, hosts, &alone, &allowance, 1));
            let wave = tried.as_ref().unwrap_or(&wave);
            (!wave.is_usable).then_some((want.group, alone.required, wave.trial.picks.len() as u32))
        };
        let is_gang = wants.required > 1 || wants.groups.iter().any(|it| it.required > 0);
        let culprit =
            wants.groups.iter().filter(|_| is_gang && wants.can_be_met).find_map(short_of);
        let is_special = empty.is_named()
            || (is_gang && culprit.is_none())
            || !wants.can_be_met
            || job.standby().is_some()
            || job.spec().scheduling.topology.require.is_some()
            || self.barriers.kept.of(&job.key).is_some();
        let (mut to_log, mut awaits_room) = (Vec::new(), false);
        for (want, need) in
            wants.groups.iter().filter_map(|want| Some((want, wave.trial.need(want.group)?)))
        {
            let is_limited = allowance.exceeded_after(&wave.trial.taken, &need.charge).is_some();
            let has_host = hosts.pool(&need.group.rules).could_ever_take(&need.load)
                || !need.returning.is_empty();
            let awaits = if is_limited || has_host { Awaits::Room } else { Awaits::Host };
            awaits_room |= awaits == Awaits::Room;
            let mut known = &mut None;
            let (count, placed) = culprit.map_or((1, 0), |(_, count, placed)| (count, placed));
            let size =
                Size { count: count.into(), lasts: need.lasts, ..Size::of(&need.load, &need.load) };
            if culprit.is_none_or(|(group, ..)| group == want.group) {
                let (class, mut total) = (
                    Class::of(job, rank, &need, awaits, is_special || !need.returning.is_empty()),
                    Load::default(),
                );
                total.add(&need.charge, if is_special { want.count } else { count });
                let failed = Size { count: u64::from(placed + 1).min(size.count), ..size };
                let sleepers =
                    self.waiting.block((rank, want.group), class, &total, [size, failed]);
                sleepers.is_limited |= is_limited
                    || !allowance.covers(&total)
                    || (is_special && !allowance.covers(&wants.load()));
                if wants.groups.len() == 1 {
                    known = &mut sleepers.message;
                }
            }
            if !need.returning.is_empty() {
                self.short_of_room.insert(job.key.clone());
            }
            let logged = job.blocked.get(want.group);
            if !want.is_held
                && job.offers.is_empty()
                && logged.is_none_or(|message| message == NO_HOSTS)
            {
                *known = known.take().filter(|(of, _)| *of == size).or_else(|| {
                    if !self.reasons.are_wanted {
                        return Some((size, String::new()));
                    }
                    Some((
                        size,
                        crate::bounded(why_not(
                            &wave.trial,
                            &need,
                            hosts,
                            wants,
                            want,
                            &allowance,
                        )?),
                    ))
                });
                let message =
                    known.as_ref().map(|(_, message)| message).filter(|it| Some(*it) != logged);
                to_log.extend(message.map(|message| (want.group.clone(), message.clone())));
            }
        }
        let victims = awaits_room
            .then(|| Victims::of(&empty, &self.shares, hosts.total(), &coming))
            .flatten();
        let preemption =
            victims.and_then(|victims| victims.plan(empty, hosts, wants, allowance_if));
        Verdict::Blocked { preemption, to_log, awaits_room }
    }

    /// How many instances the job may take before it is another's turn.
    fn fair_turn(&self, queue: &Name, rank: &Rank, wants: &Wants) -> u32 {
        let (Some(want), Some(room)) = (wants.groups.first(), self.shares.scarce_room()) else {
            return u32::MAX;
        };
        let until = |own: u64, next: u64, whole: &Load| {
            next.saturating_sub(own) / dominant_share(&want.each, whole).max(1) + 1
        };
        let turns =
            self.waiting.heads().filter_map(|(other, next)| match self.shares.queue(queue) {
                Some(own) if other != queue => Some(until(
                    self.shares.fullness(queue),
                    self.shares.fullness(other),
                    &own.deserved,
                )),
                _ => (next.priority == rank.priority)
                    .then(|| until(rank.share, next.share, self.hosts.total())),
            });
        let turn = turns.min().unwrap_or(u64::MAX).max(want.each.times_in(&room) / LEAST_PART);
        turn.try_into().unwrap_or(u32::MAX)
    }

    fn make_room(
        &mut self,
        context: &mut Context,
        job: &Job,
        cause: Option<Seq>,
        preemption: Option<(Vec<JobEvicted>, BTreeMap<u32, Planned>)>,
    ) {
        let has_plan = self.barriers.reservations.of(&job.key).is_some_and(|it| it.after_evictions);
        if (has_plan || preemption.is_some()) && self.replans.is_restless(&job.key, context.state())
        {
            return self.paused_jobs.set(job.key.clone(), context.now() + RESTLESS_PAUSE);
        }
        let Some((evictions, hosts)) = preemption else {
            if has_plan && !self.is_cleared_for_an_offer(job) {
                self.release(&job.key);
            }
            return;
        };
        self.clear_room(context, job, cause, evictions, hosts);
    }

    pub(super) fn clear_room(
        &mut self,
        context: &mut Context,
        job: &Job,
        cause: Option<Seq>,
        evictions: Vec<JobEvicted>,
        hosts: BTreeMap<u32, Planned>,
    ) {
        // What does not fit in this record is found again at the next review.
        for eviction in evictions {
            if !context.is_nearly_at_limit() {
                context.emit(&Actor::SCHEDULER, cause, eviction);
            }
        }
        let scheduling = &job.spec().scheduling;
        let reservation = Reservation {
            // What it replaces may outrank it.
            binds_up_to: if scheduling.replaces.is_empty() { scheduling.priority } else { u8::MAX },
            queue: scheduling.queue.clone(),
            after_evictions: true,
            starts_by: None,
            hosts,
        };
        self.changes
            .loosened_hosts
            .extend(self.barriers.reservations.set(&job.key, Some(reservation)));
    }
}

/// The event that made the first waiting instance wait.
pub(super) fn cause(state: &State, job: &Job, wanted: &Wanted) -> Seq {
    let last = wanted.iter().next().and_then(|(group, indexes)| {
        state.attempts_of_instance(job, group, indexes.first()?.start).last()
    });
    last.map_or(job.current().seq, |attempt| attempt.updated_seq)
}

fn repairs_in(state: &State, job: &Job, wants: &Wants) -> u32 {
    wants.indexes().map(|(group, indexes)| repairs::count(state, job, group, indexes)).sum()
}
