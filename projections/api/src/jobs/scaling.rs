//! Where a group stands with its scaling policy.

use orch_core::{Name, ScalingHold, Timestamp, state::Job};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GroupScaling {
    pub min: u32,
    pub max: u32,
    /// Whether its rules are followed now. They are not during a rollout.
    pub follows_load: bool,
    pub last_step: Option<StepTaken>,
    /// What keeps its count from following its load.
    pub held: Option<ScalingHold>,
    /// The same, for people.
    pub message: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct StepTaken {
    pub time: Timestamp,
    pub from: u32,
    pub to: u32,
    /// Why.
    pub message: String,
}

impl GroupScaling {
    pub fn of(job: &Job, group: &Name) -> Option<Self> {
        let scaling = job.spec().groups.get(group)?.life.scaling.as_ref()?;
        let record = job.life.scaling.get(group).cloned().unwrap_or_default();
        let follows_load = job.autoscaled().any(|(name, _)| name == group);
        let (held, message) = record.hold.filter(|_| follows_load).unzip();
        let last_step = record.last.map(|it| StepTaken {
            time: it.time,
            from: it.step.from,
            to: it.step.to,
            message: it.step.message,
        });
        let (min, max) = (scaling.min, scaling.max);
        Some(GroupScaling { min, max, follows_load, last_step, held, message })
    }
}
