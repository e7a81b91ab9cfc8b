//! The lease that decides who tries to lead: one value that is written by compare-and-set.
//!
//! No two clocks are compared. The holder trusts a renewal for [`TRUSTED_FOR`] from before it was
//! sent. A rival waits for the longer [`TAKEN_AFTER`] from after it first saw that renewal, and its
//! write succeeds only if there has been no other since.
//!
//! One call is under way at a time. Times are uptimes.

use std::time::Duration;

use orch_core::{Millis, Name};
use serde::{Deserialize, Serialize};

use crate::Tenure;

const RENEW_EVERY: Duration = Duration::from_millis(300);
const TRUSTED_FOR: Duration = Duration::from_millis(1800);
const TAKEN_AFTER: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(150);
/// After an outage, the holder gets as long again to find its way back, up to this.
const MAX_OUTAGE_ALLOWANCE: Duration = Duration::from_secs(3);
/// After a term or a campaign that failed, so that another server gets its turn.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(300);
/// A call that takes longer has failed, though a write may still be stored.
pub const CALL_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// A number that is new at each start of a server. None once the lease is released.
    pub holder: Option<u64>,
    pub name: Name,
    /// The next leader declares no host lost for this long, whatever its own timeout.
    pub host_grace: Millis,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lease {
    pub revision: u64,
    pub entry: Option<Entry>,
}

#[derive(Clone, Debug)]
pub enum Request {
    Read,
    /// Only if the lease still has the revision `after`.
    Write {
        after: u64,
        entry: Entry,
    },
}

#[derive(Clone, Debug)]
pub enum Answer {
    Read(Lease),
    /// With the new revision.
    Written(u64),
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Watching,
    /// The lease is free. A server that is fit to lead [takes](Election::take) it.
    Candidate,
    Taking,
    /// An outage only lets the tenure lapse: a renewal that succeeds after it proves that nobody
    /// else has led meanwhile.
    Holding,
    Releasing,
}

pub(crate) struct Election {
    own: Entry,
    role: Role,
    tenure: Tenure,
    due: Duration,
    /// As last read or written.
    lease: Lease,
    /// When a lease that has stayed the same is free.
    free_at: Option<Duration>,
    failing_since: Option<Duration>,
    /// Earlier leaders' promises to hosts have run out by then.
    promised_until: Duration,
    /// A write may have been stored without its answer arriving.
    is_unsure: bool,
    has_tried_to_release: bool,
}

impl Election {
    pub(crate) fn new(id: u64, name: Name, host_timeout: Millis) -> Self {
        Election {
            own: Entry { holder: Some(id), name, host_grace: host_timeout },
            role: Role::Watching,
            tenure: Tenure::default(),
            due: Duration::ZERO,
            lease: Lease::default(),
            free_at: None,
            failing_since: None,
            promised_until: Duration::ZERO,
            is_unsure: false,
            has_tried_to_release: false,
        }
    }

    pub(crate) fn role(&self) -> Role {
        self.role
    }

    pub(crate) fn tenure(&self) -> Tenure {
        self.tenure
    }

    pub(crate) fn lease(&self) -> &Lease {
        &self.lease
    }

    /// For how long former leaders' leases to hosts may still run.
    pub(crate) fn inherited_grace(&self, now: Duration) -> Millis {
        Millis(self.promised_until.saturating_sub(now).as_millis() as u64)
    }

    /// None while it waits to be told whether to take the lease.
    pub(crate) fn due(&self) -> Option<Duration> {
        (self.role != Role::Candidate).then_some(self.due)
    }

    pub(crate) fn request(&self, now: Duration) -> Request {
        if self.is_unsure || matches!(self.role, Role::Watching | Role::Candidate) {
            return Request::Read;
        }
        let holder = self.own.holder.filter(|_| self.role != Role::Releasing);
        let host_grace = self.own.host_grace.max(self.inherited_grace(now));
        let entry = Entry { holder, host_grace, name: self.own.name.clone() };
        Request::Write { after: self.lease.revision, entry }
    }

