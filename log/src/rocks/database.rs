//! One open RocksDB, and how records lie in it.
//!
//! A record's value starts with its hash: the chain protects a record only once another follows it.

use std::{fs, path::Path};

use bytes::Bytes;
use orch_core::Seq;
use orch_record::{Head, LogError, StoredRecord};
use rocksdb::{
    BlockBasedOptions, Cache, DB, DBCompressionType, DBRecoveryMode, LogLevel, Options,
    ReadOptions, WriteBatch,
};

use crate::io_error;

// The other keys sort after the records. A flushed file then spans only the newest records, and
// compaction leaves the old ones alone.
const RECORD: u8 = b'r';
pub(super) const DERIVED: u8 = b't';
/// Holds the number of records under the newest snapshot.
pub(super) const SNAPSHOT_KEY: &[u8] = b"s";
/// Holds the head before the first record that is not archived.
const FLOOR_KEY: &[u8] = b"u";
/// Holds the number of records that the log was last restored to.
pub(super) const RESTORED_KEY: &[u8] = b"v";
/// Is there if the log is a cluster's copy.
pub(super) const COPY_KEY: &[u8] = b"w";

const WRITE_BUFFER_BYTES: usize = 4 << 20;
const CACHE_BYTES: usize = 2 << 20;

pub(super) fn options(recovery: DBRecoveryMode) -> Options {
    // By default each write-ahead log reserves more than a write buffer of disk.
    let mut options = Options::default()
        .get_options_from_string("allow_fallocate=false")
        .expect("RocksDB knows this option");
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(&Cache::new_lru_cache(CACHE_BYTES));
    table.set_block_size(16 << 10);
    options.set_block_based_table_factory(&table);
    options.set_wal_recovery_mode(recovery);
    options.set_compression_type(DBCompressionType::Lz4);
    options.set_write_buffer_size(WRITE_BUFFER_BYTES);
    options.set_max_write_buffer_number(3);
    options.set_max_background_jobs(2);
    options.set_max_file_opening_threads(1);
    options.set_max_manifest_file_size(4 << 20);
    options.set_skip_stats_update_on_db_open(true);
    options.set_stats_dump_period_sec(0);
    options.set_stats_persist_period_sec(0);
    options.set_log_level(LogLevel::Warn);
    options.set_max_log_file_size(1 << 20);
    options.set_keep_log_file_num(2);
    options
}

pub(super) fn record_key(number: u64) -> [u8; 9] {
    let mut key = [RECORD; 9];
    key[1..].copy_from_slice(&number.to_be_bytes());
    key
}

pub(super) fn derived_key(key: &[u8]) -> Vec<u8> {
    [&[DERIVED], key].concat()
}

pub(super) fn batch_of(records: &[StoredRecord]) -> WriteBatch {
    let mut batch = WriteBatch::default();
    for record in records {
        let value = [&record.head().hash.0[..], record.bytes()].concat();
        batch.put(record_key(record.number()), value);
    }
    batch
}

pub(super) fn raise_floor(batch: &mut WriteBatch, floor: &Head) {
    batch.delete_range(record_key(0), record_key(floor.records));
    batch.put(FLOOR_KEY, rmp_serde::to_vec_named(floor).expect("a head always encodes"));
}

/// Why a record cannot be had. Only its neighbours can tell its `seq`.
enum Fault {
    Damage(String),
    Other(LogError),
}

pub(super) struct Database {
    pub(super) db: DB,
    pub(super) writable: bool,
}

impl Database {
    pub(super) fn for_writing(path: &Path, compacts: bool) -> Result<Self, rocksdb::Error> {
        let mut options = options(DBRecoveryMode::PointInTime);
        options.create_if_missing(true);
        options.set_disable_auto_compactions(!compacts);
        options.set_max_open_files(256);
        Ok(Database { db: DB::open(&options, path)?, writable: true })
    }

    /// Opens every file at once, so a server that compacts meanwhile takes none away.
    pub(super) fn for_reading(path: &Path, options: &Options) -> Result<Self, rocksdb::Error> {
        Ok(Database { db: DB::open_for_read_only(options, path, false)?, writable: false })
    }

    /// A log does not open unless this can be read.
    pub(super) fn stored_floor(&self) -> Result<Head, LogError> {
        let value = self.db.get(FLOOR_KEY).map_err(|error| self.failure(error))?;
        Ok(value.and_then(|value| rmp_serde::from_slice(&value).ok()).unwrap_or_default())
    }

    pub(super) fn floor(&self) -> Head {
        self.stored_floor().unwrap_or_default()
    }

    pub(super) fn failure(&self, error: rocksdb::Error) -> LogError {
        match error.kind() {
            rocksdb::ErrorKind::Corruption => {
                LogError::Database { path: self.db.path().into(), problem: error.to_string() }
            }
            _ => io_error(self.db.path(), error),
        }
    }

