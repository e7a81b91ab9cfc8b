//! Plays a workload, from the log or a trace, through the real controllers on a simulated clock.
//!
//! One `ledger` measures the real events and the simulated ones, so their `figures` can be compared.

mod figures;
mod ledger;
mod past;
mod playback;
mod timings;
mod workload;

use std::collections::BTreeMap;

use orch_core::{Amounts, Name, Refusal, Timestamp};
use serde::Serialize;

use self::playback::Playback;
pub use self::{
    figures::{Figures, Measured, Timeline},
    past::Past,
    workload::{TracedRun, Workload},
};
use crate::{Policy, Supposition};

/// What differs from the workload's own cluster, from its start to its end.
#[derive(Clone, Debug, Default)]
pub struct Scenario {
    /// Of its queues, only the weights count.
    pub supposition: Supposition,
    pub caps: BTreeMap<Name, Amounts>,
    pub policy: Policy,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Simulation {
    pub from: Timestamp,
    /// The log's last event in the period, or the trace's last arrival.
    pub to: Timestamp,
    pub simulated: Measured,
    /// None for a trace that does not say how long its jobs waited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actual: Option<Measured>,
    pub assumptions: Vec<String>,
}

impl Simulation {
    /// `progress` is told how many of the workload's jobs have finished, and how many it has.
    pub fn of(
        workload: &Workload,
        scenario: &Scenario,
        progress: impl FnMut(u64, u64),
    ) -> Result<Self, Refusal> {
        let (played, assumed) = Playback::start(workload, scenario)?.run(progress)?;
        let (simulated, actual) = figures::measure(workload, &played);
        let assumptions = workload.assumptions.iter().cloned().chain(assumed).collect();
        Ok(Simulation { from: workload.from, to: workload.to, simulated, actual, assumptions })
    }
}

/// A sentence for each kind of case that there was, with how often.
fn noted<const N: usize>(cases: [(usize, String); N]) -> impl Iterator<Item = String> {
    cases.into_iter().filter(|it| it.0 > 0).map(|(count, text)| format!("{text} ({count})."))
}
