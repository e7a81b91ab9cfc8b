use orch_harness::{Machine, is_running, kill, parent_of, wait_until};
use serde_json::json;

use crate::{column, idle_service, oversized_job, script_job};

/// Starts a task that ignores SIGTERM, as does its grandchild, an orphan in a session of its own.
/// Returns their PIDs.
fn start_stubborn_task(machine: &Machine) -> [u32; 2] {
    let script = "trap '' TERM; echo $$ >> $S/pids; \
        (setsid sh -c 'echo $$ >> $0/pids; exec sleep 900' $S &) >/dev/null 2>&1; exec sleep 900";
    machine.submit(&script_job("stubborn", "service", script, "kill_timeout: 300ms"));
    let pids = machine.sandbox.wait_for_lines("pids", 2);
    let pids = [0, 1].map(|line| pids[line].parse().unwrap());
    wait_until("the grandchild to be an orphan", || {
        parent_of(pids[1]).and_then(parent_of) != Some(pids[0])
    });
    machine.wait_for_phase("stubborn", "running");
    assert!(pids.into_iter().all(is_running));
    pids
}

#[track_caller]
fn assert_stop_leaves_nothing(machine: &Machine) {
    machine.stop_job("stubborn");
    // The file also names the processes of any restart.
    for pid in machine.sandbox.lines("pids") {
        assert!(!is_running(pid.parse().unwrap()), "process {pid} outlived its job");
    }
}

#[test]
fn a_stop_kills_what_forked_twice_left_the_session_and_ignores_the_signal() {
    let machine = Machine::up();
    start_stubborn_task(&machine);
    assert_stop_leaves_nothing(&machine);
}

#[test]
fn a_stop_leaves_nothing_even_if_the_supervisor_died_first() {
    let machine = Machine::up();
    let [task, _] = start_stubborn_task(&machine);
    kill(parent_of(task).unwrap());
    assert_stop_leaves_nothing(&machine);
}

#[test]
fn a_stop_leaves_nothing_even_if_the_supervisor_died_while_the_daemon_was_down() {
    let mut machine = Machine::up();
    let [task, _] = start_stubborn_task(&machine);
    let supervisor = parent_of(task).unwrap();
    machine.daemon.kill();
    kill(supervisor);
    machine.start();
    assert_stop_leaves_nothing(&machine);
}

#[test]
fn a_task_gets_its_signal_and_time_to_finish() {
    let machine = Machine::up();
    let script = "trap 'sleep 0.2; echo saved; exit 0' TERM; echo up > $S/up; sleep 900 & wait";
    machine.submit(&script_job("tidy", "service", script, "kill_timeout: 10m"));
    machine.sandbox.wait_for_lines("up", 1);
    let job = machine.stop_job("tidy");
    assert_eq!(column(&job["instances"], "state"), json!(["stopped"]));
    assert_eq!(machine.ok(&["logs", "tidy"]), "saved\n");
}

#[test]
fn a_stop_evicts_instances_that_are_still_being_placed() {
    let machine = Machine::up();
    let script = "echo $$ >> $S/pids; exec sleep 900";
    machine.submit(&script_job("wide", "service", script, "count: 60"));
    let job = machine.stop_job("wide");

    assert_eq!(column(&job["instances"], "state"), json!(vec!["stopped"; 60]));
    assert!(!machine.sandbox.lines("pids").iter().any(|pid| is_running(pid.parse().unwrap())));
    assert_eq!(machine.events(&["--job", "wide"]).last().unwrap()["kind"], "job_stopped");
    assert_eq!(machine.json(&["status"])["hosts"][0]["used"]["cpu_millis"], 0);
}

#[test]
fn a_job_that_never_had_room_can_be_stopped() {
    let machine = Machine::up();
    machine.submit(&oversized_job("huge"));
    assert_eq!(column(&machine.stop_job("huge")["instances"], "state"), json!(["stopped"]));
}

#[test]
fn a_purged_job_is_gone_and_its_events_stay() {
    let machine = Machine::up();
    machine.submit(&idle_service("web", ""));
    let pids = machine.wait_for_pids("web", 1);
    machine.ok(&["stop", "web", "--purge"]);
    wait_until("the job to be gone", || machine.run(&["status", "web"]).code == 1);
    assert!(!is_running(pids[0]));
    assert_eq!(machine.events(&["--job", "web"])[0]["kind"], "job_submitted");
}