    /// About what the records take on disk.
    pub(super) fn record_bytes(&self) -> u64 {
        let tables = self.db.live_files().unwrap_or_default().into_iter();
        let with_records =
            tables.filter(|it| it.start_key.as_ref().is_some_and(|k| k[0] == RECORD));
        let in_tables: u64 = with_records.map(|table| table.size as u64).sum();
        in_tables + super::recovery::bytes_in(self.db.path(), &["log"])
    }

    /// Whether RocksDB is sure that it has no such record.
    pub(super) fn lacks(&self, number: u64) -> bool {
        matches!(self.db.get_pinned(record_key(number)), Ok(None))
    }

    /// A record that may be missing or damaged.
    pub(super) fn intact(&self, number: u64) -> Result<Option<StoredRecord>, LogError> {
        match self.get(number) {
            Ok(record) => Ok(Some(record)),
            Err(Fault::Damage(_)) => Ok(None),
            Err(Fault::Other(error)) => Err(error),
        }
    }

    /// The number of the first record, if that can be read.
    pub(super) fn first(&self) -> Option<u64> {
        let mut cursor = self.cursor();
        cursor.seek_to_first();
        Some(u64::from_be_bytes(cursor.key()?[1..].try_into().ok()?))
    }

    /// One more than the number of the last record, intact or not.
    pub(super) fn count(&self) -> Result<u64, rocksdb::Error> {
        let mut cursor = self.cursor();
        cursor.seek_to_last();
        cursor.status()?;
        let last = cursor.key().and_then(|key| key[1..].try_into().ok());
        let last = last.map(|number| u64::from_be_bytes(number).saturating_add(1));
        Ok(last.unwrap_or_else(|| self.floor().records))
    }

    /// Where the chain stood when it had this many records, at the floor or above.
    pub(super) fn head_at(&self, records: u64) -> Result<Head, LogError> {
        match self.floor() {
            floor if records <= floor.records => Ok(floor),
            _ => Ok(self.record(records - 1)?.head()),
        }
    }

    /// Gives the disk back what deleted records took.
    pub(super) fn reclaim_before(&self, number: u64) {
        self.db.compact_range(Some(record_key(0)), Some(record_key(number)));
    }

    pub(super) fn reclaim_derived(&self) {
        self.db.compact_range(Some([DERIVED]), Some([DERIVED + 1]));
    }

    pub(super) fn each_derived(&self, mut see: impl FnMut(&[u8], &[u8])) -> Result<(), LogError> {
        let mut cursor = self.cursor_over(DERIVED);
        cursor.seek_to_first();
        while let Some((key, value)) = cursor.item() {
            see(&key[1..], value.get(size_of::<Seq>()..).unwrap_or_default());
            cursor.next();
        }
        cursor.status().map_err(|error| self.failure(error))
    }

    /// The keys of the derived rows that were last set before the log had passed this many events.
    pub(super) fn derived_before(&self, events: Seq) -> Result<Vec<Vec<u8>>, LogError> {
        let mut keys = Vec::new();
        let mut cursor = self.cursor_over(DERIVED);
        cursor.seek_to_first();
        while let Some((key, value)) = cursor.item() {
            if value.first_chunk().is_none_or(|stamp| Seq::from_be_bytes(*stamp) <= events) {
                keys.push(key.to_vec());
            }
            cursor.next();
        }
        cursor.status().map_err(|error| self.failure(error))?;
        Ok(keys)
    }

    /// A record that must exist.
    pub(super) fn record(&self, number: u64) -> Result<StoredRecord, LogError> {
        self.get(number).map_err(|fault| match fault {
            Fault::Damage(problem) => LogError::damaged(self.first_bad_seq(number), problem),
            Fault::Other(error) => error,
        })
    }

    /// Records from `from` and before `end`, which must exist. A page stops short of damage, so that
    /// everything before it can be read, and the next page reports it.
    pub(super) fn page(
        &self,
        from: u64,
        end: u64,
        max_bytes: usize,
    ) -> Result<Vec<StoredRecord>, LogError> {
        let (mut page, mut bytes) = (Vec::new(), 0);
        let mut cursor = self.cursor();
        cursor.seek(record_key(from));
        for number in from..end {
            let value = cursor.item().filter(|(key, _)| *key == record_key(number));
            let record = match value.map(|(_, value)| unwrap_value(number, value)) {
                Some(Ok(record)) => record,
                // A cursor also fails on damage near by. A lookup tells whether this record is hit.
                _ => match self.record(number) {
                    Ok(record) => record,
                    Err(error) if page.is_empty() => return Err(error),
                    Err(_) => break,
                },
            };
            bytes += record.bytes().len();
            page.push(record);
            if bytes >= max_bytes {
                break;
            }
            if cursor.valid() {
                cursor.next();
            }
        }
        Ok(page)
    }

