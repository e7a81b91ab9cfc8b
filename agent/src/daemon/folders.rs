//! The folders of attempts that are over. They are kept a while for their output.

use std::{
    collections::{BTreeSet, HashSet},
    io,
    time::{Duration, SystemTime},
};

use orch_core::AttemptId;

use crate::process::Processes;

const MAX_KEPT: usize = 10_000;
const MAX_AGE: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Default)]
pub(super) struct Folders {
    by_age: BTreeSet<(SystemTime, AttemptId)>,
    kept: HashSet<AttemptId>,
}

impl Folders {
    /// Those on disk that no claim accounts for.
    pub(super) fn find(processes: &Processes, claimed: &HashSet<AttemptId>) -> io::Result<Folders> {
        let mut folders = Folders::default();
        for id in processes.attempts_on_disk()?.into_iter().filter(|id| !claimed.contains(id)) {
            let modified = processes.task_dir(id, 0).metadata().and_then(|dir| dir.modified());
            folders.keep(id, modified.unwrap_or_else(|_| SystemTime::now()));
        }
        Ok(folders)
    }

    pub(super) fn keep(&mut self, id: AttemptId, since: SystemTime) {
        if self.kept.insert(id) {
            self.by_age.insert((since, id));
        }
    }

    pub(super) fn contains(&self, id: AttemptId) -> bool {
        self.kept.contains(&id)
    }

    /// Forgets those past a limit, for the caller to remove.
    pub(super) fn take_expired(&mut self, now: SystemTime) -> Vec<AttemptId> {
        let mut expired = Vec::new();
        while let Some(&(since, id)) = self.by_age.first()
            && (self.kept.len() > MAX_KEPT || since + MAX_AGE < now)
        {
            self.by_age.pop_first();
            self.kept.remove(&id);
            expired.push(id);
        }
        expired
    }
}

#[cfg(test)]
mod tests {
    use orch_core::Generation;

    use super::*;

    #[test]
    fn the_oldest_folders_go_past_either_limit() {
        let id = |seq| AttemptId { seq, generation: Generation(1) };
        let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        let mut folders = Folders::default();
        (0..=MAX_KEPT as u64).for_each(|seq| folders.keep(id(seq), at(seq)));
        assert_eq!(folders.take_expired(at(0)), [id(0)]);
        assert_eq!(folders.take_expired(at(3) + MAX_AGE), [id(1), id(2)]);
        assert!(!folders.contains(id(2)) && folders.contains(id(3)));
    }
}
