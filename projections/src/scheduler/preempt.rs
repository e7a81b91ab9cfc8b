//! Makes room for a job by evicting others: as little as possible, and only if an instance, or all
//! that its gang lacks, then fits.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use orch_core::{
    AttemptId, Dimension, EvictionReason, JobEvicted, Load, Name, Score, State, Timestamp,
    state::{Attempt, Host, Job},
};

use super::{
    evictions,
    hosts::HostIndex,
    keeping::is_swapped,
    planned::Planned,
    shares::{Allowance, Shares, dominant_share},
    trial::{Need, Trial},
    wants::{Want, Wants},
    wave::place_in_free_room,
};
use crate::scheduler::filter::{is_in_place, replaces, was_displaced};

/// A victim's priority is at least this much lower.
const PRIORITY_GAP: u8 = 10;
/// Instances that one evaluation makes room for, unless a gang needs more.
const MAX_INSTANCES: u32 = 128;
/// Hosts with victims that are compared, beyond the number needed.
const COMPARED_HOSTS: usize = 128;

/// The highest priority lost, the share of the cluster lost, and how many attempts. Less is better.
type Cost = (u8, u64, usize);

/// Whom one job may evict, and whom it has chosen so far.
#[derive(Clone)]
pub(super) struct Victims<'a> {
    shares: &'a Shares,
    total: &'a Load,
    /// What each queue that is over its share uses, less what is chosen.
    debts: BTreeMap<&'a Name, Load>,
    /// What the job's queue may still reclaim.
    credit: Load,
    /// A job that was displaced itself pushes no queue below its share, which would strike back.
    takes_only_excess: bool,
    chosen: BTreeMap<AttemptId, &'a Attempt>,
}

impl<'a> Victims<'a> {
    /// None if the job can have none, which is cheap to tell. `coming` is what earlier evictions
    /// are freeing for its queue.
    pub(super) fn of(
        trial: &Trial<'a>,
        shares: &'a Shares,
        total: &'a Load,
        coming: &Load,
    ) -> Option<Self> {
        let own = &trial.job.spec().scheduling;
        let account = shares.queue(&own.queue)?;
        let mut credit = account.deserved.clone();
        credit.remove(&account.used, 1);
        credit.remove(coming, 1);
        // Two queues that are each over their share in something would rob each other in turn.
        if !account.used.fits_in(&account.deserved) {
            credit = Load::default();
        }
        let may_preempt = own.preempt && trial.barriers.policy.preemption;
        let debtors = shares.debtors(trial.state, &own.queue).filter(|_| may_preempt);
        let debts: BTreeMap<_, _> =
            debtors.map(|(name, queue)| (name, queue.used.clone())).collect();
        let outranks = may_preempt && outranks_in_queue(trial.job, shares);
        let is_clearing = trial.hosts_being_cleared().next().is_some();
        let takes_only_excess =
            !debts.is_empty() && (trial.was_outranked() || was_displaced(trial.state, trial.job));
        (outranks || is_clearing || !debts.is_empty() || !own.replaces.is_empty()).then_some(
            Victims { shares, total, debts, credit, takes_only_excess, chosen: BTreeMap::new() },
        )
    }

    /// The host's room without all that the job might evict there. None if that is nothing.
    pub(super) fn most_room_on(&self, trial: &Trial, host: &Host) -> Option<Load> {
        let own = &trial.job.spec().scheduling;
        let may_go = |attempt: &&Arc<Attempt>| {
            trial.state.job(&attempt.job).is_some_and(|job| {
                let theirs = &job.spec().scheduling;
                let is_due = match theirs.queue == own.queue {
                    true => outranks(trial.job, theirs.priority),
                    false => self.debts.contains_key(&theirs.queue) && !self.credit.is_zero(),
                };
                !attempt.is_staying()
                    || replaces(trial.job, job)
                    || (is_due && !is_protected(trial, job, attempt))
            })
        };
        let (mut victims, mut room) =
            (trial.state.attempts_on(host).filter(may_go).peekable(), host.free());
        victims.peek()?;
        victims.for_each(|victim| room.add(&victim.load(), 1));
        Some(room)
    }

    fn right_to_evict(&self, trial: &Trial, need: &Need, other: &Job) -> Option<EvictionReason> {
        let (own, theirs) = (&trial.job.spec().scheduling, &other.spec().scheduling);
        let mut claimed = trial.taken.clone();
        claimed.add(&need.charge, 1);
        if replaces(trial.job, other) {
            Some(EvictionReason::Replaced)
        } else if other.key.namespace == trial.job.key.namespace
            && own.run_with.contains(&other.key.name)
        {
            None
        } else if theirs.queue == own.queue {
            (trial.barriers.policy.preemption && outranks(trial.job, theirs.priority))
                .then_some(EvictionReason::Preempted)
        } else {
            (self.debts.contains_key(&theirs.queue) && claimed.fits_in(&self.credit))
                .then_some(EvictionReason::Reclaimed)
        }
    }

