//! A projection that no state can rebuild, so it is folded beside the state and saved with it.
//!
//! The counts are integers, so every server and every replay agrees on them. Nothing is decided
//! from them, so a release may count more. Every label here is a word from a fixed list.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::Histogram;
use crate::{
    AttemptStatus, Fact, InstanceState, JobPhase, JobScheduled, State, Timestamp, state::Attempt,
};

/// Since the log's first event.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counters {
    /// By kind.
    pub events: Counts,
    pub invitations: u64,
    /// Hosts that let an offer's deadline pass.
    pub silences: u64,
    /// By kind of obstacle.
    pub declines: Counts,
    /// By reason.
    pub evictions: Counts,
    /// By phase.
    pub finished_jobs: Counts,
    /// By state.
    pub ended_attempts: Counts,
    pub task_restarts: u64,
    /// From an offer to its close.
    pub offer_duration: Histogram,
    /// From when an instance needs a place until it has one.
    pub placement_latency: Histogram,
    /// From an attempt's placement until it first runs.
    pub start_latency: Histogram,
}

/// By word and not by position, so that a snapshot outlives a change to the list of words.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts(BTreeMap<SmolStr, u64>);

impl Counts {
    pub fn of(&self, word: &str) -> u64 {
        self.0.get(word).copied().unwrap_or(0)
    }

    pub fn add(&mut self, word: &'static str) {
        *self.0.entry(SmolStr::new_static(word)).or_default() += 1;
    }

    fn add_all(&mut self, other: &Counts) {
        other.0.iter().for_each(|(word, count)| *self.0.entry(word.clone()).or_default() += count);
    }
}

impl Counters {
    /// `state` is the one before the event, and `time` that of its record.
    pub fn observe(&mut self, state: &State, time: Timestamp, fact: &Fact) {
        self.events.add(fact.kind());
        match fact {
            Fact::JobOffered(offer) => self.invitations += offer.invitations.len() as u64,
            Fact::JobOfferClosed(closed) => {
                self.silences += closed.silent.len() as u64;
                if let Some(offer) = state.offer(closed.offer) {
                    self.offer_duration.observe(time.since(offer.opened));
                }
            }
            Fact::JobScheduled(placed) => {
                if let Some(since) = wanted_since(state, placed) {
                    self.placement_latency.observe(time.since(since));
                }
            }
            Fact::JobStateUpdated(updated) => {
                if let Some(attempt) = state.attempt(updated.attempt) {
                    self.observe_update(attempt, &updated.status, time);
                }
            }
            Fact::JobDeclined(declined) => self.declines.add(declined.obstacle.kind()),
            Fact::JobEvicted(evicted) => self.evictions.add(evicted.reason.as_str()),
            Fact::JobStopped(_) => self.finished_jobs.add(JobPhase::Stopped.as_str()),
            Fact::JobPhaseChanged(changed) if changed.phase.is_finished() => {
                self.finished_jobs.add(changed.phase.as_str());
            }
            _ => {}
        }
    }

    fn observe_update(&mut self, attempt: &Attempt, new: &AttemptStatus, time: Timestamp) {
        let restarts: u64 = new.tasks.iter().map(|task| u64::from(task.restarts)).sum();
        self.task_restarts += restarts.saturating_sub(attempt.restarts());
        let was_starting = attempt.status.state < InstanceState::Running && restarts == 0;
        if was_starting && new.state == InstanceState::Running {
            self.start_latency.observe(time.since(attempt.placed_time));
        }
        if attempt.is_live() && new.state.has_ended() {
            self.ended_attempts.add(new.state.as_str());
        }
    }

    /// Adds what has been counted of later events.
    pub fn add(&mut self, later: &Counters) {
        let Counters {
            events,
            invitations,
            silences,
            declines,
            evictions,
            finished_jobs,
            ended_attempts,
            task_restarts,
            offer_duration,
            placement_latency,
            start_latency,
        } = later;
        self.events.add_all(events);
        self.declines.add_all(declines);
        self.evictions.add_all(evictions);
        self.finished_jobs.add_all(finished_jobs);
        self.ended_attempts.add_all(ended_attempts);
        self.invitations += invitations;
        self.silences += silences;
        self.task_restarts += task_restarts;
        self.offer_duration.add(offer_duration);
        self.placement_latency.add(placement_latency);
        self.start_latency.add(start_latency);
    }
}

/// When the instance came to need this place. `state` is the one before its `job_scheduled`.
pub fn wanted_since(state: &State, placed: &JobScheduled) -> Option<Timestamp> {
    let job = state.job(&placed.job)?;
    let earlier = state.attempts_of_instance(job, &placed.group, placed.index).next_back();
    let host = state.host(&placed.host).filter(|_| job.spec().is_per_host());
    let others = [earlier.map(|it| it.updated_time), host.map(|it| it.state_time)];
    others.into_iter().flatten().chain([job.current().time, job.life.resumed_time]).max()
}
