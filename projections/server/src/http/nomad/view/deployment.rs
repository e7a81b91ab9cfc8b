//! A version of a service or of a system job as a deployment.

use orch_core::{
    InstanceState, JobPhase, Millis, Name, Refusal, RolloutState, State, Timestamp,
    spec::{JobKind, JobSpec, UpdateStrategy},
    state::{Attempt, Job, JobVersion},
};
use serde_json::{Value, json};

use super::{
    Derived, Viewer,
    allocation::Allocation,
    date,
    evaluation::job_of_event,
    index, nanos,
    startup::{self, Startup},
};
use crate::http::nomad::{call::not_found, form::from_spec};

pub(crate) const RUNNING: &str = "running";
const SUCCESSFUL: &str = "successful";
const FAILED: &str = "failed";
const CANCELLED: &str = "cancelled";

pub(crate) fn is_expected(spec: &JobSpec) -> bool {
    let mut groups = spec.groups.values();
    spec.kind != JobKind::Batch && groups.any(|it| it.count > 0 && it.life.update.max_parallel > 0)
}

/// It has been healthy for as long as its group asks.
pub(super) fn is_proven(job: &Job, attempt: &Attempt, now: Timestamp) -> bool {
    let group = job.spec().groups.get(&attempt.group);
    let least = group.map(|it| it.life.update.min_healthy_ms).unwrap_or_default();
    attempt.is_healthy() && now.since(attempt.health_time) >= least
}

pub(super) fn is_canary(job: &Job, attempt: &Attempt) -> bool {
    let is_tried = job
        .rollout()
        .is_some_and(|it| it.state.is_unpromoted() && it.canaries.contains_key(&attempt.group));
    is_tried && attempt.is_staying() && !job.is_outdated(attempt)
}

pub(super) fn wanted(state: &State, job: &Job, version: &JobVersion, group: &Name) -> u32 {
    if !version.spec.is_per_host() {
        return version.spec.groups.get(group).map_or(0, |it| it.count);
    }
    let attempts = state.attempts_of_group_from(job, group, 0);
    let placed = attempts.filter(|it| {
        !it.superseded
            && it.status.state != InstanceState::Lost
            && (it.eviction.is_none() || !job.phase.is_active())
    });
    placed.count() as u32
}

pub(super) fn progress_deadline(update: &UpdateStrategy) -> Millis {
    Some(update.progress_deadline_ms).filter(|it| it.0 > 0).unwrap_or(update.healthy_deadline_ms)
}

pub(crate) fn is_stable(viewer: &Viewer, state: &State, job: &Job, version: &JobVersion) -> bool {
    is_expected(&version.spec) && Deployment { job, version }.status(viewer, state).0 == SUCCESSFUL
}

#[derive(Clone, Copy)]
pub(crate) struct Deployment<'a> {
    pub job: &'a Job,
    pub version: &'a JobVersion,
}

impl<'a> Deployment<'a> {
    /// The latest first.
    pub(crate) fn all_of(job: &'a Job) -> impl Iterator<Item = Self> {
        let versions = job.versions.iter().rev().filter(|it| is_expected(&it.spec));
        versions.map(move |version| Deployment { job, version })
    }

    pub(crate) fn find(viewer: &Viewer, state: &'a State, id: &str) -> Result<Self, Refusal> {
        let found = Derived::of(id).and_then(|(_, seq)| {
            let job = state.job(&job_of_event(viewer, state, seq)?.0)?;
            Deployment::all_of(job).find(|it| it.id() == id)
        });
        found.ok_or_else(|| not_found("deployment"))
    }

    pub(crate) fn id(self) -> String {
        Derived::Deployment.id(self.version.seq)
    }

