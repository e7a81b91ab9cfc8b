//! Why a server does not start, or ends.

use std::{io, path::PathBuf};

use orch_record::LogError;

use crate::{ClusterKeyError, ListenError};

#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Key(#[from] ClusterKeyError),
    #[error(transparent)]
    Folder(#[from] crate::FolderError),
    #[error(
        "this server began with an empty disk, but its cluster key has had a log before: {0}. \
         Tasks are left alone. Put the data folder back, or restore a backup with `orch store \
         restore FILE --overwrite`. To begin a new history on purpose, move `log` out of the data \
         folder and run `orch store reset log`"
    )]
    HasPast(String),
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error("cannot answer DNS on {0}: {1}")]
    Dns(std::net::SocketAddr, io::Error),
    #[error(
        "--nats needs --cluster-key FILE, the same on every server; `orch keygen` prints a key"
    )]
    NoClusterKey,
    #[error(transparent)]
    Join(#[from] crate::JoinError),
    #[error(transparent)]
    Seat(#[from] crate::SeatError),
    #[error(transparent)]
    Refused(#[from] orch_core::Refusal),
    #[error(
        "this server was joined to its cluster with --join, and orch runs its NATS; drop --nats"
    )]
    HasOwnNats,
    #[error("this server is {0} in its cluster; give it that --name")]
    OtherName(orch_core::Name),
    #[error(
        "this server has been removed from its cluster. To join again, give --join and a new token \
         from `orch token create --role server`"
    )]
    Removed,
    #[error("cannot start threads: {0}")]
    Threads(io::Error),
    #[error("cannot listen to the other servers in NATS: {0}")]
    Subscribe(#[from] async_nats::SubscribeError),
    #[error("the leader crashed: {0}")]
    Crashed(#[from] tokio::task::JoinError),
}
