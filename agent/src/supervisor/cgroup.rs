//! A cgroup for each run, inside one for the agent's folder, inside the agent's own.
//! Only for limits and memory in v2 does that one lie higher up, where the controllers are to be had.
//!
//! The one for the folder stays between runs. The agent tries to remove it as it exits, and so does
//! a supervisor that has lost its agent. Whoever makes a run's cgroup makes it again.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{self, Write},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use orch_core::Hash;
use orch_reconciler::run::RunId;
use rustix::{
    fs::{Access, access},
    process::Pid,
};
use serde::{Deserialize, Serialize};

use super::{if_found, limits::Controller, procfs};

/// Each try but the last lost a race with the removal of the parent.
const CREATE_TRIES: usize = 100;
const V1_CONTROLLERS: [&str; 2] = ["pids", "freezer"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CgroupVersion {
    V2,
    V1,
}

impl CgroupVersion {
    pub(super) const BEST_FIRST: [Self; 2] = [Self::V2, Self::V1];
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Cgroup {
    pub version: CgroupVersion,
    pub path: OsString,
    /// Those in which it has limits, or is counted.
    #[serde(default)]
    pub controllers: Vec<Controller>,
}

/// The quick way into a cgroup. A write to `cgroup.procs` waits for an RCU grace period.
pub(super) enum Entrance {
    /// For `CLONE_INTO_CGROUP`.
    Folder(File),
    /// A thread that writes `0` here moves itself.
    Tasks(File),
}

impl Cgroup {
    /// The parent for the runs in the folder `root`, if the agent may make it.
    pub(super) fn for_agent(root: &Path, version: CgroupVersion) -> Option<Cgroup> {
        let controllers = match version {
            CgroupVersion::V2 => &[""][..],
            CgroupVersion::V1 => &V1_CONTROLLERS,
        };
        controllers.iter().find_map(|name| Cgroup::inside(&own(name)?, root, version, Vec::new()))
    }

    /// The parents for runs with limits, for as many of `wanted` as the agent may use.
    pub(super) fn limiting(
        root: &Path,
        version: CgroupVersion,
        wanted: &[Controller],
    ) -> Vec<Cgroup> {
        if version == CgroupVersion::V1 {
            let of = |it: &Controller| Cgroup::inside(&own(it.name())?, root, version, vec![*it]);
            return wanted.iter().filter_map(of).collect();
        }
        // A cgroup with a process in it, as the agent's is, cannot pass controllers down.
        let own = own("");
        let nearest = own.iter().flat_map(|own| own.ancestors()).find_map(|above| {
            let passed = fs::read_to_string(above.join("cgroup.subtree_control")).ok()?;
            let is_passed =
                |it: &Controller| passed.split_whitespace().any(|name| name == it.name());
            let controllers: Vec<_> = wanted.iter().copied().filter(is_passed).collect();
            (!controllers.is_empty()).then_some((above, controllers))
        });
        nearest
            .and_then(|(above, its)| Cgroup::inside(above, root, version, its))
            .into_iter()
            .collect()
    }

    fn inside(
        above: &Path,
        root: &Path,
        version: CgroupVersion,
        controllers: Vec<Controller>,
    ) -> Option<Cgroup> {
        // A move in v2 needs this right on the cgroup that holds both its ends.
        access(above.join("cgroup.procs"), Access::WRITE_OK).ok()?;
        let path = above.join(format!("orch-{:.16}", Hash::of(root.as_os_str().as_bytes())));
        create_unless_present(&path).ok()?;
        let _in_use_by_earlier_runs = fs::remove_dir(&path);
        Some(Cgroup { version, path: path.into(), controllers })
    }

    /// The one in which a controller counts a process, if its path holds `name`.
    pub(super) fn of_process(pid: u32, controller: Controller, name: &str) -> Option<Cgroup> {
        let trees = [(CgroupVersion::V1, controller.name()), (CgroupVersion::V2, "")];
        let found = trees.into_iter().find_map(|(version, tree)| {
            let path = of_process(&pid.to_string(), tree)?.into();
            Some(Cgroup { version, path, controllers: vec![controller] })
        });
        found.filter(|it| it.path().to_string_lossy().contains(name))
    }

    /// Whether a run in this parent would leave a limit behind that the agent is under.
    pub(super) fn escapes_a_limit(&self) -> bool {
        let own = own("").filter(|_| self.version == CgroupVersion::V2).unwrap_or_default();
        let is_limited = |above: &Path| {
            let files = ["memory.max", "memory.high", "cpu.max"].map(|file| above.join(file));
            files.iter().flat_map(fs::read_to_string).any(|limit| !limit.starts_with("max"))
        };
        own.ancestors().take_while(|above| !self.path().starts_with(above)).any(is_limited)
    }

    /// The runs that have a cgroup in this parent.
    pub(super) fn runs(&self) -> impl Iterator<Item = RunId> {
        fs::read_dir(self.path()).into_iter().flatten().flatten().filter_map(|entry| {
            let name = entry.file_name();
            let mut parts = name.to_str()?.split('.');
            let attempt = parts.next()?.parse().ok()?;
            let mut number = || parts.next()?.parse().ok();
            Some(RunId { attempt, task: number()?, run: number()? })
        })
    }

    /// Those that the task has made inside this one.
    pub(super) fn inner(&self) -> Vec<Cgroup> {
        // A folder has a link from its parent, from itself, and from each folder in it.
        if fs::metadata(self.path()).is_ok_and(|folder| folder.nlink() == 2) {
            return Vec::new();
        }
        let below = self.tree().into_iter().skip(1);
        below.map(|path| Cgroup { path: path.into(), ..self.clone() }).collect()
    }

    pub(super) fn for_run(&self, id: RunId) -> Cgroup {
        let name = format!("{}.{}.{}", id.attempt, id.task, id.run);
        Cgroup { path: self.path().join(name).into(), ..self.clone() }
    }

    pub(super) fn create(&self) -> io::Result<Entrance> {
        for _ in 0..CREATE_TRIES {
            match create_unless_present(self.path()) {
                Ok(()) => break,
                Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENODEV)) => {
                    self.path().parent().map_or(Ok(()), create_unless_present)?;
                }
                Err(error) => return Err(error),
            }
        }
        if self.version == CgroupVersion::V2 {
            // One by one, since a write that names a withdrawn controller enables none.
            // A failure shows when the limits are set.
            for controller in &self.controllers {
                let _ = self.set("../cgroup.subtree_control", &format!("+{}", controller.name()));
            }
        }
        self.entrance()
    }

    pub(super) fn entrance(&self) -> io::Result<Entrance> {
        Ok(match self.version {
            CgroupVersion::V2 => Entrance::Folder(File::open(self.path())?),
            CgroupVersion::V1 => Entrance::Tasks(self.control("tasks")?),
        })
    }

    pub(super) fn kill(&self) {
        if self.version == CgroupVersion::V2 && self.set("cgroup.kill", "1").is_ok() {
            return;
        }
        // Where there is this controller, nothing can outrun the kill by forking.
        let _ = self.set("pids.max", "0");
        procfs::kill_listed(|| self.members());
    }

    /// Kills whatever is inside, and returns once it is gone.
    pub(super) fn destroy(&self) {
        let is_busy = |path: &Path| {
            fs::remove_dir(path).is_err_and(|error| error.kind() == io::ErrorKind::ResourceBusy)
        };
        procfs::repeat_until(|| {
            if !is_busy(self.path()) {
                return true;
            }
            self.kill();
            self.tree().iter().rev().filter(|path| is_busy(path)).count() == 0
        });
    }

    pub(super) fn remove_parent_if_empty(&self) {
        let _in_use_by_other_runs = self.path().parent().map(fs::remove_dir);
    }

    pub(super) fn set(&self, file: &str, value: &str) -> io::Result<()> {
        self.control(file)?.write_all(value.as_bytes())
    }

    /// The number on the first line of `file` that starts with `key`.
    pub(super) fn number(&self, file: &str, key: &str) -> Option<u64> {
        let text = fs::read_to_string(self.path().join(file)).ok()?;
        text.lines().find_map(|line| line.strip_prefix(key))?.parse().ok()
    }

    pub(super) fn path(&self) -> &Path {
        Path::new(&self.path)
    }

    fn control(&self, name: &str) -> io::Result<File> {
        File::options().write(true).open(self.path().join(name))
    }

    /// This cgroup and any that the task has made inside it, parents first.
    fn tree(&self) -> Vec<PathBuf> {
        let mut tree = vec![self.path().to_owned()];
        let mut next = 0;
        while let Some(folder) = tree.get(next) {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            tree.extend(folders.map(|entry| entry.path()));
            next += 1;
        }
        tree
    }

    fn members(&self) -> Vec<Pid> {
        let mut members = Vec::new();
        for folder in self.tree() {
            if let Ok(Some(text)) = if_found(fs::read_to_string(folder.join("cgroup.procs"))) {
                members.extend(procfs::parse_pids(&text));
            }
        }
        members
    }
}

