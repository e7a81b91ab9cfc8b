//! Holds the other controllers back after a restore, until the hosts have told what they did since
//! the backup. Otherwise work that has finished meanwhile would be placed again.

use std::collections::BTreeSet;

use orch_core::{Fact, HostState, Millis, Name, State, Timestamp};

use crate::Settings;

pub(crate) struct Recovery {
    awaited: BTreeSet<Name>,
    /// Hosts that vanish together are not declared lost at once, so the wait has its own end.
    until: Timestamp,
}

impl Recovery {
    pub(crate) fn new(state: &State, settings: &Settings, now: Timestamp) -> Self {
        let hosts = state.rewind().into_iter().flat_map(|_| state.hosts());
        let awaited = hosts.filter(|host| {
            host.state != HostState::Lost && state.question_for(&host.name, now).is_some()
        });
        let until = now + Millis(settings.host_timeout.0 * 4);
        Recovery { awaited: awaited.map(|host| host.name.clone()).collect(), until }
    }

    pub(crate) fn notice(&mut self, fact: &Fact) {
        if let (Fact::HostRecalled(_) | Fact::HostLost(_), Some(host)) = (fact, fact.host()) {
            self.awaited.remove(host);
        }
    }

    /// When the wait ends at the latest, while it lasts.
    pub(crate) fn waits_until(&self, now: Timestamp) -> Option<Timestamp> {
        (!self.awaited.is_empty() && now < self.until).then_some(self.until)
    }
}
