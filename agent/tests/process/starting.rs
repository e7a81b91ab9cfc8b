use std::{
    collections::BTreeMap,
    env, fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use libtest_mimic::Trial;
use orch_core::protocol::session::OutputStream;
use orch_reconciler::run::{RunEnd, RunEvent};

use crate::{fixture::*, trials};

pub(crate) fn all() -> Vec<Trial> {
    trials![
        exit_code_and_both_streams_are_kept,
        death_by_signal_is_128_plus_its_number,
        a_command_that_cannot_start_says_why,
        the_program_is_found_in_the_tasks_own_path,
        a_task_gets_exactly_its_environment,
        a_task_inherits_no_files_or_signal_settings,
        a_long_relative_folder_works,
        a_dead_forker_is_replaced,
        a_dead_spare_is_replaced,
        many_tasks_at_once_each_report_their_own_end,
        attempts_are_listed_until_removed,
    ]
}

fn exit_code_and_both_streams_are_kept() {
    let mut host = Host::new();
    assert_eq!(host.run(shell(RUN, "pwd; echo oops >&2; exit 7")), exited(7));
    assert_eq!(Path::new(host.stdout().trim_end()), host.folder());
    assert_eq!(host.read(OutputStream::Stderr, 0), (0, b"oops\n".into()));
}

fn death_by_signal_is_128_plus_its_number() {
    assert_eq!(Host::new().run(shell(RUN, "kill -PIPE $$")), exited(141));
}

fn a_command_that_cannot_start_says_why() {
    let mut host = Host::new();
    let (long_name, huge_argument) = ("x".repeat(100_000), "x".repeat(4 << 20));
    let cases: [(&[&str], i32, &str); 7] = [
        (&["no-such-program"], 127, "\"no-such-program\": not found in the task's PATH"),
        (&["/no/such/program"], 127, "was not found"),
        (&["/etc/passwd"], 126, "Permission denied"),
        (&[], 126, "the command is empty"),
        (&["echo", "a\0b"], 126, "NUL byte"),
        (&[&long_name], 126, "too long"),
        (&["echo", &huge_argument], 126, "Argument list too long"),
    ];
    for (seq, (words, expected_code, cause)) in (0..).zip(cases) {
        host.processes.launch(command(run_of(seq), words));
        let end = host.ended();
        let RunEnd::StartFailed { code, message } = &end else { panic!("{end:?}") };
        assert!(*code == expected_code && message.contains(cause), "{end:?}");
        assert_eq!(host.adopt_ended(run_of(seq)), end);
    }
}

fn the_program_is_found_in_the_tasks_own_path() {
    let mut host = Host::new();
    std::os::unix::fs::symlink("/bin/echo", host.root.join("greet")).unwrap();
    let mut launch = command(RUN, &["greet", "hello"]);
    launch.env.insert("PATH".into(), format!("/nowhere:{}", host.root.display()));
    assert_eq!(host.run(launch), exited(0));
    assert_eq!(host.stdout(), "hello\n");
}

fn a_task_gets_exactly_its_environment() {
    let mut host = Host::new();
    let mut launch = command(RUN, &["env"]);
    launch.env = [("ONLY".into(), "$this one".into())].into();
    assert_eq!(host.run(launch), exited(0));
    assert_eq!(host.stdout(), "ONLY=$this one\n");
}

fn a_task_inherits_no_files_or_signal_settings() {
    let stray = tempfile::NamedTempFile::new().unwrap();
    let _inheritable = rustix::io::dup(&stray).unwrap();
    let mut host = Host::new();
    let pid = host.start(command(RUN, &["sleep", "1000"]));
    let open_files = |pid: u32| -> Vec<PathBuf> {
        let entries = fs::read_dir(format!("/proc/{pid}/fd")).unwrap();
        entries.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok()).collect()
    };
    wait_until("the loader has closed its files", || open_files(pid).len() == 3);
    assert_eq!(open_files(pid)[0], Path::new("/dev/null"));
    assert!(!open_files(parent(pid)).contains(&stray.path().to_owned()));
    for field in ["SigBlk", "SigIgn"] {
        assert_eq!(status_field(pid, field).unwrap(), "0".repeat(16), "{field}");
    }
}

fn a_long_relative_folder_works() {
    let folder = tempfile::tempdir().unwrap();
    let up: PathBuf = env::current_dir().unwrap().components().map(|_| "..").collect();
    let root = up.join(folder.path().strip_prefix("/").unwrap()).join("long name/".repeat(60));
    let mut host = Host::at(&root, ANY_CGROUP);
    assert_eq!(host.run(shell(RUN, "echo hi")), exited(0));
    assert_eq!(host.stdout(), "hi\n");
}

fn a_dead_forker_is_replaced() {
    let mut host = Host::new();
    let pid = host.start(shell(RUN, AWAIT_RELEASE));
    kill(parent(parent(pid)));
    assert_eq!(host.run(shell(run_of(2), "exit 2")), exited(2));
    host.release();
    assert_eq!(host.ended(), exited(0));
}

fn a_dead_spare_is_replaced() {
    let mut host = Host::new();
    let supervisor = parent(host.start(shell(RUN, AWAIT_RELEASE)));
    let forker = parent(supervisor);
    let spare = || {
        let children = std::fs::read_to_string(format!("/proc/{forker}/task/{forker}/children"));
        let children = children.unwrap();
        children.split_whitespace().map(|pid| pid.parse().unwrap()).find(|pid| *pid != supervisor)
    };
    wait_until("there is a spare", || spare().is_some());
    kill(spare().unwrap());
    assert_eq!(host.run(shell(run_of(2), "exit 2")), exited(2));
    host.release();
    assert_eq!(host.ended(), exited(0));
}

fn many_tasks_at_once_each_report_their_own_end() {
    let mut host = Host::new();
    for seq in 0..200 {
        host.processes.launch(shell(run_of(seq), &format!("exit {seq}")));
    }
    let mut has_ended = BTreeMap::new();
    for _ in 0..400 {
        match host.event() {
            RunEvent::Preparing { .. } | RunEvent::Unit { .. } => panic!("not a process's event"),
            RunEvent::Started { id, .. } => assert_eq!(has_ended.insert(id, false), None),
            RunEvent::Ended { id, end } => {
                assert_eq!(has_ended.insert(id, true), Some(false));
                assert_eq!(end, exited(id.attempt.seq as i32));
            }
        }
    }
}

fn attempts_are_listed_until_removed() {
    let mut host = Host::new();
    host.processes.renew_lease(std::time::Duration::ZERO).unwrap();
    host.run(shell(RUN, "mkdir -p a/b; echo hi"));
    fs::set_permissions(host.folder().join("a"), fs::Permissions::from_mode(0o500)).unwrap();
    assert_eq!(host.processes.attempts_on_disk().unwrap(), [RUN.attempt]);
    for _ in 0..2 {
        host.processes.remove_attempt(RUN.attempt).unwrap();
    }
    assert_eq!(host.processes.attempts_on_disk().unwrap(), []);
    assert_eq!(host.read(OutputStream::Stdout, 1), (1, vec![]));
}
