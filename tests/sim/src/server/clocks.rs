//! Servers' clocks, which some runs set a year ahead, or back to zero, for a while.

use std::time::Duration;

use orch_core::{Millis, Timestamp};
use orch_projections::clock::Reading;

use crate::timeline::Timeline;

const AHEAD: Millis = Millis::seconds(400 * 24 * 3600);

#[derive(Clone, Copy, Default)]
pub(crate) struct WallClock {
    wrong_until: Timestamp,
    /// Or else it has lost its time.
    is_ahead: bool,
}

impl WallClock {
    pub(crate) fn go_wrong(&mut self, time: &mut Timeline) {
        self.wrong_until = time.now() + Millis(time.rng.u64(..20_000));
        self.is_ahead = time.rng.u32(..3) > 0;
    }

    pub(crate) fn read(self, time: &Timeline) -> Reading {
        let now = time.now();
        let wall = match (now < self.wrong_until, self.is_ahead) {
            (false, _) => now,
            (true, true) => now + AHEAD,
            (true, false) => Timestamp(0),
        };
        Reading { wall, uptime: Duration::from_millis(now.0) }
    }
}
