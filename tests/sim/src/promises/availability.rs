//! Running work keeps running and keeps its room, and has the least running time that it was promised.

use std::{collections::BTreeMap, sync::Arc};

use orch_core::{
    EvictionReason, Fact, FormatVersion, HostState, JobEvicted, JobKey, Millis, Name,
    PreflightResult, State, Timestamp,
    spec::{JobKind, TaintEffect},
    state::{Attempt, Job},
};

use crate::{Checked, ensure, places};

/// The groups that have given up a healthy instance for its replacement, each with its priority.
/// An entry lasts only while nothing else explains a lack of room.
#[derive(Default)]
pub(super) struct Debts(BTreeMap<(JobKey, Name), Debt>);

struct Debt {
    index: u32,
    priority: i64,
    /// A job that has had no prior claim, and was placed in the meantime.
    overtaken_by: Option<JobKey>,
}

impl Debts {
    pub(super) fn judge(&mut self, state: &State, now: Timestamp, fact: &Fact) -> Checked {
        let job = fact.job().and_then(|key| state.job(key));
        match (fact, job) {
            (Fact::JobEvicted(evicted), Some(job)) => {
                let Some(attempt) = state.attempt(evicted.attempt) else { return Ok(()) };
                if is_replaced_in_place(state, job, attempt, evicted) {
                    can_come_back(state, job, attempt, evicted)?;
                    has_what_it_needs(state, job, attempt)?;
                    let debt =
                        Debt { index: attempt.index, priority: priority(job), overtaken_by: None };
                    self.0.insert((job.key.clone(), attempt.group.clone()), debt);
                }
                has_had_its_time(state, now, job, attempt, evicted)?;
            }
            (Fact::JobScheduled(placed), Some(job)) => {
                let own = (job.key.clone(), placed.group.clone());
                self.0.retain(|group, debt| {
                    debt.priority >= priority(job) && !(*group == own && debt.index == placed.index)
                });
                let is_new = state.attempts_of_job(job).next().is_none()
                    && job.spec().kind != JobKind::System;
                for debt in self.0.values_mut().filter(|_| is_new) {
                    debt.overtaken_by = Some(job.key.clone());
                }
            }
            (Fact::JobBlocked(blocked), Some(job)) => {
                let debt = self.0.get(&(job.key.clone(), blocked.group.clone()));
                let is_leaving = state.attempts().any(|it| it.is_live() && !it.is_staying());
                if let Some(other) = debt
                    .and_then(|it| it.overtaken_by.as_ref())
                    .filter(|_| !is_leaving && lacks_only_room(state, job, &blocked.group))
                {
                    return Err(format!("a replacement has lost its room to {other}"));
                }
            }
            (
                Fact::JobSubmitted(_) | Fact::JobPhaseChanged(_) | Fact::JobRolloutChanged(_),
                Some(job),
            ) => {
                self.0.retain(|(key, _), _| *key != job.key);
            }
            // The host that was kept may no longer run what its job runs with.
            (Fact::JobStateUpdated(it), _) if it.status.state.has_ended() => {
                self.0.retain(|(key, _), _| {
                    let job = state.job(key);
                    job.is_some_and(|job| !job.spec().scheduling.run_with.contains(&it.job.name))
                });
            }
            (Fact::JobOfferClosed(closed), _) if !closed.silent.is_empty() => self.0.clear(),
            // Hosts and queues have changed, and the room with them.
            _ if fact.job().is_none() => self.0.clear(),
            _ => {}
        }
        Ok(())
    }
}

/// Some host meets its rules, runs what it runs with, and no host has declined anything.
fn lacks_only_room(state: &State, job: &Job, name: &Name) -> bool {
    let Some(group) = job.spec().groups.get(name) else { return false };
    state.hosts().any(|host| {
        let runs = |target: &Name| state.attempts_on(host).any(|it| it.job.name == *target);
        let is_own = |it: &Arc<Attempt>| it.job == job.key && it.group == *name;
        places::qualifies(host, group, TaintEffect::NoExecute)
            && (group.rules.distinct.is_empty() || !state.attempts_on(host).any(is_own))
            && job.spec().scheduling.run_with.iter().all(runs)
    }) && state.hosts().all(|host| host.obstacles.is_empty())
}

