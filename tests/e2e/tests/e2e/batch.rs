use std::collections::BTreeSet;

use orch_harness::{Machine, Sandbox};
use serde_json::json;

use crate::{column, script_job};

#[test]
fn a_command_prints_its_output_and_passes_on_its_exit_code() {
    let machine = Machine::up();
    let output = machine.run(&["run", "--", "sh", "-c", "echo hi; exit 7"]).exits(7);
    assert_eq!(output.stdout, "hi\n");
}

#[test]
fn a_commands_two_streams_stay_apart() {
    let machine = Machine::up();
    let output = machine.run(&["run", "--", "sh", "-c", "printf data; echo warning >&2"]);
    assert_eq!(output.exits(0).says("warning\n").stdout, "data");
}

#[test]
fn the_same_command_runs_each_time_it_is_given() {
    let machine = Machine::up();
    for _ in 0..2 {
        assert_eq!(machine.ok(&["run", "--", "echo", "again"]), "again\n");
    }
    assert_eq!(machine.events(&["--kind", "job_scheduled"]).len(), 2);
}

#[test]
fn a_command_killed_by_a_signal_exits_as_in_a_shell() {
    Machine::up().run(&["run", "--", "sh", "-c", "kill -9 $$"]).exits(137);
}

#[test]
fn a_failed_task_is_not_retried() {
    let machine = Machine::up();
    machine.submit(&script_job("once", "batch", "echo ran >> $S/runs; exit 3", ""));
    let job = machine.wait_for_phase("once", "failed");
    assert_eq!(column(&job["instances"], "exit_code"), json!([3]));
    assert_eq!(machine.sandbox.lines("runs"), ["ran"]);
}

#[test]
fn a_task_that_asks_for_retries_gets_that_many() {
    let machine = Machine::up();
    let restart = "restart: {attempts: 2, delay: 10ms}";
    machine.submit(&script_job("thrice", "batch", "echo ran >> $S/runs; exit 3", restart));
    machine.wait_for_phase("thrice", "failed");
    assert_eq!(machine.sandbox.lines("runs").len(), 3);
}

#[test]
fn dollar_signs_reach_the_task_as_written() {
    let machine = Machine::up();
    let text = "$X ${X} $$ ${HOME} ${a.b}";
    assert_eq!(machine.ok(&["run", "--", "echo", text]), format!("{text}\n"));

    let job = json!({
        "name": "dollars",
        "kind": "batch",
        "command": ["sh", "-c", r#"echo "$0"; echo "$TEXT""#, format!("{text} ${{job.name}}")],
        "env": {"X": "replaced", "TEXT": text},
    });
    machine.sandbox.write("job.json", job.to_string());
    assert_eq!(machine.ok(&["run", "job.json"]), format!("{text} dollars\n{text}\n"));
}

#[test]
fn every_task_of_every_group_runs_in_its_own_folder_and_knows_its_place() {
    let machine = Machine::up();
    let task = |name: &str| {
        let place = format!("$ORCH_JOB/$ORCH_GROUP/$ORCH_INDEX/{name} $ORCH_HOST");
        let script = format!("echo {place} >> @SANDBOX@/places; pwd >> @SANDBOX@/folders");
        json!({"command": ["sh", "-c", script]})
    };
    let groups = json!({
        "map": {"count": 2, "tasks": {"read": task("read"), "write": task("write")}},
        "reduce": {"tasks": {"sum": task("sum")}},
    });
    machine.submit(&json!({"name": "etl", "kind": "batch", "groups": groups}).to_string());

    let instances = &machine.wait_for_phase("etl", "completed")["instances"];
    assert_eq!(column(instances, "group"), json!(["map", "map", "reduce"]));
    assert_eq!(column(instances, "index"), json!([0, 1, 0]));
    assert_eq!(column(instances, "state"), json!(["succeeded", "succeeded", "succeeded"]));
    let host = instances[0]["host"].as_str().unwrap();
    let mut places = machine.sandbox.lines("places");
    places.sort();
    let expected = ["map/0/read", "map/0/write", "map/1/read", "map/1/write", "reduce/0/sum"];
    assert_eq!(places, expected.map(|place| format!("etl/{place} {host}")));
    assert_eq!(BTreeSet::from_iter(machine.sandbox.lines("folders")).len(), 5);
}

#[test]
fn a_job_that_no_host_could_take_is_told_from_one_that_waits_its_turn() {
    let machine = Machine::up_in(Sandbox::default(), &["--cpu", "2"]);
    machine.submit(&script_job("first", "batch", "exec sleep 900", "resources: {cpu: 2}"));
    machine.wait_for_pids("first", 1);
    for (name, more, fits_nowhere) in [
        ("queued", "resources: {cpu: 2}", false),
        ("large", "resources: {cpu: 3}", true),
        ("wide", "resources: {cpu: 1}\ncount: 3\nmin_available: 3", true),
        ("mistyped", "constraints: ['os.name = linucks']", true),
    ] {
        machine.submit(&script_job(name, "batch", "true", more));
        machine.wait_for_job(name, "its wait", |job| job["blocked"] == true);
        assert_eq!(
            machine.json(&["why", name])["waiting"][0]["fits_nowhere"],
            fits_nowhere,
            "{name}"
        );
    }

    let more = "resources: {cpu: 3}\nupdate: {progress_deadline: 200ms, min_healthy_time: 10ms}";
    machine.sandbox.write("web.yaml", crate::idle_service("web", more));
    let said = machine.run(&["run", "web.yaml"]).exits(1).says("made no progress").stderr;
    assert!(!said.contains("orch logs"), "{said}");
}
