use orch_harness::{Machine, Sandbox, is_running, kill, parent_of, wait_until};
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

#[test]
fn a_pre_stop_command_comes_before_the_signal_and_its_failure_is_shown() {
    let machine = Machine::up();
    let script = "trap 'echo signal >> $S/$ORCH_JOB; exit' TERM; \
        echo $$ > pid; echo up >> $S/$ORCH_JOB; sleep 900 & wait";
    let submit = |name, kind, then: &str, more: &str| {
        let command = json!(["sh", "-c", format!("echo pre_stop >> @SANDBOX@/$ORCH_JOB; {then}")]);
        let more = format!("pre_stop: {command}\nkill_timeout: 10m\n{more}");
        machine.submit(&script_job(name, kind, script, &more));
        machine.sandbox.wait_for_lines(name, 1);
    };
    submit("late", "batch", "true", "time_limit: 2s");
    submit("failing", "service", "exit 3", "");
    submit("ending", "service", "kill $(cat pid); exec sleep 900", "");
    let message = |job: serde_json::Value| job["instances"][0]["message"].clone();

    let failure = "the pre_stop command of task failing failed: exit code 3";
    assert_eq!(message(machine.stop_job("failing")), failure);
    assert_eq!(message(machine.stop_job("ending")), json!(null));
    assert_eq!(message(machine.wait_for_phase("late", "failed")), "timed out after 2s");
    for name in ["late", "failing", "ending"] {
        assert_eq!(machine.sandbox.lines(name), ["up", "pre_stop", "signal"], "{name}");
    }
}

#[test]
fn a_restart_of_a_gang_on_a_full_cordoned_host_returns_once_each_member_is_new() {
    let machine = Machine::up_in(Sandbox::default(), &["--name", "a", "--cpu", "2"]);
    let gang = "count: 2\nmin_available: 2\nresources: {cpu: 1}\nupdate: {min_healthy_time: 10ms}";
    machine.submit(&idle_service("gang", gang));
    let old = machine.wait_for_pids("gang", 2);
    machine.ok(&["host", "cordon", "a"]);
    let job = machine.json(&["job", "restart", "gang"]);
    assert_eq!(column(&job["instances"], "state"), json!(["running", "running"]));
    assert!(!old.into_iter().any(is_running));
}
