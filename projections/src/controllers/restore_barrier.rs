//! Holds the other controllers back after a restore, until the hosts have told what they did since
//! the backup. Otherwise work that has finished meanwhile would be placed again.
//!
//! A log can also go back unannounced, while its servers are down. Only the hosts know of that, so
//! after such a time they get a moment to connect.

use std::collections::BTreeSet;

use orch_core::{Fact, Generation, HostState, Millis, Name, State, Timestamp};

use crate::{Context, Controller, Demand, Observed, Projection, Signal, Start};

/// An agent tries to connect at least once a second.
const ROLL_CALL: Millis = Millis::seconds(2);

pub(crate) struct RestoreBarrier {
    generation: Generation,
    awaited: BTreeSet<Name>,
    /// Hosts that vanish together are not declared lost at once, so the wait has its own end.
    until: Timestamp,
    patience: Millis,
    /// Hosts that have yet to compare their past with the log.
    absent: BTreeSet<Name>,
    roll_call_until: Timestamp,
}

impl Projection for RestoreBarrier {
    fn rebuild(&Start { state, settings, now, .. }: &Start) -> Self {
        Self::with_patience(state, Millis(settings.host_timeout.0 * 4), now)
    }

    fn observe(&mut self, &Observed { state, fact, now, .. }: &Observed) {
        if state.generation() != self.generation {
            *self = Self::with_patience(state, self.patience, now);
        }
        if let (Fact::HostRecalled(_) | Fact::HostLost(_), Some(host)) = (fact, fact.host()) {
            self.awaited.remove(host);
            self.absent.remove(host);
        }
    }
}

impl Controller for RestoreBarrier {
    fn name() -> &'static str {
        "restore_barrier"
    }

    fn step(&mut self, _: &mut Context, _: &mut Demand) -> bool {
        false
    }

    fn hear(&mut self, signal: Signal, context: &Context) {
        match signal {
            Signal::RollCall => {
                let hosts = context.state().hosts().filter(|host| host.state != HostState::Lost);
                self.absent = hosts.map(|host| host.name.clone()).collect();
                self.roll_call_until = context.now() + ROLL_CALL;
            }
            Signal::Present(host) => drop(self.absent.remove(host)),
            _ => {}
        }
    }

    fn blocks_until(&self, now: Timestamp) -> Option<Timestamp> {
        let waits = [(&self.awaited, self.until), (&self.absent, self.roll_call_until)];
        let lasting = waits.into_iter().filter(|(hosts, end)| !hosts.is_empty() && now < *end);
        lasting.map(|(_, end)| end).min()
    }
}

impl RestoreBarrier {
    fn with_patience(state: &State, patience: Millis, now: Timestamp) -> Self {
        let hosts = state.rewind().into_iter().flat_map(|_| state.hosts());
        let awaited = hosts.filter(|host| {
            host.state != HostState::Lost && state.question_for(&host.name, now).is_some()
        });
        RestoreBarrier {
            generation: state.generation(),
            awaited: awaited.map(|host| host.name.clone()).collect(),
            until: now + patience,
            patience,
            absent: BTreeSet::new(),
            roll_call_until: now,
        }
    }
}
