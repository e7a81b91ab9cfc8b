//! What is to be placed or replaced now. Controllers work it out from the state, and the scheduler
//! finds the places.

use std::collections::{BTreeMap, BTreeSet};

use orch_core::{AttemptId, JobEvicted, JobKey, Name, Seq, Timestamp};
use rangemap::RangeSet;

/// One job's waiting indexes by group. Ranges keep a batch of a million small.
pub(crate) type Wanted = BTreeMap<Name, RangeSet<u32>>;

pub(crate) fn how_many(indexes: &RangeSet<u32>) -> u32 {
    indexes.iter().map(|range| range.end - range.start).sum()
}

/// An eviction that waits until the replacement is sure of a place.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Swap {
    pub eviction: JobEvicted,
    pub cause: Seq,
    /// Its replacement is wanted already, so it is to stop only if they cannot both have a place.
    pub is_last_resort: bool,
}

/// Why an attempt no longer belongs on its host.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Misplaced {
    pub message: String,
    pub cause: Option<Seq>,
}

/// The one thing that controllers share beside the state. Only orch's own can look into it.
#[derive(Default)]
pub struct Demand {
    jobs: BTreeMap<JobKey, Wanted>,
    swaps: BTreeMap<JobKey, Vec<Swap>>,
    changed: BTreeSet<JobKey>,
    misplaced: BTreeMap<JobKey, BTreeMap<AttemptId, Misplaced>>,
    newly_judged: BTreeSet<JobKey>,
    /// When jobs will want more, as an instance's back-off ends.
    upcoming: BTreeSet<(Timestamp, JobKey)>,
}

impl Demand {
    /// None rather than empty.
    pub(crate) fn of(&self, job: &JobKey) -> Option<&Wanted> {
        self.jobs.get(job)
    }

    pub(crate) fn replace(&mut self, job: &JobKey, mut wanted: Wanted) {
        wanted.retain(|_, indexes| !indexes.is_empty());
        if wanted.is_empty() {
            self.jobs.remove(job);
        } else {
            self.jobs.insert(job.clone(), wanted);
        }
        self.changed.insert(job.clone());
    }

    pub(crate) fn add(&mut self, job: &JobKey, group: &Name, index: u32) {
        let indexes = self.jobs.entry(job.clone()).or_default().entry(group.clone()).or_default();
        if !indexes.contains(&index) {
            indexes.insert(index..index + 1);
            self.changed.insert(job.clone());
        }
    }

    pub(crate) fn remove(&mut self, job: &JobKey, group: &Name, index: u32) {
        let Some(wanted) = self.jobs.get_mut(job) else { return };
        let Some(indexes) = wanted.get_mut(group) else { return };
        indexes.remove(index..index + 1);
        if indexes.is_empty() {
            wanted.remove(group);
            if wanted.is_empty() {
                self.jobs.remove(job);
            }
            self.changed.insert(job.clone());
        }
    }

    /// What these jobs want now, for a trial on paper.
    pub(crate) fn narrowed_to<'a>(&self, jobs: impl Iterator<Item = &'a JobKey>) -> Demand {
        let jobs = jobs.filter_map(|job| Some((job.clone(), self.of(job)?.clone()))).collect();
        Demand { jobs, ..Demand::default() }
    }

    pub(crate) fn expect_more(&mut self, job: &JobKey, due: Timestamp) {
        self.upcoming.insert((due, job.clone()));
    }

    pub(crate) fn forget_expected(&mut self, now: Timestamp) {
        while self.upcoming.first().is_some_and(|(due, _)| *due <= now) {
            self.upcoming.pop_first();
        }
    }

    pub(crate) fn expected_by(&self, by: Timestamp) -> impl Iterator<Item = &(Timestamp, JobKey)> {
        self.upcoming.iter().take_while(move |(due, _)| *due <= by)
    }

    pub(crate) fn swaps(&self, job: &JobKey) -> &[Swap] {
        self.swaps.get(job).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn set_swaps(&mut self, job: &JobKey, swaps: Vec<Swap>) {
        if swaps != self.swaps(job) {
            self.changed.insert(job.clone());
            if swaps.is_empty() {
                self.swaps.remove(job)
            } else {
                self.swaps.insert(job.clone(), swaps)
            };
        }
    }

    pub(crate) fn misplaced(&self, job: &JobKey) -> Option<&BTreeMap<AttemptId, Misplaced>> {
        self.misplaced.get(job)
    }

    /// The first cause stands.
    pub(crate) fn set_misplaced(
        &mut self,
        job: &JobKey,
        attempt: AttemptId,
        why: Option<Misplaced>,
    ) {
        let known = self.misplaced(job).and_then(|all| all.get(&attempt));
        if known.map(|it| &it.message) == why.as_ref().map(|it| &it.message) {
            return;
        }
        let all = self.misplaced.entry(job.clone()).or_default();
        match why {
            Some(why) => all.insert(attempt, why),
            None => all.remove(&attempt),
        };
        if all.is_empty() {
            self.misplaced.remove(job);
        }
        self.newly_judged.insert(job.clone());
    }

    /// The next job whose misplaced attempts have changed.
    pub(crate) fn pop_newly_judged(&mut self) -> Option<JobKey> {
        self.newly_judged.pop_first()
    }

    /// The next job that wants more than it did, or nothing more of some group.
    pub(crate) fn pop_changed(&mut self) -> Option<JobKey> {
        self.changed.pop_first()
    }
}
