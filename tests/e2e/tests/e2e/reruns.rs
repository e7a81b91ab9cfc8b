//! Jobs that are submitted again: together, with a change, after they have retired, or under
//! someone who follows them.

use orch_core::FormatVersion;
use orch_e2e::frozen::{copy_files, folder_of};
use orch_harness::{
    Cli, Daemon, ListeningServer, Machine, Sandbox, files_ending_in, is_running, wait_until,
};

use crate::{AWAIT_GO, script_job};

fn write(sandbox: &Sandbox, file: &str, yaml: String) {
    sandbox.write(file, yaml.replace("@SANDBOX@", sandbox.root().to_str().unwrap()));
}

fn wait_for_retirement(cli: &Cli, job: &str) {
    wait_until("the job to retire", || {
        cli.json(&["status"])["jobs"].as_array().unwrap().iter().all(|it| it["name"] != job)
    });
}

#[test]
fn a_stage_whose_file_is_unchanged_reads_what_its_changed_dependency_writes() {
    let machine = Machine::up();
    write(
        &machine.sandbox,
        "sum.yaml",
        script_job("sum", "batch", "cat $S/loaded", "depends_on: load"),
    );
    for day in ["monday", "tuesday"] {
        let load = script_job("load", "batch", &format!("sleep 0.2; echo {day} > $S/loaded"), "");
        write(&machine.sandbox, "load.yaml", load);
        let plan = machine.run(&["plan", "sum.yaml", "load.yaml"]).exits(0);
        assert_eq!(plan.stderr.contains("All of sum would run again"), day == "tuesday", "{plan}");
        assert_eq!(machine.ok(&["run", "sum.yaml", "load.yaml"]), format!("{day}\n"));
    }
    let seq = machine.seq();
    machine.run(&["run", "sum.yaml", "load.yaml"]).exits(0).says("nothing changed");

    write(&machine.sandbox, "load.yaml", script_job("load", "batch", "true", "depends_on: sum"));
    for command in ["run", "plan", "validate"] {
        machine.run(&[command, "sum.yaml", "load.yaml"]).exits(2).says("sum → load → sum");
    }
    write(&machine.sandbox, "load.yaml", script_job("load", "batch", "true", ""));
    write(&machine.sandbox, "bad.yaml", script_job("bad", "batch", "true", "queue: none"));
    machine.run(&["run", "load.yaml", "bad.yaml"]).exits(1).says("none is submitted");
    assert_eq!(machine.seq(), seq);
}

#[test]
fn a_retired_job_keeps_its_meaning_when_its_events_are_gone() {
    let mut machine = Machine::up_in(Sandbox::default(), &["--retain-size", "1B"]);
    write(
        &machine.sandbox,
        "job.yaml",
        script_job("old", "batch", "echo x >> $S/runs", "ttl: 1ms"),
    );
    machine.ok(&["run", "job.yaml"]);
    wait_for_retirement(&machine, "old");
    let retired = machine.seq();
    for _ in 0..2 {
        machine.ok(&["run", "--", "true"]);
        machine.ok(&["store", "compact"]);
    }
    machine.crash_and_restart();
    assert!(machine.json(&["status"])["first_seq"].as_u64().unwrap() > retired);

    machine.ok(&["wait", "old"]);
    machine.run(&["logs", "old"]).exits(1).says("has retired");
    machine.run(&["run", "--if-version", "1", "job.yaml"]).exits(0).says("nothing changed");
    machine.submit(&script_job("next", "batch", "true", "depends_on: old"));
    machine.wait_for_phase("next", "completed");
    assert_eq!(machine.sandbox.lines("runs").len(), 1);
    assert_eq!(machine.json(&["run", "--again", "job.yaml"])["version"], 2);
    assert_eq!(machine.sandbox.lines("runs").len(), 2);

    wait_for_retirement(&machine, "old");
    let more = script_job("old", "batch", "echo x >> $S/runs", "ttl: 1ms\ncount: 2");
    write(&machine.sandbox, "job.yaml", more);
    let job = machine.json(&["run", "job.yaml"]);
    assert_eq!(
        (&job["counts"]["succeeded"], &job["instances"][0]["state"]),
        (&2.into(), &"succeeded".into())
    );
    assert_eq!(machine.sandbox.lines("runs").len(), 3);
}

#[test]
fn a_job_that_retired_under_the_first_format_does_not_run_again() {
    let sandbox = Sandbox::default();
    copy_files(&folder_of(FormatVersion::FIRST).join("server"), &sandbox.root().join("server"))
        .unwrap();
    let server = sandbox.cli("server");
    let mut daemon = Daemon::new(&server, &["server"]);
    daemon.start(0);
    // The frozen log has a server that was never upgraded, so the leader cannot tell yet.
    let file = folder_of(FormatVersion::FIRST).join("../source/jobs/plain.yaml");
    let first = std::fs::read_to_string(file).unwrap();
    let retired = first.split("\n---\n").find(|it| it.contains("name: retired")).unwrap();
    sandbox.write("retired.yaml", retired);
    server.run(&["run", "retired.yaml"]).exits(0).says("nothing changed");
    daemon.terminate();
}

#[test]
fn a_job_can_depend_on_a_retired_one_that_only_the_history_has() {
    let machine = Machine::up();
    machine.submit(&script_job("load", "batch", "true", "ttl: 1ms\nparameters: {optional: [day]}"));
    let run = machine.json(&["job", "dispatch", "load"])["name"].as_str().unwrap().to_owned();
    wait_for_retirement(&machine, &run);
    machine.submit(&script_job("sum", "batch", "true", &format!("depends_on: {run}")));
    machine.wait_for_phase("sum", "completed");
}

