//! A time limit that changes while the attempt runs.

use orch_core::{Millis, Timestamp, model::limits::MAX_DURATION_MS};

use super::{Attempt, order::is_poststop};
use crate::claim::TimeLimit;

impl Attempt {
    pub(crate) fn set_time_limit(&mut self, ms: Option<Millis>) {
        if ms == self.claim.time_limit() {
            return;
        }
        // The start of an attempt without a limit was not noted, so it counts from the claim.
        let started = (0..self.runs.len()).filter(|position| self.has_started(*position));
        let claimed_at = started.map(|it| self.claim.progress.tasks[it].interval_start).min();
        let progress = self.change();
        progress.time_limit = Some(TimeLimit { ms });
        progress.started_at = progress.started_at.or(claimed_at);
    }

    /// The deadline to tell the supervisors of these tasks, if they may have another.
    pub(crate) fn take_deadline(&mut self) -> Option<(Vec<u32>, Timestamp)> {
        let progress = &self.claim.progress;
        progress.time_limit.filter(|_| !self.has_ended())?;
        let never = progress.started_at? + Millis(MAX_DURATION_MS);
        let deadline = self.work_deadline().unwrap_or(never);
        (self.told_deadline.replace(deadline) != Some(deadline)).then(|| {
            (self.those(|role| !is_poststop(role)).map(|task| task as u32).collect(), deadline)
        })
    }
}
