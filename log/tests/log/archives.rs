use std::fs;

use orch_core::{Hash, Millis, Timestamp};
use orch_log::{BackupHeader, BackupReader, BackupWriter, Piece, Retention, RocksLog};
use orch_record::{Fold, Head, LogError, StoredRecord};
use proptest::prelude::*;
use tempfile::TempDir;

use crate::{chain, edit, files_ending, fold, folder_with, record_after, replay, seeded};

/// A log with an archive that ends at each of these numbers of records.
fn archived(records: &[StoredRecord], ends: &[usize]) -> (TempDir, RocksLog) {
    let folder = folder_with(records);
    let log = RocksLog::open(folder.path()).unwrap();
    ends.iter().for_each(|end| log.archive(&fold(&records[..*end])).unwrap());
    (folder, log)
}

proptest! {
    #![proptest_config(seeded(8))]

    #[test]
    fn archives_change_nothing_that_a_reader_sees(
        mut ends in prop::collection::vec(0usize..=30, 1..4),
    ) {
        let records = chain(30);
        ends.sort_unstable();
        let (folder, log) = archived(&records, &ends);
        drop(log);
        let log = RocksLog::open(folder.path()).unwrap();
        prop_assert_eq!(log.archived().records, ends[ends.len() - 1] as u64);
        prop_assert_eq!(replay(&log, Fold::default()), Ok(fold(&records)));
        for (number, record) in (0..).zip(&records) {
            prop_assert_eq!(log.record_at_seq(record.first_seq() + 2), Ok(number));
            prop_assert_eq!(log.record_at_time(record.head().time), Ok(number));
            prop_assert_eq!(log.head_at(number + 1), Ok(record.head()));
            let mut expected = fold(&records[..number as usize]);
            expected.push_until(record, record.first_seq() + 1).unwrap();
            prop_assert_eq!(log.fold_to(record.first_seq() + 1), Ok(expected));
        }
        prop_assert_eq!(log.append_blocking(&records[29]), Ok(()));
        prop_assert_eq!(log.append_blocking(&record_after(&log.last(), 1)), Ok(()));
    }
}

#[test]
fn an_archive_of_many_blocks_is_smaller_than_its_records_and_reads_back() {
    let records = chain(3000);
    let (_folder, log) = archived(&records, &[3000]);
    let stored: usize = records.iter().map(|record| record.bytes().len()).sum();
    assert!(stored > 1 << 20 && log.archived_bytes() < stored as u64 / 2);
    assert_eq!(replay(&log, Fold::default()), Ok(fold(&records)));
}

#[test]
fn retention_removes_whole_archives_and_the_rest_folds_from_a_snapshot() {
    let records = chain(30);
    let folder = folder_with(&records[..5]);
    let log = RocksLog::open(folder.path()).unwrap();
    log.put_derived(b"old", Some(b"row")).unwrap();
    log.append_copies(&records[5..]).unwrap();
    log.put_derived(b"new", Some(b"row")).unwrap();
    [10, 20, 30].iter().for_each(|end| log.archive(&fold(&records[..*end])).unwrap());

    let by_age = Retention { max_age: Some(Millis(150)), max_bytes: None };
    assert_eq!(log.expire(by_age, Timestamp(300)), Ok(1));
    let gone = LogError::Gone { first: 0, last: 29, until: Timestamp(100) };
    assert_eq!(replay(&log, Fold::default()), Err(gone.clone()));
    assert_eq!(log.fold_to(28), Err(gone));
    assert_eq!(log.fold_to(29), Ok(fold(&records[..10])));
    assert_eq!(replay(&log, log.base().unwrap()), Ok(fold(&records)));
    assert_eq!((log.derived(b"old"), log.derived(b"new")), (Ok(None), Ok(Some(b"row".into()))));

    let nothing = Retention { max_age: None, max_bytes: Some(0) };
    assert_eq!(log.expire(nothing, Timestamp(300)), Ok(1), "the last record stays");
    assert_eq!(log.base(), Ok(fold(&records[..20])));
}

#[test]
fn a_size_limit_counts_derived_rows_and_gives_their_disk_back() {
    let (records, mut rng) = (chain(8), fastrand::Rng::with_seed(1));
    let folder = folder_with(&records[..1]);
    let log = RocksLog::open(folder.path()).unwrap();
    for end in 2..=records.len() {
        log.append_copies(&records[..end]).unwrap();
        let row: Vec<u8> = std::iter::repeat_with(|| rng.u8(..)).take(4 << 20).collect();
        log.put_derived(&[end as u8], Some(&row)).unwrap();
        log.archive(&fold(&records[..end])).unwrap();
    }
    let limit = Retention { max_age: None, max_bytes: Some(10 << 20) };
    log.expire(limit, Timestamp(0)).unwrap();
    let tables = files_ending(folder.path(), "sst").into_iter();
    let bytes: u64 = tables.map(|table| table.metadata().unwrap().len()).sum();
    assert!((4 << 20..=10 << 20).contains(&bytes), "{bytes}");
}

