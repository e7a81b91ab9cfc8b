use std::{fs, ops::RangeInclusive, process::Command, thread};

use libtest_mimic::Trial;
use orch_core::{protocol::session::OutputStream::Stdout, spec::OutputLimits};
use orch_reconciler::run::{Launch, RunEnd, RunId};

use crate::{fixture::*, needing, trials};

pub(crate) fn all() -> Vec<Trial> {
    let mut all = trials![
        a_million_lines_arrive_once_across_rotations_runs_and_agents,
        rotation_reports_its_gap_by_offset,
        a_reader_overtaken_by_rotation_never_gets_the_wrong_bytes,
    ];
    let may_mount = Command::new("unshare").args(["--mount", "true"]).output();
    let may_mount = may_mount.is_ok_and(|output| output.status.success());
    let full_disk = trials![a_full_disk_costs_output_but_not_the_task];
    all.extend(full_disk.into_iter().map(|trial| needing("the right to mount", may_mount, trial)));
    all
}

fn lines(numbers: RangeInclusive<u32>) -> Vec<u8> {
    numbers.flat_map(|number| format!("{number}\n").into_bytes()).collect()
}

fn limited(launch: Launch, max_file_bytes: u64, max_files: u32) -> Launch {
    Launch { output: OutputLimits { max_file_bytes, max_files }, ..launch }
}

/// Reads until `until`, checks every byte, and returns how many were skipped as gaps.
fn follow(host: &Host, expected: &[u8], mut offset: usize, until: usize) -> usize {
    let mut skipped = 0;
    wait_until("the output", || {
        loop {
            let (start, bytes) = host.read(Stdout, offset as u64);
            if bytes.is_empty() {
                return offset >= until;
            }
            let start = start as usize;
            assert!(start >= offset && expected[start..].starts_with(&bytes), "wrong at {start}");
            skipped += start - offset;
            offset = start + bytes.len();
        }
    });
    skipped
}

fn a_million_lines_arrive_once_across_rotations_runs_and_agents() {
    let mut host = Host::new();
    let expected = lines(1..=1_000_000);
    let first = shell(RUN, &format!("seq 300000; {AWAIT_RELEASE}; seq 300001 600000"));
    host.start(limited(first, 100_000, 100));
    host.restart();
    host.processes.adopt(RUN);
    host.started();
    host.release();
    assert_eq!(host.ended(), exited(0));
    host.start(limited(shell(RunId { run: 1, ..RUN }, "seq 600001 1000000"), 100_000, 100));
    assert_eq!(follow(&host, &expected, 0, expected.len()), 0);
    assert_eq!(host.ended(), exited(0));
    assert!(fs::read(host.folder().with_file_name("0.stdout")).unwrap().ends_with(b"\n1000000\n"));
}

fn rotation_reports_its_gap_by_offset() {
    let expected = lines(1..=4000);
    for max_files in [1, 3] {
        let mut host = Host::new();
        for (run, script) in (0..).zip(["seq 3900", "seq 3901 4000"]) {
            host.run(limited(shell(RunId { run, ..RUN }, script), 1024, max_files));
        }
        let kept = (max_files as usize - 1) * 1024 + expected.len() % 1024;
        assert_eq!(follow(&host, &expected, 0, expected.len()), expected.len() - kept);
    }
}

fn a_reader_overtaken_by_rotation_never_gets_the_wrong_bytes() {
    let expected = lines(1..=200_000);
    for max_files in [1, 2] {
        let mut host = Host::new();
        host.start(limited(shell(RUN, "seq 200000"), 1024, max_files));
        follow(&host, &expected, 0, expected.len());
        assert_eq!(host.ended(), exited(0));
    }
}

fn a_full_disk_costs_output_but_not_the_task() {
    let folder = tempfile::tempdir().unwrap();
    // The small disk exists only for this thread and what it starts.
    let in_own_mount_namespace = || {
        // SAFETY: this flag leaves the table of descriptors shared.
        unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWNS) }.unwrap();
        let script = r#"mount --make-rprivate / && mount -t tmpfs -o size=1m tmpfs "$0""#;
        let mount = Command::new("sh").args(["-c", script]).arg(folder.path()).status();
        assert!(mount.unwrap().success());
        fill_and_free_the_disk(Host::at(folder.path(), ANY_CGROUP));
    };
    thread::scope(|scope| scope.spawn(in_own_mount_namespace).join()).unwrap();
}

fn fill_and_free_the_disk(mut host: Host) {
    let expected = lines(1..=200_000);
    let script = "seq 10; until [ -s ../0.stdout ]; do sleep 0.01; done
                  cat /dev/zero >filler 2>&-; seq 11 100000; exit 5";
    assert_eq!(host.run(shell(RUN, script)), exited(5));
    assert_eq!(host.adopt_ended(RUN), exited(5));

    let second = shell(RunId { run: 1, ..RUN }, "seq 100001 200000");
    host.processes.launch(second.clone());
    let end = host.ended();
    assert!(matches!(&end, RunEnd::StartFailed { message, .. } if message.contains("No space")));

    fs::remove_file(host.folder().join("filler")).unwrap();
    assert_eq!(host.run(second), exited(0));
    let skipped = follow(&host, &expected, 0, expected.len());
    assert!(skipped > 0 && skipped < lines(11..=100_000).len(), "{skipped}");
}