    /// The first `seq` that the unbroken chain from the first record does not reach.
    pub(super) fn intact_until(&self) -> Seq {
        let in_a_copy = if self.probes_every_table() { self.chain_end_in_a_copy() } else { None };
        self.chain_end().max(in_a_copy.unwrap_or(0))
    }

    fn chain_end(&self) -> Seq {
        let mut head = self.floor();
        while let Some(next) = self.get(head.records).ok().filter(|r| r.follows(&head).is_ok()) {
            head = next.head();
        }
        head.next_seq
    }

    /// While there are only two or three tables, RocksDB looks for a key in each of them, so a bad
    /// table hides the good ones before it.
    fn probes_every_table(&self) -> bool {
        let tables = self.db.live_files().unwrap_or_default();
        (2..=3).contains(&tables.len()) && tables.iter().all(|table| table.level == 0)
    }

    /// Looks past a bad table, by having RocksDB drop it from a scratch copy.
    fn chain_end_in_a_copy(&self) -> Option<Seq> {
        let scratch = tempfile::tempdir().ok()?;
        Some(Database::of_whole_tables(self.db.path(), scratch.path()).ok()?.chain_end())
    }

    /// What RocksDB makes of the files without their catalogue, in a scratch folder. It leaves out
    /// each table that has any damage.
    pub(super) fn of_whole_tables(folder: &Path, scratch: &Path) -> Result<Self, LogError> {
        let copy = || {
            fs::create_dir_all(scratch)?;
            for ending in [".sst", ".log"] {
                for (stem, path) in super::files_ending(folder, ending)? {
                    let copy = scratch.join(stem + ending);
                    fs::hard_link(&path, &copy).or_else(|_| fs::copy(&path, &copy).map(drop))?;
                }
            }
            // RocksDB refuses a folder with no files.
            fs::write(scratch.join("CURRENT"), "")
        };
        copy().map_err(|error| io_error(scratch, error))?;
        let options = options(DBRecoveryMode::PointInTime);
        let repaired = DB::repair(&options, scratch);
        let database = repaired.and_then(|()| Database::for_reading(scratch, &options));
        database.map_err(|error| io_error(scratch, error))
    }

    fn cursor(&self) -> rocksdb::DBRawIterator<'_> {
        self.cursor_over(RECORD)
    }

    pub(super) fn cursor_over(&self, prefix: u8) -> rocksdb::DBRawIterator<'_> {
        let mut options = ReadOptions::default();
        options.set_iterate_lower_bound([prefix]);
        options.set_iterate_upper_bound([prefix + 1]);
        self.db.raw_iterator_opt(options)
    }

    fn get(&self, number: u64) -> Result<StoredRecord, Fault> {
        match self.db.get_pinned(record_key(number)) {
            Ok(Some(value)) => unwrap_value(number, &value),
            Ok(None) => Err(Fault::Damage(format!("record {number} is missing"))),
            Err(error) if is_damage(&error) => {
                Err(Fault::Damage(format!("record {number} cannot be read ({error})")))
            }
            Err(error) => Err(Fault::Other(io_error(self.db.path(), error))),
        }
    }

    /// The `seq` after the nearest intact record before `number`.
    fn first_bad_seq(&self, number: u64) -> Seq {
        const NEAR: usize = 256;
        let intact = (0..number).rev().take(NEAR).find_map(|earlier| self.get(earlier).ok());
        intact.map_or_else(|| self.intact_until(), |record| record.head().next_seq)
    }
}

/// Whether the files are at fault, and not the system.
pub(super) fn is_damage(error: &rocksdb::Error) -> bool {
    error.kind() == rocksdb::ErrorKind::Corruption
        || ["No such file or directory", "Input/output error"]
            .iter()
            .any(|it| error.as_ref().contains(it))
}

fn unwrap_value(number: u64, value: &[u8]) -> Result<StoredRecord, Fault> {
    let changed = || Fault::Damage(format!("record {number} does not match its hash"));
    let (hash, bytes) = value.split_first_chunk::<32>().ok_or_else(changed)?;
    match StoredRecord::from_bytes(Bytes::copy_from_slice(bytes)) {
        Ok(record) if record.head().hash.0 != *hash => Err(changed()),
        Ok(record) if record.number() == number => Ok(record),
        Ok(other) => Err(Fault::Damage(format!(
            "record {} stands where record {number} should",
            other.number()
        ))),
        Err(newer @ LogError::Newer { .. }) if blake3::hash(bytes) == *hash => {
            Err(Fault::Other(newer))
        }
        Err(_) => Err(changed()),
    }
}