    pub(crate) fn answered(&mut self, sent: Duration, answer: Answer, now: Duration) {
        let was_read = std::mem::take(&mut self.is_unsure);
        match (self.role, answer) {
            (Role::Watching, answer) => self.watched(sent, answer, now),
            (Role::Taking | Role::Holding, Answer::Written(revision)) => {
                (self.role, self.due) = (Role::Holding, now + RENEW_EVERY);
                self.lease.revision = revision;
                self.tenure.extend(sent + TRUSTED_FOR, now);
            }
            // Only its own: with a rival's revision, its next write would replace the rival's.
            (Role::Holding | Role::Releasing, Answer::Read(lease)) if self.is_own(&lease) => {
                self.lease = lease;
                self.due = if self.role == Role::Holding { now + LOOK_EVERY / 3 } else { now };
            }
            (Role::Holding, Answer::Failed) if was_read => self.due = now + LOOK_EVERY / 3,
            (Role::Holding, Answer::Failed) => self.is_unsure = true,
            (Role::Releasing, Answer::Failed) if !self.has_tried_to_release => {
                (self.is_unsure, self.has_tried_to_release) = (true, true);
            }
            // A lease that could not be released runs out by itself.
            _ => self.stand_back(now),
        }
    }

    fn watched(&mut self, sent: Duration, answer: Answer, now: Duration) {
        self.due = now + LOOK_EVERY;
        let Answer::Read(lease) = answer else {
            self.failing_since.get_or_insert(sent);
            return;
        };
        let outage = self.failing_since.take().map(|since| now - since);
        if lease != self.lease || outage.is_some() || self.free_at.is_none() {
            let allowance = outage.unwrap_or_default().min(MAX_OUTAGE_ALLOWANCE);
            self.free_at = Some(now + TAKEN_AFTER + allowance);
        }
        let is_released = lease.entry.as_ref().is_some_and(|it| it.holder.is_none());
        if is_released || self.is_own(&lease) || self.free_at.is_some_and(|free| sent >= free) {
            self.role = Role::Candidate;
        }
        self.lease = lease;
    }

    fn is_own(&self, lease: &Lease) -> bool {
        lease.entry.as_ref().is_some_and(|entry| entry.holder == self.own.holder)
    }

    /// For a [candidate](Role::Candidate).
    pub(crate) fn take(&mut self, now: Duration) {
        if self.role == Role::Candidate {
            let grace = self.lease.entry.as_ref().map_or(Duration::ZERO, |it| it.host_grace.into());
            (self.role, self.due, self.promised_until) = (Role::Taking, now, now + grace);
        }
    }

    /// Ends the tenure, releases a lease that it holds, and goes back to watching. The answer to a
    /// call that is under way must not be handed in.
    pub(crate) fn resign(&mut self, now: Duration) {
        match self.role {
            Role::Releasing => {}
            Role::Holding => {
                self.tenure.end();
                (self.role, self.due) = (Role::Releasing, now);
                (self.is_unsure, self.has_tried_to_release) = (false, false);
            }
            _ => self.stand_back(now),
        }
    }

    fn stand_back(&mut self, now: Duration) {
        self.tenure.end();
        (self.role, self.due) = (Role::Watching, now + PAUSE_AFTER_FAILURE);
        (self.free_at, self.failing_since, self.is_unsure) = (None, None, false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: u64) -> Duration {
        Duration::from_millis(millis)
    }

    fn of_rival(revision: u64) -> Answer {
        let entry = Entry { holder: Some(2), name: Name::DEFAULT, host_grace: Millis(9000) };
        Answer::Read(Lease { revision, entry: Some(entry) })
    }

    fn holder() -> Election {
        let mut election = Election::new(1, Name::DEFAULT, Millis(1000));
        election.answered(at(0), of_rival(1), at(100));
        election.answered(at(2099), of_rival(1), at(2200));
        assert_eq!(election.role(), Role::Watching);
        election.answered(at(2300), of_rival(1), at(2300));
        election.take(at(2300));
        election.answered(at(2300), Answer::Written(2), at(2400));
        election
    }

    #[test]
    fn a_tenure_counts_from_before_its_write_and_inherits_the_former_promises() {
        let election = holder();
        assert!(election.tenure().holds_at(at(4099)).is_some());
        assert!(election.tenure().holds_at(at(4100)).is_none());
        assert_eq!(election.inherited_grace(at(4300)), Millis(7000));
    }

    #[test]
    fn a_server_that_has_lost_the_lease_does_not_release_its_rivals() {
        let mut election = holder();
        election.answered(at(9000), Answer::Failed, at(9000));
        election.answered(at(9000), of_rival(3), at(9000));
        election.resign(at(9000));
        assert!(matches!(election.request(at(9000)), Request::Read));
    }
}
