//! The line of jobs: those ready for an evaluation, and those that are blocked.
//!
//! Blocked groups sleep in classes, whose members differ only in size. A change wakes each class and
//! tells it where to look. An awake class makes ready its first member that could fit there, and then
//! the next; one that does not fit rules out all that are no smaller. So a freed slot costs about the
//! same with ten jobs waiting or 100,000.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use orch_core::{
    JobKey, Load, Name, Seq,
    spec::{DriverKind, GpuRequest, HostRules},
    state::Job,
};

use super::{
    line::{Line, Size},
    trial::Need,
};

/// With more changed hosts than this, a class looks everywhere.
const MAX_NOTED_HOSTS: usize = 32;

/// A job's place in its queue: by priority, repairs before new work, by dominant share, then by age.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub priority: Reverse<u8>,
    pub is_new_work: bool,
    pub share: u64,
    pub id: Seq,
    pub job: JobKey,
}

/// What a blocked group waits for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Awaits {
    /// Something on a host to end or clear, or its queue to be allowed more.
    Room,
    /// A host that is new or has changed: none would do even when empty.
    Host,
}

/// Groups of one class and one size fit in the same places, so one can be tried for all.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Class {
    pub awaits: Awaits,
    pub queue: Name,
    /// Set if the answer depends on which job it is.
    owner: Option<(Seq, Name)>,
    standing: (u8, bool, bool),
    /// One of each kind of device that they need.
    pub devices: Load,
    /// Empty unless where their GPUs fit depends on more than their size.
    pub gpus: Vec<(u32, GpuRequest)>,
    static_ports: Vec<u16>,
    has_dynamic_ports: bool,
    drivers: (BTreeSet<DriverKind>, bool, bool),
    rules: HostRules,
}

impl Class {
    /// `is_special`: something beside its spec sets it apart, such as a rule that names it.
    pub(super) fn of(
        job: &Job,
        rank: &Rank,
        need: &Need,
        awaits: Awaits,
        is_special: bool,
    ) -> Class {
        let (spec, rules) = (job.spec(), &need.group.rules);
        let is_its_own = is_special
            || spec.is_per_host()
            || !need.group.volumes.is_empty()
            || !spec.scheduling.run_with.is_empty()
            || !(rules.distinct.is_empty() || job.load.is_zero())
            || need.load.device_millis.len() > 2;
        let device_millis = need.load.device_millis.keys().map(|kind| (kind.clone(), 1)).collect();
        let has_process = need.group.tasks.values().any(|task| task.container.is_none());
        Class {
            awaits,
            queue: spec.scheduling.queue.clone(),
            owner: is_its_own.then(|| (job.id, need.name.clone())),
            standing: (spec.scheduling.priority, spec.scheduling.preempt, rank.is_new_work),
            devices: Load { device_millis, ..Load::default() },
            gpus: need.gpus.shape(),
            static_ports: need.group.static_ports().collect(),
            has_dynamic_ports: need.group.dynamic_ports() > 0,
            drivers: (need.group.drivers(), spec.unprivileged, has_process),
            rules: HostRules {
                constraints: rules.constraints.clone(),
                tolerations: rules.tolerations.clone(),
                distinct: rules.distinct.clone(),
                ..HostRules::default()
            },
        }
    }
}

/// A job, and one of its groups.
pub(super) type Member = (Rank, Name);

#[derive(Default)]
pub(super) struct Sleepers {
    pub line: Line<Member>,
    /// Where there may be room, by ordinal. It is asleep while this and `elsewhere` are empty.
    pub hosts: BTreeSet<u32>,
    /// The most that may fit on any host.
    pub elsewhere: Option<Size>,
    /// The sizes that have not fitted since it was woken.
    pub too_large: Vec<Size>,
    /// No member needs more in all.
    pub largest: Load,
    /// Its queue's allowance may have held back a member for which there was room.
    pub is_limited: bool,
    /// Why the last of this size waits, kept since it takes a pass over the hosts to say.
    pub message: Option<(Size, String)>,
}

impl Sleepers {
    fn is_awake(&self) -> bool {
        !self.hosts.is_empty() || self.elsewhere.is_some()
    }
}

/// Where a class is to look.
pub(super) enum Opening {
    Host(u32),
    Anywhere(Size),
}

struct Entry {
    queue: Name,
    rank: Rank,
    classes: Vec<(Arc<Class>, Name)>,
}