    /// Takes a victim off its queue's debt. False if the queue is down to its share already.
    fn repay(&self, debts: &mut BTreeMap<&'a Name, Load>, job: &Job, victim: &Attempt) -> bool {
        let queue = &job.spec().scheduling.queue;
        let (Some(used), Some(account)) = (debts.get_mut(queue), self.shares.queue(queue)) else {
            return true;
        };
        let load = victim.load();
        let at_stake = if job.spec().gang_size() > 0 { &job.load } else { &load };
        let is_over = load.amounts().any(|(dimension, _)| {
            let excess = used.of(&dimension).saturating_sub(account.deserved.of(&dimension));
            excess >= if self.takes_only_excess { at_stake.of(&dimension) } else { 1 }
        });
        used.remove(&load, is_over.into());
        is_over
    }

    /// The cheapest attempts whose leaving lets one more instance onto the host.
    pub(super) fn on(
        &self,
        trial: &Trial<'a>,
        need: &Need,
        host: &'a Host,
    ) -> Option<(Cost, Vec<&'a Attempt>)> {
        trial.check_rules(need, host).ok()?;
        let mut base = trial.planned.get(&host.ordinal).cloned().unwrap_or_default();
        let (mut leaving, mut candidates, mut immune) = (Vec::new(), Vec::new(), Vec::new());
        for attempt in
            trial.state.attempts_on(host).filter(|attempt| !self.chosen.contains_key(&attempt.id))
        {
            let Some(job) = trial.state.job(&attempt.job) else { continue };
            let comes_back = is_swapped(attempt) && attempt.eviction.is_some_and(is_in_place);
            if comes_back && self.right_to_evict(trial, need, job).is_none() {
                immune.push(job.as_ref());
            } else if !attempt.is_staying() {
                base.free_up(attempt);
                leaving.push(attempt.as_ref());
            } else if self.right_to_evict(trial, need, job).is_some_and(|it| {
                it == EvictionReason::Replaced || !is_protected(trial, job, attempt)
            }) {
                candidates.push(self.candidate(trial.job, job, attempt));
            } else {
                immune.push(job.as_ref());
            }
        }
        // Evicting a job evicts those that run with it, so it is as safe as they are.
        if !candidates.is_empty() {
            let expected = trial.expected_on(host);
            immune.extend(expected.filter(|job| self.right_to_evict(trial, need, job).is_none()));
        }
        while let Some(follower) = immune.pop() {
            let is_target = |it: &mut Candidate| {
                it.attempt.job.namespace == follower.key.namespace
                    && follower.spec().scheduling.run_with.contains(&it.attempt.job.name)
            };
            immune.extend(candidates.extract_if(.., is_target).map(|target| target.job));
        }
        // Most valuable first. Among equals the oldest, which has the most work to lose.
        candidates.sort_by_key(|it| (Reverse(it.priority), Reverse(it.loss), it.attempt.id));
        let mut smallest_first = candidates.clone();
        smallest_first.sort_by_key(|it| (Reverse(it.priority), it.loss, it.attempt.id));

        let fits = |planned: &Planned| trial.check_room(need, host, planned).is_ok();
        let alone = candidates
            .iter()
            .rev()
            .map(|candidate| fewest(&base, std::slice::from_ref(candidate), fits));
        let sets = [&candidates, &smallest_first].map(|order| fewest(&base, order, fits));
        let is_owed = |set: &Vec<Candidate>| {
            let mut debts = self.debts.clone();
            set.iter().all(|victim| self.repay(&mut debts, victim.job, victim.attempt))
        };
        let cost = |set: &Vec<Candidate>| {
            let highest = set.iter().map(|victim| victim.priority).max().unwrap_or(0);
            (
                highest,
                set.iter().fold(0, |sum: u64, victim| sum.saturating_add(victim.loss)),
                set.len(),
            )
        };
        let best = sets.into_iter().chain(alone).flatten().filter(is_owed).min_by_key(cost)?;
        Some((cost(&best), best.iter().map(|victim| victim.attempt).chain(leaving).collect()))
    }

