//! Keeps the live state bounded. Unless a job sets a time to live, it goes by counts and not by age,
//! so an idle cluster appends nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use orch_core::{
    Actor, Fact, FormatVersion, JobKey, JobRetired, JobsForgotten, RequestsForgotten, Seq, State,
    Timestamp, state::Job,
};

use crate::{
    Controller, Demand, Observed, Projection, Settings, Start,
    clock::Leap,
    controllers::lifecycle::awaits_jobs,
    engine::{context::Context, timers::Timers},
};

pub(crate) struct Gc {
    settings: Settings,
    /// By the `seq` at which they finished, with their number of attempts.
    finished: BTreeMap<Seq, (JobKey, u64)>,
    finished_at: BTreeMap<JobKey, Seq>,
    attempts: u64,
    expiries: Timers<JobKey>,
    leap: Leap,
    /// Due to retire, but a job that has not started depends on their result.
    spared: BTreeSet<JobKey>,
    /// The active jobs that depend on each job.
    dependents: BTreeMap<JobKey, BTreeSet<JobKey>>,
    /// The same, the other way round.
    dependencies: BTreeMap<JobKey, Vec<JobKey>>,
}

impl Projection for Gc {
    fn rebuild(&Start { state, settings, leap, .. }: &Start) -> Self {
        let mut gc = Gc {
            settings: settings.clone(),
            finished: BTreeMap::new(),
            finished_at: BTreeMap::new(),
            attempts: 0,
            expiries: Timers::default(),
            leap,
            spared: BTreeSet::new(),
            dependents: BTreeMap::new(),
            dependencies: BTreeMap::new(),
        };
        for job in state.jobs() {
            gc.add_if_finished(job);
            gc.index_dependencies(state, &job.key);
        }
        gc
    }

    fn observe(&mut self, &Observed { state, fact, .. }: &Observed) {
        use Fact::*;
        if let JobReleased(_) | JobSubmitted(_) | JobPhaseChanged(_) | JobStopRequested(_) = fact
            && let Some(job) = fact.job().and_then(|key| state.job(key))
        {
            self.reconsider_dependencies(state, job);
        }
        let (
            JobSubmitted(_) | JobPhaseChanged(_) | JobStopped(_) | JobRetired(_) | JobPurged(_),
            Some(key),
        ) = (fact, fact.job())
        else {
            return;
        };
        self.forget(key);
        self.index_dependencies(state, key);
        if let Some(job) = state.job(key) {
            self.add_if_finished(job);
        }
    }
}

impl Controller for Gc {
    fn name() -> &'static str {
        "gc"
    }

    fn step(&mut self, context: &mut Context, _: &mut Demand) -> bool {
        self.retire_a_job(context) || self.forget_requests(context) || self.forget_jobs(context)
    }

    /// A job that has finished in the open record waits for that to be sealed, and not for a time.
    fn next_wake(&self, context: &Context) -> Option<Timestamp> {
        let due = self.expiries.first_due(context.now()).and_then(|job| self.finished_at.get(job));
        self.expiries.next().filter(|_| due.is_none_or(|seq| *seq < record_start(context)))
    }
}

impl Gc {
    fn reconsider_dependencies(&mut self, state: &State, job: &Job) {
        for name in job.versions.iter().flat_map(|version| &version.spec.life.depends_on) {
            let key = JobKey { namespace: job.key.namespace.clone(), name: name.clone() };
            if let Some(spared) = self.spared.take(&key).and_then(|key| state.job(&key)) {
                self.add_if_finished(spared);
            }
        }
    }

    fn index_dependencies(&mut self, state: &State, key: &JobKey) {
        for other in self.dependencies.remove(key).into_iter().flatten() {
            if self.dependents.get_mut(&other).is_some_and(|it| it.remove(key) && it.is_empty()) {
                self.dependents.remove(&other);
            }
        }
        let active = state.job(key).filter(|job| job.phase.is_active());
        for name in active.iter().flat_map(|job| &job.spec().life.depends_on) {
            let other = JobKey { namespace: key.namespace.clone(), name: name.clone() };
            self.dependents.entry(other.clone()).or_default().insert(key.clone());
            self.dependencies.entry(key.clone()).or_default().push(other);
        }
    }

