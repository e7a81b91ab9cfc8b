//! Finds processes, and kills them without ever hitting one that has merely inherited a PID.

use std::{
    collections::HashSet,
    fs, io,
    os::fd::{AsRawFd, OwnedFd},
    thread,
    time::Duration,
};

use orch_core::Timestamp;
use rustix::{
    io::Errno,
    process::{
        Pid, PidfdFlags, Resource, Rlimit, Signal, getpid, getrlimit, pidfd_open,
        pidfd_send_signal, setrlimit,
    },
};
use serde::{Deserialize, Serialize};

use super::{if_found, syscalls::checked};

const MAX_PIDFDS_AT_ONCE: usize = 256;
/// Of a task with more, the rest are not measured, and behind a shell get only the final kill.
const MAX_PROCESSES_WALKED: usize = 4096;
const MAX_KILL_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct BootId(String);

impl BootId {
    pub(super) fn current() -> io::Result<Self> {
        let path = "/proc/sys/kernel/random/boot_id";
        let text = fs::read_to_string(path).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot read {path}: {error}"))
        })?;
        Ok(BootId(text.trim().to_owned()))
    }
}

/// Whether systemd has stopped its units, and now sends SIGTERM to every process that is left.
/// It waits up to 90 seconds for them.
pub(crate) fn is_host_halting() -> bool {
    // The kernel cuts a name to 15 bytes.
    name_of(1) == "systemd-shutdow"
}

/// Whether the process is systemd, which signals all of a unit or a login at once.
pub(super) fn is_systemd(pid: i32) -> bool {
    name_of(pid) == "systemd"
}

fn name_of(pid: i32) -> String {
    fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default().trim_end().into()
}

/// Those of every agent on the host.
pub(super) fn supervisors() -> impl Iterator<Item = Identity> {
    let is_one = |pid| name_of(pid) == "orch-supervisor";
    // Its child has its name and its files too, until it executes a program.
    all()
        .filter(move |pid| is_one(pid.as_raw_pid()))
        .filter_map(Identity::of)
        .filter(move |id| id.stat().is_some_and(|stat| !stat.has_exited && !is_one(stat.parent)))
}

pub(super) fn command_line(pid: Pid) -> Vec<String> {
    let bytes = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).split_terminator('\0').map(Into::into).collect()
}

/// Names one process for the whole of a boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Identity {
    pid: i32,
    start_ticks: u64,
}

impl Identity {
    pub(super) fn own() -> io::Result<Self> {
        let pid = getpid();
        let stat = Stat::of(pid)?.ok_or_else(|| io::Error::other("/proc does not show orch"))?;
        Ok(Identity { pid: pid.as_raw_pid(), start_ticks: stat.start_ticks })
    }

    pub(super) fn of(pid: Pid) -> Option<Self> {
        Some(Identity { pid: pid.as_raw_pid(), start_ticks: Stat::of(pid).ok()??.start_ticks })
    }

    pub(crate) fn of_number(pid: u32) -> Option<Self> {
        Identity::of(Pid::from_raw(pid.try_into().ok()?)?)
    }

    /// `None` once it has been reaped.
    pub(super) fn stat(self) -> Option<Stat> {
        Stat::of(self.pid()?).ok()?.filter(|stat| stat.start_ticks == self.start_ticks)
    }

    pub(super) fn is_child_of(self, parent: Identity) -> bool {
        self.stat().is_some_and(|stat| stat.parent == parent.pid)
    }

    pub(super) fn started_at(self) -> Timestamp {
        Timestamp(self.start_ticks * 1000 / setting(libc::_SC_CLK_TCK))
    }

    /// Of one that its parent has yet to reap. `/proc` gives 0 to those who may not know.
    pub(super) fn exit_code(self) -> Option<i32> {
        let is_denied = |error: io::Error| error.kind() == io::ErrorKind::PermissionDenied;
        let may_know = !fs::read_link(format!("/proc/{}/exe", self.pid)).is_err_and(is_denied);
        let status = self.stat().filter(|stat| stat.has_exited && may_know)?.wait_status;
        let is_own = libc::WIFEXITED(status);
        Some(if is_own { libc::WEXITSTATUS(status) } else { 128 + libc::WTERMSIG(status) })
    }

