//! Unmounts what ended attempts have left, does the chores that a server hands out, and reports both.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use orch_core::{
    Report, Seq,
    model::{
        named_volume::{Storage as Kind, UseStage},
        volume::VolumeReport,
    },
    protocol::{
        session::FromAgent,
        storage::{Chore, ChoreResult, StorageReport, VolumeDuties},
    },
};
use tokio::{
    task::JoinSet,
    time::{Instant, timeout_at},
};

use super::{
    Storage, View,
    csi::Subject,
    folders,
    mounts::{FIRST_RETRY, MAX_RETRY},
};
use crate::prepare::blocking;

/// Reports that the duties do not come to show.
const REPEAT_AFTER: Duration = Duration::from_secs(5);

impl View {
    fn has_work_on(&self, volume: &str) -> bool {
        let is_due = |it: &Arc<VolumeDuties>| {
            !it.chores.is_empty()
                || it.uses.iter().any(|(_, held, _)| held.stage == UseStage::Unmounting)
        };
        let mut mounted = self.notes.get(volume).into_iter().flat_map(BTreeMap::keys);
        self.duties.get(volume).is_some_and(is_due) || mounted.any(|id| !self.present.contains(id))
    }
}

/// Each volume has a task of its own, so that one which hangs holds up no other.
pub(super) async fn run(storage: Arc<Storage>) {
    let (mut changes, mut tasks, mut busy) =
        (storage.view.subscribe(), JoinSet::new(), BTreeSet::new());
    loop {
        {
            let view = changes.borrow_and_update();
            for volume in view.notes.keys().chain(view.duties.keys()) {
                if view.has_work_on(volume) && busy.insert(volume.clone()) {
                    tasks.spawn(tend(storage.clone(), volume.clone()));
                }
            }
        }
        tokio::select! {
            _ = changes.changed() => {}
            Some(Ok(volume)) = tasks.join_next() => drop(busy.remove(&volume)),
        }
    }
}

/// When each piece of work that has failed may be tried again, and how often it has.
#[derive(Default)]
struct Retries(BTreeMap<String, (Instant, u32)>);

impl Retries {
    fn allows(&self, work: &str) -> bool {
        self.0.get(work).is_none_or(|(at, _)| *at <= Instant::now())
    }

    fn failed(&mut self, work: String) {
        let failures = self.0.get(&work).map_or(0, |it| it.1);
        let at = Instant::now() + FIRST_RETRY.doubled(failures, MAX_RETRY).into();
        self.0.insert(work, (at, failures + 1));
    }

    fn next(&self) -> Instant {
        let now = Instant::now();
        self.0.values().map(|it| it.0).filter(|at| *at > now).fold(now + REPEAT_AFTER, Instant::min)
    }
}

async fn tend(storage: Arc<Storage>, volume: String) -> String {
    let (mut changes, mut retries) = (storage.view.subscribe(), Retries::default());
    let mut results = BTreeMap::<Seq, Result<ChoreResult, String>>::new();
    while changes.borrow_and_update().has_work_on(&volume) {
        let turn = storage.turn(&volume).await;
        let notes = storage.view.borrow().notes.get(&volume).cloned().unwrap_or_default();
        for (attempt, note) in notes.iter().filter(|(id, _)| !storage.is_present(**id)) {
            if retries.allows(&attempt.to_string())
                && let Err(failure) = storage.undo(note).await
            {
                tracing::warn!("cannot unmount a volume of attempt {attempt}: {}", failure.message);
                retries.failed(attempt.to_string());
            }
        }
        let current = || storage.view.borrow().duties.get(&volume).cloned();
        let due = current().map(|it| it.chores.clone()).unwrap_or_default();
        results.retain(|seq, _| due.iter().any(|(own, _)| own == seq));
        for due @ (seq, chore) in &due {
            let is_open =
                results.get(seq).is_none_or(Result::is_err) && retries.allows(&seq.to_string());
            let Some(duties) = current().filter(|it| is_open && it.chores.contains(due)) else {
                continue;
            };
            let Some(result) = storage.carry_out(chore, &duties).await else { continue };
            if result.is_err() {
                retries.failed(seq.to_string());
            }
            results.insert(*seq, result);
        }
        let reports = storage.reports(&volume, &results);
        drop(turn);
        if let Some((to_server, reports)) = reports {
            let _ = to_server.send(FromAgent::Reports(reports)).await;
        }
        let _ = timeout_at(retries.next(), changes.changed()).await;
    }
    volume
}

impl Storage {
    /// None if that has to wait for its plugin.
    async fn carry_out(
        &self,
        chore: &Chore,
        duties: &VolumeDuties,
    ) -> Option<Result<ChoreResult, String>> {
        Some(match (&duties.spec.storage, &duties.secrets) {
            (_, Err(why)) => Err(why.clone()),
            (Kind::Csi(csi), Ok(hidden)) => {
                let plugin =
                    self.view.borrow().plugin(&csi.plugin, |it| it.controller.is_some())?;
                let subject = Subject { csi, made: duties.status.provisioned.as_deref(), hidden };
                let done = plugin.carry_out(chore, &subject, &duties.spec.capabilities).await;
                done.map_err(|failure| subject.scrub(&failure.message))
            }
            (Kind::Folder { path, .. }, _) => {
                let folder = folders::path(&self.dir, &duties.key, path.as_ref());
                let (chore, is_own) = (chore.clone(), path.is_none());
                let work = move || {
                    let done = folders::carry_out(&chore, &folder, is_own);
                    done.map(|()| ChoreResult::Done)
                        .map_err(|error| format!("{}: {error}", folder.display()))
                };
                blocking(work).await
            }
            (Kind::Nfs(_), _) => return None,
        })
    }

    fn reports(
        &self,
        volume: &str,
        results: &BTreeMap<Seq, Result<ChoreResult, String>>,
    ) -> Option<(tokio::sync::mpsc::Sender<FromAgent>, Vec<Report>)> {
        let view = self.view.borrow();
        let (duties, notes) = (view.duties.get(volume)?, view.notes.get(volume));
        let is_gone =
            |id| !view.present.contains(id) && !notes.is_some_and(|all| all.contains_key(id));
        let unmounted = duties
            .uses
            .iter()
            .filter(|(id, held, _)| held.stage == UseStage::Unmounting && is_gone(id));
        let done = results.iter().map(|(seq, result)| StorageReport::Chore(*seq, result.clone()));
        let all = unmounted.map(|(id, ..)| StorageReport::Unmounted(*id)).chain(done);
        let all: Vec<_> =
            all.map(|it| Report::Volume(VolumeReport::Named(duties.key.clone(), it))).collect();
        view.to_server.clone().zip(Some(all).filter(|it| !it.is_empty()))
    }
}
