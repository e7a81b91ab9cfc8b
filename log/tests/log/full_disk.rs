//! A disk that really fills up: a small tmpfs, which takes the right to mount.

use std::{fs, path::Path, process::Command};

use orch_log::RocksLog;
use orch_record::{Fold, LogError};

use crate::{chain, fold, needs::skip, record_after, replay};

struct SmallDisk(tempfile::TempDir);

impl SmallDisk {
    fn mount() -> Option<Self> {
        let folder = tempfile::tempdir().unwrap();
        let mut mount = Command::new("mount");
        mount.args(["-t", "tmpfs", "-o", "size=8m", "tmpfs"]).arg(folder.path());
        if mount.output().is_ok_and(|mounted| mounted.status.success()) {
            return Some(SmallDisk(folder));
        }
        skip("the right to mount");
        None
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn fill(&self) {
        let error = fs::write(self.path().join("filler"), vec![1; 9 << 20]).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
    }

    /// A removal would free nothing while another test's new child still has the file open.
    fn make_room(&self) {
        fs::write(self.path().join("filler"), "").unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(self.path()).status();
    }
}

#[track_caller]
fn assert_full<T: std::fmt::Debug>(result: Result<T, LogError>) {
    assert!(matches!(result, Err(LogError::Full { .. })), "{result:?}");
}

#[test]
fn a_full_disk_refuses_appends_loses_nothing_and_recovers_without_a_restart() {
    let Some(disk) = SmallDisk::mount() else { return };
    let log = RocksLog::open(disk.path()).unwrap();
    let mut acknowledged = Vec::new();
    for events in [3, 2000, 1] {
        disk.fill();
        let refusal = loop {
            let record = record_after(&log.last(), events);
            match log.append_blocking(&record) {
                Ok(()) => acknowledged.push(record),
                refusal => break refusal,
            }
        };
        assert_full(refusal);
        assert_full(log.append_blocking(&record_after(&log.last(), 1)));
        assert_full(log.put_derived(b"key", Some(b"value")));
        assert_eq!(replay(&log, Fold::default()), Ok(fold(&acknowledged)));
        assert!(matches!(RocksLog::open(disk.path()), Err(LogError::Locked { .. })));

        disk.make_room();
        let other = record_after(&log.last(), 2);
        log.append_blocking(&other).unwrap();
        acknowledged.push(other);
    }
    drop(log);
    let log = RocksLog::open(disk.path()).unwrap();
    assert_eq!(log.read_blocking(0, usize::MAX).unwrap(), acknowledged);
}

#[test]
fn a_log_opens_on_a_full_disk() {
    let Some(disk) = SmallDisk::mount() else { return };
    let records = chain(4);
    RocksLog::open(disk.path()).unwrap().append_copies(&records[..3]).unwrap();
    disk.fill();
    let log = RocksLog::open(disk.path()).unwrap();
    assert_eq!(replay(&log, Fold::default()), Ok(fold(&records[..3])));
    assert_full(log.append_blocking(&records[3]));
    disk.make_room();
    assert_eq!(log.append_blocking(&records[3]), Ok(()));
}

#[test]
fn a_new_log_on_a_full_disk_can_be_made_later() {
    let Some(disk) = SmallDisk::mount() else { return };
    disk.fill();
    assert_full(RocksLog::open(disk.path()));
    disk.make_room();
    assert_eq!(RocksLog::open(disk.path()).unwrap().append_blocking(&chain(1)[0]), Ok(()));
}

#[test]
fn a_snapshot_that_does_not_fit_leaves_the_one_before() {
    let Some(disk) = SmallDisk::mount() else { return };
    let (log, records) = (RocksLog::open(disk.path()).unwrap(), chain(2));
    log.append_copies(&records).unwrap();
    let (older, newer) = (fold(&records[..1]), fold(&records));
    log.save_snapshot(&older).unwrap();
    disk.fill();
    assert_full(log.save_snapshot(&newer));
    assert_eq!(log.load_snapshot(), Ok(Some(older)));
}
