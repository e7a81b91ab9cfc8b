//! One attempt on its host: how its tasks' runs add up to a status.

mod health;
mod order;
mod recovery;
mod renewal;
mod restart;
mod status;
mod stopping;
mod time_limit;
mod warning;

use orch_core::{
    AttemptStatus, EndReason, Hash, InstanceState, Obstacle, TaskStatus, Timestamp,
    model::limits::MAX_MESSAGE_BYTES, protocol::feed::Assignment, spec::UnitState,
};

use self::order::{is_poststop, is_work};
pub(super) use self::recovery::without_record;
use super::claim::{Claim, MemoryKill, Phase, Progress, Standing, StopOrder, TaskProgress};
use crate::run::{Measures, RunEnd, RunId};

/// The exit code after SIGKILL.
const KILLED: i32 = 137;
/// After SIGTERM.
const TERMINATED: i32 = 143;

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
    /// This agent has launched a run of it.
    has_launched: bool,
    /// One for each check. None while its tasks do not run.
    probing: Vec<Option<health::Probing>>,
    probes_sent: u64,
    /// What this agent has told the supervisors of a changed time limit.
    told_deadline: Option<Timestamp>,
    /// The version that is being tried for its replacement, and how that goes.
    pub(super) preflight_of: Option<u32>,
    pub(super) preflight: Option<Box<orch_core::Preflight>>,
}

#[derive(Clone, Default)]
struct Run {
    /// Why it is yet to start, if that takes a while.
    preparing: Option<String>,
    /// Why its files are behind.
    stale: Option<String>,
    unit: Option<UnitState>,
    process: Process,
    measures: Measures,
    /// It may have been told to stop, so its exit is not its own.
    signalled: bool,
    pre_stop: stopping::PreStop,
    stop_sent: bool,
    is_owed_a_warning: bool,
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
    pub(super) at: Timestamp,
    pub(super) repeat_at: Timestamp,
}

impl Attempt {
    pub(super) fn claimed(assignment: &Assignment, boot: Hash, now: Timestamp) -> Self {
        let tasks = vec![TaskProgress::default(); assignment.group().tasks.len()];
        let mut attempt = Self::fresh(assignment, boot, tasks, None);
        attempt.set_time_limit(assignment.time_limit);
        attempt.advance(now);
        attempt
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
        let progress = Progress {
            placement,
            boot,
            tasks,
            stop: None,
            verdict,
            started_at: None,
            time_limit: None,
            stop_at: None,
            cores: Vec::new(),
            is_warned_of_eviction: false,
            warned_of: None,
            poststop_until: None,
            poststop_is_over: false,
            renewal: None,
            has_own_user: true,
            format: Default::default(),
            checks: vec![Standing::Unknown; assignment.group().checks.len()],
        };
        let claim = Claim { spec: assignment.spec.clone(), progress };
        Attempt { runs, saving: Saving::Changed, ..Self::recovered(claim, boot) }
    }

