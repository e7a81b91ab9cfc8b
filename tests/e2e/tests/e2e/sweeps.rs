use std::{fs, os::unix::fs::symlink};

use orch_harness::{Cli, ListeningServer, Machine, Output, Sandbox, binary};
use serde_json::json;

use crate::{column, script_job};

/// `orch run` with these words, and then a shell's line.
fn run(cli: &Cli, words: &str, line: &str) -> Output {
    let words: Vec<&str> = words.split(' ').collect();
    cli.run(&[&["run"], &words[..], &["--", "sh", "-c", line]].concat())
}

#[test]
fn each_row_runs_here_with_its_own_file_and_only_what_failed_runs_again() {
    let machine = Machine::up();
    machine
        .sandbox
        .write("runs.csv", "\u{feff}Name;seed\r\n$(touch x) ${job.name};007\r\nbad;1\r\nc;2\r\n");
    let line = r#"mkdir turn && echo $ORCH_INDEX >> ran && rmdir turn
        echo "$ORCH_ITEM_NAME|$ORCH_ITEM_SEED|$ORCH_COUNT"; echo oops >&2
        [ "$ORCH_ITEM_NAME" != bad ] || [ -e fixed ] || exit 3"#;
    let flags = "--name fit --each runs.csv --here --max-parallel 1 --stdout out/{index}/o --stderr out/{index}/o";
    let failed = run(&machine, flags, line).exits(1).says("exit code 3 (1 instance)");
    failed.says("fit/main/1 (bad,1)").says("orch job retry fit");
    assert_eq!(machine.sandbox.lines("out/0/o"), ["$(touch x) ${job.name}|007|3", "oops"]);
    machine.sandbox.write("fixed", "");
    machine.ok(&["job", "retry", "fit", "--memory", "1GiB"]);
    assert_eq!(machine.ok(&["wait", "fit", "--print", "phase"]), "completed\n");
    assert_eq!(machine.sandbox.lines("ran"), ["0", "1", "2", "1"]);
    assert_eq!(machine.sandbox.lines("out/1/o"), ["bad|1|3", "oops"]);
    assert_eq!(column(&machine.job("fit")["instances"], "item")[2], "c,2");
    run(&machine, "--count 2 --stdout same", "true").exits(2).says("{index}");
}

#[test]
fn a_retired_sweep_is_retried_with_its_items() {
    let machine = Machine::up();
    machine.sandbox.write("list", "a\nb\n");
    run(
        &machine,
        "--name fit --each list --here",
        "echo $ORCH_ITEM >> ran; [ $ORCH_ITEM = a -o -e fixed ]",
    )
    .exits(1);
    // More items than finished jobs may hold together push the older job out.
    machine.sandbox.write("long", "x\n".repeat(100_000));
    run(&machine, "--name long --each long --cpu 9999 --detach", "true").exits(0);
    machine.ok(&["stop", "long"]);
    orch_harness::wait_until("fit to retire", || {
        machine.ok(&["status", "--print", "name"]) == "long\n"
    });
    machine.sandbox.write("fixed", "");
    machine.ok(&["job", "retry", "fit"]);
    machine.ok(&["wait", "fit"]);
    assert_eq!(machine.sandbox.lines("ran")[2..], ["b"]);
}

#[test]
fn a_script_and_the_environment_are_taken_at_submission() {
    let machine = Machine::up();
    let script =
        "#!/bin/sh -e\r\necho \"{{ x }} $1 $OWN [$ORCH_TOKEN] $API_TOKEN\" '${job.name}'\r\n";
    machine.sandbox.write("job.sh", script);
    let words = [
        "run",
        "--name",
        "late",
        "-d",
        "--after-any",
        "first",
        "--inherit-env",
        "--script",
        "job.sh",
        "--",
        "one",
    ];
    let variables = [("OWN", "${job.name}"), ("ORCH_TOKEN", ""), ("API_TOKEN", "hunter2hunter2")];
    assert!(machine.command(&words).envs(variables).output().unwrap().status.success());
    fs::remove_file(machine.sandbox.root().join("job.sh")).unwrap();
    run(&machine, "--name first", "exit 5").exits(5);
    machine.ok(&["wait", "late"]);
    assert_eq!(
        machine.ok(&["logs", "late"]),
        "{{ x }} one ${job.name} [] hunter2hunter2 ${job.name}\n"
    );
    let logged = json!(machine.events(&[])).to_string();
    assert!(!logged.contains("hunter2") && !logged.contains("\"ORCH_TOKEN\":"));
}

