//! Runs tasks as Docker containers.
//!
//! The agent pulls the image and creates the container. It then has the process driver run a
//! [`shim`], which does the rest with or without the agent. An instance's containers join the
//! network of its [`pause_container`]. Everything that the agent makes is labelled with its identity, and it
//! changes nothing that is not.

mod backlog;
mod config;
mod engine;
mod exec;
mod images;
mod logins;
mod meter;
mod mishaps;
mod mounts;
mod netns;
mod overlay;
mod pause_container;
mod ports;
mod refusal;
mod routes;
mod run;
mod shim;
mod signals;
mod upkeep;

use std::{
    collections::{BTreeSet, HashMap, hash_map::Entry},
    env, io,
    net::SocketAddr,
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures_util::future::BoxFuture;
use orch_core::{AttemptId, Hash, protocol::query::Exec, spec::Container};
use orch_reconciler::run::{ContainerLaunch, Launch, Measures, Membership, Route, RunEvent, RunId};
pub(crate) use overlay::check_host as check_host_for_overlays;
use serde_json::{Value, json};
pub(crate) use shim::run_container_shim_if_asked;
use tokio::{
    runtime::Handle,
    sync::{Notify, RwLock, Semaphore, mpsc},
};
use tokio_util::sync::CancellationToken;

use self::engine::{Engine, EngineError, Reply, if_found};
use super::{Driver, Report};
use crate::{
    lock,
    supervisor::{Execution, Processes, Reload, Usage},
};

const AGENT_LABEL: &str = "orch.agent";
/// For people: the agent goes by its identity alone.
const FOLDER_LABEL: &str = "orch.folder";
const ATTEMPT_LABEL: &str = "orch.attempt";
const RETRY_AFTER: Duration = Duration::from_secs(1);
const MAX_CREATIONS_IN_FLIGHT: usize = 8;

/// Where the engine is, and the logins that the agent has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DockerSettings {
    pub socket: PathBuf,
    /// What `docker login` writes.
    pub config_file: Option<PathBuf>,
}

impl DockerSettings {
    /// The engine at `socket`, with the logins that the `docker` command would use.
    pub fn at(socket: PathBuf) -> Self {
        let in_home = || Some(env::home_dir()?.join(".docker"));
        let folder = env::var_os("DOCKER_CONFIG").map(PathBuf::from).or_else(in_home);
        let of_podman = env::var_os("REGISTRY_AUTH_FILE").map(PathBuf::from);
        DockerSettings {
            socket,
            config_file: of_podman.or(folder.map(|it| it.join("config.json"))),
        }
    }

    /// Whether the engine is in the agent's mount namespace.
    pub(super) fn shares_mounts(&self) -> io::Result<bool> {
        let socket = std::os::unix::net::UnixStream::connect(&self.socket)?;
        // SAFETY: all zeroes are a valid `ucred`. Its PID stays 0 in another PID namespace.
        let (mut peer, mut size) =
            (unsafe { std::mem::zeroed::<libc::ucred>() }, size_of::<libc::ucred>() as u32);
        let (fd, place) = (std::os::fd::AsRawFd::as_raw_fd(&socket), (&raw mut peer).cast());
        // SAFETY: `size` is that of `peer`.
        unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, place, &mut size) };
        let namespace = |pid: &str| std::fs::read_link(format!("/proc/{pid}/ns/mnt"));
        Ok(namespace(&peer.pid.to_string())? == namespace("self")?)
    }
}

#[derive(Clone)]
pub(super) struct Docker(Arc<Shared>);

struct Shared {
    engine: Engine,
    config_file: Option<PathBuf>,
    identity: String,
    /// The tasks folder.
    root: PathBuf,
    processes: Processes,
    events: mpsc::UnboundedSender<RunEvent>,
    runtime: Handle,
    runs: Mutex<HashMap<RunId, RunHandle>>,
    /// Those that have not ended, with their ports once they have been looked up. Each one's tasks
    /// take turns at this lock, so that one of them makes the pause container.
    attempts: Mutex<HashMap<AttemptId, Arc<tokio::sync::Mutex<Option<ports::Destinations>>>>>,
    creations: Semaphore,
    /// Held while a network or the pause containers' image is made.
    making: tokio::sync::Mutex<()>,
    /// Written while those are removed, and read until a container uses them.
    sweeping: RwLock<()>,
    sweep_wanted: Notify,
    is_up: AtomicBool,
    /// The names that the engine lists.
    images: Mutex<BTreeSet<String>>,
}

struct RunHandle {
    stop: CancellationToken,
    shim: mpsc::UnboundedSender<RunEvent>,
}

