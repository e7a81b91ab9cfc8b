//! Running work keeps running and keeps its room, and has the least running time that it was promised.

use std::collections::BTreeMap;

use orch_core::{
    EvictionReason, Fact, HostState, JobEvicted, JobKey, Millis, Name, State, Timestamp,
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
                if let Some(other) =
                    debt.and_then(|it| it.overtaken_by.as_ref()).filter(|_| !is_leaving)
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
            // Hosts and queues have changed, and the room with them.
            _ if fact.job().is_none() => self.0.clear(),
            _ => {}
        }
        Ok(())
    }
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
        && !copies.any(|other| other.id != attempt.id && other.is_staying())
}

/// Some host meets the rules of what is to follow, and is large enough for it.
fn can_come_back(state: &State, job: &Job, attempt: &Attempt, evicted: &JobEvicted) -> Checked {
    let is_expelled = state.host(&attempt.host).is_none_or(|host| {
        host.marks.taints.iter().any(|taint| taint.effect == TaintEffect::NoExecute)
    });
    let next = job.successor_of(attempt).spec.groups.get(&attempt.group);
    let Some(next) = next.filter(|_| !is_expelled) else { return Ok(()) };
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
