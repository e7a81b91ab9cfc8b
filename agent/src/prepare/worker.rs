//! Prepares one run.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use orch_core::{
    Preflight, PreflightResult,
    gotemplate::Halt,
    protocol::subscription::{Input, TaskOf},
    spec::{Folder, OnChange, Place},
};
use orch_reconciler::{
    Recipe, Variables,
    run::{Launch, Mount, News, RunEvent},
};
use tokio::{
    sync::{mpsc, watch},
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::task_tracker::TaskTrackerToken};

use super::{
    Message, artifacts, blocking,
    given::Given,
    known::{Known, Reader},
    layout::Layout,
    render::{self, Part},
    vault::{Keepers, Wanted},
    volumes::Volumes,
};
use crate::{drivers::Drivers, host::fingerprint};

/// A shorter wait for an answer is not worth an event.
const QUIET_WAIT: Duration = Duration::from_millis(300);

pub(super) struct Worker {
    pub(super) recipe: Arc<Recipe>,
    pub(super) volumes: Arc<Volumes>,
    pub(super) artifact_cache: Arc<artifacts::Cache>,
    pub(super) drivers: Drivers,
    pub(super) to_preparer: mpsc::UnboundedSender<Message>,
    pub(super) known: watch::Sender<Arc<Known>>,
    pub(super) changes: watch::Receiver<Arc<Known>>,
    /// All that it has asked for.
    pub(super) inputs: BTreeSet<Input>,
    pub(super) given: Given,
    pub(super) keepers: Arc<Keepers>,
    /// The version, if the run is only tried.
    pub(super) preflight_of: Option<u32>,
}

impl Worker {
    /// Makes the folders, and takes up what an earlier run or agent knew.
    pub(super) async fn begin(
        &mut self,
        in_use: TaskTrackerToken,
        ended: CancellationToken,
    ) -> Result<Arc<Layout>, String> {
        let (recipe, drivers) = (self.recipe.clone(), self.drivers.clone());
        let (layout, given) = blocking(move || {
            let layout = Layout::make(&recipe, &drivers, in_use, ended);
            let layout = layout.map_err(|error| format!("cannot make its folders: {error}"))?;
            Ok((Arc::new(layout), Given::read(&recipe.task_dir)))
        })
        .await?;
        self.known.send_modify(|known| Arc::make_mut(known).recall(self.task_of(), &given));
        if given.vault.token.is_some() {
            self.ask_vault(Wanted { queries: BTreeSet::new(), is_all: false });
        }
        self.ask(given.inputs.iter().map(|(input, _)| input.clone()).collect());
        self.given = given;
        Ok(layout)
    }

    /// An adopted run whose notes are gone would otherwise hear of no change again.
    pub(super) async fn find_lost_inputs(&mut self, layout: &Arc<Layout>) {
        if self.recipe.may_have_secrets() && self.given.hashes.is_empty() {
            let _what_it_has_asked_for_is_all_that_counts =
                self.attempt(layout, render::parts).await;
        }
    }

