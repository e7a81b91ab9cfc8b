//! The daemon dies; tasks, their output and their results do not.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use orch_harness::{Cli, Daemon, Machine, Sandbox, is_running, wait_for, wait_until};
use serde_json::json;

use crate::{AWAIT_GO, column, history::assert_replay_matches, idle_service, script_job};

#[test]
fn tasks_and_their_output_outlive_the_daemon_and_can_still_be_stopped() {
    let mut machine = Machine::up();
    let script =
        format!("echo before; {AWAIT_GO}; echo during; echo done > $S/done; exec sleep 900");
    machine.submit(&script_job("web", "service", &script, ""));
    let pids = machine.wait_for_pids("web", 1);

    machine.daemon.kill();
    machine.sandbox.write("go", "");
    machine.sandbox.wait_for_lines("done", 1);
    machine.start();

    wait_until("all the output", || machine.ok(&["logs", "web"]) == "before\nduring\n");
    assert_eq!(machine.wait_for_pids("web", 1), pids);
    assert!(is_running(pids[0]));
    machine.stop_job("web");
    assert!(!is_running(pids[0]));
}

#[test]
fn a_task_that_exits_while_the_daemon_is_dead_reports_its_true_exit_code() {
    let mut machine = Machine::up();
    machine.submit(&script_job("late", "batch", &format!("{AWAIT_GO}; echo bye; exit 42"), ""));
    let pids = machine.wait_for_pids("late", 1);

    machine.daemon.kill();
    machine.sandbox.write("go", "");
    wait_until("the task to exit", || !is_running(pids[0]));
    machine.start();

    let job = machine.wait_for_phase("late", "failed");
    assert_eq!(column(&job["instances"], "exit_code"), json!([42]));
    assert_eq!(machine.ok(&["logs", "late"]), "bye\n");
}

#[test]
fn sigterm_ends_the_daemon_and_leaves_its_tasks_running() {
    let mut machine = Machine::up();
    machine.submit(&idle_service("web", "count: 2"));
    let pids = machine.wait_for_pids("web", 2);
    machine.daemon.terminate();
    machine.start();
    machine.ok(&["run", "--", "true"]);
    assert_eq!(machine.wait_for_pids("web", 2), pids);
    assert!(pids.into_iter().all(is_running));
}

#[test]
fn an_at_most_one_job_outlives_a_restart_of_the_daemon_but_not_its_lease() {
    let mut machine = Machine::up();
    // It sleeps past the end of any lease from before the restart.
    let script = format!("{AWAIT_GO}; sleep 10; echo done > $S/done; exec sleep 900");
    machine.submit(&script_job("db", "service", &script, "when_cut_off: stop"));
    let pids = machine.wait_for_pids("db", 1);
    machine.daemon.kill();
    machine.start();
    machine.sandbox.write("go", "");
    machine.sandbox.wait_for_lines("done", 1);
    assert_eq!(machine.wait_for_pids("db", 1), pids);

    machine.daemon.kill();
    wait_until("the lease to end the task", || !is_running(pids[0]));
    machine.start();
    wait_until("a replacement", || machine.wait_for_pids("db", 1) != pids);
}

#[test]
fn tasks_outlive_the_replacement_of_the_binary() {
    let sandbox = Sandbox::default();
    let (cli, path) = (sandbox.cli("data"), sandbox.root().join("orch"));
    let mut daemon = Daemon::new(&cli.installed_at(&path), &["up"]);
    daemon.start(1);
    cli.submit(&idle_service("web", ""));
    let pids = cli.wait_for_pids("web", 1);

    cli.installed_at(&path);
    assert_eq!(cli.ok(&["run", "--", "echo", "old daemon"]), "old daemon\n");
    daemon.kill();
    daemon.start(1);
    assert_eq!(cli.ok(&["run", "--", "echo", "new daemon"]), "new daemon\n");

    assert_eq!(cli.wait_for_pids("web", 1), pids);
    assert!(is_running(pids[0]));
    cli.stop_job("web");
    assert!(!is_running(pids[0]));
}

