//! The folders of attempts that are over. They are kept a while for their output.

mod retention;
mod room;

use std::{
    collections::HashSet,
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use orch_core::{
    AttemptId, Hash, Timestamp,
    protocol::{feed::Placement, restore_sync::Recollection},
    spec::JobSpec,
};
use orch_reconciler::{Reconciler, run::output_limits};
pub(super) use retention::Retention;
use retention::Round;
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    host::{disk::Disk, fingerprint},
    journal::{Kept, KeptList},
    lock,
    supervisor::Processes,
};

pub(super) struct Folders {
    /// Their attempts are known to be over.
    ended: HashSet<AttemptId>,
    /// Found without a claim or a record. The claims may be damaged, so they may be in use.
    strays: HashSet<AttemptId>,
    /// Those that the next round takes up.
    new: Vec<Kept>,
    pub retention: Arc<Mutex<Retention>>,
    root: PathBuf,
    round: JoinSet<Vec<AttemptId>>,
    _ends_round: DropGuard,
}

impl Folders {
    /// Those on disk that no claim accounts for. `dir` is the agent's folder.
    pub(super) fn find(
        (dir, boot): (&Path, Hash),
        processes: &Processes,
        claimed: &HashSet<AttemptId>,
        max_age: Duration,
    ) -> io::Result<Folders> {
        let on_disk = processes.attempts_on_disk()?.into_iter();
        let mut strays = on_disk.filter(|id| !claimed.contains(id)).collect();
        let (list, kept) = KeptList::open(dir, boot, fingerprint::now(), &mut strays);
        strays.shrink_to_fit();
        let (ended, closing) = (kept.iter().map(|it| it.id).collect(), CancellationToken::new());
        let retention =
            Retention::new(dir, processes.clone(), (list, kept), max_age, closing.clone());
        Ok(Folders {
            ended,
            strays,
            new: Vec::new(),
            retention: Arc::new(Mutex::new(retention)),
            root: processes.root().into(),
            round: JoinSet::new(),
            _ends_round: closing.drop_guard(),
        })
    }

    /// The log has the end of these.
    pub(super) fn keep(&mut self, released: &[Recollection]) {
        for folder in released.iter().flat_map(folders_of) {
            self.strays.remove(&folder.id);
            self.new.extend(self.ended.insert(folder.id).then_some(folder));
        }
    }

    pub(super) fn contains(&self, id: AttemptId) -> bool {
        self.ended.contains(&id) || self.strays.contains(&id)
    }

    /// None if the attempt is over, and nothing of it is left.
    pub(super) fn has_ended(&self, id: AttemptId, reconciler: &Reconciler) -> Option<bool> {
        let known = self.ended.contains(&id).then_some(true).or_else(|| reconciler.has_ended(id));
        known.or(self.strays.contains(&id).then_some(true))
    }

    /// Starts a round of removals, unless the last is still at work.
    pub(super) fn tidy(&mut self, reconciler: &Reconciler, being_read: HashSet<AttemptId>) {
        while let Some(Ok(removed)) = self.round.try_join_next() {
            removed.iter().for_each(|id| _ = self.ended.remove(id));
        }
        if !self.round.is_empty() {
            return;
        }
        // Only the log can say that the host is not meant to run them.
        let is_over =
            |id: &AttemptId| reconciler.is_current() && reconciler.has_ended(*id).is_none();
        let strays: Vec<_> = self.strays.extract_if(is_over).collect();
        self.ended.extend(&strays);
        let short_disk = Disk::of(&self.root).filter(Disk::is_short);
        let claimed = short_disk.map(|_| reconciler.recollections()).unwrap_or_default();
        let round = Round {
            new: std::mem::take(&mut self.new),
            strays,
            claimed: claimed.iter().flat_map(folders_of).collect(),
            being_read,
            short_disk,
        };
        let retention = self.retention.clone();
        self.round.spawn_blocking(move || lock(&retention).run(round, fingerprint::now()));
    }
}

/// Without their times.
fn folders_of(Recollection { spec, attempts }: &Recollection) -> impl Iterator<Item = Kept> {
    attempts.iter().map(|(placement, _)| folder_of(spec, placement))
}

pub(super) fn folder_of(spec: &JobSpec, placement: &Placement) -> Kept {
    let mut tasks = spec.groups.get(&placement.group).into_iter().flat_map(|it| it.tasks.values());
    Kept {
        id: placement.attempt,
        namespace: Some(spec.namespace.clone()),
        is_uncounted: tasks.all(|task| {
            output_limits::limits_of(spec.kind, task).max_files == output_limits::UNCOUNTED
        }),
        since: Timestamp::default(),
    }
}