#[test]
fn waiting_for_a_run_that_is_replaced_fails() {
    let machine = Machine::up();
    let job =
        |round: u32| script_job("job", "batch", AWAIT_GO, &format!("env: {{ROUND: r{round}}}"));
    machine.submit(&job(0));
    let (waiter, mut round) = (machine.spawn(&["wait", "job"]), 0);
    // Nothing shows when it has had its first look.
    wait_until("it to see a replacement", || {
        round += 1;
        machine.submit(&job(round));
        waiter.stderr().contains("this run of it was replaced")
    });
    machine.sandbox.write("go", "");
    waiter.finish().exits(1);
}

#[test]
fn a_raised_time_limit_reaches_the_supervisor_and_leaves_the_follower_be() {
    let server = ListeningServer::start();
    let mut agent = server.join("a");
    let job = |name, limit| {
        let script = format!("echo $$ >> $S/{name}; {AWAIT_GO}; echo done");
        script_job(name, "batch", &script, &format!("time_limit: {limit}"))
    };
    write(&server.sandbox, "job.yaml", job("raised", "6s"));
    let follower = server.spawn(&["run", "job.yaml"]);
    server.sandbox.wait_for_lines("raised", 1);
    let attempt = &server.job("raised")["instances"][0]["attempt"];
    server.submit(&job("raised", "1h"));
    // It started later, so the first limit is past once this one is.
    server.submit(&job("lowered", "1h"));
    let lowered = server.sandbox.wait_for_lines("lowered", 1)[0].parse().unwrap();
    server.submit(&job("lowered", "6s"));
    wait_until("both limits to reach the host", || {
        files_ending_in(server.sandbox.root(), "deadline").len() == 2
    });
    agent.kill();
    wait_until("the lower limit to end its task", || !is_running(lowered));
    server.sandbox.write("go", "");
    agent.spawn();
    assert_eq!(follower.finish().exits(0).stdout, "done\n");
    assert_eq!(server.job("raised")["instances"][0]["attempt"], *attempt);
    assert_eq!(server.wait_for_phase("lowered", "failed")["instances"][0]["reason"], "timed_out");
    assert_eq!(server.sandbox.lines("lowered").len(), 1);
}

#[test]
fn plan_and_run_say_what_a_change_keeps() {
    let machine = Machine::up();
    let sweep = |more| script_job("sweep", "batch", "echo $ORCH_INDEX >> $S/runs", more);
    write(&machine.sandbox, "job.yaml", sweep("count: 2"));
    machine.ok(&["run", "job.yaml"]);
    write(&machine.sandbox, "job.yaml", sweep("count: 3\ntime_limit: 1h"));
    let plan = machine.ok(&["plan", "job.yaml"]);
    assert!(plan.contains("keep 2 instances") && plan.contains("It would start 1"), "{plan}");
    assert!(!plan.contains("restarts"), "{plan}");
    machine.run(&["run", "job.yaml"]).exits(0).says("keeps what has succeeded");
    assert_eq!(machine.sandbox.lines("runs")[2..], ["2"]);
}

#[test]
fn following_a_run_that_is_replaced_fails() {
    let machine = Machine::up();
    let first = "[ -e $S/go ] && echo other || { echo own; exec sleep 900; }";
    let replacements: [&[&[&str]]; 3] = [
        &[&["run", "other.yaml"]],
        &[&["job", "restart", "job"], &["wait", "job"]],
        &[&["stop", "--purge", "job"], &["run", "job.yaml"]],
    ];
    write(&machine.sandbox, "job.yaml", script_job("job", "batch", first, ""));
    write(&machine.sandbox, "other.yaml", script_job("job", "batch", "echo other", ""));
    for commands in replacements {
        let _ = std::fs::remove_file(machine.sandbox.root().join("go"));
        let mut follower = machine.spawn(&["run", "--again", "job.yaml"]);
        wait_until("its own output", || follower.stdout() == "own\n");
        machine.run(&["run", "--name", "job", "--", "true"]).exits(1).says("choose another name");
        // Paused, it sees nothing but the other run's end.
        follower.signal(rustix::process::Signal::STOP);
        machine.sandbox.write("go", "");
        commands.iter().for_each(|command| drop(machine.ok(command)));
        follower.signal(rustix::process::Signal::CONT);
        assert_eq!(follower.finish().exits(1).stdout, "own\n", "{commands:?}");
    }
}

#[test]
fn a_restore_keeps_the_results_that_a_later_change_had_kept() {
    let mut machine = Machine::up();
    let sweep = |count| script_job("sweep", "batch", "echo $ORCH_INDEX >> $S/runs", count);
    machine.submit(&sweep("count: 2"));
    machine.wait_for_phase("sweep", "completed");
    machine.ok(&["store", "backup", "backup"]);
    machine.submit(&sweep("count: 3"));
    machine.wait_for_phase("sweep", "completed");
    machine.daemon.kill();

    machine.ok(&["store", "restore", "backup", "--overwrite"]);
    machine.start();
    machine.wait_for_job("sweep", "all three results", |job| {
        job["phase"] == "completed" && job["counts"]["succeeded"] == 3
    });
    assert_eq!(machine.sandbox.lines("runs").len(), 3);
}
