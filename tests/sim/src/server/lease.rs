//! The leader's lease as NATS keeps it, and the calls of each server's real [`Election`].

use std::time::Duration;

use orch_core::Timestamp;
use orch_replica::{
    Election,
    election::{Answer, CALL_PATIENCE, Lease, Request},
};

use crate::{
    messages::{Happening, ServerInput},
    timeline::Timeline,
};

#[derive(Default)]
pub(crate) struct LeaseKey {
    lease: Lease,
    /// The server that its entry names.
    pub holder: Option<usize>,
}

impl LeaseKey {
    pub(crate) fn serve(&mut self, server: usize, request: Request) -> Answer {
        match request {
            Request::Read => Answer::Read(self.lease.clone()),
            Request::Write { after, .. } if after != self.lease.revision => Answer::Failed,
            Request::Write { after, entry } => {
                self.holder = entry.holder.map(|_| server);
                self.lease = Lease { revision: after + 1, entry: Some(entry) };
                Answer::Written(after + 1)
            }
        }
    }
}

pub(crate) struct Caller {
    pub election: Election,
    pub server: usize,
    /// Names the call that is due or under way, so that any other is passed over.
    pub call: u64,
}

impl Caller {
    pub(crate) fn schedule(&mut self, time: &mut Timeline) {
        self.call = time.fresh_id();
        if let Some(due) = self.election.due() {
            let input = ServerInput::LeaseDue { call: self.call };
            time.at(Timestamp(due.as_millis() as u64), Happening::Server(self.server, input));
        }
    }

    pub(crate) fn send(&self, key: &mut LeaseKey, is_cut_off: bool, time: &mut Timeline) {
        let (sent, call, server) = (uptime(time), self.call, self.server);
        let answered =
            |answer| Happening::Server(server, ServerInput::LeaseAnswer { call, sent, answer });
        let request = self.election.request(sent);
        if is_cut_off || time.mishap("late call for the lease", 2) {
            time.within(4000, Happening::Server(server, ServerInput::LateLeaseCall(request)));
            time.after(CALL_PATIENCE.as_millis() as u64, answered(Answer::Failed));
        } else {
            time.soon(answered(key.serve(server, request)));
        }
    }
}

pub(crate) fn uptime(time: &Timeline) -> Duration {
    Duration::from_millis(time.now().0)
}