#[test]
fn finished_work_never_runs_again() {
    let mut machine = Machine::up();
    machine.submit(&script_job("payroll", "batch", "echo paid >> $S/effects", ""));
    machine.wait_for_phase("payroll", "completed");
    let history = machine.events(&["--job", "payroll"]);

    machine.crash_and_restart();
    machine.ok(&["replay", "--from", "0"]);
    machine.daemon.terminate();
    machine.ok(&["replay", "--from", "0"]);
    machine.start();
    // Once this has run, the scheduler and the agent have both been through all that they know.
    machine.ok(&["run", "--", "true"]);

    assert_eq!(machine.sandbox.lines("effects"), ["paid"]);
    assert_eq!(machine.job("payroll")["phase"], "completed");
    assert_eq!(machine.events(&["--job", "payroll"]), history);
}

/// Submits jobs of two instances until told to stop, and returns those that were acknowledged.
fn submit_steadily(cli: &Cli, prefix: &str, starts_file: &str, stop: &AtomicBool) -> Vec<String> {
    let script = r#"echo "$ORCH_JOB/$ORCH_INDEX" >> "$0"; sleep 0.1"#;
    let mut acknowledged = Vec::new();
    for number in (0..).take_while(|_| !stop.load(Ordering::Relaxed)) {
        let name = format!("{prefix}-{number}");
        let run = ["run", "--detach", "--count", "2", "--name", &name, "--"];
        if cli.run(&[&run[..], &["sh", "-c", script, starts_file]].concat()).code == 0 {
            acknowledged.push(name);
        }
        thread::sleep(Duration::from_millis(20));
    }
    acknowledged
}

/// Stops the load when the test fails too.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Most kills hit a daemon at work, and every fifth one hits a daemon that is recovering.
fn kill_at_random_moments(machine: &mut Machine, kills: u32, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    machine.daemon.kill();
    for kill in 1..kills {
        let longest_ms = if kill % 5 == 0 {
            machine.daemon.spawn();
            80
        } else {
            machine.start();
            250
        };
        thread::sleep(Duration::from_millis(random.u64(..longest_ms)));
        machine.daemon.kill();
    }
    machine.start();
}

#[test]
fn fifty_kills_under_load_lose_nothing_repeat_nothing_and_disturb_nothing() {
    let mut machine = Machine::up();
    machine.submit(&idle_service("steady", "count: 3"));
    let pids = machine.wait_for_pids("steady", 3);

    let (cli, stop) = (Cli::clone(&machine), AtomicBool::new(false));
    let starts_file = machine.sandbox.root().join("starts").display().to_string();
    let acknowledged = thread::scope(|scope| {
        let submit = |prefix| submit_steadily(&cli, prefix, &starts_file, &stop);
        let loads = ["a", "b"].map(|prefix| scope.spawn(move || submit(prefix)));
        let stop_load = SetOnDrop(&stop);
        kill_at_random_moments(&mut machine, 50, 2026);
        drop(stop_load);
        loads.map(|load| load.join().unwrap()).concat()
    });
    assert!(!acknowledged.is_empty());

    wait_for("every batch job to finish", || {
        let mut jobs = machine.json(&["status"])["jobs"].as_array().unwrap().clone();
        jobs.retain(|job| job["phase"] != "completed" && job["phase"] != "failed");
        if jobs.len() == 1 { Ok(()) } else { Err(json!(jobs)) }
    });
    let mut started = BTreeSet::new();
    for instance in machine.sandbox.lines("starts") {
        assert!(started.insert(instance.clone()), "{instance} started twice");
    }
    let mut endings = machine.events(&["--kind", "job_phase_changed"]);
    endings.retain(|event| event["phase"] == "completed");
    for name in &acknowledged {
        let completed = endings.iter().any(|event| event["job"] == **name);
        assert!(completed, "{name} did not complete: {}", machine.job(name));
        assert!((0..2).all(|index| started.contains(&format!("{name}/{index}"))), "{name}");
    }
    assert_eq!(machine.wait_for_pids("steady", 3), pids);
    assert!(pids.into_iter().all(is_running));
    assert_replay_matches(&machine, &machine.json(&["status", "--digest"]));
    machine.ok(&["store", "verify"]);
}
