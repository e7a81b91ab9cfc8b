//! The ways to run a task, behind one trait.
//!
//! Every driver keeps the same promises. A run begins at most once, outlives the agent, and writes
//! to the same rotated files. Its events arrive on the one channel that [`Drivers::open`] gives.

mod docker;
mod measures;
mod process;
mod systemd;

use std::{
    collections::{BTreeMap, HashMap},
    io,
    net::SocketAddr,
    path::Path,
    sync::{Arc, Mutex},
};

pub use docker::DockerSettings;
pub(crate) use docker::check_host_for_overlays;
pub(crate) use docker::run_container_shim_if_asked;
use futures_util::future::BoxFuture;
use orch_core::{
    AttemptId,
    protocol::query::Exec,
    spec::{Container, DriverKind, GroupSpec, TaskSpec},
};
use orch_reconciler::run::{Launch, Measures, Membership, Route, RunEnd, RunEvent, RunId, Traces};
pub(crate) use systemd::{is_usable as has_systemd, run_unit_shim_if_asked};
use tokio::sync::mpsc;

use crate::{
    lock,
    supervisor::{Execution, Processes, Reload, Usage},
};

pub(crate) type Report = Box<dyn Fn(String) + Send + Sync>;

pub trait Driver: Send + Sync {
    /// Never blocks. Gives any number of `Preparing`, then `Started` if it is seen running, then
    /// `Ended`. A run that has already begun is adopted instead.
    fn launch(&self, launch: Launch);

    /// Takes over a run of an earlier agent. Gives `Started` if it still runs, then `Ended`.
    fn adopt(&self, id: RunId);

    /// Sends the stop signal, and kills the task after the kill timeout. May be called at any time
    /// after the launch or adoption, and more than once.
    fn stop(&self, id: RunId);

    /// Kills all its processes at once.
    fn kill(&self, id: RunId) -> BoxFuture<'static, io::Result<()>>;

    /// Sends a signal to the task's first process, or to its programs if that is a shell.
    fn signal(&self, id: RunId, reload: Reload) -> BoxFuture<'static, io::Result<()>>;

    /// Runs a command where the task runs: as its user, with its environment, files and network.
    fn exec(&self, id: RunId, exec: Exec) -> BoxFuture<'static, io::Result<Execution>>;

    /// `None` unless it runs.
    fn usage(&self, id: RunId) -> BoxFuture<'static, Option<Usage>>;

    /// What has been noted of a run that has started or ended. Reads one small file.
    fn measures(&self, id: RunId) -> Option<Measures>;

    /// What the run has written to a file system of its own, outside its folders.
    fn layer_bytes(&self, _id: RunId) -> BoxFuture<'static, u64> {
        Box::pin(async { 0 })
    }

    /// Where the host's port leads, if it leads into a network of the task's own.
    fn destination(&self, _id: RunId, _port: u16) -> BoxFuture<'static, Option<SocketAddr>> {
        Box::pin(async { None })
    }

    /// The task's address, if it has a network of its own.
    fn own_address(&self, _id: RunId) -> BoxFuture<'static, Option<std::net::IpAddr>> {
        Box::pin(async { None })
    }

    /// Replaces the routes out of a network of the task's own.
    fn route(&self, _id: RunId, _routes: Vec<Route>) -> BoxFuture<'static, io::Result<()>> {
        Box::pin(async { Err(io::ErrorKind::Unsupported.into()) })
    }

    /// Replaces the members that the task's instance reaches on its overlay network.
    fn update_overlay(&self, _id: RunId, _to: Membership) -> BoxFuture<'static, io::Result<()>> {
        Box::pin(async { Err(io::ErrorKind::Unsupported.into()) })
    }

    /// Leaves the image on the host, as its pull policy says, and tells how that goes.
    fn pull(
        &self,
        _container: Container,
        _report: Report,
    ) -> BoxFuture<'static, Result<(), String>> {
        Box::pin(async { Ok(()) })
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
    docker: Option<Arc<DockerSettings>>,
}