impl Docker {
    /// Removes what it finds of attempts other than `claimed`.
    pub(super) fn open(
        settings: &DockerSettings,
        (root, host): (&Path, &str),
        processes: Processes,
        events: mpsc::UnboundedSender<RunEvent>,
        claimed: impl Iterator<Item = AttemptId>,
    ) -> io::Result<Self> {
        let root = root.canonicalize()?;
        let own = [root.as_os_str().as_encoded_bytes(), b"\0", host.as_bytes()].concat();
        let shared = Arc::new(Shared {
            engine: Engine { socket: std::path::absolute(&settings.socket)? },
            config_file: settings.config_file.clone(),
            identity: format!("{:.16}", Hash::of(&own)),
            root,
            processes,
            events,
            runtime: Handle::try_current().map_err(io::Error::other)?,
            runs: Mutex::default(),
            attempts: Mutex::new(claimed.map(|id| (id, Arc::default())).collect()),
            creations: Semaphore::new(MAX_CREATIONS_IN_FLIGHT),
            making: tokio::sync::Mutex::default(),
            sweeping: RwLock::default(),
            sweep_wanted: Notify::new(),
            images: Mutex::default(),
            is_up: UnixStream::connect(&settings.socket).is_ok().into(),
        });
        shared.runtime.spawn(upkeep::run(shared.clone()));
        Ok(Docker(shared))
    }

    /// Passes on the process driver's events, but for those about shims.
    pub(super) async fn relay(self, mut of_processes: mpsc::UnboundedReceiver<RunEvent>) {
        let relay = async {
            while let Some(event) = of_processes.recv().await {
                let _ = self.intercept(event).map(|event| self.0.events.send(event));
            }
        };
        tokio::select! { () = relay => {}, () = self.0.events.closed() => {} }
    }

    fn intercept(&self, event: RunEvent) -> Option<RunEvent> {
        let runs = lock(&self.0.runs);
        match (runs.get(&event.id()), &event) {
            (None, _) | (_, RunEvent::Preparing { .. }) => Some(event),
            (Some(run), _) => run.shim.send(event).err().map(|unsent| unsent.0),
        }
    }

    fn follow(&self, id: RunId, launch: Option<Launch>) {
        let (stop, (to_run, shim)) = (CancellationToken::new(), mpsc::unbounded_channel());
        match lock(&self.0.runs).entry(id) {
            Entry::Occupied(_) => return,
            Entry::Vacant(entry) => entry.insert(RunHandle { stop: stop.clone(), shim: to_run }),
        };
        lock(&self.0.attempts).entry(id.attempt).or_default();
        self.0.runtime.spawn(run::Run { shared: self.0.clone(), id, stop, shim }.follow(launch));
    }
}

impl Driver for Docker {
    fn launch(&self, launch: Launch) {
        self.follow(launch.id, Some(launch));
    }

    fn adopt(&self, id: RunId) {
        self.follow(id, None);
    }

    fn stop(&self, id: RunId) {
        lock(&self.0.runs).get(&id).into_iter().for_each(|run| run.stop.cancel());
    }

