//! The ways to run a task, behind one trait.
//!
//! Every driver keeps the same promises. A run begins at most once, outlives the agent, and writes
//! to the same rotated files. Its events arrive on the one channel that [`Drivers::open`] gives.

mod docker;
mod process;
mod systemd;

use std::{
    collections::{BTreeMap, HashMap},
    io,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

pub(crate) use docker::keep_container_if_asked;
pub use docker::{DockerSettings, Route};
use futures_util::future::BoxFuture;
pub use orch_core::ask::{Exec, ExecInput, ExecOutput, TerminalSize};
use orch_core::{
    AttemptId, DeviceGrant, JobKey, Name,
    slice::Placement,
    spec::{DriverKind, GroupSpec, JobSpec, Network, Signal, TaskSpec},
};
use serde::{Deserialize, Serialize};
pub(crate) use systemd::{is_usable as has_systemd, keep_unit_if_asked};
use tokio::sync::mpsc;

use crate::process::{Launch, Processes, RunEnd, RunEvent, RunId};

/// Where a container or an isolated task finds its own folder, its secrets, and the folder that its
/// instance shares.
pub const TASK_DIR_INSIDE: &str = "/local";
pub(crate) const SECRETS_DIR_INSIDE: &str = "/secrets";
pub(crate) const INSTANCE_DIR_INSIDE: &str = "/alloc";

pub trait Driver: Send + Sync {
    /// Never blocks. Gives any number of `Preparing`, then `Started` if it is seen running, then
    /// `Ended`. A run that has already begun is adopted instead.
    fn launch(&self, launch: Launch);

    /// Takes over a run of an earlier agent. Gives `Started` if it still runs, then `Ended`.
    fn adopt(&self, id: RunId);

    /// Sends the stop signal, and kills the task after the kill timeout. May be called at any time
    /// after the launch or adoption, and more than once.
    fn stop(&self, id: RunId);

    /// Sends a signal to the task's first process.
    fn signal(&self, id: RunId, signal: Signal) -> BoxFuture<'static, io::Result<()>>;

    /// Runs a command where the task runs: as its user, with its environment, files and network.
    fn exec(&self, id: RunId, exec: Exec) -> BoxFuture<'static, io::Result<Execution>>;

    /// `None` unless it runs.
    fn usage(&self, id: RunId) -> BoxFuture<'static, Option<Usage>>;

    /// Where the host's port leads, if it leads into a network of the task's own.
    fn destination(&self, _id: RunId, _port: u16) -> BoxFuture<'static, Option<SocketAddr>> {
        Box::pin(async { None })
    }

    /// Replaces the routes out of a network of the task's own.
    fn route(&self, _id: RunId, _routes: Vec<Route>) -> BoxFuture<'static, io::Result<()>> {
        Box::pin(async { Err(io::ErrorKind::Unsupported.into()) })
    }

    /// As far as it knows. Never blocks.
    fn has_image(&self, _image: &str) -> bool {
        false
    }

    /// Whether it can start tasks now. Never blocks.
    fn is_up(&self) -> bool {
        true
    }

    /// No run of the attempt is left, and none will follow.
    fn attempt_ended(&self, _attempt: AttemptId) {}
}

/// A command that runs beside a task. Dropping `output` before its end kills the command.
pub struct Execution {
    /// Dropping this closes standard input.
    pub input: mpsc::Sender<ExecInput>,
    /// Ends with `Exited`, unless the command's fate is unknown.
    pub output: mpsc::Receiver<ExecOutput>,
}

impl Execution {
    const MAX_QUEUED_CHUNKS: usize = 16;

    /// Also gives the driver's ends.
    pub(crate) fn new() -> (Self, mpsc::Receiver<ExecInput>, mpsc::Sender<ExecOutput>) {
        let (input, from_caller) = mpsc::channel(Self::MAX_QUEUED_CHUNKS);
        let (to_caller, output) = mpsc::channel(Self::MAX_QUEUED_CHUNKS);
        (Execution { input, output }, from_caller, to_caller)
    }

