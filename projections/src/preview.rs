//! What a submission would do, found by deciding it on a fork of the state.

mod difference;
pub(crate) mod willing;

use std::{collections::BTreeMap, sync::Arc};

pub use difference::FieldChange;
use orch_core::{
    Actor, Command, Fact, JobEvicted, JobScheduled, Refusal, Request, State, Timestamp,
    spec::JobSpec,
};
use willing::Fork;

use crate::{Settings, Survey, Wait};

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
        let command = Command::SubmitJob { spec: spec.clone(), again, if_version };
        let outcome = fork.decide(Request { actor: Actor::LEADER, key: None, command })?;
        let submitted = outcome.seq.and(fork.state().job(&key));
        let next_version = submitted.map(|job| job.current().number);

        let (mut starts, mut stops) = (BTreeMap::new(), Vec::new());
        let is_settled = fork.settle(|fact| match fact {
            Fact::JobScheduled(start) => drop(starts.insert(start.attempt, start)),
            Fact::JobEvicted(stop) if starts.remove(&stop.attempt).is_none() => stops.push(stop),
            _ => {}
        });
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
            starts: starts.into_values().collect(),
            stops,
            waits,
            is_complete: was_settled && is_settled && has_all_fields,
        })
    }
}
