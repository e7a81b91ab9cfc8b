//! Declares silent hosts lost, and their attempts with them.
//!
//! Heartbeats stay in memory, so an idle cluster appends nothing. A host is judged only on time in
//! which this leader was listening: after an election or a pause, each gets a full timeout again.

use std::collections::{BTreeMap, BTreeSet};

use orch_core::{
    Actor, AttemptStatus, EndReason, Fact, FormatVersion, HostLost, HostState, InstanceState,
    Millis, Name, Timestamp,
};

use crate::{Controller, Demand, Observed, Projection, Signal, Start, engine::context::Context};

const SWEEPS_PER_TIMEOUT: u64 = 20;
/// A sweep that is this many sweeps late shows that the leader was paused, or its clock jumped.
const PAUSE_SWEEPS: u64 = 4;
/// When most hosts, and at least this many, fall silent together, the fault is more likely ours.
const MASS_SILENCE_HOSTS: usize = 3;
/// They then get this many timeouts.
const MASS_SILENCE_PATIENCE: u64 = 20;

pub(crate) struct Liveness {
    timeout: Millis,
    /// Every host that is not lost, with the time from which its silence counts.
    silent_since: BTreeMap<Name, Timestamp>,
    /// Those of them that this leader has heard.
    last_heard: BTreeMap<Name, Timestamp>,
    next_sweep: Timestamp,
    /// No host is lost before this.
    spared_until: Timestamp,
    overdue: BTreeSet<Name>,
    /// Lost hosts that may still have live attempts.
    to_clear: BTreeSet<Name>,
}

impl Projection for Liveness {
    fn rebuild(&Start { state, settings, now, .. }: &Start) -> Self {
        let (lost, alive): (Vec<_>, Vec<_>) =
            state.hosts().partition(|host| host.state == HostState::Lost);
        Liveness {
            timeout: settings.host_timeout,
            silent_since: alive.iter().map(|host| (host.name.clone(), now)).collect(),
            last_heard: BTreeMap::new(),
            next_sweep: now,
            spared_until: now,
            overdue: BTreeSet::new(),
            to_clear: lost.iter().map(|host| host.name.clone()).collect(),
        }
    }

    fn observe(&mut self, &Observed { fact, now, .. }: &Observed) {
        match fact {
            Fact::HostJoined(joined) => {
                self.silent_since.insert(joined.host.clone(), now);
                self.last_heard.insert(joined.host.clone(), now);
                self.to_clear.remove(&joined.host);
            }
            Fact::HostLost(lost) => {
                self.silent_since.remove(&lost.host);
                self.last_heard.remove(&lost.host);
                self.to_clear.insert(lost.host.clone());
            }
            _ => {}
        }
    }
}

impl Controller for Liveness {
    fn name() -> &'static str {
        "liveness"
    }

    fn step(&mut self, context: &mut Context, _: &mut Demand) -> bool {
        if context.now() >= self.next_sweep {
            self.sweep(context.now());
        }
        if let Some(host) = self.overdue.pop_first() {
            let can_tell = context.state().format() >= FormatVersion::SECOND;
            let last_heard = self.last_heard.get(&host).copied().filter(|_| can_tell);
            context.emit(&Actor::LIVENESS, None, HostLost { host, last_heard });
        } else if let Some(host) = self.to_clear.pop_first() {
            if !lose_attempts(context, &host) {
                self.to_clear.insert(host);
            }
        } else {
            return false;
        }
        true
    }

    fn next_wake(&self, _: &Context) -> Option<Timestamp> {
        Some(self.next_sweep)
    }

    fn hear(&mut self, signal: Signal, context: &Context) {
        match signal {
            Signal::Heartbeat(host) | Signal::Hello(host) => {
                self.overdue.remove(host);
                if let Some(since) = self.silent_since.get_mut(host) {
                    *since = context.now();
                    self.last_heard.insert(host.clone(), context.now());
                }
            }
            Signal::Grace(at_least) => self.spare(context.now(), at_least),
            _ => {}
        }
    }
}

impl Liveness {
    fn spare(&mut self, now: Timestamp, at_least: Millis) {
        self.silent_since.values_mut().for_each(|since| *since = now);
        self.overdue.clear();
        self.spared_until = self.spared_until.max(now + at_least);
    }

    fn sweep(&mut self, now: Timestamp) {
        let interval = (self.timeout.0 / SWEEPS_PER_TIMEOUT).max(1);
        if now.since(self.next_sweep).0 > interval * PAUSE_SWEEPS {
            self.spare(now, Millis(0));
        }
        self.next_sweep = now + Millis(interval);
        if now < self.spared_until {
            return;
        }
        let silent_for =
            |ms: u64| self.silent_since.iter().filter(move |(_, since)| now.since(**since).0 >= ms);
        let silent = silent_for(self.timeout.0 / 2).count();
        let en_masse = silent >= MASS_SILENCE_HOSTS && silent * 2 > self.silent_since.len();
        let limit = self.timeout.0 * if en_masse { MASS_SILENCE_PATIENCE } else { 1 };
        self.overdue = silent_for(limit).map(|(host, _)| host.clone()).collect();
    }
}

/// False if the record filled up first.
fn lose_attempts(context: &mut Context, name: &Name) -> bool {
    let Some(host) = context.state().host(name).cloned() else { return true };
    let attempts: Vec<_> = context.state().attempts_on(&host).cloned().collect();
    for attempt in attempts {
        if context.is_full() {
            return false;
        }
        let status = AttemptStatus {
            state: InstanceState::Lost,
            reason: Some(EndReason::HostLost),
            message: Some(format!("host {name} stopped answering")),
            ..attempt.status.clone()
        };
        context.emit(
            &Actor::LIVENESS,
            Some(host.state_seq),
            attempt.updated(attempt.revision + 1, status),
        );
    }
    true
}
