//! What a task asks of its GPUs, beside their number.

use serde::{Deserialize, Serialize};

use super::{Constraint, TaskSpec};
use crate::{
    Name, is_default,
    model::gpu::{WHOLE, is_gpu},
};

/// It holds for each of the task's GPUs.
#[derive(
    Clone,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
)]
#[serde(default, deny_unknown_fields)]
pub struct GpuRequest {
    /// The least thousandths of the GPU. Absent for the whole of it.
    #[serde(skip_serializing_if = "is_default")]
    pub share_millis: Option<u32>,
    /// The GPU has this much, and a share grows until its part of the memory is as large.
    #[serde(skip_serializing_if = "is_default")]
    pub memory_bytes: u64,
    /// Any of these will do.
    #[serde(skip_serializing_if = "is_default")]
    pub models: Vec<String>,
    /// On the GPU's own attributes, such as `model` and `memory_mib`.
    #[serde(skip_serializing_if = "is_default")]
    pub constraints: Vec<Constraint>,
}

impl GpuRequest {
    /// The share of a task that asks for memory alone.
    pub const LEAST_SHARE: u32 = 1;

    pub fn least_millis(&self) -> u32 {
        self.share_millis.unwrap_or(WHOLE)
    }

    /// What it takes of a GPU with this much memory. None if that is too little.
    pub fn millis_of(&self, memory_bytes: Option<u64>) -> Option<u32> {
        if self.memory_bytes == 0 {
            return Some(self.least_millis());
        }
        let all = memory_bytes.filter(|all| *all >= self.memory_bytes)?;
        let part = (u128::from(self.memory_bytes) * u128::from(WHOLE)).div_ceil(all.into());
        Some(self.least_millis().max(part as u32))
    }

    /// Whether some GPUs will not do, however free they are.
    pub fn is_particular(&self) -> bool {
        self.memory_bytes > 0 || !self.models.is_empty() || !self.constraints.is_empty()
    }
}

impl TaskSpec {
    /// The kinds under which it asks for GPUs, each with a count.
    pub fn gpus(&self) -> impl Iterator<Item = (&Name, u32)> {
        let gpus = self.devices.iter().filter(|(kind, count)| is_gpu(kind) && **count > 0);
        gpus.map(|(kind, count)| (kind, *count))
    }

    /// Asks for thousandths of a GPU: a share of one, or whole ones.
    pub fn ask_for_gpus(&mut self, millis: u64) -> Result<(), &'static str> {
        let (whole, part) = (millis / u64::from(WHOLE), (millis % u64::from(WHOLE)) as u32);
        match (u32::try_from(whole).unwrap_or(u32::MAX), part) {
            (0, 0) => drop(self.devices.remove(&Name::GPU)),
            (count, 0) => drop(self.devices.insert(Name::GPU, count)),
            (0, part) => {
                self.devices.insert(Name::GPU, 1);
                self.gpu.share_millis = Some(part);
            }
            _ => return Err("a share cannot span GPUs; ask for less than 1, or for whole ones"),
        }
        Ok(())
    }
}
