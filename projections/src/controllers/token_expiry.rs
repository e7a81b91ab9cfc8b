//! Logs the end of each token that runs out during this term. Otherwise an idle log would not show
//! that its time had come, and a clock that is behind would bring it back.

use orch_core::{Actor, Fact, FormatVersion, Name, Timestamp, TokenExpired};

use crate::{
    Controller, Demand, Observed, Projection, Start,
    engine::{context::Context, timers::Timers},
};

pub(crate) struct TokenExpiry(Timers<Name>);

impl Projection for TokenExpiry {
    /// One that ran out before this term may only seem to have, if the clock is ahead.
    fn rebuild(&Start { state, now, .. }: &Start) -> Self {
        let mut ends = Timers::default();
        for token in state.access().tokens().filter(|token| !token.has_expired(now)) {
            token.expires.into_iter().for_each(|end| ends.set(token.name.clone(), end));
        }
        TokenExpiry(ends)
    }

    fn observe(&mut self, &Observed { fact, .. }: &Observed) {
        match fact {
            Fact::TokenCreated(created) => {
                created.expires.into_iter().for_each(|end| self.0.set(created.token.clone(), end));
            }
            Fact::TokenRevoked(revoked) => drop(self.0.cancel(&revoked.token)),
            _ => {}
        }
    }
}

impl Controller for TokenExpiry {
    fn name() -> &'static str {
        "token_expiry"
    }

    fn step(&mut self, context: &mut Context, _: &mut Demand) -> bool {
        let Some(token) = self.0.pop_due(context.now()) else { return false };
        if context.state().format() >= FormatVersion::SECOND {
            context.emit(&Actor::LEADER, None, TokenExpired { token });
        }
        true
    }

    fn next_wake(&self, _: &Context) -> Option<Timestamp> {
        self.0.next()
    }
}
