//! Claimed volumes, which outlive their jobs.

use std::{fs, path::PathBuf};

use orch_harness::{Cli, ListeningServer, Machine, Sandbox, wait_for, wait_until};
use serde_json::{Value, json};

use crate::{AWAIT_GO, column, script_job, secrets::wait_for_reason};

/// Each start adds a mark to the volume, and notes all its marks and where it lies.
const COUNT: &str = "printf x >> data/marks; echo $(cat data/marks) $(realpath data) >> $S/seen";

fn db(volume: &str, more: &str) -> String {
    let more = format!("volumes: {{{volume}: instance}}\nmounts: ['{volume}:data']\n{more}");
    script_job("db", "service", &format!("{COUNT}; exec sleep 900"), &more)
}

/// The marks and the folder that the task found at this start.
fn start(sandbox: &Sandbox, number: usize) -> (String, PathBuf) {
    let line = sandbox.wait_for_lines("seen", number).remove(number - 1);
    line.split_once(' ').map(|(marks, folder)| (marks.into(), folder.into())).unwrap()
}

fn wait_for_list(cli: &Cli, field: &str, expected: Value) {
    wait_for("the volumes", || {
        let listed = cli.json(&["volume", "list"]);
        (column(&listed["volumes"], field) == expected).then_some(()).ok_or(listed)
    });
}

#[test]
fn a_purge_keeps_a_volume_and_only_a_command_that_names_it_deletes_it() {
    let mut machine = Machine::up();
    machine.submit(&db("data", ""));
    let (_, folder) = start(&machine.sandbox, 1);
    wait_for_list(&machine, "state", json!(["in_use"]));
    machine.run(&["volume", "delete", "db/db/data"]).exits(1).says("is in use");
    assert!(machine.ok(&["stop", "db", "--purge"]).contains("Its volume is kept"));
    machine.crash_and_restart();
    wait_for_list(&machine, "state", json!(["unused"]));
    machine.submit(&db("data", ""));
    assert_eq!(start(&machine.sandbox, 2), ("xx".into(), folder.clone()));

    machine.ok(&["stop", "db", "--purge"]);
    machine.run(&["volume", "delete", "data"]).exits(1).says("did you mean \"db/db/data\"");
    machine.run(&["volume", "create", "db//data"]).exits(2).says("JOB/GROUP/VOLUME");
    machine.ok(&["volume", "delete", "db/db/data"]);
    wait_for_list(&machine, "name", json!([]));
    let root = folder.ancestors().nth(2).unwrap();
    assert_eq!(fs::read_dir(root).unwrap().count(), 0);
    machine.submit(&db("data", ""));
    assert_eq!(start(&machine.sandbox, 3).0, "x");
}

#[test]
fn a_renamed_volume_is_refused_with_both_ways_to_do_it_on_purpose() {
    let machine = Machine::up();
    machine.submit(&db("data", ""));
    let (_, folder) = start(&machine.sandbox, 1);
    machine.sandbox.write("renamed.yaml", db("files", ""));
    let refused = machine.run(&["run", "--detach", "renamed.yaml"]).exits(1);
    refused.says("volume rename db/db/data db/db/files").says("volume create db/db/files");

    machine.stop_job("db");
    machine.ok(&["volume", "rename", "db/db/data", "db/db/files"]);
    machine.submit(&db("files", ""));
    assert_eq!(start(&machine.sandbox, 2), ("xx".into(), folder.clone()));

    machine.ok(&["volume", "create", "db/db/fresh"]);
    machine.submit(&db("fresh", ""));
    assert_eq!(start(&machine.sandbox, 3).0, "x");
    wait_for_list(&machine, "state", json!(["unused", "in_use"]));
    assert_eq!(fs::read(folder.join("marks")).unwrap(), b"xx");
}

#[test]
fn a_volume_that_has_gone_missing_is_not_made_again() {
    let machine = Machine::up();
    machine.submit(&db("data", ""));
    let ((_, folder), aside) = (start(&machine.sandbox, 1), machine.sandbox.root().join("aside"));
    machine.stop_job("db");
    fs::rename(&folder, &aside).unwrap();
    machine.submit(&db("data", ""));
    wait_for_reason(&machine, "db", "its data is missing");
    wait_for_list(&machine, "state", json!(["missing"]));
    fs::rename(&aside, &folder).unwrap();
    assert_eq!(start(&machine.sandbox, 2).0, "xx");
    wait_for_list(&machine, "state", json!(["in_use"]));
}

#[test]
fn a_volume_of_format_1_is_listed_and_used_even_if_the_log_has_never_heard_of_it() {
    let mut machine = Machine::up();
    machine.daemon.terminate();
    let word = |name: &str| format!("{name}.{:.12}", orch_core::Hash::of(name.as_bytes()));
    let claim = machine.data_dir().join("agent/volumes/0000000a-7");
    let folder = claim.join(format!("{}-0-{}", word("db"), word("data")));
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("marks"), "old").unwrap();
    fs::write(claim.join("claim"), r#"[{"namespace":"default","name":"db"},10]"#).unwrap();
    machine.start();
    wait_for_list(&machine, "name", json!(["db/db/data"]));
    machine.submit(&db("data", ""));
    assert_eq!(start(&machine.sandbox, 1).0, "oldx");
}

#[test]
fn an_instance_waits_for_an_attempt_that_the_log_gave_up_to_leave_its_volume() {
    let server = ListeningServer::start_in(Sandbox::default(), &["server", "--host-timeout", "6s"]);
    let mut agent = server.join("a");
    let script = format!("trap '' TERM; {COUNT}; {AWAIT_GO}");
    let more = "kill_timeout: 10m\nvolumes: {data: instance}\nmounts: ['data:data']";
    server.submit(&script_job("db", "service", &script, more));
    start(&server.sandbox, 1);
    agent.kill();
    server.wait_for_host("a", "lost");
    wait_until("its volume to keep the host", || {
        server
            .run(&["host", "remove", "a"])
            .exits(1)
            .stderr
            .contains("it has the volume db/db/data")
    });
    server.ok(&["stop", "db", "--purge"]);
    server.submit(&db("data", ""));
    agent.spawn();
    wait_for_reason(&server, "db", "which has its volumes, to end");
    assert_eq!(server.sandbox.lines("seen").len(), 1);
    server.sandbox.write("go", "");
    assert_eq!(start(&server.sandbox, 2).0, "xx");
}

#[test]
fn a_token_reaches_only_the_volumes_of_its_namespace() {
    let server = ListeningServer::start();
    let _agent = server.join("a");
    server.submit(&db("data", "namespace: shop"));
    let (_, folder) = start(&server.sandbox, 1);
    server.ok(&["stop", "db", "-n", "shop"]);
    let remote = |role, namespace| server.remote(&server.token(role, &["--namespace", namespace]));
    let (own, reader) = (remote("deploy", "shop"), remote("read", "shop"));
    let id = reader.json(&["volume", "list"])["volumes"][0]["id"].take();
    let (id, other) = (id.as_str().unwrap(), remote("deploy", "lab"));
    wait_for_list(&other, "name", json!([]));
    other.run(&["volume", "list", "-n", "shop"]).exits(1);
    other.run(&["volume", "create", "db/data", "-n", "shop"]).exits(1);
    for cli in [&other, &reader] {
        cli.run(&["volume", "delete", id]).exits(1);
        cli.run(&["volume", "rename", id, "mine/data"]).exits(1);
    }
    wait_for_list(&own, "name", json!(["db/db/data"]));
    own.ok(&["volume", "delete", id]);
    wait_until("the volume to go", || !folder.exists());
}
