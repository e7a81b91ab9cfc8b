//! Where a subscriber starts. Its fields have the names that they have in events.

use orch_core::{
    AttemptId, EndReason, Hash, HostState, InstanceState, JobKey, JobPhase, Name, Seq, State,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SnapshotQuery {
    /// Only this namespace's jobs and attempts, instead of all.
    pub namespace: Option<Name>,
    /// Answer from the state just after this event, or at this time.
    pub at: Option<crate::Position>,
}

/// Jobs, attempts and hosts as they stood after one event.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct StateSnapshot {
    /// That event. Go on from the next.
    pub seq: Option<Seq>,
    /// As in the `Orch-Generation` header of events on NATS.
    pub generation: String,
    /// Without those that have retired.
    pub jobs: Vec<SnapshotJob>,
    /// Those that have not ended, and each instance's latest.
    pub attempts: Vec<SnapshotAttempt>,
    pub hosts: Vec<SnapshotHost>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SnapshotJob {
    pub namespace: Name,
    pub job: Name,
    pub version: u32,
    pub spec_hash: Hash,
    pub phase: JobPhase,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SnapshotAttempt {
    pub attempt: AttemptId,
    pub namespace: Name,
    pub job: Name,
    pub version: u32,
    pub group: Name,
    pub index: u32,
    pub host: Name,
    pub state: InstanceState,
    pub exit_code: Option<i32>,
    pub reason: Option<EndReason>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SnapshotHost {
    pub host: Name,
    pub state: HostState,
}

impl StateSnapshot {
    pub fn of(state: &State, sees: impl Fn(&JobKey) -> bool) -> Self {
        let seen = || state.jobs().filter(|job| sees(&job.key));
        let jobs = seen().map(|job| SnapshotJob {
            namespace: job.key.namespace.clone(),
            job: job.key.name.clone(),
            version: job.current().number,
            spec_hash: job.current().spec_hash,
            phase: job.phase,
        });
        let attempts =
            seen().flat_map(|job| state.attempts_of_job(job)).map(|it| SnapshotAttempt {
                attempt: it.id,
                namespace: it.job.namespace.clone(),
                job: it.job.name.clone(),
                version: it.version,
                group: it.group.clone(),
                index: it.index,
                host: it.host.clone(),
                state: it.status.state,
                exit_code: it.status.exit_code,
                reason: it.status.reason,
            });
        let hosts =
            state.listed_hosts().map(|it| SnapshotHost { host: it.name.clone(), state: it.state });
        StateSnapshot {
            seq: state.last_seq(),
            generation: format!("{:08x}", state.generation().0),
            jobs: jobs.collect(),
            attempts: attempts.collect(),
            hosts: hosts.collect(),
        }
    }
}
