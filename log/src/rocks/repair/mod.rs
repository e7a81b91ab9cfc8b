//! Repair: a new log is built beside a damaged one, from all that can be proved, and the two then
//! change places in one step. Until that step the damaged one is only read.

mod build;
mod evidence;
mod proof;

use std::{
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, lchown},
    path::{Path, PathBuf},
    sync::{Arc, atomic::Ordering},
};

use build::Builder;
use evidence::Evidence;
use orch_core::{Event, Gap, State, Timestamp};
use orch_record::{Fold, LogError, Record, StoredRecord};
use rustix::fs::{AtFlags, CWD, RenameFlags, StatxAttributes, StatxFlags, renameat_with, statx};

use super::{
    RocksLog, labels,
    mark::{self, Mark, MarkFile},
    recovery,
    reserve::Reserve,
};
use crate::{io_error, unpoisoned};

/// Beside `log/`. It never holds the only copy of anything.
const STAGING: &str = "repairing";

/// Writes the derived rows of a record's events, given the state before them.
pub type Derive<'a> = &'a dyn Fn(&RocksLog, &State, &[Event]) -> Result<(), LogError>;

#[derive(Debug)]
pub struct Repaired {
    /// The last state that could be proved.
    pub fold: Fold,
    /// Whether the log had gone further than that, or may have.
    pub has_lost_its_end: bool,
    /// The folder that has the damaged `log/`.
    pub aside: PathBuf,
}

/// Completes a log that has lost its end, before it takes the damaged one's place. It is given the
/// new log, its state, and the records past the break that can be read.
type Finish<'a> = &'a mut dyn FnMut(
    &RocksLog,
    &Fold,
    &mut dyn Iterator<Item = Result<Record, LogError>>,
) -> Result<(), LogError>;

impl RocksLog {
    /// Repairs a log that no server is using. None if it is sound, and so was left as it is.
    /// `finish` is not called for a cluster's copy, whose end is in the stream.
    pub fn repair(
        data_dir: &Path,
        now: Timestamp,
        derive: Derive,
        finish: Finish,
    ) -> Result<Option<(Vec<LogError>, Repaired)>, LogError> {
        let folder = data_dir.join("log");
        if RocksLog::is_in_use(data_dir) {
            return Err(LogError::Locked { path: folder });
        }
        let damage = RocksLog::find_damage(data_dir, &mut |_| true)?;
        if damage.is_empty() {
            return Ok(None);
        }
        let _lock = MarkFile::lock(&folder)?;
        Ok(Some((damage, rebuild(&folder, now, derive, finish)?.0)))
    }

    /// Rebuilds a cluster's copy while it is open, and goes on with the new one. `fold` is the last
    /// state that was shown. Writes wait meanwhile, and reads are refused.
    pub fn mend(&self, fold: &Fold, now: Timestamp, derive: Derive) -> Result<Repaired, LogError> {
        self.rescue_snapshot(fold)?;
        let folder = &self.0.folder;
        let _one_at_a_time = unpoisoned(self.0.saving.lock());
        let read_only = || LogError::ReadOnly { path: folder.clone() };
        let mut writer = unpoisoned(self.0.writer.as_ref().ok_or_else(read_only)?.lock());
        *unpoisoned(self.0.database.write()) = Err(io_error(folder, "it is being mended"));
        let rebuilt =
            rebuild(folder, now, derive, &mut |_, _, _| Ok(())).map(|(repaired, mark)| {
                writer.mark = mark;
                writer.reserve = writer.reserve.take().map(|_| Reserve::new(folder));
                *unpoisoned(self.0.floor.lock()) = repaired.fold.head;
                *unpoisoned(self.0.last_block.lock()) = Arc::default();
                self.0.unarchived_bytes.store(0, Ordering::Relaxed);
                self.0.has_met_damage.store(false, Ordering::Relaxed);
                repaired
            });
        *unpoisoned(self.0.database.write()) = self.inspect();
        rebuilt
    }

    /// A repair or a restore swaps a folder by renaming it, which a mount point does not allow.
    pub fn check_movable(folder: &Path) -> Result<(), LogError> {
        let found = statx(CWD, folder, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty());
        if found.is_ok_and(|it| it.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)) {
            let steps = "it is a mount point, which cannot be swapped in one step, so nothing was \
                changed. Copy its files elsewhere, unmount it, put them in its place and run this \
                again. The result can then be moved back onto that disk";
            return Err(io_error(folder, steps));
        }
        Ok(())
    }

    /// Shows the records from this number on that can still be read, whatever the damage. They need
    /// not continue each other.
    pub fn salvage(
        data_dir: &Path,
        from: u64,
        mut see: impl FnMut(&StoredRecord),
    ) -> Result<(), LogError> {
        let scratch = tempfile::tempdir_in(data_dir).map_err(|e| io_error(data_dir, e))?;
        let mut evidence = Evidence::gather(&data_dir.join("log"), scratch.path())?;
        readable_from(&mut evidence, from).try_for_each(|record| record.map(|it| see(&it)))
    }
}

fn readable_from(
    evidence: &mut Evidence,
    from: u64,
) -> impl Iterator<Item = Result<StoredRecord, LogError>> {
    (from..evidence.end()).filter_map(|number| evidence.find(number, |_| true).transpose())
}

