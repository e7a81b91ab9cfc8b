//! Repairs of real files, really damaged. Record `n` starts at seq `3 * n`.

use std::{fs, path::Path};

use orch_core::{Event, State, Timestamp};
use orch_log::{Piece, Repaired, Retention, RocksLog};
use orch_record::{Fold, LogError, StoredRecord};
use tempfile::TempDir;

use crate::{chain, edit, files, files_ending, fold, folder_with, offset_of, record_after, replay};

/// One row for each record, named by its first `seq`.
fn derive(log: &RocksLog, before: &State, _: &[Event]) -> Result<(), LogError> {
    log.put_derived(&before.next_seq().to_be_bytes(), Some(b"row"))
}

fn has_row(log: &RocksLog, record: u64) -> bool {
    log.derived(&(3 * record).to_be_bytes()).unwrap().is_some()
}

/// With the numbers of the records that were found past a lost end.
fn repair(folder: &Path) -> Option<(Repaired, Vec<u64>)> {
    let now = Timestamp(files(folder).len() as u64);
    let mut beyond = Vec::new();
    let repaired = RocksLog::repair(folder, now, &derive, &mut |log, _, records| {
        beyond.extend(records.map(|record| record.unwrap().number));
        log.mark_as_restored()
    });
    let (_, repaired) = repaired.unwrap()?;
    assert_eq!(damage(folder), []);
    Some((repaired, beyond))
}

fn damage(folder: &Path) -> Vec<LogError> {
    RocksLog::find_damage(folder, &mut |_| true).unwrap()
}

/// The records that are kept, checked by folding them across the gaps.
fn history(log: &RocksLog) -> (Vec<StoredRecord>, Fold) {
    let (mut kept, mut fold) = (Vec::new(), log.base().unwrap());
    let gaps = log.gaps().unwrap();
    loop {
        let resumed = gaps.iter().find(|gap| gap.resumes.record == fold.head.records);
        if let Some(gap) = resumed.filter(|_| !fold.has_state()) {
            let bytes = fs::read(log.snapshot_path(gap.resumes.record)).unwrap();
            Piece::Snapshot(bytes.into()).fold_into(&mut fold).unwrap();
        }
        match log.read_blocking(fold.head.records, 0).map(|page| page.into_iter().next()) {
            Ok(None) => return (kept, fold),
            Ok(Some(record)) => {
                Piece::Record(record.clone()).fold_into(&mut fold).unwrap();
                kept.push(record);
            }
            Err(LogError::Gap(gap)) => Piece::Gap(*gap).fold_into(&mut fold).unwrap(),
            Err(error) => panic!("{error}"),
        }
    }
}

fn append(folder: &Path, records: &[StoredRecord]) -> RocksLog {
    let log = RocksLog::open(folder).unwrap();
    for record in records {
        log.append_copies(std::slice::from_ref(record)).unwrap();
        log.put_derived(&record.first_seq().to_be_bytes(), Some(b"row")).unwrap();
    }
    log.append_blocking(records.last().unwrap()).unwrap();
    log
}

/// Two archives, two tables, a snapshot at 40, and ten records in the write-ahead log.
fn used_folder(records: &[StoredRecord]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let log = append(folder.path(), &records[..20]);
    [10, 20].iter().for_each(|end| log.archive(&fold(&records[..*end])).unwrap());
    drop(log);
    append(folder.path(), &records[20..30]);
    append(folder.path(), &records[30..40]).save_snapshot(&fold(&records[..40])).unwrap();
    append(folder.path(), &records[40..]);
    folder
}

fn copy_of(folder: &Path) -> TempDir {
    let copy = tempfile::tempdir().unwrap();
    for path in files(folder).into_keys() {
        let to = copy.path().join(path.strip_prefix(folder).unwrap());
        fs::create_dir_all(to.parent().unwrap()).unwrap();
        fs::copy(path, to).unwrap();
    }
    copy
}

fn flip(path: &Path, at: impl Fn(usize) -> usize) {
    edit(path, |bytes| {
        let at = at(bytes.len());
        bytes.get_mut(at).into_iter().for_each(|byte| *byte ^= 4);
    });
}

#[test]
fn a_sound_log_is_left_as_it_is_and_one_in_use_is_refused() {
    let folder = used_folder(&chain(50));
    let before = files(folder.path());
    assert!(repair(folder.path()).is_none());
    assert_eq!(files(folder.path()), before);
    let _server = RocksLog::open(folder.path()).unwrap();
    let refused = RocksLog::repair(folder.path(), Timestamp(0), &derive, &mut |_, _, _| Ok(()));
    assert!(matches!(refused, Err(LogError::Locked { .. })));
}

