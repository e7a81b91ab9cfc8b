//! Time that the log has passed over between two terms. The servers may have been off, or a clock
//! may be wrong, and only waiting tells which.

use orch_core::{Millis, Timestamp};

/// A shorter pause is believed at once.
const LONG_PAUSE: Millis = Millis::seconds(3600);
/// What fell due in a leap waits this long, for a wrong clock to be put right.
const SETTLES_IN: Millis = Millis::seconds(600);
/// History ages by a leap only once servers have run for this long after it.
const PROVEN_AFTER: Millis = Millis::seconds(24 * 3600);

/// The pause before this term.
#[derive(Clone, Copy, Default)]
pub(crate) struct Leap {
    from: Timestamp,
    to: Timestamp,
}

impl Leap {
    pub(crate) fn between(from: Timestamp, to: Timestamp) -> Self {
        // A new log has no time yet.
        if from.0 > 0 && to.since(from) > LONG_PAUSE { Leap { from, to } } else { Leap::default() }
    }

    /// When to act on a deadline whose action cannot be undone.
    pub(crate) fn defer(self, deadline: Timestamp) -> Timestamp {
        let is_passed_over = self.from < deadline && deadline < self.to;
        if is_passed_over { self.to + deadline.since(self.from).min(SETTLES_IN) } else { deadline }
    }
}

/// The clock's time, unless it has leapt from one that has certainly been reached.
pub fn believed(reached: Timestamp, wall: Timestamp) -> Timestamp {
    if wall.since(reached) > LONG_PAUSE { reached } else { wall }
}

/// How much of the time up to `now` is in leaps that may yet be set back. `terms` has the first and
/// last date of each, newest first.
pub fn unproven(now: Timestamp, terms: impl IntoIterator<Item = (Timestamp, Timestamp)>) -> Millis {
    let (mut leaps, mut until) = (0, None::<Timestamp>);
    for (first, last) in terms {
        let pause = until.map(|until| until.since(last)).filter(|pause| *pause > LONG_PAUSE);
        leaps += pause.map_or(0, |pause| pause.0);
        if now.since(first).0.saturating_sub(leaps) >= PROVEN_AFTER.0 {
            break;
        }
        until = Some(first);
    }
    Millis(leaps)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hour(hour: u64) -> Timestamp {
        Timestamp(hour * 3_600_000)
    }

    #[test]
    fn a_leap_counts_once_servers_have_run_for_a_day_after_it() {
        let terms = [(9002, 9002), (9000, 9001), (0, 50)].map(|(a, b)| (hour(a), hour(b)));
        assert_eq!(unproven(hour(9023), terms), hour(9000).since(hour(50)));
        assert_eq!(unproven(hour(9024), terms), Millis(0));
    }

    #[test]
    fn a_second_leap_does_not_prove_the_first() {
        let terms = [(800, 800), (400, 400), (0, 50)].map(|(a, b)| (hour(a), hour(b)));
        assert_eq!(unproven(hour(801), terms), hour(800).since(hour(50)));
    }
}
