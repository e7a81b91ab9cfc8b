use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The buckets' upper bounds. Snapshots hold counts by position, so these must not change.
const BOUNDS_MICROS: [u64; 20] = [
    250,
    500,
    1_000,
    2_500,
    5_000,
    10_000,
    25_000,
    50_000,
    100_000,
    250_000,
    500_000,
    1_000_000,
    2_500_000,
    5_000_000,
    10_000_000,
    30_000_000,
    60_000_000,
    300_000_000,
    900_000_000,
    3_600_000_000,
];

/// Durations, counted in buckets from a quarter of a millisecond to an hour.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Histogram {
    /// The last is for what is beyond every bound.
    counts: [u64; BOUNDS_MICROS.len() + 1],
    sum_micros: u64,
}

impl Histogram {
    pub fn observe(&mut self, duration: impl Into<Duration>) {
        let micros = duration.into().as_micros().try_into().unwrap_or(u64::MAX);
        self.counts[BOUNDS_MICROS.partition_point(|bound| *bound < micros)] += 1;
        self.sum_micros = self.sum_micros.saturating_add(micros);
    }

    pub(super) fn add(&mut self, other: &Histogram) {
        self.counts.iter_mut().zip(other.counts).for_each(|(own, count)| *own += count);
        self.sum_micros = self.sum_micros.saturating_add(other.sum_micros);
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub(crate) fn sum_micros(&self) -> u64 {
        self.sum_micros
    }

    /// Each bound, and how many durations were no longer than it.
    pub(super) fn buckets(&self) -> impl Iterator<Item = (u64, u64)> {
        BOUNDS_MICROS.into_iter().zip(self.counts).scan(0, |so_far, (bound, count)| {
            *so_far += count;
            Some((bound, *so_far))
        })
    }
}
