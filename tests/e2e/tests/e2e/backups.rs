//! Archives, retention, backups and restores on one machine.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use orch_harness::{Daemon, Machine, files_ending_in, files_under, is_running, wait_until};

use crate::{AWAIT_GO, idle_service, oversized_job, script_job};

const RECORD_START: &str = "echo $ORCH_JOB/$ORCH_INDEX >>$S/starts";

#[test]
fn finished_work_stays_finished_and_replays_across_archives() {
    let mut orch = Machine::up();
    orch.submit(&script_job("once", "batch", RECORD_START, ""));
    orch.wait_for_phase("once", "completed");
    let events = orch.events(&[]);
    assert_eq!(orch.json(&["store", "compact"])["archived_events"], events.len());
    orch.submit(&oversized_job("later"));
    orch.daemon.terminate();
    orch.ok(&["store", "compact"]);
    fs::remove_dir_all(orch.data_dir().join("log/snapshots")).unwrap();
    orch.start();

    orch.ok(&["run", "--", "true"]);
    assert_eq!(orch.events(&[])[..events.len()], events);
    let live = orch.json(&["status", "--digest"]);
    let replayed = orch.json(&["replay", "--from", "0", "--to", &live["seq"].to_string()]);
    assert_eq!(replayed["digest"], live["digest"]);
    assert_eq!(orch.sandbox.lines("starts"), ["once/0"]);

    let archive = files_ending_in(orch.data_dir(), "archive").remove(0);
    orch.daemon.terminate();
    fs::write(&archive, &fs::read(&archive).unwrap()[..100]).unwrap();
    orch.run(&["store", "verify"]).exits(1).says(archive.to_str().unwrap());
    orch.start();
}

#[test]
fn what_retention_has_removed_is_named_and_the_rest_still_replays_and_backs_up() {
    let mut orch = Machine::up_in(Default::default(), &["--retain-size", "1B"]);
    orch.submit(&oversized_job("old"));
    orch.ok(&["store", "compact"]);
    orch.submit(&oversized_job("new"));
    let first = orch.json(&["store", "compact"])["first_seq"].as_u64().unwrap();
    let missing = format!("from seq 0 to {}", first - 1);
    for is_running in [true, false] {
        orch.run(&["replay", "--from", "0"]).exits(1).says(&missing);
        orch.run(&["tail", "events", "--from", "1", "--no-follow"]).exits(1).says(&missing);
        assert!(orch.ok(&["tail", "events", "--no-follow"]).contains("new"));
        assert_eq!(orch.json(&["store", "verify"])["from"], first);
        let replayed = orch.json(&["replay", "--from", &first.to_string()]);
        assert_eq!(replayed["jobs"].as_array().unwrap().len(), 2);
        if is_running {
            let mut following = orch.spawn(&["tail", "events"]);
            wait_until("recent events", || following.stdout().contains("new"));
            following.signal(rustix::process::Signal::KILL);
            orch.daemon.terminate();
        }
    }
    let digest = orch.json(&["store", "backup", "backup"])["digest"].take();
    let (other, key) = (orch.sandbox.cli("other"), "data/cluster.key");
    assert_eq!(other.json(&["store", "restore", "backup", "--cluster-key", key])["digest"], digest);
    assert_eq!(other.json(&["store", "verify"])["digest"], digest);
}

#[test]
fn a_backup_under_load_restores_on_an_empty_machine_with_its_digest_and_secrets() {
    let mut orch = Machine::up();
    orch.set_secret("word", "hunter2");
    let done = AtomicBool::new(false);
    let backup = thread::scope(|scope| {
        scope.spawn(|| {
            for round in (0..500).take_while(|_| !done.load(Ordering::Relaxed)) {
                orch.submit(&script_job(&format!("load-{round}"), "batch", "true", "count: 5"));
            }
        });
        wait_until("some load", || orch.seq() > 100);
        let backup = orch.run(&["store", "backup", "backup", "--json"]);
        done.store(true, Ordering::Relaxed);
        backup.exits(0).json()
    });
    let then = orch.json(&["replay", "--from", "0", "--to", &backup["seq"].to_string()]);
    assert_eq!(backup["digest"], then["digest"]);
    orch.daemon.terminate();

    let empty = orch.sandbox.cli("empty");
    let restored = empty.json(&["store", "restore", "backup", "--cluster-key", "data/cluster.key"]);
    assert_eq!(restored["digest"], then["digest"]);
    assert_eq!(empty.json(&["replay", "--from", "0"])["digest"], then["digest"]);
    let mut daemon = Daemon::new(&empty, &["up"]);
    daemon.start(1);
    empty.submit(&script_job("reads", "batch", "echo $W >$S/word", "env: {W: '${secret.word}'}"));
    assert_eq!(orch.sandbox.wait_for_lines("word", 1), ["hunter2"]);
}

