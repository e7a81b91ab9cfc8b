//! Runs tasks as processes that outlive the agent.
//!
//! The agent executes itself once more as the [`forker`], which forks a [`monitor`] for each
//! run. The supervisor starts the task, keeps its [`output`], stops it, and notes each step in the
//! [`run_file`], from which a later agent takes over. The agent's side of a run is in [`watch`].

mod account;
mod accounting;
mod cgroup;
mod confinement;
mod deadline;
mod device_filter;
mod exec;
mod exec_sessions;
mod folders;
mod forker;
mod isolation;
mod lease;
mod limits;
mod memory;
mod memory_kills;
mod monitor;
mod mounts;
mod output;
mod procfs;
mod redirect;
mod run_file;
mod shell;
mod signals;
mod spawn;
mod syscalls;
mod task;
mod traces;
mod tripwire;
mod watch;

use std::{
    collections::{BTreeSet, HashMap, hash_map::Entry},
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

pub(crate) use account::numbers_of;
pub(crate) use accounting::throttled_micros_of;
use bytes::Bytes;
pub use cgroup::CgroupVersion;
pub use exec::Execution;
pub(crate) use folders::remove_folder;
pub(crate) use forker::serve_if_asked as fork_supervisors_if_asked;
pub(crate) use isolation::{can_confine, try_if_asked as try_isolation_if_asked};
pub(crate) use lease::remaining as lease_remaining;
pub(crate) use memory::Memory;
pub(crate) use memory_kills::{MemoryCgroup, kills_on_host};
pub(crate) use mounts::{mount_memory, share_mounts, unmount};
use orch_core::{
    AttemptId,
    protocol::{
        query::{Exec, OutputStart},
        session::{OutputChunk, OutputRead, OutputStream},
    },
};
use orch_reconciler::run::{Launch, RunEvent, RunId};
pub(crate) use output::{doubt_output, surplus};
pub(crate) use procfs::{Identity, Usage, is_host_halting, usage_from};
pub use shell::Reload;
pub(crate) use shell::{Delivery, ShellStop, reload as shell_reload};
pub(crate) use signals::{os_signal, signal_file};
use tokio::{
    runtime::Handle,
    sync::{Notify, Semaphore, mpsc},
};
use tokio_util::sync::CancellationToken;

use self::{cgroup::Cgroup, folders::Folders, forker::Forker, limits::Parents, procfs::BootId};
use crate::lock;

/// Launches between the agent and their task's start. The rest wait their turn.
const MAX_LAUNCHES_IN_FLIGHT: usize = 64;

#[derive(Clone)]
pub struct Processes(Arc<Shared>);

struct Shared {
    folders: Folders,
    boot: BootId,
    cgroups: Parents,
    memory: memory::MemoryBounds,
    forker: Mutex<Forker>,
    launch_permits: Semaphore,
    watched: Mutex<HashMap<RunId, Arc<Wishes>>>,
    survivors: Mutex<traces::Survivors>,
    events: mpsc::UnboundedSender<RunEvent>,
    runtime: Handle,
}

/// What to tell a run's supervisor, once there is one.
#[derive(Default)]
struct Wishes {
    stop: Notify,
    reread_lease: Notify,
    running: OnceLock<Running>,
}

impl Wishes {
    /// At once if it can be, so that it holds even if the agent dies next.
    fn reread_lease_now(&self) {
        let signal = monitor::REREAD_LEASE.as_raw();
        if self.running.get().is_none_or(|run| run.supervisor.signal_with(signal, 0).is_err()) {
            self.reread_lease.notify_one();
        }
    }
}

/// A run whose task has started.
#[derive(Clone)]
struct Running {
    supervisor: Identity,
    /// The task's first process.
    first: u32,
    cgroups: Vec<Cgroup>,
}

impl Processes {
    /// `root` is the agent's own tasks folder. Needs a tokio runtime. The channel holds at most two
    /// events for each launch or adoption.
    pub(crate) fn open(root: &Path) -> io::Result<(Processes, mpsc::UnboundedReceiver<RunEvent>)> {
        Self::open_with_cgroups(root, &CgroupVersion::BEST_FIRST)
    }

    /// Uses the first of `versions` that the agent has the rights to.
    pub fn open_with_cgroups(
        root: &Path,
        versions: &[CgroupVersion],
    ) -> io::Result<(Processes, mpsc::UnboundedReceiver<RunEvent>)> {
        let runtime = Handle::try_current().map_err(io::Error::other)?;
        fs::create_dir_all(root)?;
        let root = root.canonicalize()?;
        let cgroups = Parents::find(&root, versions);
        if !cgroups.has_holder() {
            warn_once(cgroup::lack("the agent may not create any"));
        }
        let (events, receiver) = mpsc::unbounded_channel();
        let folders = Folders::new(root);
        let shared = Shared {
            survivors: Mutex::new(traces::find_survivors(&folders)),
            folders,
            boot: BootId::current()?,
            memory: memory::MemoryBounds::above(cgroups.of_memory()),
            cgroups,
            forker: Mutex::new(Forker::start()?),
            launch_permits: Semaphore::new(MAX_LAUNCHES_IN_FLIGHT),
            watched: Mutex::default(),
            events,
            runtime,
        };
        Ok((Processes(Arc::new(shared)), receiver))
    }

    pub(crate) fn events(&self) -> mpsc::UnboundedSender<RunEvent> {
        self.0.events.clone()
    }

    pub(crate) fn root(&self) -> &Path {
        self.0.folders.root()
    }

    /// The task's working folder, kept across runs.
    pub fn task_dir(&self, attempt: AttemptId, task: u32) -> PathBuf {
        self.0.folders.task(attempt, task)
    }

    /// Never blocks. Gives `Started` then `Ended`, or `Ended` alone. A run that has already begun
    /// is adopted instead.
    pub fn launch(&self, launch: Launch) {
        self.watch(launch.id, Some(launch), self.events());
    }

    /// Takes over a run of an earlier agent. Gives `Started` if it still runs, then `Ended`.
    pub fn adopt(&self, id: RunId) {
        self.watch(id, None, self.events());
    }

    /// Sends the stop signal, and kills the whole tree after the kill timeout. May be called at any
    /// time after the launch or adoption, and more than once.
    pub fn stop(&self, id: RunId) {
        if let Some(wishes) = lock(&self.0.watched).get(&id) {
            wishes.stop.notify_one();
        }
    }

    fn running(&self, id: RunId) -> io::Result<Running> {
        let running = lock(&self.0.watched).get(&id).and_then(|run| run.running.get().cloned());
        running.ok_or_else(|| io::Error::other("the task is not running"))
    }

    pub(crate) fn signal_task(&self, id: RunId, reload: Reload) -> io::Result<()> {
        let Running { supervisor, first, .. } = self.running(id)?;
        let first = Identity::of_number(first).filter(|first| first.is_child_of(supervisor));
        match first.and_then(|first| shell::reload(first, reload)) {
            Some(all) => all?.into_iter().try_for_each(|(process, signal)| process.signal(signal)),
            None => {
                supervisor.signal_with(monitor::pass_on_signal(), os_signal(reload.signal).as_raw())
            }
        }
    }

    /// At once, with no stop signal. The supervisor sees to the rest.
    pub(crate) fn kill_task(&self, id: RunId) -> io::Result<()> {
        let Running { supervisor, cgroups, .. } = self.running(id)?;
        cgroups.first().into_iter().for_each(Cgroup::kill);
        supervisor.signal_with(monitor::pass_on_signal(), libc::SIGKILL)
    }

    pub(crate) fn memory(&self) -> Option<Memory> {
        self.0.memory.now()
    }

    /// The files that a run has open for writing. `first` is its first process. Blocks.
    pub(crate) fn written_files(&self, id: RunId, first: u32) -> Vec<fs::Metadata> {
        let supervisor = self.running(id).ok().and_then(|run| run.supervisor.pid());
        let mut tops = supervisor.map(procfs::children).unwrap_or_default();
        let first = Identity::of_number(first).and_then(Identity::pid);
        tops.extend(first.filter(|first| !tops.contains(first)));
        procfs::trees(tops).filter_map(|(id, _)| id.pid()).flat_map(procfs::written_files).collect()
    }

    /// The command gets the user, environment and files of the process `like`, or else the task's.
    pub(crate) async fn exec_beside(
        self,
        id: RunId,
        exec: Exec,
        like: Option<u32>,
    ) -> io::Result<Execution> {
        exec::start(self.running(id)?.supervisor, exec, like).await
    }

    /// Lets all leased runs go on for `remaining` from now.
    pub fn renew_lease(&self, remaining: Duration) -> io::Result<()> {
        self.set_lease_end(lease::now().saturating_add(remaining))
    }

    /// The same until a time since boot, which a pause of the caller cannot move.
    pub(crate) fn set_lease_end(&self, end: Duration) -> io::Result<()> {
        let path = self.0.folders.lease();
        let previous_end = lease::end(&path, &self.0.boot);
        lease::set_end(&path, &self.0.boot, end)?;
        // Supervisors sleep until the end that they last read.
        if previous_end.is_some_and(|previous| end < previous) {
            lock(&self.0.watched).values().for_each(|wishes| wishes.reread_lease_now());
        }
        Ok(())
    }

    /// Up to `OutputChunk::MAX_BYTES` from `offset`, and the offset of the first, which is larger
    /// if that part has been dropped. Empty if there is nothing yet. Blocks.
    pub fn read_output(
        &self,
        attempt: AttemptId,
        task: u32,
        stream: OutputStream,
        offset: u64,
    ) -> io::Result<(u64, Bytes)> {
        output::read(&self.0.folders.output(attempt, task, stream), offset)
    }

    /// The same with all that is known of what is missing. It fails with `NotFound` if the attempt
    /// has ended and has no folder. Blocks.
    pub fn output_chunk(&self, asked: &OutputRead, has_ended: bool) -> io::Result<OutputChunk> {
        let folders = &self.0.folders;
        match has_ended {
            true => output::last_chunk(folders, asked),
            false => output::chunk(
                &folders.output(asked.attempt, asked.task, asked.stream),
                asked.offset,
            ),
        }
    }

    pub(crate) fn attempt_dir(&self, attempt: AttemptId) -> PathBuf {
        self.0.folders.attempt(attempt)
    }

    /// Whether one of its supervisors lives, with a claim or without. Blocks.
    pub(crate) fn is_supervised(&self, attempt: AttemptId) -> io::Result<bool> {
        output::is_being_written(&self.attempt_dir(attempt), &self.0.boot)
    }

    /// The offset at which the output that is asked for begins. Blocks.
    pub(crate) fn output_start(&self, asked: &OutputStart) -> io::Result<u64> {
        let path = self.0.folders.output(asked.attempt, asked.task, asked.stream);
        output::start(&path, asked.tail, asked.since)
    }

    /// Deletes the folder of an attempt whose runs have all ended. Blocks.
    pub fn remove_attempt(&self, attempt: AttemptId) -> io::Result<()> {
        self.0.folders.remove_attempt(attempt)
    }

    /// Removes what log shippers still find of attempts that have no folder. Blocks.
    pub(crate) fn sweep_output_tree(&self, closing: &CancellationToken) {
        output::tree::sweep(&self.0.folders, closing);
    }

    pub fn attempts_on_disk(&self) -> io::Result<Vec<AttemptId>> {
        self.0.folders.attempts()
    }

    /// Launches or adopts a run, whose events go to `events`.
    pub(crate) fn watch(
        &self,
        id: RunId,
        launch: Option<Launch>,
        events: mpsc::UnboundedSender<RunEvent>,
    ) {
        let wishes = match lock(&self.0.watched).entry(id) {
            Entry::Occupied(_) => return,
            Entry::Vacant(entry) => entry.insert(Arc::default()).clone(),
        };
        self.0.runtime.spawn(watch::run(self.0.clone(), id, wishes, launch, events));
    }
}

/// For what the agent cannot enforce, which is the same for one task after another.
fn warn_once(message: String) {
    const MAX_WARNINGS: usize = 64;
    static GIVEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let mut given = lock(&GIVEN);
    if given.len() < MAX_WARNINGS && !given.contains(&message) {
        tracing::warn!("{message}");
        given.insert(message);
    }
}

/// `None` for a file or folder that does not exist.
fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