impl Drivers {
    /// Tells a batch task that a stop is near. The stop comes whether or not it hears.
    pub(crate) fn warn(&self, id: RunId, signal: orch_core::spec::Signal) {
        let sent = self.signal(id, Reload { signal, is_batch: true });
        tokio::spawn(async move {
            if let Err(error) = sent.await {
                tracing::warn!("cannot send {signal} to attempt {}: {error}", id.attempt);
            }
        });
    }

    /// `root` is the agent's own tasks folder, and `claimed` what an earlier agent may have left
    /// running. Needs a tokio runtime.
    pub fn open<'a>(
        root: &Path,
        settings: &DriverSettings,
        claimed: impl IntoIterator<Item = (AttemptId, &'a GroupSpec)>,
    ) -> io::Result<(Drivers, mpsc::UnboundedReceiver<RunEvent>)> {
        Drivers::around(Processes::open(root)?, settings, claimed, &Traces::new())
    }

    /// The same, and it also leaves alone what `traces` show of attempts that have no claim.
    pub(crate) fn around<'a>(
        (processes, mut receiver): (Processes, mpsc::UnboundedReceiver<RunEvent>),
        settings: &DriverSettings,
        claimed: impl IntoIterator<Item = (AttemptId, &'a GroupSpec)>,
        traces: &Traces,
    ) -> io::Result<(Drivers, mpsc::UnboundedReceiver<RunEvent>)> {
        let mut events = processes.events();
        let mut by_kind = BTreeMap::<_, Arc<dyn Driver>>::new();
        by_kind.insert(DriverKind::Process, Arc::new(processes.clone()));
        let kinds = claimed.into_iter().filter(|(_, group)| {
            group.tasks.values().any(|task| task.driver() != DriverKind::Process)
        });
        let traced = traces.iter().map(|(id, tasks)| {
            (*id, tasks.iter().filter_map(|(task, trace)| Some((*task, trace.driver?))).collect())
        });
        let kinds: HashMap<_, _> =
            traced.chain(kinds.map(|(id, group)| (id, kinds_in(group)))).collect();
        if let Some(docker) = &settings.docker {
            let (sender, for_agent) = mpsc::unbounded_channel();
            let (own, claimed) =
                ((processes.root(), settings.host.as_str()), kinds.keys().copied());
            let docker =
                docker::Docker::open(docker, own, processes.clone(), sender.clone(), claimed)?;
            tokio::spawn(docker.clone().relay(std::mem::replace(&mut receiver, for_agent)));
            by_kind.insert(DriverKind::Docker, Arc::new(docker));
            events = sender;
        }
        let systemd = systemd::Systemd::open(settings.systemd, processes.clone(), events.clone())?;
        by_kind.insert(DriverKind::Systemd, Arc::new(systemd));
        let kinds = Arc::new(Mutex::new(kinds));
        let docker = settings.docker.clone().map(Arc::new);
        Ok((Drivers { processes, by_kind: Arc::new(by_kind), kinds, events, docker }, receiver))
    }

    /// Before an adoption: a claim that was rebuilt knows better than the traces.
    pub(crate) fn expect(&self, attempt: AttemptId, group: &GroupSpec) {
        if let Some(kinds) = lock(&self.kinds).get_mut(&attempt) {
            *kinds = kinds_in(group);
        }
    }

    /// It keeps the folders, the output and the lease for every driver.
    pub fn processes(&self) -> &Processes {
        &self.processes
    }

    /// Whether a container can be given what the agent has mounted. Blocks.
    pub(crate) fn engine_sees_mounts(&self) -> bool {
        self.docker.as_ref().is_some_and(|it| it.shares_mounts().unwrap_or(false))
    }

