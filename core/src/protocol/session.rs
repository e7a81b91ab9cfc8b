//! The messages between an agent and a server.
//!
//! The agent opens a session, so a host needs no inbound port. A session delivers in order or
//! breaks. It starts with [`FromAgent::Hello`], and its first [`ToAgent::Update`] is at least as
//! new as that hello's commit, so an agent's slice never goes back in time.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    AttemptId, AttemptStatus, HostInfo, Millis, Name, Refusal, Report,
    model::string_enum::worded_enum,
    protocol::feed::{Cursor, FeedUpdate},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromAgent {
    Hello(Hello),
    /// The slice shows which were taken. The agent repeats what it does not come to show.
    Reports(Vec<Report>),
    /// `sent_ms` is on the agent's own clock, and comes back in [`ToAgent::Lease`].
    Heartbeat {
        sent_ms: u64,
    },
    /// Answered by [`ToAgent::Found`], at once and after each change.
    Watch(crate::protocol::subscription::Watch),
    /// The next page of the answer to [`ToAgent::Recall`], or nothing at its end.
    Recalled(Vec<crate::protocol::restore_sync::Recollection>),
    /// For an attempt with a sticky disk. Answered once, by [`ToAgent::Disk`].
    ReadDisk {
        attempt: AttemptId,
        offset: u64,
    },
    /// The answer to [`ToAgent::ReadOutput`].
    Output {
        request: u64,
        chunk: Result<OutputChunk, Refusal>,
    },
    /// The answer to [`ToAgent::Ask`].
    Reply {
        request: u64,
        reply: Result<crate::protocol::query::Reply, Refusal>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    pub host: Name,
    pub info: Arc<HostInfo>,
    /// Where to resume. Without one, or if it is too old, the first update is a reset.
    pub cursor: Option<Cursor>,
    /// Every claimed attempt whose end the slice has not shown.
    pub attempts: Vec<(AttemptId, AttemptStatus)>,
    /// The last that it was given, also before a restart.
    #[serde(default)]
    pub receipt: Option<crate::Receipt>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToAgent {
    Update(FeedUpdate),
    /// The leader heard a heartbeat, and will not declare the host lost until `duration` after it
    /// was sent. The agent sends five heartbeats in that time.
    Lease {
        sent_ms: u64,
        duration: Millis,
    },
    ReadOutput {
        request: u64,
        read: OutputRead,
    },
    Ask {
        request: u64,
        question: crate::protocol::query::Question,
    },
    Found {
        watch: crate::protocol::subscription::Watch,
        found: crate::protocol::subscription::Found,
    },
    /// From format 2 on. It is never ahead of the session's answers about attempts' volumes.
    Volumes(crate::model::volume::VolumeUpdate),
    NamedVolume(Box<crate::protocol::storage::VolumeDuties>),
    Disk {
        attempt: AttemptId,
        offset: u64,
        piece: crate::protocol::storage::DiskPiece,
    },
    /// Where the control plane's servers listen, at the start and after each change.
    Servers(Vec<String>),
    /// The public key of the cluster's CA, once the cluster key has been rotated.
    Pin(crate::Hash),
    /// Only before the first update.
    Recall(crate::protocol::restore_sync::Question),
    /// The session ends for this reason.
    Refused(Refusal),
}

worded_enum! {
    pub enum OutputStream {
        Stdout = "stdout",
        Stderr = "stderr",
    }
}

/// Asks for a task's output. Offsets count from the first byte that the task ever wrote to the
/// stream, across rotations and restarts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputRead {
    pub attempt: AttemptId,
    /// The task's position in its group.
    pub task: u32,
    pub stream: OutputStream,
    pub offset: u64,
    /// How long to wait for output if there is none past `offset` yet.
    pub wait: Millis,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputChunk {
    /// Of the first byte. It is past the offset asked for if that part is gone.
    pub offset: u64,
    /// At most [`OutputChunk::MAX_BYTES`].
    pub bytes: Bytes,
    /// Nothing will ever follow these bytes.
    pub ended: bool,
    /// What is gone before `offset` was lost, as to a full disk, and not rotated away.
    #[serde(default)]
    pub lost: bool,
    /// With `ended`: the task may have written more than the offsets show.
    #[serde(default)]
    pub in_doubt: bool,
}

impl OutputChunk {
    pub const MAX_BYTES: usize = 256 * 1024;
}
