//! The list of the folders that are kept for their output, so that a start need not look into each.
//! It is not synced. A folder that it lacks counts as one that has just ended.
//!
//! Its times are the host's time up, summed over its boots. No setting of the clock moves that, so
//! none can make a folder look older than it is.

use std::{
    collections::{HashSet, VecDeque},
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use orch_core::{AttemptId, Hash, Millis, Name, Timestamp};
use serde::{Deserialize, Serialize};

use super::{frames, private_file, push};

/// A reboot makes folders at most this much younger.
const NOTE_TIME_EVERY: Millis = Millis::seconds(600);
/// The file is written anew once it has this many records, and two for each folder.
const COMPACT_PAST_RECORDS: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Kept {
    pub id: AttemptId,
    /// None for a folder of which the agent has no record.
    pub namespace: Option<Name>,
    /// Its output was kept beyond the default limits.
    pub is_uncounted: bool,
    pub since: Timestamp,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Record {
    /// A boot, what is added to the time since that boot, and the time now.
    Time(Hash, i64, Timestamp),
    Kept(Kept),
}

pub(crate) struct KeptList {
    path: PathBuf,
    boot: Hash,
    /// Added to the time since boot.
    offset: i64,
    noted_at: Option<Timestamp>,
    records: usize,
    /// What the disk has not taken yet.
    unwritten: Vec<u8>,
}

impl KeptList {
    /// Also gives those that are among `present`, oldest first, and takes them out of it.
    pub(crate) fn open(
        dir: &Path,
        boot: Hash,
        since_boot: Timestamp,
        present: &mut HashSet<AttemptId>,
    ) -> (KeptList, VecDeque<Kept>) {
        let path = dir.join("kept");
        let bytes = fs::read(&path).unwrap_or_default();
        let (mut latest, mut offset, mut kept) = (Timestamp(0), None, VecDeque::new());
        let payloads = frames::read(&bytes).0;
        for record in payloads.iter().copied().flat_map(rmp_serde::from_slice) {
            match record {
                Record::Time(of_boot, of_then, now) => {
                    offset = (of_boot == boot).then_some(of_then);
                    latest = latest.max(now);
                }
                Record::Kept(folder) => {
                    latest = latest.max(folder.since);
                    kept.extend(present.remove(&folder.id).then_some(folder));
                }
            }
        }
        // After a reboot, or damage, the time goes on from the last that is known.
        let offset = offset.unwrap_or(latest.0 as i64 - since_boot.0 as i64);
        let (records, unwritten) = (payloads.len(), Vec::new());
        (KeptList { path, boot, offset, noted_at: None, records, unwritten }, kept)
    }

    pub(crate) fn time(&self, since_boot: Timestamp) -> Timestamp {
        Timestamp(since_boot.0.saturating_add_signed(self.offset))
    }

    /// The last `new` of `all` are not in the file yet.
    pub(crate) fn save(&mut self, all: &VecDeque<Kept>, new: usize, now: Timestamp) {
        let is_due = self.noted_at.is_none_or(|noted_at| now.since(noted_at) >= NOTE_TIME_EVERY);
        if new > 0 || (is_due && !all.is_empty()) {
            self.unwritten.extend(self.encode(all.range(all.len() - new..), now));
            (self.noted_at, self.records) = (Some(now), self.records + new + 1);
        }
        if !self.unwritten.is_empty()
            && let Err(error) = self.write(all, now)
        {
            tracing::debug!("cannot write {}: {error}", self.path.display());
        }
    }

    fn write(&mut self, all: &VecDeque<Kept>, now: Timestamp) -> io::Result<()> {
        private_file().append(true).open(&self.path)?.write_all(&self.unwritten)?;
        self.unwritten = Vec::new();
        if self.records > COMPACT_PAST_RECORDS.max(2 * all.len()) {
            // After a failure too, so that a full disk is not tried again and again.
            self.records = all.len();
            let fresh = self.path.with_extension("new");
            let mut file = private_file().truncate(true).open(&fresh)?;
            let written = file.write_all(&self.encode(all.iter(), now));
            let written = written.and_then(|()| file.sync_data());
            written.inspect_err(|_| drop(fs::remove_file(&fresh)))?;
            fs::rename(fresh, &self.path)?;
        }
        Ok(())
    }

    fn encode<'a>(&self, folders: impl Iterator<Item = &'a Kept>, now: Timestamp) -> Vec<u8> {
        let (mut bytes, time) = (Vec::new(), Record::Time(self.boot, self.offset, now));
        for record in [time].into_iter().chain(folders.cloned().map(Record::Kept)) {
            push(&mut bytes, &record);
        }
        bytes
    }
}

#[cfg(test)]
mod tests {
    use orch_core::Generation;

    use super::*;

    #[test]
    fn ages_go_on_through_restarts_and_reboots_and_the_file_stays_small() {
        let dir = tempfile::tempdir().unwrap();
        let id = |seq| AttemptId { seq, generation: Generation(1) };
        let open = |boot: &[u8], since_boot| {
            let (boot, mut present) = (Hash::of(boot), [id(2999), id(7777)].into());
            let (list, kept) =
                KeptList::open(dir.path(), boot, Timestamp(since_boot), &mut present);
            assert!(present.contains(&id(7777)));
            let ages = kept.iter().map(|it| list.time(Timestamp(since_boot)).since(it.since).0);
            (ages.collect::<Vec<_>>(), list, kept)
        };
        let (_, mut list, _) = open(b"first", 9000);
        for seq in 0..3000 {
            let since = list.time(Timestamp(10_000));
            let kept = Kept { id: id(seq), namespace: None, is_uncounted: false, since };
            list.save(&[kept].into(), 1, since);
        }
        assert!(fs::metadata(dir.path().join("kept")).unwrap().len() < 128 << 10);

        let (ages, mut list, kept) = open(b"first", 15_000);
        assert_eq!(ages, [5000]);
        list.save(&kept, 0, list.time(Timestamp(16_000)));
        let (ages, mut list, kept) = open(b"second", 99_000);
        assert_eq!(ages, [6000]);
        list.save(&kept, 0, list.time(Timestamp(99_000)));
        assert_eq!(open(b"second", 100_000).0, [7000]);
    }
}
