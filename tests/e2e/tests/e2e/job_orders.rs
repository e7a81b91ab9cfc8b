//! `orch job restart`, `suspend`, `resume`, `complete` and `scale`.

use orch_harness::{ListeningServer, Machine, is_running, wait_until};
use serde_json::json;

use crate::{AWAIT_GO, column, idle_service, oversized_job, script_job};

#[test]
fn each_order_to_a_service_returns_once_it_has_taken_effect() {
    let machine = Machine::up();
    machine.submit(&idle_service("web", ""));
    let first = machine.wait_for_pids("web", 1)[0];
    assert_eq!(machine.json(&["job", "scale", "web", "2"])["counts"]["healthy"], 2);
    let second = machine.wait_for_pids("web", 2)[1];
    machine.ok(&["job", "restart", "web", "--index", "1"]);
    assert_eq!((is_running(first), is_running(second)), (true, false));
    assert_eq!(machine.json(&["job", "restart", "web"])["counts"]["healthy"], 2);
    assert!(!is_running(first));

    let pids = machine.wait_for_pids("web", 2);
    assert_eq!(machine.json(&["job", "suspend", "web"])["phase"], "suspended");
    assert!(!pids.into_iter().any(is_running));
    machine.run(&["job", "suspend", "web"]).exits(0).says("nothing changed");
    assert_eq!(machine.json(&["job", "resume", "web"])["counts"]["healthy"], 2);
    let completed = machine.json(&["job", "complete", "web"]);
    assert_eq!((&completed["phase"], &completed["retries"]), (&json!("completed"), &json!(0)));
}

#[test]
fn a_senseless_order_names_its_cause_and_changes_nothing() {
    let machine = Machine::up();
    machine.submit(&idle_service("web", ""));
    machine.submit(&script_job("logs", "system", "exec sleep 900", ""));
    machine.submit(&script_job("done", "batch", "true", ""));
    machine.submit(&script_job("gone", "batch", "true", "ttl: 1ms"));
    for (job, phase) in [("web", "running"), ("logs", "running"), ("done", "completed")] {
        machine.wait_for_phase(job, phase);
    }
    wait_until("a retirement", || !machine.events(&["--kind", "job_retired"]).is_empty());
    let before = machine.seq();
    for (order, cause) in [
        ("resume web", "cannot resume web, which is running: only a suspended job"),
        ("suspend done", "cannot suspend done, which is completed: it has finished"),
        ("scale done 2", "cannot change done, which is completed"),
        ("restart gone", "gone has completed and is retired"),
        ("scale logs 2", "it has one instance on each host"),
        ("scale web 2 --group db", "web has no group db; it has web"),
        ("scale web 2000000", "1000000"),
        ("restart web --index 7", "web/web/7 is not placed"),
        ("revert web 9", "web has no version 9 to go back to; it keeps 1"),
        ("history nothing", "there is no job named nothing"),
    ] {
        let args: Vec<_> = ["job"].into_iter().chain(order.split(' ')).collect();
        machine.run(&args).exits(1).says(cause);
    }
    machine.run(&["rebalance", "logs"]).exits(1).says("only services are rebalanced");
    assert_eq!(machine.seq(), before);
}

#[test]
fn policies_count_retries_and_a_fatal_code_fails_the_job_and_what_depends_on_it() {
    let machine = Machine::up();
    let script =
        format!("echo >> $S/runs; [ $(wc -l < $S/runs) = 1 ] && exit 1; {AWAIT_GO}; exit 42");
    let policies =
        "policies: [{exit_code: 42, action: fail}, {on: task_failed, action: restart_job}]";
    machine.submit(&script_job("load", "batch", &script, policies));
    machine.submit(&script_job("report", "batch", "true", "depends_on: load"));
    machine.sandbox.wait_for_lines("runs", 2);
    assert!(machine.ok(&["status", "load"]).contains("Retries by policy: 1"));
    assert_eq!(machine.job("report")["message"], "it waits for load to complete");
    machine.sandbox.write("go", "");
    machine.run(&["wait", "report"]).exits(1).says("it depends on load, which has failed");
    assert_eq!(machine.sandbox.lines("runs").len(), 2);
    machine
        .sandbox
        .write("late.yaml", "{name: late, kind: batch, command: date, depends_on: load}");
    machine.run(&["run", "late.yaml"]).exits(1).says("late failed: it depends on load");
}

#[test]
fn a_deploy_token_orders_its_own_namespace_and_gains_no_privileges() {
    let server = ListeningServer::start();
    let deployer = server.remote(&server.token("deploy", &["--namespace", "shop"]));
    server.submit(&oversized_job("other"));
    server.submit(&idle_service("web", "namespace: shop"));
    deployer.run(&["job", "suspend", "other", "-n", "default"]).exits(1).says("may not");
    deployer.run(&["job", "scale", "web", "2", "-n", "shop"]).exits(1).says("privileges");

    deployer.submit(&idle_service("web", "namespace: shop"));
    deployer.ok(&["job", "scale", "web", "2", "-n", "shop", "--detach"]);
    deployer.run(&["job", "revert", "web", "1", "-n", "shop"]).exits(1).says("privileges");
    assert_eq!(deployer.json(&["job", "suspend", "web", "-n", "shop"])["phase"], "suspended");
    let history = deployer.json(&["job", "history", "web", "-n", "shop"]);
    assert_eq!(column(&history["versions"], "version"), json!([3, 2, 1]));
}

#[test]
fn a_restart_beside_canaries_that_wait_returns_once_it_has_taken_effect() {
    let machine = Machine::up();
    let version = |it| idle_service("web", &format!("env: {{V: {it}}}\nupdate: {{canary: 1}}"));
    machine.submit(&version("a"));
    let first = machine.wait_for_pids("web", 1)[0];
    machine.submit(&version("b"));
    machine.wait_for_job("web", "its canary", |job| job["rollout"]["state"] == "promotable");
    let restarted = machine.json(&["job", "restart", "web"]);
    assert_eq!((is_running(first), &restarted["counts"]["healthy"]), (false, &json!(2)));
}

#[test]
fn a_crash_stays_in_the_story_of_an_instance_that_is_stopped_before_it_restarts() {
    let machine = Machine::up();
    machine.submit("{name: web, command: exit 9, restart: {delay: 1h, max_delay: 1h}}");
    machine.wait_for_text(&["status", "web"], "exited with code 9");
    machine.stop_job("web");
    let story = machine.ok(&["why", "web"]);
    assert!(story.contains("exited with code 9"), "{story}");
}
