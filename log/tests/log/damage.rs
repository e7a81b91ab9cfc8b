//! Real files, really damaged. Record `n` starts at seq `3 * n`.

use std::{fs, path::Path};

use orch_core::Hash;
use orch_log::RocksLog;
use orch_record::{Fold, LogError, StoredRecord};

use crate::{chain, edit, files, files_ending, fold, folder_with, offset_of, record_after, replay};

/// From the start of an entry in the write-ahead log to its record's hash: the entry's checksum,
/// length and type, the batch's header, and the row's tag, key and length.
const ENTRY_PREFIX_BYTES: usize = 7 + 12 + 1 + 10 + 2;

fn edit_wal(folder: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    edit(files_ending(folder, "log").last().unwrap(), change);
}

fn entry_of(record: &StoredRecord, wal: &[u8]) -> usize {
    offset_of(&record.head().hash.0, wal) - ENTRY_PREFIX_BYTES
}

/// The `seq` at which a reader and a server both stop.
fn damaged_seq(folder: &Path) -> u64 {
    let seqs = [RocksLog::open_read_only, RocksLog::open].map(|open| {
        match open(folder).and_then(|log| replay(&log, Fold::default())).map(|fold| fold.head) {
            Err(LogError::Damaged { seq, .. }) => seq,
            other => panic!("expected damage, got {other:?}"),
        }
    });
    assert_eq!(seqs[0], seqs[1]);
    seqs[0]
}

fn assert_recovers_to(folder: &Path, records: &[StoredRecord]) {
    let reader = RocksLog::open_read_only(folder).unwrap();
    assert_eq!(replay(&reader, Fold::default()), Ok(fold(records)));
    let log = RocksLog::open(folder).unwrap();
    assert_eq!(log.last(), reader.last());
    let next = record_after(&log.last(), 1);
    log.append_blocking(&next).unwrap();
    drop(log);
    assert_eq!(RocksLog::open(folder).unwrap().last(), next.head());
}

#[test]
fn a_last_write_that_is_cut_short_is_left_out_only_if_it_was_never_acknowledged() {
    let records = chain(5);
    let mark = |folder: &Path| folder.join("log/ACKNOWLEDGED");
    for kept in [0, 3, 7, 100] {
        let folder = folder_with(&records);
        edit_wal(folder.path(), |wal| wal.truncate(entry_of(&records[4], wal) + kept));
        assert_eq!(damaged_seq(folder.path()), 12);
        fs::copy(mark(folder_with(&records[..4]).path()), mark(folder.path())).unwrap();
        assert_recovers_to(folder.path(), &records[..4]);
    }
}

#[test]
fn a_snapshot_past_the_end_shows_damage_even_without_the_mark() {
    let records = chain(5);
    let folder = tempfile::tempdir().unwrap();
    let log = RocksLog::open(folder.path()).unwrap();
    records.iter().for_each(|record| log.append_blocking(record).unwrap());
    log.save_snapshot(&fold(&records)).unwrap();
    drop(log);
    fs::remove_file(folder.path().join("log/ACKNOWLEDGED")).unwrap();
    edit_wal(folder.path(), |wal| wal.truncate(entry_of(&records[4], wal)));
    assert_eq!(damaged_seq(folder.path()), 12);

    let files = fs::read_dir(folder.path().join("log")).unwrap().map(|file| file.unwrap().path());
    files.filter(|path| path.is_file()).for_each(|path| fs::remove_file(path).unwrap());
    assert_eq!(damaged_seq(folder.path()), 0, "it is not taken for a new log");
}

#[test]
fn rubbish_after_the_last_acknowledged_record_is_a_torn_write() {
    let records = chain(5);
    let with_wrong_checksum = b"\x01\x02\x03\x04\x03\x00\x01abc";
    for rubbish in [&[0; 500][..], &[0xff; 40_000], with_wrong_checksum] {
        let folder = folder_with(&records);
        edit_wal(folder.path(), |wal| wal.extend(rubbish));
        assert_recovers_to(folder.path(), &records);
    }
}

#[test]
fn any_flipped_byte_of_an_earlier_write_is_reported_and_nothing_is_touched() {
    let records = chain(5);
    let folder = folder_with(&records);
    // The first seven are the checksum, the length and the type.
    for offset in (0..8).chain([20, 40, 200]) {
        let mut entry = 0;
        edit_wal(folder.path(), |wal| {
            entry = entry_of(&records[3], wal);
            wal[entry + offset] ^= 0x40;
        });
        let before = files(folder.path());
        assert_eq!(damaged_seq(folder.path()), 9, "byte {offset}");
        assert_eq!(files(folder.path()), before);
        edit_wal(folder.path(), |wal| wal[entry + offset] ^= 0x40);
    }
    assert_recovers_to(folder.path(), &records);
}

#[test]
fn a_flipped_byte_in_the_last_acknowledged_record_is_reported() {
    let records = chain(5);
    let folder = folder_with(&records);
    edit_wal(folder.path(), |wal| *wal.last_mut().unwrap() ^= 1);
    assert_eq!(damaged_seq(folder.path()), 12);
}

#[test]
fn zeroes_in_the_write_ahead_log_are_reported() {
    for length in [5, 300] {
        let records = chain(length);
        let folder = folder_with(&records);
        edit_wal(folder.path(), |wal| {
            let entry = entry_of(&records[2], wal);
            wal[entry..entry + 512].fill(0);
        });
        assert_eq!(damaged_seq(folder.path()), 6);
    }
}

