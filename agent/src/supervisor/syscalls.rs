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

impl CloneArgs {
    fn into(cgroup: Option<&File>) -> Self {
        CloneArgs {
            flags: cgroup.map_or(0, |_| CLONE_INTO_CGROUP),
            exit_signal: libc::SIGCHLD as u64,
            cgroup: cgroup.map_or(0, |cgroup| cgroup.as_raw_fd() as u64),
            ..CloneArgs::default()
        }
    }
}

/// Runs `child` in a process that borrows this one's memory, which saves copying it. Returns once
/// that process has executed a program, or has exited with what `child` gave.
#[cfg(target_arch = "x86_64")]
pub(super) fn vfork(cgroup: Option<&File>, child: &dyn Fn() -> i32) -> Result<Pid, Errno> {
    extern "C" fn enter(child: &&dyn Fn() -> i32) -> ! {
        // SAFETY: ends the child without running the parent's destructors.
        unsafe { libc::_exit(child()) }
    }
    let mut arguments = CloneArgs::into(cgroup);
    arguments.flags |= (libc::CLONE_VM | libc::CLONE_VFORK) as u64;
    let result: c_long;
    // SAFETY: the only thread of this process sleeps while the child has its memory. The child
    // uses the stack below this frame and never returns to it, which no wrapper could promise.
    unsafe {
        std::arch::asm!(
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "mov rdi, r12",
            "call {enter}",
            "2:",
            enter = sym enter,
            inlateout("rax") libc::SYS_clone3 => result,
            in("rdi") &arguments,
            in("rsi") size_of::<CloneArgs>(),
            in("r12") &child,
            clobber_abi("C"),
        );
    }
    let pid = Pid::from_raw(result.max(0) as i32);
    pid.ok_or_else(|| Errno::from_raw_os_error(-result as i32))
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) fn vfork(_: Option<&File>, _: &dyn Fn() -> i32) -> Result<Pid, Errno> {
    Err(Errno::NOSYS)
}

pub(super) fn fork_into(cgroup: &File) -> Result<Option<Pid>, Errno> {
    let arguments = CloneArgs::into(Some(cgroup));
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

/// In a process that is about to execute. Standard input, output and error stay too.
pub(super) fn close_all_but(one: i32, other: Option<i32>) {
    /// Before Linux 5.9 they are closed one by one, and a supervisor has only a few.
    const HIGHEST_GUESS: i32 = 1024;
    let other = other.unwrap_or(one);
    let (low, high) = (one.min(other), one.max(other));
    for (first, last) in [(3, low - 1), (low + 1, high - 1), (high + 1, i32::MAX)] {
        // SAFETY: the process uses none of these descriptors again, and runs no destructor.
        unsafe {
            if first <= last && libc::syscall(libc::SYS_close_range, first, last, 0) != 0 {
                for descriptor in first..=last.min(HIGHEST_GUESS) {
                    libc::close(descriptor);
                }
            }
        }
    }
}
