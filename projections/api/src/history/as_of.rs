//! The difference between two moments, and what would happen if something changed.

use std::{collections::BTreeMap, sync::Arc};

use orch_core::{HostState, InstanceState, JobKey, JobPhase, Name, Seq, Timestamp, spec::JobSpec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{PlannedAction, PlannedChange, Position, Waiting};

/// The most hosts that a what-if adds.
pub const MAX_ADDED_HOSTS: u32 = 10_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AtQuery {
    /// Answer from the state just after this event, or at this time.
    pub at: Option<Position>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DiffQuery {
    pub from: Position,
    /// Without it, now.
    pub to: Option<Position>,
    pub namespace: Option<Name>,
    pub job: Option<Name>,
}

/// The last event of a state.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Moment {
    pub seq: Option<Seq>,
    pub time: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Diff {
    pub from: Moment,
    pub to: Moment,
    pub jobs: Vec<Changed<JobKey, JobStanding>>,
    /// A page, of 5,000 at most. The other lists are whole.
    pub instances: Vec<Changed<InstanceKey, InstanceStanding>>,
    pub total_instances: usize,
    pub hosts: Vec<Changed<Named, HostStanding>>,
    pub queues: Vec<Changed<Named, QueueStanding>>,
}

/// One side is null if the thing was not there.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Changed{V}")]
pub struct Changed<K, V> {
    #[serde(flatten)]
    pub key: K,
    pub before: Option<V>,
    pub after: Option<V>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Named {
    pub name: Name,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct InstanceKey {
    pub namespace: Name,
    pub job: Name,
    pub group: Name,
    pub index: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct JobStanding {
    pub phase: JobPhase,
    pub version: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct InstanceStanding {
    pub attempt: orch_core::AttemptId,
    pub host: Name,
    pub state: InstanceState,
    pub restarts: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HostStanding {
    pub state: HostState,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct QueueStanding {
    pub weight: u32,
    pub cap: crate::Amounts,
    pub guarantee: crate::Amounts,
    pub closed: bool,
}

/// Changes that are tried together, on a fork of the state.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WhatIf {
    /// Without it, now.
    pub at: Option<Position>,
    pub lose_hosts: Vec<Name>,
    /// Each key and value names every host with that label.
    pub lose_labels: Vec<(String, String)>,
    pub add_hosts: Option<AddedHosts>,
    pub weights: BTreeMap<Name, u32>,
    pub submit: Vec<Arc<JobSpec>>,
}

/// Copies of a host, apart from what is given.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AddedHosts {
    /// At most [`MAX_ADDED_HOSTS`].
    #[schemars(range(max = MAX_ADDED_HOSTS))]
    pub count: u32,
    /// Without it, the first host by name, less its labels and taints.
    pub like: Option<Name>,
    pub cpu_millis: Option<u64>,
    pub memory_bytes: Option<u64>,
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Forecast {
    /// The state that was forked.
    #[serde(flatten)]
    pub moment: Moment,
    pub lost_hosts: Vec<Name>,
    pub added_hosts: Vec<Name>,
    /// A long list is cut, and `totals` is not.
    pub changes: Vec<PlannedChange>,
    pub totals: BTreeMap<PlannedAction, usize>,
    /// The groups of which more would wait than do now.
    pub waiting: Vec<NewlyWaiting>,
    /// False if there was too much to foresee.
    pub complete: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NewlyWaiting {
    pub namespace: Name,
    pub job: Name,
    #[serde(flatten)]
    pub waiting: Waiting,
}

impl Moment {
    pub fn of(state: &orch_core::State) -> Self {
        Moment { seq: state.last_seq(), time: state.time() }
    }
}
