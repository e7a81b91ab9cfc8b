//! System calls that rustix lacks, for processes with one thread.

use std::{
    ffi::c_long,
    fs::{self, File},
    io,
    os::fd::AsRawFd,
};

use rustix::{io::Errno, process::Pid};

const CLONE_INTO_CGROUP: u64 = 1 << 33;

/// `None` in the child.
pub(super) fn fork() -> Result<Option<Pid>, Errno> {
    // SAFETY: the forker and its supervisors have one thread each.
    forked(unsafe { libc::fork() })
}

pub(super) fn fork_into(cgroup: &File) -> Result<Option<Pid>, Errno> {
    /// The kernel's `struct clone_args`.
    #[repr(C, align(8))]
    #[derive(Default)]
    struct CloneArgs {
        flags: u64,
        pidfd_and_tids: [u64; 3],
        exit_signal: u64,
        stack_tls_and_set_tid: [u64; 5],
        cgroup: u64,
    }
    let arguments = CloneArgs {
        flags: CLONE_INTO_CGROUP,
        exit_signal: libc::SIGCHLD as u64,
        cgroup: cgroup.as_raw_fd() as u64,
        ..CloneArgs::default()
    };
    // SAFETY: as for `fork`: the child gets its own copy of the memory of a process with one
    // thread. It uses nothing that depends on the C library's idea of its thread ID.
    forked(unsafe { libc::syscall(libc::SYS_clone3, &arguments, size_of::<CloneArgs>()) } as i32)
}

fn forked(result: i32) -> Result<Option<Pid>, Errno> {
    if result < 0 { Err(last_errno()) } else { Ok(Pid::from_raw(result)) }
}

pub(super) fn last_errno() -> Errno {
    Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)
}

pub(super) fn checked(result: c_long) -> Result<c_long, Errno> {
    if result < 0 { Err(last_errno()) } else { Ok(result) }
}

/// Whatever the agent, or what started it, opened without close-on-exec.
pub(super) fn close_inherited_files() -> io::Result<()> {
    let open: Vec<i32> = fs::read_dir("/proc/self/fd")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect();
    for fd in open.into_iter().filter(|fd| *fd > libc::STDERR_FILENO) {
        // SAFETY: the callers never use or drop a descriptor that they had before.
        unsafe { libc::close(fd) };
    }
    Ok(())
}

/// While SIGCHLD is ignored, the kernel reaps children by itself.
pub(super) fn set_child_disposition(disposition: libc::sighandler_t) {
    // SAFETY: the callers pass SIG_IGN or SIG_DFL, never a function.
    unsafe { libc::signal(libc::SIGCHLD, disposition) };
}
