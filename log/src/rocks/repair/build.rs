//! Writes the proved history as a new log, all of it archived. Sound files are linked, not copied.

use std::{
    collections::BTreeSet,
    fs,
    ops::RangeInclusive,
    path::{Path, PathBuf},
};

use orch_core::Seq;
use orch_record::{Fold, Head, LogError};

use super::{Derive, evidence::Evidence, proof::Proof};
use crate::{
    Piece, RocksLog,
    archive::{Archive, ArchiveWriter},
    io_error,
    rocks::{archives, gaps, snapshot},
    unpoisoned,
};

pub(super) struct Builder<'a> {
    pub(super) log: &'a RocksLog,
    pub(super) evidence: &'a mut Evidence,
    pub(super) proof: &'a Proof,
    pub(super) derive: Derive<'a>,
    /// The old files that the new log has too.
    pub(super) linked: Vec<PathBuf>,
}

impl Builder<'_> {
    pub(super) fn run(mut self) -> Result<(Fold, Vec<PathBuf>), LogError> {
        let Proof { start, end, gaps, .. } = self.proof;
        self.copy_rows(0..=end.next_seq)?;
        let mut fold = self.snapshot_at(start.records)?.unwrap_or_default();
        for cut in self.cuts() {
            match gaps.iter().find(|gap| gap.first.record == fold.head.records) {
                _ if cut <= fold.head.records => continue,
                Some(gap) if cut < gap.next.record => continue,
                Some(gap) => {
                    self.log.record_gap(gap)?;
                    Piece::Gap(*gap).fold_into(&mut fold)?;
                }
                None => self.archive_until(cut, &mut fold)?,
            }
            if let Some(gap) = gaps.iter().find(|gap| gap.resumes.record == cut) {
                fold = self.snapshot_at(cut)?.expect("a gap ends at a snapshot");
                // No event is left to make these again, and earlier ones may have replaced them.
                self.copy_rows(gap.first.seq + 1..=gap.resumes.seq)?;
            } else if fold.has_state() && !self.link_snapshot(cut)? {
                self.log.keep_snapshot(&fold)?;
            }
        }
        self.keep_the_rest()?;
        self.log.raise_to(end)?;
        Ok((fold, self.linked))
    }

    /// Where the new archives end: where the old ones did, and around each gap.
    fn cuts(&self) -> BTreeSet<u64> {
        let Proof { end, gaps, .. } = self.proof;
        let parts = self.evidence.listed.iter().filter(|it| it.first < it.end);
        let around = gaps.iter().flat_map(|it| [it.first, it.next, it.resumes]).map(|it| it.record);
        let cuts = parts.flat_map(|it| [it.first, it.end]).chain(around);
        cuts.filter(|cut| *cut < end.records).chain([end.records]).collect()
    }

    fn archive_until(&mut self, end: u64, fold: &mut Fold) -> Result<(), LogError> {
        let (start, folder) = (fold.head, self.log.archive_folder());
        let name = archives::stem(start.records, end) + archives::ENDING;
        let old = self.evidence.folder.join(snapshot::ARCHIVE_FOLDER).join(&name);
        let path = folder.join(name);
        let failed = |error| io_error(&path, error);
        let is_sound = Archive::open(&old).is_ok_and(|archive| {
            (archive.start().hash, archive.end().records) == (start.hash, end)
                && archive.verify().is_ok()
        });
        let mut writer = None;
        if is_sound {
            self.link(&old, &path)?;
        } else {
            fs::create_dir_all(&folder).map_err(failed)?;
            writer = Some(ArchiveWriter::create(&path, start).map_err(failed)?);
        }
        while fold.head.records < end {
            let changed = || LogError::damaged(fold.head.next_seq, "it changed during the repair");
            let record = self.evidence.after(&fold.head)?.ok_or_else(changed)?;
            writer.iter_mut().try_for_each(|writer| writer.add(&record)).map_err(failed)?;
            if fold.has_state() {
                // Derived rows are stamped with the head.
                *unpoisoned(self.log.0.head.lock()) = record.head();
                let before = fold.state.clone();
                (self.derive)(self.log, &before, &fold.push(&record)?.events)?;
            } else {
                Piece::Record(record).fold_into(fold)?;
            }
        }
        let Some(writer) = writer else { return Ok(()) };
        writer.finish().map_err(failed)?;
        Archive::open(&path)?.verify()
    }

    fn proved_snapshot(&self, records: u64) -> Option<&(Head, PathBuf)> {
        self.proof.snapshots.iter().find(|(head, _)| head.records == records)
    }

    fn snapshot_at(&mut self, records: u64) -> Result<Option<Fold>, LogError> {
        let Some((_, path)) = self.proved_snapshot(records) else { return Ok(None) };
        // It matches its checksum, so this is no damage.
        let fold = snapshot::read(path).map_err(|why| io_error(path, why))?;
        self.link_snapshot(records).map(|_| Some(fold))
    }

    /// False if there is none.
    fn link_snapshot(&mut self, records: u64) -> Result<bool, LogError> {
        let Some((_, path)) = self.proved_snapshot(records).cloned() else { return Ok(false) };
        self.link(&path, &self.log.snapshot_path(records)).map(|()| true)
    }

    /// Earlier lost ends, and the snapshots of archives that are in other storage.
    fn keep_the_rest(&mut self) -> Result<(), LogError> {
        let Proof { start, end, .. } = self.proof;
        let lost_ends = self.evidence.listed.iter().filter(|it| it.first == it.end);
        for gap in lost_ends.filter_map(|it| gaps::read(&it.path).ok()) {
            if gap.first.record <= end.records {
                self.log.record_gap(&gap)?;
            }
        }
        for (head, path) in self.evidence.snapshots.clone() {
            let kept = self.log.snapshot_path(head.records);
            if (1..start.records).contains(&head.records) && !kept.exists() {
                self.link(&path, &kept)?;
            }
        }
        Ok(())
    }

    fn link(&mut self, old: &Path, new: &Path) -> Result<(), LogError> {
        self.linked.push(old.into());
        let link =
            || fs::create_dir_all(self.log.archive_folder()).and_then(|()| super::link(old, new));
        link().map_err(|error| io_error(new, error))
    }

    fn copy_rows(&self, stamps: RangeInclusive<Seq>) -> Result<(), LogError> {
        self.evidence.derived_rows(|stamp, key, value| match stamps.contains(&stamp) {
            true => self.log.write_aside(false, |batch| batch.put(key, value)),
            false => Ok(()),
        })
    }
}
