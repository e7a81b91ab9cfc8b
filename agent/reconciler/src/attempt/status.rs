//! How the states of an attempt's tasks add up to its own.

use orch_core::{
    AttemptStatus, EndReason, FormatVersion, InstanceState, TaskStatus,
    protocol::restore_sync::Recollection, spec::TaskRole,
};

use super::{Attempt, Saving, cut, order::is_work};
use crate::claim::Phase;

impl Attempt {
    /// For a server whose log is not known yet, and was last seen at this format.
    pub(crate) fn greeting(&self, format: FormatVersion) -> AttemptStatus {
        self.status().in_format(format.max(self.claim.progress.format))
    }

    pub(crate) fn recollection(&self, format: FormatVersion) -> Recollection {
        let mut placement = self.claim.progress.placement.clone();
        placement.item.clear();
        let attempts = vec![(placement, self.greeting(format))];
        Recollection { spec: self.claim.spec.clone(), attempts }
    }

    pub(super) fn live_status(&self, tasks: &[TaskStatus]) -> AttemptStatus {
        use InstanceState::*;
        let starting = tasks.iter().position(|task| task.state == Starting);
        let waiting = self.those(TaskRole::is_main).find(|main| tasks[*main].state == Pending);
        let (state, message, unhealthy) = match starting.or(waiting) {
            Some(position) => (Starting, self.why_waiting(position), !self.probing.is_empty()),
            None => {
                let why = self.why_leaving().or_else(|| self.why_unhealthy());
                (
                    Running,
                    why.clone().or_else(|| self.why_behind()).or_else(|| self.why_not_replaced()),
                    why.is_some(),
                )
            }
        };
        let renewal = self.claim.progress.renewal.map(|renewal| renewal.number);
        AttemptStatus {
            state,
            message: message.map(cut),
            unhealthy,
            renewal,
            preflight: self.preflight.clone(),
            ..Default::default()
        }
    }

    fn why_not_replaced(&self) -> Option<String> {
        Some(format!(
            "its replacement is not ready: {}",
            self.preflight.as_ref()?.result.problem()?
        ))
    }

    pub(super) fn outcome(&self, tasks: &[TaskStatus]) -> AttemptStatus {
        use InstanceState::*;
        let plain = |state, exit_code| AttemptStatus { state, exit_code, ..Default::default() };
        let succeeded = |position: usize| tasks[position].state == Succeeded;
        // The work may finish between a verdict and its stop.
        let finished = !tasks.is_empty() && self.those(|role| !role.sidecar).all(succeeded);
        let stopped = self.those(is_work).find(|position| tasks[*position].state == Stopped);
        match (&self.claim.progress.verdict, stopped) {
            (Some(verdict), _) if !finished || verdict.reason == Some(EndReason::OutOfMemory) => {
                verdict.clone()
            }
            (_, Some(position)) if !self.leader().is_some_and(succeeded) => {
                plain(Stopped, tasks[position].exit_code)
            }
            _ => plain(Succeeded, Some(0)),
        }
    }

    fn why_waiting(&self, position: usize) -> Option<String> {
        let (name, task) = (self.task_name(position), &self.claim.progress.tasks[position]);
        match (task.phase, task.exit_code) {
            (Phase::BackingOff { delay, .. }, Some(code)) => {
                Some(format!("{} and restarts after {delay}", self.how_it_ended(position, code)))
            }
            (Phase::Waiting, _) if self.claim.group().hold => {
                Some("it is held: its tasks start when its group's `hold` is taken off".into())
            }
            (Phase::Waiting, _) => self.awaited_prestart(position).map(|first| {
                let is_checked = self.role(first).wait_for_checks && self.is_running(first);
                let check = self.worst_check(|subjects| is_checked && subjects.contains(&first));
                let because = check.map_or(String::new(), |why| format!(": {why}"));
                format!("waiting for prestart task {}{because}", self.task_name(first))
            }),
            _ if self.saving == Saving::Failed => {
                Some(format!("task {name} cannot restart until the agent can write to its disk"))
            }
            _ => self.runs[position].preparing.clone(),
        }
    }
}
