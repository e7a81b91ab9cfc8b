//! When the next record should wait for more commands.
//!
//! Clients that wait for each answer fall into two halves, which take turns at the one append in
//! flight, so each command waits for two. Where appends are slow, it pays to hold the next record
//! until the clients that were just answered are back.

use std::time::Duration;

/// After a quicker append, a wait would cost more than it saves.
const SLOW_APPEND: Duration = Duration::from_millis(1);
const MAX_WAIT: Duration = Duration::from_millis(3);

#[derive(Clone, Copy, Debug)]
pub(crate) struct GroupCommit {
    pub until: Duration,
    commands: usize,
}

impl GroupCommit {
    /// After an append that `took` so long and `answered` some commands, while others were `waiting`.
    pub(crate) fn after(
        took: Duration,
        answered: usize,
        waiting: usize,
        now: Duration,
    ) -> Option<Self> {
        (took >= SLOW_APPEND && answered > 1)
            .then(|| GroupCommit { until: now + took.min(MAX_WAIT), commands: waiting + answered })
    }

    pub(crate) fn goes_on(&self, waiting: usize, now: Duration) -> bool {
        waiting < self.commands && now < self.until
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lone_client_and_a_quick_log_never_wait() {
        assert!(GroupCommit::after(Duration::from_secs(1), 1, 0, Duration::ZERO).is_none());
        assert!(GroupCommit::after(SLOW_APPEND / 2, 8, 8, Duration::ZERO).is_none());
    }

    #[test]
    fn the_wait_ends_when_all_are_back_or_at_its_limit() {
        let start = Duration::from_secs(5);
        let wait = GroupCommit::after(Duration::from_secs(1), 8, 3, start).unwrap();
        assert!(wait.goes_on(10, start));
        assert!(!wait.goes_on(11, start));
        assert!(!wait.goes_on(10, start + MAX_WAIT));
    }
}
