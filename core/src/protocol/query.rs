//! What a server asks of a host on a user's behalf. None of it enters the log.
//!
//! Each question has one reply, so it can pass through another server. All but a signal are safe to
//! repeat, and so a command that runs beside a task outlasts the session in which it began.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    Actor, AttemptId, Hash, Millis, Timestamp, protocol::session::OutputStream, spec::Signal,
};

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
    /// A piece of an ended attempt's files, from this offset.
    Disk(crate::protocol::storage::DiskHolder, u64),
    /// From format 2 on, as are the rest. A task is its position in its group.
    Signal {
        attempt: AttemptId,
        tasks: Vec<u32>,
        signal: Signal,
    },
    /// Restarts in place each of these tasks that has made no more than so many restarts.
    Restart {
        attempt: AttemptId,
        tasks: Vec<(u32, u32)>,
        by: Actor,
    },
    File(FileQuestion),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// Of the tasks that run, each after its position in its group.
    Usage(Vec<(AttemptId, u32, TaskUsage)>),
    Offset(u64),
    Output(Vec<ExecOutput>),
    /// A file or a folder, and what is directly in it.
    File(FileInfo, Vec<FileInfo>),
    Bytes(Bytes),
    Disk(crate::protocol::storage::DiskPiece),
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

/// About something in an attempt's folders. No link is followed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileQuestion {
    pub attempt: AttemptId,
    /// None for the folder that its tasks share.
    pub task: Option<u32>,
    pub path: String,
    /// Asks for some of its bytes from here, in place of a description.
    pub offset: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileInfo {
    pub name: String,
    /// As `stat` gives it, with the file's type.
    pub mode: u32,
    pub bytes: u64,
    pub modified: Timestamp,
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
