//! Versions, drains and rebalancing.

use orch_core::{
    AttemptId, Hash, JobKey, Millis, MoveStage, Name, RolloutState, Seq, State, Timestamp,
    spec::JobKind,
    state::{Attempt, Host, Job},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Difference;

/// In one rebalance.
pub const MAX_MOVES: usize = 1000;
/// Of the instances that have yet to leave a host, in one reply.
const MAX_LISTED_LEAVERS: usize = 100;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HistoryQuery {
    #[serde(default = "crate::default_namespace")]
    pub namespace: Name,
    /// Answer from the state just after this event, or at this time.
    pub at: Option<crate::Position>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobHistory {
    #[serde(flatten)]
    pub job: JobKey,
    /// Those that the job can be reverted to, newest first.
    pub versions: Vec<Version>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Version {
    pub version: u32,
    /// Of its submission.
    pub seq: Seq,
    pub time: Timestamp,
    /// Who submitted it. None once the log no longer has that event.
    #[serde(default)]
    pub actor: Option<String>,
    pub spec_hash: Hash,
    pub spec: std::sync::Arc<orch_core::spec::JobSpec>,
    /// The latest earlier version with the same spec.
    pub same_as: Option<u32>,
    /// How its rollout stands or ended, if it had one.
    pub rollout: Option<RolloutState>,
    /// Why that failed.
    pub message: Option<String>,
    /// Live attempts that were placed from it.
    pub instances: usize,
    /// From the version before it in this list.
    pub diff: Vec<Difference>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StartDrain {
    /// From now. What is left by then is evicted.
    pub deadline_ms: Millis,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DrainQuery {
    /// Name only this namespace's instances.
    pub namespace: Option<Name>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DrainStatus {
    pub name: Name,
    pub cordoned: bool,
    /// None unless it is draining.
    pub deadline: Option<Timestamp>,
    /// How many instances are still there.
    pub instances: usize,
    /// The first of them while it drains, blockers first.
    pub remaining: Vec<Leaver>,
}

/// An instance that is to leave its host, and what it waits for.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Leaver {
    pub namespace: Name,
    pub job: Name,
    pub group: Name,
    pub index: u32,
    /// What it waits for may never come.
    pub blocks: bool,
    pub reason: String,
}

impl DrainStatus {
    pub fn of(state: &State, host: &Host, namespace: Option<&Name>) -> Self {
        let shown = state.attempts_on(host).filter(|attempt| {
            host.drain.is_some() && namespace.is_none_or(|only| *only == attempt.job.namespace)
        });
        DrainStatus {
            name: host.name.clone(),
            cordoned: host.cordoned,
            deadline: host.drain.map(|drain| drain.deadline),
            instances: host.live_attempts(),
            remaining: Leaver::first_of(state, shown.map(AsRef::as_ref)),
        }
    }
}

impl Leaver {
    pub fn first_of<'a>(state: &State, attempts: impl Iterator<Item = &'a Attempt>) -> Vec<Self> {
        let leavers = attempts.filter_map(|attempt| {
            let (blocks, reason) = awaited(state, state.job(&attempt.job)?, attempt);
            let JobKey { namespace, name: job } = attempt.job.clone();
            let (group, index) = (attempt.group.clone(), attempt.index);
            Some(Leaver { namespace, job, group, index, blocks, reason })
        });
        let mut leavers: Vec<_> = leavers.collect();
        leavers.sort_by_key(|leaver| !leaver.blocks);
        leavers.truncate(MAX_LISTED_LEAVERS);
        leavers
    }
}

fn awaited(state: &State, job: &Job, attempt: &Attempt) -> (bool, String) {
    let latest = state.attempts_of_instance(job, &attempt.group, attempt.index).last();
    let replacement = latest.filter(|latest| latest.id != attempt.id);
    match (job.spec().kind, replacement, job.blocked.get(&attempt.group)) {
        _ if attempt.eviction.is_some() => (false, "it is stopping".into()),
        (JobKind::Batch, ..) => (true, "batch work may run until the deadline".into()),
        (JobKind::System, ..) => (false, "a system job leaves last".into()),
        (_, Some(new), _) if new.is_healthy() => {
            (false, format!("its replacement on {} has yet to stay healthy", new.host))
        }
        (_, Some(new), _) => {
            let said = new.status.message.as_ref().map(|said| format!(": {said}"));
            let said = said.unwrap_or_default();
            (true, format!("its replacement on {} is not healthy{said}", new.host))
        }
        (.., Some(why)) => (true, format!("its replacement has no place: {why}")),
        _ if matches!(attempt.moving, None | Some(MoveStage::Requested)) => {
            (false, "it waits its turn".into())
        }
        _ => (false, "its replacement is being placed".into()),
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RebalanceQuery {
    /// Only this namespace's services.
    pub namespace: Option<Name>,
    /// Only this one, of `namespace` or else of the default.
    pub job: Option<Name>,
    /// At most [`MAX_MOVES`]. With 0, nothing is tried.
    #[schemars(range(max = MAX_MOVES))]
    pub limit: usize,
}

impl Default for RebalanceQuery {
    fn default() -> Self {
        RebalanceQuery { namespace: None, job: None, limit: MAX_MOVES }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RebalancePlan {
    pub moves: Vec<PlannedMove>,
    /// False if a limit ended the search.
    pub complete: bool,
    /// The first of the instances that are moving already. Their jobs are left alone.
    pub under_way: Vec<Leaver>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PlannedMove {
    pub namespace: Name,
    pub job: Name,
    pub group: Name,
    pub index: u32,
    pub attempt: AttemptId,
    pub from: Name,
    pub to: Name,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MoveAttempts {
    pub attempts: Vec<AttemptId>,
}
