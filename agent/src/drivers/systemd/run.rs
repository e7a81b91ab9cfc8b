//! The agent's side of one run of a unit.

use std::{future::pending, io, time::Duration};

use orch_reconciler::run::{Launch, RunEnd, RunEvent, RunId};
use tokio::{io::AsyncReadExt, sync::mpsc, task::spawn_blocking, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{
    Folder, HELD, Notes, Systemd,
    files::{Claims, UnitFiles},
    manager::Manager,
    shim::Orders,
};
use crate::{drivers::kept_end, lock};

const RETRY_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Run {
    pub driver: Systemd,
    pub id: RunId,
    pub stop: CancellationToken,
    /// What has been passed on.
    pub told: Notes,
}

impl Run {
    pub(super) async fn follow(mut self, launch: Option<Launch>) {
        let end = match launch {
            Some(launch) if self.driver.0.has_systemd => match self.shim_for(&launch) {
                Ok(shim) => self.supervised(Some(shim)).await,
                Err(error) => RunEnd::cannot_start(error.to_string()),
            },
            Some(launch) if launch.command.is_empty() => {
                RunEnd::cannot_start("this host has no systemd")
            }
            Some(launch) if launch.held => {
                self.send(RunEvent::Preparing { id: self.id, message: HELD.into() });
                self.stop.cancelled().await;
                RunEnd::Exited { code: 0 }
            }
            stand_in_or_adoption => self.supervised(stand_in_or_adoption).await,
        };
        // Before the event, whose receiver may launch this very run.
        lock(&self.driver.0.stops).remove(&self.id);
        self.send(RunEvent::Ended { id: self.id, end });
    }

    fn send(&self, event: RunEvent) {
        let _ = self.driver.0.events.send(event);
    }

    fn shim_for(&self, launch: &Launch) -> io::Result<Launch> {
        let (processes, folder) = (&self.driver.0.processes, self.driver.folder(self.id));
        let task_dir = processes.task_dir(self.id.attempt, self.id.task);
        let files = UnitFiles::of(launch, &folder, &task_dir).map_err(io::Error::other)?;
        folder.create()?;
        let name = launch.unit.iter().map(|unit| unit.name.as_str()).collect();
        let lease_in = launch.leased.then(|| processes.root().into());
        Orders { name, files, folder, run: self.id.run, held: launch.held, lease_in }
            .shim_of(launch)
    }

    /// Follows a shim, or the process that stands in for the unit.
    async fn supervised(&mut self, launch: Option<Launch>) -> RunEnd {
        let (id, folder) = (self.id, self.driver.folder(self.id));
        let ((sender, mut events), is_adopted) = (mpsc::unbounded_channel(), launch.is_none());
        self.driver.0.processes.watch(id, launch, sender);
        let (is_unit, mut bell) = (folder.exists(), folder.bell().ok());
        let (mut is_alive, mut is_stopping, mut rings) = (false, false, [0; 64]);
        let end = loop {
            let rung = async {
                match &mut bell {
                    Some(bell) => drop(bell.read(&mut rings).await),
                    None if is_unit => sleep(RETRY_AFTER).await,
                    None => pending().await,
                }
            };
            tokio::select! {
                biased;
                event = events.recv() => match event {
                    Some(RunEvent::Ended { end, .. }) => break end,
                    Some(_) if is_unit => is_alive = true,
                    Some(event) => self.send(event),
                    None => break RunEnd::SupervisorDied,
                },
                () = self.stop.cancelled(), if !is_stopping => {
                    is_stopping = true;
                    self.driver.0.processes.stop(id);
                }
                () = rung => {}
            }
            match folder.read(id.run) {
                _ if !is_alive => {}
                Some(notes) => self.tell(notes),
                // Until the agent has heard of an adopted run, it does not stop it.
                None if is_adopted && self.told == Notes::default() => {
                    let message = "waiting for word from its unit's shim".into();
                    self.send(RunEvent::Preparing { id, message });
                }
                None => {}
            }
        };
        if is_unit { self.settle(&folder, end).await } else { end }
    }

    fn tell(&mut self, notes: Notes) {
        let id = self.id;
        if let Some(state) = notes.state.clone().filter(|_| notes.state != self.told.state) {
            self.send(RunEvent::Unit { id, state });
        }
        let starting = notes.state.as_ref().map(|state| format!("{} is {state}", notes.name));
        match (notes.pid, notes.waiting.clone().or(starting)) {
            _ if notes.end.is_some() || notes == self.told => {}
            // A unit that has lost its process is ending, or will have another.
            (Some(pid), _) if self.told.pid.is_some_and(|told| pid == told || pid == 0) => {}
            (Some(pid), _) => self.send(RunEvent::Started { id, pid }),
            (None, Some(message)) => self.send(RunEvent::Preparing { id, message }),
            (None, None) => {}
        }
        self.told = notes;
    }

    /// Gives how the unit ended. If its shim did not see to that, it is killed and removed.
    async fn settle(&mut self, folder: &Folder, of_shim: RunEnd) -> RunEnd {
        let notes = folder.read(self.id.run);
        let names = notes.as_ref().map(|notes| notes.all_names.clone());
        match (notes, of_shim) {
            (Some(ref notes @ Notes { end: Some(ref end), .. }), of_shim) => {
                self.tell(notes.clone());
                kept_end(end.clone(), of_shim)
            }
            (_, end @ RunEnd::HostRestarted) => end,
            // The shim itself has not started. Any other end of its says nothing of the unit.
            (
                None,
                end @ (RunEnd::NeverLaunched
                | RunEnd::StartFailed { .. }
                | RunEnd::Exited { code: 126 }),
            ) => end,
            _ => {
                let remove = move || {
                    let claims = Claims::abandoned(names.as_deref())?;
                    claims.kill(&mut Manager::connect()?)?;
                    claims.remove()
                };
                while let Ok(Err(error)) = spawn_blocking(remove.clone()).await {
                    tracing::warn!(attempt = %self.id.attempt, "cannot remove a unit yet: {error}");
                    sleep(RETRY_AFTER * 10).await;
                }
                RunEnd::SupervisorDied
            }
        }
    }
}
