//! The memory of the processes that this one has started.

use std::{fs, process};

use orch_harness::{all_pids, parent_of};

pub(crate) fn descendants(is_wanted: impl Fn(&str) -> bool) -> Vec<u32> {
    let descends = |pid: &u32| {
        std::iter::successors(parent_of(*pid), |it| parent_of(*it)).any(|it| it == process::id())
    };
    let name = |pid: &u32| fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
    all_pids().filter(descends).filter(|pid| is_wanted(name(pid).trim())).collect()
}

/// Shared pages are divided among those that use them.
pub(crate) fn pss_mib(is_wanted: impl Fn(&str) -> bool) -> f64 {
    let kib = |pid: u32| {
        let totals = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
        let pss = totals.lines().find_map(|line| line.strip_prefix("Pss:"))?;
        pss.split_whitespace().next()?.parse::<f64>().ok()
    };
    descendants(is_wanted).into_iter().filter_map(kib).sum::<f64>() / 1024.0
}