    fn candidate(&self, newcomer: &Job, job: &'a Job, attempt: &'a Attempt) -> Candidate<'a> {
        let scheduling = &job.spec().scheduling;
        let breaks_gang = job.spec().gang_size() > 0 && job.tally.live() <= job.spec().gang_size();
        let loss = if breaks_gang { job.load.clone() } else { attempt.load() };
        let priority = if replaces(newcomer, job) { 0 } else { scheduling.priority };
        Candidate { attempt, job, priority, loss: dominant_share(&loss, self.total) }
    }

    fn place(
        &mut self,
        trial: &mut Trial<'a>,
        need: &mut Need<'a>,
        hosts: &'a HostIndex,
        want: &Want,
        count: u32,
    ) {
        // Where victims are leaving already comes first, or a second look would evict others too.
        let pool = hosts.pool(&need.group.rules);
        let members = trial.hosts_being_cleared().chain(hosts.being_left()).chain(pool.members());
        let members = members.filter_map(|ordinal| hosts.get(ordinal));
        let costs = members.filter(|host| want.may_go_on(trial, need, host));
        let costs = costs
            .filter_map(|host| Some((self.on(trial, need, host)?.0, &host.name, host.ordinal)));
        let mut cheapest: BTreeSet<_> = costs.take(count as usize + COMPARED_HOSTS).collect();
        let mut left = count;
        while left > 0
            && let Some((old_cost, name, ordinal)) = cheapest.pop_first()
        {
            let host = hosts.get(ordinal).filter(|host| want.may_go_on(trial, need, host));
            let Some((host, (cost, victims))) =
                host.and_then(|host| Some((host, self.on(trial, need, host)?)))
            else {
                continue;
            };
            if cost <= old_cost {
                self.choose(trial, victims);
                trial.place(need, host, Score::default());
                left -= 1;
            }
            cheapest.insert((cost, name, ordinal));
        }
    }

    fn choose(&mut self, trial: &mut Trial<'a>, victims: Vec<&'a Attempt>) {
        let mut debts = std::mem::take(&mut self.debts);
        for victim in victims {
            if let Some(job) = trial.state.job(&victim.job) {
                self.repay(&mut debts, job, victim);
                trial.suppose_gone(victim);
                self.chosen.insert(victim.id, victim);
            }
        }
        self.debts = debts;
    }

    /// Chooses the cheapest of its own queue until that may take `least`, and returns what they
    /// use. It chooses none if all of them would not do.
    fn lower_queue(
        &mut self,
        trial: &mut Trial<'a>,
        least: &Load,
        allowance_if: impl Fn(&Load) -> Allowance,
    ) -> Load {
        let (state, newcomer, mut freed) = (trial.state, trial.job, Load::default());
        let own = &newcomer.spec().scheduling;
        let lowest = self.shares.lowest_priority_in(&own.queue);
        if lowest.is_none_or(|it| !outranks(newcomer, it)) || allowance_if(&freed).covers(least) {
            return freed;
        }
        // Evicting a job evicts those that run with it.
        let followed: BTreeSet<(&Name, &Name)> = state
            .jobs()
            .filter(|job| job.phase.is_active())
            .flat_map(|job| {
                job.spec().scheduling.run_with.iter().map(|it| (&job.key.namespace, it))
            })
            .collect();
        let lower = state.jobs().filter(|job| {
            let theirs = &job.spec().scheduling;
            theirs.queue == own.queue
                && outranks(newcomer, theirs.priority)
                && !followed.contains(&(&job.key.namespace, &job.key.name))
        });
        let mut candidates = Vec::new();
        for job in lower {
            let live = state
                .attempts_of_job(job)
                .filter(|it| it.is_live() && !is_protected(trial, job, it));
            candidates.extend(live.map(|attempt| self.candidate(newcomer, job, attempt)));
        }
        candidates.sort_by_key(|it| {
            (it.attempt.is_staying(), it.priority, it.loss, Reverse(it.attempt.id))
        });
        let mut victims = Vec::new();
        for candidate in candidates {
            let allowance = allowance_if(&freed);
            let Some((short, _)) = allowance.exceeded_after(&Load::default(), least) else { break };
            if candidate.attempt.load().of(short) > 0 {
                freed.add(&candidate.attempt.load(), 1);
                victims.push(candidate.attempt);
            }
        }
        if !allowance_if(&freed).covers(least) {
            return Load::default();
        }
        self.choose(trial, victims);
        freed
    }

    /// The evictions, and the room that they make. `allowance_if` says what the job's queue may
    /// take once it has let go of something.
    pub(super) fn plan(
        self,
        empty: Trial<'a>,
        hosts: &'a HostIndex,
        wants: &Wants<'a>,
        allowance_if: impl Fn(&Load) -> Allowance,
    ) -> Option<(Vec<JobEvicted>, BTreeMap<u32, Planned>)> {
        super::topology::choices(empty, hosts, wants)
            .find_map(|trial| self.clone().plan_within(trial, hosts, wants, &allowance_if))
    }

    fn plan_within(
        mut self,
        empty: Trial<'a>,
        hosts: &'a HostIndex,
        wants: &Wants<'a>,
        allowance_if: impl Fn(&Load) -> Allowance,
    ) -> Option<(Vec<JobEvicted>, BTreeMap<u32, Planned>)> {
        let mut trial = empty.clone();
        let freed = self.lower_queue(&mut trial, &wants.least_load(), &allowance_if);
        let allowance = allowance_if(&freed);
        let most = if wants.required > 0 { wants.required } else { MAX_INSTANCES };
        let is_usable = wants.fill(&mut trial, most, |trial, need, want, count| {
            let (count, before) = (
                count.min(allowance.instances_after(&trial.taken, &need.charge)),
                trial.picks.len(),
            );
            place_in_free_room(trial, need, hosts, want, count);
            let left = count - (trial.picks.len() - before) as u32;
            if left > 0 {
                self.place(trial, need, hosts, want, left);
            }
        });
        (is_usable && !self.would_be_reclaimed(&trial)).then(|| {
            let chosen = self.chosen.into_values();
            let (evictions, trial) =
                evictions::needed(&empty, trial, hosts, wants, chosen, &allowance_if);
            (evictions, trial.planned)
        })
    }

    /// A job that has been reclaimed does not preempt its way beyond its queue's share again while
    /// another queue waits. It would lose the room at once, and its victims would run only to be
    /// preempted again.
    fn would_be_reclaimed(&self, trial: &Trial) -> bool {
        let (job, queue) = (trial.job, &trial.job.spec().scheduling.queue);
        let Some(account) = self.shares.queue(queue) else { return false };
        let (mut then, mut preempts) = (account.used.clone(), false);
        for victim in self.chosen.values() {
            if trial.state.job(&victim.job).is_some_and(|it| it.spec().scheduling.queue == *queue) {
                then.remove(&victim.load(), 1);
                preempts |= victim.is_staying();
            }
        }
        then.add(&trial.taken, 1);
        let grows_beyond = |(dimension, amount): (Dimension, u64)| {
            amount > account.deserved.of(&dimension).max(account.used.of(&dimension))
        };
        preempts
            && then.amounts().any(grows_beyond)
            && self.shares.queues().any(|(name, it)| name != queue && !it.waiting.is_zero())
            && (trial.was_outranked()
                || (trial.state.attempts_of_job(job))
                    .any(|it| it.eviction == Some(EvictionReason::Reclaimed)))
    }
}