    /// The number by which its own PID namespace knows it.
    pub(crate) fn innermost_pid(self) -> Option<u32> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid)).ok()?;
        let numbers = status.lines().find_map(|line| line.strip_prefix("NSpid:"))?;
        numbers.split_whitespace().last()?.parse().ok()
    }

    /// Itself, unless it is an init whose child has this command line.
    pub(crate) fn or_child_that_runs(self, command: &[String]) -> Self {
        let runs = |pid: &Pid| !command.is_empty() && command_line(*pid) == command;
        let others = self.pid().filter(|own| !runs(own)).map(children).unwrap_or_default();
        others.into_iter().find(runs).and_then(Identity::of).unwrap_or(self)
    }

    /// The task's first process, if this is a supervisor.
    pub(super) fn task(self) -> Option<Pid> {
        children(self.pid()?).into_iter().find(|pid| name_of(pid.as_raw_pid()) != "orch-init")
    }

    /// Does nothing if it has exited.
    pub(crate) fn signal(self, signal: Signal) -> io::Result<()> {
        self.open()?.map_or(Ok(()), |pidfd| Ok(pidfd_send_signal(pidfd, signal)?))
    }

    /// A pidfd, or `None` if the process has exited.
    pub(super) fn open(self) -> io::Result<Option<OwnedFd>> {
        let Some(pid) = Pid::from_raw(self.pid) else { return Ok(None) };
        let pidfd = match pidfd_open(pid, PidfdFlags::empty()) {
            // The last two mean that the number now belongs to a thread.
            Err(Errno::SRCH | Errno::INVAL | Errno::NOENT) => return Ok(None),
            other => other?,
        };
        let is_alive = |stat: Stat| stat.start_ticks == self.start_ticks && !stat.has_exited;
        Ok(Stat::of(pid)?.is_some_and(is_alive).then_some(pidfd))
    }

    pub(crate) fn pid(self) -> Option<Pid> {
        Pid::from_raw(self.pid)
    }

    /// Queues a signal that carries `value`.
    pub(super) fn signal_with(self, signal: i32, value: i32) -> io::Result<()> {
        /// The kernel's `siginfo_t` for `SI_QUEUE`. What follows the head is aligned like a pointer.
        #[repr(C)]
        struct Info {
            head: [i32; 3],
            _aligned: [usize; 0],
            sender: [i32; 2],
            value: i32,
            _rest: [u8; 128],
        }
        let pidfd = self.open()?.ok_or_else(|| io::Error::other("the task has ended"))?;
        let head = [signal, 0, libc::SI_QUEUE];
        let info = Info { head, _aligned: [], sender: [0; 2], value, _rest: [0; 128] };
        // SAFETY: `info` is no shorter than the 128 bytes that the kernel reads.
        let sent = unsafe {
            libc::syscall(libc::SYS_pidfd_send_signal, pidfd.as_raw_fd(), signal, &info, 0)
        };
        Ok(checked(sent).map(drop)?)
    }

    /// Marks this process, which has this identity, and all that will descend from it.
    ///
    /// The mark is the soft `RLIMIT_LOCKS`, which Linux has not enforced since 2.4.25. Unlike a
    /// parent, session, file or variable, a daemon does not shed it.
    pub(super) fn mark_descendants(self) -> io::Result<()> {
        let marked = Rlimit { current: Some(self.mark()), ..getrlimit(Resource::Locks) };
        Ok(setrlimit(Resource::Locks, marked)?)
    }

    /// Returns when no process bears the mark.
    pub(super) fn kill_marked(self) {
        let mark = self.mark().to_string();
        let is_marked = |pid: &Pid| {
            let limits = fs::read_to_string(format!("/proc/{pid}/limits")).unwrap_or_default();
            let locks = limits.lines().find_map(|line| line.strip_prefix("Max file locks"));
            locks.and_then(|locks| locks.split_whitespace().next()) == Some(&mark)
                && matches!(Stat::of(*pid), Ok(Some(stat)) if !stat.has_exited)
        };
        repeat_until(|| kill_listed(|| all().filter(is_marked).collect()) == 0);
    }

    fn mark(self) -> u64 {
        const PID_BITS: u32 = 22;
        1 << 62 | self.start_ticks << PID_BITS | self.pid as u64
    }
}

#[derive(Clone, Copy)]
pub(super) struct Signals(u64);

impl Signals {
    pub(super) fn has(self, signal: Signal) -> bool {
        self.0 >> (signal.as_raw() - 1) & 1 == 1
    }
}

pub(super) struct Stat {
    pub has_exited: bool,
    pub is_stopped: bool,
    pub group: i32,
    pub blocked: Signals,
    pub ignored: Signals,
    pub caught: Signals,
    wait_status: i32,
    parent: i32,
    start_ticks: u64,
    own_cpu_ticks: u64,
    reaped_cpu_ticks: u64,
    resident_pages: u64,
}

impl Stat {
    fn of(pid: Pid) -> io::Result<Option<Stat>> {
        match if_found(fs::read(format!("/proc/{pid}/stat"))) {
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(None),
            other => Ok(other?.and_then(|bytes| Stat::parse(&bytes))),
        }
    }

