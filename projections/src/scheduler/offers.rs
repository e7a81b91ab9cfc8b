//! Follows each open offer until it can be closed, and draws the lessons from how it went.

use std::collections::btree_map::Entry;

use orch_core::{Actor, JobKey, JobOfferClosed, Millis, Seq, State, Timestamp, state::Offer};

use super::{
    Scheduler,
    award::{self, Closed},
    demand::Demand,
    rivals::SOON,
};
use crate::engine::context::Context;

/// Offers in a row that end in conflicts alone, before the job has to pause between them.
const PROMPT_RETRIES: u32 = 3;
const FIRST_BACK_OFF: Millis = Millis::seconds(1);
const MAX_BACK_OFF: Millis = Millis::seconds(60);
/// A rival may have offers open for as long as it has work, so an award waits for only so many.
const AWAITED_ROUNDS: u8 = 3;

/// An award that waits until it is known what its rivals need: for their own offers to close, and
/// for back-offs that are about to end.
#[derive(Default)]
pub(super) struct Contest {
    /// The offers before this one are those of the present round.
    awaits_before: Seq,
    awaits_until: Timestamp,
    rounds: u8,
}

impl Scheduler {
    pub(super) fn review_offer(&mut self, context: &mut Context, demand: &mut Demand, id: Seq) {
        let Some(offer) = context.state().offer(id).cloned() else { return };
        if !award::is_settled(context, demand, &offer) {
            self.contests.remove(&id);
            return self.offer_deadlines.set(id, offer.deadline);
        }
        if self.rivals(context.state(), demand, &offer).is_empty() {
            self.contests.remove(&id);
            self.offer_deadlines.cancel(&id);
            self.close(context, demand, &offer, &[]);
        } else if let Entry::Vacant(contest) = self.contests.entry(id) {
            self.offer_deadlines.cancel(&id);
            contest.insert(Contest::default());
        }
    }

    /// Called once every waiting job has had its turn, so that the books and the line are current.
    pub(super) fn decide_contest(&mut self, context: &mut Context, demand: &mut Demand) -> bool {
        let open: Vec<Seq> = self.contests.keys().copied().collect();
        let Some(id) = open.into_iter().find(|id| self.is_ripe(context.state(), demand, *id))
        else {
            return false;
        };
        self.contests.remove(&id);
        self.offer_deadlines.cancel(&id);
        if let Some(offer) = context.state().offer(id).cloned() {
            let rivals = self.rivals(context.state(), demand, &offer);
            self.close(context, demand, &offer, &rivals);
        }
        true
    }

    fn is_ripe(&mut self, state: &State, demand: &Demand, id: Seq) -> bool {
        let now = self.barriers.now;
        let rivals = state.offer(id).map_or_else(Vec::new, |it| self.rivals(state, demand, it));
        let offers = rivals.iter().filter_map(|key| state.job(key)?.offers.first().copied());
        let oldest = offers.min();
        let expected = demand.expected_by(now + SOON).filter(|(_, job)| rivals.contains(job));
        // A rival may need a host that is backed off, or work that is protected, as well.
        let barriers = [self.barriers.backed_off.next(), self.protections.next()];
        let barriers = barriers.into_iter().flatten().filter(|it| *it <= now + SOON);
        let change = expected.map(|(due, _)| *due).chain(barriers).max();
        let Some(contest) = self.contests.get_mut(&id).filter(|_| !rivals.is_empty()) else {
            return true;
        };
        if now < contest.awaits_until || oldest.is_some_and(|it| it < contest.awaits_before) {
            return false;
        }
        if contest.rounds == AWAITED_ROUNDS || (oldest.is_none() && change.is_none()) {
            return true;
        }
        let (awaits_before, awaits_until) = (state.next_seq(), change.unwrap_or(now));
        *contest = Contest { awaits_before, awaits_until, rounds: contest.rounds + 1 };
        change.into_iter().for_each(|due| self.offer_deadlines.set(id, due));
        false
    }

    /// Closes an offer whose room has gone to a rival.
    pub(super) fn withdraw(&mut self, context: &mut Context, offer: &Offer) {
        self.contests.remove(&offer.id);
        self.offer_deadlines.cancel(&offer.id);
        self.dirty_offers.remove(&offer.id);
        let closed = JobOfferClosed { job: offer.job.clone(), offer: offer.id, silent: Vec::new() };
        context.emit(&Actor::SCHEDULER, Some(offer.id), closed);
        self.note_closed(offer);
    }

    fn note_closed(&mut self, offer: &Offer) {
        for invitation in offer.first_choices() {
            self.hosts.mark_stale(&invitation.host);
            self.changes.improve(&invitation.host);
        }
        self.dirty_jobs.insert(offer.job.clone());
    }

    fn close(
        &mut self,
        context: &mut Context,
        demand: &mut Demand,
        offer: &Offer,
        rivals: &[JobKey],
    ) {
        let Closed { silent, was_welcome, mut awards } =
            award::close(context, demand, &self.barriers, offer);
        self.note_closed(offer);
        for host in silent {
            // One stall leaves all of a host's offers unanswered, and counts once.
            if self.barriers.backed_off.is_set(&host) {
                continue;
            }
            let silences = self.silences.entry(host.clone()).or_default();
            self.barriers
                .backed_off
                .set(host, context.now() + FIRST_BACK_OFF.doubled(*silences, MAX_BACK_OFF));
            *silences += 1;
        }
        self.yield_to_rivals(context, demand, offer, rivals, &mut awards);
        award::grant(context, demand, offer, &awards);
        if was_welcome && awards.is_empty() {
            let conflicts = self.conflicts.entry(offer.job.clone()).or_default();
            *conflicts += 1;
            if let Some(beyond) = conflicts.checked_sub(PROMPT_RETRIES) {
                self.paused_jobs.set(
                    offer.job.clone(),
                    context.now() + FIRST_BACK_OFF.doubled(beyond, MAX_BACK_OFF),
                );
            }
        } else {
            self.conflicts.remove(&offer.job);
        }
    }
}
