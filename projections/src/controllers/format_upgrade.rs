//! Raises the log's format version once all who read the log have said that they understand it.
//!
//! A server that is gone for good cannot say so. Servers therefore repeat their version, which
//! appends nothing, and one that alone stands in the way is retired after a long silence.

use std::collections::BTreeMap;

use orch_core::{
    Actor, Fact, FormatRaised, FormatVersion, HostState, Millis, Name, ServerRetired, Timestamp,
};

use crate::{
    Controller, Demand, Observed, Projection, Settings, Signal, Start, engine::context::Context,
};

/// A look reads every host, and is taken only while this leader is ahead of the log.
const LOOK_EVERY: Millis = Millis::seconds(5);
const RETIRE_AFTER: Millis = Millis::seconds(600);

pub(crate) struct FormatUpgrade {
    understood: FormatVersion,
    elected_at: Timestamp,
    last_heard: BTreeMap<Name, Timestamp>,
    next_look: Timestamp,
}

impl Projection for FormatUpgrade {
    fn rebuild(&Start { settings, now, .. }: &Start) -> Self {
        FormatUpgrade {
            understood: settings.understands,
            elected_at: now,
            last_heard: BTreeMap::new(),
            next_look: now,
        }
    }

    fn observe(&mut self, &Observed { fact, now, .. }: &Observed) {
        if matches!(fact, Fact::HostJoined(_) | Fact::HostLost(_) | Fact::ServerJoined(_)) {
            self.next_look = now;
        }
    }
}

impl Controller for FormatUpgrade {
    fn name() -> &'static str {
        "format_upgrade"
    }

    fn step(&mut self, context: &mut Context, _: &mut Demand) -> bool {
        let (state, now) = (context.state(), context.now());
        if self.understood <= state.format() || now < self.next_look {
            return false;
        }
        self.next_look = now + LOOK_EVERY;
        let is_gone = |server: &Name| {
            now.since(*self.last_heard.get(server).unwrap_or(&self.elected_at)) >= RETIRE_AFTER
        };
        let hosts = state.hosts().filter(|host| host.state != HostState::Lost);
        let servers = state.servers().filter(|(server, _)| !is_gone(server));
        let version = hosts
            .map(|host| host.info.understands)
            .chain(servers.map(|(_, understands)| understands))
            .fold(self.understood, Ord::min);
        if version <= state.format() {
            return false;
        }
        let left_behind = state.servers().filter(|(_, understands)| *understands < version);
        for server in left_behind.map(|(server, _)| server.clone()).collect::<Vec<_>>() {
            context.emit(&Actor::LEADER, None, ServerRetired { server });
        }
        let was_first = context.state().format() == FormatVersion::FIRST;
        let raised = context.emit(&Actor::LEADER, None, FormatRaised { version });
        if was_first {
            crate::commands::volumes::list_implied(context, raised);
        }
        true
    }

    fn hear(&mut self, signal: Signal, context: &Context) {
        if let Signal::ServerHeard(server) = signal {
            self.last_heard.insert(server.clone(), context.now());
        }
    }
}

impl FormatUpgrade {
    /// A new log has no readers to wait for, so its first command can use the whole format.
    pub(crate) fn begin_log(context: &mut Context, settings: &Settings) {
        let version = settings.understands.min(FormatVersion::NEWEST);
        if version > context.state().format() {
            context.emit(&Actor::LEADER, None, FormatRaised { version });
        }
    }
}
