//! Bounds what accepted work can add to the state: unfinished jobs and waiting runs, by their number
//! and by their size. The totals follow the events, so a check is a comparison.
//!
//! Finished jobs are not counted, so that stopping one makes room. Gc bounds those.

use std::collections::BTreeMap;

use orch_core::{
    Actor, Event, Fact, JobKey, JobSubmitted, Name, Seq, State, format_bytes,
    model::limits::has_room, state::Job,
};

/// What is in already may grow to this multiple of the size limit, so that it can be updated while
/// new work is refused.
const GROWTH_FACTOR: u64 = 2;

#[derive(Clone, Copy)]
pub(crate) enum Growth {
    /// One more job or waiting run.
    New,
    /// Another version of a job, or a waiting run that becomes a job.
    InPlace,
}

/// A job, or with the `seq` of its request, one of its waiting runs.
type Entry = (JobKey, Option<Seq>);

#[derive(Clone)]
pub(crate) struct AdmissionLimits {
    max_jobs: usize,
    max_bytes: u64,
    sizes: BTreeMap<Entry, u64>,
    bytes: u64,
}

impl AdmissionLimits {
    pub(crate) fn new(state: &State, max_jobs: usize, max_bytes: u64) -> Self {
        let jobs = state.jobs().filter(|job| !job.phase.is_finished());
        let jobs = jobs.map(|job| ((job.key.clone(), None), size_of_job(job)));
        let runs = state.runs().templates().flat_map(|(_, template)| &template.waiting);
        let runs = runs
            .map(|(seq, run)| ((run.job.clone(), Some(*seq)), size_in_log(run.as_ref().clone())));
        let sizes: BTreeMap<Entry, u64> = jobs.chain(runs).collect();
        AdmissionLimits { max_jobs, max_bytes, bytes: sizes.values().sum(), sizes }
    }

    pub(crate) fn recounted(&self, state: &State) -> Self {
        AdmissionLimits::new(state, self.max_jobs, self.max_bytes)
    }

    /// Why there is no room, if there is none. What comes last may pass the size by its own.
    pub(crate) fn shortage(&self, namespace: &Name, growth: Growth) -> Option<String> {
        let first = (JobKey { namespace: namespace.clone(), name: Name::MIN }, None);
        let own = self.sizes.range(first..).take_while(|((job, _), _)| job.namespace == *namespace);
        let has_bytes = |limit| has_room(self.bytes, limit, own.clone().map(|(_, bytes)| *bytes));
        let (jobs, max_jobs) = (self.sizes.len() as u64, self.max_jobs as u64);
        let (reached, option) = match growth {
            Growth::New if !has_room(jobs, max_jobs, own.clone().map(|_| 1)) => {
                (format!("the limit of {} unfinished jobs", self.max_jobs), "--max-jobs")
            }
            Growth::New if !has_bytes(self.max_bytes) => {
                let limit = format_bytes(self.max_bytes);
                (format!("the limit of {limit} for unfinished jobs"), "--max-jobs-size")
            }
            Growth::InPlace if !has_bytes(self.max_bytes.saturating_mul(GROWTH_FACTOR)) => {
                let limit = format_bytes(self.max_bytes * GROWTH_FACTOR);
                (format!("the limit of {limit} for unfinished jobs and updates"), "--max-jobs-size")
            }
            _ => return None,
        };
        Some(format!(
            "{reached} is reached; stop some, wait for some to finish, or raise the servers' {option}"
        ))
    }

    /// `state` is the one just after the fact.
    pub(crate) fn notice(&mut self, state: &State, seq: Seq, fact: &Fact) {
        use Fact::*;
        let Some(key) = fact.job() else { return };
        match fact {
            JobRunRequested(run) => self.set((key.clone(), Some(seq)), size_in_log(run.clone())),
            JobRunDropped(run) => self.remove(&(key.clone(), Some(run.request))),
            JobSubmitted(_) | JobPhaseChanged(_) | JobStopRequested(_) | JobStopped(_) => {
                let (Some(job), entry) = (state.job(key), (key.clone(), None)) else { return };
                if job.phase.is_finished() {
                    self.remove(&entry);
                } else if matches!(fact, JobSubmitted(_)) || !self.sizes.contains_key(&entry) {
                    self.set(entry, size_of_job(job));
                    if let Some(origin) = &job.spec().origin {
                        let template = JobKey { name: origin.template.clone(), ..key.clone() };
                        self.remove(&(template, Some(origin.request)));
                    }
                }
            }
            JobRetired(_) | JobPurged(_) => {
                let all = (key.clone(), None)..=(key.clone(), Some(Seq::MAX));
                let gone = self.sizes.extract_if(all, |_, _| true);
                self.bytes -= gone.map(|(_, bytes)| bytes).sum::<u64>();
            }
            _ => {}
        }
    }

    fn set(&mut self, entry: Entry, bytes: u64) {
        self.bytes += bytes;
        self.bytes -= self.sizes.insert(entry, bytes).unwrap_or(0);
    }

    fn remove(&mut self, entry: &Entry) {
        self.bytes -= self.sizes.remove(entry).unwrap_or(0);
    }
}

/// Of all the versions that it keeps.
fn size_of_job(job: &Job) -> u64 {
    let submissions =
        job.versions.iter().map(|it| JobSubmitted::of(it.spec.clone(), it.spec_hash, it.number));
    submissions.map(size_in_log).sum()
}

fn size_in_log(fact: impl Into<Fact>) -> u64 {
    let event = Event::new(Actor::LEADER, fact);
    event.stored_bytes() as u64
}
