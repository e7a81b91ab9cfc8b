//! An attempt as an allocation.

use std::collections::{BTreeMap, BTreeSet};

use orch_api::AttemptSummary;
use orch_core::{
    AttemptId, EvictionReason, Fact, InstanceState, JobKey, Name, Refusal, Seq, State, Timestamp,
    model::uuid,
    spec::{GroupSpec, Port},
    state::{Attempt, Job, JobVersion},
};
use serde_json::{Value, json};

use super::{Derived, Viewer, date, deployment, index, job, nanos, node, task};
use crate::{
    http::nomad::{call::not_found, form::from_spec},
    store::{self, ended_attempts},
};

/// Of a job's attempts that have been replaced, so many of the latest are listed.
const MAX_REPLACED: usize = 200;

pub(crate) struct Allocation<'a> {
    pub job: &'a Job,
    pub own: AttemptSummary,
    /// None once it has been replaced, and has left the state.
    pub attempt: Option<&'a Attempt>,
    /// The attempts of its instance just before and after it, where they are known.
    neighbours: [Option<AttemptId>; 2],
}

impl<'a> Allocation<'a> {
    pub(crate) fn of(job: &'a Job, attempt: &'a Attempt) -> Self {
        let own = AttemptSummary::of(job, attempt, &attempt.status);
        Allocation { job, own, attempt: Some(attempt), neighbours: [None; 2] }
    }

    /// Oldest first. It reads the disk, if any may have been replaced.
    pub(crate) fn all_of(viewer: &Viewer, state: &'a State, job: &'a Job) -> Vec<Self> {
        let attempts = || state.attempts_of_job(job);
        let mut all = Vec::from_iter(attempts().map(|it| Allocation::of(job, it)));
        if job.current().number > 1
            || !job.life.bookmarks.all().is_empty()
            || attempts().any(|it| it.failures > 0 || !it.bookmarks.all().is_empty())
        {
            all.extend(Allocation::replaced(viewer, state, job).take(MAX_REPLACED));
        }
        all.retain(|it| it.own.state != InstanceState::Returned);
        all.sort_by_key(|it| it.own.seq);
        let mut latest = BTreeMap::new();
        for at in 0..all.len() {
            if let Some(before) = latest.insert((all[at].own.group.clone(), all[at].own.index), at)
            {
                all[at].neighbours[0] = Some(all[before].own.attempt);
                all[before].neighbours[1] = Some(all[at].own.attempt);
            }
        }
        all
    }

    /// The latest first. What cannot be read is left out.
    fn replaced(viewer: &Viewer, state: &'a State, job: &'a Job) -> impl Iterator<Item = Self> {
        let rows = ended_attempts::rows(&viewer.node.store, &job.key).map_while(Result::ok);
        let rows = rows.filter(|row| row.seq < state.next_seq());
        let mut seen = BTreeSet::new();
        let ended = rows.flat_map(|row| row.attempts.into_iter().rev());
        let gone = ended.filter(move |it| {
            it.seq > job.id && state.attempt(it.attempt).is_none() && seen.insert(it.attempt)
        });
        gone.map(move |own| Allocation { job, own, attempt: None, neighbours: [None; 2] })
    }

    pub(crate) fn find(viewer: &Viewer, state: &'a State, id: &str) -> Result<Self, Refusal> {
        let id = AttemptId::from_uuid(id).or_else(|| id.parse().ok());
        let found = id.and_then(|id| {
            let key = state.attempt(id).map(|it| it.job.clone());
            let key = key.or_else(|| job_placed_at(viewer, state, id.seq))?;
            let job = state.job(&key).filter(|_| viewer.reaches(&key))?;
            let is_it = |it: &Allocation| it.own.attempt == id;
            let Some(attempt) = state.attempt(id) else {
                let listed = Allocation::all_of(viewer, state, job).into_iter();
                return listed.chain(Allocation::replaced(viewer, state, job)).find(is_it);
            };
            let mut own = state.attempts_of_instance(job, &attempt.group, attempt.index);
            let next = own.find(|it| it.seq > attempt.seq).map(|it| it.id);
            Some(Allocation { neighbours: [None, next], ..Allocation::of(job, attempt) })
        });
        found.ok_or_else(|| not_found("alloc"))
    }

