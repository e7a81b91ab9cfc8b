//! Tables that were kept as the log grew equal those that are made from it in one go.

use std::fs;

use orch_core::FormatVersion;
use orch_e2e::frozen::{copy_files, folder_of};
use orch_harness::{Cli, Daemon, Machine, Sandbox, files_ending_in};
use serde_json::{Value, json};

use super::{assert_events_are_those_of_the_log, rows, values};
use crate::{idle_service, oversized_job, repair::flip_a_bit, script_job};

const TABLES: [&str; 8] =
    ["events", "jobs", "versions", "attempts", "hosts", "offers", "bids", "rollouts"];

/// Every table, and the usage until a time that has passed. Only events are added by a start.
fn dump(cli: &Cli, last: &Value) -> Value {
    let only = |table| {
        if table == "events" { format!("WHERE seq <= {}", last["seq"]) } else { String::new() }
    };
    let all = |table| json!(rows(cli, &format!("SELECT * FROM {table} {}", only(table))));
    let usage = cli.json(&["usage", "--by", "user,job", "--until", last["time"].as_str().unwrap()]);
    json!([TABLES.map(all), usage])
}

fn last_event(cli: &Cli) -> Value {
    rows(cli, "SELECT seq, time FROM events ORDER BY seq DESC LIMIT 1").remove(0)
}

/// The server has no other news meanwhile.
#[track_caller]
fn assert_equal_to_a_rebuild(cli: &Cli) {
    let last = last_event(cli);
    let kept = dump(cli, &last);
    fs::remove_dir_all(cli.data_dir().join("tables")).unwrap();
    assert_eq!(dump(cli, &last), kept);
    assert!(cli.data_dir().join("tables").exists());
}

/// With a query at each turn, so that rows change in many transactions.
fn work(orch: &Machine, round: &str) {
    let look = || drop(rows(orch, "SELECT count(*) FROM attempts"));
    let (batch, service) = (format!("batch-{round}"), format!("service-{round}"));
    orch.submit(&script_job(&batch, "batch", "exit $ORCH_INDEX", "count: 3"));
    look();
    orch.submit(&idle_service(&service, ""));
    orch.wait_for_pids(&service, 1);
    look();
    orch.wait_for_end(&batch);
    orch.stop_job(&service);
    look();
}

#[test]
fn after_a_crash_archiving_a_restore_and_a_repair() {
    let mut orch = Machine::up();
    work(&orch, "a");
    orch.ok(&["store", "compact"]);
    orch.crash_and_restart();
    work(&orch, "b");
    orch.ok(&["stop", "--purge", "service-a"]);
    orch.ok(&["store", "compact"]);
    assert!(!orch.daemon.log().contains("made again"), "{}", orch.daemon.log());
    assert_equal_to_a_rebuild(&orch);
    assert_events_are_those_of_the_log(&orch);

    orch.submit(&oversized_job("kept"));
    orch.ok(&["store", "compact"]);
    orch.ok(&["store", "backup", "backup"]);
    orch.submit(&oversized_job("undone"));
    let undone = "SELECT count(*) FROM jobs WHERE job = 'undone'";
    assert_eq!(values(&orch, undone), json!([[1]]));
    orch.daemon.terminate();
    fs::remove_file(&files_ending_in(&orch.data_dir().join("log"), "archive")[1]).unwrap();
    orch.ok(&["store", "repair"]);
    orch.start();
    let known = "SELECT (SELECT count(*) FROM events WHERE job = 'batch-b'), \
        (SELECT phase FROM jobs WHERE job = 'service-b'), \
        (SELECT removed IS NOT NULL FROM jobs WHERE job = 'service-a')";
    assert_eq!(values(&orch, known), json!([[0, "stopped", 1]]));
    assert_equal_to_a_rebuild(&orch);

    orch.daemon.terminate();
    orch.ok(&["store", "restore", "backup", "--overwrite"]);
    orch.start();
    assert_eq!(values(&orch, undone), json!([[0]]));
    assert_events_are_those_of_the_log(&orch);
}

