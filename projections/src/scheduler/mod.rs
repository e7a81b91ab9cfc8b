//! Places the demand, by auction.
//!
//! An evaluation picks hosts from the state and offers them a wave of instances. Once the bids
//! settle the result, the award checks each placement against the state as it is by then. What is
//! left is evaluated again, and what fits nowhere waits for a host to change.

mod award;
mod evaluate;
mod fit;
mod hosts;
mod waiting;

use std::collections::{BTreeMap, BTreeSet};

use orch_core::{
    Actor, Fact, JobBlocked, JobKey, JobOffered, JobUnblocked, Millis, Name, Seq, State, Timestamp,
    spec::JobKind, state::Job,
};

use self::{fit::Need, hosts::HostIndex, waiting::Waiting};
use crate::{Settings, demand::Demand, draft::Draft, timers::Timers};

/// Offers in a row that end in conflicts alone, before the job has to pause between them.
const PROMPT_RETRIES: u32 = 3;
const FIRST_BACK_OFF: Millis = Millis::seconds(1);
const MAX_BACK_OFF: Millis = Millis::seconds(60);

pub(crate) struct Scheduler {
    offer_timeout: Millis,
    hosts: HostIndex,
    waiting: Waiting,
    /// Hosts that may now take something that they could not.
    improved_hosts: BTreeSet<Name>,
    dirty_offers: BTreeSet<Seq>,
    offer_deadlines: Timers<Seq>,
    /// Offers in a row that a host left unanswered.
    silences: BTreeMap<Name, u32>,
    /// Offers in a row that ended in conflicts alone.
    conflicts: BTreeMap<JobKey, u32>,
    paused_jobs: Timers<JobKey>,
}

impl Scheduler {
    pub(crate) fn new(state: &State, settings: &Settings) -> Self {
        Scheduler {
            offer_timeout: settings.offer_timeout,
            hosts: HostIndex::new(state),
            waiting: Waiting::default(),
            improved_hosts: BTreeSet::new(),
            dirty_offers: state.offers().map(|offer| offer.id).collect(),
            offer_deadlines: Timers::default(),
            silences: BTreeMap::new(),
            conflicts: BTreeMap::new(),
            paused_jobs: Timers::default(),
        }
    }

