//! An event about a job as an evaluation: whether the scheduler has come to rest over it, and what
//! it could not place.

use std::collections::BTreeMap;

use orch_api::Waiting;
use orch_core::{
    Fact, JobKey, JobPhase, Millis, Refusal, Seq, State,
    spec::JobSpec,
    state::{Eligibility, Job, JobVersion},
};
use serde_json::{Value, json};

use super::{
    Derived, Viewer,
    allocation::Allocation,
    deployment::{self, Deployment},
    index, job, nanos,
};
use crate::{
    http::{
        native::why,
        nomad::{call::not_found, form::from_spec},
    },
    store,
};

/// After this, an evaluation is complete even if the scheduler is still at work on its job.
const LONGEST_PENDING: Millis = Millis::seconds(30);
const REGISTER: &str = "job-register";
const DEREGISTER: &str = "job-deregister";
const PROMOTION: &str = "deployment-watcher";

pub(crate) struct Evaluation<'a> {
    kind: Derived,
    seq: Seq,
    key: JobKey,
    /// None once it is purged.
    job: Option<&'a Job>,
    trigger: &'static str,
}

/// The job that an event is about, if the viewer reaches it, and Nomad's word for the event.
pub(super) fn job_of_event(
    viewer: &Viewer,
    state: &State,
    seq: Seq,
) -> Option<(JobKey, &'static str)> {
    let logged = (seq < state.next_seq()).then(|| store::fact_at(&viewer.node.store, seq))?;
    let (key, trigger) = match logged {
        Some(fact) => {
            let trigger = match fact {
                Fact::JobSubmitted(_) => REGISTER,
                Fact::JobRolloutChanged(_) => PROMOTION,
                Fact::JobPartRestarted(_) => "alloc-stop",
                Fact::JobRunRequested(_) => "periodic-job",
                _ => DEREGISTER,
            };
            (fact.job()?.clone(), trigger)
        }
        // The state can outlast the log.
        None => {
            let job = state.jobs().find(|job| job.versions.iter().any(|it| it.seq == seq))?;
            (job.key.clone(), REGISTER)
        }
    };
    viewer.reaches(&key).then_some((key, trigger))
}

impl<'a> Evaluation<'a> {
    /// The latest first.
    pub(crate) fn all_of(job: &'a Job) -> Vec<Self> {
        let of = |kind, seq, trigger| Evaluation {
            kind,
            seq,
            key: job.key.clone(),
            job: Some(job),
            trigger,
        };
        let stop = job.life.bookmarks.all().last().filter(|_| job::is_stopped(job));
        let blocked = (!job.blocked.is_empty()).then_some(job.current().seq);
        let versions = job.versions.iter().rev().filter(|it| !it.spec.is_template());
        (stop.map(|seq| of(Derived::Evaluation, *seq, DEREGISTER)).into_iter())
            .chain(blocked.map(|seq| of(Derived::Blocked, seq, REGISTER)))
            .chain(versions.map(|it| of(Derived::Evaluation, it.seq, REGISTER)))
            .collect()
    }

    pub(crate) fn find(viewer: &Viewer, state: &'a State, id: &str) -> Result<Self, Refusal> {
        let event = Derived::of(id).filter(|(kind, _)| *kind != Derived::Deployment);
        let found = event.and_then(|(kind, seq)| {
            let (key, trigger) = job_of_event(viewer, state, seq)?;
            let job = state.job(&key).map(AsRef::as_ref).filter(|job| job.id <= seq);
            Some(Evaluation { kind, seq, key, job, trigger })
        });
        found.ok_or_else(|| not_found("eval"))
    }

    pub(crate) fn id(&self) -> String {
        self.kind.id(self.seq)
    }

