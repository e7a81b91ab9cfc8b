use std::{io, process::Stdio};

use orch_harness::{Machine, Sandbox, wait_until};

use crate::{idle_service, oversized_job, script_job};

#[test]
fn with_no_server_a_command_says_how_to_start_one() {
    let sandbox = Sandbox::default();
    let commands: [&[&str]; 5] = [
        &["status"],
        &["run", "--", "true"],
        &["logs", "web"],
        &["stop", "web"],
        &["wait", "web", "--for", "running"],
    ];
    for args in commands {
        assert_eq!(sandbox.cli("data").run(args).exits(1).says("orch up").stdout, "");
    }
}

#[test]
fn validate_needs_no_server() {
    let sandbox = Sandbox::default();
    sandbox.write("web.yaml", idle_service("web", ""));
    sandbox.cli("data").ok(&["validate", "web.yaml"]);
    assert!(!sandbox.cli("data").data_dir().exists());
}

#[test]
fn bad_usage_exits_2() {
    let sandbox = Sandbox::default();
    let commands: [&[&str]; 7] = [
        &["launch"],
        &["run"],
        &["run", "missing.yaml"],
        &["run", "--memory", "lots", "--", "true"],
        &["wait", "web", "--for", "finished"],
        &["tail", "events", "--kind", "job_exploded"],
        &["replay", "--from", "soon"],
    ];
    for args in commands {
        let output = sandbox.cli("data").run(args).exits(2);
        assert!(output.stdout.is_empty() && !output.stderr.is_empty(), "{output}");
    }
}

#[test]
fn a_failed_job_or_request_exits_1() {
    let machine = Machine::up();
    for command in ["status", "logs", "stop"] {
        machine.run(&[command, "nobody"]).exits(1).says("nobody");
    }
    machine.run(&["run", "--name", "pair", "--count", "2", "--", "sh", "-c", "exit 7"]).exits(1);
    machine.run(&["wait", "pair", "--for", "completed"]).exits(1).says("failed");
    machine.ok(&["wait", "pair", "--for", "failed"]);
}

#[test]
fn a_wait_that_times_out_exits_124() {
    let machine = Machine::up();
    machine.submit(&oversized_job("huge"));
    machine.run(&["wait", "huge", "--for", "running", "--timeout", "200ms"]).exits(124);
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let machine = Machine::up();
    machine.submit(&script_job("chatty", "service", "seq 1 1000; exec sleep 900", ""));
    wait_until("output", || machine.run(&["logs", "chatty"]).stdout.ends_with("1000\n"));
    let commands: [&[&str]; 5] = [
        &["status"],
        &["status", "--json"],
        &["logs", "chatty", "-f"],
        &["tail", "events", "--from", "0"],
        &["replay", "--from", "0"],
    ];
    for args in commands {
        let (_, closed) = io::pipe().unwrap();
        let mut child =
            machine.command(args).stdout(closed).stderr(Stdio::piped()).spawn().unwrap();
        wait_until(&format!("{args:?} to exit"), || child.try_wait().unwrap().is_some());
        let output = child.wait_with_output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "", "{args:?}");
        // No exit code means SIGPIPE, as with other Unix tools.
        assert!(matches!(output.status.code(), None | Some(0 | 141)), "{args:?}: {output:?}");
    }
}

#[test]
fn output_that_is_not_a_terminal_has_no_colour() {
    let machine = Machine::up();
    machine.ok(&["run", "--name", "plain", "--", "true"]);
    let commands: [&[&str]; 4] = [
        &["status"],
        &["status", "plain"],
        &["tail", "events", "--from", "0", "--no-follow"],
        &["replay", "--from", "0"],
    ];
    for args in commands {
        let output = machine.run(args).exits(0);
        assert!(output.stdout.contains("plain"), "{output}");
        assert!(!output.to_string().contains('\x1b'), "{output}");
    }
}

#[test]
fn each_commands_help_has_an_example() {
    let sandbox = Sandbox::default();
    let commands = "up,run,validate,status,logs,stop,wait,tail events,replay,store verify";
    for command in commands.split(',') {
        let args: Vec<&str> = command.split(' ').chain(["--help"]).collect();
        let help = sandbox.cli("data").ok(&args);
        let examples = help.split_once("Example").map_or("", |(_, examples)| examples);
        assert!(examples.contains(&format!("orch {command}")), "{help}");
    }
}