    fn signal(&self, id: RunId, reload: Reload) -> BoxFuture<'static, io::Result<()>> {
        let (engine, name) = (self.0.engine.clone(), self.0.container_name(id));
        Box::pin(async move { signals::reload(&engine, &name, reload).await })
    }

    fn kill(&self, id: RunId) -> BoxFuture<'static, io::Result<()>> {
        let (engine, name) = (self.0.engine.clone(), self.0.container_name(id));
        Box::pin(async move {
            engine.signal(&name, "SIGKILL").await.map_err(|it| io::Error::other(it.to_string()))
        })
    }

    fn layer_bytes(&self, id: RunId) -> BoxFuture<'static, u64> {
        let (engine, name) = (self.0.engine.clone(), self.0.container_name(id));
        Box::pin(async move {
            let found = engine.get(&format!("/containers/{name}/json?size=true")).await;
            found.ok().and_then(|it| it["SizeRw"].as_u64()).unwrap_or(0)
        })
    }

    fn exec(&self, id: RunId, exec: Exec) -> BoxFuture<'static, io::Result<Execution>> {
        let (engine, name) = (self.0.engine.clone(), self.0.container_name(id));
        Box::pin(async move { exec::start(engine, &name, exec).await })
    }

    fn measures(&self, id: RunId) -> Option<Measures> {
        super::measures::read(&self.0.processes.task_dir(id.attempt, id.task), id.run)
    }

    fn usage(&self, id: RunId) -> BoxFuture<'static, Option<Usage>> {
        let (engine, name) = (self.0.engine.clone(), self.0.container_name(id));
        Box::pin(async move {
            let path = format!("/containers/{name}/stats?stream=false&one-shot=true");
            let stats = engine.get(&path).await.ok()?;
            let (memory, parts) = (&stats["memory_stats"], &stats["memory_stats"]["stats"]);
            // As `docker stats` counts, under cgroup v1 and v2.
            let cache = parts["total_inactive_file"].as_u64().or(parts["inactive_file"].as_u64());
            let throttled = stats["cpu_stats"]["throttling_data"]["throttled_time"].as_u64();
            Some(Usage {
                throttled_micros: throttled.map(|nanos| nanos / 1000),
                cpu_micros: stats["cpu_stats"]["cpu_usage"]["total_usage"].as_u64()? / 1000,
                memory_bytes: memory["usage"].as_u64()?.saturating_sub(cache.unwrap_or(0)),
            })
        })
    }

    fn destination(&self, id: RunId, port: u16) -> BoxFuture<'static, Option<SocketAddr>> {
        let shared = self.0.clone();
        Box::pin(async move { shared.destination(id.attempt, port).await })
    }

    fn own_address(&self, id: RunId) -> BoxFuture<'static, Option<std::net::IpAddr>> {
        let shared = self.0.clone();
        Box::pin(async move { shared.own_address(id).await })
    }

    fn route(&self, id: RunId, routes: Vec<Route>) -> BoxFuture<'static, io::Result<()>> {
        let shared = self.0.clone();
        Box::pin(async move {
            let routed = shared.route(id.attempt, &routes).await;
            routed.map_err(|error| io::Error::other(error.to_string()))
        })
    }

    fn update_overlay(&self, id: RunId, to: Membership) -> BoxFuture<'static, io::Result<()>> {
        let shared = self.0.clone();
        Box::pin(async move {
            let updated = shared.update_overlay(id.attempt, &to).await;
            updated.map_err(|error| io::Error::other(error.to_string()))
        })
    }

    fn pull(&self, container: Container, report: Report) -> BoxFuture<'static, Result<(), String>> {
        let shared = self.0.clone();
        Box::pin(async move {
            let (engine, config_file) = (&shared.engine, shared.config_file.as_deref());
            let pull = images::Pull {
                engine,
                container: &container,
                config_file,
                archive: None,
                report: &*report,
            };
            pull.if_needed(true).await.map_err(|error| error.to_string())
        })
    }

    fn has_image(&self, image: &str) -> bool {
        lock(&self.0.images).contains(&images::listed_name(image))
    }

    fn is_up(&self) -> bool {
        self.0.is_up.load(Ordering::Relaxed)
    }

    fn attempt_ended(&self, attempt: AttemptId) {
        if lock(&self.0.attempts).remove(&attempt).is_some() {
            self.0.sweep_wanted.notify_one();
        }
    }
}

impl Shared {
    fn container_name(&self, RunId { attempt, task, run }: RunId) -> String {
        format!("orch-{}-{attempt}.{task}.{run}", self.identity)
    }

    fn pause_container_name(&self, attempt: AttemptId) -> String {
        format!("orch-{}-{attempt}", self.identity)
    }

    /// Of a task that has a network of its own.
    fn own_pause_container_name(&self, id: RunId) -> String {
        format!("{}.{}.network", self.pause_container_name(id.attempt), id.task)
    }

    fn own_labels(&self) -> Value {
        json!({AGENT_LABEL: self.identity, FOLDER_LABEL: self.root.to_string_lossy()})
    }

    fn labels(&self, attempt: AttemptId, placed: &ContainerLaunch) -> Value {
        let mut labels = json!({
            ATTEMPT_LABEL: attempt.to_string(),
            "orch.namespace": placed.job.namespace,
            "orch.job": placed.job.name,
            "orch.group": placed.group,
            "orch.index": placed.index.to_string(),
        });
        config::merge(&mut labels, self.own_labels());
        labels
    }

    fn check_own(&self, name: &str, labels: &Value) -> Reply<()> {
        match labels[AGENT_LABEL] == self.identity {
            true => Ok(()),
            false => {
                Err(EngineError::refused(format!("{name} exists, and this agent did not make it")))
            }
        }
    }

    /// Its ID, if it exists.
    async fn own_container(&self, name: &str) -> Reply<Option<String>> {
        let found = if_found(self.engine.get(&format!("/containers/{name}/json")).await)?;
        let Some(found) = found else { return Ok(None) };
        self.check_own(name, &found["Config"]["Labels"])?;
        Ok(found["Id"].as_str().map(str::to_owned))
    }

    async fn remove_own_container(&self, name: &str) -> Reply<()> {
        match self.own_container(name).await? {
            Some(id) => self.engine.remove_container(&id).await,
            None => Ok(()),
        }
    }
}
