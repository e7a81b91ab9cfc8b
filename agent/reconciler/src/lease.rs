//! The host's lease, under which the groups that want at most one copy run.
//!
//! The leader replaces a host's attempts only after its lease has lapsed. So while each lease
//! arrives before the last one ends, nothing in the slice has been replaced. After a lapse the slice
//! proves nothing: a lease can overtake the update that takes an attempt away. Only a new session
//! starts the chain again. Its hello counts as a heartbeat, and its first update shows all that was
//! decided before.

use std::collections::BTreeSet;

use orch_core::{AttemptId, Millis, Timestamp};

use super::{Action, Link, Reconciler};

/// The last of this many parts of a lease is for stopping gracefully.
const PARTS: u64 = 5;

/// A new agent starts with none, whatever the supervisors still have: its journal may lack a stop.
#[derive(Default)]
pub(super) struct Lease {
    /// Those that need the lease, and have not ended.
    pub(super) attempts: BTreeSet<AttemptId>,
    hello_at: Timestamp,
    end: Timestamp,
    /// When to stop the runs, unless that is done.
    wind_down_at: Option<Timestamp>,
    /// The end that the supervisors have been told.
    enforced_end: Timestamp,
    /// The chain broke in this session.
    lapsed: bool,
}

impl Lease {
    pub(super) fn session_opened(&mut self, now: Timestamp) {
        (self.hello_at, self.lapsed) = (now, false);
    }

    pub(super) fn allows_launch(&self, now: Timestamp) -> bool {
        self.enforced_end == self.end && self.wind_down_at.is_some_and(|at| now < at)
    }

    pub(super) fn next_wake(&self) -> Option<Timestamp> {
        self.wind_down_at.filter(|_| !self.attempts.is_empty())
    }
}

impl Reconciler {
    /// The leader has heard the heartbeat that was sent at `sent`.
    pub fn lease_granted(&mut self, sent: Timestamp, duration: Millis, now: Timestamp) {
        let lease = &mut self.lease;
        if self.link != Link::Current || !(lease.hello_at..=now).contains(&sent) {
            return;
        }
        if now >= lease.end.max(lease.hello_at + duration) {
            lease.lapsed = true;
        } else if sent + duration > lease.end {
            lease.end = sent + duration;
            lease.wind_down_at = Some(sent + Millis(duration.0 - duration.0 / PARTS));
        }
    }

    pub(super) fn keep_lease(&mut self, now: Timestamp) {
        if self.lease.attempts.is_empty() {
            return;
        }
        if std::mem::take(&mut self.lease.lapsed) && self.link != Link::Down {
            self.effects.actions.push(Action::Reconnect);
        }
        // Once the lease is over the supervisors have acted, and they know how each run ended.
        if self.lease.wind_down_at.take_if(|at| *at <= now).is_some() && now < self.lease.end {
            for id in &self.lease.attempts {
                if let Some(attempt) = self.attempts.get_mut(id) {
                    attempt.wind_down();
                    self.dirty.insert(*id);
                }
            }
        }
        let Lease { end, enforced_end, .. } = self.lease;
        if enforced_end < end && (now < enforced_end || !self.may_revive_a_replaced_run()) {
            self.lease.enforced_end = end;
            self.effects.actions.push(Action::RenewLease(end));
            self.dirty.extend(&self.lease.attempts);
        }
    }

    /// A supervisor that has yet to notice the lapse, or to start its task, must not find a lease.
    fn may_revive_a_replaced_run(&self) -> bool {
        let replaced =
            self.lease.attempts.iter().filter(|id| !self.slice.assignments.contains_key(id));
        replaced.filter_map(|id| self.attempts.get(id)).any(|attempt| attempt.has_process())
    }
}
