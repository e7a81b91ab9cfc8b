//! The file that gives a task another time limit than its run was launched with. It has the form of
//! the lease.

use std::{io, path::PathBuf, time::Duration};

use orch_core::AttemptId;

use super::{Processes, folders::Folders, lease, task::Orders};
use crate::lock;

fn path(folders: &Folders, attempt: AttemptId, task: u32) -> PathBuf {
    folders.attempt(attempt).join(format!("{task}.deadline"))
}

/// As a time since boot. None if the limit has not changed.
pub(super) fn of(orders: &Orders) -> Option<Duration> {
    let (folders, id) = (Folders::new(orders.root.clone().into()), orders.launch.id);
    lease::end(&path(&folders, id.attempt, id.task), &orders.boot)
}

impl Processes {
    /// Holds these tasks' runs to a time since boot, in place of their time limit.
    pub fn set_deadline(&self, attempt: AttemptId, tasks: &[u32], end: Duration) -> io::Result<()> {
        for task in tasks {
            lease::set_end(&path(&self.0.folders, attempt, *task), &self.0.boot, end)?;
        }
        let watched = lock(&self.0.watched);
        let own = watched.iter().filter(|(id, _)| id.attempt == attempt);
        own.for_each(|(_, wishes)| wishes.reread_lease_now());
        Ok(())
    }
}
