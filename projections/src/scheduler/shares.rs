//! What each queue uses, asks for and deserves.
//!
//! Each dimension is divided on its own, by weight, among the queues that want more of it. No queue
//! deserves more than it asks for or than its cap, or less than its guarantee. A queue may borrow
//! beyond its share what nobody else can use, but not what is guaranteed to others.

use std::collections::{BTreeMap, BTreeSet};

use orch_core::{
    Dimension, JobKey, Load, Name, QueueSpec, State, Timestamp,
    spec::JobKind,
    state::{Job, halved},
};

/// The whole, in a share.
const WHOLE: u128 = 1 << 40;

/// The largest fraction that `load` is of `whole` in any dimension.
pub(super) fn dominant_share(load: &Load, whole: &Load) -> u64 {
    let fraction = |(dimension, amount): (Dimension, u64)| {
        u128::from(amount) * WHOLE / u128::from(whole.of(&dimension).max(1))
    };
    load.amounts().map(fraction).max().unwrap_or(0).try_into().unwrap_or(u64::MAX)
}

struct JobAccount {
    queue: Name,
    priority: u8,
    is_batch: bool,
    used: Load,
    waiting: Load,
}

impl JobAccount {
    fn asks(&self) -> (&Name, Load) {
        let mut load = self.used.clone();
        load.add(&self.waiting, 1);
        (&self.queue, load)
    }
}

#[derive(Default)]
pub(super) struct QueueAccount {
    pub used: Load,
    /// The part of that which ends by itself.
    pub ending: Load,
    pub waiting: Load,
    pub deserved: Load,
    /// How many of its jobs that use something have each priority.
    priorities: BTreeMap<u8, u32>,
    /// Those jobs.
    pub users: BTreeSet<JobKey>,
}

#[derive(Default)]
pub(super) struct Shares {
    jobs: BTreeMap<JobKey, JobAccount>,
    /// Those that use or want something.
    queues: BTreeMap<Name, QueueAccount>,
    total: Load,
    /// The guarantees of all queues.
    guaranteed: Load,
    /// Nothing that the shares depend on has changed, but for the past use that fades.
    is_settled: bool,
    /// Some queue has changed in what it uses.
    is_stirred: bool,
}

/// What a queue may still take, where it has a limit.
pub(super) struct Allowance(BTreeMap<Dimension, u64>);

impl Allowance {
    pub(super) fn instances_after(&self, taken: &Load, each: &Load) -> u32 {
        let times = self.0.iter().filter_map(|(dimension, left)| {
            left.saturating_sub(taken.of(dimension)).checked_div(each.of(dimension))
        });
        times.min().and_then(|times| times.try_into().ok()).unwrap_or(u32::MAX)
    }

    /// In the resources, and in the kinds of device that `like` has.
    pub(super) fn most_of(&self, like: &Load) -> Load {
        let (mut most, resources) =
            (Load::default(), [Dimension::Cpu, Dimension::Memory, Dimension::Disk]);
        for dimension in
            resources.into_iter().chain(like.device_millis.keys().cloned().map(Dimension::Device))
        {
            most.set(dimension.clone(), self.0.get(&dimension).copied().unwrap_or(u64::MAX));
        }
        most
    }

    pub(super) fn covers(&self, load: &Load) -> bool {
        self.exceeded_after(&Load::default(), load).is_none()
    }

    /// The dimension in which one more would pass the limit, and what is left of it.
    pub(super) fn exceeded_after(&self, taken: &Load, each: &Load) -> Option<(&Dimension, u64)> {
        let mut limits = self.0.iter().map(|(dimension, left)| (dimension, *left));
        limits
            .find(|(dimension, left)| each.of(dimension) > left.saturating_sub(taken.of(dimension)))
    }
}

impl Shares {
    pub(super) fn new(state: &State) -> Self {
        let mut shares = Shares::default();
        shares.note_queues(state);
        shares
    }