    pub(crate) fn notice(&mut self, state: &State, fact: &Fact) {
        if let Some(host) = fact.host().filter(|_| !matches!(fact, Fact::JobBid(_))) {
            self.hosts.mark_stale(host);
        }
        match fact {
            Fact::HostJoined(_) | Fact::HostObstacleCleared(_) => {
                self.improved_hosts.extend(fact.host().cloned())
            }
            Fact::JobStateUpdated(updated) if updated.status.state.has_ended() => {
                self.improved_hosts.insert(updated.host.clone());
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
            _ => {}
        }
    }

    /// A host that has just connected is worth asking again.
    pub(crate) fn end_back_off(&mut self, host: &Name) {
        if self.hosts.backed_off.cancel(host) {
            self.improved_hosts.insert(host.clone());
        }
    }

    pub(crate) fn next_wake(&self) -> Option<Timestamp> {
        [self.offer_deadlines.next(), self.hosts.backed_off.next(), self.paused_jobs.next()]
            .into_iter()
            .flatten()
            .min()
    }

    /// Evaluations come last, so that freed room goes to the first job in line, not the first noticed.
    pub(crate) fn step(&mut self, draft: &mut Draft, demand: &mut Demand) -> bool {
        let now = draft.now();
        if let Some(key) = demand.pop_changed().or_else(|| self.paused_jobs.pop_due(now)) {
            self.requeue(draft.state(), &key);
        } else if let Some(offer) =
            self.dirty_offers.pop_first().or_else(|| self.offer_deadlines.pop_due(now))
        {
            self.review_offer(draft, demand, offer);
        } else if let Some(host) =
            self.improved_hosts.pop_first().or_else(|| self.hosts.backed_off.pop_due(now))
        {
            self.wake_for(draft.state(), demand, &host);
        } else if let Some(key) = self.waiting.pop_ready() {
            self.evaluate(draft, demand, &key);
        } else {
            return false;
        }
        true
    }

    fn requeue(&mut self, state: &State, key: &JobKey) {
        match state.job(key) {
            Some(job) => {
                self.dirty_offers.extend(job.offer);
                self.waiting.make_ready(job);
            }
            None => self.waiting.remove(key),
        }
    }

    fn review_offer(&mut self, draft: &mut Draft, demand: &mut Demand, id: Seq) {
        let Some(offer) = draft.state().offer(id).cloned() else { return };
        let Some(closed) = award::close_if_settled(draft, demand, &offer) else {
            return self.offer_deadlines.set(id, offer.deadline);
        };
        self.offer_deadlines.cancel(&id);
        for invitation in offer.invitations.iter().filter(|invitation| !invitation.spare) {
            self.hosts.mark_stale(&invitation.host);
            self.improved_hosts.insert(invitation.host.clone());
        }
        for host in closed.silent {
            let silences = self.silences.entry(host.clone()).or_default();
            self.hosts
                .backed_off
                .set(host, draft.now() + FIRST_BACK_OFF.doubled(*silences, MAX_BACK_OFF));
            *silences += 1;
        }
        if closed.only_conflicts {
            let conflicts = self.conflicts.entry(offer.job.clone()).or_default();
            *conflicts += 1;
            if let Some(beyond) = conflicts.checked_sub(PROMPT_RETRIES) {
                self.paused_jobs.set(
                    offer.job.clone(),
                    draft.now() + FIRST_BACK_OFF.doubled(beyond, MAX_BACK_OFF),
                );
            }
        } else {
            self.conflicts.remove(&offer.job);
        }
        self.requeue(draft.state(), &offer.job);
    }

    fn wake_for(&mut self, state: &State, demand: &Demand, name: &Name) {
        let Some(host) = state.host(name).filter(|_| !self.hosts.backed_off.is_set(name)) else {
            return;
        };
        self.waiting.wake(host.free(), |key, group| {
            let Some(job) = state.job(key) else { return true };
            let wants_this_host = job.spec().kind != JobKind::System
                || demand
                    .of(key)
                    .and_then(|wanted| wanted.get(group))
                    .is_some_and(|hosts| hosts.contains(&host.ordinal));
            wants_this_host
                && Need::of(job, group)
                    .is_none_or(|need| need.check(host, &Default::default()).is_ok())
        });
        if self.hosts.take_first_arrival() {
            // Jobs that were told that there is no host deserve a better reason.
            self.waiting.make_all_ready();
        }
    }

    fn evaluate(&mut self, draft: &mut Draft, demand: &Demand, key: &JobKey) {
        let Some(job) = draft.state().job(key).cloned() else { return };
        let wanted = demand.of(key);
        for group in job
            .blocked
            .keys()
            .filter(|group| wanted.is_none_or(|wanted| !wanted.contains_key(*group)))
        {
            draft.emit(
                &Actor::SCHEDULER,
                None,
                JobUnblocked { job: key.clone(), group: group.clone() },
            );
        }
        let Some(wanted) = wanted else {
            self.conflicts.remove(key);
            return;
        };
        if job.offer.is_some() || self.paused_jobs.is_set(key) {
            return;
        }
        self.hosts.refresh(draft.state());
        let invitations = evaluate::invitations(&self.hosts, &job, wanted);
        let cause = Some(evaluate::cause(draft.state(), &job, wanted));
        if invitations.is_empty() {
            return wanted
                .iter()
                .for_each(|(group, indexes)| self.block(draft, &job, group, indexes, cause));
        }
        invitations.iter().for_each(|invitation| self.hosts.mark_stale(&invitation.host));
        let deadline = draft.now() + self.offer_timeout;
        let offered =
            JobOffered { job: key.clone(), version: job.current().number, deadline, invitations };
        let id = draft.emit(&Actor::SCHEDULER, cause, offered);
        self.offer_deadlines.set(id, deadline);
    }

    fn block(
        &mut self,
        draft: &mut Draft,
        job: &Job,
        group: &Name,
        indexes: &rangemap::RangeSet<u32>,
        cause: Option<Seq>,
    ) {
        let Some(need) = Need::of(job, group) else { return };
        self.waiting.block(job, group, need.shape());
        let logged = job.blocked.get(group);
        if logged.is_none_or(|message| message == evaluate::NO_HOSTS) {
            let message = evaluate::explain(&self.hosts, &need, indexes);
            if logged != Some(&message) {
                draft.emit(
                    &Actor::SCHEDULER,
                    cause,
                    JobBlocked { job: job.key.clone(), group: group.clone(), message },
                );
            }
        }
    }
}
