//! Keeps work from being placed only to be evicted. An offer holds its room against everyone, so a
//! job with a better right can take that room only after the award. The award is therefore made on
//! paper first, and what a rival would evict there goes to the rival without being placed.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use orch_core::{
    AttemptId, EvictionReason, JobEvicted, JobKey, Load, Millis, Name, Seq, State,
    state::{Job, Offer},
};

use super::{
    Scheduler,
    award::{self, Award},
    demand::Demand,
    evaluation::cause,
    planned::Planned,
    preempt::{Victims, outranks},
    trial::Trial,
    versions::parts,
    wants::Wants,
};
use crate::engine::context::Context;

/// Work that would be evicted within this time is not worth starting.
pub(super) const SOON: Millis = Millis::seconds(1);
/// Of each kind of rival, and of the open offers, so that an award costs the same beside any backlog.
const CONSIDERED_JOBS: usize = 32;
const CONSIDERED_OFFERS: usize = 256;

/// The state as it would be once the open offers were awarded.
struct Paper {
    context: Context,
    demand: Demand,
    /// For each award of the offer in question.
    own: Vec<Option<AttemptId>>,
    /// Those of the other offers, each with its offer.
    others: BTreeMap<AttemptId, Seq>,
    jobs: BTreeSet<JobKey>,
    hosts: BTreeSet<Name>,
}

/// What a rival would do after the award.
struct Claim {
    cause: Seq,
    evictions: Vec<JobEvicted>,
    hosts: BTreeMap<u32, Planned>,
}

impl Scheduler {
    /// The jobs that want room and may evict the offer's job for it, the highest priority first.
    pub(super) fn rivals(&self, state: &State, demand: &Demand, offer: &Offer) -> Vec<JobKey> {
        let Some(job) = state.job(&offer.job) else { return Vec::new() };
        let own = &job.spec().scheduling;
        if state.queue(&own.queue).is_some_and(|it| it.min_runtime_ms > Millis(0)) {
            return Vec::new();
        }
        let creditors: Vec<&Name> = self.shares.creditors(state, &own.queue).collect();
        let has_right = |other: &Job| match &other.spec().scheduling {
            theirs if theirs.queue == own.queue => outranks(other, own.priority),
            theirs => theirs.preempt && creditors.contains(&&theirs.queue),
        };
        let above = self.starving.above(&own.queue, own.priority).take(CONSIDERED_JOBS);
        let owed = creditors.iter().flat_map(|it| self.starving.above(it, 0).take(CONSIDERED_JOBS));
        let may_be_on_offer = !creditors.is_empty()
            || self.shares.highest_priority_in(&own.queue).is_some_and(|it| it > own.priority);
        let offers = state.offers().take(if may_be_on_offer { CONSIDERED_OFFERS } else { 0 });
        let paused = self.paused_jobs.keys().take(CONSIDERED_JOBS);
        let expected = demand.expected_by(self.barriers.now + SOON).map(|(_, it)| it);
        let keys = above
            .chain(owed)
            .chain(offers.map(|it| &it.job))
            .chain(paused)
            .chain(self.waiting.jobs().take(CONSIDERED_JOBS));
        let known = keys.filter_map(|key| state.job(key)).filter(|it| has_right(it));
        // Until these have had their turn, their queues' shares are not known either.
        let ready = self.waiting.heads().map(|(_, rank)| &rank.job);
        let unreviewed = self
            .dirty_jobs
            .iter()
            .take(CONSIDERED_JOBS)
            .chain(ready)
            .chain(expected.take(CONSIDERED_JOBS));
        let unreviewed = unreviewed.filter_map(|key| state.job(key));
        let rivals = known.chain(
            unreviewed.filter(|it| has_right(it) || it.spec().scheduling.queue != own.queue),
        );
        let rivals: BTreeSet<_> =
            rivals.map(|it| (Reverse(it.spec().scheduling.priority), it.id, &it.key)).collect();
        rivals.into_iter().map(|(.., key)| key.clone()).collect()
    }

    /// Takes out of `awards` what rivals would evict, and makes that room theirs.
    pub(super) fn yield_to_rivals(
        &mut self,
        context: &mut Context,
        demand: &Demand,
        offer: &Offer,
        rivals: &[JobKey],
        awards: &mut Vec<Award>,
    ) {
        while !awards.is_empty() && !rivals.is_empty() {
            // A rival may act while the other offers are still open, or once they have closed.
            let has_others = context.state().offers().len() > 0;
            let mut outlooks = [0, CONSIDERED_JOBS].into_iter().filter(|it| *it == 0 || has_others);
            let found = outlooks.find_map(|others| {
                let paper = self.award_on_paper(context, demand, offer, awards, rivals, others);
                Some((self.foresee_claim(context.state(), &paper, rivals, awards)?, paper))
            });
            let Some(((rival, mut claim), paper)) = found else { return };
            let evicted: BTreeSet<_> = claim.evictions.iter().map(|it| it.attempt).collect();
            let mut own = paper.own.iter();
            awards
                .retain(|_| own.next().copied().flatten().is_some_and(|it| !evicted.contains(&it)));
            if !award::is_whole(context.state(), demand, offer, awards) {
                awards.clear();
            }
            let is_real = |it: &JobEvicted| context.state().attempt(it.attempt).is_some();
            let (real, supposed): (Vec<_>, Vec<_>) = claim.evictions.into_iter().partition(is_real);
            claim.evictions = real;
            for JobEvicted { job, attempt, reason, .. } in supposed {
                let other = paper.others.get(&attempt).and_then(|id| context.state().offer(*id));
                other.cloned().into_iter().for_each(|other| self.withdraw(context, &other));
                let reserved = self.barriers.reservations.of(&job);
                let had_evicted = reserved.is_some_and(|it| it.after_evictions);
                self.release(&job);
                let outranked = self.barriers.outranked.entry(job).or_default();
                outranked.by_another_queue |= reason == EvictionReason::Reclaimed;
                outranked.after_evictions |= had_evicted;
            }
            if let Some(job) = context.state().job(&rival).cloned() {
                self.clear_room(context, &job, Some(claim.cause), claim.evictions, claim.hosts);
            }
            self.dirty_jobs.insert(rival);
        }
    }

