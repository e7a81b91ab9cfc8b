//! The leader's lease as NATS keeps it.

use orch_replica::election::{Answer, Lease, Request};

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
