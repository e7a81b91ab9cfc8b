//! All that can still be read in a damaged folder. None of it is trusted until the chain proves it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use orch_core::{Hash, Seq};
use orch_record::{Head, LogError, StoredRecord};
use rocksdb::DBRecoveryMode;

use crate::{
    archive::Archive,
    io_error,
    rocks::{
        archives::{self, Listed},
        database::{self, DERIVED, Database},
        snapshot, wal,
    },
};

pub(super) struct Evidence {
    pub(super) folder: PathBuf,
    pub(super) listed: Vec<Listed>,
    /// Those that are intact, newest first.
    pub(super) snapshots: Vec<(Head, PathBuf)>,
    /// The database as its catalogue has it, and as its whole tables alone do.
    databases: Vec<Database>,
    written: BTreeMap<u64, StoredRecord>,
    /// The archives that have the record last asked for, by their place in `listed`.
    open: BTreeMap<usize, OpenArchive>,
    /// Records that no checksum covers.
    unchecked: Vec<Hash>,
}

struct OpenArchive {
    archive: Option<Archive>,
    /// The block that was read last, with its end. It has no records if it is damaged.
    block: (u64, u64, Vec<StoredRecord>),
}

impl Evidence {
    /// It changes nothing in `folder`.
    pub(super) fn gather(folder: &Path, scratch: &Path) -> Result<Self, LogError> {
        let failed = |error| io_error(folder, error);
        let mut lenient = database::options(DBRecoveryMode::PointInTime);
        lenient.set_paranoid_checks(false);
        let mut databases = Vec::from_iter(Database::for_reading(folder, &lenient));
        databases.push(Database::of_whole_tables(folder, scratch)?);
        let mut written = BTreeMap::new();
        wal::scan(folder, |record| drop(written.insert(record.number(), record)));
        let intact =
            |(at, path): (u64, PathBuf)| Some((snapshot::read_head(&path, at).ok()?, path));
        let snapshots = snapshot::list_all(folder).map_err(failed)?.into_iter().filter_map(intact);
        Ok(Evidence {
            folder: folder.into(),
            listed: archives::list(&folder.join(snapshot::ARCHIVE_FOLDER)).map_err(failed)?,
            snapshots: snapshots.collect(),
            databases,
            written,
            open: BTreeMap::new(),
            unchecked: Vec::new(),
        })
    }

    /// The first record with this number that `fits`.
    pub(super) fn find(
        &mut self,
        number: u64,
        fits: impl Fn(&StoredRecord) -> bool,
    ) -> Result<Option<StoredRecord>, LogError> {
        if let Some(record) = self.archived(number).find(&fits) {
            return Ok(Some(record));
        }
        for database in &self.databases {
            if let Some(record) = database.intact(number)?.filter(&fits) {
                return Ok(Some(record));
            }
        }
        Ok(self.written.get(&number).cloned().filter(fits))
    }

    pub(super) fn after(&mut self, head: &Head) -> Result<Option<StoredRecord>, LogError> {
        self.find(head.records, |record| record.follows(head).is_ok())
    }

    pub(super) fn is_unchecked(&self, head: &Head) -> bool {
        self.unchecked.contains(&head.hash)
    }

    fn archived(&mut self, number: u64) -> impl Iterator<Item = StoredRecord> {
        let has = |it: &Listed| (it.first..it.end).contains(&number) && !it.is_gap();
        self.open.retain(|at, _| has(&self.listed[*at]));
        for (at, listed) in self.listed.iter().enumerate().filter(|(_, it)| has(it)) {
            self.open.entry(at).or_insert_with(|| {
                let archive = Archive::open(&listed.path).ok().or_else(|| {
                    let scanned = Archive::scan(&listed.path).ok()?;
                    self.unchecked.extend(scanned.block_ends().map(|head| head.hash));
                    Some(scanned)
                });
                OpenArchive { archive, block: Default::default() }
            });
        }
        self.open.values_mut().filter_map(move |open| open.record(number))
    }

    /// The number of the first record that is not in an archive, if it can be read.
    pub(super) fn first_in_database(&self) -> Option<u64> {
        self.databases.iter().filter_map(Database::first).chain(self.written.keys().copied()).min()
    }

    /// One more than the number of the last record that might be read.
    pub(super) fn end(&self) -> u64 {
        let archives = self.listed.iter().filter(|it| !it.is_gap()).filter_map(|it| {
            Some(
                Archive::open(&it.path)
                    .ok()
                    .or_else(|| Archive::scan(&it.path).ok())?
                    .end()
                    .records,
            )
        });
        let databases = self.databases.iter().filter_map(|database| database.count().ok());
        let written = self.written.keys().next_back().map(|last| last + 1);
        archives.chain(databases).chain(written).max().unwrap_or(0)
    }

    /// Whether the database notes that it is a cluster's copy.
    pub(super) fn is_copy(&self) -> bool {
        self.databases.iter().any(|it| matches!(it.db.get(database::COPY_KEY), Ok(Some(_))))
    }

    /// Whether the database notes a restore to this many records.
    pub(super) fn was_restored_to(&self, records: u64) -> bool {
        let mut notes =
            self.databases.iter().filter_map(|it| it.db.get(database::RESTORED_KEY).ok()?);
        notes.any(|note| note == records.to_be_bytes())
    }

    /// Shows the derived rows that can be read, as they are stored, each with its stamp. Where two
    /// have the same key, the later is to be preferred.
    pub(super) fn derived_rows(
        &self,
        mut see: impl FnMut(Seq, &[u8], &[u8]) -> Result<(), LogError>,
    ) -> Result<(), LogError> {
        for database in self.databases.iter().rev() {
            // From both ends, since a cursor stops at a bad block.
            let mut cursor = database.cursor_over(DERIVED);
            cursor.seek_to_first();
            let mut is_forward = true;
            loop {
                match cursor.item() {
                    Some((key, value)) => {
                        if let Some(stamp) = value.first_chunk() {
                            see(Seq::from_be_bytes(*stamp), key, value)?;
                        }
                        if is_forward { cursor.next() } else { cursor.prev() }
                    }
                    None if is_forward && cursor.status().is_err() => {
                        (cursor, is_forward) = (database.cursor_over(DERIVED), false);
                        cursor.seek_to_last();
                    }
                    None => break,
                }
            }
        }
        Ok(())
    }
}

impl OpenArchive {
    fn record(&mut self, number: u64) -> Option<StoredRecord> {
        let archive = self.archive.as_ref()?;
        if !(self.block.0..self.block.1).contains(&number) {
            let ends = || archive.block_ends().map(|head| head.records);
            let (first, end) =
                (ends().filter(|end| *end <= number).max(), ends().find(|end| *end > number)?);
            let records = archive.block_where(|head| head.records > number).unwrap_or_default();
            self.block = (first.unwrap_or(0), end, records);
        }
        let records = &self.block.2;
        records.get(number.checked_sub(records.first()?.number())? as usize).cloned()
    }
}
