use std::net::TcpListener;

use orch_harness::{Machine, Sandbox};
use serde_json::{Value, json};

use crate::{column, idle_service, script_job};

fn small_machine() -> Machine {
    Machine::up_in(Sandbox::default(), &["--cpu", "2", "--memory", "1GiB"])
}

/// Waits until the job says that `cause` keeps it pending.
#[track_caller]
fn assert_waits_for(machine: &Machine, name: &str, cause: &str) {
    let job = machine.wait_for_job(name, &format!("a message about {cause}"), |job| {
        job["message"].as_str().is_some_and(|text| text.to_lowercase().contains(cause))
    });
    assert_eq!(job["phase"], "pending");
    assert_eq!(machine.events(&["--job", name, "--kind", "job_scheduled"]), [Value::Null; 0]);
}

/// A port below those that the kernel or orch hand out, so that it stays free once it is released.
pub(crate) fn hold_port(from: u16) -> (TcpListener, u16) {
    let bind = |port| Some((TcpListener::bind(("127.0.0.1", port)).ok()?, port));
    let first = from + (std::process::id() % 900) as u16;
    (first..from + 1000).find_map(bind).expect("a free port")
}

#[test]
fn a_placement_and_a_stop_are_logged_step_by_step() {
    let machine = Machine::up();
    machine.submit(&idle_service("web", ""));
    machine.wait_for_pids("web", 1);
    machine.stop_job("web");

    let events = machine.events(&["--job", "web"]);
    let mut kinds: Vec<&str> = events.iter().map(|event| event["kind"].as_str().unwrap()).collect();
    kinds.dedup();
    let placement =
        ["job_submitted", "job_offered", "job_bid", "job_offer_closed", "job_scheduled"];
    let start = ["job_state_updated", "job_phase_changed"];
    let stop = ["job_stop_requested", "job_evicted", "job_state_updated", "job_stopped"];
    assert_eq!(kinds, [&placement[..], &start, &stop].concat());

    let first = |kind: &str| events.iter().find(|event| event["kind"] == kind).unwrap();
    let chain = ["job_submitted", "job_offered", "job_bid", "job_scheduled", "job_state_updated"];
    assert_eq!(first(chain[0])["cause"], Value::Null);
    for step in chain.windows(2) {
        assert_eq!(first(step[1])["cause"], first(step[0])["seq"], "the cause of {}", step[1]);
    }
    let bid = first("job_bid");
    assert_eq!(bid["actor"], format!("host:{}", bid["host"].as_str().unwrap()));
}

#[test]
fn work_that_does_not_fit_waits_in_silence_and_starts_when_room_appears() {
    for (cause, resources) in [("cpu", "{cpu: 1.5}"), ("memory", "{memory: 600MiB}")] {
        let machine = small_machine();
        let resources = format!("resources: {resources}");
        machine.submit(&idle_service("first", &resources));
        machine.wait_for_phase("first", "running");
        machine.submit(&idle_service("second", &resources));
        assert_waits_for(&machine, "second", cause);

        machine.ok(&["run", "--", "true"]);
        let logged = Value::from(machine.events(&["--job", "second"]));
        assert_eq!(column(&logged, "kind"), json!(["job_submitted", "job_blocked"]));

        machine.stop_job("first");
        machine.wait_for_phase("second", "running");
    }
}

#[test]
fn a_batch_never_runs_more_tasks_than_there_is_room_for() {
    let machine = small_machine();
    let script = "echo 1 >> $S/changes; sleep 0.05; echo -1 >> $S/changes";
    machine.submit(&script_job("many", "batch", script, "count: 12\nresources: {cpu: 1}"));
    machine.wait_for_phase("many", "completed");

    let changes = machine.sandbox.lines("changes");
    assert_eq!(changes.len(), 24);
    let mut running = 0;
    for change in &changes {
        running += change.parse::<i32>().unwrap();
        assert!(running <= 2, "{changes:?}");
    }
}

#[test]
fn a_job_waits_while_an_outside_process_holds_its_port() {
    let machine = Machine::up();
    let (outsider, port) = hold_port(14_000);
    machine.submit(&idle_service("web", &format!("ports: {{http: {port}}}")));
    assert_waits_for(&machine, "web", &port.to_string());

    drop(outsider);
    assert_eq!(machine.wait_for_phase("web", "running")["instances"][0]["ports"]["http"], port);
}

#[test]
fn two_jobs_take_turns_at_one_static_port() {
    let machine = Machine::up();
    let (_, port) = hold_port(15_000);
    let ports = format!("ports: {{http: {port}}}");
    machine.submit(&idle_service("first", &ports));
    machine.wait_for_phase("first", "running");
    machine.submit(&idle_service("second", &ports));
    assert_waits_for(&machine, "second", &port.to_string());

    machine.stop_job("first");
    machine.wait_for_phase("second", "running");
}
