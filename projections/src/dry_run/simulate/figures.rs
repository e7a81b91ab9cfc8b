//! Sums a ledger up, in all, for each queue and over time.

use std::collections::{BTreeMap, BTreeSet};

use orch_core::{Dimension, Load, Millis, Name, Timestamp};
use serde::Serialize;

use super::{
    ledger::{Ledger, OPEN, RunId, Task, TaskKey},
    workload::Workload,
};

/// A shorter task counts as this long in its slowdown, which would otherwise drown all the others.
const SLOWDOWN_BOUND: Millis = Millis::seconds(10);
const TIMELINE_STEPS: u64 = 60;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Measured {
    #[serde(flatten)]
    pub all: Figures,
    pub queues: BTreeMap<Name, Figures>,
    pub timeline: Timeline,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Figures {
    /// The tasks that started.
    pub tasks: u64,
    /// Those that were left waiting.
    pub unstarted: u64,
    pub wait_mean_s: f64,
    pub wait_p95_s: f64,
    pub wait_max_s: f64,
    pub slowdown_mean: f64,
    /// From the first arrival of batch work to its last end.
    pub makespan_s: f64,
    /// The part of all hosts' cores that running tasks reserved.
    pub utilisation: f64,
    pub utilisation_by_resource: BTreeMap<Dimension, f64>,
    pub evictions: u64,
}

/// Means over equal steps, which are the same for both sides.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Timeline {
    pub from: Timestamp,
    pub step_s: f64,
    pub waiting: Vec<f64>,
    pub utilisation: Vec<f64>,
}

type Period = (Timestamp, Timestamp);

/// One side, held to the tasks of which reality has the same figure.
struct Side<'a> {
    ledger: &'a Ledger,
    real: Option<&'a Ledger>,
}

/// The simulated side, and the actual one.
pub(super) fn measure(workload: &Workload, played: &Ledger) -> (Measured, Option<Measured>) {
    let real = workload.actual.as_ref().filter(|_| !workload.is_trace());
    let is_cut = real.is_some_and(|it| it.holds.iter().any(|hold| hold.to == OPEN));
    let side = |ledger| {
        let side = Side { ledger, real };
        let from = ledger.runs.values().map(|it| it.opened).min().unwrap_or(workload.from);
        let ends = ledger.tasks.iter().filter_map(|(key, task)| side.end_of(key, task));
        let to = ends.map(|it| it.0).chain(is_cut.then_some(workload.to)).max();
        (side, (from, to.unwrap_or(workload.to).max(from)))
    };
    let (simulated, actual) = (side(played), workload.actual.as_ref().map(side));
    let ((from, to), other) = (simulated.1, actual.as_ref().map_or(simulated.1, |it| it.1));
    let both = (from.min(other.0), to.max(other.1));
    let measured = |(side, period): (Side, Period)| side.measured(period, both);
    (measured(simulated), actual.map(measured))
}

fn seconds(time: Millis) -> f64 {
    time.0 as f64 / 1000.0
}

/// 0 of nothing is 0.
fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { (part / whole * 1e6).round() / 1e6 } else { 0.0 }
}

fn overlap(one: Period, other: Period) -> f64 {
    one.1.min(other.1).since(one.0.max(other.0)).0 as f64
}

/// Amounts times milliseconds.
#[derive(Default)]
struct Area(BTreeMap<Dimension, f64>);

impl Area {
    fn add(&mut self, load: &Load, ms: f64) {
        for (dimension, amount) in load.amounts() {
            *self.0.entry(dimension).or_default() += amount as f64 * ms;
        }
    }
}

/// What is summed up for all tasks, or for those of a queue.
#[derive(Default)]
struct Sums {
    figures: Figures,
    waits: Vec<Millis>,
    slowdowns: (f64, f64),
    batch: Option<Period>,
    held: Area,
}

impl Sums {
    fn figures(mut self, capacity: &Area) -> Figures {
        self.waits.sort_unstable();
        let (count, all) = (self.waits.len(), self.waits.iter().map(|it| it.0 as f64).sum::<f64>());
        let percentile = |percent: usize| {
            let rank = (count * percent).div_ceil(100).checked_sub(1);
            rank.map_or(0.0, |it| seconds(self.waits[it]))
        };
        let used: BTreeSet<_> = self.held.0.keys().chain([&Dimension::Cpu]).collect();
        let of = |area: &Area, dimension| area.0.get(dimension).copied().unwrap_or(0.0);
        let parts =
            used.into_iter().map(|it| (it.clone(), ratio(of(&self.held, it), of(capacity, it))));
        let utilisation_by_resource: BTreeMap<_, _> = parts.collect();
        Figures {
            wait_mean_s: ratio(all / 1000.0, count as f64),
            wait_p95_s: percentile(95),
            wait_max_s: percentile(100),
            slowdown_mean: ratio(self.slowdowns.0, self.slowdowns.1),
            makespan_s: self.batch.map_or(0.0, |(from, to)| seconds(to.since(from))),
            utilisation: utilisation_by_resource[&Dimension::Cpu],
            utilisation_by_resource,
            ..self.figures
        }
    }
}