    pub(super) fn note_queues(&mut self, state: &State) {
        self.guaranteed = Load::default();
        for (dimension, amount) in state.queues().flat_map(|(_, queue)| queue.guarantee.iter()) {
            self.guaranteed
                .set(dimension.clone(), self.guaranteed.of(dimension).saturating_add(*amount));
        }
        self.is_settled = false;
    }

    /// Books a job afresh. Returns its queue if that now uses less of something.
    pub(super) fn note_job(
        &mut self,
        key: &JobKey,
        job: Option<&Job>,
        waiting: Load,
    ) -> Option<Name> {
        self.is_stirred = true;
        let old = self.jobs.remove(key);
        if let Some(old) = &old
            && let Some(queue) = self.queues.get_mut(&old.queue)
        {
            queue.used.remove(&old.used, 1);
            queue.ending.remove(&old.used, old.is_batch.into());
            queue.waiting.remove(&old.waiting, 1);
            if !old.used.is_zero() {
                queue.priorities.entry(old.priority).and_modify(|jobs| *jobs -= 1);
                queue.priorities.retain(|_, jobs| *jobs > 0);
                queue.users.remove(key);
            }
        }
        if let Some(job) = job.filter(|job| !(job.load.is_zero() && waiting.is_zero())) {
            let (name, priority) =
                (job.spec().scheduling.queue.clone(), job.spec().scheduling.priority);
            let queue = self.queues.entry(name.clone()).or_default();
            let is_batch = job.spec().kind == JobKind::Batch;
            queue.used.add(&job.load, 1);
            queue.ending.add(&job.load, is_batch.into());
            queue.waiting.add(&waiting, 1);
            if !job.load.is_zero() {
                *queue.priorities.entry(priority).or_default() += 1;
                queue.users.insert(key.clone());
            }
            self.jobs.insert(
                key.clone(),
                JobAccount { queue: name, priority, is_batch, used: job.load.clone(), waiting },
            );
        }
        if let Some(old) = &old
            && self
                .queues
                .get(&old.queue)
                .is_some_and(|it| it.used.is_zero() && it.waiting.is_zero())
        {
            self.queues.remove(&old.queue);
        }
        self.is_settled &=
            old.as_ref().map(JobAccount::asks) == self.jobs.get(key).map(JobAccount::asks);
        let kept = |old: &JobAccount| {
            self.jobs
                .get(key)
                .is_some_and(|new| new.queue == old.queue && old.used.fits_in(&new.used))
        };
        old.filter(|old| !old.used.is_zero() && !kept(old)).map(|old| old.queue)
    }

    /// Books what a job uses, and takes the rest of what it asked for to be waiting.
    pub(super) fn note_use(&mut self, job: &Job) -> Option<Name> {
        let mut waiting = self.jobs.get(&job.key).map(|it| it.asks().1).unwrap_or_default();
        waiting.remove(&job.load, 1);
        self.note_job(&job.key, Some(job), waiting)
    }