    fn is_awaited(&self, state: &State, job: &JobKey) -> bool {
        let dependents = self.dependents.get(job).into_iter().flatten();
        let follows = |it: &Job| it.spec().life.followed().any(|name| *name == job.name);
        dependents
            .filter_map(|key| state.job(key))
            .any(|it| it.phase.is_active() && (awaits_jobs(it) || follows(it)))
    }

    fn forget(&mut self, key: &JobKey) {
        if let Some((_, attempts)) =
            self.finished_at.remove(key).and_then(|seq| self.finished.remove(&seq))
        {
            self.attempts -= attempts;
        }
        self.expiries.cancel(key);
        self.spared.remove(key);
    }

    fn add_if_finished(&mut self, job: &Job) {
        if job.phase.is_finished() {
            // A sweep that was stopped early still holds all its items.
            let groups = job.spec().groups.values();
            let items: u64 = groups.filter_map(|it| Some(u64::from(it.items.as_ref()?.rows))).sum();
            let attempts = items.max(job.tally.total().into());
            self.finished.insert(job.phase_seq, (job.key.clone(), attempts));
            self.finished_at.insert(job.key.clone(), job.phase_seq);
            self.attempts += attempts;
            if let Some(ttl) = job.spec().life.ttl_ms {
                self.expiries.set(job.key.clone(), self.leap.defer(job.phase_time + ttl));
            }
        }
    }

    fn retire_a_job(&mut self, context: &mut Context) -> bool {
        let too_many = self.finished.len() > self.settings.max_finished_jobs
            || (self.attempts > self.settings.max_finished_attempts && self.finished.len() > 1);
        // History takes a retired job from the state before the record, so it must have finished by then.
        let expired = self
            .expiries
            .first_due(context.now())
            .and_then(|job| Some((*self.finished_at.get(job)?, job)));
        let oldest =
            self.finished.first_key_value().filter(|_| too_many).map(|(seq, (job, _))| (*seq, job));
        let next = expired.into_iter().chain(oldest).find(|(seq, _)| *seq < record_start(context));
        let Some((seq, job)) = next.map(|(seq, job)| (seq, job.clone())) else { return false };
        if self.is_awaited(context.state(), &job) {
            self.forget(&job);
            self.spared.insert(job);
        } else {
            // A template's runs have no end, and no file can submit one again.
            let state = context.state();
            let kept = state.job(&job).filter(|it| it.spec().origin.is_none());
            let kept = kept.filter(|_| state.format() >= FormatVersion::SECOND);
            let record = kept.map(|it| Arc::new(state.record_of(it).bounded()));
            context.emit(&Actor::LIFECYCLE, Some(seq), JobRetired { job, record });
        }
        true
    }

    fn forget_requests(&self, context: &mut Context) -> bool {
        let seqs = context.state().requests().map(|request| request.seq);
        end_of_oldest(seqs, self.settings.max_remembered_requests)
            .map(|before| context.emit(&Actor::LEADER, None, RequestsForgotten { before }))
            .is_some()
    }

    fn forget_jobs(&self, context: &mut Context) -> bool {
        let seqs = context.state().retired().records().map(|record| record.phase_seq);
        end_of_oldest(seqs, self.settings.max_retired_jobs)
            .map(|before| context.emit(&Actor::LEADER, None, JobsForgotten { before }))
            .is_some()
    }
}

/// Where to cut, if there are too many. A quarter goes at a time, since that takes a pass over all.
fn end_of_oldest(seqs: impl ExactSizeIterator<Item = Seq>, most: usize) -> Option<Seq> {
    let mut seqs: Vec<Seq> = (seqs.len() > most).then(|| seqs.collect())?;
    let quarter = seqs.len() / 4;
    Some(*seqs.select_nth_unstable(quarter).1 + 1)
}

fn record_start(context: &Context) -> Seq {
    context.state().next_seq() - context.events().len() as u64
}
