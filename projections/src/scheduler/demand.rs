//! The instances that are to be placed now. The lifecycle works them out from the state, and the
//! scheduler places them.

use std::collections::{BTreeMap, BTreeSet};

use orch_core::{JobKey, Name};
use rangemap::RangeSet;

/// One job's waiting indexes by group. Ranges keep a batch of a million small.
pub(crate) type Wanted = BTreeMap<Name, RangeSet<u32>>;

pub(crate) fn how_many(indexes: &RangeSet<u32>) -> u32 {
    indexes.iter().map(|range| range.end - range.start).sum()
}

/// The one thing that controllers share beside the state. Only orch's own can look into it.
#[derive(Default)]
pub struct Demand {
    jobs: BTreeMap<JobKey, Wanted>,
    changed: BTreeSet<JobKey>,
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

    /// The next job that wants more than it did, or nothing more of some group.
    pub(crate) fn pop_changed(&mut self) -> Option<JobKey> {
        self.changed.pop_first()
    }
}