impl Side<'_> {
    fn real_task(&self, key: &TaskKey) -> Option<&Task> {
        self.real?.tasks.get(key)
    }

    fn end_of(&self, key: &TaskKey, task: &Task) -> Option<(Timestamp, Millis)> {
        task.ended.filter(|_| self.real_task(key).is_none_or(|it| it.ended.is_some()))
    }

    fn capacities(&self) -> impl Iterator<Item = (Period, &Load)> {
        let steps = &self.ledger.capacity;
        let ends = steps.iter().skip(1).map(|it| it.0).chain([OPEN]);
        steps.iter().zip(ends).map(|((from, size), to)| ((*from, to), size))
    }

    fn measured(&self, period: Period, drawn: Period) -> Measured {
        let (ledger, mut all) = (self.ledger, Sums::default());
        let mut queues = BTreeMap::<&Name, Sums>::new();
        let mut for_both = |run: RunId, add: &dyn Fn(&mut Sums)| {
            add(&mut all);
            add(queues.entry(&ledger.runs[&run].queue).or_default());
        };
        for (id, run) in &ledger.runs {
            for_both(*id, &|sums| sums.figures.evictions += run.evictions);
        }
        for hold in &ledger.holds {
            let ms = overlap((hold.from, hold.to), period);
            for_both(hold.run, &|sums| sums.held.add(&hold.load, ms));
        }
        for (key, task) in &ledger.tasks {
            for_both(key.0, &|sums| self.add_task(sums, key, task));
        }
        let mut capacity = Area::default();
        self.capacities().for_each(|(step, size)| capacity.add(size, overlap(step, period)));
        let queues = queues.into_iter().map(|(name, it)| (name.clone(), it.figures(&capacity)));
        Measured {
            all: all.figures(&capacity),
            queues: queues.collect(),
            timeline: self.timeline(period.1, drawn),
        }
    }

    fn add_task(&self, sums: &mut Sums, key: &TaskKey, task: &Task) {
        let run = &self.ledger.runs[&key.0];
        let end = self.end_of(key, task).filter(|_| run.is_batch);
        if let Some((ended, _)) = end {
            let (from, to) = sums.batch.unwrap_or((run.opened, ended));
            sums.batch = Some((from.min(run.opened), to.max(ended)));
        }
        if !task.is_counted {
            return;
        }
        sums.figures.tasks += u64::from(task.has_started);
        sums.figures.unstarted += u64::from(!task.has_started && task.waiting_since.is_some());
        if task.has_started && self.real_task(key).is_none_or(|it| it.has_started) {
            sums.waits.push(task.waited);
            if let Some((_, ran)) = end {
                let slowdown = (task.waited.0 + ran.0) as f64 / ran.max(SLOWDOWN_BOUND).0 as f64;
                sums.slowdowns = (sums.slowdowns.0 + slowdown.max(1.0), sums.slowdowns.1 + 1.0);
            }
        }
    }

    /// Nothing is known of a side after its `end`.
    fn timeline(&self, end: Timestamp, (from, to): Period) -> Timeline {
        let step = to.since(from).0.div_ceil(TIMELINE_STEPS).max(1);
        let spread = |parts: &mut dyn Iterator<Item = (Period, u64)>, end: Timestamp| {
            let mut sums = vec![0.0; TIMELINE_STEPS as usize];
            for ((begins, ends), amount) in parts {
                let part = (begins, ends.min(end));
                let [first, last] = [part.0, part.1].map(|it| it.since(from).0 / step);
                for at in first..=last.min(TIMELINE_STEPS - 1) {
                    let own = (from + Millis(at * step), from + Millis((at + 1) * step));
                    sums[at as usize] += amount as f64 * overlap(part, own);
                }
            }
            sums
        };
        let cores = |load: &Load| load.resources.cpu_millis;
        let holds = self.ledger.holds.iter();
        let held = spread(&mut holds.map(|it| ((it.from, it.to), cores(&it.load))), end);
        let all = spread(&mut self.capacities().map(|(period, size)| (period, cores(size))), to);
        let waiting = spread(&mut self.ledger.waits.iter().map(|it| (*it, 1)), end);
        Timeline {
            from,
            step_s: seconds(Millis(step)),
            waiting: waiting.into_iter().map(|ms| ratio(ms, step as f64)).collect(),
            utilisation: held.into_iter().zip(all).map(|(held, all)| ratio(held, all)).collect(),
        }
    }
}
