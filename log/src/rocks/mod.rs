//! The log in RocksDB.
//!
//! After a failed write, RocksDB's memory and its files may disagree about that write. The database
//! is then closed and the head is read from the files again, so no record can turn up later. It
//! stays open for reading until a write finds room to reopen it.

mod archives;
mod check;
mod database;
mod dates;
mod gaps;
mod labels;
mod mark;
mod reading;
mod recovery;
mod repair;
mod reserve;
mod retention;
mod snapshot;
mod wal;

use std::{
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    slice,
    sync::{
        Arc, Mutex, RwLock,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

use database::{Database, batch_of, derived_key};
pub use gaps::Filling;
use mark::MarkFile;
use orch_core::{Seq, model::limits::MAX_RECORD_BYTES};
use orch_record::{Head, Log, LogError, StoredRecord};
pub use repair::{Derive, Repaired};
use reserve::Reserve;
pub use retention::Retention;
use rocksdb::{WriteBatch, WriteOptions};
pub use snapshot::decode_snapshot;

use crate::{io_error, unpoisoned};

/// What reopening needs on disk, beyond room to copy the write-ahead log. With less than the
/// largest record, small ones would get in between failures, and start a term each time.
const REOPEN_BYTES: u64 = (256 << 10) + MAX_RECORD_BYTES as u64;

/// A log on this machine's disk. Clones share it, and the last to be dropped closes it.
#[derive(Clone)]
pub struct RocksLog(Arc<Shared>);

/// Locks are taken in the order `saving`, `writer`, `database`, `head`.
struct Shared {
    folder: PathBuf,
    /// An error while it cannot even be read.
    database: RwLock<Result<Database, LogError>>,
    head: Mutex<Head>,
    /// The database has the records from here on, and archives those before.
    floor: Mutex<Head>,
    /// The archived block that was read last.
    last_block: Mutex<Arc<[StoredRecord]>>,
    /// None for a reader. It comes after `database`, so that it is unlocked once that is closed.
    writer: Option<Mutex<Writer>>,
    saving: Mutex<()>,
    /// The size of the records that are not archived. What was there at the start is an estimate.
    unarchived_bytes: AtomicU64,
    /// RocksDB refuses all writes once a compaction meets a damaged table, so it then does none.
    has_met_damage: AtomicBool,
    set_backs: Mutex<orch_core::state::SetBacks>,
}

struct Writer {
    mark: MarkFile,
    /// Whether copies have been appended since the last sync.
    unsynced: bool,
    reserve: Option<Reserve>,
}

impl RocksLog {
    /// Opens or creates the log in `data_dir/log`. On a full disk it opens, and refuses writes.
    pub fn open(data_dir: &Path) -> Result<Self, LogError> {
        let folder = data_dir.join("log");
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        created.map_err(|error| io_error(&folder, error))?;
        let writer = Writer { mark: MarkFile::lock(&folder)?, unsynced: false, reserve: None };
        if !recovery::exists(&folder)? {
            let database = Database::for_writing(&folder, true);
            let database = database.map_err(|error| io_error(&folder, error))?;
            writer.mark.write(&Head::default());
            let synced = File::open(folder.join("..")).and_then(|parent| parent.sync_all());
            synced.map_err(|error| io_error(data_dir, error))?;
            return Ok(Self::of(folder, (database, Head::default()), Some(writer)));
        }
        let inspected = recovery::inspect(&folder)?;
        let log = Self::of(folder, inspected, Some(writer));
        match log.writing(|_| Ok(())) {
            Err(full @ LogError::Full { .. }) => tracing::warn!("{full}"),
            other => other?,
        }
        Ok(log)
    }

    /// Opens a log for writing, and creates none.
    pub fn open_existing(data_dir: &Path) -> Result<Self, LogError> {
        if !recovery::exists(&data_dir.join("log"))? {
            return Err(LogError::NotFound { path: data_dir.to_owned() });
        }
        Self::open(data_dir)
    }

    /// Opens the log as it is now, beside a running server or without one. Changes no file.
    pub fn open_read_only(data_dir: &Path) -> Result<Self, LogError> {
        let folder = data_dir.join("log");
        if !recovery::exists(&folder)? {
            return Err(LogError::NotFound { path: data_dir.to_owned() });
        }
        // A running server may replace a file while it is being opened. Damage fails every time.
        let inspect = |_| recovery::inspect(&folder);
        let inspected = recovery::inspect(&folder).or_else(inspect).or_else(inspect)?;
        Ok(Self::of(folder, inspected, None))
    }

    /// Whether some process has the log in `data_dir` open for writing.
    pub fn is_in_use(data_dir: &Path) -> bool {
        MarkFile::is_locked(&data_dir.join("log"))
    }

    /// For a failure whose cause has been logged.
    pub fn cannot(&self, what: &str) -> LogError {
        io_error(&self.0.folder, format!("cannot {what} in it"))
    }

    /// From now on sets some disk space aside, whenever there is room.
    pub fn keep_reserve(&self) {
        if let Some(writer) = &self.0.writer {
            unpoisoned(writer.lock()).reserve.insert(Reserve::new(&self.0.folder)).refill();
        }
    }

    /// Gives the disk back what was set aside. False if nothing was.
    pub fn release_reserve(&self) -> bool {
        let release = |writer: &Mutex<Writer>| {
            unpoisoned(writer.lock()).reserve.as_mut().is_some_and(Reserve::release)
        };
        self.0.writer.as_ref().is_some_and(release)
    }

    fn of(folder: PathBuf, (database, head): (Database, Head), writer: Option<Writer>) -> Self {
        RocksLog(Arc::new(Shared {
            folder,
            floor: Mutex::new(database.floor()),
            last_block: Mutex::default(),
            unarchived_bytes: database.record_bytes().into(),
            database: RwLock::new(Ok(database)),
            head: Mutex::new(head),
            writer: writer.map(Mutex::new),
            saving: Mutex::new(()),
            has_met_damage: AtomicBool::new(false),
            set_backs: Mutex::default(),
        }))
    }

    /// The head. It does not wait for an append in flight.
    pub fn last(&self) -> Head {
        *unpoisoned(self.0.head.lock())
    }

    /// [`Log::append`], on this thread.
    pub fn append_blocking(&self, record: &StoredRecord) -> Result<(), LogError> {
        self.writing(|writer| {
            let records = self.new_among(slice::from_ref(record))?;
            if records.is_empty() && !writer.unsynced {
                return Ok(());
            }
            self.write(batch_of(records), true)?;
            self.advance(records);
            writer.unsynced = false;
            writer.mark.write(&self.last());
            Ok(())
        })
    }

    /// Appends records that are durable elsewhere: all or none, and without a sync.
    pub fn append_copies(&self, records: &[StoredRecord]) -> Result<(), LogError> {
        self.writing(|writer| {
            let records = self.new_among(records)?;
            self.write(batch_of(records), false)?;
            self.advance(records);
            writer.unsynced = true;
            Ok(())
        })
    }

    /// Sets or removes a row that is derived from the log. It is not synced, but is durable before
    /// a later snapshot is, so folding on from that snapshot brings back any that were lost.
    /// It lasts as long as the record that is now the last.
    pub fn put_derived(&self, key: &[u8], value: Option<&[u8]>) -> Result<(), LogError> {
        self.write_aside(false, |batch| match value {
            Some(value) => {
                batch.put(derived_key(key), [&self.last().next_seq.to_be_bytes(), value].concat())
            }
            None => batch.delete(derived_key(key)),
        })
    }

    /// Shows the key and value of every derived row.
    pub fn each_derived(&self, mut see: impl FnMut(&[u8], &[u8])) -> Result<(), LogError> {
        self.reading(|database| database.each_derived(&mut see))
    }

    pub fn derived(&self, key: &[u8]) -> Result<Option<Vec<u8>>, LogError> {
        let stamped = self.get(&derived_key(key))?;
        Ok(stamped.and_then(|value| Some(value.get(size_of::<Seq>()..)?.to_vec())))
    }

    /// Leaves out the records that are already there, and checks that the rest continue the chain.
    fn new_among<'a>(&self, records: &'a [StoredRecord]) -> Result<&'a [StoredRecord], LogError> {
        let last = self.last();
        let conflict = |record: &StoredRecord| {
            Err(LogError::Conflict { number: record.number(), records: last.records })
        };
        let known = records.iter().take_while(|record| record.number() < last.records).count();
        let (known, new) = records.split_at(known);
        for record in known {
            if self.head_at(record.number() + 1)? != record.head() {
                return conflict(record);
            }
        }
        let mut head = last;
        for record in new {
            if record.follows(&head).is_err() {
                return conflict(record);
            }
            head = record.head();
        }
        Ok(new)
    }

    fn advance(&self, written: &[StoredRecord]) {
        if let Some(last) = written.last() {
            let bytes = written.iter().map(|record| record.bytes().len() as u64).sum();
            self.0.unarchived_bytes.fetch_add(bytes, Ordering::Relaxed);
            *unpoisoned(self.0.head.lock()) = last.head();
        }
    }

    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, LogError> {
        self.reading(|database| database.db.get(key).map_err(|error| database.failure(error)))
    }

    fn reading<T>(
        &self,
        read: impl FnOnce(&Database) -> Result<T, LogError>,
    ) -> Result<T, LogError> {
        read(unpoisoned(self.0.database.read()).as_ref().map_err(LogError::clone)?)
    }

    /// Runs `work` as the only writer, with the database open for writing.
    fn writing(&self, work: impl Fn(&mut Writer) -> Result<(), LogError>) -> Result<(), LogError> {
        let read_only = || LogError::ReadOnly { path: self.0.folder.clone() };
        let mut writer = unpoisoned(self.0.writer.as_ref().ok_or_else(read_only)?.lock());
        let mut attempt = || {
            if self.reading(|database| Ok(database.writable)) != Ok(true) {
                self.reopen_for_writing()?;
                // Recovery has flushed and synced all that it found.
                writer.mark.write(&self.last());
                writer.unsynced = false;
            }
            writer.reserve.iter_mut().for_each(Reserve::refill);
            work(&mut writer)
        };
        match attempt() {
            Err(error @ LogError::Database { .. }) => {
                if !self.0.has_met_damage.swap(true, Ordering::Relaxed) {
                    tracing::error!("{error}");
                }
                attempt()
            }
            outcome => outcome,
        }
    }

    fn write_aside(&self, sync: bool, fill: impl Fn(&mut WriteBatch)) -> Result<(), LogError> {
        self.writing(|_| {
            let mut batch = WriteBatch::default();
            fill(&mut batch);
            self.write(batch, sync)
        })
    }

    /// Only for use inside [`Self::writing`].
    fn write(&self, batch: WriteBatch, sync: bool) -> Result<(), LogError> {
        let mut options = WriteOptions::default();
        options.set_sync(sync);
        let written = self.reading(|database| {
            database.db.write_opt(batch, &options).map_err(|error| database.failure(error))
        });
        if let Err(error) = &written {
            let mut database = unpoisoned(self.0.database.write());
            // Closing may still finish the write, so it has to come before the files are read.
            *database = Err(error.clone());
            *database = self.inspect();
        }
        written
    }

    fn inspect(&self) -> Result<Database, LogError> {
        let (database, head) = recovery::inspect(&self.0.folder)?;
        *unpoisoned(self.0.head.lock()) = head;
        Ok(database)
    }

    fn reopen_for_writing(&self) -> Result<(), LogError> {
        let folder = &self.0.folder;
        // An attempt replays the write-ahead log, which is too slow to repeat for every refusal.
        let needed = recovery::bytes_in(folder, &["log"]) + REOPEN_BYTES;
        if reserve::has_less_free(folder, needed) {
            return Err(LogError::Full { path: folder.clone() });
        }
        let mut database = unpoisoned(self.0.database.write());
        if database.is_err() {
            *database = Ok(self.inspect()?);
        }
        *database = Err(io_error(folder, "it is being reopened"));
        match Database::for_writing(folder, !self.0.has_met_damage.load(Ordering::Relaxed)) {
            Ok(reopened) => {
                let records = reopened.count().map_err(|error| recovery::locate(folder, error))?;
                if records != self.last().records {
                    let problem = "recovery did not end at the last record";
                    return Err(LogError::damaged(reopened.intact_until(), problem));
                }
                *database = Ok(reopened);
                Ok(())
            }
            Err(error) => {
                *database = self.inspect();
                Err(recovery::locate(folder, error))
            }
        }
    }

    async fn off_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(&RocksLog) -> Result<T, LogError> + Send + 'static,
    ) -> Result<T, LogError> {
        let log = self.clone();
        let done = tokio::task::spawn_blocking(move || work(&log)).await;
        done.map_err(|error| io_error(&self.0.folder, error))?
    }
}

/// The files of a folder that may not exist, in order, each with its name less the ending.
fn files_ending(folder: &Path, ending: &str) -> io::Result<Vec<(String, PathBuf)>> {
    let files = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        files => files?.collect::<io::Result<Vec<_>>>()?,
    };
    let named = |file: &fs::DirEntry| {
        Some((file.file_name().to_str()?.strip_suffix(ending)?.to_owned(), file.path()))
    };
    let mut files: Vec<_> = files.iter().filter_map(named).collect();
    files.sort();
    Ok(files)
}

impl std::fmt::Debug for RocksLog {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("RocksLog").field(&self.0.folder).finish()
    }
}

impl Log for RocksLog {
    async fn head(&self) -> Result<Head, LogError> {
        self.reading(|_| Ok(self.last()))
    }

    async fn append(&self, record: &StoredRecord) -> Result<(), LogError> {
        let record = record.clone();
        self.off_thread(move |log| log.append_blocking(&record)).await
    }

    async fn read(&self, from: u64, max_bytes: usize) -> Result<Vec<StoredRecord>, LogError> {
        self.off_thread(move |log| log.read_blocking(from, max_bytes)).await
    }
}
