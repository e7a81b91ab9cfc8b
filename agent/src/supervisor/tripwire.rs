//! Has the kernel kill a process group when this process ends, however it ends.
//!
//! Closing one end of a pipe signals the owner of the other, if that end is in `O_ASYNC` mode. The
//! owner can be a process group, and the signal SIGKILL (see `fcntl(2)`). Both ends stay here and
//! are armed, so the order in which they close does not matter.

use std::{
    io,
    os::fd::{AsRawFd, OwnedFd},
};

use rustix::{
    pipe::{PipeFlags, pipe_with},
    process::Pid,
};

/// The `libc` crate lacks it.
const F_SETSIG: libc::c_int = 10;

pub(super) struct Tripwire([OwnedFd; 2]);

impl Tripwire {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Tripwire(pipe_with(PipeFlags::CLOEXEC)?.into()))
    }

    /// The kernel remembers the group itself, so a later one with its number is safe.
    pub(super) fn aim_at(&self, group: Pid) -> io::Result<()> {
        let settings = [
            (libc::F_SETOWN, -group.as_raw_pid()),
            (F_SETSIG, libc::SIGKILL),
            (libc::F_SETFL, libc::O_ASYNC),
        ];
        for end in &self.0 {
            for (command, value) in settings {
                // SAFETY: each of these commands takes an integer, and the descriptor is open.
                if unsafe { libc::fcntl(end.as_raw_fd(), command, value) } == -1 {
                    return Err(io::Error::last_os_error());
                }
            }
        }
        Ok(())
    }
}
