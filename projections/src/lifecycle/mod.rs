//! Carries jobs from submission to their end: evicts what should not run, puts what should into the
//! demand, and moves each job through its phases.
//!
//! A change to a job reviews all its instances. A change to an attempt reviews that instance alone.

mod instance;
mod phase;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub(crate) use instance::failures_so_far;
use orch_core::{
    Actor, Fact, JobKey, Name, Seq, State, Timestamp,
    spec::{GroupSpec, JobKind},
    state::{Attempt, Job},
};

use crate::{
    demand::{Demand, Wanted},
    draft::Draft,
    rules::Filter,
    timers::Timers,
};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct InstanceKey {
    job: JobKey,
    group: Name,
    index: u32,
}

impl InstanceKey {
    fn new(job: &JobKey, group: &Name, index: u32) -> Self {
        InstanceKey { job: job.clone(), group: group.clone(), index }
    }
}

#[derive(Default)]
pub(crate) struct Lifecycle {
    dirty_jobs: BTreeSet<JobKey>,
    dirty_hosts: BTreeSet<Name>,
    dirty_instances: BTreeSet<InstanceKey>,
    /// With the last event that may have changed the phase.
    dirty_phases: BTreeMap<JobKey, Option<Seq>>,
    /// Instances that wait out a back-off before they are placed again.
    replacements: Timers<InstanceKey>,
    system_jobs: BTreeSet<JobKey>,
    /// By ordinal, which is the index of a system job's instance there.
    host_names: BTreeMap<u32, Name>,
}

impl Lifecycle {
    pub(crate) fn new(state: &State) -> Self {
        Lifecycle {
            dirty_jobs: state.jobs().map(|job| job.key.clone()).collect(),
            dirty_hosts: state.hosts().map(|host| host.name.clone()).collect(),
            ..Lifecycle::default()
        }
    }

    pub(crate) fn notice(&mut self, state: &State, fact: &Fact) {
        match fact {
            Fact::HostJoined(_)
            | Fact::HostLost(_)
            | Fact::HostCordoned(_)
            | Fact::HostMarked(_) => self.dirty_hosts.extend(fact.host().cloned()),
            Fact::JobPhaseChanged(changed) if changed.phase.is_active() && !changed.afresh => {}
            Fact::JobSubmitted(_)
            | Fact::JobPhaseChanged(_)
            | Fact::JobStopRequested(_)
            | Fact::JobStopped(_) => {
                self.dirty_jobs.extend(fact.job().cloned());
            }
            Fact::JobStateUpdated(updated) => {
                let seq = state.attempt(updated.attempt).map(|attempt| attempt.updated_seq);
                self.dirty_instances.insert(InstanceKey::new(
                    &updated.job,
                    &updated.group,
                    updated.index,
                ));
                self.dirty_phases.insert(updated.job.clone(), seq);
            }
            Fact::JobOfferClosed(_) | Fact::JobBlocked(_) => {
                if let Some(job) = fact.job() {
                    self.dirty_phases.entry(job.clone()).or_default();
                }
            }
            _ => {}
        }
    }

    pub(crate) fn next_wake(&self) -> Option<Timestamp> {
        self.replacements.next()
    }

    /// Phases come last, because they are judged on the demand.
    pub(crate) fn step(&mut self, draft: &mut Draft, demand: &mut Demand) -> bool {
        if let Some(host) = self.dirty_hosts.pop_first() {
            self.review_host(draft.state(), &host);
        } else if let Some(job) = self.dirty_jobs.pop_first() {
            self.review_job(draft, demand, job);
        } else if let Some(key) =
            self.dirty_instances.pop_first().or_else(|| self.replacements.pop_due(draft.now()))
        {
            self.review_instance(draft, demand, key);
        } else if let Some((key, cause)) = self.dirty_phases.pop_first() {
            phase::review(draft, &key, demand.of(&key).is_some(), cause);
        } else {
            return false;
        }
        true
    }

