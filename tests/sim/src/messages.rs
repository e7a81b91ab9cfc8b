//! All that can happen to a server, a host or a client.

use orch_core::{
    FormatVersion, Millis, Name, Outcome, Refusal, Report, Request, Seq, Timestamp,
    protocol::{
        feed::FeedUpdate,
        restore_sync::{Question, Recollection},
        session::Hello,
    },
};
use orch_projections::Batch;
use orch_reconciler::{
    ProbeId,
    run::{Launch, RunEnd, RunEvent, RunId},
};
use orch_record::StoredRecord;
use orch_replica::{Ticket, election};

use crate::server::replica::Input;

/// Newer than any real one, so that runs raise the log's format.
pub(super) const UPGRADED: FormatVersion = FormatVersion(FormatVersion::NEWEST.0 + 1);

pub(super) enum Happening {
    Server(usize, ServerInput),
    Host(usize, HostInput),
    Client(ClientInput),
    Work,
    Fault,
    Volumes,
    Storages,
    Inventory,
}

pub(super) enum ServerInput {
    Start,
    Tick {
        life: u64,
    },
    Wake,
    Follow,
    /// For the replica of this life alone.
    Answer {
        life: u64,
        input: Input,
    },
    /// It reaches NATS after its sender has given up on it.
    LateLeaseCall(election::Request),
    /// An append reaches the log, whatever has become of its sender.
    Append {
        life: u64,
        ticket: Ticket,
        record: StoredRecord,
        batch: Box<Batch>,
        /// On the leader's clock.
        sealed: Timestamp,
    },
    CatchUp {
        life: u64,
        ticket: Ticket,
    },
    Ask(Ask),
    Forwarded {
        from: usize,
        ask: Ask,
    },
    /// To pass on once the server's copy has reached this `seq`.
    Reply(Seq, Reply),
}

#[derive(Clone)]
pub(super) enum Ask {
    Request(usize, Request),
    Hello(Peer, Hello),
    /// With the volumes on its disk.
    Recalled(Peer, Vec<Recollection>, Vec<Report>),
    /// From a server, for a session that has yet to get its first update.
    Greet(Peer, Vec<Request>),
    Heartbeat(Peer, Timestamp),
    Reports(Peer, Vec<Report>),
    Announce(Name),
}

pub(super) enum Reply {
    Client(usize, Result<Outcome, Refusal>),
    Welcome(Peer),
    /// To a hello, or to a late copy of one.
    Joined(Peer),
    Lease(Peer, Timestamp, Millis),
    Unknown(Peer),
    Announced,
}

/// The agent's end of a session.
#[derive(Clone)]
pub(super) struct Peer {
    pub host: usize,
    pub name: Name,
    pub session: u64,
    pub opened: Timestamp,
}

pub(super) enum HostInput {
    StartAgent,
    Exit(RunId, RunEnd),
    FreePorts,
    FreeDisk,
    Update {
        session: u64,
        update: FeedUpdate,
    },
    Recall {
        session: u64,
        question: Question,
    },
    Lease {
        session: u64,
        sent: Timestamp,
        duration: Millis,
    },
    /// The supervisors look at the lease, with or without an agent.
    LeaseDue,
    Closed {
        session: u64,
    },
    Heartbeat {
        session: u64,
    },
    /// Dies with the agent process that queued it.
    Own {
        life: u64,
        input: OwnInput,
    },
}

impl HostInput {
    pub(super) fn is_launch(&self) -> bool {
        matches!(self, HostInput::Own { input: OwnInput::Launch(_), .. })
    }
}

pub(super) enum OwnInput {
    /// The host has tried what this version of the attempt needs.
    Preflight(orch_core::AttemptId, u32),
    Wake,
    Connect,
    Written,
    Launch(Box<Launch>),
    Adopt(RunId),
    Run(RunEvent),
    Probed {
        id: ProbeId,
        is_sick: bool,
    },
}

pub(super) enum ClientInput {
    Retry(usize),
    Reply(usize, Result<Outcome, Refusal>),
}
