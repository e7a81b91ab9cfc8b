//! When the next record should wait for more commands.
//!
//! Clients that wait for each answer fall into two halves, which take turns at the one append in
//! flight, so each command waits for two. Where appends are slow, it pays to hold the next record
//! until the clients that were just answered are back.

use std::time::{Duration, Instant};

/// After a quicker append, a wait would cost more than it saves.
const SLOW_APPEND: Duration = Duration::from_millis(1);
const MAX_WAIT: Duration = Duration::from_millis(3);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Gathering {
    pub until: Instant,
    commands: usize,
}

impl Gathering {
    /// After an append that `took` so long and `answered` some commands, while others were `waiting`.
    pub(crate) fn after(took: Duration, answered: usize, waiting: usize) -> Option<Self> {
        (took >= SLOW_APPEND && answered > 1).then(|| Gathering {
            until: Instant::now() + took.min(MAX_WAIT),
            commands: waiting + answered,
        })
    }

    pub(crate) fn goes_on(&self, waiting: usize, now: Instant) -> bool {
        waiting < self.commands && now < self.until
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lone_client_and_a_quick_log_never_wait() {
        assert!(Gathering::after(Duration::from_secs(1), 1, 0).is_none());
        assert!(Gathering::after(SLOW_APPEND / 2, 8, 8).is_none());
    }

    #[test]
    fn the_wait_ends_when_all_are_back_or_at_its_limit() {
        let start = Instant::now();
        let gathering = Gathering::after(Duration::from_secs(1), 8, 3).unwrap();
        assert!(gathering.goes_on(10, start));
        assert!(!gathering.goes_on(11, start));
        assert!(!gathering.goes_on(10, Instant::now() + MAX_WAIT));
    }
}