#[test]
fn an_archive_stays_if_the_snapshot_that_would_replace_it_is_damaged() {
    let (folder, log) = archived(&chain(30), &[10]);
    edit(&files_ending(folder.path(), "snapshot")[0], |bytes| *bytes.last_mut().unwrap() ^= 1);
    let nothing = Retention { max_age: None, max_bytes: Some(0) };
    assert!(matches!(log.expire(nothing, Timestamp(0)), Err(LogError::Archive { .. })));
    assert_eq!(files_ending(folder.path(), "archive").len(), 1);
}

#[test]
fn an_archive_stays_if_its_snapshot_is_of_another_log_or_another_record() {
    let (records, foreign) = (chain(3), [record_after(&Head::default(), 2)]);
    let others = [archived(&foreign, &[1]), archived(&records, &[2])];
    for (other, _log) in others {
        let (folder, log) = archived(&records, &[1]);
        let [from, to] = [&other, &folder].map(|it| files_ending(it.path(), "snapshot").remove(0));
        fs::copy(from, to).unwrap();
        let nothing = Retention { max_age: None, max_bytes: Some(0) };
        assert!(matches!(log.expire(nothing, Timestamp(0)), Err(LogError::Archive { .. })));
        assert_eq!(files_ending(folder.path(), "archive").len(), 1);
    }
}

#[test]
fn a_missing_archive_is_named_by_its_events_and_can_be_brought_back() {
    let records = chain(30);
    let (folder, log) = archived(&records, &[10, 20, 25]);
    let (middle, away) =
        (files_ending(folder.path(), "archive").remove(1), folder.path().join("x"));
    fs::rename(&middle, &away).unwrap();
    let gone = LogError::TakenAway { first: 30, last: 59 };
    assert_eq!(replay(&log, Fold::default()), Err(gone));
    fs::rename(away, middle).unwrap();
    assert_eq!(replay(&log, Fold::default()), Ok(fold(&records)));
}

#[test]
fn damage_anywhere_in_an_archive_is_reported_with_its_file() {
    let (folder, log) = archived(&chain(4), &[3]);
    let path = files_ending(folder.path(), "archive").remove(0);
    let whole = fs::read(&path).unwrap();
    for at in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[at] ^= 0x40;
        for damaged in [&flipped[..], &whole[..at]] {
            fs::write(&path, damaged).unwrap();
            let error = replay(&log, Fold::default()).unwrap_err();
            assert!(matches!(&error, LogError::Archive { path: it, .. } if *it == path), "{error}");
        }
    }
}

#[test]
fn a_log_that_skips_to_a_snapshot_goes_on_from_it_after_a_restart() {
    let records = chain(30);
    let (folder, log) = archived(&records[..8], &[4]);
    log.skip_to(&fold(&records[..20])).unwrap();
    drop(log);
    let log = RocksLog::open(folder.path()).unwrap();
    log.append_copies(&records[20..]).unwrap();
    let Err(LogError::Gap(gap)) = replay(&log, log.base().unwrap()) else { panic!("no gap") };
    assert_eq!((gap.first.record, gap.next.record), (8, 20), "what it had is kept");
    assert_eq!(log.load_snapshot(), log.fold_after(&gap).map(Some));
    assert_eq!(replay(&log, log.fold_after(&gap).unwrap()), Ok(fold(&records)));
}

#[test]
fn a_backup_that_is_changed_or_cut_anywhere_never_reads_as_another_log() {
    let (records, folder) = (chain(3), tempfile::tempdir().unwrap());
    let header = BackupHeader { cluster: Hash([1; 32]), secrets: Vec::new(), base: None };
    let mut writer = BackupWriter::new(Vec::new(), &header).unwrap();
    records.iter().for_each(|record| writer.add(&Piece::Record(record.clone())).unwrap());
    let whole = writer.finish(&fold(&records)).unwrap();
    let read = |bytes: &[u8]| {
        let path = folder.path().join("backup");
        fs::write(&path, bytes).unwrap();
        let (mut backup, mut fold) = (BackupReader::open(&path)?, Fold::default());
        while let Some(piece) = backup.next(&fold)? {
            piece.fold_into(&mut fold)?;
        }
        Ok::<_, LogError>((backup.header().cluster, fold))
    };
    let expected = (header.cluster, fold(&records));
    assert_eq!(read(&whole).as_ref(), Ok(&expected));
    for at in 0..whole.len() {
        assert!(read(&whole[..at]).is_err(), "cut at {at}");
        let mut flipped = whole.clone();
        flipped[at] ^= 0x04;
        assert!(read(&flipped).ok().is_none_or(|read| read == expected), "changed at {at}");
    }
}
