//! Attempts that have run on this host, and of which the journal has lost the claim.
//!
//! The first slice settles each. One that the log still wants gets its claim back, and its runs are
//! adopted. Any other is stopped, and until it is gone nothing new starts: what it is a copy of,
//! and which ports it holds, went with its claim.

use std::collections::BTreeSet;

use orch_core::{AttemptId, AttemptStatus, InstanceState, Timestamp};

use crate::{
    Action, Reconciler,
    attempt::Attempt,
    run::{RunEnd, RunId, Traces},
};

/// The newest are offered to a leader that has given the host up.
const MAX_IN_HELLO: usize = 4096;

#[derive(Default)]
pub(crate) struct Unclaimed {
    pub(crate) traces: Traces,
    stopping: BTreeSet<RunId>,
}

impl Unclaimed {
    pub(crate) fn is_stopping_any(&self) -> bool {
        !self.stopping.is_empty()
    }

    /// Those that are worth taking back. Their true status follows once the slice has their spec.
    pub(crate) fn for_hello(&self) -> impl Iterator<Item = (AttemptId, AttemptStatus)> {
        let sound = self.traces.iter().rev().filter(|(_, tasks)| {
            let mut own = tasks.values().filter(|trace| trace.was_stopped != Some(true));
            own.any(|trace| trace.is_alive || trace.end == Some(RunEnd::Exited { code: 0 }))
        });
        let status = AttemptStatus { state: InstanceState::Starting, ..Default::default() };
        sound.take(MAX_IN_HELLO).map(move |(id, _)| (*id, status.clone()))
    }
}

impl Reconciler {
    /// Needs a slice that is current.
    pub(crate) fn settle_unclaimed(&mut self, now: Timestamp) {
        for (id, traces) in std::mem::take(&mut self.unclaimed.traces) {
            if let Some(assignment) = self.slice.assignments.get(&id) {
                self.take_over(Attempt::rebuilt(assignment, &traces, self.settings.boot, now));
                continue;
            }
            let unended = traces.iter().filter(|(_, trace)| trace.end.is_none());
            for (task, trace) in unended {
                let run = RunId { attempt: id, task: *task, run: trace.run };
                self.unclaimed.stopping.insert(run);
                self.effects.actions.extend([Action::Adopt(run), Action::Stop(run)]);
            }
            self.forget_if_gone(id);
        }
    }

    pub(crate) fn unclaimed_run_ended(&mut self, run: RunId) {
        if self.unclaimed.stopping.remove(&run) {
            self.forget_if_gone(run.attempt);
            self.dirty.append(&mut self.crowded_out);
        }
    }

    fn forget_if_gone(&mut self, id: AttemptId) {
        if !self.unclaimed.stopping.iter().any(|run| run.attempt == id) {
            self.effects.actions.push(Action::Forgotten(id));
        }
    }
}
