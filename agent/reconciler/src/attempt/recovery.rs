//! Brings a claim that is behind, or lost, up to what the host shows of its runs.

use std::collections::BTreeMap;

use orch_core::{
    AttemptStatus, EndReason, Hash, InstanceState, Timestamp, protocol::feed::Assignment,
};

use super::{Attempt, Process, Saving, ended};
use crate::{
    claim::{Claim, Phase, Standing, TaskProgress},
    run::{Measures, RunEnd, RunId, Trace},
};

impl Attempt {
    /// Takes up a claim from the journal, which may be an older one.
    pub(crate) fn caught_up(mut claim: Claim, traces: &BTreeMap<u32, Trace>, boot: Hash) -> Self {
        let (as_found, count) = (claim.progress.clone(), claim.group().tasks.len());
        let tasks = &mut claim.progress.tasks;
        if traces.values().any(|trace| trace.is_alive) {
            // An agent may have given it up as never started.
            let over = Phase::Ended(InstanceState::Stopped);
            tasks.resize(count, TaskProgress { phase: over, ..Default::default() });
        }
        for (task, trace) in tasks.iter_mut().zip(0..).map(|(task, at)| (task, traces.get(&at))) {
            let Some(trace) = trace else { continue };
            let is_behind = match task.phase {
                Phase::Waiting => true,
                Phase::Claimed { .. } => trace.run > task.run,
                Phase::BackingOff { .. } | Phase::Ended(_) => {
                    trace.run > task.run || trace.is_alive
                }
            };
            if is_behind {
                let at = trace.started_at.unwrap_or_default();
                if task.phase == Phase::Waiting {
                    task.interval_start = at;
                }
                (task.run, task.phase) = (task.run.max(trace.run), Phase::Claimed { at });
                (task.failed_check, task.outdated) = (None, false);
            }
        }
        let saving = if claim.progress == as_found { Saving::Saved } else { Saving::Changed };
        let mut attempt = Attempt { saving, ..Attempt::recovered(claim, boot) };
        attempt.note_stops(traces, false);
        attempt
    }

    /// In place of a claim that is lost. The log knows what the host does not show.
    pub(crate) fn rebuilt(
        assignment: &Assignment,
        traces: &BTreeMap<u32, Trace>,
        boot: Hash,
        now: Timestamp,
    ) -> Self {
        let mut verdict = None;
        let task = |position: usize| {
            let logged = assignment.status.tasks.get(position).cloned().unwrap_or_default();
            let trace = traces.get(&(position as u32));
            let trace = trace.filter(|trace| trace.is_alive || trace.run >= logged.restarts);
            let phase = match logged.state {
                state if state.has_ended() => Phase::Ended(state),
                _ if trace.is_some() => Phase::Waiting,
                InstanceState::Pending => Phase::Waiting,
                InstanceState::Starting if logged.exit_code.is_none() => Phase::Waiting,
                _ => {
                    verdict = Some(without_record());
                    Phase::Ended(InstanceState::Lost)
                }
            };
            let (run, exit_code) = (logged.restarts, logged.exit_code);
            let measures = Some(Measures {
                started_at: logged.started_at,
                ended_at: logged.ended_at,
                cpu_time_ms: logged.cpu_time_ms,
                peak_memory_bytes: logged.peak_memory_bytes,
                exit_code,
            });
            let interval_start = now;
            TaskProgress { run, exit_code, phase, interval_start, measures, ..Default::default() }
        };
        let tasks = (0..assignment.group().tasks.len()).map(task).collect();
        let mut claim = Attempt::fresh(assignment, boot, tasks, verdict).claim;
        if traces.values().any(|trace| trace.is_of_earlier_boot) {
            claim.progress.boot = Hash::of(b"an earlier boot");
        }
        if assignment.status.is_healthy() {
            claim.progress.checks.fill(Standing::Passing);
        }
        let mut attempt = Attempt::caught_up(claim, traces, boot);
        attempt.note_stops(traces, assignment.evicted);
        // The verdict went with the claim, and without one the attempt would end as a success.
        for (position, task) in attempt.claim.progress.tasks.clone().iter().enumerate() {
            if let Phase::Ended(state @ (InstanceState::Failed | InstanceState::Lost)) = task.phase
            {
                let message = format!("task {} ended as {state}", attempt.task_name(position));
                let verdict = ended(state, None, message);
                attempt.end_as(position, AttemptStatus { exit_code: task.exit_code, ..verdict });
            }
        }
        attempt.saving = Saving::Changed;
        attempt
    }

    /// A run that the log has seen start is not begun again, though its run file is gone.
    pub(crate) fn lose_vanished(&mut self, logged: &AttemptStatus, now: Timestamp) {
        let has_run = |id: &RunId| {
            let task = logged.tasks.get(id.task as usize);
            task.is_some_and(|it| it.state == InstanceState::Running && it.restarts == id.run)
        };
        for id in self.unlaunched().filter(has_run).collect::<Vec<_>>() {
            self.runs[id.task as usize].process = Process::Adopting;
            self.run_ended(id, RunEnd::SupervisorDied, now);
        }
    }

    /// The exit of a run that was told to stop is not its own, whatever the claim remembers.
    fn note_stops(&mut self, traces: &BTreeMap<u32, Trace>, if_unknown: bool) {
        let runs = self.runs.iter_mut().zip(&self.claim.progress.tasks).zip(0..);
        for ((run, task), position) in runs.filter(|((run, _), _)| run.process == Process::Adopting)
        {
            let trace = traces.get(&position).filter(|trace| trace.run == task.run);
            run.signalled |= trace.is_some_and(|trace| trace.was_stopped.unwrap_or(if_unknown));
        }
    }
}

pub(crate) fn without_record() -> AttemptStatus {
    let message = "its agent has no record of it".into();
    ended(InstanceState::Lost, Some(EndReason::HostRestarted), message)
}
