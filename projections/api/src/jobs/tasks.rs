//! A job's attempts, and reaching into one of their tasks.

use orch_core::{
    AttemptId, AttemptStatus, EndReason, InstanceState, Name, Refusal, Seq, Timestamp,
    protocol::{
        query::{Exec, ExecInput, ExecOutput},
        session::OutputStream,
    },
    state::{Attempt, Job},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The `Upgrade` header of a command that runs beside a task.
pub const EXEC_PROTOCOL: &str = "orch-exec/1";
/// Of one message of that protocol.
pub const MAX_EXEC_MESSAGE_BYTES: usize = 512 * 1024;

/// The most attempts in one reply.
pub const MAX_PAGE_ATTEMPTS: usize = 5000;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AttemptsQuery {
    pub namespace: Name,
    pub group: Option<Name>,
    pub index: Option<u32>,
    pub host: Option<Name>,
    pub version: Option<u32>,
    pub attempt: Option<AttemptId>,
    /// Only those that have failed, or in which a task has failed and was restarted.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub troubled: bool,
    /// Only those that were placed at or after this `seq`.
    pub from: Option<Seq>,
    /// Only those that were placed before this `seq`. A page's `next` leads to the following one.
    pub before: Option<Seq>,
    /// At most [`MAX_PAGE_ATTEMPTS`].
    #[schemars(range(max = MAX_PAGE_ATTEMPTS))]
    pub limit: usize,
}

impl Default for AttemptsQuery {
    fn default() -> Self {
        AttemptsQuery {
            namespace: Name::DEFAULT,
            group: None,
            index: None,
            host: None,
            version: None,
            attempt: None,
            troubled: false,
            from: None,
            before: None,
            limit: 100,
        }
    }
}

impl AttemptsQuery {
    pub fn matches(&self, it: &AttemptSummary) -> bool {
        self.group.as_ref().is_none_or(|group| *group == it.group)
            && self.index.is_none_or(|index| index == it.index)
            && self.host.as_ref().is_none_or(|host| *host == it.host)
            && self.version.is_none_or(|version| version == it.version)
            && self.attempt.is_none_or(|attempt| attempt == it.attempt)
            && (!self.troubled || it.is_troubled())
            && (self.from.unwrap_or(0)..self.before.unwrap_or(Seq::MAX)).contains(&it.seq)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AttemptList {
    /// Newest first.
    pub attempts: Vec<AttemptSummary>,
    /// The `before` of the next page, if there is one.
    pub next: Option<Seq>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AttemptSummary {
    pub attempt: AttemptId,
    /// Of its `job_scheduled`.
    pub seq: Seq,
    pub version: u32,
    pub group: Name,
    pub index: u32,
    pub host: Name,
    pub state: InstanceState,
    pub exit_code: Option<i32>,
    pub reason: Option<EndReason>,
    pub message: Option<String>,
    /// False if it is yet to start, or ended before any task ran.
    pub has_run: bool,
    pub tasks: Vec<TaskSummary>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TaskSummary {
    pub name: Name,
    pub state: InstanceState,
    /// Of its last run that ended.
    pub exit_code: Option<i32>,
    pub restarts: u32,
    /// Of its latest run, by its host's clock.
    pub started_at: Option<Timestamp>,
    /// Of its last run that ended, by its host's clock.
    pub ended_at: Option<Timestamp>,
    /// The sum for its runs that have ended.
    pub cpu_time_ms: Option<u64>,
    /// The highest of its runs that have ended.
    pub peak_memory_bytes: Option<u64>,
}

impl AttemptSummary {
    /// `status` may be newer than the attempt's own.
    pub fn of(job: &Job, attempt: &Attempt, status: &AttemptStatus) -> Self {
        let group = job.version(attempt.version).and_then(|it| it.spec.groups.get(&attempt.group));
        let names = group.into_iter().flat_map(|group| group.tasks.keys());
        let tasks = names.enumerate().map(|(position, name)| {
            let task = status.tasks.get(position).cloned().unwrap_or_default();
            // An attempt that the leader ended leaves its tasks' last report behind.
            let is_overtaken = status.state.has_ended() && !task.state.has_ended();
            TaskSummary {
                name: name.clone(),
                state: if is_overtaken { status.state } else { task.state },
                exit_code: task.exit_code,
                restarts: task.restarts,
                started_at: task.started_at,
                ended_at: task.ended_at,
                cpu_time_ms: task.cpu_time_ms,
                peak_memory_bytes: task.peak_memory_bytes,
            }
        });
        let ends = status.tasks.iter().map(|it| (it.state, it.exit_code, it.restarts));
        AttemptSummary {
            attempt: attempt.id,
            seq: attempt.seq,
            version: attempt.version,
            group: attempt.group.clone(),
            index: attempt.index,
            host: attempt.host.clone(),
            state: status.state,
            exit_code: status.exit_code,
            reason: status.reason,
            message: status.message.clone(),
            has_run: status.state != InstanceState::Pending
                && !ended_unrun(status.state, status.reason, ends),
            tasks: tasks.collect(),
        }
    }

    /// None for an instance that was never placed.
    pub fn of_instance(instance: crate::Instance) -> Option<Self> {
        let ends = instance.tasks.iter().map(|it| (it.state, it.exit_code, it.restarts));
        let has_run = instance.state != InstanceState::Pending
            && !ended_unrun(instance.state, instance.reason, ends);
        let tasks = instance.tasks.into_iter().map(|task| TaskSummary {
            name: task.name,
            state: task.state,
            exit_code: task.exit_code,
            restarts: task.restarts,
            started_at: None,
            ended_at: None,
            cpu_time_ms: None,
            peak_memory_bytes: None,
        });
        Some(AttemptSummary {
            attempt: instance.attempt?,
            seq: instance.attempt?.seq,
            version: instance.version?,
            group: instance.group,
            index: instance.index,
            host: instance.host?,
            state: instance.state,
            exit_code: instance.exit_code,
            reason: instance.reason,
            message: instance.message,
            has_run,
            tasks: tasks.collect(),
        })
    }

    pub fn is_troubled(&self) -> bool {
        self.state == InstanceState::Failed || self.tasks.iter().any(TaskSummary::has_crashed)
    }
}

impl TaskSummary {
    /// The exit code of one that was stopped is not its own.
    pub fn has_crashed(&self) -> bool {
        match self.state {
            InstanceState::Failed => true,
            InstanceState::Succeeded => false,
            InstanceState::Stopped => self.restarts > 0,
            _ => self.exit_code.is_some_and(|code| code != 0),
        }
    }
}

/// Whether an attempt has ended before any task ran. Each task is its state, its last exit code and
/// its restarts.
pub fn ended_unrun(
    state: InstanceState,
    reason: Option<EndReason>,
    mut tasks: impl Iterator<Item = (InstanceState, Option<i32>, u32)>,
) -> bool {
    match state {
        InstanceState::Returned => true,
        InstanceState::Stopped => tasks.all(|(_, code, _)| code.is_none()),
        _ if reason == Some(EndReason::StartFailed) => tasks.all(|(state, code, restarts)| {
            restarts == 0 && (state == InstanceState::Failed || code.is_none())
        }),
        _ => false,
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExecQuery {
    #[serde(default = "crate::default_namespace")]
    pub namespace: Name,
    pub attempt: AttemptId,
    pub task: Name,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToExec {
    /// The first message, and only that.
    Start(Exec),
    Input(ExecInput),
    EndOfInput,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromExec {
    Output(ExecOutput),
    /// Sent when there has been no output for a few seconds.
    Quiet,
    Failed(Refusal),
}

/// See [`orch_core::protocol::query::OutputStart`].
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OutputStartQuery {
    #[serde(default = "crate::default_namespace")]
    pub namespace: Name,
    pub attempt: AttemptId,
    pub task: Name,
    pub stream: OutputStream,
    pub tail: Option<u64>,
    pub since: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OutputOffset {
    pub offset: u64,
}