#[test]
fn a_shortened_or_missing_write_ahead_log_is_reported() {
    let records = chain(5);
    let folder = folder_with(&records);
    edit_wal(folder.path(), |wal| wal.truncate(entry_of(&records[3], wal)));
    assert_eq!(damaged_seq(folder.path()), 9);
    fs::remove_file(files_ending(folder.path(), "log").pop().unwrap()).unwrap();
    assert_eq!(damaged_seq(folder.path()), 0);
}

#[test]
fn records_beyond_a_break_show_damage_even_without_the_mark() {
    for (length, offset) in [(300, 100), (5, 100), (5, 5)] {
        let records = chain(length);
        let folder = folder_with(&records);
        fs::remove_file(folder.path().join("log/ACKNOWLEDGED")).unwrap();
        edit_wal(folder.path(), |wal| {
            let entry = entry_of(&records[2], wal);
            wal[entry + offset] ^= 0x40;
        });
        assert_eq!(damaged_seq(folder.path()), 6);
    }
}

/// Three table files of 200 records each: every reopening flushes one.
fn folder_with_tables() -> (tempfile::TempDir, Vec<StoredRecord>) {
    let (folder, records) = (tempfile::tempdir().unwrap(), chain(600));
    for part in records.chunks(200) {
        let log = RocksLog::open(folder.path()).unwrap();
        log.append_copies(part).unwrap();
    }
    drop(RocksLog::open(folder.path()).unwrap());
    assert_eq!(files_ending(folder.path(), "sst").len(), 3);
    (folder, records)
}

#[test]
fn a_flipped_byte_in_a_table_is_reported_at_the_first_record_it_costs() {
    let (folder, records) = folder_with_tables();
    edit(&files_ending(folder.path(), "sst")[1], |table| {
        let middle = table.len() / 2;
        table[middle] ^= 1;
    });
    let seq = damaged_seq(folder.path());
    assert!((601..1200).contains(&seq), "{seq}");
    let (log, number) = (RocksLog::open_read_only(folder.path()).unwrap(), seq / 3);
    assert_eq!(log.read_blocking(0, usize::MAX).unwrap(), records[..number as usize]);
    let further_in = log.read_blocking(number + 1, 1);
    assert!(matches!(further_in, Err(LogError::Damaged { seq: same, .. }) if same == seq));
}

#[test]
fn a_table_that_cannot_be_opened_is_reported_at_its_first_record() {
    let damages: [fn(&Path); 4] = [
        |table| edit(table, |bytes| bytes[10] ^= 1),
        |table| edit(table, |bytes| *bytes.last_mut().unwrap() ^= 1),
        |table| edit(table, |bytes| bytes.truncate(bytes.len() / 2)),
        |table| fs::remove_file(table).unwrap(),
    ];
    for (case, damage) in damages.into_iter().enumerate() {
        for (table, seq) in [(1, 600), (2, 1200)] {
            let (folder, _) = folder_with_tables();
            damage(&files_ending(folder.path(), "sst")[table]);
            assert_eq!(damaged_seq(folder.path()), seq, "case {case}");
        }
    }
}

#[test]
fn a_log_without_its_catalogue_is_not_taken_for_a_new_one() {
    let (folder, _) = folder_with_tables();
    fs::remove_file(folder.path().join("log/CURRENT")).unwrap();
    assert_eq!(damaged_seq(folder.path()), 0);
    assert_eq!(files_ending(folder.path(), "sst").len(), 3);
}

#[test]
fn a_catalogue_that_is_cut_short_anywhere_costs_no_table() {
    let (folder, records) = folder_with_tables();
    let last = record_after(&records[599].head(), 1);
    RocksLog::open(folder.path()).unwrap().append_blocking(&last).unwrap();
    let is_catalogue = |path: &std::path::PathBuf| path.to_str().unwrap().contains("MANIFEST");
    let catalogue = files(folder.path()).into_keys().find(is_catalogue).unwrap();
    let whole = fs::read(&catalogue).unwrap();
    for length in (0..whole.len()).step_by(23) {
        fs::write(&catalogue, &whole[..length]).unwrap();
        match RocksLog::open_read_only(folder.path()) {
            Ok(log) => assert_eq!(replay(&log, Fold::default()).unwrap().head, last.head()),
            Err(error) => assert!(error.is_damage(), "{error}"),
        }
    }
}

/// Changes a value through RocksDB, so that its own checksums hold.
fn rewritten(number: u64, change: fn(Vec<u8>) -> Option<Vec<u8>>) -> tempfile::TempDir {
    let folder = folder_with(&chain(5));
    let db = rocksdb::DB::open_default(folder.path().join("log")).unwrap();
    let key = [&b"r"[..], &number.to_be_bytes()].concat();
    match change(db.get(&key).unwrap().unwrap()) {
        Some(value) => db.put(key, value).unwrap(),
        None => db.delete(key).unwrap(),
    }
    folder
}

fn other_generation(mut value: Vec<u8>) -> Option<Vec<u8>> {
    *value.last_mut().unwrap() ^= 1;
    Some(value)
}

#[test]
fn a_rewritten_or_removed_value_is_reported() {
    for number in [0, 2, 4] {
        assert_eq!(damaged_seq(rewritten(number, other_generation).path()), 3 * number);
        assert_eq!(damaged_seq(rewritten(number, |_| Some(vec![1])).path()), 3 * number);
    }
    assert_eq!(damaged_seq(rewritten(2, |_| None).path()), 6);
}

#[test]
fn a_value_rewritten_along_with_its_hash_is_reported() {
    let forge = |value| {
        let record = other_generation(value)?.split_off(32);
        Some([&Hash::of(&record).0[..], &record].concat())
    };
    assert_eq!(damaged_seq(rewritten(2, forge).path()), 9, "the next record's parent differs");
    assert_eq!(damaged_seq(rewritten(4, forge).path()), 12, "the mark differs");
}
