//! The line of jobs: those ready for an evaluation, and those that are blocked.
//!
//! Blocked groups are kept by what they wait for and by shape. A change wakes the first job of each
//! shape that it could help; each job that leaves an awake shape wakes the next; and the first that
//! does not fit puts the shape back to sleep. So a freed slot costs the same with ten jobs waiting
//! or 100,000.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use orch_core::{
    JobKey, Load, Name, Seq,
    spec::{HostRules, JobKind},
    state::Job,
};

use super::trial::Need;

/// A job's place in its queue: by priority, then by dominant share, then by age.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub priority: Reverse<u8>,
    pub share: u64,
    pub id: Seq,
    pub job: JobKey,
}

/// Groups with the same shape fit in the same places, so one can be tried for all.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Shape {
    pub load: Load,
    pub queue: Name,
    standing: (u8, bool),
    static_ports: Vec<u16>,
    has_dynamic_ports: bool,
    rules: HostRules,
    /// Set if the answer depends on which job it is.
    owner: Option<(Seq, Name)>,
}

impl Shape {
    /// `names_matter`: its rules name other jobs, or theirs name it.
    pub(super) fn of(job: &Job, need: &Need, names_matter: bool) -> Shape {
        let (spec, rules) = (job.spec(), &need.group.rules);
        let is_its_own = names_matter
            || spec.kind == JobKind::System
            || spec.gang_size() > 0
            || !need.group.volumes.is_empty()
            || !(spec.scheduling.run_with.is_empty() && rules.distinct.is_empty());
        Shape {
            load: need.load.clone(),
            queue: spec.scheduling.queue.clone(),
            standing: (spec.scheduling.priority, spec.scheduling.preempt),
            static_ports: need.group.static_ports().collect(),
            has_dynamic_ports: need.group.dynamic_ports() > 0,
            rules: HostRules {
                constraints: rules.constraints.clone(),
                tolerations: rules.tolerations.clone(),
                ..HostRules::default()
            },
            owner: is_its_own.then(|| (job.id, need.name.clone())),
        }
    }
}

/// What a blocked group waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Awaits {
    /// Something on a host to end or clear.
    Room,
    /// A host that is new or has changed: none would do even when empty.
    Host,
    /// Its queue to use less, or be allowed more.
    Allowance,
}

#[derive(Default)]
struct Sleepers {
    /// Each with one of its groups of this shape.
    jobs: BTreeMap<Rank, Name>,
    awake: bool,
    /// Why they wait, kept since it takes a pass over the hosts to say.
    message: Option<String>,
}

struct Entry {
    queue: Name,
    rank: Rank,
    shapes: Vec<(Awaits, Shape)>,
}

#[derive(Default)]
pub(super) struct Waiting {
    entries: BTreeMap<JobKey, Entry>,
    /// By queue.
    ready: BTreeMap<Name, BTreeSet<Rank>>,
    /// By [`Awaits`].
    shapes: [BTreeMap<Shape, Sleepers>; 3],
}

impl Waiting {
    pub(super) fn make_ready(&mut self, job: &Job, rank: Rank) {
        self.remove(&job.key);
        let queue = job.spec().scheduling.queue.clone();
        self.ready.entry(queue.clone()).or_default().insert(rank.clone());
        self.entries.insert(job.key.clone(), Entry { queue, rank, shapes: Vec::new() });
    }

    pub(super) fn jobs(&self) -> impl Iterator<Item = &JobKey> {
        self.entries.keys()
    }

    /// The first ready job of each queue that has one.
    pub(super) fn heads(&self) -> impl Iterator<Item = (&Name, &Rank)> {
        self.ready.iter().filter_map(|(queue, ranks)| Some((queue, ranks.first()?)))
    }

    /// Returns where to keep the reason.
    pub(super) fn block(
        &mut self,
        rank: &Rank,
        group: &Name,
        awaits: Awaits,
        shape: Shape,
    ) -> &mut Option<String> {
        let new = || Entry { queue: shape.queue.clone(), rank: rank.clone(), shapes: Vec::new() };
        self.entries
            .entry(rank.job.clone())
            .or_insert_with(new)
            .shapes
            .push((awaits, shape.clone()));
        let sleepers = self.shapes[awaits as usize].entry(shape).or_default();
        sleepers.awake = false;
        sleepers.jobs.insert(rank.clone(), group.clone());
        &mut sleepers.message
    }

    pub(super) fn remove(&mut self, key: &JobKey) {
        let Some(Entry { queue, rank, shapes }) = self.entries.remove(key) else { return };
        let ready = self.ready.entry(queue.clone()).or_default();
        ready.remove(&rank);
        for (awaits, shape) in shapes {
            let shapes = &mut self.shapes[awaits as usize];
            let Some(sleepers) = shapes.get_mut(&shape) else { continue };
            sleepers.jobs.remove(&rank);
            match sleepers.jobs.keys().next() {
                Some(next) if sleepers.awake => drop(ready.insert(next.clone())),
                Some(_) => {}
                None => drop(shapes.remove(&shape)),
            }
        }
        if ready.is_empty() {
            self.ready.remove(&queue);
        }
    }

    /// Wakes each shape whose first job `is_helped`.
    pub(super) fn wake(
        &mut self,
        awaits: Awaits,
        is_helped: impl Fn(&Shape, &JobKey, &Name) -> bool,
    ) {
        for (shape, sleepers) in &mut self.shapes[awaits as usize] {
            // The reason counts hosts and amounts, and one of those has just changed.
            sleepers.message = None;
            if let Some((first, group)) = sleepers.jobs.first_key_value()
                && !sleepers.awake
                && is_helped(shape, &first.job, group)
            {
                sleepers.awake = true;
                self.ready.entry(shape.queue.clone()).or_default().insert(first.clone());
            }
        }
    }
}
