//! Stopping a run: first its `pre_stop` command, if it has one, and then the signal.

use super::{Attempt, KILLED, Process, cut};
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

    pub(crate) fn pre_stop_ended(&mut self, id: RunId, result: Result<(), String>) {
        let Some(run) = self.awaited(id) else { return };
        run.pre_stop = PreStop::Ended;
        // A command that makes its task exit is killed along with it.
        if let Some(why) = result.err().filter(|why| *why != format!("exit code {KILLED}")) {
            self.change().tasks[id.task as usize].failed_pre_stop = Some(cut(why));
        }
    }

    /// The message, followed by what went wrong with any `pre_stop` command.
    pub(super) fn with_failed_pre_stops(&self, message: Option<String>) -> Option<String> {
        let failures = self.claim.progress.tasks.iter().enumerate().filter_map(|(at, task)| {
            let why = task.failed_pre_stop.as_ref()?;
            Some(format!("the pre_stop command of task {} failed: {why}", self.task_name(at)))
        });
        message.into_iter().chain(failures).reduce(|all, next| all + "; " + &next).map(cut)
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
