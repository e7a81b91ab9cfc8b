use std::{collections::BTreeSet, net::Ipv4Addr};

use orch_harness::{Machine, is_running, raw_http, wait_for};
use serde_json::json;

use crate::{column, idle_service, script_job};

#[test]
fn a_web_service_answers_on_three_ports() {
    let machine = Machine::up();
    let file = r#"
name: web
kind: service
count: 3
command: [python3, -m, http.server, "${port.http}"]
env: {MODE: production}
resources: {cpu: 0.25, memory: 64MiB}     # cpu is in cores
ports: {http: dynamic}
"#;
    machine.sandbox.write("web.yaml", file);
    machine.ok(&["run", "web.yaml"]);

    let job = machine.job("web");
    assert_eq!(job["phase"], "running");
    assert_eq!(column(&job["instances"], "state"), json!(["running", "running", "running"]));
    let ports = column(&column(&job["instances"], "ports"), "http");
    let ports: BTreeSet<u16> = serde_json::from_value(ports).unwrap();
    assert_eq!(ports.len(), 3);
    for port in ports {
        let response = wait_for(&format!("an answer on port {port}"), || {
            raw_http((Ipv4Addr::LOCALHOST, port), "GET / HTTP/1.0")
        });
        assert!(response.starts_with("HTTP/1.0 200"), "{response}");
    }
}

#[test]
fn a_task_finds_its_ports_in_its_environment() {
    let machine = Machine::up();
    let script = "echo $ORCH_PORT_HTTP ${port.http} > $S/port";
    machine.submit(&script_job("ported", "batch", script, "ports: {http: dynamic}"));
    let port = &machine.wait_for_phase("ported", "completed")["instances"][0]["ports"]["http"];
    assert_eq!(machine.sandbox.lines("port"), [format!("{port} {port}")]);
}

#[test]
fn a_system_job_runs_once_on_the_host() {
    let machine = Machine::up();
    machine.submit(&script_job("monitor", "system", "exec sleep 900", ""));
    let pids = machine.wait_for_pids("monitor", 1);
    let hosts = column(&machine.json(&["status"])["hosts"], "name");
    assert_eq!(column(&machine.wait_for_phase("monitor", "running")["instances"], "host"), hosts);
    machine.stop_job("monitor");
    assert!(!is_running(pids[0]));
    assert_eq!(machine.events(&["--kind", "job_scheduled"]).len(), 1);
}

#[test]
fn a_crashed_service_restarts_after_ever_longer_waits() {
    let machine = Machine::up();
    let script =
        "date +%s%3N >> $S/starts; [ $(wc -l < $S/starts) -ge 4 ] && exec sleep 900; exit 1";
    machine.submit(&script_job("shaky", "service", script, "restart: {delay: 200ms}"));

    let starts = machine.sandbox.wait_for_lines("starts", 4);
    let starts: Vec<u64> = starts.iter().map(|line| line.parse().unwrap()).collect();
    // Lower bounds only, which hold however slow the machine is.
    for (pair, least_ms) in starts.windows(2).zip([200, 400, 800]) {
        assert!(pair[1] - pair[0] >= least_ms, "{starts:?}");
    }
    machine.wait_for_job("shaky", "running after 3 restarts", |job| {
        let instance = &job["instances"][0];
        instance["state"] == "running" && instance["tasks"][0]["restarts"] == 3
    });
    assert_eq!(machine.events(&["--kind", "job_scheduled"]).len(), 1);
}

#[test]
fn a_new_version_replaces_the_running_tasks() {
    let machine = Machine::up();
    let version = |word: &str| {
        script_job("api", "service", &format!("echo {word} >> $S/runs; exec sleep 900"), "count: 2")
    };
    machine.submit(&version("old"));
    machine.sandbox.wait_for_lines("runs", 2);
    let old_pids = machine.wait_for_pids("api", 2);
    let next = machine.job("api")["version"].as_u64().unwrap() + 1;

    machine.submit(&version("new"));
    let job = machine.wait_for_job("api", "both instances on the new version", |job| {
        column(&job["instances"], "version") == json!([next, next])
            && column(&job["instances"], "state") == json!(["running", "running"])
    });
    assert_eq!(job["version"], next);
    assert_eq!(machine.sandbox.wait_for_lines("runs", 4), ["old", "old", "new", "new"]);
    assert!(!old_pids.into_iter().any(is_running));
}

#[test]
fn a_new_count_leaves_the_other_instances_alone() {
    let machine = Machine::up();
    machine.submit(&idle_service("api", "count: 2"));
    let two = machine.wait_for_pids("api", 2);
    machine.submit(&idle_service("api", "count: 3"));
    let three = machine.wait_for_pids("api", 3);
    assert_eq!(three[..2], two);
    machine.submit(&idle_service("api", "count: 1"));
    assert_eq!(machine.wait_for_pids("api", 1), two[..1]);
    assert!(!is_running(three[1]) && !is_running(three[2]));
}

#[test]
fn an_unchanged_file_appends_nothing() {
    let machine = Machine::up();
    machine.sandbox.write("api.yaml", idle_service("api", ""));
    machine.ok(&["run", "api.yaml"]);
    let pids = machine.wait_for_pids("api", 1);
    machine.wait_for_phase("api", "running");
    let seq = machine.seq();

    machine.ok(&["run", "api.yaml"]);
    assert_eq!(machine.seq(), seq);
    assert_eq!(machine.wait_for_pids("api", 1), pids);
}
