//! Where the files of each instance with a sticky disk are.

use imbl::OrdMap;

use super::has_run;
use crate::{
    Fact, JobKey, Name, State, protocol::storage::DiskHolder, spec::StickyDisk, state::Attempt,
};

/// By group and index.
pub(crate) type Disks = OrdMap<(Name, u32), DiskHolder>;

impl State {
    pub fn disk_of(&self, job: &JobKey, group: &Name, index: u32) -> Option<&DiskHolder> {
        self.volumes.disks.get(job)?.get(&(group.clone(), index))
    }

    pub fn sticky_disk_of(&self, attempt: &Attempt) -> StickyDisk {
        self.group_of_attempt(attempt).map_or(StickyDisk::No, |group| group.sticky_disk)
    }

    /// An attempt holds the disk once a task of it has run, for by then it has all the files.
    pub(crate) fn track_disks(&mut self, fact: &Fact) {
        match fact {
            Fact::JobStateUpdated(it) => {
                let attempt = self.attempt(it.attempt).filter(|it| !it.superseded).cloned();
                attempt.into_iter().for_each(|attempt| self.track_disk(&attempt));
            }
            Fact::JobPurged(_) | Fact::JobRetired(_) => {
                fact.job().into_iter().for_each(|job| drop(self.volumes.disks.remove(job)));
            }
            _ => {}
        }
    }

    fn track_disk(&mut self, attempt: &Attempt) {
        let Some(group) = self.group_of_attempt(attempt) else { return };
        let holder = self.disk_of(&attempt.job, &attempt.group, attempt.index);
        let is_sticky = group.sticky_disk != StickyDisk::No;
        let failed_to_start = attempt.status.reason == Some(crate::EndReason::StartFailed);
        let has_started = |task: usize| match attempt.status.tasks.get(task) {
            Some(it) if it.exit_code.is_some() => it.started_at.is_some() && !failed_to_start,
            _ => has_run(attempt, task) && !failed_to_start,
        };
        if holder.map_or(!is_sticky, |it| it.attempt == attempt.id)
            || !(0..group.tasks.len()).any(has_started)
        {
            return;
        }
        let (host, tasks) = (attempt.host.clone(), group.tasks.keys().cloned().collect());
        let disks = self.volumes.disks.entry(attempt.job.clone()).or_default();
        let instance = (attempt.group.clone(), attempt.index);
        match is_sticky {
            true => disks.insert(instance, DiskHolder { attempt: attempt.id, host, tasks }),
            false => disks.remove(&instance),
        };
    }
}
