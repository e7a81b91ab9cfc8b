use serde::{Deserialize, Serialize};

use crate::{JobKey, Name, spec::Number};

/// What the leader's server has measured for a group's scaling rules. It never enters the log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoadReport {
    pub job: JobKey,
    pub group: Name,
    /// It says nothing about another version of the job.
    pub version: u32,
    /// How many of the group's instances were healthy, and so shared the load.
    pub healthy: u32,
    /// For each rule: its metric's points, oldest first, or why it has none.
    pub metrics: Vec<Result<Vec<Number>, String>>,
}
