//! What a submission would do, found by deciding it on a fork of the state.

use crate::commands::versions::with_scaled_counts;
use std::collections::{BTreeMap, BTreeSet};

use orch_core::{
    Actor, AttemptId, Command, Fact, JobEvicted, JobKey, JobPhase, JobScheduled, Refusal, Request,
    State, Timestamp, spec::JobSpec,
};

pub use crate::dry_run::{
    spec_diff::FieldChange,
    what_if::{Consequences, Supposition},
};
use crate::{
    Explainer, Settings, Wait,
    dry_run::{fork::Fork, spec_diff},
};

/// How many turns of a rollout are played.
const MAX_TURNS: usize = 500;

#[derive(Clone, Debug)]
pub struct Preview {
    /// The job's version now; 0 if there is no such job.
    pub version: u32,
    /// None if the submission would change nothing.
    pub next_version: Option<u32>,
    /// Empty for a new job.
    pub fields: Vec<FieldChange>,
    /// The instances that have succeeded, and would not run again.
    pub kept: u64,
    /// Of any job.
    pub starts: Vec<JobScheduled>,
    pub stops: Vec<JobEvicted>,
    /// What of this job would be left without a place.
    pub waits: Vec<Wait>,
    /// The rollout would halt at its canaries.
    pub awaits_promotion: bool,
    /// False if a limit cut the fields or the play short.
    pub is_complete: bool,
}

impl Preview {
    /// Refuses what the leader would refuse.
    pub fn of(
        state: &State,
        settings: &Settings,
        now: Timestamp,
        spec: &JobSpec,
        submission: Command,
    ) -> Result<Preview, Refusal> {
        let key = spec.key();
        let uncounted = match &submission {
            Command::SubmitJob { uncounted, .. } => &uncounted[..],
            _ => &[],
        };
        let spec = &with_scaled_counts(state, &spec.clone().into(), uncounted);
        let mut fork = Fork::of(state, settings, now);
        // What would have happened anyway is not this job's doing.
        let was_settled = fork.settle(drop);
        let settled = fork.state().clone();
        let request = Request::new(Actor::LEADER, submission);
        let next_version = fork.decide(request)?.seq.map(|_| fork.state().version_of(&key));
        let kept = next_version.map_or(0, |_| succeeded(fork.state(), &key));

        let own = std::slice::from_ref(&key);
        let (changes, is_settled) = Changes::play(&mut fork, &settled, settings, own);
        let rollout = fork.state().job(&key).and_then(|job| job.rollout());
        let awaits_promotion = rollout.is_some_and(|it| it.state.is_unpromoted());
        let running = state.job(&key).map(|job| job.current());
        let (fields, has_all_fields) =
            running.map_or((Vec::new(), true), |old| spec_diff::between(&old.spec, spec));
        let waits = waits_of(&mut Explainer::of(fork.state()), fork.state(), &key);
        Ok(Preview {
            version: state.version_of(&key),
            kept,
            next_version,
            fields,
            starts: changes.starts.into_values().collect(),
            stops: changes.stops,
            awaits_promotion,
            waits,
            is_complete: was_settled && is_settled && has_all_fields,
        })
    }
}

fn succeeded(state: &State, key: &JobKey) -> u64 {
    let live = state.job(key).filter(|job| job.phase != JobPhase::Restarting);
    let live = live.map(|job| state.record_of(job));
    let record = live.as_ref().or(state.retired().get(key).map(AsRef::as_ref));
    record.iter().flat_map(|it| &it.groups).map(|group| u64::from(group.succeeded)).sum()
}

/// Where the survey finds no reason, the one that the fork's leader logged.
pub(crate) fn waits_of(survey: &mut Explainer, state: &State, job: &JobKey) -> Vec<Wait> {
    let mut waits = survey.waits(job);
    for wait in waits.iter_mut().filter(|wait| wait.reason.is_none()) {
        wait.reason = state.job(job).and_then(|job| job.blocked.get(&wait.group)).cloned();
    }
    waits
}

#[derive(Default)]
pub(crate) struct Changes {
    pub(super) starts: BTreeMap<AttemptId, JobScheduled>,
    pub(super) stops: Vec<JobEvicted>,
}

impl Changes {
    /// Plays on through the rollouts of these jobs. False if a limit cut that short.
    pub(super) fn play(
        fork: &mut Fork,
        before: &State,
        settings: &Settings,
        own: &[JobKey],
    ) -> (Self, bool) {
        let (mut changes, mut turns, now) = (Changes::default(), Vec::new(), fork.now());
        let mut is_settled = fork.settle(|fact| changes.see(fact));
        while is_settled && let Some(time) = own.iter().filter_map(|it| fork.next_proof(it)).min() {
            fork.skip_to(time);
            turns.push(time);
            is_settled = fork.settle(|fact| changes.see(fact)) && turns.len() < MAX_TURNS;
        }
        if !turns.is_empty() {
            changes.leave_out(&Changes::unprompted(before, settings, now, &turns), own);
        }
        (changes, is_settled)
    }

    /// What the mere passing of time brings: other rollouts, schedules and deadlines.
    fn unprompted(state: &State, settings: &Settings, now: Timestamp, turns: &[Timestamp]) -> Self {
        let (mut fork, mut changes) = (Fork::of(state, settings, now), Changes::default());
        for time in turns {
            fork.skip_to(*time);
            fork.settle(|fact| changes.see(fact));
        }
        changes
    }

    fn see(&mut self, fact: Fact) {
        match fact {
            Fact::JobScheduled(start) => drop(self.starts.insert(start.attempt, start)),
            Fact::JobEvicted(stop) if self.starts.remove(&stop.attempt).is_none() => {
                self.stops.push(stop);
            }
            _ => {}
        }
    }

    fn leave_out(&mut self, anyway: &Changes, own: &[JobKey]) {
        let starts: BTreeSet<_> =
            anyway.starts.values().map(|it| (&it.job, &it.group, it.index)).collect();
        let stops: BTreeSet<_> = anyway.stops.iter().map(|it| (it.attempt, it.reason)).collect();
        self.starts.retain(|_, it| {
            own.contains(&it.job) || !starts.contains(&(&it.job, &it.group, it.index))
        });
        self.stops.retain(|it| own.contains(&it.job) || !stops.contains(&(it.attempt, it.reason)));
    }
}
