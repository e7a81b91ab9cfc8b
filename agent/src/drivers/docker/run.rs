//! The agent's side of one run of a container.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use orch_core::spec::NetworkMode;
use orch_reconciler::run::{Launch, RunEnd, RunEvent, RunId};
use serde_json::{Value, json};
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    RETRY_AFTER, Shared,
    backlog::Output,
    config::{Config, merge},
    engine::{EngineError, Reply, with_query},
    images::Pull,
    refusal,
    shim::{Note, Orders, last_note},
    signals::StopSignal,
};
use crate::{drivers::kept_end, lock};

const READ_NOTES_EVERY: Duration = Duration::from_millis(25);
/// The notes may be damaged, so the engine is asked after this many looks at them.
const ASK_ENGINE_EVERY: u32 = 40;

pub(super) struct Run {
    pub shared: Arc<Shared>,
    pub id: RunId,
    pub stop: CancellationToken,
    /// The process driver's events about the shim.
    pub shim: mpsc::UnboundedReceiver<RunEvent>,
}

impl Run {
    pub(super) async fn follow(mut self, launch: Option<Launch>) {
        let id = self.id;
        self.shared.processes.adopt(id);
        let mut end = self.follow_shim().await;
        if let (RunEnd::NeverLaunched, Some(launch)) = (&end, launch) {
            end = match self.prepare(&launch).await {
                Ok(shim) => {
                    self.shared.processes.launch(shim);
                    self.follow_shim().await
                }
                Err(end) => end,
            };
        }
        let end = self.settle(end).await;
        // Before the event, whose receiver may launch this very run.
        lock(&self.shared.runs).remove(&id);
        self.send(RunEvent::Ended { id, end });
    }

    fn send(&self, event: RunEvent) {
        let _ = self.shared.events.send(event);
    }

    fn report(&self, message: String) {
        self.send(RunEvent::Preparing { id: self.id, message });
    }

    fn task_dir(&self) -> PathBuf {
        self.shared.processes.task_dir(self.id.attempt, self.id.task)
    }

    fn notes(&self) -> PathBuf {
        self.task_dir().with_extension("container")
    }

    /// Gives how the shim ended.
    async fn follow_shim(&mut self) -> RunEnd {
        let (id, mut is_starting, mut is_stopping) = (self.id, false, false);
        let mut looks = 0;
        loop {
            tokio::select! {
                event = self.shim.recv() => match event {
                    Some(RunEvent::Ended { end, .. }) => return end,
                    Some(_) => is_starting = true,
                    None => return RunEnd::SupervisorDied,
                },
                () = self.stop.cancelled(), if !is_stopping => {
                    is_stopping = true;
                    self.shared.processes.stop(id);
                }
                () = sleep(READ_NOTES_EVERY), if is_starting => {
                    looks += 1;
                    let pid = match last_note(&self.notes(), id) {
                        Some(Note::Started { pid }) => Some(pid),
                        _ if looks % ASK_ENGINE_EVERY == 0 => self.pid_by_engine().await,
                        _ => None,
                    };
                    if let Some(pid) = pid {
                        is_starting = false;
                        self.send(RunEvent::Started { id, pid });
                    }
                }
            }
        }
    }

    async fn pid_by_engine(&self) -> Option<u32> {
        let path = format!("/containers/{}/json", self.shared.container_name(self.id));
        let details = timeout(RETRY_AFTER, self.shared.engine.get(&path)).await.ok()?.ok()?;
        details["State"]["Pid"].as_u64().filter(|pid| *pid > 0)?.try_into().ok()
    }

    /// Removes the container, and gives how it ended.
    async fn settle(&self, of_shim: RunEnd) -> RunEnd {
        let name = self.shared.container_name(self.id);
        let (end, may_run) = match (last_note(&self.notes(), self.id), of_shim) {
            (_, end @ RunEnd::NeverLaunched) => return end,
            (Some(Note::Ended(RunEnd::StartFailed { code, mut message })), _) => {
                refusal::restore(&self.shared.engine, &name, &mut message).await;
                (RunEnd::StartFailed { code, message }, false)
            }
            (Some(Note::Ended(noted)), of_shim) => (kept_end(noted, of_shim), false),
            (_, end @ RunEnd::HostRestarted) => (end, false),
            // The shim itself could not start. Any other exit of its says nothing of the container.
            (None, end @ (RunEnd::StartFailed { .. } | RunEnd::Exited { code: 126 })) => {
                (end, false)
            }
            (None, end @ RunEnd::TimedOut) => (end, true),
            _ => (RunEnd::SupervisorDied, true),
        };
        let shared = self.shared.clone();
        let removal = tokio::spawn(async move {
            while let Err(error) = shared.remove_own_container(&name).await {
                if !may_run {
                    return tracing::debug!(
                        "container {name} stays until its attempt ends: {error}"
                    );
                }
                sleep(RETRY_AFTER).await;
            }
        });
        if may_run {
            let _ = removal.await;
        }
        end
    }

