//! Sees a drain to its end. The `replacements` controller moves the host's services. Batch work may
//! finish, and system jobs leave last. At the deadline, whatever is left is evicted.
//! A CSI plugin stays until the host has unmounted its volumes, since nothing else can do that.

use std::collections::BTreeSet;

use orch_core::{
    Actor, EvictionReason, Fact, HostDrained, Millis, Name, State, Timestamp,
    model::named_volume::UseStage, spec::JobKind, state::Attempt,
};

use crate::{
    Controller, Demand, Observed, Projection, Start,
    engine::{context::Context, timers::Timers},
};

/// How long a plugin may stay past the deadline.
const PLUGIN_GRACE: Millis = Millis::seconds(120);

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
        let grace = Some(deadline + PLUGIN_GRACE).filter(|end| *end > context.now());
        let is_spared = |attempt: &Attempt| grace.is_some() && has_volumes_mounted(state, attempt);
        let (spared, attempts): (Vec<_>, Vec<_>) =
            attempts.into_iter().partition(|it| is_spared(it));
        let later = grace.filter(|_| !spared.is_empty()).unwrap_or(Timestamp(u64::MAX));
        self.deadlines.set(name, if is_late { later } else { deadline });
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

fn has_volumes_mounted(state: &State, attempt: &Attempt) -> bool {
    let plugins = state.group_of_attempt(attempt).into_iter().flat_map(|group| group.csi_plugins());
    plugins.filter(|plugin| plugin.serves_node()).any(|plugin| {
        let all = state.volumes().all_named();
        let own = all.filter(|it| it.spec.csi().is_some_and(|csi| csi.plugin == plugin.id));
        let mut uses = own.flat_map(|volume| volume.uses());
        uses.any(|(_, it)| {
            it.host == attempt.host && matches!(it.stage, UseStage::Granted | UseStage::Unmounting)
        })
    })
}
