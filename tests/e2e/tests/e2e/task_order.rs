//! The order of an instance's tasks, and its time limit.

use orch_harness::{ListeningServer, Machine, is_running, wait_until};
use serde_json::json;

use crate::{AWAIT_GO, column, script_job};

/// An entry under `tasks`, which notes its name in the file `order` and then runs `script`.
fn task(name: &str, script: &str, fields: &str) -> String {
    let script = format!("S='@SANDBOX@'; echo {name} >> $S/order; {script}");
    format!("  {name}: {{command: {}, {fields}}}\n", json!(["sh", "-c", script]))
}

#[test]
fn hooks_run_once_each_and_in_order_across_a_crash_of_the_agent() {
    let mut machine = Machine::up();
    let tasks = [
        task("fetch", AWAIT_GO, "hook: prestart"),
        task("check", "", "hook: prestart, order: 1"),
        task("main", "", ""),
        task("clean", "", "hook: poststop"),
        "  proxy: {command: [sleep, 900], sidecar: true}\n".into(),
    ];
    machine.submit(&format!("name: work\nkind: batch\ntasks:\n{}", tasks.concat()));
    machine.sandbox.wait_for_lines("order", 1);
    machine.daemon.kill();
    machine.sandbox.write("go", "");
    machine.start();
    let job = machine.wait_for_phase("work", "completed");
    assert_eq!(machine.sandbox.lines("order"), ["fetch", "check", "main", "clean"]);
    assert_eq!(column(&job["instances"][0]["tasks"], "state")[4], "stopped");
}

#[test]
fn a_stop_runs_the_poststop_task_within_its_timeout() {
    let machine = Machine::up();
    let tasks = task("main", "exec sleep 900", "") + &task("clean", "sleep 900", "hook: poststop");
    machine.submit(&format!("name: web\npoststop_timeout: 2s\ntasks:\n{tasks}"));
    machine.sandbox.wait_for_lines("order", 1);
    assert_eq!(machine.stop_job("web")["instances"][0]["state"], "stopped");
    assert_eq!(machine.sandbox.lines("order"), ["main", "clean"]);
}

#[test]
fn a_time_limit_holds_with_no_server_and_with_no_agent() {
    let mut server = ListeningServer::start();
    let mut agent = server.join("a");
    for (name, agent_dies) in [("cut-off", false), ("alone", true)] {
        let script = format!("echo $$ > $S/{name}; exec sleep 900");
        server.submit(&script_job(name, "batch", &script, "time_limit: 1500ms"));
        let pid = server.sandbox.wait_for_lines(name, 1)[0].parse().unwrap();
        if agent_dies {
            agent.kill()
        } else {
            server.daemon.kill()
        }
        wait_until("the task's end", || !is_running(pid));
        if agent_dies {
            agent.spawn()
        } else {
            server.daemon.start(1)
        }
        let instance = &server.wait_for_phase(name, "failed")["instances"][0];
        assert_eq!(instance["reason"], "timed_out");
        assert_eq!(instance["message"], "timed out after 1s500ms");
    }
}

#[test]
fn a_held_group_is_placed_and_starts_when_it_is_let_go() {
    let machine = Machine::up();
    let file = |more| script_job("web", "service", "echo up >> $S/runs; exec sleep 900", more);
    machine.submit(&file("hold: true"));
    let job =
        machine.wait_for_job("web", "its claim", |job| job["instances"][0]["state"] == "starting");
    assert_eq!(job["instances"][0]["tasks"][0]["state"], "pending");
    machine.submit(&file(""));
    assert_eq!(machine.sandbox.wait_for_lines("runs", 1), ["up"]);
}

#[test]
fn a_main_task_waits_for_its_sidecars_check_and_the_status_names_it() {
    let machine = Machine::up();
    let proxy = "hook: prestart, sidecar: true, wait_for_checks: true";
    let tasks = task("proxy", "exec sleep 900", proxy) + &task("main", "", "");
    let check = "name: ready, task: proxy, command: [test, -e, '@SANDBOX@/go'], interval: 50ms";
    machine.submit(&format!(
        "name: work\nkind: batch\nchecks: [{{{check}, timeout: 1m}}]\ntasks:\n{tasks}"
    ));
    let waiting = "waiting for prestart task proxy: check ready fails: exit code 1";
    machine.wait_for_text(&["status", "work"], waiting);
    assert_eq!(machine.sandbox.wait_for_lines("order", 1), ["proxy"]);
    machine.sandbox.write("go", "");
    machine.wait_for_phase("work", "completed");
    assert_eq!(machine.sandbox.lines("order"), ["proxy", "main"]);
}

#[test]
fn a_poststop_task_is_told_how_the_work_ended() {
    let machine = Machine::up();
    let tell = "echo $ORCH_OUTCOME $ORCH_EXIT_CODE > $S/$ORCH_JOB";
    let cases = [
        ("done", "true", "", "succeeded 0"),
        ("broken", "exit 3", "", "failed 3"),
        ("late", "exec sleep 900", "time_limit: 500ms", "timed_out 143"),
        ("unwanted", "exec sleep 900", "", "stopped 143"),
    ];
    for (name, script, more, _) in cases {
        let tasks = task("main", script, "") + &task("tell", tell, "hook: poststop");
        machine.submit(&format!("name: {name}\nkind: batch\n{more}\ntasks:\n{tasks}"));
    }
    machine.wait_for_pids("unwanted", 1);
    machine.stop_job("unwanted");
    for (name, .., told) in cases {
        assert_eq!(machine.sandbox.wait_for_lines(name, 1), [told]);
    }
}
