//! Tasks that are systemd units. On a host without systemd, a task's `command` stands in.
//!
//! A [`shim`] under an ordinary supervisor does the work, over D-Bus, and leaves notes in a
//! [`folder`], which the agent's side of the [`run`] turns into events.

mod files;
mod folder;
mod manager;
mod meter;
mod result;
mod run;
mod shim;

use std::{
    collections::{HashMap, hash_map::Entry},
    io,
    path::Path,
    sync::{Arc, Mutex},
};

use futures_util::future::BoxFuture;
use orch_core::protocol::query::Exec;
use orch_reconciler::run::{Launch, Measures, RunEvent, RunId};
pub(crate) use shim::run_unit_shim_if_asked;
use tokio::{runtime::Handle, sync::mpsc};
use tokio_util::sync::CancellationToken;

use self::{
    folder::{Folder, Notes},
    manager::Manager,
};
use super::{Driver, refusal};
use crate::{
    lock,
    supervisor::{self, Execution, Processes, Reload, Usage},
};

const HELD: &str = "it is held: run it without `--unit-state loaded` or `hold` to start it";

/// Whether systemd runs this host, and the agent may add units to it.
pub(crate) fn is_usable() -> bool {
    rustix::process::geteuid().is_root() && Path::new(files::UNITS).is_dir()
}

/// Whether systemd is stopping its units for a shutdown. Blocks.
pub(super) fn is_host_stopping() -> bool {
    let ask = || Manager::connect()?.is_shutting_down();
    Path::new(files::UNITS).is_dir() && ask().unwrap_or(false)
}

#[derive(Clone)]
pub(super) struct Systemd(Arc<Shared>);

struct Shared {
    has_systemd: bool,
    processes: Processes,
    events: mpsc::UnboundedSender<RunEvent>,
    runtime: Handle,
    /// One for each run that has not ended.
    stops: Mutex<HashMap<RunId, CancellationToken>>,
}

impl Systemd {
    pub(super) fn open(
        has_systemd: bool,
        processes: Processes,
        events: mpsc::UnboundedSender<RunEvent>,
    ) -> io::Result<Self> {
        let runtime = Handle::try_current().map_err(io::Error::other)?;
        let stops = Mutex::default();
        Ok(Systemd(Arc::new(Shared { has_systemd, processes, events, runtime, stops })))
    }

    fn folder(&self, id: RunId) -> Folder {
        Folder::beside(&self.0.processes.task_dir(id.attempt, id.task))
    }

    fn follow(&self, id: RunId, launch: Option<Launch>) {
        let stop = match lock(&self.0.stops).entry(id) {
            Entry::Occupied(_) => return,
            Entry::Vacant(entry) => entry.insert(CancellationToken::new()).clone(),
        };
        let run = run::Run { driver: self.clone(), id, stop, told: Notes::default() };
        self.0.runtime.spawn(run.follow(launch));
    }

    /// The name and main process of a unit that runs.
    fn running(&self, id: RunId) -> Option<(String, u32)> {
        let notes = self.folder(id).read(id.run).filter(|notes| notes.end.is_none())?;
        Some((notes.name, notes.pid?))
    }

    fn ask<T: Send + 'static>(
        &self,
        id: RunId,
        question: impl FnOnce(&mut Manager, &str) -> io::Result<T> + Send + 'static,
    ) -> BoxFuture<'static, io::Result<T>> {
        let Some((name, _)) = self.running(id) else {
            return refusal("the unit is not running".into());
        };
        let answer =
            self.0.runtime.spawn_blocking(move || question(&mut Manager::connect()?, &name));
        Box::pin(async { answer.await? })
    }
}

impl Driver for Systemd {
    fn launch(&self, launch: Launch) {
        self.follow(launch.id, Some(launch));
    }

    fn adopt(&self, id: RunId) {
        self.follow(id, None);
    }

    fn stop(&self, id: RunId) {
        lock(&self.0.stops).get(&id).into_iter().for_each(CancellationToken::cancel);
    }

    fn signal(&self, id: RunId, reload: Reload) -> BoxFuture<'static, io::Result<()>> {
        if !self.folder(id).exists() {
            return self.0.processes.signal(id, reload);
        }
        let signal = supervisor::os_signal(reload.signal).as_raw();
        self.ask(id, move |systemd, name| systemd.kill(name, "main", signal))
    }

    fn kill(&self, id: RunId) -> BoxFuture<'static, io::Result<()>> {
        if !self.folder(id).exists() {
            return self.0.processes.kill(id);
        }
        self.ask(id, |systemd, name| systemd.kill(name, "all", libc::SIGKILL))
    }

    fn exec(&self, id: RunId, exec: Exec) -> BoxFuture<'static, io::Result<Execution>> {
        match self.running(id) {
            _ if !self.folder(id).exists() => self.0.processes.exec(id, exec),
            Some((_, pid @ 1..)) => {
                Box::pin(self.0.processes.clone().exec_beside(id, exec, Some(pid)))
            }
            _ => refusal("the unit has no main process".into()),
        }
    }

    fn measures(&self, id: RunId) -> Option<Measures> {
        match self.folder(id) {
            folder if folder.exists() => super::measures::read(folder.path(), id.run),
            _ => self.0.processes.measures(id),
        }
    }

    fn usage(&self, id: RunId) -> BoxFuture<'static, Option<Usage>> {
        if !self.folder(id).exists() {
            return self.0.processes.usage(id);
        }
        let usage = self.ask(id, |systemd, name| {
            let unit = systemd.properties(name)?;
            let summed = || supervisor::usage_from(unit.main_pid()).unwrap_or_default();
            let cpu_micros = unit.number("CPUUsageNSec").map(|nanos| nanos / 1000);
            Ok(Usage {
                throttled_micros: supervisor::throttled_micros_of(unit.main_pid(), name),
                cpu_micros: cpu_micros.unwrap_or_else(|| summed().cpu_micros),
                memory_bytes: unit.number("MemoryCurrent").unwrap_or_else(|| summed().memory_bytes),
            })
        });
        Box::pin(async { usage.await.ok() })
    }

    fn is_up(&self) -> bool {
        self.0.has_systemd
    }
}
