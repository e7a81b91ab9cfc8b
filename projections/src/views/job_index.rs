//! Counts and lists of jobs and attempts that would otherwise take a pass over all of them.

use std::collections::{BTreeMap, BTreeSet};

use orch_core::{
    EvictionReason, InstanceState, JobKey, JobPhase, Name, RolloutState, Seq, State,
    spec::JobKind,
    state::{Attempt, Change, Job},
};

use crate::View;

const RANKS: usize = 6;

#[derive(Default)]
pub struct JobIndex {
    pub(super) state: State,
    /// Those that have jobs.
    pub(super) namespaces: BTreeMap<Name, Namespace>,
    /// Those that have an attempt that counts.
    groups: BTreeMap<(JobKey, Name), GroupCounts>,
    /// By state.
    pub(super) attempts: [usize; InstanceState::WORDS.len()],
    pub(super) unhealthy_attempts: usize,
    /// Attempts that are being stopped to make room, by the last event about each.
    victims: BTreeSet<(Seq, Seq)>,
}

#[derive(Default)]
pub(super) struct Namespace {
    counts: JobCounts,
    /// By [`JobIndex::rank`]. Templates' finished runs are left out.
    listed: [BTreeSet<JobKey>; RANKS],
    /// The jobs that can have series of their own, by [`Class`] and then by age.
    pub measured: [BTreeMap<Seq, JobKey>; 2],
}

#[derive(Clone, Copy)]
pub(super) enum Class {
    /// Services, system jobs and schedules.
    Lasting,
    Batch,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct JobCounts {
    phases: [usize; JobPhase::WORDS.len()],
    pub blocked: usize,
    /// Instances of the jobs that have not finished: wanted, running, healthy, succeeded and failed.
    pub instances: [u64; 5],
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct GroupCounts {
    pub running: usize,
    /// Instances that have a host, even if they have failed there.
    pub placed: usize,
}

impl JobCounts {
    pub fn of(&self, phase: JobPhase) -> usize {
        self.phases[phase as usize]
    }

    pub fn total(&self) -> usize {
        self.phases.iter().sum()
    }

    fn add(mut self, other: &JobCounts) -> Self {
        self.phases.iter_mut().zip(other.phases).for_each(|(own, other)| *own += other);
        self.blocked += other.blocked;
        self.instances.iter_mut().zip(other.instances).for_each(|(own, other)| *own += other);
        self
    }

    /// For a choice of jobs that no index has.
    pub fn among<'a>(jobs: impl Iterator<Item = &'a Job>) -> Self {
        let mut counts = JobCounts::default();
        jobs.for_each(|job| counts.count(job, true));
        counts
    }

    fn count(&mut self, job: &Job, is_added: bool) {
        let (spec, tally) = (job.spec(), &job.tally);
        step(&mut self.phases[job.phase as usize], true, is_added);
        step(&mut self.blocked, !job.blocked.is_empty(), is_added);
        if job.phase.is_finished() || spec.is_template() {
            return;
        }
        let own = [
            job.wanted(),
            tally.of(InstanceState::Running).into(),
            job.healthy().into(),
            tally.of(InstanceState::Succeeded).into(),
            tally.of(InstanceState::Failed).into(),
        ];
        for (sum, own) in self.instances.iter_mut().zip(own) {
            if is_added { *sum += own } else { *sum -= own }
        }
    }
}

impl View for JobIndex {
    fn advance(&mut self, state: &State) {
        let old = std::mem::replace(&mut self.state, state.clone());
        // Two histories can give one `seq` to different jobs, so all that goes must go first.
        let jobs: Vec<_> = state.jobs_changed_since(&old).collect();
        jobs.iter().filter_map(|it| it.old).for_each(|job| self.count_job(job, false));
        jobs.iter().filter_map(|it| it.new).for_each(|job| self.count_job(job, true));
        for Change { old, new } in state.attempts_changed_since(&old) {
            old.into_iter().for_each(|attempt| self.count_attempt(attempt, false));
            new.into_iter().for_each(|attempt| self.count_attempt(attempt, true));
        }
    }
}

impl JobIndex {
    /// Of one namespace, or of all.
    pub fn counts(&self, namespace: Option<&Name>) -> JobCounts {
        self.within(namespace).fold(JobCounts::default(), |sum, it| sum.add(&it.counts))
    }

    pub fn namespaces(&self) -> impl Iterator<Item = &Name> {
        self.namespaces.keys()
    }

