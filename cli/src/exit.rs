//! How the process ends: exit codes, and the last words of a command that failed.

use std::{fmt, io, path::Path, process, thread};

use orch_client::{ClientError, files::FileError, joining::JoinError};
use rustix::{
    event::{PollFd, PollFlags, poll},
    fs::{FileType, fstat},
    process::geteuid,
};
use tokio::signal::unix::{SignalKind, signal};

use crate::render::{self, PipeClosed, shell_word};

/// Root's default, which a hint below names.
pub(crate) const ROOT_DATA_DIR: &str = "/var/lib/orch";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Exit(pub u8);

impl Exit {
    pub(crate) const DONE: Exit = Exit(0);
    pub(crate) const FAILED: Exit = Exit(1);
    pub(crate) const USAGE: Exit = Exit(2);
    pub(crate) const TIMED_OUT: Exit = Exit(124);
    /// What a shell reports after SIGINT.
    const INTERRUPTED: Exit = Exit(130);
    /// What a shell reports after SIGPIPE.
    pub(crate) const PIPE_CLOSED: Exit = Exit(141);
}

/// An error that ends the process with a code other than 1.
#[derive(Debug)]
struct Coded(Exit, String);

impl fmt::Display for Coded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.1)
    }
}

impl std::error::Error for Coded {}

pub(crate) fn usage(message: impl Into<String>) -> anyhow::Error {
    Coded(Exit::USAGE, message.into()).into()
}

pub(crate) fn timed_out(message: impl Into<String>) -> anyhow::Error {
    Coded(Exit::TIMED_OUT, message.into()).into()
}

pub(crate) fn report(error: &anyhow::Error, data_dir: Option<&Path>) -> Exit {
    if error.is::<PipeClosed>() {
        return Exit::DONE;
    }
    render::error(with_causes(error));
    match error.chain().find_map(|cause| cause.downcast_ref()) {
        Some(ClientError::NoServer { .. }) => {
            let folder = data_dir.map(|dir| shell_word(&dir.to_string_lossy()));
            let option = folder.map(|folder| format!(" --data-dir {folder}")).unwrap_or_default();
            render::note(format!("Start one with: orch up{option}"));
            if data_dir.is_none() && !geteuid().is_root() && Path::new(ROOT_DATA_DIR).exists() {
                render::note(format!("For root's server in {ROOT_DATA_DIR}, use sudo."));
            }
        }
        Some(ClientError::Connect { cause, .. })
            if cause.kind() == io::ErrorKind::PermissionDenied =>
        {
            render::note("Run orch as the user that runs the server.");
        }
        _ => {}
    }
    let is_usage = matches!(error.downcast_ref(), Some(FileError::Invalid(_)))
        || matches!(error.downcast_ref(), Some(JoinError::NoToken | JoinError::OtherCluster(_)));
    let usual = if is_usage { Exit::USAGE } else { Exit::FAILED };
    error.downcast_ref::<Coded>().map_or(usual, |coded| coded.0)
}

/// Some errors already quote their cause, which is then not said twice.
fn with_causes(error: &anyhow::Error) -> String {
    let mut text = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// On Ctrl-C, says `farewell` and exits. It has a thread of its own, because the main one may be
/// stuck writing to a pager.
pub(crate) fn on_interrupt(farewell: String) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let mut interrupts = {
        let _inside = runtime.enter();
        signal(SignalKind::interrupt())?
    };
    thread::Builder::new().spawn(move || {
        runtime.block_on(interrupts.recv());
        render::note(farewell);
        process::exit(Exit::INTERRUPTED.0.into());
    })?;
    Ok(())
}

/// Exits once standard output's reader has gone, without waiting for something to write.
pub(crate) fn on_closed_pipe() {
    let is_pipe = |stat: rustix::fs::Stat| FileType::from_raw_mode(stat.st_mode) == FileType::Fifo;
    if fstat(io::stdout()).is_ok_and(is_pipe) {
        thread::spawn(|| {
            let stdout = io::stdout();
            let mut pipe = [PollFd::new(&stdout, PollFlags::empty())];
            if rustix::io::retry_on_intr(|| poll(&mut pipe, None)).is_ok() {
                process::exit(Exit::DONE.0.into());
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[test]
    fn a_cause_is_said_once() {
        let quoted = anyhow!("disk full").context("cannot write: disk full").context("web");
        assert_eq!(with_causes(&quoted), "web: cannot write: disk full");
    }
}
