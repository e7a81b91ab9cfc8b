//! Whether this server may speak as the leader.
//!
//! The log fences writes. It cannot fence an answer that writes nothing, such as a host's lease or
//! a refusal. Those are given only while the tenure holds, which ends before a rival's can begin.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tokio::sync::watch;

pub(crate) struct Tenure {
    standing: watch::Sender<Standing>,
    /// True from the commit of a term's election to the term's end.
    pub elected: watch::Sender<bool>,
}

#[derive(Clone, Copy)]
struct Standing {
    until: Duration,
    spell: u64,
}

/// Unlike `Instant`, it counts the time for which the machine was suspended.
pub(crate) fn uptime() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

impl Tenure {
    pub(crate) fn without_rivals() -> Self {
        Self::until(Duration::MAX)
    }

    pub(crate) fn not_held() -> Self {
        Self::until(Duration::ZERO)
    }

    fn until(until: Duration) -> Self {
        let standing = watch::Sender::new(Standing { until, spell: 0 });
        Tenure { standing, elected: watch::Sender::new(false) }
    }

    /// While the tenure holds, a number that changes if it has lapsed in between.
    pub(crate) fn spell(&self) -> Option<u64> {
        let Standing { until, spell } = *self.standing.borrow();
        (uptime() < until).then_some(spell)
    }

    /// Whether the committed state here is known to be the newest.
    pub(crate) fn leads(&self) -> bool {
        *self.elected.borrow() && self.spell().is_some()
    }

    /// `until` is an [`uptime`].
    pub(crate) fn extend(&self, until: Duration) {
        self.standing.send_modify(|standing| {
            standing.spell += u64::from(uptime() >= standing.until);
            standing.until = until;
        });
    }

    pub(crate) fn end(&self) {
        self.standing.send_modify(|standing| standing.until = Duration::ZERO);
        self.elected.send_replace(false);
    }
}
