//! The helper that forks supervisors.
//!
//! The agent cannot fork them itself, having threads and a large heap, and executing the binary
//! for each would be slow. So it is executed once, and its few pages are shared by all supervisors.
//! A request is two descriptors: the locked run file, and a socket to the agent. The helper passes
//! it to a spare that it forked beforehand, so that no launch waits for a fork.

use std::{
    env,
    fs::File,
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{self, Child, Command, Stdio},
    ptr,
    sync::LazyLock,
};

use orch_reconciler::run::RunEnd;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::{Errno, retry_on_intr},
    net::{
        AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
        SendAncillaryMessage, SendFlags, SocketFlags, SocketType, recvmsg, sendmsg, socketpair,
    },
    process::{Resource, Rlimit, getrlimit, setrlimit, setsid},
};

use super::{
    monitor,
    run_file::Step,
    syscalls::{close_inherited_files, fork, set_child_disposition},
};

const HELPER_FLAG: &str = "--supervise-tasks";
/// A supervisor wakes on the helper's core, so the next fork waits this long or for a request.
const HEAD_START: Timespec = Timespec { tv_sec: 0, tv_nsec: 3_000_000 };
const REQUEST_SPACE: usize = rustix::cmsg_space!(ScmRights(2));

/// The soft limit that the agent was started with, which tasks get. Reading it raises the agent's.
pub(super) static ORIGINAL_OPEN_FILES: LazyLock<Option<u64>> = LazyLock::new(|| {
    let original = getrlimit(Resource::Nofile);
    if let Err(error) =
        setrlimit(Resource::Nofile, Rlimit { current: original.maximum, ..original })
    {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    original.current
});

/// The agent's handle on the helper.
pub(super) struct Forker {
    socket: OwnedFd,
    process: Child,
}

impl Forker {
    pub(super) fn start() -> io::Result<Self> {
        LazyLock::force(&ORIGINAL_OPEN_FILES);
        let (socket, helpers_end) = request_channel()?;
        // This path works even after an upgrade has replaced the binary.
        let process = Command::new("/proc/self/exe")
            .arg0("orch-supervisor")
            .arg(HELPER_FLAG)
            .env_clear()
            .envs(env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)))
            .stdin(helpers_end)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Forker { socket, process })
    }

    /// Asks for a supervisor, and returns the socket on which it expects its orders.
    pub(super) fn request(&mut self, locked_run_file: &File) -> io::Result<UnixStream> {
        let (socket, supervisors_end) = UnixStream::pair()?;
        let fds = [locked_run_file.as_fd(), supervisors_end.as_fd()];
        match send(&self.socket, &fds) {
            Err(Errno::PIPE | Errno::CONNRESET) => {
                *self = Forker::start()?;
                send(&self.socket, &fds)?;
            }
            other => other?,
        }
        Ok(socket)
    }
}

impl Drop for Forker {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Never returns if this process was executed as the helper.
pub(crate) fn serve_if_asked() {
    if env::args_os().nth(1).is_some_and(|argument| argument == HELPER_FLAG) {
        if let Err(error) = serve() {
            eprintln!("{HELPER_FLAG} is for the agent's own use: {error}");
            process::exit(2);
        }
        process::exit(0);
    }
}

/// Returns when the agent has gone.
fn serve() -> io::Result<()> {
    close_inherited_files()?;
    let requests = io::stdin().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    setsid()?;
    env::set_current_dir("/")?;
    rustix::thread::set_name(c"orch-forker")?;
    reset_and_block_signals();
    set_child_disposition(libc::SIG_IGN);
    let mut spare = fork_spare(&requests);
    while let Some(fds) = receive(&requests)? {
        let Ok([run_file, agent]) = <[OwnedFd; 2]>::try_from(fds) else { continue };
        let hand_to = |spare: OwnedFd| send(&spare, &[run_file.as_fd(), agent.as_fd()]);
        let handed = spare.and_then(hand_to).or_else(|_| hand_to(fork_spare(&requests)?));
        // The next spare must inherit neither.
        drop(run_file);
        match handed {
            Ok(()) => drop(agent),
            Err(error) => {
                let end = RunEnd::cannot_start(format!("cannot fork a supervisor: {error}"));
                monitor::tell(&agent.into(), &Step::Ended(end));
            }
        }
        let _ = poll(&mut [PollFd::new(&requests, PollFlags::IN)], Some(&HEAD_START));
        spare = fork_spare(&requests);
    }
    Ok(())
}

/// Returns where the spare takes its one request. It exits if that closes without one.
fn fork_spare(requests: &OwnedFd) -> Result<OwnedFd, Errno> {
    let (socket, spares_end) = request_channel()?;
    if fork()?.is_some() {
        return Ok(socket);
    }
    drop(socket);
    // SAFETY: this process never returns to the descriptor's owner.
    unsafe { libc::close(requests.as_raw_fd()) };
    set_child_disposition(libc::SIG_DFL);
    let ready = monitor::get_ready();
    let fds = receive(&spares_end).ok().flatten().unwrap_or_default();
    drop(spares_end);
    if let Ok([run_file, agent]) = <[OwnedFd; 2]>::try_from(fds) {
        monitor::run(ready, run_file.into(), agent.into());
    }
    // SAFETY: ends the process. Skipping the exit handlers saves their page faults.
    unsafe { libc::_exit(0) }
}

fn request_channel() -> Result<(OwnedFd, OwnedFd), Errno> {
    socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
}

fn send(socket: &OwnedFd, fds: &[BorrowedFd<'_>; 2]) -> Result<(), Errno> {
    let mut space = [MaybeUninit::uninit(); REQUEST_SPACE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(fds));
    let body = [IoSlice::new(&[0])];
    retry_on_intr(|| sendmsg(socket, &body, &mut control, SendFlags::NOSIGNAL)).map(drop)
}

fn receive(socket: &OwnedFd) -> io::Result<Option<Vec<OwnedFd>>> {
    let mut space = [MaybeUninit::uninit(); REQUEST_SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = retry_on_intr(|| {
        recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;
    let mut fds = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            fds.extend(rights);
        }
    }
    Ok((received.bytes > 0).then_some(fds))
}

/// An ignored signal would stay ignored in every task. With all blocked, only SIGKILL ends the
/// helper or a supervisor.
fn reset_and_block_signals() {
    // The C library's wrapper refuses the two signals that it keeps for itself.
    let default_action = [0u64; 4];
    for signal in 1..=libc::SIGRTMAX() {
        let no_old_action = ptr::null_mut::<u8>();
        // SAFETY: zeros are the kernel's `sigaction` for SIG_DFL, and the array is as large.
        unsafe {
            let mask_bytes = size_of::<u64>();
            libc::syscall(
                libc::SYS_rt_sigaction,
                signal,
                &default_action,
                no_old_action,
                mask_bytes,
            )
        };
    }
    let mut all = MaybeUninit::uninit();
    // SAFETY: the first call initialises the set that the second reads.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::sigprocmask(libc::SIG_SETMASK, all.as_ptr(), ptr::null_mut());
    }
}
