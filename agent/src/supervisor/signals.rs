//! Signals as the kernel has them.

use std::{fs::File, io, mem::MaybeUninit, os::fd::FromRawFd};

use orch_core::spec;
use rustix::process::Signal;

/// Blocks the signals, and gives the file from which they are read.
pub(crate) fn signal_file(signals: &[i32]) -> io::Result<File> {
    let mut set = MaybeUninit::uninit();
    // SAFETY: the first call initialises the set, and a new descriptor has no other owner.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for signal in signals {
            libc::sigaddset(set.as_mut_ptr(), *signal);
        }
        libc::sigprocmask(libc::SIG_BLOCK, set.as_ptr(), std::ptr::null_mut());
        match libc::signalfd(-1, set.as_ptr(), libc::SFD_CLOEXEC) {
            -1 => Err(io::Error::last_os_error()),
            fd => Ok(File::from_raw_fd(fd)),
        }
    }
}

pub(crate) fn os_signal(signal: spec::Signal) -> Signal {
    match signal {
        spec::Signal::Hup => Signal::HUP,
        spec::Signal::Int => Signal::INT,
        spec::Signal::Quit => Signal::QUIT,
        spec::Signal::Kill => Signal::KILL,
        spec::Signal::Usr1 => Signal::USR1,
        spec::Signal::Usr2 => Signal::USR2,
        spec::Signal::Term => Signal::TERM,
        spec::Signal::Winch => Signal::WINCH,
    }
}