    /// Gives the shim to launch. It waits for an engine that is down.
    async fn prepare(&self, launch: &Launch) -> Result<Launch, RunEnd> {
        loop {
            match self.try_to_prepare(launch).await {
                _ if self.stop.is_cancelled() => return Err(RunEnd::NeverLaunched),
                Ok(shim) => return Ok(shim),
                Err(EngineError::Refused { message, .. }) => {
                    return Err(RunEnd::cannot_start(message));
                }
                Err(down) => self.report(format!("waiting, because {down}")),
            }
            let waited = self.stop.run_until_cancelled(sleep(RETRY_AFTER)).await;
            waited.ok_or(RunEnd::NeverLaunched)?;
        }
    }

    async fn try_to_prepare(&self, launch: &Launch) -> Reply<Launch> {
        let shared = &self.shared;
        let config = Config::of(launch)?;
        let pull = Pull {
            engine: &shared.engine,
            container: config.container,
            config_file: shared.config_file.as_deref(),
            archive: config.archive(&self.task_dir()),
            report: &|message| self.report(message),
        };
        // Only this step is cut short: what the others make must exist before it can be removed.
        let pulled = self.stop.run_until_cancelled(pull.if_needed(self.id.run == 0)).await;
        pulled.ok_or_else(|| EngineError::refused("it was stopped"))??;
        let unprepared = |error| EngineError::refused(format!("cannot prepare the task: {error}"));
        self.open_task_dir().map_err(unprepared)?;
        let image = shared.engine.get(&format!("/images/{}/json", config.container.image)).await?;
        let signal = StopSignal::of(launch, config.container, &image);
        let is_podman = shared.engine.is_podman().await?;
        let output = Output::of(config.container, is_podman);
        // The shim names its own signal, so this one is for a stop from outside. Podman may keep no
        // trace of that, and batch work that ended well on it would pass for done.
        let from_outside =
            if is_podman && config.placed.is_batch { "SIGKILL" } else { signal.name() };
        let more = json!({
            "StopSignal": from_outside,
            "StopTimeout": is_podman.then(|| launch.kill_timeout.0.div_ceil(1000)),
            // Podman would start a timer even for a check that is switched off.
            "Healthcheck": image["Config"].get("Healthcheck").map(|_| json!({"Test": ["NONE"]})),
            "HostConfig": {"LogConfig": output.log_config(config.container)},
        });
        let container = self.create(&config, more).await.map_err(|error| match error {
            EngineError::Refused { message, .. } => {
                EngineError::refused(format!("cannot create the container: {message}"))
            }
            down => down,
        })?;
        let orders = Orders {
            engine: shared.engine.clone(),
            container,
            notes: self.notes(),
            run: self.id.run,
            stop_signal: signal,
            output,
            kill_timeout: launch.kill_timeout,
            lease_in: launch.leased.then(|| shared.root.clone()),
        };
        orders.shim_of(launch).map_err(unprepared)
    }

    /// To whichever user the image runs as. The attempt's folder keeps the host's users out.
    fn open_task_dir(&self) -> io::Result<()> {
        let folder = self.task_dir();
        fs::create_dir_all(&folder)?;
        fs::set_permissions(folder.join(".."), Permissions::from_mode(0o700))?;
        fs::set_permissions(folder, Permissions::from_mode(0o777))
    }

    /// Gives the container's ID.
    async fn create(&self, config: &Config<'_>, more: Value) -> Reply<String> {
        let (shared, attempt) = (&self.shared, self.id.attempt);
        let turn = lock(&shared.attempts).entry(attempt).or_default().clone();
        let mut destinations = turn.lock().await;
        // A pause container that is started again may get another address.
        *destinations = None;
        let _permit = shared.creations.acquire().await;
        let _not_swept = shared.sweeping.read().await;
        let pause_container = match config.placed.network.mode {
            NetworkMode::Host => None,
            _ => Some(shared.ensure_pause_container(self.id, config.placed).await?),
        };
        if let Some(routes) = &config.placed.routes {
            shared.route(attempt, routes).await?;
        }
        let overlay = config.placed.overlay.as_ref();
        if let Some((pause_container, membership)) = pause_container.as_ref().zip(overlay) {
            shared.join_overlay(pause_container, config.placed, membership).await?;
        }
        let labels = shared.labels(attempt, config.placed);
        let mut body = config.body(labels, &self.task_dir(), pause_container.as_deref())?;
        merge(&mut body, more);
        if let Some(pause_container) = &pause_container {
            shared.fill_in_address(pause_container, overlay, &mut body).await?;
        }
        let name = shared.container_name(self.id);
        // An earlier agent may have got this far. Only a shim starts it, and there was none.
        shared.remove_own_container(&name).await?;
        let platform = config.container.engine.platform.as_deref().unwrap_or_default();
        let path = with_query("/containers/create", &[("name", &name), ("platform", platform)]);
        let made = shared.engine.post(&path, &body).await?;
        Ok(made["Id"].as_str().unwrap_or(&name).to_owned())
    }
}
