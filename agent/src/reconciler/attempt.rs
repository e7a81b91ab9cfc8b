//! One attempt on its host: how its tasks' runs add up to a status.

use orch_core::{
    AttemptStatus, EndReason, Hash, InstanceState, Millis, Obstacle, TaskStatus, Timestamp,
    limits::MAX_MESSAGE_BYTES, slice::Assignment, spec::JobKind,
};

use super::claim::{Claim, Phase, Progress, StopOrder, TaskProgress};
use crate::process::{RunEnd, RunId};

/// A run at least this long resets its task's back-off.
pub(super) const HEALTHY_RUN: Millis = Millis::seconds(60);

pub(super) struct Attempt {
    pub(super) claim: Claim,
    /// One for each task.
    runs: Vec<Run>,
    pub(super) saving: Saving,
    /// It counts against the host's capacity and ports.
    pub(super) holds_room: bool,
    pub(super) sent: Option<Sent>,
    /// Claimed in an earlier boot.
    rebooted: bool,
}

#[derive(Clone, Copy, Default)]
struct Run {
    process: Process,
    /// It may have been told to stop, so its exit is not its own.
    signalled: bool,
    stop_sent: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Process {
    #[default]
    Absent,
    Adopting,
    Launching,
    Running(u32),
}

/// How the claim in memory stands to the one in the journal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Saving {
    Changed,
    Writing,
    Saved,
    Failed,
}

pub(super) struct Sent {
    pub(super) revision: u32,
    pub(super) status: AttemptStatus,
    pub(super) repeat_at: Timestamp,
}

impl Attempt {
    pub(super) fn claimed(assignment: &Assignment, boot: Hash, now: Timestamp) -> Self {
        let task =
            TaskProgress { run: 0, streak: 0, exit_code: None, phase: Phase::Claimed { at: now } };
        Self::fresh(assignment, boot, vec![task; assignment.group().tasks.len()], None)
    }

    /// One that ends as `verdict` without running.
    pub(super) fn unstarted(assignment: &Assignment, boot: Hash, verdict: AttemptStatus) -> Self {
        Self::fresh(assignment, boot, Vec::new(), Some(verdict))
    }

    fn fresh(
        assignment: &Assignment,
        boot: Hash,
        tasks: Vec<TaskProgress>,
        verdict: Option<AttemptStatus>,
    ) -> Self {
        let runs = vec![Run::default(); tasks.len()];
        let placement = assignment.placement.clone();
        let progress = Progress { placement, boot, tasks, stop: None, verdict };
        let claim = Claim { spec: assignment.spec.clone(), progress };
        let saving = Saving::Changed;
        Attempt { claim, runs, saving, holds_room: false, sent: None, rebooted: false }
    }

    /// Takes up a claim from the journal. The caller adopts [`Attempt::adopting`].
    pub(super) fn recovered(claim: Claim, boot: Hash) -> Self {
        let progress = &claim.progress;
        let signalled = progress.stop.is_some() || progress.verdict.is_some();
        let run = |task: &TaskProgress| match task.phase {
            Phase::Claimed { .. } => {
                Run { process: Process::Adopting, signalled, stop_sent: false }
            }
            _ => Run::default(),
        };
        let runs = progress.tasks.iter().map(run).collect();
        let rebooted = progress.boot != boot;
        Attempt { claim, runs, saving: Saving::Saved, holds_room: false, sent: None, rebooted }
    }

    fn tasks(&self) -> impl Iterator<Item = (RunId, &TaskProgress, &Run)> {
        let attempt = self.claim.id();
        let tasks = self.claim.progress.tasks.iter().zip(&self.runs).zip(0..);
        tasks.map(move |((progress, run), task)| {
            (RunId { attempt, task, run: progress.run }, progress, run)
        })
    }

    pub(super) fn adopting(&self) -> impl Iterator<Item = RunId> {
        self.tasks().filter(|(.., run)| run.process == Process::Adopting).map(|(id, ..)| id)
    }

    /// Runs that are claimed and known not to have started.
    pub(super) fn unlaunched(&self) -> impl Iterator<Item = RunId> {
        let due = |task: &TaskProgress, run: &Run| {
            matches!(task.phase, Phase::Claimed { .. }) && run.process == Process::Absent
        };
        self.tasks().filter(move |(_, task, run)| due(task, run)).map(|(id, ..)| id)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.claim.progress.tasks.iter().all(|task| matches!(task.phase, Phase::Ended(_)))
    }

    pub(super) fn has_process(&self) -> bool {
        self.runs.iter().any(|run| run.process != Process::Absent)
    }

    pub(super) fn is_orphan(&self) -> bool {
        self.claim.progress.stop == Some(StopOrder::Orphaned)
    }

