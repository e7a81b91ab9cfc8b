//! Reads all of a log's files, as they are on disk, in search of damage.

use std::path::Path;

use orch_core::Gap;
use orch_record::{Head, LogError};

use super::{RocksLog, archives::Listed, database::DERIVED, gaps, snapshot};
use crate::io_error;

const PAGE_BYTES: usize = 256 << 10;
/// A repair mends all, so there is no use in naming more.
const MAX_FINDINGS: usize = 8;

struct Check<'a> {
    log: RocksLog,
    pace: &'a mut dyn FnMut(usize) -> bool,
    found: Vec<LogError>,
}

impl RocksLog {
    /// It changes nothing, and works beside a running server. `pace` is told the size of each read,
    /// may wait, and ends the search by saying false.
    pub fn find_damage(
        data_dir: &Path,
        pace: &mut dyn FnMut(usize) -> bool,
    ) -> Result<Vec<LogError>, LogError> {
        let mut pass = || match RocksLog::open_read_only(data_dir) {
            Ok(log) => Check { log, pace, found: Vec::new() }.run(),
            Err(error) if error.is_damage() => Ok(vec![error]),
            Err(error) => Err(error),
        };
        let mut found = pass()?;
        // A running server may have replaced a file between two reads. Damage shows every time.
        if !found.is_empty() && RocksLog::is_in_use(data_dir) {
            let again = pass()?;
            found.retain(|finding| again.iter().any(|other| is_same_damage(finding, other)));
        }
        Ok(found)
    }
}

/// The text may count records, and a running server appends more.
fn is_same_damage(one: &LogError, other: &LogError) -> bool {
    match (one, other) {
        (LogError::Damaged { seq, .. }, LogError::Damaged { seq: other, .. }) => seq == other,
        _ => one == other,
    }
}

impl Check<'_> {
    fn run(mut self) -> Result<Vec<LogError>, LogError> {
        self.step(Self::records)?;
        self.step(Self::derived_rows)?;
        let listed = self.log.listed()?;
        let mut gaps = Vec::new();
        for listed in listed.iter().filter(|it| it.is_gap()) {
            self.step(|_| gaps::read(&listed.path).map(|gap| gaps.push(gap)))?;
        }
        let mut before = None;
        for listed in listed.iter().filter(|it| it.first < it.end) {
            let previous = before.take();
            self.step(|check| {
                let gap =
                    gaps.iter().find(|gap| !gap.is_lost_end() && gap.next.record == listed.end);
                before = check.part(listed, gap, previous)?;
                Ok(())
            })?;
        }
        let floor = self.log.archived();
        self.step(|check| before.map_or(Ok(()), |end| check.joins(&end, &floor)))?;
        self.snapshots(&listed, &gaps)?;
        Ok(self.found)
    }

    /// Notes damage, and passes on any other error.
    fn step(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<(), LogError>,
    ) -> Result<(), LogError> {
        match work(self) {
            Err(error) if !error.is_damage() => return Err(error),
            Err(error) if self.found.len() < MAX_FINDINGS && !self.found.contains(&error) => {
                self.found.push(error)
            }
            _ => {}
        }
        Ok(())
    }

    fn paced(&mut self, bytes: usize) -> Result<(), LogError> {
        if (self.pace)(bytes) { Ok(()) } else { Err(LogError::Interrupted) }
    }

    fn records(&mut self) -> Result<(), LogError> {
        let mut head = self.log.archived();
        while head.records < self.log.last().records {
            for record in self.log.read_blocking(head.records, PAGE_BYTES)? {
                record.follows(&head)?;
                head = record.head();
                self.paced(record.bytes().len())?;
            }
        }
        Ok(())
    }

    /// And the few keys around them.
    fn derived_rows(&mut self) -> Result<(), LogError> {
        self.log.clone().reading(|database| {
            let mut cursor = database.db.raw_iterator();
            cursor.seek([DERIVED - 1]);
            while let Some(value) = cursor.value() {
                self.paced(value.len())?;
                cursor.next();
            }
            cursor.status().map_err(|error| database.failure(error))
        })
    }

    /// Gives the head at its end, if that is known.
    fn part(
        &mut self,
        listed: &Listed,
        gap: Option<&Gap>,
        before: Option<Head>,
    ) -> Result<Option<Head>, LogError> {
        if listed.is_gap() {
            if let Some((before, gap)) = before.zip(gap) {
                self.joins(&before, &Head { hash: before.hash, ..Head::near(gap.first) })?;
            }
            return Ok(gap.map(Head::after));
        }
        let archive = match listed.open() {
            // Retention has removed it meanwhile.
            Err(_) if !listed.path.exists() => return Ok(None),
            archive => archive?,
        };
        for end in archive.block_ends() {
            let block = archive.block_where(|head| head.records >= end.records)?;
            self.paced(block.iter().map(|record| record.bytes().len()).sum())?;
        }
        self.step(|check| before.map_or(Ok(()), |end| check.joins(&end, &archive.start())))?;
        Ok(Some(archive.end()))
    }

    fn joins(&self, end: &Head, start: &Head) -> Result<(), LogError> {
        if end.records < start.records {
            Err(LogError::TakenAway { first: end.next_seq, last: start.next_seq - 1 })
        } else if end.hash != start.hash {
            Err(LogError::damaged(end.next_seq, "the hash chain breaks between two archives"))
        } else {
            Ok(())
        }
    }

    /// Those that are there, and those that the base and retention rely on.
    fn snapshots(&mut self, listed: &[Listed], gaps: &[Gap]) -> Result<(), LogError> {
        let folder = self.log.0.folder.clone();
        let mut all = snapshot::list_all(&folder).map_err(|error| io_error(&folder, error))?;
        let parts = listed.iter().filter(|it| it.first < it.end);
        let needed = parts.flat_map(|it| [it.first, it.end]).chain([self.log.archived().records]);
        let needed = needed.filter(|at| *at > 0 && !gaps.iter().any(|it| it.hides_state_at(*at)));
        let needed: Vec<_> = needed.map(|at| (at, self.log.snapshot_path(at))).collect();
        all.extend(needed.iter().cloned());
        all.sort();
        all.dedup();
        for found in all {
            let (records, path) = &found;
            self.paced(path.metadata().map_or(0, |file| file.len() as usize))?;
            let problem = match snapshot::read_head(path, *records) {
                Err(_) if !path.exists() && !needed.contains(&found) => continue,
                Err(problem) => problem,
                Ok(_) if *records > self.log.last().records => continue,
                Ok(head) if self.log.head_at(*records).is_ok_and(|it| it != head) => {
                    "it does not match the log".into()
                }
                Ok(_) => continue,
            };
            let is_cache = path.starts_with(self.log.snapshot_folder());
            self.step(|_| match is_cache {
                true => Err(LogError::Snapshot { path: path.clone(), problem }),
                false => Err(LogError::archive(path, problem)),
            })?;
        }
        Ok(())
    }
}
