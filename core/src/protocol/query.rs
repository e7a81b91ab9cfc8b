//! What a server asks of a host on a user's behalf. None of it enters the log.
//!
//! Each question has one reply and is safe to repeat, so it can pass through another server, and a
//! command that runs beside a task outlasts the session in which it began.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{AttemptId, Hash, Millis, Timestamp, protocol::session::OutputStream};

/// A host replies within this time, if only to say that nothing has happened.
pub const LONGEST_WAIT: Millis = Millis::seconds(5);
/// A command that nobody has asked about for this long is killed.
pub const EXEC_ABANDONED_AFTER: Millis = Millis::seconds(30);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    Usage(Vec<AttemptId>),
    OutputStart(OutputStart),
    /// The server picks the ID, at random.
    Exec(Hash, ExecStep),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// Of the tasks that run, each after its position in its group.
    Usage(Vec<(AttemptId, u32, TaskUsage)>),
    Offset(u64),
    Output(Vec<ExecOutput>),
    Done,
    /// Ask the same again.
    NotYet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct TaskUsage {
    /// Thousandths of a core, of late.
    pub cpu_millis: u64,
    /// CPU time since the task last started.
    pub cpu_time_ms: u64,
    pub memory_bytes: u64,
}

/// Asks for the offset of the first line that is within both limits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputStart {
    pub attempt: AttemptId,
    pub task: u32,
    pub stream: OutputStream,
    pub tail: Option<u64>,
    pub since: Option<Timestamp>,
}

/// Reads and writes are each numbered from 0, by which a host knows a repeated one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExecStep {
    Start {
        attempt: AttemptId,
        task: u32,
        exec: Exec,
    },
    /// Without input, it closes standard input.
    Write {
        number: u64,
        input: Option<ExecInput>,
    },
    Read {
        number: u64,
    },
    /// The user is still there.
    Keep,
    /// Kills the command if it still runs.
    End,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exec {
    pub command: Vec<String>,
    /// With a terminal, all output is standard output.
    pub terminal: Option<TerminalSize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TerminalSize {
    pub rows: u16,
    pub columns: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExecInput {
    Bytes(Bytes),
    Resize(TerminalSize),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExecOutput {
    Bytes(OutputStream, Bytes),
    Exited { code: i32 },
}
