//! Upgrades from the released binary, with work running. `ops/upgrade-test` builds it and runs these.

use std::{fs, sync::Arc};

use orch_core::FormatVersion;
use orch_harness::{
    Cli, Cluster, Daemon, Loopback, Machine, Sandbox, binary, has_docker, is_running, nats::cached,
    wait_until,
};

const ROOM: [&str; 4] = ["--cpu", "16", "--memory", "64GiB"];

const WORK: &str = r#"
name: db
volumes: {data: instance}
mounts: ["data:data"]
env: {WORD: "${secret.word}"}
command: "echo $WORD >> data/rows; cat data/rows; exec sleep 900"
---
name: wrapped
command: "cd / && sleep 900"
---
name: slow
kind: batch
command: "echo before; until [ -e @SANDBOX@/go ]; do sleep 0.05; done; echo after"
"#;
const DONE: &str = "name: done\nkind: batch\ncommand: 'echo ran >> @SANDBOX@/runs; echo result'";
const RETIRED: &str = "name: retired\nkind: batch\nttl: 1ms\ncommand: 'echo ran >> @SANDBOX@/runs'";

fn released() -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.install(&cached("format-1/orch"));
    sandbox
}

/// Returns the PIDs of the tasks that run on.
fn start_work(cli: &Cli) -> [Vec<u32>; 3] {
    cli.set_secret("word", "kept");
    [WORK, DONE, RETIRED].iter().for_each(|file| cli.submit(file));
    cli.wait_for_phase("done", "completed");
    wait_until("a job to retire", || !cli.events(&["--kind", "job_retired"]).is_empty());
    cli.wait_for_text(&["logs", "db"], "kept");
    pids(cli)
}

fn pids(cli: &Cli) -> [Vec<u32>; 3] {
    ["db", "wrapped", "slow"].map(|job| cli.wait_for_pids(job, 1))
}

fn format_of(cli: &Cli) -> u64 {
    let raised = cli.events(&["--kind", "format_raised"]);
    raised.last().map_or(1, |event| event["version"].as_u64().unwrap())
}

fn assert_whole(cli: &Cli, sandbox: &Sandbox, before: &[Vec<u32>; 3]) {
    wait_until("the format to rise", || format_of(cli) == u64::from(FormatVersion::NEWEST.0));
    assert_eq!(pids(cli), *before);
    assert!(before.iter().flatten().all(|pid| is_running(*pid)));

    sandbox.write("go", "");
    cli.wait_for_phase("slow", "completed");
    assert_eq!(cli.ok(&["logs", "slow"]), "before\nafter\n");
    assert_eq!(cli.ok(&["logs", "done"]), "result\n");

    [DONE, RETIRED].iter().for_each(|file| cli.submit(file));
    cli.submit("name: next\nkind: batch\ndepends_on: [done, retired]\ncommand: 'true'");
    cli.wait_for_phase("next", "completed");
    assert_eq!(sandbox.lines("runs").len(), 2, "finished work ran again");

    cli.ok(&["job", "restart", "db"]);
    cli.wait_for_text(&["logs", "db"], "kept\nkept\n");
    cli.stop_job("wrapped");
    assert!(!is_running(before[1][0]));
}

#[test]
#[ignore = "ops/upgrade-test runs it"]
fn a_machine_keeps_its_history_tasks_containers_secrets_and_volumes() {
    let mut machine = Machine::up_in(released(), &ROOM);
    let before = start_work(&machine);
    let container = has_docker().then(|| {
        let (image, script) =
            (machine.sandbox.image(), "trap exit TERM; echo up; sleep 900 & wait");
        machine.submit(&format!("name: boxed\nimage: {image}\ncommand: [sh, -c, '{script}']"));
        machine.wait_for_pids("boxed", 1)
    });
    machine.ok(&["store", "compact"]);
    let then = machine.json(&["status", "--digest"]);
    machine.daemon.kill();

    machine.sandbox.install(&binary());
    machine.ok(&["store", "verify"]);
    machine.start();
    let replayed = machine.json(&["replay", "--from", "0", "--to", &then["seq"].to_string()]);
    assert_eq!(replayed["digest"], then["digest"]);
    assert_whole(&machine, &machine.sandbox, &before);
    if let Some(pids) = container {
        assert_eq!(machine.wait_for_pids("boxed", 1), pids);
        assert_eq!(machine.ok(&["logs", "boxed"]), "up\n");
        machine.stop_job("boxed");
    }
}

#[test]
#[ignore = "ops/upgrade-test runs it"]
fn a_backup_is_restored_under_running_tasks_and_replaced_by_a_newer_one() {
    let mut machine = Machine::up_in(released(), &ROOM);
    let before = start_work(&machine);
    let saved = machine.json(&["store", "backup", "backup"]);
    machine.daemon.terminate();
    fs::remove_dir_all(machine.data_dir().join("log")).unwrap();

    machine.sandbox.install(&binary());
    machine.run(&["up"]).exits(1).says("orch store restore");
    let restored =
        machine.json(&["store", "restore", "backup", "--cluster-key", "data/cluster.key"]);
    assert_eq!(restored["digest"], saved["digest"]);
    machine.start();
    assert_whole(&machine, &machine.sandbox, &before);
    machine.ok(&["store", "backup", "backup"]);
}

#[test]
#[ignore = "ops/upgrade-test runs it"]
fn a_cluster_is_upgraded_one_daemon_at_a_time() {
    let mut cluster = Cluster::start(released(), Arc::new(Loopback), 3, "15s");
    cluster.add_agent(&cluster.urls_from(0));
    let cli = cluster.cli();
    let before = start_work(&cli);
    let restart = |daemon: &mut Daemon| {
        daemon.terminate();
        daemon.spawn();
    };

    cluster.sandbox.install(&binary());
    for server in 0..3 {
        restart(&mut cluster.servers[server].daemon);
        cluster.leader();
        assert_eq!(cli.ok(&["run", "--", "echo", "mixed"]), "mixed\n");
    }
    assert_eq!(format_of(&cli), 1, "the old agent holds the format back");
    restart(&mut cluster.agents[0].daemon);
    assert_whole(&cli, &cluster.sandbox, &before);
}
