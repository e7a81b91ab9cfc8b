//! Logs the end of each token that runs out during this term. Otherwise an idle log would not show
//! that its time had come, and a clock that is behind would bring it back.

use orch_core::{Actor, Fact, FormatVersion, Name, State, Timestamp, TokenExpired};

use crate::engine::{context::Context, timers::Timers};

pub(crate) struct TokenExpiry(Timers<Name>);

impl TokenExpiry {
    /// One that ran out before this term may only seem to have, if the clock is ahead.
    pub(crate) fn new(state: &State, now: Timestamp) -> Self {
        let mut ends = Timers::default();
        for token in state.access().tokens().filter(|token| !token.has_expired(now)) {
            token.expires.into_iter().for_each(|end| ends.set(token.name.clone(), end));
        }
        TokenExpiry(ends)
    }

    pub(crate) fn notice(&mut self, fact: &Fact) {
        match fact {
            Fact::TokenCreated(created) => {
                created.expires.into_iter().for_each(|end| self.0.set(created.token.clone(), end));
            }
            Fact::TokenRevoked(revoked) => drop(self.0.cancel(&revoked.token)),
            _ => {}
        }
    }

    pub(crate) fn next_wake(&self) -> Option<Timestamp> {
        self.0.next()
    }

    pub(crate) fn step(&mut self, context: &mut Context) -> bool {
        let Some(token) = self.0.pop_due(context.now()) else { return false };
        if context.state().format() >= FormatVersion::SECOND {
            context.emit(&Actor::LEADER, None, TokenExpired { token });
        }
        true
    }
}
