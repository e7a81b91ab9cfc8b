//! What goes into a [`Replica`](crate::Replica), and what comes out. `R` and `L` stand for whoever
//! waits for a reply or a lease.

use std::time::Duration;

use orch_core::{Event, Millis, Name, Outcome, Refusal, Report, Request};
use orch_record::{Fold, LogError, StoredRecord};

use crate::election;

/// Ties an answer to its effect, so that a late one is passed over.
pub type Ticket = u64;

pub enum Message<R, L> {
    /// Answered once all that was decided up to it is committed.
    Command(Request, R),
    /// A session's `JoinHost`, and an uptime no later than the session's start.
    Hello(Request, Duration, R),
    /// Not answered: the agent sees in its feed what was taken.
    Reports(Name, Vec<Report>),
    Heartbeat(Name, L),
}

pub enum Input<R, L> {
    /// Only while it [has room](crate::Replica::has_room).
    Message(Message<R, L>),
    LeaseAnswered(Ticket, election::Answer),
    CaughtUp(Ticket, Fitness),
    Appended(Ticket, Result<(), LogError>),
    /// Gives up the lead and the lease at once, for this reason.
    Resign(&'static str),
    /// Commits what has been decided, and releases the lease.
    Stop,
}

/// Whether a server could lead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fitness {
    Fit,
    /// Its copy is whole, but its clock is far from the other servers'.
    Outvoted,
    Unfit,
}

/// To be carried out in order.
pub enum Effect<R, L> {
    CallLease(Ticket, election::Request),
    /// Bring the copy up to the log.
    CatchUp(Ticket),
    Append(Ticket, StoredRecord),
    /// Show these events to readers and agents. `after` includes them.
    Publish {
        events: Vec<Event>,
        after: Box<Fold>,
        took: Duration,
    },
    Reply(R, Result<Outcome, Refusal>),
    /// The length of the host's lease; none if the host has to join again.
    Lease(L, Result<Option<Millis>, Refusal>),
    RefusedReport(Name, Refusal),
    /// An append that is under way no longer matters.
    SteppedDown(String),
}
