//! The stage before the drivers: it puts a run's secrets, templates, artifacts and volumes in place,
//! and keeps them current while it runs.
//!
//! Each such run has a [`worker`]. Its launch comes back here before a driver gets it, so that a stop
//! finds the run either still being prepared or with its driver, and never in between.

mod artifacts;
mod browse;
mod changes;
mod claimed;
mod cloned;
mod folder;
mod given;
mod known;
mod layout;
mod memory;
mod nomad;
mod overlay;
mod peers;
mod preflight;
mod ranks;
mod render;
mod secrets;
mod sticky;
mod storage;
mod stored;
mod tokens;
mod vault;
mod volume_reports;
mod volumes;
mod worker;

use std::{
    collections::{BTreeSet, HashMap},
    path::{Path, PathBuf},
    sync::Arc,
};

pub(crate) use browse::browse;
pub(crate) use claimed::claimed_volumes;
pub(crate) use given::wipe as wipe_secrets;
use orch_core::{
    AttemptId, Generation,
    model::volume::{VolumeName, VolumeUpdate},
    protocol::{
        session::FromAgent,
        subscription::{Found, Input, Watch},
    },
};
use orch_reconciler::{
    Claim, Recipe,
    run::{Launch, News, RunEnd, RunEvent, RunId},
};
pub(crate) use secrets::AttemptSecrets;
pub(crate) use secrets::scrubbed;
pub(crate) use sticky::read_disk;
pub(crate) use storage::Storage;
use tokio::sync::{Notify, mpsc, watch};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::{AbortOnDropHandle, TaskTracker},
};
pub use volumes::HostVolume;

use self::{known::Known, volumes::Volumes, worker::Worker};
use crate::drivers::{Driver, Drivers};

/// From a worker, which sends a few for each change.
enum Message {
    Wants(AttemptId, BTreeSet<Input>),
    Prepared(RunId, Result<Box<Launch>, String>),
    News(News),
}

pub(crate) struct Preparer {
    drivers: Drivers,
    volumes: Arc<Volumes>,
    artifact_cache: Arc<artifacts::Cache>,
    attempts: HashMap<AttemptId, Tended>,
    preflight_folder: PathBuf,
    preflights: u64,
    _volume_reports: AbortOnDropHandle<()>,
    /// Holds each watch once.
    session: Option<(mpsc::UnboundedSender<Watch>, AbortOnDropHandle<()>)>,
    to_self: mpsc::UnboundedSender<Message>,
    messages: mpsc::UnboundedReceiver<Message>,
}

struct Tended {
    tasks: u32,
    known: watch::Sender<Arc<Known>>,
    watched: BTreeSet<Input>,
    keepers: Arc<vault::Keepers>,
    runs: HashMap<RunId, Run>,
    writers: TaskTracker,
    preflight: Option<AbortOnDropHandle<()>>,
}

struct Run {
    has_driver: bool,
    started: Arc<Notify>,
    _worker: AbortOnDropHandle<()>,
    /// For what the worker has left to a thread.
    _ends_work: DropGuard,
}

