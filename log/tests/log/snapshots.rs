use std::{fs, path::Path};

use orch_log::RocksLog;
use orch_record::{Fold, Head, StoredRecord};
use proptest::prelude::*;

use crate::{
    chain, edit, files_ending, fold, folder_with, offset_of, record_after, replay, seeded,
};

fn save(log: &RocksLog, records: &[StoredRecord]) {
    log.save_snapshot(&fold(records)).unwrap();
}

fn load(folder: &Path) -> Option<Fold> {
    RocksLog::open_read_only(folder).unwrap().load_snapshot().unwrap()
}

#[test]
fn the_last_two_are_kept_and_a_bad_one_is_passed_over() {
    let damages: [fn(&mut Vec<u8>); 4] = [
        |bytes| *bytes.last_mut().unwrap() ^= 1,
        |bytes| bytes.truncate(30),
        |bytes| bytes.clear(),
        |bytes| bytes.insert("orch snapshot, layout ".len(), b'9'),
    ];
    let records = chain(4);
    for damage in damages {
        let folder = folder_with(&records);
        let log = RocksLog::open(folder.path()).unwrap();
        (1..=3).for_each(|length| save(&log, &records[..length]));
        let kept = files_ending(folder.path(), "snapshot");
        assert_eq!(kept.len(), 2);
        assert_eq!(load(folder.path()), Some(fold(&records[..3])));
        edit(&kept[1], damage);
        assert_eq!(load(folder.path()), Some(fold(&records[..2])));
        edit(&kept[0], damage);
        assert_eq!(load(folder.path()), None);
    }
}

#[test]
fn a_snapshot_of_another_log_is_neither_saved_nor_loaded() {
    let (ours, theirs) = (chain(1), [record_after(&Head::default(), 2)]);
    let folders = [folder_with(&ours), folder_with(&theirs)];
    let log = RocksLog::open(folders[0].path()).unwrap();
    assert!(log.save_snapshot(&fold(&theirs)).is_err());
    assert!(log.save_snapshot(&Fold { head: ours[0].head(), ..fold(&theirs) }).is_err());

    save(&log, &ours);
    save(&RocksLog::open(folders[1].path()).unwrap(), &theirs);
    let [own, foreign] = folders.each_ref().map(|folder| files_ending(folder.path(), "snapshot"));
    fs::copy(&foreign[0], &own[0]).unwrap();
    assert_eq!(log.load_snapshot(), Ok(None));
}

#[test]
fn a_snapshot_is_passed_over_if_derived_rows_before_it_were_lost() {
    let records = chain(2);
    let folder = tempfile::tempdir().unwrap();
    let log = RocksLog::open(folder.path()).unwrap();
    log.append_copies(&records).unwrap();
    log.put_derived(b"retired", Some(b"job")).unwrap();
    save(&log, &records);
    drop(log);
    edit(&files_ending(folder.path(), "log")[0], |wal| wal.truncate(offset_of(b"retired", wal)));
    assert_eq!(load(folder.path()), None);
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn snapshot_plus_suffix_equals_full_replay(length in 1usize..40, cut: prop::sample::Index) {
        let (records, cut) = (chain(length), cut.index(length + 1));
        let folder = folder_with(&records);
        save(&RocksLog::open(folder.path()).unwrap(), &records[..cut]);
        let log = RocksLog::open(folder.path()).unwrap();
        let snapshot = log.load_snapshot().unwrap().unwrap();
        prop_assert_eq!(snapshot.head.records, cut as u64);
        prop_assert_eq!(replay(&log, snapshot), Ok(fold(&records)));
    }
}
