//! What a new user meets in the first hour.

use std::{fs, os::unix::fs::PermissionsExt};

use orch_harness::{Daemon, Machine, Sandbox, is_running, wait_for, wait_until};
use serde_json::json;

use crate::{AWAIT_GO, column, idle_service, oversized_job, script_job};

#[test]
fn a_folder_keeps_its_hosts_name_and_refuses_another() {
    let mut machine = Machine::up_in(Sandbox::default(), &["--name", "first"]);
    machine.submit(&idle_service("web", ""));
    let pids = machine.wait_for_pids("web", 1);
    machine.daemon.terminate();
    machine.run(&["up", "--name", "second"]).exits(1).says("host first").says("leave out --name");

    let mut unnamed = Daemon::new(&machine, &["up"]);
    unnamed.start(1);
    machine.ok(&["run", "--", "true"]);
    assert_eq!(column(&machine.json(&["status"])["hosts"], "name"), json!(["first"]));
    assert_eq!(machine.wait_for_pids("web", 1), pids);
    assert!(is_running(pids[0]));
}

#[test]
fn a_command_waits_for_a_server_that_is_starting() {
    let sandbox = Sandbox::default();
    let cli = sandbox.cli("data");
    // Stands for a server that takes long to fold its log.
    let lock = orch_log::RocksLog::open(cli.data_dir()).unwrap();
    let mut run = cli.spawn(&["run", "--", "echo", "hi"]);
    wait_until("the command to wait", || run.stderr().contains("Waiting for the server"));
    run.signal(rustix::process::Signal::STOP);
    drop(lock);
    let mut daemon = Daemon::new(&cli, &["up"]);
    daemon.start(1);
    run.signal(rustix::process::Signal::CONT);
    assert_eq!(run.finish().exits(0).stdout, "hi\n");
    let socket = cli.data_dir().join("orch.sock");
    assert!(daemon.log().contains(&format!("ready; the socket is {}", socket.display())));
}

#[test]
fn a_large_job_is_shown_a_page_at_a_time() {
    let machine = Machine::up();
    machine.submit(&(oversized_job("vast") + "count: 1000000"));
    let shown = machine.ok(&["status", "vast"]);
    assert!(shown.contains("vast/vast/99 ") && !shown.contains("vast/vast/100 "), "{shown}");
    assert!(shown.ends_with("999900 more; see them with: orch status --offset 100 vast\n"));
    let last = machine.json(&["status", "vast", "--offset", "999998"]);
    assert_eq!(column(&last["instances"], "index"), json!([999_998, 999_999]));
    assert_eq!(last["total"], 1_000_000);
    machine.run(&["logs", "vast", "--index", "999999"]).exits(0).says("No task of vast");

    let group = json!({"count": 3000, "command": "true", "resources": {"cpu": 9000}});
    machine.submit(&json!({"name": "pair", "groups": {"a": group, "b": group}}).to_string());
    let indexes: Vec<u32> = (0..3000).chain(0..3000).collect();
    assert_eq!(column(&machine.job("pair")["instances"], "index"), json!(indexes));
}

#[test]
fn a_jobs_message_tells_an_instances_trouble_until_all_run() {
    let machine = Machine::up();
    machine.submit("name: typo\ncommand: [no-such-program]");
    wait_for("the cause", || {
        let output = machine.run(&["wait", "typo", "--for", "running", "--timeout", "100ms"]);
        let tells = output.stderr.contains("typo/typo/0: cannot start");
        (tells && output.code == 124).then_some(()).ok_or(output)
    });

    let script = "[ -e $S/go ] && exec sleep 900; exit 3";
    machine.submit(&script_job("shaky", "service", script, "restart: {max_delay: 300ms}"));
    machine.wait_for_job("shaky", "its trouble", |job| {
        job["message"].as_str().is_some_and(|text| text.contains("exited with code 3"))
    });
    machine.sandbox.write("go", "");
    machine.wait_for_job("shaky", "no trouble", |job| {
        job["counts"]["running"] == 1 && job["message"].is_null()
    });
}

#[test]
fn a_follower_keeps_up_with_instances_that_are_placed_later() {
    let machine = Machine::up_in(Sandbox::default(), &["--cpu", "1"]);
    let script = format!("echo hi; {AWAIT_GO}");
    machine.submit(&script_job("turns", "batch", &script, "count: 3\nresources: {cpu: 1}"));
    let follower = machine.spawn(&["logs", "turns", "-f"]);
    wait_until("the first line", || !follower.stdout().is_empty());
    machine.sandbox.write("go", "");
    let output = follower.finish().exits(0).stdout;
    let mut lines: Vec<&str> = output.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines, ["turns/turns/0 | hi", "turns/turns/1 | hi", "turns/turns/2 | hi"]);
}

#[test]
fn a_program_is_found_from_where_the_command_is_typed() {
    let machine = Machine::up();
    machine.sandbox.write("s.sh", "#!/bin/sh\necho $ORCH_GROUP/$ORCH_TASK\n");
    let script = machine.sandbox.root().join("s.sh");
    fs::set_permissions(script, fs::Permissions::from_mode(0o755)).unwrap();
    assert_eq!(machine.ok(&["run", "--", "./s.sh"]), "main/main\n");
    machine.run(&["run", "--", "./missing.sh"]).exits(127).says("starts in its own folder");
}

#[test]
fn slips_get_a_hint() {
    let machine = Machine::up();
    machine.sandbox.write("a.yaml", idle_service("a", ""));
    machine.run(&["validate", "a.yaml", "a.yaml"]).exits(2).says("already defined");
    machine.run(&["run", "--count", "0", "--", "true"]).exits(2).says("1..=1000000");
    let run = ["run", "--name", "o", "--namespace", "other", "--count", "2", "--", "true"];
    machine.run(&run).exits(0).says("orch logs --namespace=other o");
    for command in ["status", "logs", "stop", "wait"] {
        machine.run(&[command, "o"]).exits(1).says("--namespace=other");
    }
}
