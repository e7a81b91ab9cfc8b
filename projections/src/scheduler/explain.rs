//! Puts into words why a trial got no further.

use std::{cmp::Reverse, collections::BTreeMap};

use orch_core::state::Host;

use super::{
    hosts::HostIndex,
    shares::Allowance,
    trial::{Need, Trial},
    wants::{Want, Wants},
};
use crate::scheduler::filter::Misfit;

pub(super) const NO_HOSTS: &str = "no host has joined";
const SHOWN_REASONS: usize = 6;

/// None if one more instance of the group fits.
pub(super) fn why_not(
    trial: &Trial,
    need: &Need,
    hosts: &HostIndex,
    wants: &Wants,
    want: &Want,
    allowance: &Allowance,
) -> Option<String> {
    let is_candidate = |host: &&Host| {
        !trial.job.spec().is_per_host()
            || (want.indexes.contains(&host.ordinal) && trial.neighbours(need, host) == 0)
    };
    let reason = over_allowance(trial, need, allowance)
        .or_else(|| misfits(trial, need, hosts.all().filter(is_candidate)));
    let (gang, placed) = (wants.required, trial.picks.len());
    match reason {
        None if gang == 1 => Some("its gang lacks an instance of another group".into()),
        _ if gang <= 1 => reason,
        Some(reason) => Some(format!(
            "its gang needs {gang} places at once, and {placed} can be had; for the next, {reason}"
        )),
        None => Some(format!(
            "its gang needs {gang} places at once, and another of its groups does not fit"
        )),
    }
}

fn over_allowance(trial: &Trial, need: &Need, allowance: &Allowance) -> Option<String> {
    let (dimension, left) = allowance.exceeded_after(&trial.taken, &need.charge)?;
    let name = &trial.job.spec().scheduling.queue;
    let limit = match trial.state.queue(name).and_then(|queue| queue.cap.get(dimension)) {
        Some(cap) => format!("its cap is {}", dimension.format(*cap)),
        None => "the rest is guaranteed to other queues".into(),
    };
    let left = dimension.format(left.saturating_sub(trial.taken.of(dimension)));
    Some(format!(
        "it needs {}, and queue {name} has {left} left: {limit}",
        dimension.describe(need.charge.of(dimension))
    ))
}

/// Why a running instance's replacement has no place. It can have `only` one host, or any.
pub(super) fn why_no_swap(
    trial: &Trial,
    need: &Need,
    hosts: &HostIndex,
    only: Option<&Host>,
    allowance: &Allowance,
) -> String {
    let hosts = hosts.all().filter(|host| only.is_none_or(|only| only.ordinal == host.ordinal));
    let reason = over_allowance(trial, need, allowance).or_else(|| misfits(trial, need, hosts));
    let bound = if only.is_some() { ", and it cannot leave its host" } else { "" };
    crate::bounded(format!(
        "it runs on until its replacement has a place{bound}: {}",
        reason.unwrap_or_default()
    ))
}

fn misfits<'a>(
    trial: &Trial,
    need: &Need,
    hosts: impl Iterator<Item = &'a Host>,
) -> Option<String> {
    // How many hosts have each, and the most that one of them has free of what is short.
    let mut misfits: BTreeMap<Misfit, (usize, u64)> = BTreeMap::new();
    for host in hosts.filter(|host| !host.removed) {
        let misfit = trial.check(need, host).err()?;
        let free = if let Misfit::Short(dimension, _) = &misfit {
            trial.room_on(host).of(dimension)
        } else {
            0
        };
        let (count, most_free) = misfits.entry(misfit).or_default();
        (*count, *most_free) = (*count + 1, free.max(*most_free));
    }
    let all: usize = misfits.values().map(|(count, _)| count).sum();
    let mut misfits: Vec<_> = misfits.into_iter().collect();
    misfits.sort_by_key(|(_, (count, _))| Reverse(*count));
    let reason = |(misfit, (count, most_free)): &(Misfit, (usize, u64))| match misfit {
        Misfit::Short(dimension, _) if *most_free > 0 => {
            format!("{count} {} (at most {})", misfit.said_of(*count), dimension.format(*most_free))
        }
        _ => format!("{count} {}", misfit.said_of(*count)),
    };
    let mut reasons: Vec<String> = misfits.iter().take(SHOWN_REASONS).map(reason).collect();
    if misfits.len() > SHOWN_REASONS {
        reasons.push(format!(
            "{} for other reasons",
            misfits[SHOWN_REASONS..].iter().map(|(_, (count, _))| count).sum::<usize>()
        ));
    }
    Some(match all {
        0 => NO_HOSTS.into(),
        1 => format!("0 of 1 host fits: {}", reasons.join(", ")),
        all => format!("0 of {all} hosts fit: {}", reasons.join(", ")),
    })
}