    pub(super) async fn prepare(&mut self, layout: &Arc<Layout>) -> Result<Launch, String> {
        let recipe = self.recipe.clone();
        let (task, files) = (recipe.task(), &recipe.task().files);
        self.given.time = fingerprint::date();
        self.carry_disk().await?;
        let mounts = self.mounts(layout).await?;
        if !files.artifacts.is_empty() {
            self.fetch_artifacts(layout).await?;
            // One may have replaced a volume's link, and the task's data would then not be kept.
            self.mounts(layout).await?;
        }
        let all = move |recipe: &Recipe, layout: &Layout, reader: &mut Reader| {
            write_payload(recipe, layout).map_err(Halt::Failed)?;
            Ok((secrets(recipe, layout, reader)?, render::parts(recipe, layout, reader)?))
        };
        let (variables, parts) = self.wait_for(layout, all).await?;
        let mut variables = render::with_env(variables, &parts);
        if recipe.claim.spec.life.ranks {
            variables.tokens.extend(self.wait_for(layout, super::ranks::prepare).await?);
        }
        let mut launch = recipe.launch(&variables);
        launch.refusal.take().map_or(Ok(()), Err)?;
        if task.is_enclosed() || launch.unprivileged || launch.user.is_some() {
            launch.mounts.extend(layout.mounts(&recipe).into_iter().chain(mounts));
        }
        self.prepare_peers(layout, &mut launch).await?;
        self.prepare_overlay(layout, &mut launch).await?;
        self.given.hashes = parts.iter().map(|part| part.hash).collect();
        self.note_secret_files(&parts);
        self.save(layout).await?;
        let (recipe, layout, storage) =
            (recipe.clone(), layout.clone(), self.volumes.storage.clone());
        blocking(move || {
            let as_plugin = storage.prepare_plugin(&recipe, &mut launch);
            as_plugin.map_err(|error| format!("cannot make its plugin's folders: {error}"))?;
            parts.iter().try_for_each(|part| part.write(&layout))?;
            let is_nomads = recipe.task().files.nomad_folders && launch.container.is_none();
            if let Some(program) = launch.command.first_mut().filter(|_| is_nomads) {
                let own = super::nomad::arrange(&recipe, &layout, program);
                let own = own.map_err(|error| format!("cannot arrange its folder: {error}"))?;
                own.into_iter().for_each(|own| *program = own.to_string_lossy().into_owned());
            }
            Ok(launch)
        })
        .await
    }

    /// Gives the variables with which it did so.
    pub(super) async fn fetch_artifacts(
        &mut self,
        layout: &Arc<Layout>,
    ) -> Result<Variables, String> {
        let variables = self.wait_for(layout, secrets).await?;
        for (position, artifact) in self.recipe.task().files.artifacts.iter().enumerate() {
            let fetch = artifacts::Fetch {
                claim: &self.recipe.claim,
                task: self.recipe.task(),
                layout,
                cache: &self.artifact_cache,
                is_preflight: self.preflight_of.is_some(),
            };
            fetch.once(position, artifacts::expanded(artifact, &variables), self.sayer()).await?;
        }
        Ok(variables)
    }

    async fn mounts(&mut self, layout: &Arc<Layout>) -> Result<Vec<Mount>, String> {
        if self.recipe.task().files.mounts.is_empty() {
            return Ok(Vec::new());
        }
        let (volumes, stored) = (self.volumes.clone(), self.stored_volumes().await?);
        let mount_all = move |recipe: &Recipe, layout: &Layout, reader: &mut Reader| {
            let mounts = recipe.task().files.mounts.iter().map(|mount| {
                volumes.mount((mount, &stored), (recipe, layout), reader).map_err(|halt| match halt
                {
                    Halt::Failed(why) => Halt::Failed(format!("volume {}: {why}", mount.volume)),
                    waiting => waiting,
                })
            });
            // All that are new are made before it waits for the log to show any.
            mounts.collect::<Vec<_>>().into_iter().collect()
        };
        self.wait_for(layout, mount_all).await
    }

