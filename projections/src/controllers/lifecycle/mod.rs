//! Carries jobs from submission to their end: applies their policies, evicts what should not run,
//! puts what should into the demand, and moves each job through its phases.
//!
//! A change to a job reviews all its instances. A change to an attempt reviews that instance alone.

pub(crate) mod dependencies;
mod instance;
mod order;
mod phase;
mod policies;
mod same_index;
pub(crate) mod transitions;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use instance::{describe_failure, failures_so_far, replacement_time};
use orch_core::{
    Actor, EvictionReason, Fact, JobKey, JobPhase, Name, Seq, State, Timestamp,
    state::{Attempt, Host, Job},
};
pub(crate) use order::{awaits_jobs, held_groups};

use self::{phase::Outlook, policies::Outcome};
use crate::{
    Controller, Observed, Projection, Start,
    controllers::rollouts,
    engine::{context::Context, timers::Timers},
    scheduler::{
        demand::{Demand, Wanted},
        filter::{Filter, may_return},
    },
};

/// A group and an index.
type Instance = (Name, u32);

/// What is remembered of a job that needs more than its demand.
#[derive(Default)]
struct Notes {
    /// Instances that wait out a back-off before they are placed again.
    backing_off: BTreeSet<Instance>,
    /// Groups that wait for others.
    held_groups: Vec<Name>,
    awaited_jobs: Vec<JobKey>,
}

#[derive(Default)]
pub(crate) struct Lifecycle {
    dirty_jobs: BTreeSet<JobKey>,
    dirty_hosts: BTreeSet<Name>,
    dirty_instances: BTreeSet<(JobKey, Instance)>,
    /// With the last event that may have changed the phase.
    dirty_phases: BTreeMap<JobKey, Option<Seq>>,
    instance_timers: Timers<(JobKey, Instance)>,
    policy_timers: Timers<JobKey>,
    notes: BTreeMap<JobKey, Notes>,
    /// The jobs that wait for each job.
    dependents: BTreeMap<JobKey, BTreeSet<JobKey>>,
    system_jobs: BTreeSet<JobKey>,
    /// By ordinal, which is the index of a system job's instance there.
    host_names: BTreeMap<u32, Name>,
}

impl Projection for Lifecycle {
    fn rebuild(&Start { state, .. }: &Start) -> Self {
        Lifecycle {
            dirty_jobs: state.jobs().map(|job| job.key.clone()).collect(),
            dirty_hosts: state.hosts().map(|host| host.name.clone()).collect(),
            ..Lifecycle::default()
        }
    }

    fn observe(&mut self, &Observed { state, seq, fact, .. }: &Observed) {
        use Fact::*;
        let Some(job) = fact.job() else {
            if matches!(fact, JobsForgotten(_)) {
                let gone = self.dependents.keys().filter(|key| !state.knows(key)).cloned();
                Vec::from_iter(gone).iter().for_each(|key| self.mark_followers(state, key, None));
            }
            if let (VolumeSet(_) | VolumeRemoved(_), Some(key)) = (fact, fact.named_volume()) {
                let jobs = state.jobs_in(Some(&key.namespace)).filter(|it| it.spec().is_per_host());
                self.dirty_jobs.extend(jobs.map(|job| job.key.clone()));
            }
            if matches!(
                fact,
                HostJoined(_) | HostLost(_) | HostCordoned(_) | HostMarked(_) | HostDrainStarted(_)
            ) {
                self.dirty_hosts.extend(fact.host().cloned());
            }
            return;
        };
        let instance = match fact {
            JobStateUpdated(it) => Some((&it.group, it.index)),
            JobEvicted(it) => Some((&it.group, it.index)),
            JobMoveChanged(it) => Some((&it.group, it.index)),
            JobScheduled(it) => Some((&it.group, it.index)),
            JobActionDelayed(it) => it.index.map(|index| (&it.group, index)),
            JobOfferClosed(_) | JobBlocked(_) => {
                self.dirty_phases.entry(job.clone()).or_default();
                return;
            }
            JobPhaseChanged(changed) if changed.phase == JobPhase::Running => None,
            JobSubmitted(_) | JobPhaseChanged(_) | JobStopRequested(_) | JobStopped(_)
            | JobReleased(_) | JobHeld(_) | JobPartRestarted(_) | JobRolloutChanged(_) => {
                self.dirty_jobs.insert(job.clone());
                None
            }
            JobRemembered(_) => None,
            JobRetired(_) | JobPurged(_) => return self.mark_followers(state, job, None),
            _ => return,
        };
        self.dirty_instances
            .extend(instance.map(|(group, index)| (job.clone(), (group.clone(), index))));
        self.mark_followers(state, job, instance.map(|(_, index)| index));
        self.dirty_phases.insert(job.clone(), Some(seq));
        for dependent in self.dependents.get(job).into_iter().flatten() {
            self.dirty_phases.insert(dependent.clone(), Some(seq));
            // What lies behind it may have changed.
            self.dirty_jobs.extend(matches!(fact, JobSubmitted(_)).then(|| dependent.clone()));
        }
    }
}