    fn parse(bytes: &[u8]) -> Option<Stat> {
        // The process chooses its name, which ends at the last parenthesis.
        let after_name = bytes.rsplit(|byte| *byte == b')').next()?;
        let fields: Vec<&str> = str::from_utf8(after_name).ok()?.split_whitespace().collect();
        let field = |number_in_manual: usize| fields.get(number_in_manual - 3).copied();
        let count = |number| field(number)?.parse::<u64>().ok();
        Some(Stat {
            // A process whose first thread has exited shows as a zombie while the others run.
            has_exited: matches!(field(3)?, "Z" | "X") && matches!(field(20)?, "0" | "1"),
            is_stopped: matches!(field(3)?, "T" | "t"),
            group: field(5)?.parse().ok()?,
            blocked: Signals(count(32)?),
            ignored: Signals(count(33)?),
            caught: Signals(count(34)?),
            wait_status: field(52)?.parse().ok()?,
            parent: field(4)?.parse().ok()?,
            start_ticks: count(22)?,
            own_cpu_ticks: count(14)? + count(15)?,
            reaped_cpu_ticks: count(16)? + count(17)?,
            resident_pages: count(24)?,
        })
    }
}

fn all() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| parse_pid(entry.file_name().to_str()?))
}

pub(super) fn children(parent: Pid) -> Vec<Pid> {
    // Not every kernel is built with these files.
    if fs::metadata("/proc/thread-self/children").is_err() {
        let is_child =
            |pid: &Pid| matches!(Stat::of(*pid), Ok(Some(it)) if it.parent == parent.as_raw_pid());
        return all().filter(is_child).collect();
    }
    let threads = fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
    let lists =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    lists.flat_map(|list| parse_pids(&list).collect::<Vec<_>>()).collect()
}

/// These processes and their descendants.
pub(super) fn trees(mut left: Vec<Pid>) -> impl Iterator<Item = (Identity, Stat)> {
    let pids = std::iter::from_fn(move || left.pop().inspect(|pid| left.extend(children(*pid))));
    pids.take(MAX_PROCESSES_WALKED).filter_map(|pid| {
        let stat = Stat::of(pid).ok()??;
        Some((Identity { pid: pid.as_raw_pid(), start_ticks: stat.start_ticks }, stat))
    })
}

pub(super) fn written_files(pid: Pid) -> impl Iterator<Item = fs::Metadata> {
    use std::os::unix::fs::MetadataExt;
    let links = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    // The link's own mode says how the file was opened.
    let written = links.filter(|link| link.metadata().is_ok_and(|it| it.mode() & 0o200 != 0));
    written.filter_map(|link| fs::metadata(link.path()).ok()).filter(fs::Metadata::is_file)
}

fn setting(name: libc::c_int) -> u64 {
    // SAFETY: it takes no pointer.
    unsafe { libc::sysconf(name) as u64 }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// CPU time since the run began.
    pub cpu_micros: u64,
    pub memory_bytes: u64,
    /// How long its CPU limit has held it back. None if no cgroup counts that.
    pub throttled_micros: Option<u64>,
}

/// What all descendants of `top` use, where no cgroup counts it.
pub(super) fn usage_below(top: Pid) -> Option<Usage> {
    Some(usage(children(top), Stat::of(top).ok()??.reaped_cpu_ticks))
}

/// The same with `top` itself.
pub(crate) fn usage_from(top: u32) -> Option<Usage> {
    Some(usage(vec![Pid::from_raw(top.try_into().ok()?)?], 0))
}

fn usage(tops: Vec<Pid>, mut ticks: u64) -> Usage {
    let [ticks_per_second, page_bytes] = [libc::_SC_CLK_TCK, libc::_SC_PAGESIZE].map(setting);
    let mut pages = 0;
    for (_, stat) in trees(tops) {
        ticks += stat.own_cpu_ticks + stat.reaped_cpu_ticks;
        pages += stat.resident_pages;
    }
    Usage {
        cpu_micros: ticks * 1_000_000 / ticks_per_second,
        memory_bytes: pages * page_bytes,
        throttled_micros: None,
    }
}

pub(super) fn parse_pids(text: &str) -> impl Iterator<Item = Pid> {
    text.split_whitespace().filter_map(parse_pid)
}

fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok()?)
}

/// Kills what `list` names both before and after a pidfd has pinned it down. Returns how many it
/// named at first.
pub(super) fn kill_listed(list: impl Fn() -> Vec<Pid>) -> usize {
    let pids = list();
    for chunk in pids.chunks(MAX_PIDFDS_AT_ONCE) {
        let pinned: Vec<_> = chunk
            .iter()
            .filter_map(|pid| Some((pid, pidfd_open(*pid, PidfdFlags::empty()).ok()?)))
            .collect();
        let still_listed: HashSet<Pid> = list().into_iter().collect();
        for (_, pidfd) in pinned.iter().filter(|(pid, _)| still_listed.contains(pid)) {
            // A survivor is listed again in the caller's next round.
            let _ = pidfd_send_signal(pidfd, Signal::KILL);
        }
    }
    pids.len()
}

/// Repeats a round of killing, ever more slowly: a process that waits for a disk dies late.
pub(super) fn repeat_until(mut done: impl FnMut() -> bool) {
    let mut pause = Duration::from_micros(100);
    while !done() {
        thread::sleep(pause);
        pause = (pause * 2).min(MAX_KILL_PAUSE);
    }
}
