//! Finds processes, and kills them without ever hitting one that has merely inherited a PID.

use std::{collections::HashSet, fs, io, os::fd::OwnedFd, thread, time::Duration};

use rustix::{
    io::Errno,
    process::{
        Pid, PidfdFlags, Resource, Rlimit, Signal, getpid, getrlimit, pidfd_open,
        pidfd_send_signal, setrlimit,
    },
};
use serde::{Deserialize, Serialize};

use super::if_found;

const MAX_PIDFDS_AT_ONCE: usize = 256;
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

/// Names one process for the whole of a boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Identity {
    pid: i32,
    start_ticks: u64,
}

impl Identity {
    pub(super) fn own() -> io::Result<Self> {
        let pid = getpid();
        let stat = Stat::of(pid)?.ok_or_else(|| io::Error::other("/proc does not show orch"))?;
        Ok(Identity { pid: pid.as_raw_pid(), start_ticks: stat.start_ticks })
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

struct Stat {
    has_exited: bool,
    parent: i32,
    start_ticks: u64,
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
        Some(Stat {
            // A process whose first thread has exited shows as a zombie while the others run.
            has_exited: matches!(field(3)?, "Z" | "X") && matches!(field(20)?, "0" | "1"),
            parent: field(4)?.parse().ok()?,
            start_ticks: field(22)?.parse().ok()?,
        })
    }
}

fn all() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| parse_pid(entry.file_name().to_str()?))
}

/// Of a process with one thread.
pub(super) fn own_children() -> Vec<Pid> {
    match fs::read_to_string("/proc/thread-self/children") {
        Ok(text) => parse_pids(&text).collect(),
        // Not every kernel is built with that file.
        Err(_) => {
            let own = getpid().as_raw_pid();
            all().filter(|pid| matches!(Stat::of(*pid), Ok(Some(s)) if s.parent == own)).collect()
        }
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
