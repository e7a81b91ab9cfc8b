//! The two contracts that everything beside the log keeps.

use orch_core::{Fact, LoadReport, Millis, Name, Seq, State, Timestamp};

use crate::{Context, Demand, Settings, clock::Leap};

/// What is derived from the log and kept in memory. It is never stored, so it can be made again
/// from any state, and must then mean the same as if it had observed every event.
pub trait Projection {
    fn rebuild(start: &Start) -> Self
    where
        Self: Sized;

    fn observe(&mut self, event: &Observed);
}

/// A projection that acts. It runs inside the leader, so what it decides is never stale.
pub trait Controller: Projection + Send + 'static {
    /// As `orch status` and the metrics show it.
    fn name() -> &'static str
    where
        Self: Sized;

    /// The earlier controller whose [`Demand`] it trusts. It rests while that one is paused.
    fn needs() -> Option<&'static str>
    where
        Self: Sized,
    {
        None
    }

    /// Does one bounded piece of work. False if there is none.
    fn step(&mut self, context: &mut Context, demand: &mut Demand) -> bool;

    /// When it has work again if nothing else happens.
    fn next_wake(&self, _context: &Context) -> Option<Timestamp> {
        None
    }

    fn hear(&mut self, _signal: Signal, _context: &Context) {}

    /// While this is some time, the controllers after it in the registry wait.
    fn blocks_until(&self, _now: Timestamp) -> Option<Timestamp> {
        None
    }

    /// Whether it may hold work back for a reason that no state shows, so that a rebuilt one acts
    /// where it does not.
    fn backs_off(&self) -> bool {
        false
    }
}

#[derive(Clone, Copy)]
pub struct Start<'a> {
    pub state: &'a State,
    pub settings: &'a Settings,
    pub now: Timestamp,
    pub(crate) leap: Leap,
}

impl<'a> Start<'a> {
    /// At the time of the state's last event.
    pub fn of(state: &'a State, settings: &'a Settings) -> Self {
        let now = state.time();
        Start { state, settings, now, leap: Leap::between(now, now) }
    }
}

#[derive(Clone, Copy)]
pub struct Observed<'a> {
    /// It includes this event, and may include the rest of its decision.
    pub state: &'a State,
    pub seq: Seq,
    pub fact: &'a Fact,
    pub now: Timestamp,
}

/// What a leader learns without an event, so that an idle cluster appends nothing.
#[derive(Clone, Copy, Debug)]
pub enum Signal<'a> {
    Heartbeat(&'a Name),
    /// The host has begun a new session.
    Hello(&'a Name),
    /// The host's past has been compared with the log.
    Present(&'a Name),
    ServerHeard(&'a Name),
    Load(&'a LoadReport),
    /// Hosts could not be heard until now, and none is to be lost for this long.
    Grace(Millis),
    /// Nobody has led for a while, so the log may have gone back unnoticed.
    RollCall,
}