impl Controller for Lifecycle {
    fn name() -> &'static str {
        "lifecycle"
    }

    /// Phases come last, because they are judged on the demand.
    fn step(&mut self, context: &mut Context, demand: &mut Demand) -> bool {
        let now = context.now();
        demand.forget_expected(now);
        if let Some(host) = self.dirty_hosts.pop_first() {
            self.review_host(context.state(), &host);
        } else if let Some(job) = self.dirty_jobs.pop_first() {
            self.review_job(context, demand, job);
        } else if let Some((job, instance)) =
            self.dirty_instances.pop_first().or_else(|| self.instance_timers.pop_due(now))
        {
            self.review_instance(context, demand, &job, instance);
        } else if let Some((job, cause)) =
            self.dirty_phases.pop_first().or_else(|| Some((self.policy_timers.pop_due(now)?, None)))
        {
            self.review_phase(context, demand, job, cause);
        } else {
            return false;
        }
        true
    }

    fn next_wake(&self, _: &Context) -> Option<Timestamp> {
        self.instance_timers.next().into_iter().chain(self.policy_timers.next()).min()
    }
}

impl Lifecycle {
    /// For news of one instance, or else of the whole job.
    fn mark_followers(&mut self, state: &State, key: &JobKey, index: Option<u32>) {
        let dependents = self.dependents.get(key).into_iter().flatten();
        for job in dependents.filter_map(|it| state.job(it)) {
            match index {
                _ if job.spec().life.followed().all(|name| *name != key.name) => {}
                None => drop(self.dirty_jobs.insert(job.key.clone())),
                Some(index) => self.dirty_instances.extend(
                    job.spec().groups.keys().map(|group| (job.key.clone(), (group.clone(), index))),
                ),
            }
        }
    }

    fn review_host(&mut self, state: &State, name: &Name) {
        let Some(host) = state.host(name) else { return };
        self.host_names.insert(host.ordinal, name.clone());
        for job in self.system_jobs.iter().filter_map(|key| state.job(key)) {
            // One without attempts may have lost its last host, or gained its first. Batch work may
            // have waited for this host alone.
            if job.tally.total() == 0 || job.spec().scheduling.every_host {
                self.dirty_phases.entry(job.key.clone()).or_default();
            }
            let groups = job.spec().groups.keys();
            self.dirty_instances
                .extend(groups.map(|group| (job.key.clone(), (group.clone(), host.ordinal))));
        }
    }

    fn review_job(&mut self, context: &mut Context, demand: &mut Demand, key: JobKey) {
        let job = context.state().job(&key).cloned();
        self.take_notes(context.state(), &key, job.as_deref().filter(|job| job.phase.is_active()));
        let Some(job) = job else { return demand.replace(&key, Wanted::new()) };
        let mut wanted = all_instances(context.state(), &job);
        let attempts: Vec<_> = context.state().attempts_of_job(&job).cloned().collect();
        for attempt in &attempts {
            if context.is_full() || self.review_attempt(context, &job, attempt) {
                self.dirty_jobs.insert(key);
                return;
            }
            if let Some(indexes) =
                wanted.get_mut(&attempt.group).filter(|indexes| indexes.contains(&attempt.index))
                && !attempt.superseded
                && !self.is_due(context.now(), demand, &job, attempt)
            {
                indexes.remove(attempt.index..attempt.index + 1);
            }
        }
        demand.replace(&key, wanted);
        self.dirty_phases.entry(key).or_default();
    }

    fn take_notes(&mut self, state: &State, key: &JobKey, active: Option<&Job>) {
        self.system_jobs.remove(key);
        for awaited in self.notes.remove(key).into_iter().flat_map(|notes| notes.awaited_jobs) {
            if self
                .dependents
                .get_mut(&awaited)
                .is_some_and(|jobs| jobs.remove(key) && jobs.is_empty())
            {
                self.dependents.remove(&awaited);
            }
        }
        let Some(job) = active else { return };
        if job.spec().is_per_host() {
            self.system_jobs.insert(key.clone());
        }
        let held_groups: Vec<Name> = order::held_groups(state, job).cloned().collect();
        let awaited_jobs = order::watched_jobs(state, job);
        for awaited in &awaited_jobs {
            self.dependents.entry(awaited.clone()).or_default().insert(key.clone());
        }
        if !held_groups.is_empty() || !awaited_jobs.is_empty() {
            self.notes.insert(key.clone(), Notes { held_groups, awaited_jobs, ..Notes::default() });
        }
    }

    /// As of the job's last review, on which its demand rests.
    fn held_groups(&self, job: &JobKey) -> &[Name] {
        self.notes.get(job).map_or(&[], |notes| &notes.held_groups)
    }

