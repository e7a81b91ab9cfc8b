//! The signal that comes ahead of a time limit or an eviction, so that work can save a checkpoint.

use orch_core::{
    Timestamp,
    spec::{Signal, TaskRole},
};

use super::Attempt;
use crate::run::RunId;

impl Attempt {
    /// The stop that is to be announced, and when.
    fn next_warning(&self) -> Option<(Timestamp, Timestamp)> {
        let (progress, warning) = (&self.claim.progress, self.claim.group().warning?);
        let eviction = progress.stop_at.filter(|_| progress.is_warned_of_eviction);
        let stop = eviction.into_iter().chain(self.work_deadline()).min()?;
        (progress.warned_of != Some(stop) && !self.is_ending())
            .then(|| (stop, Timestamp(stop.0.saturating_sub(warning.before_ms.0))))
    }

    /// Notes a warning that has come due. Gives the time of one that has not.
    pub(super) fn warn(&mut self, now: Timestamp) -> Option<Timestamp> {
        let (stop, at) = self.next_warning()?;
        let mains: Vec<_> =
            self.those(TaskRole::is_main).filter(|it| self.is_running(*it)).collect();
        if at <= now && !mains.is_empty() {
            self.change().warned_of = Some(stop);
            mains.into_iter().for_each(|main| self.runs[main].is_owed_a_warning = true);
        }
        Some(at)
    }

    pub(crate) fn take_warnings(&mut self) -> Vec<(RunId, Signal)> {
        let Some(warning) = self.claim.group().warning else { return Vec::new() };
        let owed = self.tasks().filter(|(.., run)| run.is_owed_a_warning);
        let owed = owed.map(|(id, ..)| (id, warning.signal)).collect();
        self.runs.iter_mut().for_each(|run| run.is_owed_a_warning = false);
        owed
    }

    /// A task that exits once it is warned of its eviction has made way, and has not finished.
    pub(super) fn has_made_way(&self, position: usize) -> bool {
        let progress = &self.claim.progress;
        progress.is_warned_of_eviction
            && progress.warned_of.is_some()
            && self.role(position).is_main()
    }
}