#[test]
fn whatever_file_is_damaged_the_log_goes_on_with_true_records_alone() {
    let damages: [fn(&Path); 4] = [
        |path| fs::remove_file(path).unwrap(),
        |path| edit(path, |bytes| bytes.truncate(bytes.len() / 2)),
        |path| flip(path, |length| length / 3),
        |path| flip(path, |length| length.saturating_sub(2)),
    ];
    let records = chain(50);
    let used = used_folder(&records);
    for path in files(used.path()).into_keys() {
        let name = path.strip_prefix(used.path()).unwrap().to_str().unwrap();
        if ["LOG", "LOCK", "IDENTITY", "OPTIONS"].iter().any(|unread| name.contains(unread)) {
            continue;
        }
        for (kind, damage) in damages.iter().enumerate() {
            let (folder, case) = (copy_of(used.path()), format!("damage {kind} to {name}"));
            damage(&folder.path().join(name));
            let damaged = files(&folder.path().join("log"));
            let repaired = repair(folder.path()).map(|(repaired, _)| repaired);
            assert!(repair(folder.path()).is_none(), "{case}");

            let log = RocksLog::open(folder.path()).unwrap();
            let (kept, end) = history(&log);
            assert!(kept.iter().all(|it| *it == records[it.number() as usize]), "{case}");
            assert_eq!(end, fold(&records[..end.head.records as usize]), "{case}");
            assert_eq!(log.is_just_restored(), end.head.records < 50, "{case}");
            assert!(end.head.records == 50 || name.ends_with(".log"), "{case}");
            assert!(kept.len() >= 40, "{case}");
            if ![".log", ".sst", ".archive"].iter().any(|holder| name.ends_with(holder)) {
                assert_eq!(kept.len(), 50, "{case}");
            }
            let has_state = |at: &u64| log.fold_to(3 * at).is_ok();
            let folded = kept.iter().map(StoredRecord::number).filter(has_state);
            assert!(folded.into_iter().all(|at| has_row(&log, at)), "{case}");
            log.append_blocking(&record_after(&log.last(), 1)).unwrap();
            if let Some((repaired, hash)) = repaired.zip(damaged.get(&folder.path().join(name))) {
                assert_eq!(files(&repaired.aside).get(&repaired.aside.join(name)), Some(hash));
            }
        }
    }
}

/// One archive of several blocks, and records after it.
fn long_archive(records: &[StoredRecord]) -> TempDir {
    let folder = folder_with(records);
    RocksLog::open(folder.path()).unwrap().archive(&fold(&records[..2000])).unwrap();
    folder
}

#[test]
fn a_bad_block_costs_its_own_records_and_a_whole_copy_closes_the_gap() {
    let records = chain(2010);
    let folder = long_archive(&records);
    let archive = files_ending(folder.path(), "archive").remove(0);
    let whole = fs::read(&archive).unwrap();
    flip(&archive, |length| length / 2);
    assert!(!repair(folder.path()).unwrap().0.has_lost_its_end);

    let log = RocksLog::open(folder.path()).unwrap();
    let [gap] = log.gaps().unwrap()[..] else { panic!("one gap") };
    let (first, next) = (gap.first.record as usize, gap.next.record as usize);
    assert!(0 < first && next - first < 800 && next < 2000 && gap.resumes.record == 2000, "{gap}");
    assert_eq!(history(&log), ([&records[..first], &records[next..]].concat(), fold(&records)));
    assert_eq!(log.fold_to(gap.first.seq - 1), Ok(fold(&records[..first])));
    assert_eq!(log.fold_to(gap.resumes.seq - 1), Ok(fold(&records[..2000])));
    for seq in [gap.first.seq, gap.next.seq, gap.resumes.seq - 2] {
        assert_eq!(log.fold_to(seq), Err(LogError::Gap(gap.into())));
    }

    fs::write(archive, whole).unwrap();
    assert_eq!((log.gaps(), replay(&log, Fold::default())), (Ok(vec![]), Ok(fold(&records))));
    assert_eq!(damage(folder.path()), []);
}