    fn review_instance(
        &mut self,
        context: &mut Context,
        demand: &mut Demand,
        key: &JobKey,
        instance: Instance,
    ) {
        let Some(job) = context.state().job(key).cloned() else { return };
        if let Some(notes) = self.notes.get_mut(key) {
            notes.backing_off.remove(&instance);
        }
        let (group, index) = (&instance.0, instance.1);
        let latest = context.state().attempts_of_instance(&job, group, index).last().cloned();
        if latest.as_ref().is_some_and(|attempt| self.review_attempt(context, &job, attempt)) {
            return;
        }
        let exists = job.phase.is_active()
            && !self.held_groups(key).contains(group)
            && job.spec().groups.get(group).is_some_and(|spec| match job.spec().is_per_host() {
                true => {
                    let host =
                        self.host_names.get(&index).and_then(|name| context.state().host(name));
                    host.is_some_and(|host| {
                        belongs_on(
                            context.state(),
                            &job,
                            (group, &Filter::of(context.state(), &job, spec)),
                            host,
                        )
                    })
                }
                false => {
                    index < job.count_of(group)
                        && !job.has_retired_result(group, index)
                        && same_index::may_start(context.state(), &job, index)
                }
            });
        if exists && latest.is_none_or(|attempt| self.is_due(context.now(), demand, &job, &attempt))
        {
            demand.add(key, group, index);
        } else {
            demand.remove(key, group, index);
        }
    }

    /// True if a policy has acted, so that the job is no longer as it was read.
    fn review_attempt(&mut self, context: &mut Context, job: &Job, attempt: &Attempt) -> bool {
        if let Some((reason, cause)) = instance::eviction(job, attempt) {
            // One of an old version that comes back with its host serves on until it has its turn.
            let serves = attempt.is_healthy() && !attempt.superseded;
            if reason == EvictionReason::Updated && serves && rollouts::resume(context, job) {
                return true;
            }
            context.emit(&Actor::LIFECYCLE, Some(cause), attempt.evicted(reason));
        } else if job.phase.is_active() && !attempt.superseded {
            match policies::review_attempt(context, job, attempt) {
                Outcome::Acted => return true,
                Outcome::LookAgainAt(due) => self
                    .instance_timers
                    .set((job.key.clone(), (attempt.group.clone(), attempt.index)), due),
                Outcome::Nothing => {}
            }
        }
        false
    }

    /// Whether the instance needs a new attempt now. If it will later, this sets a timer.
    fn is_due(&mut self, now: Timestamp, demand: &mut Demand, job: &Job, latest: &Attempt) -> bool {
        let Some(due) = instance::replacement_time(job, latest) else { return false };
        if due > now {
            let instance = (latest.group.clone(), latest.index);
            self.notes.entry(job.key.clone()).or_default().backing_off.insert(instance.clone());
            self.instance_timers.set((job.key.clone(), instance), due);
            demand.expect_more(&job.key, due);
        }
        due <= now
    }

    fn review_phase(
        &mut self,
        context: &mut Context,
        demand: &Demand,
        key: JobKey,
        cause: Option<Seq>,
    ) {
        let Some(job) = context.state().job(&key).cloned() else { return };
        let notes = self.notes.get(&key);
        // Until one of its instances is placed, a group can also be held back again.
        if job.phase.is_active()
            && !order::held_groups(context.state(), &job).eq(self.held_groups(&key))
        {
            self.dirty_jobs.insert(key);
            return;
        }
        let outlook = Outlook {
            has_demand: demand.of(&key).is_some(),
            has_back_off: notes.is_some_and(|notes| !notes.backing_off.is_empty()),
        };
        match if job.phase.is_active() {
            policies::review_job(context, &job)
        } else {
            Outcome::Nothing
        } {
            Outcome::Acted => return,
            Outcome::LookAgainAt(due) => self.policy_timers.set(key, due),
            Outcome::Nothing => drop(self.policy_timers.cancel(&key)),
        }
        let restarts_at = job.phase_time + instance::least_wait(job.life.retries);
        if job.phase == JobPhase::Restarting && context.now() < restarts_at {
            return self.policy_timers.set(job.key.clone(), restarts_at);
        }
        phase::review(context, &job, outlook, cause);
    }
}

/// Whether a group of a system job is to have an instance there.
fn belongs_on(state: &State, job: &Job, (group, filter): (&Name, &Filter), host: &Host) -> bool {
    let returns = || {
        state
            .attempts_of_instance(job, group, host.ordinal)
            .next_back()
            .is_some_and(|it| may_return(job, it, host))
    };
    filter.admits(host).is_ok() || (filter.admits_back(host).is_ok() && returns())
}

fn all_instances(state: &State, job: &Job) -> Wanted {
    let held = same_index::held(state, job);
    let groups = job
        .spec()
        .groups
        .iter()
        .filter(|(name, _)| job.count_of(name) > 0 && order::may_start(state, job, name));
    let indexes = groups.map(|(name, group)| match job.spec().is_per_host() {
        true => {
            let filter = Filter::of(state, job, group);
            let hosts = state.hosts().filter(|host| belongs_on(state, job, (name, &filter), host));
            (name.clone(), hosts.map(|host| host.ordinal..host.ordinal + 1).collect())
        }
        false => {
            let mut others = held.clone();
            others.extend(job.retired_indexes(name).into_iter().flat_map(|it| it.iter().cloned()));
            (name.clone(), others.gaps(&(0..job.count_of(name))).collect())
        }
    });
    indexes.collect()
}
