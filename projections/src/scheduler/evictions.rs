//! Turns the victims that were chosen one instance at a time into the evictions that are needed.

use std::{cmp::Reverse, collections::BTreeMap};

use orch_core::{
    EvictionReason, JobEvicted, Load, Score, Seq,
    state::{Attempt, Job},
};

use super::{hosts::HostIndex, shares::Allowance, trial::Trial, wants::Wants};
use crate::scheduler::filter::replaces;

/// Victims times instances, beyond which no victim is given a second look.
const MAX_RECHECKS: usize = 1 << 16;

/// Attempts that go or stay together: one alone, or all of a gang that would be left short.
struct Loss<'a> {
    job: &'a Job,
    attempts: Vec<&'a Attempt>,
}

/// `filled` has the newcomer in the room of `chosen`. A later victim, or the rest of a victim's
/// gang, can free so much that an earlier one may stay.
pub(super) fn needed<'a>(
    empty: &Trial<'a>,
    mut filled: Trial<'a>,
    hosts: &'a HostIndex,
    wants: &Wants<'a>,
    chosen: impl Iterator<Item = &'a Attempt>,
    allowance_if: impl Fn(&Load) -> Allowance,
) -> (Vec<JobEvicted>, Trial<'a>) {
    let (staying, leaving): (Vec<_>, Vec<_>) = chosen.partition(|victim| victim.is_staying());
    let mut losses = losses(empty, staying);
    if losses.len() > 1 && losses.len() * filled.picks.len() <= MAX_RECHECKS {
        let mut cleared = empty.clone();
        let victims = losses.iter().flat_map(|loss| &loss.attempts);
        let victims: Vec<&Attempt> = victims.chain(&leaving).copied().collect();
        victims.iter().for_each(|victim| cleared.suppose_gone(victim));
        let mut freed = use_of_queue(empty, &victims);
        losses.retain(|loss| {
            let mut still_freed = freed.clone();
            still_freed.remove(&use_of_queue(empty, &loss.attempts), 1);
            if !allowance_if(&still_freed).covers(&filled.taken) {
                return true;
            }
            let mut spared = cleared.clone();
            loss.attempts.iter().for_each(|victim| spared.suppose_staying(victim));
            let Some(refilled) = refill(spared.clone(), &filled, hosts, wants) else { return true };
            (cleared, filled, freed) = (spared, refilled, still_freed);
            false
        });
    }
    (losses.iter().flat_map(|loss| loss.evictions(empty.job)).collect(), filled)
}

/// What those of `attempts` use that are in the newcomer's queue.
fn use_of_queue(trial: &Trial, attempts: &[&Attempt]) -> Load {
    let (queue, mut load) = (&trial.job.spec().scheduling.queue, Load::default());
    for attempt in attempts {
        if trial.state.job(&attempt.job).is_some_and(|job| job.spec().scheduling.queue == *queue) {
            load.add(&attempt.load(), 1);
        }
    }
    load
}

/// The most valuable first.
fn losses<'a>(trial: &Trial<'a>, victims: Vec<&'a Attempt>) -> Vec<Loss<'a>> {
    let mut by_job: BTreeMap<Seq, Loss> = BTreeMap::new();
    for victim in victims {
        if let Some(job) = trial.state.job(&victim.job) {
            by_job.entry(job.id).or_insert(Loss { job, attempts: vec![] }).attempts.push(victim);
        }
    }
    let mut losses = Vec::new();
    for Loss { job, attempts } in by_job.into_values() {
        let gang = job.spec().gang_size() as usize;
        let members = trial.state.attempts_of_job(job).take_while(|_| gang > 0);
        let members: Vec<&Attempt> =
            members.map(AsRef::as_ref).filter(|member| member.is_staying()).collect();
        if gang > 0 && members.len() < gang + attempts.len() {
            losses.push(Loss { job, attempts: members });
        } else {
            losses.extend(attempts.into_iter().map(|victim| Loss { job, attempts: vec![victim] }));
        }
    }
    losses.sort_by_key(|loss| Reverse((loss.job.spec().scheduling.priority, loss.attempts.len())));
    losses
}

/// Places as much as `filled` did, on the hosts that either trial has touched.
fn refill<'a>(
    mut trial: Trial<'a>,
    filled: &Trial<'a>,
    hosts: &'a HostIndex,
    wants: &Wants<'a>,
) -> Option<Trial<'a>> {
    let touched: Vec<u32> = filled.planned.keys().chain(trial.planned.keys()).copied().collect();
    for want in &wants.groups {
        let mut need = trial.need(want.group)?;
        let goal = trial.picks.len() + filled.picks_of(want.group) as usize;
        for host in touched.iter().filter_map(|ordinal| hosts.get(*ordinal)) {
            while trial.picks.len() < goal
                && want.may_go_on(&trial, &need, host)
                && trial.check(&need, host).is_ok()
            {
                trial.place(&mut need, host, Score::default());
            }
        }
        (trial.picks.len() == goal).then_some(())?;
    }
    Some(trial)
}

impl Loss<'_> {
    fn evictions(&self, newcomer: &Job) -> impl Iterator<Item = JobEvicted> {
        let reason = if replaces(newcomer, self.job) {
            EvictionReason::Replaced
        } else if self.job.spec().scheduling.queue == newcomer.spec().scheduling.queue {
            EvictionReason::Preempted
        } else {
            EvictionReason::Reclaimed
        };
        let message = Some(format!("to make room for {}", newcomer.key.as_told_to(&self.job.key)));
        let eviction = move |victim: &&Attempt| JobEvicted {
            message: message.clone(),
            ..victim.evicted(reason)
        };
        self.attempts.iter().map(eviction)
    }
}
