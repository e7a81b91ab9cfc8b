//! Sees a drain to its end. The `replacements` controller moves the host's services. Batch work may
//! finish, and system jobs leave last. At the deadline, whatever is left is evicted.

use std::collections::BTreeSet;

use orch_core::{
    Actor, EvictionReason, Fact, HostDrained, Name, Timestamp, spec::JobKind, state::Attempt,
};

use crate::{
    Controller, Demand, Observed, Projection, Start,
    engine::{context::Context, timers::Timers},
};

#[derive(Default)]
pub(crate) struct Drains {
    dirty_hosts: BTreeSet<Name>,
    deadlines: Timers<Name>,
}

impl Projection for Drains {
    fn rebuild(&Start { state, .. }: &Start) -> Self {
        let draining = state.hosts().filter(|host| host.drain.is_some());
        Drains {
            dirty_hosts: draining.map(|host| host.name.clone()).collect(),
            ..Drains::default()
        }
    }

    fn observe(&mut self, &Observed { fact, .. }: &Observed) {
        match fact {
            Fact::HostDrainStarted(started) => drop(self.dirty_hosts.insert(started.host.clone())),
            // Its kind decides when a draining host's system jobs go.
            Fact::JobSubmitted(_) => self.dirty_hosts.extend(self.deadlines.keys().cloned()),
            _ => {
                self.dirty_hosts.extend(fact.host().filter(|it| self.deadlines.is_set(it)).cloned())
            }
        }
    }
}

impl Controller for Drains {
    fn name() -> &'static str {
        "drains"
    }

    fn step(&mut self, context: &mut Context, _: &mut Demand) -> bool {
        let host = self.dirty_hosts.pop_first().or_else(|| self.deadlines.pop_due(context.now()));
        host.map(|host| self.review_host(context, host)).is_some()
    }

    fn next_wake(&self, _: &Context) -> Option<Timestamp> {
        self.deadlines.next()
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
}