    fn is_stopping(&self) -> bool {
        self.claim.progress.stop.is_some() || self.claim.progress.verdict.is_some()
    }

    /// A run is about to be heard of, so the present status is not worth an event.
    pub(super) fn is_in_flux(&self) -> bool {
        self.tasks().any(|(_, task, run)| match (task.phase, run.process) {
            (Phase::Claimed { .. }, Process::Absent) => self.saving != Saving::Failed,
            (_, process) => matches!(process, Process::Adopting | Process::Launching),
        })
    }

    fn change(&mut self) -> &mut Progress {
        self.saving = Saving::Changed;
        &mut self.claim.progress
    }

    pub(super) fn order_stop(&mut self, order: StopOrder) {
        if self.claim.progress.stop != Some(order) && !self.is_orphan() {
            self.change().stop = Some(order);
        }
    }

    /// The lease is about to end. An attempt without a process can wait for the next one.
    pub(super) fn wind_down(&mut self) {
        if self.has_process() && !self.is_stopping() {
            self.decide(lease_ended());
        }
    }

    /// The first verdict stands.
    fn decide(&mut self, verdict: AttemptStatus) {
        self.change().verdict.get_or_insert(verdict);
    }

    /// The claim could not be written. If nothing has run, another host can have the attempt.
    pub(super) fn save_failed(&mut self) {
        self.saving = Saving::Failed;
        let first_runs = self.unlaunched().filter(|id| id.run == 0).count();
        if first_runs > 0 && first_runs == self.runs.len() {
            self.decide(returned(Obstacle::DiskFull));
            self.change().tasks.clear();
            self.runs.clear();
        }
    }

    /// Ends or restarts the tasks that have no process. Gives the time of the next restart.
    pub(super) fn advance(&mut self, now: Timestamp) -> Option<Timestamp> {
        let mut next_restart = None;
        for position in 0..self.runs.len() {
            let phase = self.claim.progress.tasks[position].phase;
            if self.runs[position].process != Process::Absent || matches!(phase, Phase::Ended(_)) {
                continue;
            }
            if self.rebooted && !self.is_stopping() {
                self.decide(host_restarted());
            }
            if self.is_stopping() {
                self.change().tasks[position].phase = Phase::Ended(InstanceState::Stopped);
            } else if let Phase::BackingOff { until, .. } = phase {
                if until <= now {
                    let task = &mut self.change().tasks[position];
                    (task.run, task.phase) = (task.run + 1, Phase::Claimed { at: now });
                } else {
                    next_restart = Some(until.min(next_restart.unwrap_or(until)));
                }
            }
        }
        next_restart
    }

    pub(super) fn launched(&mut self, id: RunId) {
        self.runs[id.task as usize].process = Process::Launching;
    }

    /// The runs to stop now. One still being adopted waits, in case it has ended by itself.
    pub(super) fn take_stops(&mut self) -> Vec<RunId> {
        let alive = |run: &Run| matches!(run.process, Process::Launching | Process::Running(_));
        let due =
            self.tasks().filter(|(.., run)| self.is_stopping() && alive(run) && !run.stop_sent);
        let stops: Vec<RunId> = due.map(|(id, ..)| id).collect();
        for id in &stops {
            let run = &mut self.runs[id.task as usize];
            (run.signalled, run.stop_sent) = (true, true);
        }
        stops
    }

    /// The run with this ID, unless news of it is late or repeated.
    fn awaited(&mut self, id: RunId) -> Option<&mut Run> {
        self.claim.progress.tasks.get(id.task as usize).filter(|task| task.run == id.run)?;
        Some(&mut self.runs[id.task as usize]).filter(|run| run.process != Process::Absent)
    }

    pub(super) fn run_started(&mut self, id: RunId, pid: u32) {
        if let Some(run) = self.awaited(id) {
            run.process = Process::Running(pid);
        }
    }

    pub(super) fn run_ended(&mut self, id: RunId, end: RunEnd, now: Timestamp) {
        let Some(Run { signalled, .. }) = self.awaited(id).map(std::mem::take) else { return };
        let position = id.task as usize;
        let state = match end {
            RunEnd::Exited { code } => {
                self.change().tasks[position].exit_code = Some(code);
                if !signalled {
                    return self.exited_by_itself(position, code, now);
                }
                InstanceState::Stopped
            }
            // The claim is saved again, since the agent that wrote it may have died before its sync.
            RunEnd::NeverLaunched if !self.rebooted => return self.saving = Saving::Changed,
            RunEnd::NeverLaunched | RunEnd::HostRestarted => self.end_as(host_restarted()),
            RunEnd::StartFailed { code, message } => {
                self.change().tasks[position].exit_code = Some(code);
                let verdict = ended(InstanceState::Failed, Some(EndReason::StartFailed), message);
                self.end_as(AttemptStatus { exit_code: Some(code), ..verdict })
            }
            RunEnd::SupervisorDied => {
                let message = format!("the supervisor of task {} died", self.task_name(position));
                self.end_as(ended(InstanceState::Lost, Some(EndReason::SupervisorDied), message))
            }
            RunEnd::LeaseEnded => self.end_as(lease_ended()),
        };
        self.change().tasks[position].phase = Phase::Ended(state);
    }

