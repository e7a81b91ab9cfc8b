//! Tries the images, artifacts, secrets and templates of an attempt's replacement in a scratch
//! folder. Only the images are kept.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use orch_core::{AttemptId, Preflight, PreflightResult};
use orch_reconciler::{Recipe, run::News};
use tokio_util::{
    sync::CancellationToken,
    task::{AbortOnDropHandle, TaskTracker},
};

use super::{Message, Preparer, Tended, Watch, given, render, worker::Worker};
use crate::drivers::Driver;

pub(super) const FOLDER: &str = "preflight";
const RETRY_AFTER: Duration = Duration::from_secs(30);

impl Preparer {
    /// No two tries share one, since the last may still be clearing up.
    pub(crate) fn next_preflight_folder(&mut self) -> PathBuf {
        self.preflights += 1;
        self.preflight_folder.join(self.preflights.to_string())
    }

    /// Ends the attempt's earlier preflight, if any.
    pub(crate) fn preflight(&mut self, id: AttemptId, version: Option<u32>, recipes: Vec<Recipe>) {
        self.attempts.get_mut(&id).into_iter().for_each(|tended| tended.preflight = None);
        let Some((version, first)) = version.zip(recipes.first()) else { return };
        let scratch = Scratch(first.task_dir.with_file_name(""), TaskTracker::new());
        let tended =
            self.attempts.entry(id).or_insert_with(|| Tended::new(&first.claim, &self.volumes));
        // A secret that was refused may be allowed now.
        let (known, watched) = (tended.known.clone(), tended.watched.clone());
        watched.into_iter().for_each(|input| self.ask(Watch::Input(id, input)));
        let worker = |recipe| Worker {
            preflight_of: Some(version),
            keepers: Default::default(),
            ..self.worker(recipe, &known)
        };
        let (mut workers, to_self) =
            (Vec::from_iter(recipes.into_iter().map(worker)), self.to_self.clone());
        let work = tokio::spawn(async move {
            loop {
                let result = try_all(&mut workers, &scratch).await;
                let result =
                    result.map_or_else(PreflightResult::Failed, |()| PreflightResult::Passed);
                let has_passed = result == PreflightResult::Passed;
                let _ =
                    to_self.send(Message::News(News::Preflight(id, Preflight { version, result })));
                if has_passed {
                    return;
                }
                tokio::time::sleep(RETRY_AFTER).await;
            }
        });
        self.attempts.entry(id).and_modify(|it| it.preflight = Some(AbortOnDropHandle::new(work)));
    }
}

async fn try_all(workers: &mut [Worker], Scratch(_, writers): &Scratch) -> Result<(), String> {
    let ended = CancellationToken::new();
    let _ends_work = ended.clone().drop_guard();
    for worker in workers {
        let layout = worker.begin(writers.token(), ended.clone()).await?;
        let variables = worker.fetch_artifacts(&layout).await?;
        let parts = worker.wait_for(&layout, render::parts).await?;
        let launch = worker.recipe.launch(&render::with_env(variables, &parts));
        if let Some(container) = launch.container.and_then(|it| it.task.container) {
            worker.drivers.pull(*container, Box::new(worker.sayer())).await?;
        }
    }
    Ok(())
}

/// Removed once nothing writes to it.
struct Scratch(PathBuf, TaskTracker);

impl Drop for Scratch {
    fn drop(&mut self) {
        let (folder, writers) = (self.0.clone(), self.1.clone());
        writers.close();
        tokio::spawn(async move {
            writers.wait().await;
            tokio::task::spawn_blocking(move || remove(&folder));
        });
    }
}

/// What an earlier agent has left. Blocks.
pub(super) fn remove_all(folder: &Path) {
    fs::read_dir(folder).into_iter().flatten().flatten().for_each(|it| remove(&it.path()));
}

fn remove(scratch: &Path) {
    for entry in fs::read_dir(scratch).into_iter().flatten().flatten() {
        let _ = given::wipe(&entry.path().with_extension(""));
    }
    if let Err(error) = fs::remove_dir_all(scratch)
        && scratch.exists()
    {
        tracing::warn!("cannot remove {}: {error}", scratch.display());
    }
}