pub(super) fn lack(cause: &str) -> String {
    format!(
        "tasks run without cgroups ({cause}), so a stop may miss a process that changes its user, \
         forks faster than it is killed, or resets its limits and outlives its supervisor"
    )
}

fn own(controller: &str) -> Option<PathBuf> {
    of_process("self", controller)
}

fn of_process(pid: &str, controller: &str) -> Option<PathBuf> {
    let mounts = fs::read("/proc/self/mountinfo").ok()?;
    let memberships = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
    own_cgroup(&String::from_utf8_lossy(&mounts), &memberships, controller)
}

fn create_unless_present(path: &Path) -> io::Result<()> {
    match fs::create_dir(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        other => other,
    }
}

/// The folder of this process's cgroup for a v1 controller, or for v2 if `controller` is empty.
fn own_cgroup(mountinfo: &str, memberships: &str, controller: &str) -> Option<PathBuf> {
    let is_in = |list: &str| list.split(',').any(|item| item == controller);
    let own = memberships.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        is_in(controllers).then_some(Path::new(path))
    })?;
    // A later mount hides an earlier one.
    mountinfo.lines().rev().find_map(|line| {
        let (mount, filesystem) = line.split_once(" - ")?;
        let matches = match filesystem.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => controller.is_empty(),
            ["cgroup", _, options] => is_in(options),
            _ => false,
        };
        let mut paths = mount.split(' ').skip(3).map(unescape);
        let (root, mount_point) = (paths.next()?, paths.next()?);
        // A cgroup outside this process's cgroup namespace shows with a leading `..`.
        let inside = own.strip_prefix(root).ok().filter(|inside| !inside.starts_with(".."))?;
        matches.then(|| Path::new(&mount_point).join(inside))
    })
}

fn unescape(field: &str) -> String {
    let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
    escapes.iter().fold(field.to_owned(), |text, (from, to)| text.replace(from, to))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_systemd_service_stays_inside_its_own_cgroup() {
        let mounts = "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate";
        let own = |controller| own_cgroup(mounts, "0::/system.slice/orch.service\n", controller);
        assert_eq!(own(""), Some("/sys/fs/cgroup/system.slice/orch.service".into()));
        assert_eq!(own("pids"), None);
    }

    #[test]
    fn a_container_sees_its_cgroup_at_the_mount_point() {
        let mounts = "44 36 0:40 /docker/a\\040b /sys/fs/cgroup/pids rw - cgroup cgroup rw,pids";
        let own = |memberships| own_cgroup(mounts, memberships, "pids");
        assert_eq!(own("8:pids:/docker/a b/c\n0::/\n"), Some("/sys/fs/cgroup/pids/c".into()));
        assert_eq!(own("8:pids:/elsewhere\n"), None);
    }
}