/// The caller holds the lock on `folder`, and is given that of the new one.
fn rebuild(
    folder: &Path,
    now: Timestamp,
    derive: Derive,
    finish: Finish,
) -> Result<(Repaired, MarkFile), LogError> {
    // It may be a link to another disk.
    let folder = &folder.canonicalize().map_err(|error| io_error(folder, error))?;
    RocksLog::check_movable(folder)?;
    // A file that this user may not read is not damaged.
    for path in files_under(folder).map_err(|error| io_error(folder, error))? {
        File::open(&path).map_err(|error| io_error(&path, error))?;
    }
    let staging = folder.with_file_name(STAGING);
    let failed = |error| io_error(&staging, error);
    drop(fs::remove_dir_all(&staging));
    DirBuilder::new().mode(0o700).create(&staging).map_err(failed)?;
    let built = build(folder, &staging, derive, finish);
    let (fold, has_lost_its_end, linked) =
        built.inspect_err(|_| drop(fs::remove_dir_all(&staging)))?;
    let mark = MarkFile::lock(&staging.join("log"))?;
    let aside = folder.with_file_name(format!("damaged-{}", now.0));
    swap_in(&staging, folder, &aside).map_err(failed)?;
    // Otherwise retention would free nothing by removing them.
    for path in linked.iter().filter_map(|path| path.strip_prefix(folder).ok()) {
        let _ = fs::remove_file(aside.join("log").join(path));
    }
    Ok((Repaired { fold, has_lost_its_end, aside }, mark))
}

fn build(
    folder: &Path,
    staging: &Path,
    derive: Derive,
    finish: Finish,
) -> Result<(Fold, bool, Vec<PathBuf>), LogError> {
    let scratch = staging.join("tables");
    let mut evidence = Evidence::gather(folder, &scratch)?;
    let proof = proof::prove(&mut evidence)?;
    let log = RocksLog::open(staging)?;
    let builder =
        Builder { log: &log, evidence: &mut evidence, proof: &proof, derive, linked: vec![] };
    let (fold, linked) = builder.run()?;
    copy_labels(folder, &log.0.folder).map_err(|error| io_error(staging, error))?;
    if log.is_copy() || evidence.is_copy() {
        log.mark_as_copy()?;
    }

    let (records, mark) = (fold.head.records, Mark::read(folder));
    let furthest = recovery::furthest_file(folder).map_or(0, |(end, _)| end);
    let has_lost_its_end = mark.records.max(furthest).max(evidence.end()) > records
        // Without the mark, nothing tells how far a database went that does not open.
        || mark.records == 0 && recovery::inspect(folder).is_err();
    if has_lost_its_end && !log.is_copy() {
        let (at, parent) = (fold.head.boundary(), fold.head.hash);
        log.record_gap(&Gap { first: at, next: at, resumes: at, parent })?;
        let mut beyond = readable_from(&mut evidence, records).map(|record| record?.decode());
        finish(&log, &fold, &mut beyond)?;
    } else if labels::says_restored_to(folder, records) || evidence.was_restored_to(records) {
        log.mark_as_restored()?;
    }
    drop((log, evidence));
    fs::remove_dir_all(&scratch).map_err(|error| io_error(&scratch, error))?;
    match RocksLog::find_damage(staging, &mut |_| true)?.pop() {
        Some(damage) => Err(io_error(staging, format!("the new log is not sound ({damage})"))),
        None => Ok((fold, has_lost_its_end, linked)),
    }
}

/// The files at the top of `log/` that are neither RocksDB's nor made anew.
fn copy_labels(old: &Path, new: &Path) -> io::Result<()> {
    const OTHERS: [&str; 8] =
        ["CURRENT", "IDENTITY", "LOCK", "LOG", "MANIFEST", "OPTIONS", "RESERVE", mark::FILE_NAME];
    for file in fs::read_dir(old)? {
        let file = file?;
        let name = file.file_name().to_string_lossy().into_owned();
        let is_label = !name.starts_with(|first: char| first.is_ascii_digit())
            && !OTHERS.iter().any(|other| name.starts_with(other))
            && name != labels::RESTORED;
        if is_label && file.file_type()?.is_file() {
            link(&file.path(), &new.join(file.file_name()))?;
        }
    }
    Ok(())
}

fn link(old: &Path, new: &Path) -> io::Result<()> {
    fs::hard_link(old, new)
        .or_else(|_| fs::copy(old, new).and_then(|_| File::open(new)?.sync_all()))
}

fn swap_in(staging: &Path, folder: &Path, aside: &Path) -> io::Result<()> {
    // Root may be repairing the folder of a server that runs as another user.
    let owner = folder.metadata()?;
    for path in files_under(staging)?.into_iter().chain([staging.into()]) {
        if path.symlink_metadata()?.uid() != owner.uid() {
            lchown(&path, Some(owner.uid()), Some(owner.gid()))?;
        }
        if path.is_dir() {
            File::open(path)?.sync_all()?;
        }
    }
    let sync = || File::open(aside.with_file_name(""))?.sync_all();
    // First, so that the damaged log is never in a folder that the next repair would clear.
    fs::rename(staging, aside)?;
    sync()?;
    let other = aside.join("log");
    match renameat_with(CWD, &other, CWD, folder, RenameFlags::EXCHANGE) {
        // The file system cannot do it in one step.
        Err(rustix::io::Errno::INVAL | rustix::io::Errno::NOSYS) => {
            let repaired = aside.join("repaired");
            fs::rename(&other, &repaired)?;
            fs::rename(folder, &other)?;
            fs::rename(&repaired, folder)?;
        }
        exchanged => exchanged?,
    }
    File::open(aside)?.sync_all().and_then(|()| sync())
}

/// Folders too.
fn files_under(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for file in fs::read_dir(folder)? {
        let file = file?;
        if file.file_type()?.is_dir() {
            found.extend(files_under(&file.path())?);
        }
        found.push(file.path());
    }
    Ok(found)
}
