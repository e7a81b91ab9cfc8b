//! Keeps a running task's files current, and tells it when they change.
//!
//! Whatever goes wrong here, the task runs on with what it has, and its status says so.

use std::{sync::Arc, time::Duration};

use orch_core::{
    Hash, Millis,
    protocol::query::Exec,
    spec::{JobKind, OnChange},
};
use orch_reconciler::{Recipe, run::News};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{
    Message, blocking,
    known::Reader,
    layout::Layout,
    render::{self, Part},
    tokens,
    worker::Worker,
};
use crate::{drivers::Driver, host::fingerprint, supervisor::Reload};

/// Changes that come closer together are answered together.
const GATHER_FOR: Duration = Duration::from_millis(100);
const RETRY_AFTER: Duration = Duration::from_secs(5);

impl Worker {
    /// Runs until it is dropped.
    pub(super) async fn follow(&mut self, layout: &Arc<Layout>) {
        // Ahead of `given` while a restart is due: only the next run has been given those.
        let mut written = self.given.hashes.clone();
        let (mut reported, mut refused, mut peers, mut overlay) = (None, None, None, None);
        loop {
            let refreshed = self.refresh(layout, &mut written, &mut refused).await;
            let refreshed = refreshed.and(self.refresh_peers(layout, &mut peers).await);
            let refreshed = refreshed.and(self.refresh_overlay(layout, &mut overlay).await);
            let failure = refreshed.and(self.save(layout).await).err();
            let unavailable = self.known.borrow().problem_with(&self.inputs);
            let problem = failure.clone().or(unavailable).or(refused.clone());
            if problem != reported {
                reported = problem.clone();
                self.tell(Message::News(News::Stale(self.recipe.id, problem)));
            }
            tokio::select! {
                _ = self.changes.changed() => sleep(GATHER_FOR).await,
                () = sleep(RETRY_AFTER), if failure.is_some() => {}
            }
        }
    }

    /// `refused` is why the task could not be told of the last change.
    async fn refresh(
        &mut self,
        layout: &Arc<Layout>,
        written: &mut Vec<Hash>,
        refused: &mut Option<String>,
    ) -> Result<(), String> {
        match self.settled(layout, written).await {
            Ok(parts) => {
                self.note_secret_files(&parts);
                self.replace(layout, (0, parts), written, refused).await
            }
            // A template that cannot be rendered must not let a token expire.
            Err(why) => {
                let only_tokens = |recipe: &Recipe, layout: &Layout, reader: &mut Reader| {
                    tokens::parts(&recipe.task().files, layout, reader)
                };
                if let Ok(tokens) = self.attempt(layout, only_tokens).await {
                    let first = 1 + self.recipe.task().files.templates.len();
                    self.replace(layout, (first, tokens), written, refused).await?;
                }
                Err(why)
            }
        }
    }

    /// Writes those that have changed of the parts from position `first` on, and tells the task.
    async fn replace(
        &mut self,
        layout: &Arc<Layout>,
        (first, parts): (usize, Vec<Part>),
        written: &mut Vec<Hash>,
        refused: &mut Option<String>,
    ) -> Result<(), String> {
        written.resize(first + parts.len(), Hash([0; 32]));
        self.given.hashes.resize(first + parts.len(), Hash([0; 32]));
        let changed =
            (first..).zip(parts).filter(|(at, part)| !part.once && part.hash != written[*at]);
        let (changed, layout): (Vec<_>, _) = (changed.collect(), layout.clone());
        let Some(splay) = changed.iter().map(|(_, part)| part.splay).max() else { return Ok(()) };
        let changed = blocking(move || {
            changed.iter().try_for_each(|(_, part)| part.write(&layout)).map(|()| changed)
        });
        let changed = changed.await?;
        sleep(Millis(u64::from(fingerprint::random()) % (splay.0 + 1)).into()).await;
        let (mut answered, mut restarts) = (Vec::new(), false);
        *refused = None;
        for (position, part) in &changed {
            if !answered.contains(&&part.on_change) {
                answered.push(&part.on_change);
                match self.answer(&part.on_change).await {
                    Ok(needs_restart) => restarts |= needs_restart,
                    Err(why) => *refused = Some(why),
                }
            }
            written[*position] = part.hash;
        }
        if restarts {
            self.tell(Message::News(News::Outdated(self.recipe.id)));
        } else {
            changed.iter().for_each(|(position, part)| self.given.hashes[*position] = part.hash);
        }
        Ok(())
    }

    /// Renders until the parts that have changed have stayed the same for their `wait`.
    async fn settled(
        &mut self,
        layout: &Arc<Layout>,
        written: &[Hash],
    ) -> Result<Vec<Part>, String> {
        let (start, mut last, mut since) = (Instant::now(), Vec::new(), Instant::now());
        loop {
            let parts =
                self.attempt(layout, render::parts).await.map_err(|halt| halt.to_string())?;
            let changed =
                parts.iter().zip(written).filter(|(part, hash)| !part.once && part.hash != **hash);
            let (hashes, waits): (Vec<_>, Vec<_>) =
                changed.map(|(it, _)| (it.hash, it.wait)).unzip();
            if std::mem::replace(&mut last, hashes) != last {
                since = Instant::now();
            }
            let ends = waits
                .iter()
                .flatten()
                .map(|it| (since + it.min_ms.into()).min(start + it.max_ms.into()));
            let Some(end) = ends.max().filter(|end| *end > Instant::now()) else {
                return Ok(parts);
            };
            let _either_way_it_looks_again = timeout_at(end, self.changes.changed()).await;
        }
    }

    /// Says whether the task is to restart.
    async fn answer(&self, on_change: &OnChange) -> Result<bool, String> {
        match on_change {
            OnChange::Nothing => Ok(false),
            OnChange::Restart => Ok(true),
            OnChange::Signal(signal) => {
                let is_batch = self.recipe.claim.spec.kind == JobKind::Batch;
                let sent =
                    self.drivers.signal(self.recipe.id, Reload { signal: *signal, is_batch });
                sent.await.map(|()| false).map_err(|error| format!("cannot signal it: {error}"))
            }
            OnChange::Script { command, timeout_ms, restart_on_error } => {
                match self.script(command, *timeout_ms).await {
                    Err(_) if *restart_on_error => Ok(true),
                    done => done.map(|()| false).map_err(|why| format!("its script {why}")),
                }
            }
        }
    }

    /// Its output may show secrets, so none of it is kept.
    async fn script(&self, command: &[String], limit: Millis) -> Result<(), String> {
        let (known, names) = (self.known.borrow().clone(), self.recipe.extracted_secrets());
        let values = names.iter().filter_map(|name| Some((name, known.text_of(name)?)));
        let variables = self.recipe.variables().with_secrets(values);
        let command = command.iter().map(|argument| variables.expand(argument)).collect();
        let run = async {
            self.drivers
                .exec(self.recipe.id, Exec { command, terminal: None })
                .await?
                .finish(0)
                .await
        };
        match timeout(limit.into(), run).await {
            Ok(Ok((0, _))) => Ok(()),
            Ok(Ok((code, _))) => Err(format!("exited with code {code}")),
            Ok(Err(error)) => Err(format!("cannot run: {error}")),
            Err(_) => Err(format!("timed out after {limit}")),
        }
    }
}
