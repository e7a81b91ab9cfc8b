//! What the reconciler is told of a run.

use orch_core::{AttemptId, Timestamp, spec::UnitState};
use serde::{Deserialize, Serialize};

use super::RunId;

/// What a driver says of a run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RunEvent {
    /// The run is yet to start, for this reason: "pulling nginx".
    Preparing {
        id: RunId,
        message: String,
    },
    Started {
        id: RunId,
        pid: u32,
    },
    /// What systemd says of the run's unit has changed.
    Unit {
        id: RunId,
        state: UnitState,
    },
    /// The whole process tree is gone, and all its output is in the files.
    Ended {
        id: RunId,
        end: RunEnd,
    },
}

impl RunEvent {
    pub fn id(&self) -> RunId {
        match self {
            Self::Preparing { id, .. } | Self::Started { id, .. } | Self::Ended { id, .. } => *id,
            Self::Unit { id, .. } => *id,
        }
    }
}

/// Stored in run files, which the next release must be able to read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunEnd {
    /// 128 + N after signal N.
    Exited {
        code: i32,
    },
    /// 127 if the program was not found, and 126 otherwise.
    StartFailed {
        code: i32,
        message: String,
    },
    /// The kernel killed one of its processes for want of memory. Both are in bytes, and 0 for no
    /// limit or an unknown peak.
    OutOfMemory {
        limit: u64,
        peak: u64,
    },
    LeaseEnded,
    /// It was stopped at its time limit.
    TimedOut,
    /// The result is unknown: the supervisor was killed, or its file is damaged.
    SupervisorDied,
    HostRestarted,
    /// The run did not start, and only a new launch can start it.
    NeverLaunched,
}

impl RunEnd {
    pub fn cannot_start(message: impl Into<String>) -> Self {
        RunEnd::StartFailed { code: 126, message: message.into() }
    }

    pub fn exit_code(&self) -> Option<i32> {
        if let RunEnd::Exited { code } = self { Some(*code) } else { None }
    }
}

/// What a host has noted of a run so far. It is stored, so the next release must be able to read it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Measures {
    /// These two are dates, and no times since boot.
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    pub cpu_time_ms: Option<u64>,
    pub peak_memory_bytes: Option<u64>,
    /// The task's own, also if its [`RunEnd`] has none.
    pub exit_code: Option<i32>,
}

impl Measures {
    /// Those of a task whose next run has ended with these.
    pub(crate) fn followed_by(self, run: Measures) -> Measures {
        let used = [self.cpu_time_ms, run.cpu_time_ms].into_iter().flatten();
        Measures {
            cpu_time_ms: used.reduce(u64::saturating_add),
            peak_memory_bytes: self.peak_memory_bytes.max(run.peak_memory_bytes),
            ..run
        }
    }
}

/// What the stage that keeps files current says of a run.
pub enum News {
    /// The run has to restart to get its changed files.
    Outdated(RunId),
    /// Why the run's files are behind; none once they are current again.
    Stale(RunId, Option<String>),
    /// The attempt may make the restart that has this number.
    Turn(AttemptId, u32),
    Preflight(AttemptId, orch_core::Preflight),
}

impl News {
    /// What may quote one of the attempt's secrets.
    pub fn message_mut(&mut self) -> Option<(AttemptId, &mut String)> {
        use orch_core::{
            Preflight,
            PreflightResult::{Failed, Waiting},
        };
        match self {
            News::Stale(RunId { attempt, .. }, Some(why))
            | News::Preflight(attempt, Preflight { result: Waiting(why) | Failed(why), .. }) => {
                Some((*attempt, why))
            }
            _ => None,
        }
    }
}
