//! The mix of work that recent submissions ask GPUs for, and how much idle GPU that mix could not use.
//!
//! The idea is that of "Beware of Fragmentation" (Weng et al., USENIX ATC 2023). Here the rest of a
//! GPU is valued by what would be left once the mix has filled it, and not by the next task alone.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use orch_core::{Resources, State, model::gpu::WHOLE, spec::GroupSpec, state::Job};

use super::GpuNeed;

/// The instances that are remembered.
const WINDOW: u32 = 1024;
/// One group counts for no more, so that a sweep does not wipe out all else.
const MAX_WEIGHT: u32 = 256;
/// The tables are made again once this part of the window is new.
const STALE_PART: u32 = 8;
/// Against the whole mix, the chance that nothing more comes for a GPU. It discounts rare sizes.
const LEFT_IDLE: f32 = 0.03;
/// A whole GPU on a host with too few for some task is still of use to most others.
const SCATTERED: f32 = 0.1;
/// For each GPU, until some job has asked for one.
const ASSUMED: Resources = Resources { cpu_millis: 4000, memory_bytes: 16 << 30, disk_bytes: 0 };

struct Sample {
    resources: Resources,
    gpus: u32,
    /// Of each of them.
    millis: u32,
    weight: u32,
}

#[derive(Default)]
pub(in crate::scheduler) struct Mix {
    /// The newest is last.
    samples: VecDeque<Sample>,
    weight: u32,
    unlearnt: u32,
    waste: Waste,
    /// Of the memory of the cluster's GPUs.
    pub sizes: BTreeSet<u64>,
}

impl Mix {
    /// A new leader knows the jobs that are still in the state.
    pub(in crate::scheduler) fn of(state: &State) -> Self {
        let asks = |job: &&Job| job.spec().tasks().any(|task| task.gpus().next().is_some());
        let mut jobs: Vec<&Job> = state.jobs().map(AsRef::as_ref).filter(asks).collect();
        jobs.sort_by_key(|job| job.current().seq);
        let mut mix = Mix::default();
        for host in state.hosts().take_while(|_| !jobs.is_empty()) {
            let ids = host.info.devices_of(&orch_core::Name::GPU);
            mix.sizes.extend(ids.filter_map(|id| host.gpu_memory_bytes(id)));
        }
        jobs.iter().rev().take(WINDOW as usize).rev().for_each(|job| mix.note(job));
        mix
    }

    pub(super) fn waste(&self) -> &Waste {
        &self.waste
    }

    pub(in crate::scheduler) fn note(&mut self, job: &Job) {
        let groups = job.spec().groups.values().filter(|_| !job.spec().is_template());
        groups.for_each(|group| self.add(group));
        if self.unlearnt * STALE_PART > self.weight {
            (self.waste, self.unlearnt) = (Waste::of(&self.samples), 0);
        }
    }

    fn add(&mut self, group: &GroupSpec) {
        let (need, weight) = (GpuNeed::of(group), group.count.min(MAX_WEIGHT));
        if need.is_empty() || weight == 0 {
            return;
        }
        let gpus = need.count() as u32;
        let millis =
            (need.charge(&group.load(), &self.sizes).gpu_millis() / u64::from(gpus)) as u32;
        self.samples.push_back(Sample { resources: group.resources(), gpus, millis, weight });
        (self.weight, self.unlearnt) = (self.weight + weight, self.unlearnt + weight);
        while self.weight > WINDOW
            && let Some(oldest) = self.samples.pop_front()
        {
            self.weight -= oldest.weight;
        }
    }
}

/// In thousandths of a GPU.
pub(super) struct Waste {
    /// By what is free of a GPU that is partly taken.
    of_rest: Vec<f32>,
    /// By the number of a host's GPUs that are wholly free.
    of_whole: Vec<f32>,
    /// How much GPU the mix takes with a thousandth of a core, and with a byte.
    per_cpu: f32,
    per_byte: f32,
}

impl Default for Waste {
    fn default() -> Self {
        Waste::of(&[Sample { resources: ASSUMED, gpus: 1, millis: WHOLE, weight: 1 }].into())
    }
}

impl Waste {
    fn of(samples: &VecDeque<Sample>) -> Self {
        let sum = |part: &dyn Fn(&Sample) -> f32| -> f32 {
            samples.iter().map(|it| part(it) * it.weight as f32).sum()
        };
        let millis_of = |it: &Sample| (it.gpus * it.millis) as f32;
        let (all, idle) = (sum(&millis_of), LEFT_IDLE * sum(&|_| 1.0));
        let mut shares: BTreeMap<usize, f32> = BTreeMap::new();
        for sample in samples {
            *shares.entry(sample.millis as usize).or_default() += sample.weight as f32;
        }
        let mut of_rest = vec![0.0; WHOLE as usize];
        for free in 1..of_rest.len() {
            let (mut left, mut weights) = (idle * free as f32, idle);
            for (share, weight) in shares.range(1..=free) {
                (left, weights) = (left + weight * of_rest[free - share], weights + weight);
            }
            of_rest[free] = left / weights;
        }
        let of_whole = (0..samples.iter().map(|it| it.gpus).max().unwrap_or(0)).map(|free| {
            let too_wide = sum(&|it| if it.gpus > free { millis_of(it) } else { 0.0 });
            SCATTERED * too_wide / all * (free * WHOLE) as f32
        });
        Waste {
            of_rest,
            of_whole: of_whole.collect(),
            per_cpu: all / sum(&|it| it.resources.cpu_millis.max(1) as f32),
            per_byte: all / sum(&|it| it.resources.memory_bytes.max(1) as f32),
        }
    }

    fn of_gpu(&self, free: u32) -> f32 {
        self.of_rest.get(free as usize).copied().unwrap_or(0.0)
    }

    pub(super) fn added_by_share(&self, free: u32, share: u32) -> f32 {
        self.of_gpu(free - share) - self.of_gpu(free)
    }

    /// For want of cores or memory beside the `free` GPU, and of more `whole` ones.
    pub(super) fn stranded(&self, room: Resources, free: u32, whole: u32) -> f32 {
        let fed =
            (room.cpu_millis as f32 * self.per_cpu).min(room.memory_bytes as f32 * self.per_byte);
        (free as f32 - fed).max(0.0) + self.of_whole.get(whole as usize).copied().unwrap_or(0.0)
    }

    pub(super) fn on_host(&self, room: Resources, free: impl Iterator<Item = u32> + Clone) -> f32 {
        let whole = free.clone().filter(|it| *it == WHOLE).count() as u32;
        let rests: f32 = free.clone().map(|it| self.of_gpu(it)).sum();
        rests + self.stranded(room, free.sum(), whole)
    }
}
