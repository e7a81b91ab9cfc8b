//! Named volumes and NFS exports on this host, and the CSI plugins that run on it.
//!
//! A volume is mounted only for an attempt that the log has granted it to. Each mount is noted on
//! the disk first, and is undone as soon as its attempt is over here, with or without a server. The
//! server hears that a volume is unmounted only once no note and no task of that attempt is left.

mod csi;
mod folders;
mod messages;
mod mounts;
mod nfs;
mod plugins;
mod upkeep;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, Weak},
};

pub(super) use mounts::Wanted;
use orch_core::{
    AttemptId,
    protocol::{
        session::FromAgent,
        storage::{DiskPiece, VolumeDuties},
    },
};
use orch_reconciler::run::RunId;
use tokio::sync::{Notify, OwnedMutexGuard, mpsc, oneshot, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::lock;

/// In the agent's folder.
const FOLDER: &str = "storage";

pub(crate) struct Storage {
    dir: PathBuf,
    view: watch::Sender<View>,
    /// One call at a time goes to a plugin for each volume.
    turns: Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>,
    plugin_runs: Mutex<HashMap<RunId, plugins::PluginRun>>,
    plugins_changed: Notify,
    disk_reads: Mutex<HashMap<(AttemptId, u64), oneshot::Sender<DiskPiece>>>,
}

#[derive(Default)]
struct View {
    to_server: Option<mpsc::Sender<FromAgent>>,
    /// By the volume's ID, and of this session alone: another host may have its chores by now.
    duties: BTreeMap<String, Arc<VolumeDuties>>,
    /// The attempts of which something may run.
    present: BTreeSet<AttemptId>,
    /// By the volume's ID.
    notes: BTreeMap<String, BTreeMap<AttemptId, mounts::Note>>,
    plugins: BTreeMap<RunId, Arc<csi::Plugin>>,
}

struct Failure {
    message: String,
    is_transient: bool,
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Failure { message, is_transient: false }
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        error.to_string().into()
    }
}

impl Storage {
    /// It unmounts what was mounted for any attempt but those that are `present`.
    pub(crate) fn open(
        agent_dir: &Path,
        present: BTreeSet<AttemptId>,
    ) -> (Arc<Self>, AbortOnDropHandle<()>) {
        let dir = agent_dir.join(FOLDER);
        let view = View { present, notes: mounts::read_notes(&dir), ..View::default() };
        let storage = Arc::new(Storage {
            dir,
            view: watch::Sender::new(view),
            turns: Mutex::default(),
            plugin_runs: Mutex::default(),
            plugins_changed: Notify::new(),
            disk_reads: Mutex::default(),
        });
        (storage.clone(), AbortOnDropHandle::new(tokio::spawn(upkeep::run(storage))))
    }

    pub(super) fn attempt_began(&self, id: AttemptId) {
        self.view.send_if_modified(|view| {
            view.present.insert(id);
            false
        });
    }

    pub(crate) fn attempt_ended(&self, id: AttemptId) {
        self.view.send_if_modified(|view| {
            view.present.remove(&id) && !(view.notes.is_empty() && view.duties.is_empty())
        });
    }

    pub(crate) fn is_present(&self, id: AttemptId) -> bool {
        self.view.borrow().present.contains(&id)
    }

    pub(super) fn session_opened(&self, to_server: &mpsc::Sender<FromAgent>) {
        self.view.send_modify(|view| view.to_server = Some(to_server.clone()));
    }

    pub(super) fn session_closed(&self) {
        self.view.send_modify(|view| (view.to_server, view.duties) = Default::default());
        lock(&self.disk_reads).clear();
    }

    pub(crate) fn duties_changed(&self, duties: VolumeDuties) {
        self.view.send_modify(|view| match duties.is_empty() {
            true => drop(view.duties.remove(&duties.key.id())),
            false => drop(view.duties.insert(duties.key.id(), Arc::new(duties))),
        });
    }

    /// None if there is no session, or it ends first.
    pub(super) async fn read_disk(&self, attempt: AttemptId, offset: u64) -> Option<DiskPiece> {
        let (answer, answered) = oneshot::channel();
        let to_server = self.view.borrow().to_server.clone()?;
        lock(&self.disk_reads).insert((attempt, offset), answer);
        to_server.send(FromAgent::ReadDisk { attempt, offset }).await.ok()?;
        answered.await.ok()
    }

    pub(crate) fn disk_read(&self, attempt: AttemptId, offset: u64, piece: DiskPiece) {
        let asker = lock(&self.disk_reads).remove(&(attempt, offset));
        asker.into_iter().zip([piece]).for_each(|(asker, piece)| drop(asker.send(piece)));
    }

    pub(super) async fn turn(&self, subject: &str) -> OwnedMutexGuard<()> {
        let turn = {
            let mut turns = lock(&self.turns);
            turns.retain(|_, turn| turn.strong_count() > 0);
            let turn = turns.get(subject).and_then(Weak::upgrade).unwrap_or_default();
            turns.insert(subject.into(), Arc::downgrade(&turn));
            turn
        };
        turn.lock_owned().await
    }
}

/// Makes it, and what is missing above it, for the agent's user alone.
fn make_private(folder: &Path) -> std::io::Result<()> {
    use std::os::unix::fs::DirBuilderExt;
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)
}