    /// Works out what each queue deserves, once any asks for more or less. Time alone changes no
    /// share, so a cluster in which nothing happens stays as it is. Says whether credits may differ.
    pub(super) fn settle(&mut self, state: &State, total: &Load, now: Timestamp) -> bool {
        let is_stirred = std::mem::take(&mut self.is_stirred);
        if self.is_settled && self.total == *total {
            return is_stirred;
        }
        let weight_of = |name| state.queue(name).unwrap_or(QueueSpec::DEFAULT).weight;
        let all_weights: f64 = self.queues.keys().map(|name| f64::from(weight_of(name))).sum();
        (self.total, self.is_settled) = (total.clone(), true);
        let wanted = self
            .queues
            .values()
            .flat_map(|queue| queue.used.amounts().chain(queue.waiting.amounts()));
        let dimensions: BTreeSet<Dimension> = wanted.map(|(dimension, _)| dimension).collect();
        self.queues.values_mut().for_each(|queue| queue.deserved = Load::default());
        for dimension in dimensions {
            let claim = |(name, queue): (&Name, &QueueAccount)| {
                let spec = state.queue(name).unwrap_or(QueueSpec::DEFAULT);
                let asked = queue.used.of(&dimension).saturating_add(queue.waiting.of(&dimension));
                let floor = spec.guarantee.get(&dimension).copied().unwrap_or(0);
                let ceiling = asked.min(self.limit(spec, &dimension).unwrap_or(u64::MAX));
                let fair = total.of(&dimension) as f64 * f64::from(spec.weight) / all_weights;
                let used = state.past_use(name).map_or(fair, |past| past.average(&dimension, now));
                Claim {
                    weight: weight_after(spec.weight, used / fair.max(f64::MIN_POSITIVE)),
                    floor,
                    ceiling: ceiling.max(floor),
                }
            };
            let claims: Vec<Claim> = self.queues.iter().map(claim).collect();
            let of_idle_queues = self
                .guaranteed
                .of(&dimension)
                .saturating_sub(claims.iter().map(|claim| claim.floor).sum());
            let parts = divide(total.of(&dimension).saturating_sub(of_idle_queues), &claims);
            self.queues
                .values_mut()
                .zip(parts)
                .for_each(|(queue, part)| queue.deserved.set(dimension.clone(), part));
        }
        true
    }

    /// What each queue lacks of its share. One that is over it in anything has none.
    pub(super) fn credits(&self) -> BTreeMap<Name, Load> {
        let within = self
            .queues
            .iter()
            .filter(|(_, it)| self.queues.len() > 1 && it.used.fits_in(&it.deserved));
        let credits = within.map(|(name, queue)| {
            let mut credit = queue.deserved.clone();
            credit.remove(&queue.used, 1);
            (name.clone(), credit)
        });
        credits.filter(|(_, credit)| !credit.is_zero()).collect()
    }

    /// What is not promised.
    pub(super) fn free(&self) -> Load {
        let mut free = self.total.clone();
        self.queues.values().for_each(|queue| free.remove(&queue.used, 1));
        free
    }

    fn limit(&self, queue: &QueueSpec, dimension: &Dimension) -> Option<u64> {
        let own = queue.guarantee.get(dimension).copied().unwrap_or(0);
        let of_others = self.guaranteed.of(dimension).saturating_sub(own);
        let unguaranteed =
            (of_others > 0).then(|| self.total.of(dimension).saturating_sub(of_others).max(own));
        unguaranteed.into_iter().chain(queue.cap.get(dimension).copied()).min()
    }

    pub(super) fn allowance(&self, state: &State, name: &Name) -> Allowance {
        self.allowance_if(state, name, &Load::default(), &Load::default())
    }

    /// As if the queue had also taken `coming`, and let go of `freed`.
    pub(super) fn allowance_if(
        &self,
        state: &State,
        name: &Name,
        coming: &Load,
        freed: &Load,
    ) -> Allowance {
        let spec = state.queue(name).unwrap_or(QueueSpec::DEFAULT);
        let used = |dimension: &Dimension| {
            let used = self.queues.get(name).map_or(0, |queue| queue.used.of(dimension));
            used.saturating_add(coming.of(dimension)).saturating_sub(freed.of(dimension))
        };
        let dimensions = spec
            .cap
            .keys()
            .cloned()
            .chain(self.guaranteed.amounts().map(|(dimension, _)| dimension));
        let left = |dimension: Dimension| {
            let left = self.limit(spec, &dimension)?.saturating_sub(used(&dimension));
            Some((dimension, left))
        };
        Allowance(dimensions.filter_map(left).collect())
    }

    pub(super) fn queue(&self, name: &Name) -> Option<&QueueAccount> {
        self.queues.get(name)
    }