#[test]
fn a_rewound_log_neither_kills_nor_repeats_work() {
    let mut orch = Machine::up_in(Default::default(), &["--cpu", "2", "--memory", "64GiB"]);
    let service =
        |name, more| script_job(name, "service", &format!("{RECORD_START}; exec sleep 900"), more);
    let large = "resources: {cpu: 1.5}";
    orch.submit(&service("steady", ""));
    orch.submit(&service("updated", ""));
    orch.submit(&script_job("ending", "batch", &format!("{RECORD_START}; {AWAIT_GO}"), large));
    orch.sandbox.wait_for_lines("starts", 3);
    orch.submit(&script_job("waiting", "batch", RECORD_START, &format!("count: 3\n{large}")));
    orch.ok(&["store", "backup", "backup"]);

    orch.sandbox.write("go", "");
    orch.wait_for_phase("waiting", "completed");
    orch.submit(&service("updated", "env: {V: two}"));
    orch.submit(&service("new", "count: 2\nports: {http: dynamic}"));
    orch.submit(&script_job("brief", "batch", RECORD_START, ""));
    orch.wait_for_phase("brief", "completed");
    let starts = orch.sandbox.wait_for_lines("starts", 10);
    let pids = |orch: &Machine| {
        [("steady", 1), ("updated", 1), ("new", 2)]
            .map(|(job, count)| orch.wait_for_pids(job, count))
    };
    let before = pids(&orch);
    orch.daemon.kill();

    orch.run(&["store", "restore", "backup"]).exits(1).says("--overwrite");
    assert!(orch.ok(&["store", "restore", "backup", "--overwrite"]).contains("replaced-"));
    orch.start();
    for job in ["ending", "waiting", "brief"] {
        orch.wait_for_phase(job, "completed");
    }
    orch.crash_and_restart();
    orch.ok(&["run", "--", "true"]);
    assert_eq!(pids(&orch), before);
    assert!(before.concat().into_iter().all(is_running));
    assert_eq!(orch.sandbox.lines("starts"), starts);
    assert_eq!(orch.job("updated")["version"], 2);

    assert!(orch.ok(&["why", "new"]).contains("brought back version 1 of new"));
    orch.stop_job("new");
    assert!(!before[2].iter().copied().any(is_running));
    orch.ok(&["store", "verify"]);
}

#[test]
fn a_refused_restore_says_why_and_changes_nothing() {
    let (orch, stranger) = (Machine::up(), Machine::up());
    orch.submit(&idle_service("web", "count: 0"));
    orch.ok(&["store", "backup", "backup"]);
    orch.run(&["store", "backup", "."]).exits(2).says("not a file");
    orch.run(&["store", "restore", "backup", "--overwrite"]).exits(1).says("stop it");

    let empty = orch.sandbox.cli("empty");
    let restore = |file, key: &str| empty.run(&["store", "restore", file, "--cluster-key", key]);
    empty.run(&["store", "restore", "backup"]).exits(2).says("--cluster-key");
    let other_key = stranger.data_dir().join("cluster.key");
    restore("backup", other_key.to_str().unwrap()).exits(1).says("another cluster");
    restore("data/cluster.key", "data/cluster.key").exits(1).says("not made by");
    let whole = fs::read(orch.sandbox.root().join("backup")).unwrap();
    orch.sandbox.write("cut", &whole[..whole.len() - 2]);
    restore("cut", "data/cluster.key").exits(1).says("cut short");
    assert!(files_under(empty.data_dir()).is_empty());
}
