use std::{fmt, time::Duration};

/// One line of the report.
pub(crate) struct Figure {
    pub(crate) what: String,
    pub(crate) orch: f64,
    pub(crate) floor: f64,
    pub(crate) floor_is: &'static str,
}

impl Figure {
    pub(crate) fn heading() -> String {
        format!("{:<44} {:>9} {:>9} {:>10}  the floor is", "", "orch", "floor", "orch/floor")
    }

    /// The median and the 99th percentile, in milliseconds.
    pub(crate) fn latencies(
        what: &str,
        mut orch: Vec<Duration>,
        mut floor: Vec<Duration>,
        floor_is: &'static str,
    ) -> [Figure; 2] {
        [50, 99].map(|percent| Figure {
            what: format!("{what}, p{percent} ms"),
            orch: percentile_ms(&mut orch, percent),
            floor: percentile_ms(&mut floor, percent),
            floor_is,
        })
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Figure { what, orch, floor, floor_is } = self;
        let places = if orch.max(*floor) < 100.0 { 2 } else { 0 };
        let ratio = orch / floor;
        write!(f, "{what:<44} {orch:>9.places$} {floor:>9.places$} {ratio:>10.2}  {floor_is}")
    }
}

/// By nearest rank.
fn percentile_ms(samples: &mut [Duration], percent: usize) -> f64 {
    samples.sort_unstable();
    samples[(samples.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1000.0
}

pub(crate) fn per_second(count: u64, took: Duration) -> f64 {
    count as f64 / took.as_secs_f64()
}
