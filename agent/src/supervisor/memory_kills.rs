//! Notices that the kernel has killed a process of a task for want of memory.
//!
//! The kernel counts each such kill in its victim's memory cgroup, whichever limit was reached: the
//! task's own, one above it, or the host's.

use std::{
    fs::File,
    io::Read,
    os::{fd::AsRawFd, unix::fs::FileExt},
    time::Duration,
};

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd};

use super::{
    cgroup::{Cgroup, CgroupVersion},
    lease,
    limits::Controller,
};

/// v1 rings just before it kills, and not at all when the whole host runs out.
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const MAX_PAUSE: Duration = Duration::from_secs(5);
/// For a command beside the task to turn out to be the victim.
const AWAIT_EXEC_SESSIONS_FOR: Duration = Duration::from_secs(1);

/// Since the boot, in all cgroups together.
pub(crate) fn kills_on_host() -> Option<u64> {
    let counts = std::fs::read_to_string("/proc/vmstat").ok()?;
    counts.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
}

/// A cgroup that has the memory controller.
pub(crate) struct MemoryCgroup(pub(super) Cgroup);

impl MemoryCgroup {
    /// That of a process, if its path holds `name`, so that it is not a wider one.
    pub(crate) fn of_process(pid: u32, name: &str) -> Option<Self> {
        Cgroup::of_process(pid, Controller::Memory, name).map(MemoryCgroup)
    }

    /// Where Docker makes a container's, with either of its drivers, unless it is told otherwise.
    pub(crate) fn of_container(id: &str) -> Option<Self> {
        let trees =
            [(CgroupVersion::V1, "/sys/fs/cgroup/memory"), (CgroupVersion::V2, "/sys/fs/cgroup")];
        let places = trees.into_iter().flat_map(|(version, tree)| {
            let of_docker = [format!("docker/{id}"), format!("system.slice/docker-{id}.scope")];
            let of_podman =
                [format!("libpod_parent/libpod-{id}"), format!("machine.slice/libpod-{id}.scope")];
            (of_docker.into_iter().chain(of_podman))
                .map(move |path| format!("{tree}/{path}"))
                .map(move |path| Cgroup { version, path: path.into(), controllers: Vec::new() })
        });
        places.map(MemoryCgroup).find(|it| it.kills().is_some())
    }

    /// `None` once the cgroup is gone.
    pub(crate) fn kills(&self) -> Option<u64> {
        let count = |cgroup: &Cgroup| cgroup.number(self.events_file(), "oom_kill ");
        let own = count(&self.0)?;
        Some(match self.0.version {
            CgroupVersion::V2 => own,
            // It leaves out the cgroups that the task has made inside.
            CgroupVersion::V1 => own + self.0.inner().iter().filter_map(count).sum::<u64>(),
        })
    }

    /// In bytes. v2 keeps it since Linux 5.19.
    pub(crate) fn peak(&self) -> Option<u64> {
        match self.0.version {
            CgroupVersion::V2 => self.0.number("memory.peak", ""),
            CgroupVersion::V1 => self.0.number("memory.max_usage_in_bytes", ""),
        }
    }

    fn events_file(&self) -> &'static str {
        match self.0.version {
            CgroupVersion::V2 => "memory.events",
            CgroupVersion::V1 => "memory.oom_control",
        }
    }

    fn alarm(&self) -> Option<File> {
        let events = File::open(self.0.path().join(self.events_file())).ok()?;
        if self.0.version == CgroupVersion::V2 {
            return Some(events);
        }
        let alarm = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).ok()?;
        let pair = format!("{} {}", alarm.as_raw_fd(), events.as_raw_fd());
        self.0.set("cgroup.event_control", &pair).ok().map(|()| alarm.into())
    }
}

/// A supervisor's watch on its run.
pub(super) struct MemoryWatch {
    pub cgroup: MemoryCgroup,
    /// Set at the first look, so that a short run pays nothing for it.
    alarm: Option<File>,
    /// These two are times since boot.
    pub look_at: Duration,
    noticed_at: Option<Duration>,
    pause: Duration,
    /// Kills whose victims ran beside the task, and were no part of it.
    of_exec_sessions: u64,
}

impl MemoryWatch {
    const FIRST_LOOK_AFTER: Duration = Duration::from_millis(50);

    pub(super) fn new(cgroup: &Cgroup) -> Self {
        MemoryWatch {
            cgroup: MemoryCgroup(cgroup.clone()),
            alarm: None,
            look_at: lease::now() + Self::FIRST_LOOK_AFTER,
            noticed_at: None,
            pause: MAX_PAUSE,
            of_exec_sessions: 0,
        }
    }

    pub(super) fn alarm(&self) -> Option<PollFd<'_>> {
        let flags = match self.cgroup.0.version {
            CgroupVersion::V2 => PollFlags::PRI,
            CgroupVersion::V1 => PollFlags::IN,
        };
        self.alarm.as_ref().map(|alarm| PollFd::new(alarm, flags))
    }

    pub(super) fn alarm_rang(&mut self) {
        let mut bytes = [0; 256];
        // One that cannot be silenced is given up.
        self.alarm.take_if(|alarm| match self.cgroup.0.version {
            CgroupVersion::V2 => alarm.read_at(&mut bytes, 0).is_err(),
            CgroupVersion::V1 => alarm.read(&mut bytes).is_err(),
        });
        (self.look_at, self.pause) = (lease::now(), FIRST_PAUSE);
    }

    pub(super) fn has_killed(&self) -> bool {
        self.cgroup.kills() > Some(self.of_exec_sessions)
    }

    /// A command beside the task has died of a SIGKILL that the supervisor did not send.
    pub(super) fn exec_session_was_killed(&mut self) {
        self.of_exec_sessions += u64::from(self.has_killed());
        self.noticed_at = None;
    }

    /// Whether the task is known to have lost a process. Does nothing before `look_at`.
    pub(super) fn look(&mut self, has_exec_sessions: bool) -> bool {
        let now = lease::now();
        if now < self.look_at {
            return false;
        }
        self.alarm = self.alarm.take().or_else(|| self.cgroup.alarm());
        let noticed_at = self.has_killed().then(|| *self.noticed_at.get_or_insert(now));
        self.look_at = now + noticed_at.map_or(self.pause, |_| Self::FIRST_LOOK_AFTER);
        self.pause = MAX_PAUSE.min(self.pause * 2);
        noticed_at.is_some_and(|at| !has_exec_sessions || now - at >= AWAIT_EXEC_SESSIONS_FOR)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// A plain folder stands in, since a controller that v1 has is not to be had in v2.
    #[test]
    fn v2_files_are_read_in_the_kernels_format() {
        let folder = tempfile::tempdir().unwrap();
        let events = "max 9\noom 1\noom_kill 1\noom_group_kill 0\n";
        fs::write(folder.path().join("memory.events"), events).unwrap();
        fs::write(folder.path().join("memory.peak"), "4000\n").unwrap();
        let (path, controllers) = (folder.path().into(), Vec::new());
        let mut watch = MemoryWatch::new(&Cgroup { version: CgroupVersion::V2, path, controllers });

        watch.alarm_rang();
        assert!(watch.look(false));
        assert_eq!(watch.cgroup.peak(), Some(4000));
        watch.exec_session_was_killed();
        assert!(!watch.has_killed());
    }
}
