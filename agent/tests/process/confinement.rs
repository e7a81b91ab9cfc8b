//! Users, limits, isolation, and commands beside a task.

use std::{fs, path::Path, process::Command};

use libtest_mimic::Trial;
use orch_agent::drivers::Driver;
use orch_core::{
    protocol::query::{Exec, ExecOutput},
    spec::Limits,
};
use orch_reconciler::run::{Launch, Mount, RunEnd};

use crate::{
    fixture::{AWAIT_RELEASE, Host, RUN, exited, is_running, kill, run_of, shell, wait_until},
    needing, trials,
};

pub(crate) fn all() -> Vec<Trial> {
    let is_root = rustix::process::geteuid().is_root();
    let for_root = trials![
        a_task_runs_as_its_user_and_reaches_its_folder,
        a_kill_for_memory_differs_from_another_and_leaves_no_cgroup,
        process_and_cpu_limits_hold,
        an_isolated_task_ends_with_its_supervisor,
    ];
    let mut all = trials![
        a_wrong_user_or_workdir_is_named,
        a_task_runs_without_the_cgroups_for_its_limits,
        a_command_beside_a_task_dies_with_its_caller,
    ];
    all.extend(for_root.into_iter().map(|trial| needing("root", is_root, trial)));
    let namespaces = ["--map-root-user", "--pid", "--fork", "--mount-proc", "/bin/true"];
    let tried = Command::new("/usr/bin/unshare").args(namespaces).output();
    let may_isolate = is_root || tried.is_ok_and(|output| output.status.success());
    let isolating = trials![an_isolated_task_sees_its_mounts_and_its_own_processes];
    all.extend(isolating.into_iter().map(|trial| needing("namespaces", may_isolate, trial)));
    all
}

fn failure(host: &mut Host, launch: Launch) -> String {
    host.processes.launch(launch);
    match host.ended() {
        RunEnd::StartFailed { code: 126, message } => message,
        other => panic!("{other:?}"),
    }
}

fn a_task_runs_as_its_user_and_reaches_its_folder() {
    let mut host = Host::new();
    fs::create_dir_all(host.folder().join("inner")).unwrap();
    let script = "id -un; id -G; echo $USER; cd $PWD/.. && touch mine; ls ..; echo ${OLDPWD##*/}";
    let (user, workdir) = (Some("daemon:4321".into()), Some("inner".into()));
    assert_eq!(host.run(Launch { user, workdir, ..shell(RUN, script) }), exited(0));
    assert_eq!(host.stdout(), "daemon\n4321\ndaemon\n0\ninner\n");
    assert!(host.folder().join("mine").exists());
}

fn a_wrong_user_or_workdir_is_named() {
    let mut host = Host::new();
    for (seq, user) in (1..).zip(["no-such-one", "root:no-such-one", "4294967295"]) {
        let launch = Launch { user: Some(user.into()), ..shell(run_of(seq), "true") };
        let message = failure(&mut host, launch);
        assert!(message.contains("this host has no"), "{message}");
    }
    let launch = Launch { workdir: Some("/no/such".into()), ..shell(run_of(9), "true") };
    assert!(failure(&mut host, launch).contains("the workdir /no/such"));
}

const SMALL: Limits = Limits {
    memory_bytes: Some(16 << 20),
    cpu_millis: None,
    pids: None,
    disk_bytes: None,
    pins_cores: false,
};

/// The folders of the process's cgroups that differ from this one's.
fn cgroups_of(pid: u32) -> Vec<String> {
    let own = fs::read_to_string("/proc/self/cgroup").unwrap();
    let theirs = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    let changed = theirs.lines().filter(|line| !own.lines().any(|ours| ours == *line));
    let folder = |line: &str| line.split_once(':').unwrap().1.replacen(':', "", 1);
    let folders = changed.map(|line| format!("/sys/fs/cgroup/{}", folder(line)));
    folders.filter(|folder| Path::new(folder).exists()).collect()
}

fn a_kill_for_memory_differs_from_another_and_leaves_no_cgroup() {
    let mut host = Host::new();
    let greedy = shell(RUN, &format!("{AWAIT_RELEASE}; head -c 100000000 /dev/zero | tail"));
    let cgroups = cgroups_of(host.start(Launch { limits: SMALL, ..greedy }));
    assert_eq!(cgroups.len(), 1, "only the memory controller has a cgroup: {cgroups:?}");
    host.release();
    let end = host.ended();
    let RunEnd::OutOfMemory { limit, peak } = end else { panic!("{end:?}") };
    assert_eq!((Some(limit), peak.div_ceil(4 << 20) >= 4), (SMALL.memory_bytes, true));
    assert!(!Path::new(&cgroups[0]).exists());
    assert_eq!(host.run(Launch { limits: SMALL, ..shell(run_of(2), "kill -9 $$") }), exited(137));
    drop(host);
    assert!(!Path::new(&cgroups[0]).parent().unwrap().exists());
}

