//! Reaching into one task.

use orch_core::{
    AttemptId, Name, Refusal, Timestamp,
    protocol::{
        query::{Exec, ExecInput, ExecOutput},
        session::OutputStream,
    },
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The `Upgrade` header of a command that runs beside a task.
pub const EXEC_PROTOCOL: &str = "orch-exec/1";
/// Of one message of that protocol.
pub const MAX_EXEC_MESSAGE_BYTES: usize = 512 * 1024;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExecQuery {
    #[serde(default = "super::default_namespace")]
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
    #[serde(default = "super::default_namespace")]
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