    pub(super) fn queues(&self) -> impl Iterator<Item = (&Name, &QueueAccount)> {
        self.queues.iter()
    }

    /// How much of what it deserves a queue uses.
    pub(super) fn fullness(&self, name: &Name) -> u64 {
        self.queues.get(name).map_or(0, |queue| dominant_share(&queue.used, &queue.deserved))
    }

    /// What is not promised, if the waiting work needs more than that.
    pub(super) fn scarce_room(&self) -> Option<Load> {
        let (free, mut waiting) = (self.free(), Load::default());
        self.queues.values().for_each(|queue| waiting.add(&queue.waiting, 1));
        (!waiting.fits_in(&free)).then_some(free)
    }

    pub(super) fn lowest_priority_in(&self, name: &Name) -> Option<u8> {
        self.queues.get(name)?.priorities.keys().next().copied()
    }

    pub(super) fn highest_priority_in(&self, name: &Name) -> Option<u8> {
        self.queues.get(name)?.priorities.keys().next_back().copied()
    }

    /// The queues within their share to which this one may have to give something back.
    pub(super) fn creditors<'a>(
        &'a self,
        state: &State,
        of: &Name,
    ) -> impl Iterator<Item = &'a Name> + use<'a> {
        let owes = self.queues.get(of).is_some_and(|it| !it.used.fits_in(&it.deserved))
            && state.queue(of).is_none_or(|spec| spec.reclaimable);
        let queues = self.queues.iter().take_while(move |_| owes);
        queues.filter(|(_, it)| it.used.fits_in(&it.deserved)).map(|(name, _)| name)
    }

    /// The other queues that use more than they deserve, and may be made to give it back.
    pub(super) fn debtors<'a>(
        &'a self,
        state: &'a State,
        of: &'a Name,
    ) -> impl Iterator<Item = (&'a Name, &'a QueueAccount)> {
        self.queues.iter().filter(move |(name, queue)| {
            *name != of
                && !queue.used.fits_in(&queue.deserved)
                && state.queue(name).is_none_or(|spec| spec.reclaimable)
        })
    }
}

/// In 256ths. A queue that has used its part of the cluster keeps its weight, one that has used
/// nothing has twice that, and each further part halves it.
fn weight_after(weight: u32, parts_used: f64) -> u128 {
    ((f64::from(weight) * 512.0 * halved(parts_used)).round() as u128).max(1)
}

struct Claim {
    weight: u128,
    floor: u64,
    ceiling: u64,
}

/// Raises one level for each unit of weight until `total` is given out.
fn divide(total: u64, claims: &[Claim]) -> Vec<u64> {
    const STEPS_PER_UNIT: u128 = 1 << 28;
    let parts = |level: u128| {
        claims.iter().map(move |claim| {
            (claim.weight * level / STEPS_PER_UNIT).clamp(claim.floor.into(), claim.ceiling.into())
        })
    };
    let is_affordable = |level: u128| parts(level).sum::<u128>() <= total.into();
    let (mut low, mut high) = (0, u128::from(total) * STEPS_PER_UNIT);
    if claims.len() == 1 || is_affordable(high) {
        low = high;
    }
    while low < high {
        let middle = (low + high).div_ceil(2);
        (low, high) = if is_affordable(middle) { (middle, high) } else { (low, middle - 1) };
    }
    parts(low).map(|part| part as u64).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_one_queue_leaves_goes_to_the_others_by_weight() {
        let claim = |weight, floor, ceiling| Claim { weight, floor, ceiling };
        assert_eq!(
            divide(100, &[claim(1, 0, 10), claim(1, 0, 100), claim(2, 0, 100)]),
            [10, 30, 60]
        );
        assert_eq!(divide(100, &[claim(1, 70, 100), claim(9, 0, 100)]), [70, 30]);
        assert_eq!(divide(100, &[claim(1, 0, 20), claim(1, 0, 30)]), [20, 30]);
    }
}
