//! What the host itself shows of runs, whatever the journal says.

use std::collections::BTreeMap;

use orch_core::{AttemptId, Timestamp, spec::DriverKind};

use super::RunEnd;

/// By attempt, and then by task.
pub type Traces = BTreeMap<AttemptId, BTreeMap<u32, Trace>>;

/// The last run of a task.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trace {
    pub run: u32,
    /// A supervisor is still at it.
    pub is_alive: bool,
    /// Without one, something of it may still run.
    pub end: Option<RunEnd>,
    /// Whether an agent told it to stop. `None` if that is not on record.
    pub was_stopped: Option<bool>,
    pub is_of_earlier_boot: bool,
    /// Of the task's earliest run on record, since boot.
    pub started_at: Option<Timestamp>,
    /// `None` for a process.
    pub driver: Option<DriverKind>,
}
