use std::path::{Path, PathBuf};

use orch_core::{ApplyError, Gap, Seq, Timestamp, model::limits::MAX_RECORD_BYTES};

const REPAIR: &str = "stop the server and run `orch store repair` (see docs/guides/damage.md)";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LogError {
    /// Nothing was written.
    #[error(
        "record {number} does not continue the log, which holds {records} records; \
         another writer got there first"
    )]
    Conflict { number: u64, records: u64 },
    /// `seq` is the first event that cannot be trusted.
    #[error("the log is damaged at seq {seq}: {problem}; {REPAIR}")]
    Damaged { seq: Seq, problem: String },
    /// Damage that concerns no record in particular.
    #[error("the database in {} is damaged: {problem}; {REPAIR}", path.display())]
    Database { path: PathBuf, problem: String },
    #[error("{} is damaged: {problem}; put back a copy of that file, or {REPAIR}", path.display())]
    Archive { path: PathBuf, problem: String },
    #[error(
        "{} is damaged: {problem}; it is only a cache, so delete it, or {REPAIR}",
        path.display()
    )]
    Snapshot { path: PathBuf, problem: String },
    /// Older archives are there, so retention did not remove it.
    #[error("no archive has the events from seq {first} to {last}; bring it back, or {REPAIR}")]
    TakenAway { first: Seq, last: Seq },
    #[error("{0}")]
    Gap(Box<Gap>),
    /// `until` is the time of the event at `last`.
    #[error(
        "the events from seq {first} to {last} (until {until}) are no longer kept: retention has \
         removed their archives, or they were taken away; the log goes on from seq {}",
        last + 1
    )]
    Gone { first: Seq, last: Seq, until: Timestamp },
    #[error("{} cannot be restored: {problem}", path.display())]
    Backup { path: PathBuf, problem: String },
    /// Bytes that are no record at all, and so have no `seq`.
    #[error("this is not a record of an orch log: {problem}")]
    NotARecord { problem: String },
    #[error("the event at seq {seq} was written by a newer orch ({problem}); upgrade to read it")]
    Newer { seq: Seq, problem: String },
    #[error(transparent)]
    Apply(#[from] ApplyError),
    #[error("a record needs at least one event")]
    Empty,
    #[error("a record can take at most {MAX_RECORD_BYTES} bytes, and this one takes {bytes}")]
    TooLarge { bytes: usize },
    #[error(
        "another orch server is already using {}; stop it, or choose another --data-dir",
        path.display()
    )]
    Locked { path: PathBuf },
    #[error(
        "there is no log in {}; check --data-dir. A new folder gets one from `orch up`, and a used \
         one needs its `log` back, or `orch store restore`",
        path.display()
    )]
    NotFound { path: PathBuf },
    #[error("the log in {} was opened for reading only", path.display())]
    ReadOnly { path: PathBuf },
    #[error(
        "no space left on the disk that holds {}; writes are refused while it is full, and \
         resume once you free some",
        path.display()
    )]
    Full { path: PathBuf },
    #[error("cannot use {}: {problem}", path.display())]
    Io { path: PathBuf, problem: String },
    /// Asking again may help.
    #[error("NATS is unavailable: {problem}")]
    Unavailable { problem: String },
    /// Asking again will not help.
    #[error("cannot use NATS: {problem}")]
    Nats { problem: String },
    #[error(
        "the stream in NATS holds {records} records, but {expected} were committed; restore it \
         from a server's copy with `orch store migrate` (see docs/concepts/log.md)"
    )]
    Behind { records: u64, expected: u64 },
    #[error(
        "record {number} is missing from the stream in NATS, and no server in reach has it; start \
         one that has, or restore the stream (see docs/concepts/log.md)"
    )]
    Missing { number: u64 },
    #[error(
        "the log in {} is a copy of a cluster's, and writing to it here would fork it; start the \
         server with --nats and --cluster-key",
        path.display()
    )]
    IsCopy { path: PathBuf },
    #[error("interrupted; nothing was changed")]
    Interrupted,
}

impl LogError {
    /// Whether a repair would mend it.
    pub fn is_damage(&self) -> bool {
        use LogError::*;
        matches!(
            self,
            Damaged { .. } | Database { .. } | Archive { .. } | Snapshot { .. } | TakenAway { .. }
        )
    }

    /// Whether what was asked for is not in the log's folder.
    pub fn is_absent(&self) -> bool {
        matches!(self, LogError::Gone { .. } | LogError::TakenAway { .. } | LogError::Gap(_))
    }

    pub fn damaged(seq: Seq, problem: impl ToString) -> Self {
        LogError::Damaged { seq, problem: problem.to_string() }
    }

    pub fn archive(path: &Path, problem: impl ToString) -> Self {
        LogError::Archive { path: path.into(), problem: problem.to_string() }
    }

    pub fn unavailable(problem: impl ToString) -> Self {
        LogError::Unavailable { problem: problem.to_string() }
    }

    pub fn nats(problem: impl ToString) -> Self {
        LogError::Nats { problem: problem.to_string() }
    }
}
