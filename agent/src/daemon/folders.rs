//! The folders of attempts that are over. They are kept a while for their output.

use std::{
    collections::{BTreeSet, HashSet},
    io,
    time::{Duration, SystemTime},
};

use orch_core::AttemptId;

use crate::process::Processes;

const MAX_KEPT: usize = 10_000;
/// On a full disk, folders this old go early. Whoever waits for their output has had it by then.
const MIN_AGE: Duration = Duration::from_secs(60);
const MAX_REMOVED_EARLY_AT_ONCE: usize = 64;

pub(super) struct Folders {
    by_age: BTreeSet<(SystemTime, AttemptId)>,
    kept: HashSet<AttemptId>,
    max_age: Duration,
    opened: SystemTime,
}

impl Folders {
    fn new(max_age: Duration, opened: SystemTime) -> Folders {
        Folders { by_age: BTreeSet::new(), kept: HashSet::new(), max_age, opened }
    }

    /// Those on disk that no claim accounts for.
    pub(super) fn find(
        processes: &Processes,
        claimed: &HashSet<AttemptId>,
        max_age: Duration,
    ) -> io::Result<Folders> {
        let mut folders = Folders::new(max_age, SystemTime::now());
        for id in processes.attempts_on_disk()?.into_iter().filter(|id| !claimed.contains(id)) {
            // The last thing that a run writes is its end.
            let files = processes.task_dir(id, 0).parent().and_then(|it| it.read_dir().ok());
            let times = files.into_iter().flatten().flat_map(|file| file?.metadata()?.modified());
            folders.keep(id, times.max().unwrap_or(folders.opened));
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
    pub(super) fn take_expired(&mut self, now: SystemTime, needs_room: bool) -> Vec<AttemptId> {
        let age = |since| now.duration_since(since).unwrap_or_default();
        // After the loss of a journal, a folder is all that tells a new agent what has run.
        let early =
            if needs_room && age(self.opened) >= MIN_AGE { MAX_REMOVED_EARLY_AT_ONCE } else { 0 };
        let mut expired = Vec::new();
        while let Some(&(since, id)) = self.by_age.first()
            && (self.kept.len() > MAX_KEPT
                || age(since) > self.max_age
                || (expired.len() < early && age(since) >= MIN_AGE))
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

    const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);

    fn id(seq: u64) -> AttemptId {
        AttemptId { seq, generation: Generation(1) }
    }

    fn at(seconds: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
    }

    #[test]
    fn the_oldest_folders_go_past_either_limit() {
        let mut folders = Folders::new(WEEK, at(0));
        (0..=MAX_KEPT as u64).for_each(|seq| folders.keep(id(seq), at(seq)));
        assert_eq!(folders.take_expired(at(0), false), [id(0)]);
        assert_eq!(folders.take_expired(at(3) + WEEK, false), [id(1), id(2)]);
        assert!(!folders.contains(id(2)) && folders.contains(id(3)));
    }

    #[test]
    fn a_full_disk_takes_old_folders_once_the_agent_has_settled() {
        let mut folders = Folders::new(WEEK, at(100));
        [0, 150].into_iter().for_each(|seq| folders.keep(id(seq), at(seq)));
        assert_eq!(folders.take_expired(at(159), true), []);
        assert_eq!(folders.take_expired(at(160), false), []);
        assert_eq!(folders.take_expired(at(160), true), [id(0)]);
    }
}