    /// For a stage before the drivers, whose events must keep their order with theirs.
    pub(crate) fn events(&self) -> mpsc::UnboundedSender<RunEvent> {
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
            Err(message) => self.end(id, RunEnd::cannot_start(message)),
        }
    }

    fn adopt(&self, id: RunId) {
        match self.of(id) {
            Ok(driver) => driver.adopt(id),
            // Its shim can still stop it, and it must be gone before it is reported lost.
            Err(_) => {
                let ((sender, mut events), drivers) = (mpsc::unbounded_channel(), self.clone());
                self.processes.watch(id, None, sender);
                self.processes.stop(id);
                tokio::spawn(async move {
                    while events.recv().await.is_some() {}
                    drivers.end(id, RunEnd::SupervisorDied);
                });
            }
        }
    }

    fn stop(&self, id: RunId) {
        self.of(id).into_iter().for_each(|driver| driver.stop(id));
    }

    fn signal(&self, id: RunId, reload: Reload) -> BoxFuture<'static, io::Result<()>> {
        self.of(id).map_or_else(refusal, |driver| driver.signal(id, reload))
    }

    fn kill(&self, id: RunId) -> BoxFuture<'static, io::Result<()>> {
        self.of(id).map_or_else(refusal, |driver| driver.kill(id))
    }

    fn layer_bytes(&self, id: RunId) -> BoxFuture<'static, u64> {
        match self.of(id) {
            Ok(driver) => driver.layer_bytes(id),
            Err(_) => Box::pin(async { 0 }),
        }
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

    fn measures(&self, id: RunId) -> Option<Measures> {
        self.of(id).ok()?.measures(id)
    }

    fn destination(&self, id: RunId, port: u16) -> BoxFuture<'static, Option<SocketAddr>> {
        match self.of(id) {
            Ok(driver) => driver.destination(id, port),
            Err(_) => Box::pin(async { None }),
        }
    }

    fn own_address(&self, id: RunId) -> BoxFuture<'static, Option<std::net::IpAddr>> {
        match self.of(id) {
            Ok(driver) => driver.own_address(id),
            Err(_) => Box::pin(async { None }),
        }
    }

    fn route(&self, id: RunId, routes: Vec<Route>) -> BoxFuture<'static, io::Result<()>> {
        self.of(id).map_or_else(refusal, |driver| driver.route(id, routes))
    }

    fn update_overlay(&self, id: RunId, to: Membership) -> BoxFuture<'static, io::Result<()>> {
        self.of(id).map_or_else(refusal, |driver| driver.update_overlay(id, to))
    }

    fn pull(&self, container: Container, report: Report) -> BoxFuture<'static, Result<(), String>> {
        // Without Docker here, the container runs on another host.
        match self.by_kind.get(&DriverKind::Docker) {
            Some(docker) => docker.pull(container, report),
            None => Box::pin(async { Ok(()) }),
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

fn kinds_in(group: &GroupSpec) -> BTreeMap<u32, DriverKind> {
    (0..).zip(group.tasks.values().map(TaskSpec::driver)).collect()
}

/// A shim's own exit code only says whether it noted a success.
fn shim_code(end: &RunEnd) -> i32 {
    i32::from(*end != RunEnd::Exited { code: 0 })
}

/// The end of a run whose shim has noted one, and has itself ended as `of_shim`.
fn kept_end(noted: RunEnd, of_shim: RunEnd) -> RunEnd {
    match (noted, of_shim) {
        // The supervisor had it stopped, so the exit is not its own.
        (RunEnd::Exited { .. }, end @ (RunEnd::TimedOut | RunEnd::HostRestarted)) => end,
        // The notes are damaged.
        (RunEnd::Exited { code: 0 }, RunEnd::Exited { code: 1 }) => RunEnd::SupervisorDied,
        (noted, _) => noted,
    }
}

fn refusal<T>(message: String) -> BoxFuture<'static, io::Result<T>> {
    Box::pin(async { Err(io::Error::other(message)) })
}
