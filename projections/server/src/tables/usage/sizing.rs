//! Finds the groups that ask for far more than they use. It goes by the hungriest attempt, so that
//! following its advice would have starved none of them.

use orch_api::Oversized;
use orch_core::{Resources, Timestamp};

use super::{Keyed, names_in};
use crate::tables::spans::{Owner, Span};

const LISTED: usize = 20;
/// Suggestions are whole numbers of these steps.
const STEP: Resources = Resources { cpu_millis: 100, memory_bytes: 32 << 20, disk_bytes: 0 };
/// Less is not worth a change.
const MIN_SAVING: Resources = Resources { cpu_millis: 250, memory_bytes: 128 << 20, disk_bytes: 0 };
/// Puts savings of both kinds on one scale.
const BYTES_PER_CORE: f64 = (4u64 << 30) as f64;

#[derive(Default)]
pub(super) struct Sizing(Keyed<Needs>);

#[derive(Default)]
struct Needs {
    /// The start of the latest attempt, and what it asked for.
    latest: (Timestamp, Resources),
    measured: u64,
    /// By the measured attempts that did not fail. A crash shows no more than a least need.
    ran_ms: u64,
    cpu_millis: Option<u64>,
    peak_bytes: Option<u64>,
    still_runs: bool,
}

impl Sizing {
    pub(super) fn add<'a>(
        &mut self,
        owner: &Owner,
        spans: impl Iterator<Item = &'a Span>,
        still_runs: bool,
    ) {
        let job = if owner.template.is_empty() { &owner.job } else { &owner.template };
        let Owner { cpu_millis, memory_bytes, .. } = *owner;
        let requested = Resources { cpu_millis, memory_bytes, disk_bytes: 0 };
        self.0.change([&owner.namespace, job, &owner.group, ""], |needs| {
            for span in spans {
                needs.latest = needs.latest.max((span.started, requested));
                if span.cpu_ms.is_some() || span.peak_bytes.is_some() {
                    needs.add(span);
                    needs.still_runs |= still_runs;
                }
            }
        });
    }

    /// Those that would give back the most, and how many there are in all.
    pub(super) fn oversized(&self) -> (Vec<Oversized>, usize) {
        let savings = self.0.iter().map(|(key, needs)| (needs.saving(), key, needs));
        let mut all: Vec<_> = savings.filter(|(saving, ..)| *saving > 0.0).collect();
        let total = all.len();
        let order = |a: &(f64, &str, _), b: &(f64, &str, _)| b.0.total_cmp(&a.0).then(a.1.cmp(b.1));
        if total > LISTED {
            all.select_nth_unstable_by(LISTED, order);
            all.truncate(LISTED);
        }
        all.sort_unstable_by(order);
        (all.into_iter().map(|(_, key, needs)| needs.shown(key)).collect(), total)
    }
}

impl Needs {
    fn add(&mut self, span: &Span) {
        let ran_ms = span.ended.since(span.started).0.max(1);
        self.measured += 1;
        self.ran_ms += if span.has_failed { 0 } else { ran_ms };
        let cpu_millis = span.cpu_ms.map(|it| it.saturating_mul(1000) / ran_ms);
        self.cpu_millis = self.cpu_millis.max(cpu_millis);
        self.peak_bytes = self.peak_bytes.max(span.peak_bytes);
    }

    fn suggested(&self) -> Resources {
        // More is to spare where the true peak is not known.
        let memory_percent = if self.still_runs { 200 } else { 125 };
        let fit = |used: Option<u64>, percent: u64, amount: fn(Resources) -> u64| {
            let (asked, step) = (amount(self.latest.1), amount(STEP));
            let steps = |used: u64| used.saturating_mul(percent).div_ceil(100 * step).max(1);
            let is_far_less = |it: &u64| *it <= asked / 2 && asked - it >= amount(MIN_SAVING);
            used.map(|it| steps(it) * step).filter(is_far_less).unwrap_or(asked)
        };
        Resources {
            cpu_millis: fit(self.cpu_millis, 125, |it| it.cpu_millis),
            memory_bytes: fit(self.peak_bytes, memory_percent, |it| it.memory_bytes),
            disk_bytes: 0,
        }
    }

    fn saving(&self) -> f64 {
        let spare = self.latest.1 - self.suggested();
        let cores = spare.cpu_millis as f64 / 1000.0 + spare.memory_bytes as f64 / BYTES_PER_CORE;
        cores * self.ran_ms as f64
    }

    fn shown(&self, key: &str) -> Oversized {
        let [namespace, job, group, _] = names_in(key);
        Oversized {
            namespace,
            job,
            group,
            attempts: self.measured,
            requested: self.latest.1,
            used_cpu_millis: self.cpu_millis,
            peak_bytes: self.peak_bytes,
            still_runs: self.still_runs,
            suggested: self.suggested(),
        }
    }
}