#[test]
fn an_archive_without_its_index_keeps_the_blocks_that_are_there() {
    let records = chain(2010);
    for (kept_tenths, fewest) in [(10, 2010), (6, 700)] {
        let folder = long_archive(&records);
        let archive = files_ending(folder.path(), "archive").remove(0);
        edit(&archive, |bytes| bytes.truncate(bytes.len() * kept_tenths / 10 - 1));
        repair(folder.path()).unwrap();
        let (kept, end) = history(&RocksLog::open(folder.path()).unwrap());
        assert!(kept.len() >= fewest && end == fold(&records), "{}", kept.len());
    }
}

#[test]
fn records_past_a_break_that_no_snapshot_covers_are_handed_over() {
    let records = chain(50);
    let folder = used_folder(&records);
    edit(&files_ending(folder.path(), "log")[0], |wal| {
        let at = offset_of(records[44].bytes(), wal);
        wal[at + 50] ^= 1;
    });
    let (repaired, beyond) = repair(folder.path()).unwrap();
    assert_eq!((repaired.fold, beyond), (fold(&records[..44]), vec![45, 46, 47, 48, 49]));
    let log = RocksLog::open(folder.path()).unwrap();
    assert!(log.gaps().unwrap()[0].is_lost_end() && has_row(&log, 43) && !has_row(&log, 45));

    fs::remove_file(folder.path().join("log/RESTORED")).unwrap();
    assert!(log.is_just_restored());
}

#[test]
fn a_copy_stays_one_without_its_label_and_through_a_repair() {
    let folder = used_folder(&chain(50));
    RocksLog::open(folder.path()).unwrap().mark_as_copy().unwrap();
    fs::remove_file(folder.path().join("log/COPY")).unwrap();
    assert!(RocksLog::open(folder.path()).unwrap().is_copy());
    flip(&files_ending(folder.path(), "archive")[0], |_| 40);
    repair(folder.path()).unwrap();
    assert!(RocksLog::holds_a_copy(folder.path()));
}

#[test]
fn gaps_outlast_later_repairs_and_go_with_retention() {
    let records = chain(50);
    let folder = used_folder(&records);
    for archive in [1, 0] {
        flip(&files_ending(&folder.path().join("log"), "archive")[archive], |_| 40);
        repair(folder.path()).unwrap();
    }
    fs::remove_file(files_ending(&folder.path().join("log"), "gap").remove(1)).unwrap();
    assert_eq!(damage(folder.path()), [LogError::TakenAway { first: 30, last: 59 }]);
    repair(folder.path()).unwrap();

    let log = RocksLog::open(folder.path()).unwrap();
    let firsts = log.gaps().unwrap().into_iter().map(|gap| gap.first.record);
    assert_eq!(firsts.collect::<Vec<_>>(), [0, 10]);
    assert!((0..50).all(|record| has_row(&log, record)));
    log.expire(Retention { max_age: None, max_bytes: Some(0) }, Timestamp(0)).unwrap();
    assert_eq!((log.gaps(), log.base()), (Ok(vec![]), Ok(fold(&records[..20]))));
}

#[test]
fn a_repair_that_fails_midway_changes_nothing_and_can_be_run_again() {
    let records = chain(50);
    let folder = used_folder(&records);
    flip(&files_ending(folder.path(), "archive")[0], |_| 40);
    let before = files(&folder.path().join("log"));
    let dies = |_: &RocksLog, state: &State, _: &[Event]| {
        assert!(state.next_seq() < 100, "as if it were killed");
        Ok(())
    };
    let first = || RocksLog::repair(folder.path(), Timestamp(0), &dies, &mut |_, _, _| Ok(()));
    assert!(std::panic::catch_unwind(first).is_err() && folder.path().join("repairing").exists());
    assert_eq!(files(&folder.path().join("log")), before);
    assert_eq!(repair(folder.path()).unwrap().0.fold, fold(&records));
}

#[test]
fn writes_go_on_when_a_compaction_meets_a_bad_table() {
    let (folder, records) = (tempfile::tempdir().unwrap(), chain(900));
    let mut parts = records.chunks(300);
    append(folder.path(), parts.next().unwrap());
    append(folder.path(), parts.next().unwrap());
    flip(&files_ending(folder.path(), "sst")[0], |length| length / 2);
    for part in parts.next().unwrap().chunks(50) {
        append(folder.path(), part);
    }
    let log = RocksLog::open(folder.path()).unwrap();
    log.save_snapshot(&fold(&records)).unwrap();
    assert!(log.archive(&fold(&records)).is_err_and(|error| error.is_damage()));
    (0..200).for_each(|_| log.append_blocking(&record_after(&log.last(), 1)).unwrap());
    assert!(matches!(damage(folder.path())[..], [LogError::Damaged { .. }]));
}
