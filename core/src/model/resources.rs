use std::{
    iter::Sum,
    ops::{Add, AddAssign, Mul, Sub, SubAssign},
};

use serde::{Deserialize, Serialize};

use crate::is_default;

/// What a task needs or a host has. Arithmetic saturates.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
)]
#[serde(default, deny_unknown_fields)]
pub struct Resources {
    /// Thousandths of a core.
    pub cpu_millis: u64,
    pub memory_bytes: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub disk_bytes: u64,
}

impl Resources {
    pub fn amounts(self) -> [u64; 3] {
        [self.cpu_millis, self.memory_bytes, self.disk_bytes]
    }

    pub fn fits_in(self, room: Resources) -> bool {
        self.cpu_millis <= room.cpu_millis
            && self.memory_bytes <= room.memory_bytes
            && self.disk_bytes <= room.disk_bytes
    }

    /// Combines each amount with its counterpart.
    pub fn zip(self, other: Resources, combine: impl Fn(u64, u64) -> u64) -> Resources {
        Resources {
            cpu_millis: combine(self.cpu_millis, other.cpu_millis),
            memory_bytes: combine(self.memory_bytes, other.memory_bytes),
            disk_bytes: combine(self.disk_bytes, other.disk_bytes),
        }
    }
}

impl Add for Resources {
    type Output = Resources;

    fn add(self, other: Resources) -> Resources {
        self.zip(other, u64::saturating_add)
    }
}

impl Sub for Resources {
    type Output = Resources;

    fn sub(self, other: Resources) -> Resources {
        self.zip(other, u64::saturating_sub)
    }
}

impl Mul<u32> for Resources {
    type Output = Resources;

    fn mul(self, count: u32) -> Resources {
        self.zip(self, |amount, _| amount.saturating_mul(count.into()))
    }
}

impl AddAssign for Resources {
    fn add_assign(&mut self, other: Resources) {
        *self = *self + other;
    }
}

impl SubAssign for Resources {
    fn sub_assign(&mut self, other: Resources) {
        *self = *self - other;
    }
}

impl Sum for Resources {
    fn sum<I: Iterator<Item = Resources>>(parts: I) -> Resources {
        parts.fold(Resources::default(), Add::add)
    }
}

/// `250` gives `0.25`.
pub fn format_cores(cpu_millis: u64) -> String {
    decimal(cpu_millis / 1000, &format!("{:03}", cpu_millis % 1000))
}

/// `1610612736` gives `1.5 GiB`. Rounds down, so that free room is never overstated.
pub fn format_bytes(bytes: u64) -> String {
    const UNITS: [&str; 6] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
    let power = (bytes.max(1).ilog(1024) as usize).min(UNITS.len() - 1);
    let unit = 1u64 << (10 * power);
    let hundredths = format!("{:02}", bytes % unit * 100 / unit);
    format!("{} {}", decimal(bytes / unit, &hundredths), UNITS[power])
}

fn decimal(whole: u64, fraction: &str) -> String {
    match fraction.trim_end_matches('0') {
        "" => whole.to_string(),
        fraction => format!("{whole}.{fraction}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_print_as_people_write_them() {
        assert_eq!([0, 50, 250, 2000].map(format_cores), ["0", "0.05", "0.25", "2"]);
        assert_eq!([0, 64 << 20, 3 << 29].map(format_bytes), ["0 B", "64 MiB", "1.5 GiB"]);
    }
}