    /// Closes its input and waits for its exit code. Keeps the first `max_bytes` of both streams.
    pub async fn finish(self, max_bytes: usize) -> io::Result<(i32, Vec<u8>)> {
        let Execution { input, mut output } = self;
        drop(input);
        let mut kept = Vec::new();
        while let Some(next) = output.recv().await {
            match next {
                ExecOutput::Bytes(_, bytes) => {
                    kept.extend(bytes.iter().take(max_bytes - kept.len()))
                }
                ExecOutput::Exited { code } => return Ok((code, kept)),
            }
        }
        Err(io::Error::other("the command ended without an exit code"))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// CPU time since the run began.
    pub cpu_micros: u64,
    pub memory_bytes: u64,
}

/// A folder or file of the host that a container or an isolated task sees.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    pub source: PathBuf,
    pub target: PathBuf,
    pub read_only: bool,
}

/// What a container needs beyond the rest of its [`Launch`]. Variables are replaced already.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ContainerLaunch {
    pub job: JobKey,
    pub group: Name,
    pub index: u32,
    /// It has a `container`. Its command and environment are those of the launch.
    pub task: TaskSpec,
    pub network: Network,
    /// Those of all the instance's containers.
    pub network_sysctls: BTreeMap<String, String>,
    /// The port inside, by the host's port.
    pub published: BTreeMap<u16, u16>,
    /// None unless it is to reach a bridge on another host.
    pub routes: Option<Vec<Route>>,
    pub grants: Vec<DeviceGrant>,
}

impl ContainerLaunch {
    /// `None` unless the task at `position` is a container. Variables are still to be replaced.
    pub fn of(job: &JobSpec, placement: &Placement, position: u32) -> Option<Box<Self>> {
        let group = job.groups.get(&placement.group)?;
        let task = group.tasks.values().nth(position as usize)?;
        task.container.as_ref()?;
        let published = (placement.ports.iter())
            .filter_map(|(label, port)| Some((*port, group.port_inside(label, *port)?)));
        let mut task = task.clone();
        let mut network_sysctls = BTreeMap::new();
        for container in group.tasks.values().filter_map(|task| task.container.as_ref()) {
            let sysctls = container.sysctls.clone().into_iter();
            network_sysctls.extend(sysctls.filter(|(name, _)| name.starts_with("net.")));
        }
        task.container.as_mut()?.sysctls.retain(|name, _| !network_sysctls.contains_key(name));
        Some(Box::new(ContainerLaunch {
            job: job.key(),
            group: placement.group.clone(),
            index: placement.index,
            task,
            network: group.network.clone(),
            network_sysctls,
            published: published.collect(),
            routes: None,
            grants: placement.devices.iter().filter(|it| it.task == position).cloned().collect(),
        }))
    }

    /// The texts that may name variables, the registry's password among them.
    pub fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let of_container = self.task.container.iter_mut().flat_map(|it| it.texts_mut());
        of_container.chain(self.network.texts_mut())
    }
}

/// What a host has beside processes.
#[derive(Clone, Debug, Default)]
pub struct DriverSettings {
    /// Tells this agent's containers from those of another with the same folder and engine.
    pub host: String,
    pub docker: Option<DockerSettings>,
    pub systemd: bool,
}

/// Picks the driver for each run.
#[derive(Clone)]
pub struct Drivers {
    processes: Processes,
    by_kind: Arc<BTreeMap<DriverKind, Arc<dyn Driver>>>,
    /// Of the tasks that are not processes.
    kinds: Arc<Mutex<HashMap<AttemptId, BTreeMap<u32, DriverKind>>>>,
    events: mpsc::UnboundedSender<RunEvent>,
}

impl Drivers {
    /// `root` is the agent's own tasks folder, and `claimed` what an earlier agent may have left
    /// running. Needs a tokio runtime.
    pub fn open<'a>(
        root: &Path,
        settings: &DriverSettings,
        claimed: impl IntoIterator<Item = (AttemptId, &'a GroupSpec)>,
    ) -> io::Result<(Drivers, mpsc::UnboundedReceiver<RunEvent>)> {
        let (processes, mut receiver) = Processes::open(root)?;
        let mut events = processes.events();
        let mut by_kind = BTreeMap::<_, Arc<dyn Driver>>::new();
        by_kind.insert(DriverKind::Process, Arc::new(processes.clone()));
        let kinds = claimed.into_iter().filter(|(_, group)| {
            group.tasks.values().any(|task| task.driver() != DriverKind::Process)
        });
        let kinds = kinds.map(|(id, group)| {
            (id, (0..).zip(group.tasks.values().map(TaskSpec::driver)).collect())
        });
        let kinds: HashMap<_, _> = kinds.collect();
        if let Some(docker) = &settings.docker {
            let (sender, for_agent) = mpsc::unbounded_channel();
            let (own, claimed) = ((root, settings.host.as_str()), kinds.keys().copied());
            let docker =
                docker::Docker::open(docker, own, processes.clone(), sender.clone(), claimed)?;
            tokio::spawn(docker.clone().relay(std::mem::replace(&mut receiver, for_agent)));
            by_kind.insert(DriverKind::Docker, Arc::new(docker));
            events = sender;
        }
        let systemd = systemd::Systemd::open(settings.systemd, processes.clone(), events.clone())?;
        by_kind.insert(DriverKind::Systemd, Arc::new(systemd));
        let kinds = Arc::new(Mutex::new(kinds));
        Ok((Drivers { processes, by_kind: Arc::new(by_kind), kinds, events }, receiver))
    }

