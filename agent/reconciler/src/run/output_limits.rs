//! How much of a run's output is kept.

use orch_core::spec::{JobKind, OutputLimits, TaskSpec};

/// As a launch's `max_files`.
pub const UNCOUNTED: u32 = u32::MAX;

pub fn default_limits() -> OutputLimits {
    TaskSpec::native(Vec::new()).output
}

/// A stored spec cannot say whether its limits were chosen, so the defaults stand for no choice.
pub fn limits_of(kind: JobKind, task: &TaskSpec) -> OutputLimits {
    match kind == JobKind::Batch && task.output == default_limits() {
        true => OutputLimits { max_files: UNCOUNTED, ..task.output },
        false => task.output,
    }
}