    /// Tries `step` each time that more is known, until it no longer waits.
    pub(super) async fn wait_for<T: Send + 'static>(
        &mut self,
        layout: &Arc<Layout>,
        step: impl Fn(&Recipe, &Layout, &mut Reader) -> Result<T, Halt> + Clone + Send + 'static,
    ) -> Result<T, String> {
        loop {
            match self.attempt(layout, step.clone()).await {
                Ok(done) => return Ok(done),
                Err(Halt::Failed(why)) => return Err(why),
                Err(waiting) if timeout(QUIET_WAIT, self.changes.changed()).await.is_err() => {
                    self.sayer()(waiting.to_string());
                    let _ = self.changes.changed().await;
                }
                Err(_) => {}
            }
        }
    }

    /// Runs `step` on what is known now, where it may block, and asks for what it has read.
    pub(super) async fn attempt<T: Send + 'static>(
        &mut self,
        layout: &Arc<Layout>,
        step: impl FnOnce(&Recipe, &Layout, &mut Reader) -> Result<T, Halt> + Send + 'static,
    ) -> Result<T, Halt> {
        let known = self.changes.borrow_and_update().clone();
        let mut reader = Reader::new(known, self.recipe.clone(), self.task_of(), self.given.time);
        let (recipe, layout) = (self.recipe.clone(), layout.clone());
        let tried = blocking(move || Ok((step(&recipe, &layout, &mut reader), reader)));
        let (result, reader) = tried.await.map_err(Halt::Failed)?;
        if reader.used.contains(&Input::Vault(self.task_of())) {
            self.ask_vault(Wanted { queries: reader.queries, is_all: reader.has_rendered_all });
        }
        self.ask(reader.used);
        result
    }

    pub(super) fn task_of(&self) -> TaskOf {
        let task = self.recipe.claim.task_name(self.recipe.id.task as usize).clone();
        TaskOf { task, preflight: self.preflight_of }
    }

    fn ask_vault(&self, wanted: Wanted) {
        let may_expire = self.recipe.task().files.vault.as_ref().is_some_and(|it| it.may_expire);
        self.keepers.want(&self.task_of(), may_expire, &self.known, wanted);
    }

    pub(super) fn ask(&mut self, mut inputs: BTreeSet<Input>) {
        inputs.retain(|input| !self.inputs.contains(input));
        if !inputs.is_empty() {
            self.inputs.extend(inputs.iter().cloned());
            self.tell(Message::Wants(self.recipe.id.attempt, inputs));
        }
    }

    pub(super) fn note_secret_files(&mut self, parts: &[Part]) {
        let templates = self.recipe.task().files.templates.iter().zip(&parts[1..]);
        let holding = templates.filter(|(_, part)| part.holds_secrets);
        self.given.secret_files.extend(holding.map(|(template, _)| template.destination.clone()));
        let identities = self.recipe.task().files.identities.values();
        self.given.secret_files.extend(identities.filter_map(|it| it.file.clone()));
    }

    pub(super) async fn save(&mut self, layout: &Arc<Layout>) -> Result<(), String> {
        self.given.inputs = self.known.borrow().values_of(&self.inputs);
        self.given.vault =
            self.known.borrow().sessions.get(&self.task_of()).cloned().unwrap_or_default();
        if self.inputs.is_empty() && self.recipe.task().files.templates.is_empty() {
            return Ok(());
        }
        let (given, layout) = (self.given.clone(), layout.clone());
        let write =
            move || given.write(&layout.task).map_err(|it| format!("cannot keep notes: {it}"));
        blocking(write).await
    }

    pub(super) fn tell(&self, message: Message) {
        let _ = self.to_preparer.send(message);
    }

    /// Tells why the run has yet to start.
    pub(super) fn sayer(&self) -> impl Fn(String) + Send + Sync + use<> {
        let (id, version) = (self.recipe.id, self.preflight_of);
        let (events, to_preparer) = (self.drivers.events(), self.to_preparer.clone());
        move |message| match version {
            None => drop(events.send(RunEvent::Preparing { id, message })),
            Some(version) => {
                let news = Preflight { version, result: PreflightResult::Waiting(message) };
                let _ = to_preparer.send(Message::News(News::Preflight(id.attempt, news)));
            }
        }
    }

    /// Whether anything can change under the run.
    pub(super) fn has_inputs(&self) -> bool {
        self.inputs.iter().any(|input| !matches!(input, Input::Claim | Input::Ranks))
    }

    /// A restart takes a turn, which must be heard of also by an agent that did not ask for it.
    pub(super) fn watch_turns(&self) {
        let may_restart = |answer: &OnChange| {
            matches!(answer, OnChange::Restart | OnChange::Script { restart_on_error: true, .. })
        };
        if self.recipe.task().files.answers().any(may_restart) {
            self.tell(Message::Wants(self.recipe.id.attempt, [Input::Turn].into()));
        }
    }
}

fn secrets(recipe: &Recipe, _: &Layout, reader: &mut Reader) -> Result<Variables, Halt> {
    Ok(render::variables_with(recipe, &reader.secrets(recipe.task().secrets())?))
}

fn write_payload(recipe: &Recipe, layout: &Layout) -> Result<(), String> {
    let Some(payload) = recipe.claim.payload() else { return Ok(()) };
    let path = recipe.task().payload_file.clone().unwrap_or_else(|| "payload".into());
    layout.write(&Place { folder: Folder::Task, path }, &payload.0, 0o644.into())
}
