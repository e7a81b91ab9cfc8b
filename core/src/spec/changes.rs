//! Which changes to a batch job alter its results.
//!
//! What a task does is its work. How much it is given, where and when it runs, how often it is tried
//! and how it is stopped are not. A field that is not named here counts as work.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    Container, ContainerMount, EngineOptions, GroupSpec, JobKind, JobSpec, TaskSpec, WhenCutOff,
};
use crate::{Hash, Millis};

/// A Nomad file's reader repeats a task's resources in these.
const RESOURCE_VARIABLES: [&str; 4] =
    ["NOMAD_CPU_CORES", "NOMAD_CPU_LIMIT", "NOMAD_MEMORY_LIMIT", "NOMAD_MEMORY_MAX_LIMIT"];

/// What the instances of a retry get in place of what they had.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(default, deny_unknown_fields)]
pub struct Retry {
    /// For each main task.
    pub memory_bytes: Option<u64>,
    pub time_limit_ms: Option<Millis>,
}

impl Retry {
    pub fn applied_to(self, spec: &JobSpec) -> JobSpec {
        let mut changed = spec.clone();
        for group in changed.groups.values_mut() {
            group.time_limit_ms = self.time_limit_ms.or(group.time_limit_ms);
            let Some(bytes) = self.memory_bytes else { continue };
            for task in group.tasks.values_mut().filter(|task| task.role.is_main()) {
                let was = std::mem::replace(&mut task.resources.memory_bytes, bytes);
                // A limit above the request was chosen apart from it, and is only raised.
                let limit = |limit: u64| if limit > was { limit.max(bytes) } else { bytes };
                task.limits.memory_bytes = task.limits.memory_bytes.map(limit);
            }
        }
        changed.source.take_if(|_| self != Retry::default());
        changed
    }
}

impl JobSpec {
    /// A batch job with instances of its own.
    pub fn has_results(&self) -> bool {
        self.kind == JobKind::Batch && !self.is_template()
    }

    /// Whether an instance that has succeeded under one would have done the same under the other.
    pub fn yields_like(&self, other: &JobSpec) -> bool {
        let mut groups = self.groups.values().zip(other.groups.values());
        self.has_results()
            && other.has_results()
            && !(self.is_per_host() || other.is_per_host())
            && (self.unprivileged, &self.origin) == (other.unprivileged, &other.origin)
            && self.groups.keys().eq(other.groups.keys())
            && groups.all(|(own, other)| own.yields_like(other))
    }

    /// Equal for jobs that [yield alike](Self::yields_like), may use the same hosts and depend on
    /// the same jobs and groups.
    pub fn work_hash(&self) -> Option<Hash> {
        (self.has_results() && !self.is_per_host()).then(|| {
            let groups = self.groups.iter();
            let groups: BTreeMap<_, _> = groups
                .map(|(name, it)| (name, (it.work(), &it.rules.constraints, &it.life.depends_on)))
                .collect();
            let work = (self.unprivileged, &self.origin, &self.life.depends_on, groups);
            Hash::of(&rmp_serde::to_vec_named(&work).expect("a spec always encodes"))
        })
    }

    /// How many instances have to succeed, if not all.
    pub fn enough_successes(&self) -> Option<u32> {
        self.life.min_success.or(Some(self.gang_size()).filter(|size| *size > 0))
    }

    /// Whether it could complete without work that the other, which yields alike, needs done.
    pub fn asks_less_than(&self, other: &JobSpec) -> bool {
        let needed = |it: &JobSpec| it.enough_successes().map_or(it.instances(), u64::from);
        let mut groups = self.groups.values().zip(other.groups.values());
        needed(self) < needed(other) || groups.any(|(own, other)| own.count < other.count)
    }
}

impl GroupSpec {
    pub fn yields_like(&self, other: &GroupSpec) -> bool {
        self.work() == other.work()
    }

    /// Whether a batch attempt that was placed as this group may run on once the group is `next`.
    pub fn goes_on_as(&self, next: &GroupSpec) -> bool {
        let needs_lease =
            next.when_cut_off == WhenCutOff::Stop && self.when_cut_off != WhenCutOff::Stop;
        self.hold == next.hold && !needs_lease && self.yields_like(next)
    }

    fn work(&self) -> GroupSpec {
        let GroupSpec { restart, life, rules, .. } = GroupSpec::default();
        GroupSpec {
            count: 0,
            min_available: 0,
            rules,
            life,
            restart,
            when_cut_off: WhenCutOff::default(),
            checks: Vec::new(),
            services: Vec::new(),
            time_limit_ms: None,
            warning: None,
            shutdown_delay_ms: Default::default(),
            poststop_timeout_ms: None,
            hold: false,
            reserves_peak: false,
            launch_deadline_ms: None,
            tasks: self.tasks.iter().map(|(name, task)| (name.clone(), task.work())).collect(),
            ..self.clone()
        }
    }
}

impl TaskSpec {
    fn work(&self) -> TaskSpec {
        let mut work = TaskSpec {
            container: self.container.as_deref().map(|it| Box::new(it.work())),
            resources: Default::default(),
            devices: BTreeMap::new(),
            gpu: Default::default(),
            limits: Default::default(),
            pre_stop: Vec::new(),
            stop_signal: super::Signal::Term,
            kill_timeout_ms: Default::default(),
            output: super::OutputLimits { max_file_bytes: 0, max_files: 0 },
            restart: None,
            ..self.clone()
        };
        work.env.retain(|name, _| !RESOURCE_VARIABLES.contains(&name.as_str()));
        work
    }
}

impl Container {
    fn work(&self) -> Container {
        Container {
            pull: Default::default(),
            login: None,
            pull_timeout_ms: None,
            tmpfs: self.tmpfs.keys().map(|path| (path.clone(), 0)).collect(),
            shm_bytes: None,
            ulimits: BTreeMap::new(),
            labels: BTreeMap::new(),
            ignores_image_signal: false,
            mounts: self
                .mounts
                .iter()
                .map(|it| ContainerMount { create: false, ..it.clone() })
                .collect(),
            engine: Box::new(EngineOptions {
                oom_score_adj: None,
                cpu_period_micros: None,
                memory_reservation_bytes: None,
                swap_bytes: None,
                swappiness: None,
                logging: None,
                ..EngineOptions::clone(&self.engine)
            }),
            ..self.clone()
        }
    }
}
