//! A time limit that changes while the attempt runs.

use std::collections::BTreeMap;

use orch_core::{Millis, Timestamp, model::limits::MAX_DURATION_MS};

use super::{Attempt, order::is_poststop};
use crate::claim::TimeLimit;

/// For the agent to see a `pre_stop` command run out of time before the task is signalled.
const SLACK: Millis = Millis::seconds(1);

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

    /// The deadlines to tell the supervisors, each with its tasks, if they may have others.
    pub(crate) fn take_deadlines(&mut self) -> BTreeMap<Timestamp, Vec<u32>> {
        let (progress, mut deadlines) = (&self.claim.progress, BTreeMap::<_, Vec<_>>::new());
        let has_changed = progress.time_limit.is_some() && !self.has_ended();
        let Some(started_at) = progress.started_at.filter(|_| has_changed) else {
            return deadlines;
        };
        let deadline = self.work_deadline().unwrap_or(started_at + Millis(MAX_DURATION_MS));
        if self.told_deadline.replace(deadline) != Some(deadline) {
            for task in self.those(|role| !is_poststop(role)) {
                deadlines.entry(deadline + self.pre_stop_time(task)).or_default().push(task as u32);
            }
        }
        deadlines
    }

    /// Only the agent runs a `pre_stop` command, so a supervisor leaves it this long past a deadline.
    pub(super) fn pre_stop_time(&self, position: usize) -> Millis {
        let task = self.claim.task(position);
        if task.pre_stop.is_empty() { Millis(0) } else { Millis(task.kill_timeout_ms.0 + SLACK.0) }
    }
}