fn priority(job: &Job) -> i64 {
    job.spec().scheduling.priority.into()
}

/// A healthy instance that orch stops of its own accord, with no other copy running.
fn is_replaced_in_place(state: &State, job: &Job, attempt: &Attempt, evicted: &JobEvicted) -> bool {
    let mut copies = state.attempts_of_instance(job, &attempt.group, attempt.index);
    matches!(evicted.reason, EvictionReason::Updated | EvictionReason::Disqualified)
        && job.spec().kind == JobKind::Service
        && attempt.is_healthy()
        && !job.is_surplus(attempt)
        && !is_expelled(state, job, attempt)
        && !copies.any(|other| other.id != attempt.id && other.is_staying())
}

/// Some host meets the rules of what is to follow, and is large enough for it.
fn can_come_back(state: &State, job: &Job, attempt: &Attempt, evicted: &JobEvicted) -> Checked {
    let Some(next) = job.successor_of(attempt).spec.groups.get(&attempt.group) else {
        return Ok(());
    };
    let has_place = state.hosts().any(|host| {
        let is_own = host.name == attempt.host;
        let weakest = if is_own { TaintEffect::NoExecute } else { TaintEffect::NoSchedule };
        let mut amounts = host.info.capacity.amounts().into_iter().zip(next.resources().amounts());
        (is_own || host.state == HostState::Ready)
            && places::qualifies(host, next, weakest)
            && amounts.all(|(has, needs)| has >= needs)
    });
    ensure(has_place, || {
        format!("a healthy instance is {} with no place to come back to", evicted.reason)
    })
}

/// What is to follow has been seen to get its files.
fn has_what_it_needs(state: &State, job: &Job, attempt: &Attempt) -> Checked {
    let next = job.successor_of(attempt);
    let mut tasks =
        next.spec.groups.get(&attempt.group).into_iter().flat_map(|it| it.tasks.values());
    let has_passed = attempt.preflight == Some(next.number)
        && attempt.preflight_result() == Some(&PreflightResult::Passed);
    let is_due = state.format() >= FormatVersion::SECOND;
    ensure(!is_due || has_passed || tasks.all(|it| it.files.artifacts.is_empty()), || {
        "a healthy instance is stopped before its replacement's artifact is known to be there"
            .into()
    })
}

/// Someone has asked for that: by a taint, or by stopping a job that it runs with.
fn is_expelled(state: &State, job: &Job, attempt: &Attempt) -> bool {
    let is_gone = |name| {
        let target = state.job(&job.key.sibling(name));
        !target.is_some_and(|it| it.phase.is_active() && it.spec().instances() > 0)
    };
    let placed = job.version(attempt.version).into_iter();
    placed.flat_map(|it| &it.spec.scheduling.run_with).any(is_gone)
        || state.host(&attempt.host).is_none_or(|host| {
            host.marks.taints.iter().any(|taint| taint.effect == TaintEffect::NoExecute)
        })
}

/// Work is not evicted for others within its queue's least running time.
fn has_had_its_time(
    state: &State,
    now: Timestamp,
    job: &Job,
    attempt: &Attempt,
    evicted: &JobEvicted,
) -> Checked {
    let least = state.queue(&job.spec().scheduling.queue).map_or(Millis(0), |it| it.min_runtime_ms);
    let is_for_others =
        matches!(evicted.reason, EvictionReason::Preempted | EvictionReason::Reclaimed);
    let is_early =
        least > Millis(0) && attempt.placed_time <= now && now < attempt.placed_time + least;
    ensure(!(is_for_others && is_early), || {
        format!("it is {} within its least running time", evicted.reason)
    })
}
