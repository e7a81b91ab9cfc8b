//! The memory that a host's runs share: the machine's, or less under a cgroup's limit.

use std::{fs, path::Path};

use super::cgroup::{Cgroup, CgroupVersion};

/// In bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Memory {
    pub total: u64,
    /// With what the kernel can drop or swap out.
    pub available: u64,
}

pub(super) struct MemoryBounds {
    /// Those above the runs that had a limit when the agent started.
    limited: Vec<Cgroup>,
}

impl MemoryBounds {
    pub(super) fn above(parent: Option<&Cgroup>) -> Self {
        let machine = of_machine().map_or(u64::MAX, |memory| memory.total);
        let at = |path: &Path| parent.map(|it| Cgroup { path: path.into(), ..it.clone() });
        let above = parent.into_iter().flat_map(|it| it.path().ancestors()).filter_map(at);
        let is_limited = |it: &Cgroup| of_cgroup(it).is_some_and(|memory| memory.total < machine);
        MemoryBounds { limited: above.filter(is_limited).collect() }
    }

    pub(super) fn now(&self) -> Option<Memory> {
        let all = self.limited.iter().filter_map(of_cgroup).chain(of_machine());
        all.reduce(|a, b| Memory {
            total: a.total.min(b.total),
            available: a.available.min(b.available),
        })
    }
}

fn of_machine() -> Option<Memory> {
    let text = fs::read_to_string("/proc/meminfo").ok()?;
    let bytes = |name| {
        let amount = text.lines().find_map(|line| line.strip_prefix(name))?;
        amount.trim().strip_suffix(" kB")?.parse::<u64>().ok()?.checked_mul(1024)
    };
    let available = bytes("MemAvailable:")? + bytes("SwapFree:").unwrap_or(0);
    Some(Memory { total: bytes("MemTotal:")?, available })
}

fn of_cgroup(cgroup: &Cgroup) -> Option<Memory> {
    let (limit, used, cached) = match cgroup.version {
        CgroupVersion::V2 => ("memory.max", "memory.current", ["active_file ", "inactive_file "]),
        CgroupVersion::V1 => {
            let cached = ["total_active_file ", "total_inactive_file "];
            ("memory.limit_in_bytes", "memory.usage_in_bytes", cached)
        }
    };
    let (total, used) = (cgroup.number(limit, "")?, cgroup.number(used, "")?);
    let cached: u64 = cached.iter().filter_map(|key| cgroup.number("memory.stat", key)).sum();
    Some(Memory { total, available: total.saturating_sub(used.saturating_sub(cached)) })
}