/// Until when the attempt is safe from preemption and reclaiming. A gang may have to go as a whole,
/// so it is safe for as long as its youngest member.
pub(super) fn protected_until(state: &State, job: &Job, attempt: &Attempt) -> Option<Timestamp> {
    let least = state.queue(&job.spec().scheduling.queue)?.min_runtime_ms;
    (least.0 > 0 && attempt.is_staying()).then_some(())?;
    let members = state.attempts_of_job(job).take_while(|_| job.spec().gang_size() > 0);
    let placed = members.filter(|it| it.is_staying()).map(|it| it.placed_time).max();
    Some(placed.unwrap_or(attempt.placed_time) + least)
}

fn is_protected(trial: &Trial, job: &Job, attempt: &Attempt) -> bool {
    protected_until(trial.state, job, attempt).is_some_and(|until| trial.now() < until)
}

pub(super) fn outranks_in_queue(job: &Job, shares: &Shares) -> bool {
    shares.lowest_priority_in(&job.spec().scheduling.queue).is_some_and(|it| outranks(job, it))
}

/// Whether `job` may evict work of this priority from its own queue.
pub(super) fn outranks(job: &Job, priority: u8) -> bool {
    let own = &job.spec().scheduling;
    own.preempt && priority + PRIORITY_GAP <= own.priority
}

#[derive(Clone, Copy)]
struct Candidate<'a> {
    attempt: &'a Attempt,
    job: &'a Job,
    priority: u8,
    loss: u64,
}

/// Supposes all of them gone, then spares each in turn that can be spared.
fn fewest<'a>(
    base: &Planned,
    order: &[Candidate<'a>],
    fits: impl Fn(&Planned) -> bool,
) -> Option<Vec<Candidate<'a>>> {
    let mut planned = base.clone();
    order.iter().for_each(|candidate| planned.free_up(candidate.attempt));
    fits(&planned).then_some(())?;
    let is_needed = |candidate: &&Candidate| {
        planned.spare(candidate.attempt);
        let is_needed = !fits(&planned);
        if is_needed {
            planned.free_up(candidate.attempt);
        }
        is_needed
    };
    Some(order.iter().filter(is_needed).copied().collect())
}
