//! What a submission would do, found by deciding it on a fork of the state.

mod difference;
pub(crate) mod willing;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub use difference::FieldChange;
use orch_core::{
    Actor, AttemptId, Command, Fact, JobEvicted, JobKey, JobScheduled, Refusal, Request, State,
    Timestamp, spec::JobSpec,
};
use willing::Fork;

use crate::{Settings, Survey, Wait};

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
        spec: Arc<JobSpec>,
        again: bool,
        if_version: Option<u32>,
    ) -> Result<Preview, Refusal> {
        let key = spec.key();
        let mut fork = Fork::of(state, settings, now);
        // What would have happened anyway is not this job's doing.
        let was_settled = fork.settle(drop);
        let settled = fork.state().clone();
        let command = Command::SubmitJob { spec: spec.clone(), again, if_version };
        let outcome = fork.decide(Request { actor: Actor::LEADER, key: None, command })?;
        let submitted = outcome.seq.and(fork.state().job(&key));
        let next_version = submitted.map(|job| job.current().number);

        let (mut changes, mut turns) = (Changes::default(), Vec::new());
        let mut is_settled = fork.settle(|fact| changes.see(fact));
        while let Some(time) = fork.next_proof(&key).filter(|_| is_settled) {
            fork.skip_to(time);
            turns.push(time);
            is_settled = fork.settle(|fact| changes.see(fact)) && turns.len() < MAX_TURNS;
        }
        if !turns.is_empty() {
            changes.leave_out(&Changes::unprompted(&settled, settings, now, &turns), &key);
        }
        let rollout = fork.state().job(&key).and_then(|job| job.rollout());
        let awaits_promotion = rollout.is_some_and(|it| it.state.is_unpromoted());
        let running = state.job(&key).map(|job| job.current());
        let (fields, has_all_fields) =
            running.map_or((Vec::new(), true), |old| difference::between(&old.spec, &spec));
        let mut waits = Survey::of(fork.state()).waits(&key);
        for wait in waits.iter_mut().filter(|wait| wait.reason.is_none()) {
            wait.reason =
                fork.state().job(&key).and_then(|job| job.blocked.get(&wait.group)).cloned();
        }
        Ok(Preview {
            version: running.map_or(0, |version| version.number),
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

#[derive(Default)]
struct Changes {
    starts: BTreeMap<AttemptId, JobScheduled>,
    stops: Vec<JobEvicted>,
}

impl Changes {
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

    fn leave_out(&mut self, anyway: &Changes, own: &JobKey) {
        let starts: BTreeSet<_> =
            anyway.starts.values().map(|it| (&it.job, &it.group, it.index)).collect();
        let stops: BTreeSet<_> = anyway.stops.iter().map(|it| (it.attempt, it.reason)).collect();
        self.starts
            .retain(|_, it| it.job == *own || !starts.contains(&(&it.job, &it.group, it.index)));
        self.stops.retain(|it| it.job == *own || !stops.contains(&(it.attempt, it.reason)));
    }
}