    /// How many jobs are listed, and their keys by rank.
    pub fn listed<'a>(
        &'a self,
        namespace: Option<&'a Name>,
    ) -> (usize, impl Iterator<Item = &'a JobKey>) {
        let sets = move || {
            (0..RANKS).flat_map(move |rank| self.within(namespace).map(move |it| &it.listed[rank]))
        };
        (sets().map(BTreeSet::len).sum(), sets().flatten())
    }

    pub fn is_listed(job: &Job) -> bool {
        !job.phase.is_finished() || job.spec().origin.is_none()
    }

    /// The lower it is, the more the job is worth a look.
    pub fn rank(job: &Job) -> usize {
        let is_unsettled = |it: RolloutState| it.is_under_way() || it == RolloutState::Failed;
        match job.phase {
            JobPhase::Failed => 3,
            JobPhase::Suspended => 4,
            JobPhase::Completed | JobPhase::Stopped => 5,
            _ if job.trouble.is_some() => 0,
            _ if job.rollout().is_some_and(|rollout| is_unsettled(rollout.state)) => 0,
            JobPhase::Running if job.blocked.is_empty() => 2,
            _ => 1,
        }
    }

    /// The last event about each attempt that is being stopped to make room for other work.
    pub fn victims(&self) -> impl Iterator<Item = Seq> {
        self.victims.iter().map(|(updated, _)| *updated)
    }

    pub(super) fn within<'a>(
        &'a self,
        only: Option<&'a Name>,
    ) -> impl Iterator<Item = &'a Namespace> {
        let all = self.namespaces.values().take(if only.is_some() { 0 } else { usize::MAX });
        all.chain(only.and_then(|name| self.namespaces.get(name)))
    }

    pub(super) fn group(&self, job: &JobKey, group: &Name) -> GroupCounts {
        self.groups.get(&(job.clone(), group.clone())).copied().unwrap_or_default()
    }

    fn count_job(&mut self, job: &Job, is_added: bool) {
        let namespace = self.namespaces.entry(job.key.namespace.clone()).or_default();
        namespace.counts.count(job, is_added);
        let listed = &mut namespace.listed[Self::rank(job)];
        let measured = class_of(job).map(|class| &mut namespace.measured[class as usize]);
        if is_added {
            listed.extend(Self::is_listed(job).then(|| job.key.clone()));
            measured.map(|jobs| jobs.insert(job.id, job.key.clone()));
        } else {
            listed.remove(&job.key);
            measured.map(|jobs| jobs.remove(&job.id));
            if namespace.counts.total() == 0 {
                self.namespaces.remove(&job.key.namespace);
            }
        }
    }

    fn count_attempt(&mut self, attempt: &Attempt, is_added: bool) {
        use EvictionReason::{Preempted, Reclaimed};
        let state = attempt.status.state;
        step(&mut self.attempts[state as usize], true, is_added);
        let is_unhealthy = attempt.is_staying() && attempt.status.unhealthy;
        step(&mut self.unhealthy_attempts, is_unhealthy, is_added);
        if attempt.is_live() && matches!(attempt.eviction, Some(Preempted | Reclaimed)) {
            let victim = (attempt.updated_seq, attempt.seq);
            if is_added {
                self.victims.insert(victim)
            } else {
                self.victims.remove(&victim)
            };
        }
        let is_running = state == InstanceState::Running;
        let is_placed = !attempt.superseded && (attempt.is_staying() || attempt.has_failed());
        if is_running || is_placed {
            let key = (attempt.job.clone(), attempt.group.clone());
            let counts = self.groups.entry(key.clone()).or_default();
            step(&mut counts.running, is_running, is_added);
            step(&mut counts.placed, is_placed, is_added);
            if *counts == GroupCounts::default() {
                self.groups.remove(&key);
            }
        }
    }
}

fn step(count: &mut usize, applies: bool, is_up: bool) {
    if is_up { *count += usize::from(applies) } else { *count -= usize::from(applies) }
}

/// A service that has failed keeps its series, so that an alert can tell of it. A template's runs
/// have none, since each has a new name.
fn class_of(job: &Job) -> Option<Class> {
    let spec = job.spec();
    if spec.origin.is_some() || matches!(job.phase, JobPhase::Completed | JobPhase::Stopped) {
        None
    } else if spec.kind != JobKind::Batch || spec.is_template() {
        Some(Class::Lasting)
    } else {
        (job.phase != JobPhase::Failed).then_some(Class::Batch)
    }
}