    fn next(self) -> Option<&'a JobVersion> {
        self.job.versions.iter().find(|it| it.number > self.version.number)
    }

    pub(crate) fn status(self, viewer: &Viewer, state: &State) -> (&'static str, String) {
        let (Deployment { job, version }, next) = (self, self.next());
        let of_next = next.and_then(|it| it.rollout.as_ref());
        let is_over = !job.phase.is_active() && job.phase != JobPhase::Restarting;
        let successful = (SUCCESSFUL, "Deployment completed successfully".to_owned());
        let unfinished = |running: &str| match next {
            Some(_) => (CANCELLED, "Cancelled due to newer version of job".to_owned()),
            None if job.phase == JobPhase::Failed => (FAILED, "Failed with its job".into()),
            None if is_over => (CANCELLED, "Cancelled because job is stopped".into()),
            None => (RUNNING, format!("Deployment is running{running}")),
        };
        let Some(rollout) = &version.rollout else {
            let ended = next.map(|it| it.time).or(is_over.then_some(job.phase_time));
            return match startup::of(
                viewer,
                (state, job),
                version,
                ended.unwrap_or(viewer.now(state)),
            ) {
                Startup::Healthy => successful,
                Startup::Late => (FAILED, "Failed due to progress deadline".into()),
                Startup::UnderWay => unfinished(""),
            };
        };
        let promotes_itself = version.spec.groups.values().any(|it| it.life.update.auto_promote);
        match rollout.state {
            RolloutState::Succeeded => successful,
            RolloutState::Failed => {
                let mut why =
                    format!("Failed: {}", rollout.message.as_deref().unwrap_or("unhealthy"));
                let is_undone = of_next.is_some_and(|it| it.reverts == Some(version.number));
                let to = rollout.fallback.filter(|_| is_undone);
                why.extend(to.map(|it| format!(" - rolling back to job version {}", it - 1)));
                (FAILED, why)
            }
            RolloutState::Cancelled if next.is_none() => {
                (CANCELLED, "Cancelled because job is stopped".into())
            }
            RolloutState::Rolling | RolloutState::Cancelled => unfinished(""),
            _ if promotes_itself => unfinished(" pending automatic promotion"),
            _ => unfinished(" but requires manual promotion"),
        }
    }

    /// One more once it has ended, which it can do by the mere passing of time.
    fn modified(self, status: &str) -> (u64, Timestamp) {
        let Deployment { job, version } = self;
        let rollout = job.life.rollout.iter().map(|it| (it.seq, it.time));
        let own = [(version.seq, version.time), (job.phase_seq, job.phase_time)];
        let (seq, time) = own.into_iter().chain(rollout).max().unwrap_or_default();
        let (seq, time) =
            self.next().map_or((seq.max(job.changed_seq), time), |it| (it.seq, it.time));
        (index(seq) + u64::from(status != RUNNING), time)
    }

    pub(crate) fn allocations(self, viewer: &Viewer, state: &'a State) -> Vec<Allocation<'a>> {
        let mut all = Allocation::all_of(viewer, state, self.job);
        all.retain(|it| [it.own.version, it.shown_version().number].contains(&self.version.number));
        all
    }

    pub(crate) fn shown(self, viewer: &Viewer, state: &State) -> Value {
        let Deployment { job, version } = self;
        let ((status, description), now) = (self.status(viewer, state), viewer.now(state));
        let (allocations, (modified, changed)) =
            (self.allocations(viewer, state), self.modified(status));
        let groups = version.spec.groups.iter().map(|(name, group)| {
            let own = || allocations.iter().filter(|it| it.own.group == *name);
            let attempts = || own().filter_map(|it| it.attempt);
            let (update, wanted) = (group.life.update, wanted(state, job, version, name) as usize);
            let proven = attempts().filter(|it| is_proven(job, it, now));
            let progress = proven.clone().map(|it| it.health_time + update.min_healthy_ms).max();
            let due = progress.unwrap_or_default().max(version.time) + progress_deadline(&update);
            let canaries = version.rollout.as_ref().and_then(|it| it.canaries.get(name));
            let tried = attempts().filter(|it| is_canary(job, it)).map(|it| it.id.uuid());
            let is_promoted = matches!(
                version.rollout_state(),
                Some(RolloutState::Rolling | RolloutState::Succeeded)
            );
            let is_done = status == SUCCESSFUL;
            let failed = own().filter(|it| it.own.is_troubled()).count();
            let shown = json!({
                "AutoRevert": update.auto_revert,
                "AutoPromote": update.auto_promote,
                "ProgressDeadline": from_spec::nanos(update.progress_deadline_ms),
                "RequireProgressBy": date(Some(due)),
                "Promoted": canaries.is_some() && is_promoted,
                "PlacedCanaries": Vec::from_iter(tried),
                "DesiredCanaries": canaries.copied().unwrap_or(0),
                "DesiredTotal": wanted,
                "PlacedAllocs": if is_done { wanted } else { own().count() },
                "HealthyAllocs": if is_done { wanted } else { proven.count() },
                "UnhealthyAllocs": if is_done { 0 } else { failed },
            });
            (name.as_str(), shown)
        });
        json!({
            "ID": self.id(),
            "Namespace": job.key.namespace,
            "JobID": job.key.name,
            "JobVersion": version.number - 1,
            "JobModifyIndex": index(version.seq),
            "JobSpecModifyIndex": index(version.seq),
            "JobCreateIndex": index(job.id),
            "IsMultiregion": false,
            "TaskGroups": Value::from_iter(groups),
            "Status": status,
            "StatusDescription": description,
            "CreateIndex": index(version.seq),
            "ModifyIndex": modified,
            "CreateTime": nanos(version.time),
            "ModifyTime": nanos(changed),
        })
    }
}
