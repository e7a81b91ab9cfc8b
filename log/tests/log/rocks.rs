use orch_core::Timestamp;
use orch_log::RocksLog;
use orch_record::{Fold, LogError, StoredRecord};

use crate::{bulky, chain, files, files_ending, fold, folder_with, replay};

#[test]
fn a_second_writer_is_refused_until_the_first_has_gone() {
    let folder = tempfile::tempdir().unwrap();
    let first = RocksLog::open(folder.path()).unwrap();
    assert!(matches!(RocksLog::open(folder.path()), Err(LogError::Locked { .. })));
    drop(first);
    RocksLog::open(folder.path()).unwrap();
}

#[test]
fn a_reader_changes_no_file() {
    let records = chain(4);
    let folder = folder_with(&records[..3]);
    let before = files(folder.path());
    let log = RocksLog::open_read_only(folder.path()).unwrap();
    assert_eq!(replay(&log, Fold::default()), Ok(fold(&records[..3])));
    assert_eq!(log.load_snapshot(), Ok(None));
    assert!(matches!(log.append_blocking(&records[3]), Err(LogError::ReadOnly { .. })));
    assert!(matches!(log.put_derived(b"key", None), Err(LogError::ReadOnly { .. })));
    drop(log);
    assert_eq!(files(folder.path()), before);
}

#[test]
fn a_reader_creates_no_log() {
    let folder = tempfile::tempdir().unwrap();
    let missing = RocksLog::open_read_only(folder.path()).unwrap_err();
    assert_eq!(missing, LogError::NotFound { path: folder.path().into() });
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_reader_beside_a_busy_writer_sees_all_that_was_acknowledged() {
    let folder = tempfile::tempdir().unwrap();
    let log = RocksLog::open(folder.path()).unwrap();
    let append = || {
        let record = StoredRecord::seal(&log.last(), 1, Timestamp(1), &[bulky(200_000)]);
        log.append_blocking(&record.unwrap()).unwrap();
    };
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| (0..150).for_each(|_| append()));
        while !writer.is_finished() {
            let acknowledged = log.last().records;
            let reader = RocksLog::open_read_only(folder.path()).unwrap();
            let records = reader.read_blocking(0, usize::MAX).unwrap().len() as u64;
            assert!(records >= acknowledged && records == reader.last().records);
        }
    });
    drop(log);
    assert!(!files_ending(folder.path(), "sst").is_empty(), "the writer should have flushed");
}

#[test]
fn copies_go_in_all_or_none_and_may_overlap() {
    let (folder, records) = (tempfile::tempdir().unwrap(), chain(6));
    let log = RocksLog::open(folder.path()).unwrap();
    log.append_copies(&records[..2]).unwrap();
    let with_a_gap = log.append_copies(&[records[2].clone(), records[4].clone()]);
    assert_eq!(with_a_gap, Err(LogError::Conflict { number: 4, records: 2 }));
    assert_eq!(log.last(), records[1].head());
    log.append_copies(&records[1..]).unwrap();
    assert_eq!(log.read_blocking(0, usize::MAX).unwrap(), records);
}

#[test]
fn records_are_found_by_seq_and_by_time() {
    let folder = folder_with(&chain(5));
    let log = RocksLog::open(folder.path()).unwrap();
    let by_seq = [0, 2, 3, 14, 15, u64::MAX].map(|seq| log.record_at_seq(seq).unwrap());
    assert_eq!(by_seq, [0, 0, 1, 4, 5, 5]);
    let by_time = [0, 10, 11, 50, 51].map(|ms| log.record_at_time(Timestamp(ms)).unwrap());
    assert_eq!(by_time, [0, 0, 1, 4, 5]);
}

#[test]
fn derived_rows_last_and_stay_apart_from_records() {
    let records = chain(2);
    let folder = folder_with(&records);
    let log = RocksLog::open(folder.path()).unwrap();
    let like_a_record = b"r\0\0\0\0\0\0\0\x02";
    log.put_derived(like_a_record, Some(b"kept")).unwrap();
    log.put_derived(b"", Some(b"removed")).unwrap();
    log.put_derived(b"", None).unwrap();
    drop(log);
    let log = RocksLog::open(folder.path()).unwrap();
    assert_eq!(log.derived(like_a_record), Ok(Some(b"kept".to_vec())));
    assert_eq!(log.derived(b""), Ok(None));
    assert_eq!(log.last(), records[1].head());
}
