//! Stopping a run: first its `pre_stop` command, if it has one, and then the signal.

use super::{Attempt, Process};
use crate::run::RunId;

/// It is not in the claim, so an agent that restarts meanwhile runs the command again.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum PreStop {
    #[default]
    NotRun,
    Running,
    Ended,
}

impl Attempt {
    /// One still being adopted waits, in case it has ended by itself.
    fn due_to_stop(&self, pre_stop: impl Fn(PreStop) -> bool) -> Vec<RunId> {
        let due = self.tasks().filter(|(id, _, run)| {
            matches!(run.process, Process::Launching | Process::Running(_))
                && !run.stop_sent
                && pre_stop(run.pre_stop)
                && self.must_stop(id.task as usize)
        });
        due.map(|(id, ..)| id).collect()
    }

    /// The runs whose command is to start now.
    pub(crate) fn take_pre_stops(&mut self) -> Vec<RunId> {
        let mut due = self.due_to_stop(|it| it == PreStop::NotRun);
        due.retain(|id| {
            self.is_running(id.task as usize)
                && !self.claim.task(id.task as usize).pre_stop.is_empty()
        });
        for id in &due {
            // The command may be what makes it exit.
            let run = &mut self.runs[id.task as usize];
            (run.signalled, run.pre_stop) = (true, PreStop::Running);
        }
        due
    }

    pub(crate) fn pre_stop_ended(&mut self, id: RunId) {
        self.awaited(id).into_iter().for_each(|run| run.pre_stop = PreStop::Ended);
    }

    /// The runs to signal now.
    pub(crate) fn take_stops(&mut self) -> Vec<RunId> {
        let due = self.due_to_stop(|it| it != PreStop::Running);
        for id in &due {
            let run = &mut self.runs[id.task as usize];
            (run.signalled, run.stop_sent) = (true, true);
        }
        due
    }
}
