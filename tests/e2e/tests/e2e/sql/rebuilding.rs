//! Tables that were kept as the log grew equal those that are made from it in one go.

use std::fs;

use orch_api::{SqlQuery, UsageQuery};
use orch_client::Client;
use orch_core::FormatVersion;
use orch_e2e::frozen::{copy_files, folder_of};
use orch_harness::{Cli, Daemon, ListeningServer, Machine, Sandbox, files_ending_in, wait_for};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{assert_events_are_those_of_the_log, rows, values};
use crate::{idle_service, oversized_job, repair::flip_a_bit, script_job};

const TABLES: [&str; 8] =
    ["events", "jobs", "versions", "attempts", "hosts", "offers", "bids", "rollouts"];

/// The tables as far as this event, and the usage until then.
fn dump(cli: &Cli, tables: &[&str], last: &Value) -> Value {
    let client = Client::local(cli.data_dir());
    let dump = async {
        let mut all = Vec::new();
        for table in tables {
            let only =
                if *table == "events" { format!("seq <= {}", last["seq"]) } else { "1".into() };
            let query = format!("SELECT * FROM {table} WHERE {only}");
            let query = SqlQuery { query, namespace: None, timeout_ms: None };
            all.push(client.sql(&query, |_| {}).await.unwrap().rows);
        }
        let until = last["time"].as_str().unwrap().parse().ok();
        let query = UsageQuery { until, by: Some("user,job".into()), ..UsageQuery::default() };
        let usage = client.usage(&query, |_| {}).await.unwrap();
        let reserved =
            usage.rows.iter().map(|it| (&it.user, &it.job, it.attempts, it.core_seconds));
        json!([all, Vec::from_iter(reserved)])
    };
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(dump)
}

fn last_event(cli: &Cli) -> Value {
    rows(cli, "SELECT seq, time FROM events ORDER BY seq DESC LIMIT 1").remove(0)
}

#[track_caller]
fn assert_equal_to_a_rebuild(cli: &Cli) {
    let (kept, rebuilt) = wait_for("the log to be still", || {
        let last = last_event(cli);
        let kept = dump(cli, &TABLES, &last);
        // The background may be adding a file to it just now.
        fs::remove_dir_all(cli.data_dir().join("tables")).map_err(|error| error.to_string())?;
        let rebuilt = dump(cli, &TABLES, &last);
        if last_event(cli) == last { Ok((kept, rebuilt)) } else { Err(last.to_string()) }
    });
    assert_eq!(kept, rebuilt);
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
fn an_attempt_that_was_lost_and_came_back_counts_once() {
    let server = ListeningServer::start_in(Sandbox::default(), &["server", "--host-timeout", "3s"]);
    let mut agent = server.join("a");
    server.submit(&idle_service("web", "resources: {cpu: 1}"));
    server.wait_for_pids("web", 1);
    let first = "SELECT state, ended IS NULL AS runs, started FROM attempts ORDER BY seq LIMIT 1";
    let before = rows(&server, first).remove(0);
    agent.signal(Signal::STOP);
    server.wait_for_text(&["sql", first], "lost");
    assert_eq!(values(&server, first), json!([["lost", 0, before["started"]]]));
    assert_equal_to_a_rebuild(&server);
    agent.signal(Signal::CONT);
    server.wait_for_text(&["sql", first], "running");
    server.stop_job("web");
    let ran =
        rows(&server, "SELECT count(started) AS n, sum(run_seconds) AS seconds FROM attempts");
    let used = server.json(&["usage"])["rows"][0].take();
    assert_eq!(used["attempts"], ran[0]["n"]);
    let [counted, ran] = [&used["core_seconds"], &ran[0]["seconds"]].map(|it| it.as_f64().unwrap());
    assert!((counted - ran).abs() < 1e-6 && ran > 2.0, "{counted} and {ran}");
    assert_equal_to_a_rebuild(&server);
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
    let dump = |cli: &Cli, last: &Value| dump(cli, &TABLES[..4], last);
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
