//! One job's turn: offer what fits, or make room, or wait.

use std::collections::BTreeMap;

use orch_core::{
    Actor, Invitation, JobBlocked, JobEvicted, JobKey, JobOffered, Load, Millis, Name, Seq, State,
    state::Job,
};

use super::{
    Scheduler,
    explain::{NO_HOSTS, why_not},
    gangs,
    planned::Planned,
    preempt::Victims,
    reservations::Reservation,
    shares::dominant_share,
    trial::Trial,
    versions::{Part, parts},
    waiting::{Awaits, Rank, Shape},
    wake::REVIEW_EVERY,
    wants::Wants,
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
    /// The emptiest queue goes first.
    pub(super) fn evaluate_next(&mut self, context: &mut Context, demand: &Demand) -> bool {
        let first =
            self.waiting.heads().min_by_key(|(queue, rank)| (self.shares.fullness(queue), *rank));
        let Some(rank) = first.map(|(_, rank)| rank.clone()) else { return false };
        self.waiting.remove(&rank.job);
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
        let wants = Wants::of(state, job, wanted, &part.lack);
        let is_leaving =
            || state.attempts_of_job(job).any(|attempt| attempt.is_live() && !attempt.is_staying());
        // A gang's members count towards it only once it is settled which of them there are.
        let gang_is_unsettled = job.spec().gang_size() > 0
            && (!job.offers.is_empty() || (wants.required > 0 && is_leaving()));
        if wants.groups.is_empty() {
            self.stop_waiting(&job.key);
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
                    self.next_review.get_or_insert(context.now() + REVIEW_EVERY);
                } else {
                    self.starving.remove(&job.key);
                }
                self.make_room(context, job, cause, preemption);
                true
            }
        }
    }

    /// A job that is blocked is put to sleep here too.
    fn judge(&mut self, state: &State, job: &Job, wants: &Wants, rank: &Rank) -> Verdict {
        self.hosts.prepare(job);
        let (hosts, queue) = (&self.hosts, &job.spec().scheduling.queue);
        // What is being freed for others of the queue is theirs, or victims would take it back.
        let coming = self.barriers.reservations.coming_to_queue_of(job);
        let promised = self.barriers.reservations.coming_before(job);
        let allowance_if = |freed: &Load| self.shares.allowance_if(state, queue, &promised, freed);
        let allowance = allowance_if(&Load::default());
        let most =
            self.fair_turn(queue, rank, wants).min(MAX_WAVE).min(job.spec().largest_wave() as u32);
        let empty = Trial::new(state, &self.barriers, job).placing(wants.indexes());
        let wave = Wave::plan(&empty, hosts, wants, &allowance, most);
        if wave.is_usable {
            return Verdict::Offer(wave.invitations());
        }

        let (mut to_log, mut awaits_room, mut victims_may_help) = (Vec::new(), false, false);
        let is_named = empty.is_named();
        for (want, need) in
            wants.groups.iter().filter_map(|want| Some((want, wave.trial.need(want.group)?)))
        {
            let awaits = if allowance.exceeded_after(&wave.trial.taken, &need.load).is_some() {
                Awaits::Allowance
            } else if hosts.pool(&need.group.rules).could_ever_take(&need.load) {
                Awaits::Room
            } else {
                Awaits::Host
            };
            awaits_room |= awaits == Awaits::Room;
            victims_may_help |= awaits != Awaits::Host;
            let shape = Shape::of(job, &need, is_named);
            if wants.order_matters(job) {
                // Another arrangement may be stopped by something else than this one was.
                for other in [Awaits::Room, Awaits::Allowance] {
                    self.waiting.block(rank, want.group, other, shape.clone());
                }
            }
            let known = self.waiting.block(rank, want.group, awaits, shape);
            let logged = job.blocked.get(want.group);
            if job.offers.is_empty() && logged.is_none_or(|message| message == NO_HOSTS) {
                *known = known.take().or_else(|| {
                    why_not(&wave.trial, &need, hosts, wants, want, &allowance).map(crate::bounded)
                });
                to_log.extend(
                    known
                        .clone()
                        .filter(|message| Some(message) != logged)
                        .map(|message| (want.group.clone(), message)),
                );
            }
        }
        let victims = victims_may_help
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
            if has_plan {
                self.release(&job.key);
            }
            return;
        };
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
            hosts,
        };
        self.changes
            .loosened_hosts
            .extend(self.barriers.reservations.set(&job.key, Some(reservation)));
    }
}

/// The event that made the first waiting instance wait.
fn cause(state: &State, job: &Job, wanted: &Wanted) -> Seq {
    let last = wanted.iter().next().and_then(|(group, indexes)| {
        state.attempts_of_instance(job, group, indexes.first()?.start).last()
    });
    last.map_or(job.current().seq, |attempt| attempt.updated_seq)
}
