use std::time::{Duration, Instant, SystemTime};

use orch_core::Timestamp;

/// Wall time that keeps moving forward when the system's clock is set back, so that deadlines still
/// fire. It then runs a little slow until the system's clock has caught up.
pub(crate) struct Clock {
    since_epoch: Duration,
    read_at: Instant,
}

impl Clock {
    pub(crate) fn not_before(time: Timestamp) -> Self {
        Clock { since_epoch: Duration::from_millis(time.0), read_at: Instant::now() }
    }

    pub(crate) fn now(&mut self) -> Timestamp {
        let wall = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let elapsed = std::mem::replace(&mut self.read_at, Instant::now()).elapsed();
        self.since_epoch = wall.max(self.since_epoch + elapsed * 15 / 16);
        Timestamp(self.since_epoch.as_millis() as u64)
    }
}

/// For what no event's time has to follow.
pub(crate) fn now() -> Timestamp {
    Clock::not_before(Timestamp(0)).now()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_goes_on_from_a_log_that_is_ahead_of_the_wall() {
        let ahead = Timestamp(now().0 + 3_600_000);
        let mut clock = Clock::not_before(ahead);
        clock.read_at -= Duration::from_secs(16);
        assert!(clock.now().since(ahead).0 >= 15_000);
    }
}
