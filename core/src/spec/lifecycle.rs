//! What happens to a job after placement. Changing any of it restarts nothing.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{GroupSpec, JobKind, JobSpec, Signal, TaskSpec, WhenCutOff};
use crate::{Millis, Name, is_default, model::string_enum::worded_enum};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JobLife {
    /// Tried after the group's own.
    #[serde(skip_serializing_if = "is_default")]
    pub policies: Vec<Policy>,
    /// The job fails instead of making this restart by policy, so 3 allows two.
    pub max_retry: u32,
    /// The job completes once this many instances have succeeded.
    #[serde(skip_serializing_if = "is_default")]
    pub min_success: Option<u32>,
    /// It leaves the live state this long after it has finished.
    #[serde(skip_serializing_if = "is_default")]
    pub ttl_ms: Option<Millis>,
    /// Jobs of its namespace that must first complete or, if they are services, be healthy.
    #[serde(skip_serializing_if = "is_default")]
    pub depends_on: Vec<Name>,
    /// For those of them of which it asks something else.
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: BTreeMap<Name, JobCondition>,
    /// A gang fails once one of its instances has failed for good.
    #[serde(skip_serializing_if = "is_default")]
    pub fails_together: bool,
    /// A gang's tasks are told their ranks, and where the others are.
    #[serde(skip_serializing_if = "is_default")]
    pub ranks: bool,
}

worded_enum! {
    /// What a job waits for of one that it depends on.
    #[derive(Default)]
    pub enum JobCondition {
        /// It has completed or, if it is a service, is healthy.
        #[default]
        Ready = "ready",
        /// It has completed, failed or been stopped.
        Ended = "ended",
        /// Each instance waits for the success of the one with its index.
        SameIndex = "same_index",
    }
}

impl JobLife {
    /// In place of the dependencies that it had.
    pub fn depend_on(&mut self, jobs: Vec<(Name, JobCondition)>) {
        self.depends_on = jobs.iter().map(|(job, _)| job.clone()).collect();
        self.conditions = jobs.into_iter().filter(|(_, it)| *it != JobCondition::Ready).collect();
    }

    pub fn condition_on(&self, job: &Name) -> JobCondition {
        self.conditions.get(job).copied().unwrap_or_default()
    }

    /// The jobs that it follows instance by instance.
    pub fn followed(&self) -> impl Iterator<Item = &Name> {
        self.conditions.iter().filter(|(_, it)| **it == JobCondition::SameIndex).map(|(job, _)| job)
    }
}

/// A signal to a group's main tasks, ahead of a stop for their time limit or an eviction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Warning {
    pub signal: Signal,
    pub before_ms: Millis,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GroupLife {
    #[serde(skip_serializing_if = "is_default")]
    pub policies: Vec<Policy>,
    /// With this many restarts among its instances, the group has failed. 0 for never.
    pub max_retry: u32,
    /// Without one, [`Reschedule::native`].
    #[serde(skip_serializing_if = "is_default")]
    pub reschedule: Option<Reschedule>,
    #[serde(skip_serializing_if = "is_default")]
    pub update: UpdateStrategy,
    #[serde(skip_serializing_if = "is_default")]
    pub depends_on: Option<GroupDependency>,
    #[serde(skip_serializing_if = "is_default")]
    pub scaling: Option<Box<super::Scaling>>,
}

impl Default for JobLife {
    fn default() -> Self {
        JobLife {
            policies: Vec::new(),
            max_retry: 3,
            min_success: None,
            ttl_ms: None,
            depends_on: Vec::new(),
            conditions: BTreeMap::new(),
            fails_together: false,
            ranks: false,
        }
    }
}

impl Default for GroupLife {
    fn default() -> Self {
        GroupLife {
            policies: Vec::new(),
            max_retry: 3,
            reschedule: None,
            update: UpdateStrategy::default(),
            depends_on: None,
            scaling: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    #[serde(default, skip_serializing_if = "is_default")]
    pub on: Vec<Trigger>,
    /// A task that exits with one of these is not restarted in place.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exit_codes: Vec<i32>,
    pub action: Action,
    /// Delays the action. The instance's running again cancels it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout_ms: Option<Millis>,
}

worded_enum! {
    pub enum Trigger {
        /// An attempt failed, with no restart in place left.
        TaskFailed = "task_failed",
        /// An attempt was lost with its host, or was made to leave it.
        Evicted = "evicted",
        /// An instance has not run for the policy's timeout.
        Pending = "pending",
        GroupCompleted = "group_completed",
        GroupFailed = "group_failed",
        Any = "any",
    }
}

worded_enum! {
    pub enum Action {
        RestartJob = "restart_job",
        RestartGroup = "restart_group",
        RestartInstance = "restart_instance",
        Suspend = "suspend",
        Resume = "resume",
        Stop = "stop",
        Complete = "complete",
        Fail = "fail",
    }
}

/// How an instance whose attempt has failed gets another, preferably on another host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reschedule {
    /// In a row; none for no limit.
    pub attempts: Option<u32>,
    /// An attempt that lasted this long starts the count and the delay afresh.
    pub interval_ms: Millis,
    pub delay_ms: Millis,
    pub max_delay_ms: Millis,
    pub growth: Growth,
    /// `interval` holds for batch work too, which may then be tried for ever.
    #[serde(default, skip_serializing_if = "is_default")]
    pub renews: bool,
}

worded_enum! {
    pub enum Growth {
        Constant = "constant",
        Exponential = "exponential",
        Fibonacci = "fibonacci",
    }
}

impl Reschedule {
    /// A service always comes back, and batch work is not retried.
    pub fn native(kind: JobKind) -> Self {
        let is_batch = kind == JobKind::Batch;
        Reschedule {
            attempts: is_batch.then_some(0),
            interval_ms: Millis::seconds(if is_batch { 24 * 3600 } else { 600 }),
            delay_ms: Millis::seconds(1),
            max_delay_ms: Millis::seconds(300),
            growth: Growth::Exponential,
            renews: false,
        }
    }
}

/// How a service's instances are replaced, by a new version or on another host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UpdateStrategy {
    /// 0 for all at once.
    pub max_parallel: u32,
    /// A new instance counts once it has been healthy for this long.
    pub min_healthy_ms: Millis,
    /// The rollout fails if a new instance is not healthy for this long.
    pub healthy_deadline_ms: Millis,
    /// Or if none has come to count for this long.
    pub progress_deadline_ms: Millis,
    /// Extra instances of the new version that run beside the old until it is promoted. In a system
    /// job, the instances that are replaced before that.
    pub canary: u32,
    /// In place of a system job's `canary`: this share of its instances, and at most `max_parallel`.
    #[serde(skip_serializing_if = "is_default")]
    pub canary_percent: u8,
    pub auto_promote: bool,
    pub auto_revert: bool,
    /// See [`GroupSpec::starts_first`].
    #[serde(skip_serializing_if = "is_default")]
    pub order: UpdateOrder,
    /// Canaries are listed under no service.
    #[serde(skip_serializing_if = "is_default")]
    pub hides_canaries: bool,
}

