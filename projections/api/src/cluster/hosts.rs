//! One host, with what runs on it.

use orch_core::{
    AttemptId, HostState, InstanceState, Name, Ports, Resources, Timestamp,
    protocol::query::TaskUsage, spec::JobKind, state::Attempt,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{HostSummary, Position};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HostSearch {
    /// Part of a name or of a label as `key=value`, in any case.
    pub search: Option<String>,
    pub state: Option<HostState>,
    /// Answer from the state just after this event, or at this time.
    pub at: Option<Position>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HostQuery {
    /// List only this namespace's work.
    pub namespace: Option<Name>,
    /// Ask the host what each attempt uses.
    pub usage: bool,
    /// Answer from the state just after this event, or at this time.
    pub at: Option<Position>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HostDetail {
    #[serde(flatten)]
    pub summary: HostSummary,
    /// If it is lost, and the log tells.
    pub last_heard: Option<Timestamp>,
    /// Its attempts that have not ended and that the caller may see, oldest first.
    pub work: Vec<HostedAttempt>,
    /// On all pages.
    pub total: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HostedAttempt {
    pub namespace: Name,
    pub job: Name,
    pub kind: JobKind,
    pub group: Name,
    pub index: u32,
    pub attempt: AttemptId,
    pub version: u32,
    pub state: InstanceState,
    /// It has been told to stop.
    pub evicted: bool,
    /// When it was placed.
    pub since: Timestamp,
    pub resources: Resources,
    pub ports: Ports,
    pub restarts: u64,
    pub message: Option<String>,
    /// The sum of its tasks, if it was asked for and the host answered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<TaskUsage>,
}

impl HostSearch {
    pub fn matcher(&self) -> impl Fn(&orch_core::state::Host) -> bool {
        let part = self.search.as_deref().map(str::to_lowercase);
        move |host| {
            let labels = host.info.labels.iter().chain(&host.marks.labels);
            let labels = labels.map(|(key, value)| format!("{key}={value}"));
            let mut words = std::iter::once(host.name.to_string()).chain(labels);
            self.state.is_none_or(|state| host.state == state)
                && part.as_ref().is_none_or(|part| words.any(|it| it.to_lowercase().contains(part)))
        }
    }
}

impl HostedAttempt {
    pub fn of(attempt: &Attempt, kind: JobKind) -> Self {
        HostedAttempt {
            namespace: attempt.job.namespace.clone(),
            job: attempt.job.name.clone(),
            kind,
            group: attempt.group.clone(),
            index: attempt.index,
            attempt: attempt.id,
            version: attempt.version,
            state: attempt.status.state,
            evicted: attempt.eviction.is_some(),
            since: attempt.placed_time,
            resources: attempt.resources,
            ports: attempt.ports.clone(),
            restarts: attempt.restarts(),
            message: attempt.status.message.clone(),
            usage: None,
        }
    }
}
