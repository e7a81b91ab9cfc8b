//! The tables' file: opening it, knowing whether to trust it, and leaving the disk to the log.
//!
//! SQLite survives a crash, but does not notice a changed byte. So a file that is closed in order
//! gets a hash beside it. One without that has its structure checked.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::DirBuilderExt,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use orch_core::{Refusal, RefusalKind, format_bytes};
use rusqlite::{Connection, OpenFlags};

use super::{Failure, budget, schema};
use crate::runtime::refusals::stopping;

/// In the data folder.
pub(super) const FOLDER: &str = "tables";
const DATABASE: &str = "tables.sqlite";
const HASH: &str = "hash";
/// Well above what the log needs for its reserve.
const MIN_FREE_BYTES: u64 = 64 << 20;
/// A server that stops takes no longer over the hash, and else leaves none.
const HASH_PATIENCE: Duration = Duration::from_secs(2);

const SETTINGS: &str = "
    PRAGMA auto_vacuum = FULL;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    PRAGMA wal_autocheckpoint = 4000;
    PRAGMA journal_size_limit = 0;
    PRAGMA temp_store = MEMORY;";

fn connect(folder: &Path, flags: OpenFlags) -> Result<Connection, Failure> {
    budget::install();
    let flags = flags | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let db = Connection::open_with_flags(folder.join(DATABASE), flags)?;
    db.set_prepared_statement_cache_capacity(32);
    Ok(db)
}

pub(super) fn open_to_read(folder: &Path) -> Result<Connection, Failure> {
    connect(folder, OpenFlags::SQLITE_OPEN_READ_ONLY)
}

/// In place of whatever is there.
pub(super) fn create(folder: &Path) -> Result<Connection, Failure> {
    remove(folder)?;
    fs::DirBuilder::new().mode(0o700).create(folder)?;
    let db = connect(folder, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE)?;
    db.execute_batch(SETTINGS)?;
    db.execute_batch(&schema::definitions())?;
    Ok(db)
}

/// None if there is no file.
pub(super) fn open(
    folder: &Path,
    is_stopping: &Arc<AtomicBool>,
) -> Result<Option<Connection>, Failure> {
    if !folder.join(DATABASE).is_file() {
        return Ok(None);
    }
    let is_stopping = {
        let flag = is_stopping.clone();
        move || flag.load(Ordering::Relaxed)
    };
    let expected = fs::read(folder.join(HASH)).ok();
    if let Some(expected) = &expected {
        if hash(folder, &is_stopping)?.ok_or_else(stopping)?.as_bytes() != expected {
            return Err(Failure::Damaged("the file has changed since it was closed".into()));
        }
        fs::remove_file(folder.join(HASH))?;
    }
    let mut db = connect(folder, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    db.execute_batch(SETTINGS)?;
    if expected.is_none() {
        db.progress_handler(10_000, Some(is_stopping))?;
        let found: String = db.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        db.progress_handler(0, None::<fn() -> bool>)?;
        if found != "ok" {
            return Err(Failure::Damaged(found));
        }
    }
    Ok(Some(db))
}

pub(super) fn close(folder: &Path, db: Connection) -> Result<(), Failure> {
    db.busy_timeout(Duration::ZERO)?;
    let is_in_use: bool = db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
    drop(db);
    let began = Instant::now();
    if let Some(hash) = hash(folder, &|| is_in_use || began.elapsed() > HASH_PATIENCE)? {
        fs::write(folder.join(HASH), hash)?;
    }
    Ok(())
}

/// None if it gave up.
fn hash(folder: &Path, gives_up: &dyn Fn() -> bool) -> io::Result<Option<String>> {
    let (file, mut hasher) = (File::open(folder.join(DATABASE))?, blake3::Hasher::new());
    while !gives_up() {
        let before = hasher.count();
        if hasher.update_reader((&file).take(16 << 20))?.count() == before {
            return Ok(Some(hasher.finalize().to_string()));
        }
    }
    Ok(None)
}

pub(super) fn remove(folder: &Path) -> io::Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotADirectory => fs::remove_file(folder),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        done => done,
    }
}

/// The tables leave free a tenth of their own size, since removing rows takes room too.
pub(super) fn check_room(folder: &Path) -> Result<(), Refusal> {
    let size = folder.join(DATABASE).metadata().map_or(0, |file| file.len());
    let (needed, data_dir) = (MIN_FREE_BYTES.max(size / 10), folder.parent().unwrap_or(folder));
    let disk = rustix::fs::statvfs(data_dir).ok().filter(|disk| disk.f_blocks > 0);
    match disk.map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize)) {
        Some(free) if free < needed => Err(Refusal::new(
            RefusalKind::Storage,
            format!(
                "the server's disk has too little room for the tables, which leave {} of it to \
                 the log; free some, or keep less history",
                format_bytes(needed)
            ),
        )),
        _ => Ok(()),
    }
}