worded_enum! {
    pub enum UpdateOrder {
        StartFirst = "start_first",
        StopFirst = "stop_first",
    }
}

/// What a spec that names no order has always meant. A native file has a default of its own.
impl Default for UpdateOrder {
    fn default() -> Self {
        UpdateOrder::StopFirst
    }
}

impl GroupSpec {
    /// Whether an instance's replacement is to be healthy before the instance is stopped.
    pub fn starts_first(&self) -> bool {
        self.life.update.order == UpdateOrder::StartFirst && !self.is_exclusive()
    }

    /// Whether it holds something that two attempts of one instance cannot share.
    pub fn is_exclusive(&self) -> bool {
        let holds_something = |task: &TaskSpec| {
            !task.devices.is_empty()
                || task
                    .container
                    .as_ref()
                    .is_some_and(|it| !(it.host_devices.is_empty() && it.mounts.is_empty()))
        };
        self.when_cut_off == WhenCutOff::Stop
            || self.static_ports().next().is_some()
            || !self.volumes.is_empty()
            || self.sticky_disk != super::StickyDisk::No
            || self.csi_plugins().next().is_some()
            || self.tasks.values().any(|task| holds_something(task) || task.unit.is_some())
    }

    /// Whether it needs an image, an artifact, a secret or a template, any of which may be lacking.
    pub fn needs_preflight(&self) -> bool {
        self.tasks.values().any(|task| {
            task.container.is_some()
                || !(task.files.artifacts.is_empty()
                    && task.files.templates.is_empty()
                    && task.secrets().is_empty())
        })
    }
}

impl UpdateStrategy {
    pub fn has_canaries(&self) -> bool {
        self.canary > 0 || self.canary_percent > 0
    }

    /// How many of a system job's old instances go first.
    pub fn canaries_among(&self, instances: u32) -> u32 {
        let share = (u64::from(instances) * u64::from(self.canary_percent)).div_ceil(100) as u32;
        let most = if self.max_parallel == 0 { u32::MAX } else { self.max_parallel };
        self.canary.max(share.min(most)).min(instances)
    }
}

impl Default for UpdateStrategy {
    fn default() -> Self {
        UpdateStrategy {
            max_parallel: 1,
            min_healthy_ms: Millis::seconds(1),
            healthy_deadline_ms: Millis::seconds(300),
            progress_deadline_ms: Millis::seconds(600),
            canary: 0,
            canary_percent: 0,
            auto_promote: false,
            auto_revert: true,
            order: UpdateOrder::StopFirst,
            hides_canaries: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GroupDependency {
    pub groups: Vec<Name>,
    /// One of them will do.
    #[serde(default, skip_serializing_if = "is_default")]
    pub any: bool,
    pub until: Until,
}

worded_enum! {
    /// What a group's `min_available` instances, or else all of them, must be.
    pub enum Until {
        /// Or succeeded.
        Healthy = "healthy",
        Succeeded = "succeeded",
    }
}

impl JobSpec {
    /// What a native file's `fail_together` is by default: true for a gang that needs every member.
    pub fn needs_every_rank(&self) -> bool {
        let size = u64::from(self.gang_size());
        self.is_batch_gang() && size >= self.instances() && self.life.min_success.is_none()
    }

    /// The same for `ranks`.
    pub fn can_have_ranks(&self) -> bool {
        self.is_batch_gang() && self.instances() <= crate::model::limits::MAX_RANKS
    }

    fn is_batch_gang(&self) -> bool {
        self.kind == JobKind::Batch && !self.is_per_host() && self.gang_size() > 0
    }

    /// The policies that hold for a group, in the order that they are tried.
    pub fn policies_of<'a>(&'a self, group: &Name) -> impl Iterator<Item = &'a Policy> + use<'a> {
        self.groups
            .get(group)
            .into_iter()
            .flat_map(|group| &group.life.policies)
            .chain(&self.life.policies)
    }

    pub fn has_policy_for_exit(&self, group: &Name, code: i32) -> bool {
        self.policies_of(group).any(|policy| policy.exit_codes.contains(&code))
    }
}
