//! Templates and their runs.

use std::collections::BTreeMap;

use orch_core::{
    Blob, JobKey, JobPhase, Name, Seq, State, Timestamp,
    spec::{Parameters, Schedule},
    state::Job,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::JobSummary;

/// Of those that have not finished, and of those that have.
const SHOWN_CHILDREN: usize = 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Dispatch {
    pub meta: BTreeMap<String, String>,
    pub payload: Option<Blob>,
    /// One caller's dispatches of one job with the same key make one run.
    pub idempotency_key: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Dispatched {
    /// Of its `job_run_requested`.
    pub seq: Seq,
    pub namespace: Name,
    /// The child job, which exists once its turn has come.
    pub name: Name,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TemplateDetail {
    pub schedule: Option<Box<Schedule>>,
    pub parameters: Option<Box<Parameters>>,
    pub next_tick: Option<Timestamp>,
    /// Runs that wait for their turn.
    pub waiting: usize,
    /// Children that have not finished.
    pub live: usize,
    /// The newest that have not finished, then the newest that have.
    pub children: Vec<JobSummary>,
}

/// A template's runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RunCounts {
    /// Those that have not finished.
    pub live: usize,
    pub waiting: usize,
    /// Those that have failed since the last that completed, as far as they have not retired.
    pub failed: usize,
    pub last_success: Option<Timestamp>,
}

impl RunCounts {
    pub(crate) fn of(state: &State, template: &JobKey) -> Option<Self> {
        let runs = state.runs().of(template)?;
        let newest = runs.finished.iter().rev();
        let phases = newest.filter_map(|(_, name)| Some(state.job(&template.sibling(name))?.phase));
        let lately = phases.take_while(|phase| *phase != JobPhase::Completed);
        Some(RunCounts {
            live: runs.live.len(),
            waiting: runs.waiting.len(),
            failed: lately.filter(|phase| *phase == JobPhase::Failed).count(),
            last_success: runs.last_success,
        })
    }
}

impl TemplateDetail {
    pub(crate) fn of(state: &State, job: &Job) -> Option<Self> {
        let runs = state.runs().of(&job.key).filter(|_| job.spec().is_template())?;
        let calendar = runs.schedule.as_ref().and_then(|schedule| schedule.calendar().ok());
        let newest = [&runs.live, &runs.finished].map(|all| all.iter().rev().take(SHOWN_CHILDREN));
        let children = newest.into_iter().flatten().filter_map(|(_, name)| {
            state.job(&JobKey { namespace: job.key.namespace.clone(), name: name.clone() })
        });
        Some(TemplateDetail {
            schedule: job.spec().schedule.clone(),
            parameters: job.spec().parameters.clone(),
            next_tick: calendar.and_then(|calendar| calendar.next(runs.ticked_until)),
            waiting: runs.waiting.len(),
            live: runs.live.len(),
            children: children.map(|child| JobSummary::of(child)).collect(),
        })
    }
}
