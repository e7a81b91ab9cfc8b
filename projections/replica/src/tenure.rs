//! Whether this server may speak as the leader.
//!
//! The log fences writes. It cannot fence an answer that writes nothing, such as a host's lease or
//! a refusal. Those are given only while the tenure holds, which ends before a rival's can begin.

use std::time::Duration;

/// Its times are uptimes, which count a suspended machine's too. The default does not hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tenure {
    until: Duration,
    lapses: u64,
}

impl Tenure {
    pub const WITHOUT_RIVALS: Tenure = Tenure { until: Duration::MAX, lapses: 0 };

    /// While the tenure holds, how often it has lapsed before.
    pub fn holds_at(self, now: Duration) -> Option<u64> {
        (now < self.until).then_some(self.lapses)
    }

    pub(crate) fn extend(&mut self, until: Duration, now: Duration) {
        self.lapses += u64::from(now >= self.until);
        self.until = until;
    }

    pub(crate) fn end(&mut self) {
        self.until = Duration::ZERO;
    }
}
