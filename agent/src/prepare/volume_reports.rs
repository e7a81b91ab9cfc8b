//! Keeps the log and the disk in step about claimed volumes, as [`volumes::compare`] decides.

use std::{sync::Arc, time::Duration};

use orch_core::{
    AttemptId, JobKey, Name, Report,
    model::volume::{ClaimedVolume, VolumeReport, VolumeUpdate},
    protocol::session::FromAgent,
};
use orch_reconciler::volumes::{self, Logged, Marking, VolumeAction};
use tokio::{
    sync::{mpsc, watch},
    task::spawn_blocking,
    time::{Instant, timeout_at},
};

use super::{known::Known, volumes::Volumes};

/// Between looks at the disk. Reports that the log does not show are repeated as often.
const LOOK_EVERY: Duration = Duration::from_secs(5);
const LOOK_LATER_FOR_EACH: Duration = Duration::from_millis(2);
/// The rest follow once the log shows these.
const MAX_REPORTS: usize = 256;

/// An attempt that mounts claimed volumes.
#[derive(Clone)]
pub(super) struct User {
    pub(super) id: AttemptId,
    /// Its job, group and index.
    pub(super) instance: (JobKey, Name, u32),
    pub(super) known: watch::Sender<Arc<Known>>,
}

#[derive(Clone, Default)]
pub(super) struct Situation {
    /// None until this session's server has listed the host's volumes.
    pub(super) session: Option<(Arc<Logged>, mpsc::Sender<FromAgent>)>,
    /// In the order in which they came.
    pub(super) users: Vec<User>,
}

impl Situation {
    pub(super) fn update(&mut self, update: VolumeUpdate, to_server: &mpsc::Sender<FromAgent>) {
        let (logged, _) = self.session.get_or_insert_with(|| (Arc::default(), to_server.clone()));
        let logged = Arc::make_mut(logged);
        update.gone.iter().for_each(|folder| drop(logged.remove(folder)));
        logged.extend(update.changed.into_iter().map(|it| (it.folder.clone(), it)));
        for user in &self.users {
            user.known.send_if_modified(|known| known.lacks_a_volume());
        }
    }

    /// An earlier attempt of the same instance that has not ended. The log does not wait for one
    /// that it gave up while the host was lost.
    pub(super) fn predecessor_of(&self, id: AttemptId) -> Option<AttemptId> {
        let own = self.users.iter().find(|it| it.id == id)?;
        self.users
            .iter()
            .find(|it| it.instance == own.instance)
            .map(|it| it.id)
            .filter(|it| *it != id)
    }

    /// Says whether the attempt was a user.
    pub(super) fn remove(&mut self, id: AttemptId) -> bool {
        let Some(at) = self.users.iter().position(|it| it.id == id) else { return false };
        let gone = self.users.remove(at);
        let successors = self.users.iter().filter(|it| it.instance == gone.instance);
        successors.for_each(|it| it.known.send_modify(|_| {}));
        true
    }

    /// The log may have given up an attempt that still runs here.
    fn may_be_using(&self, volume: &ClaimedVolume) -> bool {
        self.users.iter().any(|user| match user.known.borrow().folders() {
            Some(folders) => folders.iter().any(|(_, it)| it.as_ref() == Some(&volume.folder)),
            None => user.instance.0 == volume.label.name.job,
        })
    }
}

pub(super) fn tell_of_all(volumes: &Volumes, to_server: &mpsc::Sender<FromAgent>) {
    for reports in volumes::labelled(&volumes.folders.scan()).chunks(MAX_REPORTS) {
        let _repeated_later_if_dropped = to_server.try_send(FromAgent::Reports(reports.into()));
    }
}

/// Runs until it is dropped.
pub(super) async fn keep_in_step(volumes: Arc<Volumes>) {
    let (mut changes, mut next_look) = (volumes.situation.subscribe(), Instant::now());
    let empty_bin = || {
        let volumes = volumes.clone();
        spawn_blocking(move || volumes.folders.empty_bin().then(|| volumes.nudge()))
    };
    let mut emptying = empty_bin();
    loop {
        let (situation, looks) = (changes.borrow_and_update().clone(), Instant::now() >= next_look);
        let (to_server, own) = (situation.session.clone().map(|(_, to)| to), volumes.clone());
        let compared = spawn_blocking(move || act(&own, &situation, looks)).await;
        let (reports, has_binned, count) = compared.unwrap_or_default();
        if looks {
            next_look = Instant::now() + LOOK_EVERY + LOOK_LATER_FOR_EACH * count;
        }
        if has_binned && emptying.is_finished() {
            emptying = empty_bin();
        }
        if let Some(to_server) = to_server.filter(|_| !reports.is_empty()) {
            let reports = reports.into_iter().map(Report::Volume).collect();
            let _ = to_server.send(FromAgent::Reports(reports)).await;
        }
        let _ = timeout_at(next_look, changes.changed()).await;
    }
}

/// Gives the reports, whether the bin holds anything, and the number of volumes.
fn act(volumes: &Volumes, situation: &Situation, looks: bool) -> (Vec<VolumeReport>, bool, u32) {
    let Some((logged, _)) = &situation.session else {
        volumes.forget_disk();
        return Default::default();
    };
    if looks {
        volumes.forget_disk();
    }
    let (folders, mut reports, mut has_binned) = (&volumes.folders, Vec::new(), false);
    let mut on_disk = volumes.on_disk();
    let on_disk = on_disk.get_or_insert_with(|| folders.scan());
    for action in volumes::compare(logged, on_disk) {
        match action {
            VolumeAction::Report(report) => reports.push(report),
            VolumeAction::Label(folder, label) => match folders.label(&folder, label.clone()) {
                Ok(()) => drop(on_disk.insert(folder, Marking::Label(label))),
                Err(error) => {
                    tracing::warn!("cannot label {}: {error}", folders.path(&folder).display());
                }
            },
            VolumeAction::Delete(volume) if situation.may_be_using(&volume) => {}
            VolumeAction::Delete(volume) => match folders.discard(&volume.folder) {
                Ok(is_gone) => {
                    on_disk.remove(&volume.folder);
                    has_binned |= !is_gone;
                    reports.extend(is_gone.then(|| VolumeReport::Deleted(volume.folder.clone())));
                }
                Err(error) => {
                    let path = folders.path(&volume.folder);
                    tracing::warn!("cannot delete {}: {error}", path.display());
                }
            },
        }
    }
    reports.truncate(MAX_REPORTS);
    (reports, has_binned, on_disk.len() as u32)
}