    /// A rival may need the room of several offers, so up to `others` more are closed too. Those on
    /// the same hosts count first.
    fn award_on_paper(
        &self,
        real: &Context,
        demand: &Demand,
        offer: &Offer,
        awards: &[Award],
        rivals: &[JobKey],
        others: usize,
    ) -> Paper {
        let mut hosts: BTreeSet<Name> = awards.iter().map(|it| it.host.clone()).collect();
        let mut open: Vec<_> = real.state().offers().take(CONSIDERED_OFFERS).collect();
        open.sort_by_cached_key(|it| !it.first_choices().any(|to| hosts.contains(&to.host)));
        open.truncate(others);
        let jobs: BTreeSet<JobKey> =
            open.iter().map(|it| &it.job).chain([&offer.job]).cloned().collect();
        let mut demand = demand.narrowed_to(jobs.iter().chain(rivals));
        let mut context = Context::new(real.state().clone(), real.now());
        let own = award::grant(&mut context, &mut demand, offer, awards);
        let mut others = BTreeMap::new();
        for other in open {
            let welcome = award::as_if_welcome(other);
            let closed = award::close(&mut context, &demand, &self.barriers, &welcome);
            let attempts = award::grant(&mut context, &mut demand, other, &closed.awards);
            others.extend(attempts.into_iter().flatten().map(|it| (it, other.id)));
            hosts.extend(other.invitations.iter().map(|to| to.host.clone()));
        }
        Paper { context, demand, own, others, jobs, hosts }
    }

    /// The first rival that would evict something that is only on paper.
    fn foresee_claim(
        &mut self,
        real: &State,
        paper: &Paper,
        rivals: &[JobKey],
        awards: &[Award],
    ) -> Option<(JobKey, Claim)> {
        let state = paper.context.state();
        self.look_at(state, paper);
        // A job gives its reservation up once it wants no more, or all that was cleared is placed.
        let mut given_up = Vec::new();
        for job in &paper.jobs {
            let reservations = &mut self.barriers.reservations;
            if paper.demand.of(job).is_none()
                || reservations.of(job).is_some_and(|it| it.load().is_zero())
            {
                given_up.extend(reservations.take(job).map(|it| (job, it)));
            }
        }
        let found = rivals.iter().find_map(|rival| {
            let claim = self.claim_of(state, &paper.demand, rival, awards)?;
            let takes_one = claim.evictions.iter().any(|it| real.attempt(it.attempt).is_none());
            takes_one.then(|| (rival.clone(), claim))
        });
        given_up
            .into_iter()
            .for_each(|(job, it)| drop(self.barriers.reservations.set(job, Some(it))));
        self.look_at(real, paper);
        found
    }

    fn look_at(&mut self, state: &State, paper: &Paper) {
        for job in paper.jobs.iter().filter_map(|key| state.job(key)) {
            self.changes.relieved_queues.extend(self.shares.note_use(job));
        }
        paper.hosts.iter().for_each(|host| self.hosts.mark_stale(host));
        self.refresh(state);
    }

    fn claim_of(
        &mut self,
        state: &State,
        demand: &Demand,
        rival: &JobKey,
        awards: &[Award],
    ) -> Option<Claim> {
        let awarded: BTreeSet<&Name> = awards.iter().map(|it| &it.host).collect();
        parts(state, state.job(rival)?, demand.of(rival)?).iter().find_map(|part| {
            let job = &*part.job;
            self.hosts.prepare(job);
            let wants = Wants::of(state, job, &part.wanted, &part.lack).with_held(state, job);
            let coming = self.barriers.reservations.in_queue_of(job, |it| it.after_evictions);
            let (promised, queue) =
                (self.promised_before(state, job, &wants), &job.spec().scheduling.queue);
            let allowance_if =
                |freed: &Load| self.shares.allowance_if(state, queue, &promised, freed);
            let trial = Trial::new(state, &self.barriers, job).placing(wants.indexes());
            let victims = Victims::of(&trial, &self.shares, self.hosts.total(), &coming)?;
            // A plan takes a pass over the hosts, and this tells most rivals that have none.
            let mut needs = wants.groups.iter().filter_map(|want| trial.need(want.group));
            let could_gain = needs.any(|need| {
                let mut hosts = awarded.iter().filter_map(|name| state.host(name));
                !allowance_if(&Load::default()).covers(&wants.load())
                    || hosts.any(|host| victims.on(&trial, &need, host).is_some())
            });
            let plan = could_gain.then(|| victims.plan(trial, &self.hosts, &wants, allowance_if));
            let (evictions, hosts) = plan.flatten()?;
            Some(Claim { cause: cause(state, job, &part.wanted), evictions, hosts })
        })
    }
}
