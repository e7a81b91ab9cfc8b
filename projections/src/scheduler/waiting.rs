//! The line of jobs: those ready for an evaluation, and those that fit nowhere.
//!
//! Blocked groups are kept by shape. When a host improves, each shape that it could now take wakes
//! its first job; each job that leaves an awake shape wakes the next; and the first that does not
//! fit puts the shape back to sleep. So a freed slot costs the same with ten jobs waiting or 100,000.

use std::collections::{BTreeMap, BTreeSet};

use orch_core::{JobKey, Name, Resources, Seq, state::Job};

use super::fit::Shape;

/// Oldest first.
type Rank = (Seq, JobKey);

#[derive(Default)]
pub(super) struct Waiting {
    ready: BTreeSet<Rank>,
    shapes: BTreeMap<Shape, Sleepers>,
    blocked: BTreeMap<JobKey, (Rank, Vec<Shape>)>,
}

#[derive(Default)]
struct Sleepers {
    /// Each with one of its groups of this shape.
    jobs: BTreeMap<Rank, Name>,
    awake: bool,
}

fn rank(job: &Job) -> Rank {
    (job.id, job.key.clone())
}

impl Waiting {
    pub(super) fn make_ready(&mut self, job: &Job) {
        self.ready.insert(rank(job));
    }

    pub(super) fn make_all_ready(&mut self) {
        self.ready.extend(self.blocked.values().map(|(rank, _)| rank.clone()));
    }

    pub(super) fn pop_ready(&mut self) -> Option<JobKey> {
        let (_, key) = self.ready.pop_first()?;
        self.remove(&key);
        Some(key)
    }

    pub(super) fn block(&mut self, job: &Job, group: &Name, shape: Shape) {
        let sleepers = self.shapes.entry(shape.clone()).or_default();
        sleepers.awake = false;
        sleepers.jobs.insert(rank(job), group.clone());
        self.blocked
            .entry(job.key.clone())
            .or_insert_with(|| (rank(job), Vec::new()))
            .1
            .push(shape);
    }

    pub(super) fn remove(&mut self, key: &JobKey) {
        let Some((rank, shapes)) = self.blocked.remove(key) else { return };
        for shape in shapes {
            let Some(sleepers) = self.shapes.get_mut(&shape) else { continue };
            sleepers.jobs.remove(&rank);
            match sleepers.jobs.keys().next() {
                Some(next) if sleepers.awake => drop(self.ready.insert(next.clone())),
                Some(_) => {}
                None => drop(self.shapes.remove(&shape)),
            }
        }
    }

    /// Wakes the shapes that need no more than `free` and whose first job now `fits`.
    pub(super) fn wake(&mut self, free: Resources, fits: impl Fn(&JobKey, &Name) -> bool) {
        let too_large = Shape::first_with(Resources {
            cpu_millis: free.cpu_millis + 1,
            ..Resources::default()
        });
        for (shape, sleepers) in self.shapes.range_mut(..too_large) {
            if let Some((first, group)) = sleepers.jobs.first_key_value()
                && !sleepers.awake
                && shape.resources.fits_in(free)
                && fits(&first.1, group)
            {
                sleepers.awake = true;
                self.ready.insert(first.clone());
            }
        }
    }
}
