//! Finds and ends what a sandbox's daemons leave behind by design: tasks, supervisors and cgroups.
//!
//! This process adopts its orphaned descendants, and a process is a sandbox's only if it is such a
//! descendant and uses that sandbox's folder. So nothing of another test, or of the user, is touched.

use std::{
    collections::{BTreeMap, HashSet},
    ffi::OsString,
    fs, iter,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process, thread,
    time::{Duration, Instant},
};

use orch_core::Hash;
use rustix::process::{getpid, set_child_subreaper};

use super::{all_pids, is_running, kill, parent_of};

const PATIENCE: Duration = Duration::from_secs(30);
/// An agent keeps its attempts at most this far below the sandbox.
const AGENT_FOLDER_DEPTH: usize = 3;

pub(super) struct Leftovers {
    root: PathBuf,
}

impl Leftovers {
    pub(super) fn of(root: &Path) -> Self {
        set_child_subreaper(Some(getpid())).unwrap();
        Leftovers { root: root.to_owned() }
    }

    /// Goes round until nothing is left, since a process may fork while it is being found.
    pub(super) fn remove(&self) {
        let start = Instant::now();
        loop {
            let cgroups = self.cgroups();
            let mut pids = self.processes();
            pids.extend(cgroups.iter().flat_map(|cgroup| members(cgroup)));
            if pids.is_empty() && cgroups.is_empty() {
                return;
            }
            if start.elapsed() > PATIENCE {
                assert!(thread::panicking(), "left behind: processes {pids:?}, {cgroups:?}");
                return;
            }
            pids.into_iter().for_each(kill);
            for cgroup in cgroups.iter().rev() {
                let _still_busy = fs::remove_dir(cgroup);
            }
            thread::sleep(Duration::from_millis(5));
        }
    }

    fn processes(&self) -> Vec<u32> {
        let parents: BTreeMap<u32, u32> =
            all_pids().filter_map(|pid| Some((pid, parent_of(pid)?))).collect();
        let lineage =
            |pid| iter::successors(Some(pid), |pid| parents.get(pid).copied()).take(parents.len());
        let is_descendant = |pid: &u32| lineage(*pid).skip(1).any(|above| above == process::id());
        let descendants: Vec<u32> = parents.keys().copied().filter(is_descendant).collect();
        let users: HashSet<u32> =
            descendants.iter().copied().filter(|pid| self.is_used_by(*pid)).collect();
        let is_ours = |pid: &u32| lineage(*pid).any(|above| users.contains(&above));
        descendants.into_iter().filter(is_ours).filter(|pid| is_running(*pid)).collect()
    }

    fn is_used_by(&self, pid: u32) -> bool {
        let process = PathBuf::from(format!("/proc/{pid}"));
        // Until it has executed its program, another test's child holds this test's open files.
        if fs::read_link(process.join("exe")).ok() == fs::read_link("/proc/self/exe").ok() {
            return false;
        }
        let open_files = fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
        let mut links = iter::once(process.join("cwd")).chain(open_files.map(|file| file.path()));
        links.any(|link| fs::read_link(link).is_ok_and(|path| path.starts_with(&self.root)))
    }

    /// Parents first. An agent names its cgroup after its folder.
    fn cgroups(&self) -> Vec<PathBuf> {
        let name_for = |folder: PathBuf| {
            format!("orch-{:.16}", Hash::of(folder.as_os_str().as_bytes())).into()
        };
        let names: HashSet<OsString> =
            folders_under(&self.root, AGENT_FOLDER_DEPTH).into_iter().map(name_for).collect();
        let mut cgroups = folders_under(Path::new("/sys/fs/cgroup"), usize::MAX);
        cgroups.retain(|cgroup| cgroup.iter().any(|step| names.contains(step)));
        cgroups
    }
}

fn members(cgroup: &Path) -> Vec<u32> {
    let pids = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    pids.lines().filter_map(|pid| pid.parse().ok()).collect()
}

fn folders_under(top: &Path, depth: usize) -> Vec<PathBuf> {
    let Some(deeper) = depth.checked_sub(1) else { return Vec::new() };
    let entries = fs::read_dir(top).into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    folders
        .flat_map(|folder| iter::once(folder.path()).chain(folders_under(&folder.path(), deeper)))
        .collect()
}
