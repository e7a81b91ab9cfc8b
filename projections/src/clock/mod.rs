//! The leader's time, which follows the machine's clock as far as that can be believed.
//!
//! Within a term, time neither jumps nor goes back: a clock that is stepped ends the term. A new
//! term starts at the clock's time, or at the log's if that is later. If the log's time turns out
//! to be the wrong one, a term starts with `clock_set_back`.

mod leap;
mod set_back;
mod vote;

use std::time::Duration;

pub(crate) use leap::Leap;
pub use leap::{believed, unproven};
use orch_core::{Millis, Timestamp};
pub use set_back::{Ahead, Doubt, MAX_TERMS};
pub use vote::{Ballot, Verdict, vote};

/// Clocks that differ by no more than this count as the same.
pub const TOLERANCE: Millis = Millis::seconds(30);

/// One look at a machine's two clocks.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub wall: Timestamp,
    /// It cannot be set.
    pub uptime: Duration,
}

/// The time of one term. While it is ahead of the wall it runs a little slow, so that deadlines
/// still fire and a small lead wears off.
pub struct Clock {
    since_epoch: Duration,
    last: Reading,
    is_stepped: bool,
}

impl Clock {
    pub fn not_before(time: Timestamp, reading: Reading) -> Self {
        let since_epoch = Duration::from_millis(time.max(reading.wall).0);
        Clock { since_epoch, last: reading, is_stepped: false }
    }

    pub fn now(&mut self, reading: Reading) -> Timestamp {
        let last = std::mem::replace(&mut self.last, reading);
        let elapsed = reading.uptime.saturating_sub(last.uptime);
        let expected = last.wall + Millis(elapsed.as_millis() as u64);
        self.is_stepped |= expected.0.abs_diff(reading.wall.0) > TOLERANCE.0;
        self.since_epoch += elapsed * 15 / 16;
        if !self.is_stepped {
            self.since_epoch = self.since_epoch.max(Duration::from_millis(reading.wall.0));
        }
        Timestamp(self.since_epoch.as_millis() as u64)
    }

    /// Whether the wall has been set since the term began, which must then end.
    pub fn is_stepped(&self) -> bool {
        self.is_stepped
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(wall: u64, uptime: u64) -> Reading {
        Reading { wall: Timestamp(wall * 1000), uptime: Duration::from_secs(uptime) }
    }

    #[test]
    fn time_goes_on_from_a_log_that_is_ahead_of_the_wall() {
        let mut clock = Clock::not_before(Timestamp(3_600_000), at(0, 0));
        assert_eq!(clock.now(at(16, 16)), Timestamp(3_615_000));
        assert!(!clock.is_stepped());
    }

    #[test]
    fn a_step_either_way_is_noticed_and_not_followed() {
        for wall in [0, 9000] {
            let mut clock = Clock::not_before(Timestamp(0), at(1000, 0));
            assert_eq!(clock.now(at(1500, 500)), Timestamp(1_500_000));
            assert_eq!(clock.now(at(wall, 516)), Timestamp(1_515_000));
            assert_eq!(clock.now(at(wall + 16, 532)), Timestamp(1_530_000));
            assert!(clock.is_stepped());
        }
    }
}