#[test]
fn several_jobs_are_named_or_found_by_their_labels() {
    let machine = Machine::up();
    for (name, label) in [("a", "study=1"), ("b", "study=1"), ("c", "study=2")] {
        let printed =
            run(&machine, &format!("--name {name} -l {label} --print name"), "exec sleep 900");
        assert_eq!(printed.exits(0).stdout, format!("{name}\n"));
    }
    machine.ok(&["wait", "a", "b", "c", "--for", "running"]);
    assert_eq!(machine.ok(&["stop", "--label", "study=1", "--print", "name"]), "a\nb\n");
    assert_eq!(machine.ok(&["status", "a", "c", "--print", "phase"]), "stopped\nrunning\n");
    assert_eq!(machine.ok(&["status", "-l", "study=2", "--print", "name"]), "c\n");
    machine.run(&["stop", "-l", "study=3"]).exits(1).says("no job");
    machine.run(&["stop", "missing", "c"]).exits(1).says("missing");
    machine.run(&["wait", "a", "c"]).exits(1).says("c has stopped");
}

#[test]
fn a_task_is_warned_before_its_time_limit() {
    let machine = Machine::up();
    // The signal is due only once the limit is lowered, when the trap is known to be set.
    let script = "trap 'exit 9' USR2; echo ready > $S/ready; sleep 900 & wait";
    let job = |limit| {
        script_job(
            "train",
            "batch",
            script,
            &format!("time_limit: {limit}\nwarning: {{signal: USR2, before: 10m}}"),
        )
    };
    machine.submit(&job("1h"));
    machine.sandbox.wait_for_lines("ready", 1);
    machine.submit(&job("601s"));
    assert_eq!(
        column(&machine.wait_for_phase("train", "failed")["instances"], "exit_code"),
        json!([9])
    );
}

#[test]
fn a_gangs_ranks_know_each_other_and_start_commands_in_each_other() {
    let machine = Machine::up_in(Sandbox::default(), &["--address", "127.0.0.1"]);
    let orch = binary().display().to_string();
    let line = format!(
        r#"echo $ORCH_RANK/$ORCH_RANKS $ORCH_LEADER_PORT_GANG $ORCH_PEERS $(cat $ORCH_HOSTFILE) > seen$ORCH_INDEX
        exec {orch} gang launch -- sh -c '
            echo in | $ORCH_RSH $(tail -n 1 $ORCH_HOSTFILE) "cat; echo \$ORCH_INDEX; exit 4"; echo $?
            ORCH_GANG_KEY=other $ORCH_RSH 1 touch intruded; echo $?' > said$ORCH_INDEX"#
    );
    run(&machine, "--gang --count 2 --here", &line).exits(0);
    assert_eq!(machine.sandbox.lines("said0"), ["in", "1", "4", "1"]);
    assert!(!machine.sandbox.root().join("intruded").exists());
    let [first, second] = ["seen0", "seen1"].map(|name| machine.sandbox.lines(name).remove(0));
    assert_eq!(first.strip_prefix("0/2"), Some(second.strip_prefix("1/2").unwrap()));
    assert_eq!(first.split([' ', ',']).count(), 6, "{first}");
    let failed = run(&machine, "--gang --count 2", "[ $ORCH_RANK = 0 ] && exec sleep 900; exit 3");
    failed.exits(1).says("main/1: task main exited with code 3");
}

#[test]
fn a_deploy_token_reaches_no_further_by_a_folder_or_an_output_file() {
    let server = ListeningServer::start_in(Sandbox::default(), &["up"]);
    let (deployer, root) =
        (server.remote(&server.token("deploy", &["--namespace", "lab"])), server.sandbox.root());
    server.sandbox.write("server/precious", "kept\n");
    symlink(root.join("server/precious"), root.join("link")).unwrap();
    for flags in ["--stdout server/precious", "--stderr link", "--stdout server/new/file"] {
        run(&deployer, flags, "echo gone; echo gone >&2");
    }
    run(&deployer, "--here", "echo gone > server/precious");
    for descriptor in 3..12 {
        let flags = format!("--stdout /proc/self/fd/{descriptor}");
        run(&deployer, &flags, "echo gone").exits(126).says("cannot write to");
    }
    assert_eq!(server.sandbox.lines("server/precious"), ["kept"]);
    assert!(!root.join("server/new").exists());

    server.sandbox.write("list", "private\n");
    run(&deployer, "--name fit --each list", "true").exits(0);
    let reader = server.remote(&server.token("read", &["--namespace", "lab"]));
    assert_eq!(deployer.job("fit")["instances"][0]["item"], "private");
    assert_eq!(reader.job("fit")["instances"][0]["item"], json!(null));
    assert_eq!(reader.events(&["--kind", "job_items_stored"])[0]["page"]["values"], "");
}