    fn end_as(&mut self, verdict: AttemptStatus) -> InstanceState {
        let state = verdict.state;
        self.decide(verdict);
        state
    }

    fn exited_by_itself(&mut self, position: usize, code: i32, now: Timestamp) {
        let policy = self.claim.group().restart;
        let TaskProgress { run, streak, phase, .. } = self.claim.progress.tasks[position];
        let next = if code == 0 && self.claim.spec.kind == JobKind::Batch {
            Phase::Ended(InstanceState::Succeeded)
        } else if policy.unlimited || run < policy.attempts {
            let healthy = matches!(phase, Phase::Claimed { at } if now.since(at) >= HEALTHY_RUN);
            let streak = if healthy { 0 } else { streak };
            let delay = policy.delay_ms.doubled(streak, policy.max_delay_ms.max(policy.delay_ms));
            self.change().tasks[position].streak = streak.saturating_add(1);
            Phase::BackingOff { until: now + delay, delay }
        } else {
            let mut message = format!("task {} exited with code {code}", self.task_name(position));
            if run > 0 {
                message += &format!(" and has no restarts left of {run}");
            }
            let verdict = ended(InstanceState::Failed, None, message);
            Phase::Ended(self.end_as(AttemptStatus { exit_code: Some(code), ..verdict }))
        };
        self.change().tasks[position].phase = next;
    }

    fn task_name(&self, position: usize) -> &str {
        self.claim.group().tasks.keys().nth(position).map_or("", |name| name)
    }

    pub(super) fn status(&self) -> AttemptStatus {
        use InstanceState::*;
        let tasks: Vec<TaskStatus> =
            self.tasks().map(|(_, task, run)| task_status(task, run)).collect();
        let first = |state| tasks.iter().position(|task| task.state == state);
        let plain = |state, exit_code| AttemptStatus { state, exit_code, ..Default::default() };
        // The work may finish between a verdict and its stop.
        let finished = !tasks.is_empty() && tasks.iter().all(|task| task.state == Succeeded);
        let status = if let Some(position) = first(Starting) {
            AttemptStatus { message: self.why_waiting(position), ..plain(Starting, None) }
        } else if first(Running).is_some() {
            plain(Running, None)
        } else if let Some(verdict) = self.claim.progress.verdict.as_ref().filter(|_| !finished) {
            verdict.clone()
        } else if let Some(position) = first(Stopped) {
            plain(Stopped, tasks[position].exit_code)
        } else {
            plain(Succeeded, Some(0))
        };
        AttemptStatus { tasks, ..status }
    }

    fn why_waiting(&self, position: usize) -> Option<String> {
        let (name, task) = (self.task_name(position), &self.claim.progress.tasks[position]);
        match (task.phase, task.exit_code) {
            (Phase::BackingOff { delay, .. }, Some(code)) => {
                Some(format!("task {name} exited with code {code} and restarts after {delay}"))
            }
            _ if self.saving == Saving::Failed => {
                Some(format!("task {name} cannot restart until the agent can write to its disk"))
            }
            _ => None,
        }
    }
}

fn task_status(task: &TaskProgress, run: &Run) -> TaskStatus {
    let (state, pid) = match (task.phase, run.process) {
        (Phase::Ended(state), _) => (state, None),
        (_, Process::Running(pid)) => (InstanceState::Running, Some(pid)),
        _ => (InstanceState::Starting, None),
    };
    TaskStatus { state, pid, exit_code: task.exit_code, restarts: task.run }
}

pub(super) fn ended(
    state: InstanceState,
    reason: Option<EndReason>,
    mut message: String,
) -> AttemptStatus {
    message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
    AttemptStatus { state, reason, message: Some(message), ..Default::default() }
}

pub(super) fn returned(obstacle: Obstacle) -> AttemptStatus {
    let status = ended(InstanceState::Returned, None, obstacle.to_string());
    AttemptStatus { obstacle: Some(obstacle), ..status }
}

fn lease_ended() -> AttemptStatus {
    let message = "it was stopped because its host was cut off (when_cut_off: stop)".into();
    ended(InstanceState::Lost, Some(EndReason::HostLost), message)
}

fn host_restarted() -> AttemptStatus {
    ended(InstanceState::Lost, Some(EndReason::HostRestarted), "its host restarted".into())
}
