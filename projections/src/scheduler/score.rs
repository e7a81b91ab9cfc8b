//! How well a host suits an instance. The parts and their mean are Nomad's, in thousandths.

use orch_core::{
    Score,
    spec::{JobKind, Spread},
    state::Host,
};

use super::{
    policy::Placement,
    pool::Traits,
    trial::{Counts, Need, Trial},
};

pub(super) const WORST: i16 = -1000;

/// Everything but the spread, which changes with every pick.
pub(super) fn of_host(
    trial: &Trial,
    need: &Need,
    host: &Host,
    traits: &Traits,
    failed_there: bool,
) -> Score {
    let (size, left) = (host.info.capacity, trial.room_on(host).resources - need.load.resources);
    let slack = |left: u64, size: u64| 10f64.powf(left as f64 / size.max(1) as f64);
    let fullness = 20.0
        - slack(left.cpu_millis, size.cpu_millis)
        - slack(left.memory_bytes, size.memory_bytes);
    let fullness = match trial.barriers.policy.placement {
        Placement::Pack => fullness,
        Placement::Spread => 18.0 - fullness,
    };
    let crowding = match u64::from(trial.neighbours(need, host)) {
        0 => 0,
        // Batch work gains nothing from being apart that is worth a GPU broken into.
        _ if !need.gpus.is_empty() && trial.job.spec().kind == JobKind::Batch => 0,
        neighbours => {
            -(((neighbours + 1) * 1000).div_ceil(need.group.count.max(1).into()).min(1000) as i16)
        }
    };
    let score = Score {
        packing: (fullness.clamp(0.0, 18.0) / 18.0 * 1000.0).round() as i16,
        crowding,
        aversion: if failed_there || traits.is_avoided { WORST } else { 0 },
        affinity: traits.affinity,
        ..Score::default()
    };
    let is_frugal = traits.has_gpus && trial.barriers.policy.placement == Placement::Pack;
    with_spread(
        need,
        if is_frugal { trial.with_fragmentation(need, host, score) } else { score },
        0,
    )
}

/// What a kind of host adds to the score of each host of that kind.
pub(super) fn promise(traits: &Traits, spread: i16) -> i16 {
    traits.affinity + spread + if traits.is_avoided { WORST } else { 0 }
}

/// Affinity and spread count on every host if the group has any, and a mark against a host never
/// dilutes a bad score. Otherwise a host could lose for matching an affinity, or win for a mark.
pub(super) fn with_spread(need: &Need, score: Score, spread: i16) -> Score {
    let rules = &need.group.rules;
    let sum = score.packing
        + score.fragmentation
        + score.crowding
        + score.aversion
        + score.affinity
        + spread;
    let parts = 1 + i16::from(!rules.affinities.is_empty()) + i16::from(!rules.spreads.is_empty());
    let marks = i16::from(score.crowding != 0) + i16::from(score.aversion != 0);
    Score { total: (sum / parts).min(sum / (parts + marks)), spread, ..score }
}

/// The spread part for each of the kinds of host that can still take the instance.
pub(super) fn spreads(need: &Need, kinds: &[&Traits]) -> Vec<i16> {
    let rules = &need.group.rules.spreads;
    let all_weights: i64 = rules.iter().map(|spread| i64::from(spread.weight)).sum();
    let mut parts = vec![0; kinds.len()];
    for (position, (spread, counts)) in rules.iter().zip(&need.spreads).enumerate() {
        let values = kinds.iter().map(|traits| traits.values[position].as_deref());
        let used = |value: &str| i64::from(counts.get(value).copied().unwrap_or(0));
        let least = values.clone().flatten().map(used).min().unwrap_or(0);
        let most = values.clone().flatten().map(used).max().unwrap_or(0);
        for (part, value) in parts.iter_mut().zip(values) {
            let boost = match value {
                None => WORST.into(),
                Some(value) if spread.targets.is_empty() => {
                    1000 - 2000 * (used(value) - least) / (most - least).max(1)
                }
                Some(value) => towards_target(spread, counts, value, need.group.count),
            };
            *part += (boost * i64::from(spread.weight) / all_weights) as i16;
        }
    }
    parts
}

/// The part of its target that a value still lacks. One that has reached it comes last.
fn towards_target(spread: &Spread, counts: &Counts, value: &str, instances: u32) -> i64 {
    let (percent, used) = match spread.targets.get(value) {
        Some(percent) => (i64::from(*percent), counts.get(value).copied().unwrap_or(0)),
        None => {
            let others = counts.iter().filter(|(value, _)| !spread.targets.contains_key(**value));
            (
                100 - spread.targets.values().map(|percent| i64::from(*percent)).sum::<i64>(),
                others.map(|(_, count)| count).sum(),
            )
        }
    };
    let (desired, used) = (percent * i64::from(instances), i64::from(used) * 100);
    if used < desired { ((desired - used) * 1000 / desired).max(1) } else { WORST.into() }
}