fn process_and_cpu_limits_hold() {
    let mut host = Host::new();
    let limits = Limits { pids: Some(3), ..Limits::default() };
    let forks = shell(RUN, "for n in 1 2 3 4; do sleep 900 & echo $n; done");
    assert_ne!(host.run(Launch { limits, ..forks }), exited(0));
    assert_eq!(host.stdout(), "1\n2\n");

    let limits = Limits { cpu_millis: Some(20), ..Limits::default() };
    let pid = host.start(Launch { limits, ..shell(run_of(2), "while :; do :; done") });
    wait_until("it is throttled", || {
        let read = |cgroup| fs::read_to_string(format!("{cgroup}/cpu.stat"));
        let counts: String = cgroups_of(pid).into_iter().flat_map(read).collect();
        counts.lines().any(|line| line.starts_with("nr_throttled") && !line.ends_with(" 0"))
    });
    host.processes.stop(run_of(2));
    assert_eq!(host.ended(), exited(143));
}

fn a_task_runs_without_the_cgroups_for_its_limits() {
    let mut host = Host::with_cgroups(&[]);
    assert_eq!(host.run(Launch { limits: SMALL, ..shell(RUN, "exit 3") }), exited(3));
}

fn an_isolated_task_sees_its_mounts_and_its_own_processes() {
    let (mut host, volume) = (Host::new(), tempfile::tempdir().unwrap());
    fs::write(volume.path().join("given"), "given\n").unwrap();
    let mount = |target: &str, read_only| Mount::new(volume.path(), target, read_only);
    let script = format!(
        "echo $$ $PWD /proc/[0-9]*; cat /data/ro/given; touch /data/rw/made /tmp/own mine; \
         for closed in /data/ro/no /etc/orch-test; do test -w ${{closed%/*}} && echo open; done; \
         test ! -e {}",
        host.root.display()
    );
    let mounts = vec![mount("/data/ro", true), mount("/data/rw", false)];
    assert_eq!(host.run(Launch { isolated: true, mounts, ..shell(RUN, &script) }), exited(0));
    assert_eq!(host.stdout(), "2 /local /proc/1 /proc/2\ngiven\n");
    assert!(volume.path().join("made").exists() && host.folder().join("mine").exists());

    let mounts = vec![mount("/etc/orch-test/certs", true)];
    let script = "test -s /etc/orch-test/certs/given -a -s /etc/passwd -a ! -w /etc/passwd";
    assert_eq!(host.run(Launch { isolated: true, mounts, ..shell(run_of(3), script) }), exited(0));
    assert!(!Path::new("/etc/orch-test").exists());

    let mounts = vec![Mount { source: "/no/such".into(), ..mount("/data", false) }];
    let message = failure(&mut host, Launch { isolated: true, mounts, ..shell(run_of(2), "true") });
    assert!(message.contains("cannot mount /no/such at /data"), "{message}");
}

fn an_isolated_task_ends_with_its_supervisor() {
    let mut host = Host::with_cgroups(&[]);
    let launch = Launch { isolated: true, unprivileged: true, ..shell(RUN, "id -u; sleep 900") };
    let pid = host.start(launch);
    host.await_stdout("65534");
    kill(crate::fixture::parent(pid));
    assert_eq!(host.ended(), RunEnd::SupervisorDied);
    assert!(!is_running(pid));
}

fn a_command_beside_a_task_dies_with_its_caller() {
    let mut host = Host::new();
    host.start(shell(RUN, AWAIT_RELEASE));
    let exec = |command: &[&str]| {
        let command = command.iter().map(|word| word.to_string()).collect();
        host.processes.exec(RUN, Exec { command, terminal: None })
    };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let refused = runtime.block_on(exec(&["no-such-program"])).err().unwrap();
    assert!(refused.to_string().contains("not found"), "{refused}");
    let mut execution = runtime.block_on(exec(&["sh", "-c", "echo $$; exec sleep 900"])).unwrap();
    let Some(ExecOutput::Bytes(_, pid)) = execution.output.blocking_recv() else { panic!() };
    let pid = String::from_utf8_lossy(&pid).trim().parse().unwrap();
    assert!(is_running(pid));
    drop(execution);
    wait_until("it has been killed", || !is_running(pid));
    host.release();
    assert_eq!(host.ended(), exited(0));
}