    /// It keeps the folders, the output and the lease for every driver.
    pub fn processes(&self) -> &Processes {
        &self.processes
    }

    /// For a stage before the drivers, whose events must keep their order with theirs.
    pub fn events(&self) -> mpsc::UnboundedSender<RunEvent> {
        self.events.clone()
    }

    /// Gives a host the attribute of each driver that works now, and of no other.
    pub(crate) fn set_attributes(&self, attributes: &mut BTreeMap<String, String>) {
        for (kind, driver) in self.by_kind.iter() {
            match kind.attribute() {
                Some(name) if driver.is_up() => drop(attributes.insert(name.into(), "true".into())),
                Some(name) => drop(attributes.remove(name)),
                None => {}
            }
        }
    }

    fn of(&self, id: RunId) -> Result<&dyn Driver, String> {
        let kind =
            lock(&self.kinds).get(&id.attempt).and_then(|tasks| tasks.get(&id.task).copied());
        let kind = kind.unwrap_or(DriverKind::Process);
        let driver = self.by_kind.get(&kind).map(|driver| &**driver);
        driver.ok_or_else(|| format!("this host has no {kind} driver"))
    }

    fn end(&self, id: RunId, end: RunEnd) {
        let _ = self.events.send(RunEvent::Ended { id, end });
    }
}

impl Driver for Drivers {
    fn launch(&self, launch: Launch) {
        let (id, kind) = (launch.id, launch.driver());
        if kind != DriverKind::Process {
            lock(&self.kinds).entry(id.attempt).or_default().insert(id.task, kind);
        }
        match self.of(id) {
            Ok(driver) => driver.launch(launch),
            Err(message) => self.end(id, RunEnd::StartFailed { code: 126, message }),
        }
    }

    fn adopt(&self, id: RunId) {
        match self.of(id) {
            Ok(driver) => driver.adopt(id),
            Err(_) => self.end(id, RunEnd::SupervisorDied),
        }
    }

    fn stop(&self, id: RunId) {
        self.of(id).into_iter().for_each(|driver| driver.stop(id));
    }

    fn signal(&self, id: RunId, signal: Signal) -> BoxFuture<'static, io::Result<()>> {
        self.of(id).map_or_else(refusal, |driver| driver.signal(id, signal))
    }

    fn exec(&self, id: RunId, exec: Exec) -> BoxFuture<'static, io::Result<Execution>> {
        self.of(id).map_or_else(refusal, |driver| driver.exec(id, exec))
    }

    fn usage(&self, id: RunId) -> BoxFuture<'static, Option<Usage>> {
        match self.of(id) {
            Ok(driver) => driver.usage(id),
            Err(_) => Box::pin(async { None }),
        }
    }

    fn destination(&self, id: RunId, port: u16) -> BoxFuture<'static, Option<SocketAddr>> {
        match self.of(id) {
            Ok(driver) => driver.destination(id, port),
            Err(_) => Box::pin(async { None }),
        }
    }

    fn route(&self, id: RunId, routes: Vec<Route>) -> BoxFuture<'static, io::Result<()>> {
        match self.of(id) {
            Ok(driver) => driver.route(id, routes),
            Err(message) => Box::pin(async { Err(io::Error::other(message)) }),
        }
    }

    fn has_image(&self, image: &str) -> bool {
        self.by_kind.values().any(|driver| driver.has_image(image))
    }

    fn attempt_ended(&self, attempt: AttemptId) {
        if lock(&self.kinds).remove(&attempt).is_some() {
            self.by_kind.values().for_each(|driver| driver.attempt_ended(attempt));
        }
    }
}

fn refusal<T>(message: String) -> BoxFuture<'static, io::Result<T>> {
    Box::pin(async { Err(io::Error::other(message)) })
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
