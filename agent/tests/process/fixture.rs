//! An agent's worth of processes in a temporary folder, which leaves nothing running.

use std::{
    env, fs,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use orch_agent::supervisor::{CgroupVersion, Processes};
use orch_core::{
    AttemptId, Generation, Millis,
    protocol::session::OutputStream,
    spec::{OutputLimits, Signal},
};
use orch_reconciler::run::{Launch, RunEnd, RunEvent, RunId};
use rustix::process::{Pid, kill_process};
use tempfile::TempDir;
use tokio::{runtime::Runtime, sync::mpsc::UnboundedReceiver};

const PATIENCE: Duration = Duration::from_secs(60);
pub(crate) const ANY_CGROUP: &[CgroupVersion] = &[CgroupVersion::V2, CgroupVersion::V1];
pub(crate) const RUN: RunId = run_of(1);
/// Shell code that waits until [`Host::release`].
pub(crate) const AWAIT_RELEASE: &str = "until [ -e go ]; do sleep 0.01; done";

pub(crate) const fn run_of(seq: u64) -> RunId {
    RunId { attempt: AttemptId { seq, generation: Generation(7) }, task: 0, run: 0 }
}

pub(crate) fn command(id: RunId, command: &[&str]) -> Launch {
    Launch {
        env: [("PATH".into(), "/usr/bin:/bin".into())].into(),
        stop_signal: Signal::Term,
        kill_timeout: Millis::seconds(3600),
        output: OutputLimits { max_file_bytes: 1 << 20, max_files: 4 },
        ..Launch::new(id, command.iter().map(|word| word.to_string()).collect())
    }
}

pub(crate) fn shell(id: RunId, script: &str) -> Launch {
    command(id, &["sh", "-c", script])
}

pub(crate) fn exited(code: i32) -> RunEnd {
    RunEnd::Exited { code }
}

pub(crate) struct Host {
    pub processes: Processes,
    events: UnboundedReceiver<RunEvent>,
    runtime: Runtime,
    pub cgroups: &'static [CgroupVersion],
    pub root: PathBuf,
    _folder: Option<TempDir>,
}

impl Host {
    pub(crate) fn new() -> Host {
        Host::with_cgroups(ANY_CGROUP)
    }

    pub(crate) fn with_cgroups(cgroups: &'static [CgroupVersion]) -> Host {
        let folder = tempfile::tempdir().unwrap();
        let mut host = Host::at(folder.path(), cgroups);
        host._folder = Some(folder);
        host
    }

    pub(crate) fn at(root: &Path, cgroups: &'static [CgroupVersion]) -> Host {
        let runtime = Runtime::new().unwrap();
        let (processes, events) =
            runtime.block_on(async { Processes::open_with_cgroups(root, cgroups) }).unwrap();
        let root = root.canonicalize().unwrap();
        Host { processes, events, runtime, cgroups, root, _folder: None }
    }

    /// Replaces the agent with one that knows only the folder.
    pub(crate) fn restart(&mut self) {
        let _context = self.runtime.enter();
        (self.processes, self.events) =
            Processes::open_with_cgroups(&self.root, self.cgroups).unwrap();
    }

    pub(crate) fn event(&mut self) -> RunEvent {
        let event = async { tokio::time::timeout(PATIENCE, self.events.recv()).await };
        self.runtime.block_on(event).expect("an event in time").unwrap()
    }

    pub(crate) fn started(&mut self) -> u32 {
        match self.event() {
            RunEvent::Started { pid, .. } => pid,
            other => panic!("expected a start, got {other:?}"),
        }
    }

    pub(crate) fn ended(&mut self) -> RunEnd {
        match self.event() {
            RunEvent::Ended { end, .. } => end,
            other => panic!("expected an end, got {other:?}"),
        }
    }

    pub(crate) fn start(&mut self, launch: Launch) -> u32 {
        self.processes.launch(launch);
        self.started()
    }

    pub(crate) fn run(&mut self, launch: Launch) -> RunEnd {
        self.start(launch);
        self.ended()
    }

    /// The end of a run that is not running.
    pub(crate) fn adopt_ended(&mut self, id: RunId) -> RunEnd {
        self.processes.adopt(id);
        self.ended()
    }

    pub(crate) fn folder(&self) -> PathBuf {
        self.processes.task_dir(RUN.attempt, RUN.task)
    }

    pub(crate) fn release(&self) {
        fs::write(self.folder().join("go"), "").unwrap();
    }

    pub(crate) fn read(&self, stream: OutputStream, offset: u64) -> (u64, Vec<u8>) {
        let (start, bytes) =
            self.processes.read_output(RUN.attempt, RUN.task, stream, offset).unwrap();
        (start, bytes.into())
    }

    pub(crate) fn stdout(&self) -> String {
        String::from_utf8(self.read(OutputStream::Stdout, 0).1).unwrap()
    }

    pub(crate) fn await_stdout(&self, text: &str) {
        wait_until(text, || self.stdout().contains(text));
    }

    /// The processes that work in this host's folders.
    pub(crate) fn task_pids(&self) -> Vec<u32> {
        let inside = |pid: &u32| {
            fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|cwd| cwd.starts_with(&self.root))
        };
        all_pids().filter(inside).collect()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        wait_until("the tasks are gone", || self.task_pids().into_iter().map(kill).count() == 0);
    }
}

pub(crate) fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting for: {what}");
        thread::sleep(Duration::from_millis(2));
    }
}

pub(crate) fn kill(pid: u32) {
    let _ = kill_process(Pid::from_raw(pid as i32).unwrap(), rustix::process::Signal::KILL);
}

pub(crate) fn all_pids() -> impl Iterator<Item = u32> {
    fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

pub(crate) fn status_field(pid: u32, name: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    Some(value.trim().to_owned())
}

pub(crate) fn parent(pid: u32) -> u32 {
    status_field(pid, "PPid").unwrap().parse().unwrap()
}

pub(crate) fn is_running(pid: u32) -> bool {
    status_field(pid, "State").is_some_and(|state| !state.starts_with(['Z', 'X']))
}

/// The folder of the cgroup that orch made for this process, if it made one.
pub(crate) fn cgroup_of(pid: u32) -> Option<PathBuf> {
    let own = fs::read_to_string("/proc/self/cgroup").unwrap();
    let theirs = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    let changed = theirs.lines().find(|line| !own.lines().any(|ours| ours == *line))?;
    let path = changed.split_once(":/").unwrap().1;
    let mounts = ["", "unified", "pids", "freezer"];
    let mut folders = mounts.iter().map(|mount| Path::new("/sys/fs/cgroup").join(mount).join(path));
    Some(folders.find(|folder| folder.exists()).expect("cgroups mounted in the usual place"))
}

/// Whether this user can make a cgroup in one of these mounts, judged without orch's code.
pub(crate) fn may_use_cgroups(version: CgroupVersion) -> bool {
    let files = match version {
        CgroupVersion::V2 => ["cgroup.controllers", "unified/cgroup.controllers"],
        CgroupVersion::V1 => ["pids/tasks", "freezer/tasks"],
    };
    files.iter().map(|file| Path::new("/sys/fs/cgroup").join(file)).any(|file| {
        let procs = file.with_file_name("cgroup.procs");
        file.exists() && rustix::fs::access(procs, rustix::fs::Access::WRITE_OK).is_ok()
    })
}

pub(crate) fn own_binary() -> PathBuf {
    env::current_exe().unwrap()
}
