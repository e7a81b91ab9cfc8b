//! Moves work off draining hosts, and the instances that a rebalance has chosen.
//!
//! A service's replacement is healthy before its old attempt is evicted, `max_parallel` instances of
//! a group at a time. One that asked for at most one copy is stopped first. Batch work may finish,
//! and system jobs leave last. At the deadline, whatever is left is evicted.

mod plan;

use std::collections::BTreeSet;

use orch_core::{
    Actor, EvictionReason, Fact, HostDrained, JobKey, Name, Timestamp, spec::JobKind,
    state::Attempt,
};

use self::plan::Plan;
use crate::{
    Controller, Observed, Projection, Start,
    controllers::lifecycle::Lifecycle,
    engine::{context::Context, timers::Timers},
    scheduler::demand::Demand,
};

#[derive(Default)]
pub(crate) struct Drains {
    dirty_hosts: BTreeSet<Name>,
    deadlines: Timers<Name>,
    /// Jobs that have something to move.
    moving: BTreeSet<JobKey>,
    dirty_jobs: BTreeSet<JobKey>,
    job_timers: Timers<JobKey>,
}

impl Projection for Drains {
    fn rebuild(&Start { state, .. }: &Start) -> Self {
        Drains {
            dirty_hosts: state
                .hosts()
                .filter(|host| host.drain.is_some())
                .map(|host| host.name.clone())
                .collect(),
            dirty_jobs: state
                .attempts()
                .filter(|it| it.moving.is_some() && it.is_live())
                .map(|it| it.job.clone())
                .collect(),
            ..Drains::default()
        }
    }

    fn observe(&mut self, &Observed { state, fact, .. }: &Observed) {
        match fact {
            Fact::HostCordoned(_) | Fact::HostDrainStarted(_) => {
                self.dirty_jobs.extend(self.moving.iter().cloned())
            }
            Fact::JobMoveChanged(changed) => drop(self.dirty_jobs.insert(changed.job.clone())),
            // An attempt that comes back with its lost host brings its move along.
            Fact::JobStateUpdated(updated)
                if state.attempt(updated.attempt).is_some_and(|it| it.moving.is_some()) =>
            {
                self.dirty_jobs.insert(updated.job.clone());
            }
            Fact::JobBid(_) | Fact::JobOffered(_) => return,
            // Its kind decides when a draining host's system jobs go.
            Fact::JobSubmitted(submitted) if !self.deadlines.is_empty() => {
                self.dirty_hosts.extend(self.deadlines.keys().cloned());
                self.dirty_jobs.extend(self.moving.get(&submitted.job).cloned());
            }
            _ => {
                self.dirty_jobs.extend(fact.job().filter(|job| self.moving.contains(*job)).cloned())
            }
        }
        let is_draining = |host: &&Name| {
            self.deadlines.is_set(host) || state.host(host).is_some_and(|host| host.drain.is_some())
        };
        let host = fact
            .host()
            .filter(|_| !self.deadlines.is_empty() || matches!(fact, Fact::HostDrainStarted(_)));
        self.dirty_hosts.extend(host.filter(is_draining).cloned());
    }
}

impl Controller for Drains {
    fn name() -> &'static str {
        "drains"
    }

    fn needs() -> Option<&'static str> {
        Some(Lifecycle::name())
    }

    fn step(&mut self, context: &mut Context, demand: &mut Demand) -> bool {
        if let Some(host) =
            self.dirty_hosts.pop_first().or_else(|| self.deadlines.pop_due(context.now()))
        {
            self.review_host(context, host);
        } else if let Some(job) =
            self.dirty_jobs.pop_first().or_else(|| self.job_timers.pop_due(context.now()))
        {
            self.review_job(context, demand, job);
        } else {
            return false;
        }
        true
    }

    fn next_wake(&self, _: &Context) -> Option<Timestamp> {
        self.deadlines.next().into_iter().chain(self.job_timers.next()).min()
    }
}

impl Drains {
    fn review_host(&mut self, context: &mut Context, name: Name) {
        self.deadlines.cancel(&name);
        let state = context.state();
        let Some((host, drain)) = state.host(&name).and_then(|host| Some((host, host.drain?)))
        else {
            return;
        };
        let kind = |attempt: &Attempt| state.job(&attempt.job).map(|job| job.spec().kind);
        let attempts: Vec<_> = state.attempts_on(host).cloned().collect();
        if attempts.is_empty() {
            context.emit(&Actor::LIFECYCLE, Some(drain.seq), HostDrained { host: name });
            return;
        }
        let deadline = context.leap().defer(drain.deadline);
        let is_late = deadline <= context.now();
        let only_system_is_left =
            attempts.iter().all(|attempt| kind(attempt) == Some(JobKind::System));
        let services = attempts.iter().filter(|attempt| {
            kind(attempt) == Some(JobKind::Service) && !self.moving.contains(&attempt.job)
        });
        self.dirty_jobs.extend(services.map(|attempt| attempt.job.clone()));
        // A host that is past its deadline stays among the timers, which is how it is known to drain.
        self.deadlines.set(name, if is_late { Timestamp(u64::MAX) } else { deadline });
        for attempt in attempts
            .iter()
            .filter(|attempt| attempt.is_staying() && (is_late || only_system_is_left))
        {
            if !context.is_full() {
                context.emit(
                    &Actor::LIFECYCLE,
                    Some(drain.seq),
                    attempt.evicted(EvictionReason::Drained),
                );
            }
        }
    }

    fn review_job(&mut self, context: &mut Context, demand: &Demand, key: JobKey) {
        self.moving.remove(&key);
        let Some(job) = context.state().job(&key).filter(|job| job.phase.is_active()).cloned()
        else {
            return;
        };
        let mut next_due = None;
        for group in &job.spec().groups {
            let plan = Plan::of(context.state(), demand, &job, group, context.now());
            if plan.is_moving {
                self.moving.insert(key.clone());
            }
            next_due = next_due.into_iter().chain(plan.next_due).min();
            for (cause, fact) in plan.facts {
                if !context.is_full() {
                    context.emit(&Actor::LIFECYCLE, Some(cause), fact);
                }
            }
        }
        next_due.into_iter().for_each(|due| self.job_timers.set(key.clone(), due));
    }
}
