use std::{
    io,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use orch_core::{Name, model::limits::MAX_HOST_INFO_BYTES};

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error("another agent is using {}: stop it, or give this one its own --data-dir", .0.display())]
    FolderInUse(PathBuf),
    #[error("cannot use the agent's folder {}: {cause}", dir.display())]
    Folder { dir: PathBuf, cause: io::Error },
    #[error("{} was written by a newer orch: run that version on this host", .0.display())]
    NewerJournal(PathBuf),
    #[error(
        "{} belongs to the host {stored}, and as {asked} it would lose that host's tasks: leave \
         out --name, or give the new host its own --data-dir",
        dir.display()
    )]
    OtherName { dir: PathBuf, stored: Name, asked: Name },
    #[error(
        "{} has lost the name of its host, and under another it would lose that host's tasks: \
         start it once with --name, as `orch status` lists the host",
        .0.display()
    )]
    UnknownName(PathBuf),
    #[error("cannot serve metrics on {0}: {1}")]
    Metrics(SocketAddr, io::Error),
    #[error("cannot inspect this machine: {0}")]
    Inspect(io::Error),
    #[error(
        "the host's labels and attributes take {0} bytes, and the limit is {MAX_HOST_INFO_BYTES}"
    )]
    LabelsTooLarge(usize),
    #[error("the agent's {0} stopped unexpectedly; its tasks keep running")]
    PartStopped(&'static str),
}

impl AgentError {
    pub(crate) fn folder(dir: &Path) -> impl Fn(io::Error) -> AgentError {
        move |cause| AgentError::Folder { dir: dir.into(), cause }
    }
}