    fn review_host(&mut self, state: &State, name: &Name) {
        let Some(host) = state.host(name) else { return };
        self.host_names.insert(host.ordinal, name.clone());
        for job in self.system_jobs.iter().filter_map(|key| state.job(key)) {
            let groups = job.spec().groups.keys();
            self.dirty_instances
                .extend(groups.map(|group| InstanceKey::new(&job.key, group, host.ordinal)));
        }
    }

    fn review_job(&mut self, draft: &mut Draft, demand: &mut Demand, key: JobKey) {
        self.system_jobs.remove(&key);
        let Some(job) = draft.state().job(&key).cloned() else {
            return demand.replace(&key, Wanted::new());
        };
        if job.spec().kind == JobKind::System && job.phase.is_active() {
            self.system_jobs.insert(key.clone());
        }
        let mut wanted = all_instances(draft.state(), &job);
        let attempts: Vec<_> = draft.state().attempts_of_job(&job).cloned().collect();
        for attempt in &attempts {
            if draft.is_full() {
                self.dirty_jobs.insert(key);
                return;
            }
            evict_if_unwanted(draft, &job, attempt);
            if let Some(indexes) = wanted.get_mut(&attempt.group)
                && !attempt.superseded
                && !self.is_due(draft.now(), &job, attempt)
            {
                indexes.remove(attempt.index..attempt.index + 1);
            }
        }
        demand.replace(&key, wanted);
        self.dirty_phases.entry(key).or_default();
    }

    fn review_instance(&mut self, draft: &mut Draft, demand: &mut Demand, key: InstanceKey) {
        let Some(job) = draft.state().job(&key.job).cloned() else { return };
        let latest =
            draft.state().attempts_of_instance(&job, &key.group, key.index).last().cloned();
        if let Some(attempt) = &latest {
            evict_if_unwanted(draft, &job, attempt);
        }
        let exists = job.phase.is_active()
            && job.spec().groups.get(&key.group).is_some_and(|group| match job.spec().kind {
                JobKind::System => {
                    let host =
                        self.host_names.get(&key.index).and_then(|name| draft.state().host(name));
                    host.is_some_and(|host| Filter::new(&group.rules).admits(host).is_ok())
                }
                _ => key.index < group.count,
            });
        if exists && latest.is_none_or(|attempt| self.is_due(draft.now(), &job, &attempt)) {
            demand.add(&key.job, &key.group, key.index);
        } else {
            demand.remove(&key.job, &key.group, key.index);
        }
    }

    /// Whether the instance needs a new attempt now. If it will later, this sets a timer.
    fn is_due(&mut self, now: Timestamp, job: &Job, latest: &Attempt) -> bool {
        let Some(due) = instance::replacement_time(job, latest) else { return false };
        if due > now {
            self.replacements.set(InstanceKey::new(&latest.job, &latest.group, latest.index), due);
        }
        due <= now
    }
}

fn evict_if_unwanted(draft: &mut Draft, job: &Job, attempt: &Arc<Attempt>) {
    if let Some((reason, cause)) = instance::eviction(job, attempt) {
        draft.emit(&Actor::LIFECYCLE, Some(cause), attempt.evicted(reason));
    }
}

fn all_instances(state: &State, job: &Job) -> Wanted {
    let groups =
        job.spec().groups.iter().filter(|(_, group)| job.phase.is_active() && group.count > 0);
    let indexes = |group: &GroupSpec| match job.spec().kind {
        JobKind::System => {
            let filter = Filter::new(&group.rules);
            let hosts = state.hosts().filter(|host| filter.admits(host).is_ok());
            hosts.map(|host| host.ordinal..host.ordinal + 1).collect()
        }
        _ => std::iter::once(0..group.count).collect(),
    };
    groups.map(|(name, group)| (name.clone(), indexes(group))).collect()
}