#[test]
fn rows_leave_with_their_events() {
    let mut orch = Machine::up();
    work(&orch, "old");
    for job in ["batch-old", "service-old"] {
        orch.ok(&["stop", "--purge", job]);
    }
    orch.ok(&["store", "compact"]);
    work(&orch, "new");
    let jobs = "SELECT DISTINCT job FROM attempts UNION SELECT job FROM jobs UNION \
        SELECT job FROM versions UNION SELECT job FROM bids UNION SELECT job FROM offers";
    assert_eq!(rows(&orch, jobs).len(), 4);
    orch.daemon.terminate();
    let first = orch.json(&["store", "compact", "--retain-size", "1B"])["first_seq"].take();
    orch.start();
    assert_eq!(values(&orch, jobs), json!([["batch-new"], ["service-new"]]));
    assert_eq!(values(&orch, "SELECT min(seq) FROM events"), json!([[first]]));
    orch.run(&["usage", "--since", "1d"]).exits(0).says("retention has removed");
    assert_equal_to_a_rebuild(&orch);
}

#[test]
fn a_harmed_file_is_made_again() {
    let mut orch = Machine::up();
    orch.ok(&["run", "--name", "findable", "--", "true"]);
    orch.wait_for_end("findable");
    let (last, file) = (last_event(&orch), orch.data_dir().join("tables/tables.sqlite"));
    let whole = dump(&orch, &last);
    let misspell = || {
        let mut bytes = fs::read(&file).unwrap();
        let place = bytes.windows(8).position(|it| it == b"findable").unwrap();
        bytes[place] ^= 1;
        fs::write(&file, bytes).unwrap();
    };
    let harms: [&dyn Fn(); 3] = [&misspell, &|| fs::write(&file, "").unwrap(), &|| {
        flip_a_bit(&file.with_file_name("hash"));
    }];
    for harm in harms {
        orch.daemon.terminate();
        harm();
        orch.start();
        assert_eq!(dump(&orch, &last), whole);
    }
    orch.daemon.kill();
    fs::write(&file, [7; 9000]).unwrap();
    fs::remove_file(file.with_file_name("tables.sqlite-wal")).unwrap();
    orch.start();
    assert_eq!(dump(&orch, &last), whole);
}

#[test]
fn the_tables_leave_a_nearly_full_disk_to_the_log() {
    let sandbox = Sandbox::default();
    let Ok(disk) = sandbox.mount_small_disk("disk", 100 << 20) else { return };
    let cli = sandbox.cli("disk/data");
    let mut daemon = Daemon::new(&cli, &["server"]);
    daemon.start(0);
    assert_eq!(values(&cli, "SELECT count(*) FROM jobs"), json!([[0]]));
    fs::write(disk.join("filling"), vec![0; 50 << 20]).unwrap();
    cli.submit(&oversized_job("taken"));
    cli.run(&["sql", "SELECT 1"]).exits(1).says("too little room");
    assert!(!cli.data_dir().join("tables").exists());
    fs::remove_file(disk.join("filling")).unwrap();
    assert_eq!(values(&cli, "SELECT job FROM jobs"), json!([["taken"]]));
}

#[test]
fn the_oldest_format_has_tables_too() {
    let sandbox = Sandbox::default();
    copy_files(&folder_of(FormatVersion::FIRST), sandbox.root()).unwrap();
    let cli = sandbox.cli("server");
    let mut daemon = Daemon::new(&cli, &["server"]);
    daemon.start(0);
    assert_events_are_those_of_the_log(&cli);
    let unmatched = "SELECT count(*) > 0, sum(attempts.seq IS NULL) FROM events LEFT JOIN attempts \
        USING (seq) WHERE kind = 'job_scheduled'";
    assert_eq!(values(&cli, unmatched), json!([[1, 0]]));
}