impl Preparer {
    /// `claimed` is what an earlier agent left in `dir`.
    pub(crate) fn open<'a>(
        dir: &Path,
        (declared, storage): (Vec<HostVolume>, Arc<Storage>),
        drivers: Drivers,
        claimed: impl IntoIterator<Item = &'a Claim>,
    ) -> Self {
        let volumes = Arc::new(Volumes::new(dir.join(claimed::FOLDER), declared, storage));
        let claimed = claimed.into_iter().filter(|claim| claim.needs_preparing());
        let attempts = claimed.map(|claim| (claim.id(), Tended::new(claim, &volumes))).collect();
        let (to_self, messages) = mpsc::unbounded_channel();
        let reports = tokio::spawn(volume_reports::keep_in_step(volumes.clone()));
        let preflight_folder = dir.join(preflight::FOLDER);
        preflight::remove_all(&preflight_folder);
        Preparer {
            attempts,
            artifact_cache: artifacts::Cache::open(dir),
            preflight_folder,
            preflights: 0,
            _volume_reports: AbortOnDropHandle::new(reports),
            session: None,
            drivers,
            volumes,
            to_self,
            messages,
        }
    }

    /// Without a recipe there is nothing to prepare.
    pub(crate) fn launch(&mut self, launch: Launch, recipe: Option<Recipe>) {
        if let Some(why) = launch.refusal {
            return self.end(launch.id, RunEnd::cannot_start(why));
        }
        match recipe {
            Some(recipe) => self.tend(recipe, Some(launch)),
            None => self.drivers.launch(launch),
        }
    }

    pub(crate) fn adopt(&mut self, id: RunId, recipe: Option<Recipe>) {
        recipe.into_iter().for_each(|recipe| self.tend(recipe, None));
        self.drivers.adopt(id);
    }

    pub(crate) fn stop(&mut self, id: RunId) {
        match self.forget(id) {
            Some(Run { has_driver: false, .. }) => self.end(id, RunEnd::NeverLaunched),
            _ => self.drivers.stop(id),
        }
    }

    fn tend(&mut self, recipe: Recipe, plain: Option<Launch>) {
        let (id, has_driver, started) = (recipe.id, plain.is_none(), Arc::new(Notify::new()));
        self.volumes.storage.attempt_began(id.attempt);
        self.volumes.storage.expect_plugin(&recipe);
        let tended = self
            .attempts
            .entry(id.attempt)
            .or_insert_with(|| Tended::new(&recipe.claim, &self.volumes));
        let (known, in_use) = (tended.known.clone(), tended.writers.token());
        let (mut worker, has_started) = (self.worker(recipe, &known), started.clone());
        let ended = CancellationToken::new();
        let _ends_work = ended.clone().drop_guard();
        let work = tokio::spawn(async move {
            let layout = worker.begin(in_use, ended).await;
            if let Some(time_limit) = plain.map(|plain| plain.time_limit) {
                let launch = async { worker.prepare(&layout.clone()?).await }.await;
                let launch = launch.map(|launch| Box::new(Launch { time_limit, ..launch }));
                worker.tell(Message::Prepared(id, launch));
            } else if let Ok(layout) = &layout {
                worker.find_lost_inputs(layout).await;
            }
            if let (Ok(layout), true) = (layout, worker.has_inputs()) {
                worker.watch_turns();
                has_started.notified().await;
                worker.follow(&layout).await;
            }
        });
        let run = Run { has_driver, started, _worker: AbortOnDropHandle::new(work), _ends_work };
        self.attempts.entry(id.attempt).and_modify(|tended| drop(tended.runs.insert(id, run)));
    }

    fn worker(&self, recipe: Recipe, known: &watch::Sender<Arc<Known>>) -> Worker {
        Worker {
            keepers: self
                .attempts
                .get(&recipe.id.attempt)
                .map(|it| it.keepers.clone())
                .unwrap_or_default(),
            recipe: Arc::new(recipe),
            volumes: self.volumes.clone(),
            artifact_cache: self.artifact_cache.clone(),
            drivers: self.drivers.clone(),
            to_preparer: self.to_self.clone(),
            known: known.clone(),
            changes: known.subscribe(),
            inputs: BTreeSet::new(),
            given: Default::default(),
            preflight_of: None,
        }
    }

    pub(crate) fn secrets_of(&self, id: AttemptId) -> AttemptSecrets {
        AttemptSecrets(self.attempts.get(&id).map(|tended| tended.known.subscribe()))
    }

    fn run(&mut self, id: RunId) -> Option<&mut Run> {
        self.attempts.get_mut(&id.attempt)?.runs.get_mut(&id)
    }

    fn forget(&mut self, id: RunId) -> Option<Run> {
        self.attempts.get_mut(&id.attempt)?.runs.remove(&id)
    }

    fn end(&self, id: RunId, end: RunEnd) {
        let _ = self.drivers.events().send(RunEvent::Ended { id, end });
    }

    pub(crate) fn run_changed(&mut self, event: &RunEvent) {
        self.volumes.storage.run_changed(event, &self.drivers);
        match event {
            RunEvent::Started { id, .. } => {
                self.run(*id).iter().for_each(|it| it.started.notify_one())
            }
            RunEvent::Ended { id, .. } => drop(self.forget(*id)),
            _ => {}
        }
    }

    /// Removes the attempt's secrets.
    pub(crate) fn attempt_ended(&mut self, id: AttemptId) {
        self.volumes.storage.attempt_ended(id);
        let Some(tended) = self.attempts.remove(&id) else { return };
        let folders = (0..tended.tasks).map(|task| self.drivers.processes().task_dir(id, task));
        let folders: Vec<_> = folders.collect();
        let known = tended.known.borrow().clone();
        let wipe = move || {
            // An earlier agent may have kept the token of a task that has ended since.
            let kept = folders.iter().map(|folder| given::Given::read(folder).vault);
            vault::revoke(known.sessions.values().cloned().chain(kept).filter_map(|it| it.token));
            for error in folders.iter().filter_map(|folder| given::wipe(folder).err()) {
                tracing::warn!("cannot remove the secrets of attempt {id}: {error}");
            }
        };
        let writers = tended.writers;
        writers.close();
        tokio::spawn(async move {
            writers.wait().await;
            tokio::task::spawn_blocking(wipe);
        });
        self.volumes.situation.send_if_modified(|it| it.remove(id));
    }

    /// Serves the workers until there is news. Safe to cancel.
    pub(crate) async fn news(&mut self) -> News {
        loop {
            match self.messages.recv().await.expect("it holds a sender itself") {
                Message::News(news) => return news,
                Message::Wants(id, inputs) => {
                    let Some(tended) = self.attempts.get_mut(&id) else { continue };
                    let new = inputs.into_iter().filter(|it| tended.watched.insert(it.clone()));
                    let new: Vec<Input> = new.collect();
                    new.into_iter().for_each(|input| self.ask(Watch::Input(id, input)));
                }
                Message::Prepared(id, launch) => {
                    let Some(run) = self.run(id).filter(|run| !run.has_driver) else { continue };
                    run.has_driver = true;
                    match launch {
                        Ok(launch) => self.drivers.launch(*launch),
                        Err(message) => self.end(id, RunEnd::cannot_start(message)),
                    }
                }
            }
        }
    }

    /// The server has taken the session's hello. Does nothing the second time.
    pub(crate) fn session_is_open(&mut self, to_server: &mpsc::Sender<FromAgent>) {
        if self.session.is_some() {
            return;
        }
        self.volumes.storage.session_opened(to_server);
        let ((watches, mut queue), to_server) = (mpsc::unbounded_channel(), to_server.clone());
        let sending = tokio::spawn(async move {
            while let Some(watch) = queue.recv().await {
                let _ = to_server.send(FromAgent::Watch(watch)).await;
            }
        });
        self.session = Some((watches, AbortOnDropHandle::new(sending)));
        for (id, tended) in &self.attempts {
            tended.watched.iter().for_each(|input| self.ask(Watch::Input(*id, input.clone())));
        }
    }

    /// For a log that may have forgotten any of them. Blocks.
    pub(crate) fn tell_of_volumes(&self, to_server: &mpsc::Sender<FromAgent>) {
        volume_reports::tell_of_all(&self.volumes, to_server);
    }

    pub(crate) fn volumes_updated(
        &self,
        update: VolumeUpdate,
        to_server: &mpsc::Sender<FromAgent>,
    ) {
        self.volumes.situation.send_modify(|it| it.update(update, to_server));
    }

    pub(crate) fn session_closed(&mut self) {
        self.volumes.storage.session_closed();
        self.volumes.situation.send_modify(|it| it.session = None);
        let stale = self.attempts.values().filter(|tended| !tended.watched.is_empty()).count();
        if self.session.take().is_some() && stale > 0 {
            tracing::warn!(
                instances = stale,
                "secrets and templates are stale until a server answers; tasks keep their last values"
            );
        }
    }

    fn ask(&self, watch: Watch) {
        self.session.iter().for_each(|(watches, _)| drop(watches.send(watch.clone())));
    }

    pub(crate) fn found(&mut self, watch: Watch, found: Found, generation: Option<Generation>) {
        match (watch, found) {
            (Watch::Claim(_), _) => {}
            (Watch::Input(id, _), Found::Turn(turn)) => {
                let news = turn.map(|turn| Message::News(News::Turn(id, turn)));
                news.into_iter().for_each(|news| drop(self.to_self.send(news)));
            }
            (Watch::Input(id, input), found) => {
                let Some(tended) = self.attempts.get(&id) else { return };
                // A log that has gone back may never have had it, and a default must not replace it.
                let is_lost = generation != Some(id.generation)
                    && tended.known.borrow().would_lose(&input, &found);
                let found = match is_lost {
                    true => Found::Unavailable("the log lacks it; set it again".into()),
                    false => found,
                };
                tended.known.send_modify(|known| Arc::make_mut(known).learn(input, found));
            }
        }
    }
}

impl Tended {
    fn new(claim: &Claim, volumes: &Volumes) -> Self {
        let known = watch::Sender::default();
        let placement = &claim.progress.placement;
        if !VolumeName::of_group(&claim.spec, &placement.group).is_empty() {
            let instance = (claim.spec.key(), placement.group.clone(), placement.index);
            let user = volume_reports::User { id: claim.id(), instance, known: known.clone() };
            volumes.situation.send_modify(|it| it.users.push(user));
        }
        Tended {
            tasks: claim.group().tasks.len() as u32,
            known,
            watched: BTreeSet::new(),
            keepers: Arc::default(),
            runs: HashMap::new(),
            writers: TaskTracker::new(),
            preflight: None,
        }
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    let done = tokio::task::spawn_blocking(work).await;
    done.unwrap_or_else(|_| Err("its preparation was cut short".into()))
}