#[derive(Default)]
pub(super) struct Waiting {
    entries: BTreeMap<JobKey, Entry>,
    /// By queue.
    ready: BTreeMap<Name, BTreeSet<Rank>>,
    classes: BTreeMap<Arc<Class>, Sleepers>,
    /// Awake, and yet to name their next member.
    undecided: BTreeSet<Arc<Class>>,
}

impl Waiting {
    pub(super) fn make_ready(&mut self, job: &Job, rank: Rank) {
        self.remove(&job.key);
        let queue = job.spec().scheduling.queue.clone();
        self.ready.entry(queue.clone()).or_default().insert(rank.clone());
        self.entries.insert(job.key.clone(), Entry { queue, rank, classes: Vec::new() });
    }

    pub(super) fn jobs(&self) -> impl ExactSizeIterator<Item = &JobKey> {
        self.entries.keys()
    }

    /// The first ready job of each queue that has one.
    pub(super) fn heads(&self) -> impl Iterator<Item = (&Name, &Rank)> {
        self.ready.iter().filter_map(|(queue, ranks)| Some((queue, ranks.first()?)))
    }

    /// `total` is what the group needs at once, and `failed` the least that is known not to fit.
    pub(super) fn block(
        &mut self,
        (rank, group): (&Rank, &Name),
        class: Class,
        total: &Load,
        [size, failed]: [Size; 2],
    ) -> &mut Sleepers {
        let class = self
            .classes
            .get_key_value(&class)
            .map(|(known, _)| known.clone())
            .unwrap_or_else(|| Arc::new(class));
        let new = || Entry { queue: class.queue.clone(), rank: rank.clone(), classes: Vec::new() };
        let own = &mut self.entries.entry(rank.job.clone()).or_insert_with(new).classes;
        let (membership, sleepers) =
            ((class.clone(), group.clone()), self.classes.entry(class).or_default());
        if !own.contains(&membership) {
            own.push(membership);
            sleepers.line.insert((rank.clone(), group.clone()), size);
        }
        for (dimension, amount) in total.amounts() {
            sleepers.largest.set(dimension.clone(), amount.max(sleepers.largest.of(&dimension)));
        }
        if sleepers.is_awake() {
            sleepers.too_large.push(failed);
        }
        sleepers
    }

    pub(super) fn remove(&mut self, key: &JobKey) {
        let Some(Entry { queue, rank, classes }) = self.entries.remove(key) else { return };
        if self.ready.get_mut(&queue).is_some_and(|ready| ready.remove(&rank) && ready.is_empty()) {
            self.ready.remove(&queue);
        }
        for (class, group) in classes {
            let Some(sleepers) = self.classes.get_mut(&class) else { continue };
            sleepers.line.remove(&(rank.clone(), group));
            if sleepers.line.is_empty() {
                self.classes.remove(&class);
            } else if sleepers.is_awake() {
                self.undecided.insert(class);
            }
        }
    }

    /// Wakes each class for which there is an opening.
    pub(super) fn wake(&mut self, opening: impl Fn(&Class, &Sleepers) -> Option<Opening>) {
        for (class, sleepers) in &mut self.classes {
            // The reason counts hosts and amounts, and one of those has just changed.
            sleepers.message = None;
            match opening(class, sleepers) {
                None => continue,
                Some(Opening::Host(host)) if sleepers.hosts.len() < MAX_NOTED_HOSTS => {
                    sleepers.hosts.insert(host);
                }
                Some(Opening::Anywhere(size)) if sleepers.elsewhere.is_none() => {
                    sleepers.elsewhere = Some(size)
                }
                Some(_) => sleepers.elsewhere = Some(Size::ANY),
            }
            sleepers.too_large.clear();
            self.undecided.insert(class.clone());
        }
    }

    /// Lets one awake class `choose` its next member, or go back to sleep. False if there is none.
    pub(super) fn decide(
        &mut self,
        choose: impl FnOnce(&Class, &mut Sleepers) -> Option<Rank>,
    ) -> bool {
        let Some(class) = self.undecided.pop_first() else { return false };
        let Some(sleepers) = self.classes.get_mut(&class).filter(|it| it.is_awake()) else {
            return true;
        };
        match choose(&class, sleepers) {
            Some(rank) => drop(self.ready.entry(class.queue.clone()).or_default().insert(rank)),
            None => (sleepers.hosts, sleepers.elsewhere, sleepers.too_large) = Default::default(),
        }
        true
    }
}