    /// Takes up a claim from the journal. The caller adopts [`Attempt::adopting`].
    fn recovered(claim: Claim, boot: Hash) -> Self {
        let progress = &claim.progress;
        let stopping = progress.stop.is_some() || progress.verdict.is_some();
        let run = |(position, task): (usize, &TaskProgress)| match task.phase {
            Phase::Claimed { .. } => {
                let is_poststop = is_poststop(claim.task(position).role);
                let signalled = if is_poststop { progress.poststop_is_over } else { stopping };
                Run { process: Process::Adopting, signalled, ..Run::default() }
            }
            _ => Run::default(),
        };
        let runs = progress.tasks.iter().enumerate().map(run).collect();
        let rebooted = progress.boot != boot;
        Attempt {
            probing: vec![None; progress.checks.len()],
            probes_sent: 0,
            told_deadline: None,
            preflight_of: None,
            preflight: None,
            has_launched: false,
            claim,
            runs,
            saving: Saving::Saved,
            holds_room: false,
            sent: None,
            rebooted,
        }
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
            _ if run.preparing.is_some() => false,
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

    /// Gives the runs to kill.
    pub(super) fn overran(&mut self, reason: Option<EndReason>, message: String) -> Vec<RunId> {
        let verdict = ended(InstanceState::Failed, reason, message);
        self.decide(AttemptStatus { exit_code: Some(KILLED), ..verdict });
        let running: Vec<_> = self.running().collect();
        running.iter().for_each(|id| self.runs[id.task as usize].signalled = true);
        running
    }

    /// The first verdict stands.
    fn decide(&mut self, verdict: AttemptStatus) {
        self.change().verdict.get_or_insert(verdict);
    }

    /// The claim could not be written. If nothing has run, another host can have the attempt.
    pub(super) fn save_failed(&mut self) {
        self.saving = Saving::Failed;
        let first_runs = self.unlaunched().filter(|id| id.run == 0).count();
        let waiting = self.tasks().filter(|(_, task, _)| task.phase == Phase::Waiting).count();
        if !self.runs.is_empty() && first_runs + waiting == self.runs.len() {
            self.decide(returned(Obstacle::DiskFull));
            self.change().tasks.clear();
            self.runs.clear();
        }
    }

    pub(super) fn running(&self) -> impl Iterator<Item = RunId> {
        let running = self.tasks().filter(|(.., run)| matches!(run.process, Process::Running(_)));
        running.map(|(id, ..)| id)
    }

    pub(super) fn launched(&mut self, id: RunId) {
        self.runs[id.task as usize].process = Process::Launching;
        self.has_launched = true;
    }

    /// The run with this ID, unless news of it is late or repeated.
    fn awaited(&mut self, id: RunId) -> Option<&mut Run> {
        self.claim.progress.tasks.get(id.task as usize).filter(|task| task.run == id.run)?;
        Some(&mut self.runs[id.task as usize]).filter(|run| run.process != Process::Absent)
    }

    pub(super) fn run_preparing(&mut self, id: RunId, mut message: String) {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        if let Some(run) = self.awaited(id) {
            run.preparing = Some(message);
            // It has not ended, so it can be stopped. A held unit never gets further.
            if run.process == Process::Adopting {
                run.process = Process::Launching;
            }
        }
    }

    pub(super) fn unit_changed(&mut self, id: RunId, state: UnitState) {
        if let Some(run) = self.awaited(id) {
            run.unit = Some(state);
        }
    }

    pub(super) fn run_measured(&mut self, id: RunId, measures: Measures) {
        self.awaited(id).into_iter().for_each(|run| run.measures = measures);
    }

    pub(super) fn run_started(&mut self, id: RunId, pid: u32) {
        if let Some(run) = self.awaited(id) {
            run.process = Process::Running(pid);
            run.preparing = None;
        }
    }

    pub(super) fn run_ended(&mut self, id: RunId, end: RunEnd, now: Timestamp) {
        let Some(run) = self.awaited(id).map(std::mem::take) else { return };
        let (position, signalled) = (id.task as usize, run.signalled);
        self.runs[position].unit = run.unit;
        if !matches!(end, RunEnd::NeverLaunched | RunEnd::StartFailed { .. }) {
            let earlier = &mut self.change().tasks[position].measures;
            *earlier = Some(earlier.unwrap_or_default().followed_by(run.measures));
        }
        self.change().tasks[position].out_of_memory = match end {
            RunEnd::OutOfMemory { limit, peak } => Some(MemoryKill { limit, peak }),
            _ => None,
        };
        self.forget_checks_of(position);
        let end =
            if self.rebooted && may_come_of_a_reboot(&end) { RunEnd::HostRestarted } else { end };
        let state = match end {
            RunEnd::Exited { .. } | RunEnd::OutOfMemory { .. } => {
                let code = if let RunEnd::Exited { code } = end { code } else { KILLED };
                self.change().tasks[position].exit_code = Some(code);
                if self.restarts_renewed(position, now) {
                    return;
                }
                let goes_on = match self.claim.progress.tasks[position].failed_check {
                    Some(_) => !self.is_ending(),
                    None => !signalled && !self.has_made_way(position),
                };
                if goes_on && !self.is_being_left(position) {
                    return self.restart_or_end(position, code, now);
                }
                // Such as a sidecar's last upload, of which the other tasks' success says nothing.
                if matches!(end, RunEnd::OutOfMemory { .. }) && !self.is_stopping() {
                    let failed = self.fail(position, code, "");
                    return self.change().tasks[position].phase = failed;
                }
                // The claim has lost why it was stopped, and the other tasks must not go on alone.
                if is_work(self.role(position)) && !self.is_ending() {
                    self.order_stop(StopOrder::Evicted);
                }
                InstanceState::Stopped
            }
            // The claim is saved again, since the agent that wrote it may have died before its sync.
            RunEnd::NeverLaunched => return self.saving = Saving::Changed,
            RunEnd::HostRestarted if self.is_being_left(position) => InstanceState::Stopped,
            RunEnd::HostRestarted => self.end_as(position, host_restarted()),
            RunEnd::StartFailed { code, message } => {
                self.change().tasks[position].exit_code = Some(code);
                let verdict = ended(InstanceState::Failed, Some(EndReason::StartFailed), message);
                self.end_as(position, AttemptStatus { exit_code: Some(code), ..verdict })
            }
            RunEnd::SupervisorDied => {
                let message = format!("the supervisor of task {} died", self.task_name(position));
                self.end_as(
                    position,
                    ended(InstanceState::Lost, Some(EndReason::SupervisorDied), message),
                )
            }
            RunEnd::TimedOut => {
                self.change().tasks[position].exit_code = run.measures.exit_code;
                self.task_timed_out(position);
                InstanceState::Stopped
            }
            RunEnd::LeaseEnded => self.end_as(position, lease_ended()),
        };
        self.change().tasks[position].phase = Phase::Ended(state);
    }

    fn end_as(&mut self, position: usize, verdict: AttemptStatus) -> InstanceState {
        let state = verdict.state;
        if self.bears_on_result(position) {
            self.decide(verdict);
        }
        state
    }

    fn task_name(&self, position: usize) -> &str {
        self.claim.group().tasks.keys().nth(position).map_or("", |name| name)
    }

    pub(super) fn status(&self) -> AttemptStatus {
        let tasks: Vec<TaskStatus> =
            self.tasks().map(|(_, task, run)| task_status(task, run)).collect();
        let status = if self.has_ended() { self.outcome(&tasks) } else { self.live_status(&tasks) };
        AttemptStatus { tasks, message: self.with_failed_pre_stops(status.message), ..status }
    }
}

/// A power cut loses a run's file or what it said, and a shutdown signals every process.
fn may_come_of_a_reboot(end: &RunEnd) -> bool {
    use RunEnd::{Exited, NeverLaunched, SupervisorDied};
    matches!(end, NeverLaunched | SupervisorDied | Exited { code: TERMINATED | KILLED })
}

fn task_status(task: &TaskProgress, run: &Run) -> TaskStatus {
    let (state, pid) = match (task.phase, run.process) {
        (Phase::Ended(state), _) => (state, None),
        (Phase::Waiting, _) => (InstanceState::Pending, None),
        // A unit such as a timer has no process.
        (_, Process::Running(pid)) => (InstanceState::Running, (pid != 0).then_some(pid)),
        _ => (InstanceState::Starting, None),
    };
    let ended = task.measures.unwrap_or_default();
    TaskStatus {
        state,
        pid,
        exit_code: task.exit_code,
        restarts: task.run,
        unit: run.unit.clone(),
        started_at: run.measures.started_at.or(ended.started_at),
        ended_at: ended.ended_at,
        cpu_time_ms: ended.cpu_time_ms,
        peak_memory_bytes: ended.peak_memory_bytes,
    }
}

pub(super) fn ended(
    state: InstanceState,
    reason: Option<EndReason>,
    message: String,
) -> AttemptStatus {
    AttemptStatus { state, reason, message: Some(cut(message)), ..Default::default() }
}

pub(super) fn cut(mut message: String) -> String {
    message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
    message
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
