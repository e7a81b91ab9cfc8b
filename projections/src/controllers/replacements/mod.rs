//! Replaces running instances: for a new version, a restart, a drain, a rebalance, or rules that
//! their host no longer meets. Each goes one of two ways, `max_parallel` of a group at a time.
//!
//! One that starts first is marked as moving. The lifecycle then wants its replacement, and it is
//! evicted once that is healthy. One that stops first has its host try the replacement's images and
//! files, and then becomes a [`Swap`]: the scheduler evicts it once it can keep a place for the
//! replacement. So does one that cannot start first for want of room.

mod pair;
mod plan;
mod turns;

use std::collections::BTreeSet;

use orch_core::{
    Actor, EvictionReason, Fact, JobEvicted, JobKey, State, Timestamp, spec::JobKind, state::Job,
};

use self::plan::Plan;
use crate::{
    Controller, Observed, Projection, Start,
    controllers::lifecycle::Lifecycle,
    engine::{context::Context, timers::Timers},
    scheduler::demand::{Demand, Swap},
};

#[derive(Default)]
pub(crate) struct Replacements {
    /// Jobs that have something to replace.
    active: BTreeSet<JobKey>,
    dirty: BTreeSet<JobKey>,
    timers: Timers<JobKey>,
}

impl Projection for Replacements {
    fn rebuild(&Start { state, .. }: &Start) -> Self {
        let lasting =
            state.jobs().filter(|job| job.spec().kind != JobKind::Batch && job.tally.live() > 0);
        Replacements {
            dirty: lasting.map(|job| job.key.clone()).collect(),
            ..Replacements::default()
        }
    }

    fn observe(&mut self, &Observed { state, fact, .. }: &Observed) {
        let draining = || state.host(fact.host()?).filter(|host| host.drain.is_some());
        let matters = match fact {
            Fact::JobBid(_) | Fact::JobOffered(_) => false,
            Fact::JobMoveChanged(_) | Fact::JobPartRestarted(_) | Fact::JobRolloutChanged(_) => {
                true
            }
            // After a restore, a host may tell of an attempt of an old version.
            Fact::JobScheduled(placed)
                if state
                    .job(&placed.job)
                    .is_some_and(|it| it.current().number != placed.version) =>
            {
                true
            }
            // An attempt that comes back with its lost host brings its move along.
            Fact::JobStateUpdated(updated)
                if draining().is_some()
                    || state
                        .attempt(updated.attempt)
                        .is_some_and(|it| it.moving.is_some() || it.preflight.is_some()) =>
            {
                true
            }
            _ => fact.job().is_some_and(|job| self.active.contains(job)),
        };
        self.dirty.extend(fact.job().filter(|_| matters).cloned());
        if fact.job().is_none() && fact.host().is_some() {
            self.dirty.extend(self.active.iter().cloned());
            // A lost host that joins again brings its attempts back.
            let joined = fact.host().filter(|_| matches!(fact, Fact::HostJoined(_)));
            let host = draining().or(joined.and_then(|name| state.host(name)));
            let attempts = host.into_iter().flat_map(|host| state.attempts_on(host));
            self.dirty.extend(attempts.map(|attempt| attempt.job.clone()));
        }
    }
}

impl Controller for Replacements {
    fn name() -> &'static str {
        "replacements"
    }

    fn needs() -> Option<&'static str> {
        Some(Lifecycle::name())
    }

    fn step(&mut self, context: &mut Context, demand: &mut Demand) -> bool {
        self.dirty.extend(std::iter::from_fn(|| demand.pop_newly_judged()));
        let Some(key) = self.dirty.pop_first().or_else(|| self.timers.pop_due(context.now()))
        else {
            return false;
        };
        self.active.remove(&key);
        let swaps = match context.state().job(&key).filter(|job| job.phase.is_active()).cloned() {
            None => Vec::new(),
            Some(job) if job.spec().kind == JobKind::Batch => {
                of_batch(context.state(), demand, &job)
            }
            Some(job) => self.review(context, demand, &job),
        };
        self.active
            .extend((!swaps.is_empty() || demand.misplaced(&key).is_some()).then(|| key.clone()));
        demand.set_swaps(&key, swaps);
        true
    }

    fn next_wake(&self, _: &Context) -> Option<Timestamp> {
        self.timers.next()
    }
}

impl Replacements {
    fn review(&mut self, context: &mut Context, demand: &Demand, job: &Job) -> Vec<Swap> {
        let (mut swaps, mut next_due) = (Vec::new(), None);
        for group in &job.spec().groups {
            let plan = Plan::of(context, demand, job, group);
            self.active.extend(plan.is_active.then(|| job.key.clone()));
            next_due = next_due.into_iter().chain(plan.next_due).min();
            swaps.extend(plan.swaps);
            for (cause, fact) in plan.facts {
                if !context.is_full() {
                    context.emit(&Actor::LIFECYCLE, Some(cause), fact);
                }
            }
        }
        next_due.into_iter().for_each(|due| self.timers.set(job.key.clone(), due));
        swaps
    }
}

/// Batch work serves nobody, so it takes no turns.
fn of_batch(state: &State, demand: &Demand, job: &Job) -> Vec<Swap> {
    let misplaced = demand.misplaced(&job.key).into_iter().flatten();
    let swaps = misplaced.filter_map(|(id, why)| {
        let attempt = state.attempt(*id).filter(|it| it.is_staying())?;
        let eviction = JobEvicted {
            message: Some(why.message.clone()),
            ..attempt.evicted(EvictionReason::Disqualified)
        };
        Some(Swap {
            eviction,
            cause: why.cause.unwrap_or(attempt.updated_seq),
            is_last_resort: false,
        })
    });
    swaps.collect()
}