    fn version(&self) -> Option<&'a JobVersion> {
        self.job?.versions.iter().rfind(|it| it.seq <= self.seq)
    }

    /// Its job, while what the scheduler does for that is this evaluation's doing.
    fn at_work(&self) -> Option<&'a Job> {
        let is_latest = |job: &&Job| job.current().seq <= self.seq && self.trigger != DEREGISTER;
        let is_wanted = |job: &&Job| job.phase.is_active() || job.phase == JobPhase::Restarting;
        self.job.filter(is_latest).filter(is_wanted)
    }

    pub(crate) fn allocations(&self, viewer: &Viewer, state: &'a State) -> Vec<Allocation<'a>> {
        let job =
            self.job.filter(|_| self.kind == Derived::Evaluation && self.trigger != DEREGISTER);
        let mut all = job.map(|job| Allocation::all_of(viewer, state, job)).unwrap_or_default();
        let version = self.version().map(|it| it.number);
        all.retain(|it| it.own.seq > self.seq && Some(it.own.version) == version);
        all
    }

    pub(crate) fn shown(&self, viewer: &Viewer, state: &State) -> Value {
        let (version, at_work) = (self.version(), self.at_work());
        let spec = version.map(|it| &*it.spec);
        let time = match self.job.filter(|_| self.trigger == DEREGISTER) {
            Some(job) => job.phase_time,
            None => version.map_or(state.time(), |it| it.time),
        };
        let is_fresh = viewer.now(state).since(time) < LONGEST_PENDING;
        let looks = |job: &&Job| is_fresh || !job.blocked.is_empty();
        let waits = at_work.filter(looks).map(|job| waits(viewer, state, job)).unwrap_or_default();
        let (blocked, unsettled): (Vec<_>, Vec<_>) = waits
            .into_iter()
            .partition(|wait| at_work.is_some_and(|job| job.blocked.contains_key(&wait.group)));
        let is_busy = |job: &Job| {
            !(job.offers.is_empty() && unsettled.is_empty()) || job.phase == JobPhase::Restarting
        };
        let status = match self.kind {
            Derived::Blocked if !blocked.is_empty() => "blocked",
            _ if is_fresh && at_work.is_some_and(is_busy) => "pending",
            _ => "complete",
        };
        let deployment = self.job.zip(version).map(|(job, version)| Deployment { job, version });
        let deployment = deployment.filter(|it| {
            deployment::is_expected(&it.version.spec)
                && match self.kind {
                    Derived::Evaluation => [REGISTER, PROMOTION].contains(&self.trigger),
                    _ => it.status(viewer, state).0 == deployment::RUNNING,
                }
        });
        let has_blocked = !blocked.is_empty() && self.kind != Derived::Blocked;
        let blocked_id = version.filter(|_| has_blocked).map(|it| Derived::Blocked.id(it.seq));
        let queued = blocked.iter().map(|it| (it.group.as_str(), it.instances));
        json!({
            "ID": self.id(),
            "Namespace": self.key.namespace,
            "JobID": self.key.name,
            "Type": spec.map_or("service", from_spec::kind),
            "Priority": spec.map_or(50, |it| it.scheduling.priority),
            "TriggeredBy": if self.kind == Derived::Blocked { "queued-allocs" } else { self.trigger },
            "JobModifyIndex": index(version.map_or(self.seq, |it| it.seq)),
            "NodeID": "",
            "DeploymentID": deployment.map(Deployment::id).unwrap_or_default(),
            "Status": status,
            "StatusDescription": blocked.first().map_or("", |it| it.reason.as_str()),
            "NextEval": "",
            "PreviousEval": "",
            "BlockedEval": blocked_id.unwrap_or_default(),
            "FailedTGAllocs": spec.map(|spec| failures(state, spec, &blocked)),
            "QueuedAllocations": Value::from_iter(queued),
            "CreateIndex": index(self.seq),
            "ModifyIndex": index(self.seq),
            "CreateTime": nanos(time),
            "ModifyTime": nanos(time),
        })
    }
}

/// With the reasons that `orch why` gives. The past has only those that were logged.
fn waits(viewer: &Viewer, state: &State, job: &Job) -> Vec<Waiting> {
    let mut waits = Vec::new();
    if !viewer.is_replaying {
        for wait in viewer.node.views.explainer(state, None, |it| it.waits(&job.key)) {
            let logged = job.blocked.get(&wait.group).map_or("", String::as_str);
            waits.push(why::waiting(wait, logged));
        }
    }
    for (group, reason) in &job.blocked {
        if waits.iter().all(|it| it.group != *group) {
            let (group, reason, needs) = (group.clone(), reason.clone(), Default::default());
            waits.push(Waiting { group, instances: 1, needs, reason, fits_nowhere: false });
        }
    }
    waits
}

/// Null for none. The `nomad` command prints no free text but a constraint's, so the reason
/// stands there.
pub(crate) fn failures(state: &State, spec: &JobSpec, waits: &[Waiting]) -> Value {
    let failures = waits.iter().filter_map(|wait| {
        let group = spec.groups.get(&wait.group)?;
        let hosts = || state.listed_hosts().filter(|it| it.state == orch_core::HostState::Ready);
        let (rules, needs) = (Eligibility::new(&group.rules), group.resources().amounts());
        let (mut filtered, mut exhausted) = (0, BTreeMap::<&str, usize>::new());
        for host in hosts() {
            let free = host.free().resources.amounts();
            if rules.unmet(host).is_some() {
                filtered += 1;
            } else if let Some(at) = (0..needs.len()).find(|at| needs[*at] > free[*at]) {
                *exhausted.entry(["cpu", "memory", "disk"][at]).or_default() += 1;
            }
        }
        let metrics = json!({
            "NodesEvaluated": hosts().count(),
            "NodesFiltered": filtered,
            "NodesExhausted": exhausted.values().sum::<usize>(),
            "DimensionExhausted": exhausted,
            "ConstraintFiltered": {&wait.reason: hosts().count()},
            "CoalescedFailures": wait.instances.saturating_sub(1),
        });
        Some((wait.group.as_str(), metrics))
    });
    if waits.is_empty() { Value::Null } else { failures.collect() }
}
