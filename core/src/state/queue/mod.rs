//! What a queue has used, as an average in which the past counts half as much with each half-life.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Dimension, Fact, Load, Millis, Name, State, Timestamp};

/// Averages are kept in these parts of a unit, so that many small steps lose nothing.
const PARTS: f64 = 4096.0;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PastUse {
    half_life: Millis,
    /// When `present` last changed.
    since: Timestamp,
    present: Load,
    averages: BTreeMap<Dimension, u64>,
}

/// 2 to the power of `-exponent`, which is not negative. Unlike `exp2`, it is the same on every machine.
pub fn halved(exponent: f64) -> f64 {
    let whole = exponent.min(63.0) as u32;
    let rest = (exponent - f64::from(whole)).min(1.0) * -std::f64::consts::LN_2;
    let series = (1..=16).rev().fold(1.0, |sum, term| 1.0 + sum * rest / f64::from(term));
    series / (1u64 << whole) as f64
}

impl PastUse {
    pub fn average(&self, dimension: &Dimension, now: Timestamp) -> f64 {
        let kept = halved(now.since(self.since).0 as f64 / self.half_life.0.max(1) as f64);
        let past = self.averages.get(dimension).map_or(0.0, |parts| *parts as f64 / PARTS);
        past * kept + self.present.of(dimension) as f64 * (1.0 - kept)
    }

    fn advance(&mut self, now: Timestamp) {
        let present = self.present.amounts().map(|(dimension, _)| dimension);
        let dimensions: BTreeSet<_> = present.chain(self.averages.keys().cloned()).collect();
        let parts = |it: Dimension| ((self.average(&it, now) * PARTS).round() as u64, it);
        let averages = dimensions.into_iter().map(parts).filter(|(parts, _)| *parts > 0);
        self.averages = averages.map(|(parts, dimension)| (dimension, parts)).collect();
        self.since = now;
    }
}

impl State {
    /// None unless the queue has a half-life.
    pub fn past_use(&self, queue: &Name) -> Option<&PastUse> {
        self.past_use.get(queue)
    }

    /// The queue and the load of the fact's job, if that queue remembers.
    pub(crate) fn use_of(&self, fact: &Fact) -> Option<(Name, Load)> {
        let job = self.job(fact.job().filter(|_| !self.past_use.is_empty())?)?;
        let queue = &job.spec().scheduling.queue;
        self.past_use.contains_key(queue).then(|| (queue.clone(), job.load.clone()))
    }

    /// `before` is what [`Self::use_of`] gave before the fact was applied.
    pub(crate) fn track_use(&mut self, before: Option<(Name, Load)>, fact: &Fact) {
        match fact {
            Fact::QueueSet(set) => self.set_half_life(&set.queue, set.spec.half_life_ms),
            Fact::QueueDeleted(deleted) => self.set_half_life(&deleted.queue, Millis(0)),
            _ => {}
        }
        let after = self.use_of(fact);
        if before == after {
            return;
        }
        for (change, is_added) in [(before, false), (after, true)] {
            let Some((queue, load)) = change else { continue };
            let past = self.past_use.entry(queue).or_default();
            past.advance(self.time);
            if is_added { past.present.add(&load, 1) } else { past.present.remove(&load, 1) }
        }
    }

    fn set_half_life(&mut self, queue: &Name, half_life: Millis) {
        let mut past = self.past_use.remove(queue).unwrap_or_default();
        if half_life > Millis(0) {
            past.advance(self.time);
            (past.half_life, past.present) = (half_life, Load::default());
            let jobs = self.jobs().filter(|job| job.spec().scheduling.queue == *queue);
            jobs.for_each(|job| past.present.add(&job.load, 1));
            self.past_use.insert(queue.clone(), past);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn halving_agrees_with_the_standard_library() {
        for exponent in [0.0, 1e-9, 0.5, 0.999, 1.0, 7.25, 40.0] {
            assert!((halved(exponent) / f64::exp2(-exponent) - 1.0).abs() < 1e-12, "{exponent}");
        }
    }
}