    /// Those of the viewer's list whose IDs start like this.
    pub(crate) fn starting_with(viewer: &'a Viewer, state: &'a State, prefix: &str) -> Vec<Self> {
        // Eight characters name an event, and so a job.
        let key = uuid::seq_of_start(prefix, state.next_seq())
            .and_then(|seq| job_placed_at(viewer, state, seq));
        let jobs = match key.and_then(|key| state.job(&key)) {
            Some(job) => Vec::from_iter(viewer.lists(&job.key).then_some(&**job)),
            None => viewer.jobs(state).collect(),
        };
        let all = jobs.into_iter().flat_map(|job| Allocation::all_of(viewer, state, job));
        all.filter(|it| it.id().starts_with(prefix)).collect()
    }

    pub(crate) fn id(&self) -> String {
        self.own.attempt.uuid()
    }

    pub(crate) fn name(&self) -> String {
        let index = if self.version().spec.is_per_host() { 0 } else { self.own.index };
        format!("{}.{}[{index}]", self.job.key.name, self.own.group)
    }

    /// The current one stands in for a version that is no longer kept.
    pub(crate) fn version(&self) -> &'a JobVersion {
        self.job.version(self.own.version).unwrap_or(self.job.current())
    }

    pub(crate) fn group(&self) -> Option<&'a GroupSpec> {
        self.version().spec.groups.get(&self.own.group)
    }

    pub(crate) fn status(&self) -> &'static str {
        use InstanceState::*;
        match self.own.state {
            Starting if self.own.tasks.iter().any(|it| it.state == Running) => "running",
            Pending | Starting => "pending",
            Running => "running",
            Succeeded | Stopped | Returned => "complete",
            Failed => "failed",
            Lost => "lost",
        }
    }

    fn desire(&self) -> (&'static str, String) {
        use EvictionReason::*;
        let is_replaced = self.attempt.is_none_or(|it| it.superseded || it.discarded);
        match self.attempt.and_then(|it| it.eviction) {
            Some(reason @ (Preempted | Reclaimed)) => ("evict", format!("alloc was {reason}")),
            Some(JobEnding) => ("stop", "alloc not needed as its job is stopped".into()),
            Some(reason) => ("stop", format!("alloc not needed: {reason}").replace('_', " ")),
            None if self.own.state == InstanceState::Lost => ("stop", "alloc is lost".into()),
            None if is_replaced && self.own.state.has_ended() => {
                ("stop", "alloc was replaced".into())
            }
            None => ("run", String::new()),
        }
    }

    /// Of one that has left the state, its tasks' times are all that is known.
    pub(super) fn times(&self) -> (Timestamp, Timestamp) {
        let tasks = self.own.tasks.iter();
        let known = tasks.flat_map(|it| [it.started_at, it.ended_at]).flatten();
        let (first, last) = (known.clone().min(), known.max());
        let otherwise = self.version().time;
        self.attempt.map_or((first.unwrap_or(otherwise), last.unwrap_or(otherwise)), |it| {
            (it.placed_time, it.updated_time)
        })
    }

    /// Nomad moves an allocation to each new version that runs the same.
    pub(crate) fn shown_version(&self) -> &'a JobVersion {
        let goes_on = self.attempt.is_some_and(|it| it.is_staying() && !self.job.is_outdated(it));
        if goes_on { self.job.current() } else { self.version() }
    }

    pub(crate) fn stub(&self, viewer: &Viewer, state: &State) -> Value {
        let (Allocation { job, own, attempt, .. }, version) = (self, self.shown_version());
        let ((created, modified), (desired, why)) = (self.times(), self.desire());
        let modified_index = index(attempt.map_or(own.seq, |it| it.updated_seq));
        let is_deployed = deployment::is_expected(&version.spec);
        let is_proven = attempt.is_some_and(|it| {
            let has_left = it.eviction.is_some() && it.status.state == InstanceState::Stopped;
            has_left || deployment::is_proven(job, it, viewer.now(state))
        });
        let health = match own.state {
            InstanceState::Failed => Some(false),
            _ => is_proven.then_some(true),
        };
        let is_canary = attempt.is_some_and(|it| deployment::is_canary(job, it));
        let is_moving = attempt.is_some_and(|it| {
            it.moving.map(|it| it.reason()).or(it.eviction) == Some(EvictionReason::Drained)
        });
        let [previous, next] =
            self.neighbours.map(|it| it.map(AttemptId::uuid).unwrap_or_default());
        let number = if job.version(own.version).is_some() { version.number } else { own.version };
        json!({
            "ID": self.id(),
            "EvalID": Derived::Evaluation.id(version.seq),
            "Name": self.name(),
            "Namespace": job.key.namespace,
            "NodeID": node::id(&own.host),
            "NodeName": own.host,
            "JobID": job.key.name,
            "JobType": from_spec::kind(&version.spec),
            "JobVersion": number - 1,
            "TaskGroup": own.group,
            "DesiredStatus": desired,
            "DesiredDescription": why,
            "DesiredTransition": {"Migrate": is_moving.then_some(true)},
            "ClientStatus": self.status(),
            "ClientDescription": self.description(),
            "TaskStates": task::states(self),
            "DeploymentID": if is_deployed { Derived::Deployment.id(version.seq) } else { "".into() },
            "DeploymentStatus": is_deployed.then(|| json!({
                "Healthy": health,
                "Canary": is_canary,
                "Timestamp": date(attempt.filter(|_| is_proven).map(|it| it.health_time)),
                "ModifyIndex": modified_index,
            })),
            "FollowupEvalID": "",
            "PreviousAllocation": previous,
            "NextAllocation": next,
            "RescheduleTracker": null,
            "PreemptedAllocations": null,
            "PreemptedByAllocation": "",
            "CreateIndex": index(own.seq),
            "ModifyIndex": modified_index,
            "CreateTime": nanos(created),
            "ModifyTime": nanos(modified),
        })
    }

    fn description(&self) -> &str {
        self.own.message.as_deref().unwrap_or(match self.status() {
            "pending" => "No tasks have started",
            "running" => "Tasks are running",
            "complete" => "All tasks have completed",
            "failed" => "Failed tasks",
            _ => "Its node is down",
        })
    }

    pub(crate) fn without_job(&self, viewer: &Viewer, state: &State) -> Value {
        let mut shown = self.stub(viewer, state);
        let tasks = self.group().into_iter().flat_map(|group| &group.tasks);
        let tasks = tasks.map(|(name, it)| (name.as_str(), from_spec::resources(it.resources)));
        let total = self.group().map(GroupSpec::resources).unwrap_or_default();
        let more = json!({
            "Resources": from_spec::resources(total),
            "TaskResources": Value::from_iter(tasks),
            "AllocatedResources": self.resources(state),
            "Metrics": {},
            "AllocModifyIndex": shown["ModifyIndex"],
        });
        job::extend(&mut shown, more);
        shown
    }

    pub(crate) fn whole(&self, viewer: &Viewer, state: &State) -> Value {
        let mut shown = self.without_job(viewer, state);
        shown["Job"] = job::whole(viewer, state, self.job, self.shown_version());
        shown
    }

    pub(crate) fn resources(&self, state: &State) -> Value {
        let Some(group) = self.group() else { return json!({"Tasks": {}, "Shared": {}}) };
        let tasks = group.tasks.iter().map(|(name, task)| {
            let own = from_spec::resources(task.resources);
            let (cpu, memory) = (&own["CPU"], &own["MemoryMB"]);
            (name.as_str(), json!({"Cpu": {"CpuShares": cpu}, "Memory": {"MemoryMB": memory}}))
        });
        let address = state.host(&self.own.host).map(|host| node::address(host));
        let port = |(label, number): (&Name, &u16)| {
            let to = group.network_of_port(label).port_maps.get(label).copied().unwrap_or(0);
            json!({"Label": label, "Value": number, "To": to, "HostIP": address})
        };
        let ports = || self.attempt.into_iter().flat_map(|it| &it.ports);
        let those = |is_dynamic: bool| {
            let is = |label: &Name| (group.ports.get(label) == Some(&Port::Dynamic)) == is_dynamic;
            Vec::from_iter(ports().filter(|(label, _)| is(label)).map(port))
        };
        let network =
            json!([{"IP": address, "DynamicPorts": those(true), "ReservedPorts": those(false)}]);
        json!({
            "Tasks": Value::from_iter(tasks),
            "Shared": {
                "DiskMB": group.resources().disk_bytes >> 20,
                "Networks": ports().next().map(|_| network),
                "Ports": Vec::from_iter(ports().map(port)),
            },
        })
    }
}

fn job_placed_at(viewer: &Viewer, state: &State, seq: Seq) -> Option<JobKey> {
    let logged = (seq < state.next_seq()).then(|| store::fact_at(&viewer.node.store, seq))?;
    match logged? {
        Fact::JobScheduled(placed) => Some(placed.job),
        _ => None,
    }
}
