//! `run`, `logs` and `exec` deliver every byte, or do not exit 0.

use std::{
    fs::{self, File},
    io::{self, Read},
    process::{Command, Stdio},
};

use orch_harness::{Machine, Sandbox, Stalled, binary, files_under, skip, wait_until};

use super::numbered_lines;
use crate::{AWAIT_GO, idle_service, script_job};

fn run_file(machine: &Machine, script: &str, more: &str) -> Stalled {
    let yaml = script_job("job", "batch", script, more);
    let yaml = yaml.replace("@SANDBOX@", machine.sandbox.root().to_str().unwrap());
    machine.sandbox.write("job.yaml", yaml);
    let run = Stalled::start(machine, &["run", "job.yaml"]);
    wait_until("the job", || machine.run(&["status", "job", "--no-usage"]).code == 0);
    run
}

#[test]
fn a_slow_reader_gets_more_than_the_default_limits_hold_across_a_restart_of_the_agent() {
    let mut machine = Machine::up();
    let run = run_file(&machine, "echo first; head -c 120000000 /dev/zero; echo last", "");
    machine.wait_for_phase("job", "completed");
    machine.crash_and_restart();
    let (code, stdout, stderr) = run.finish();
    assert_eq!((code, stdout.len(), &stderr[..]), (0, 120_000_011, ""));
    assert!(stdout.starts_with(b"first\n") && stdout.ends_with(b"last\n"));
}

#[test]
fn a_run_fails_if_its_own_limits_dropped_output_before_it_was_read() {
    let machine = Machine::up();
    let run = run_file(&machine, "seq 500000", "output: {max_file_size: 16KiB, max_files: 2}");
    machine.wait_for_phase("job", "completed");
    let (code, stdout, stderr) = run.finish();
    assert!(code == 1 && stdout.ends_with(b"\n500000\n"), "{code}: {stderr}");
    assert!(stderr.contains("dropped by rotation") && stderr.contains("not whole"), "{stderr}");
}

#[test]
fn a_slow_reader_gets_every_restart_and_every_attempt_in_order() {
    let script = "echo >>$S/runs; n=$(wc -l <$S/runs); seq 100000; echo run $n; [ $n = 3 ]";
    let expected: String =
        (1..=3).map(|n| format!("{}run {n}\n", numbered_lines(100_000))).collect();
    for again in [
        "restart: {attempts: 2, delay: 10ms}",
        "policies: [{on: task_failed, action: restart_job}]",
    ] {
        let machine = Machine::up();
        let run = run_file(&machine, script, again);
        machine.wait_for_phase("job", "completed");
        let (code, stdout, stderr) = run.finish();
        assert!(code == 0 && stdout == expected.as_bytes(), "{again}: {code}, {stderr}");
    }
}

#[test]
fn a_slow_follower_gets_every_line_of_more_instances_than_it_has_connections_for() {
    let machine = Machine::up();
    let (script, more) = ("seq 2000", "count: 150\nresources: {cpu: 0.01}");
    machine.submit(&script_job("many", "batch", &format!("{AWAIT_GO}; {script}"), more));
    let follower = Stalled::start(&machine, &["logs", "many", "-f"]);
    machine.sandbox.write("go", "");
    machine.wait_for_phase("many", "completed");
    let (code, stdout, stderr) = follower.finish();
    assert_eq!(code, 0, "{stderr}");
    let mut by_instance = std::collections::BTreeMap::<_, String>::new();
    for line in str::from_utf8(&stdout).unwrap().split_inclusive('\n') {
        let (instance, line) = line.split_once(" | ").unwrap();
        by_instance.entry(instance).or_default().push_str(line);
    }
    assert_eq!(by_instance.len(), 150);
    assert!(by_instance.values().all(|lines| *lines == numbered_lines(2000)));
}

#[test]
fn output_that_is_removed_or_cut_short_on_the_host_is_no_success() {
    let machine = Machine::up();
    let run = run_file(&machine, "seq 500000", "");
    machine.wait_for_phase("job", "completed");
    let mut files = files_under(machine.data_dir()).into_iter();
    let file = files.find(|path| path.ends_with("0.stdout")).unwrap();
    File::options().write(true).open(&file).unwrap().set_len(3_000_000).unwrap();
    let (code, _, stderr) = run.finish();
    assert!(code == 1 && stderr.contains("lost on the host"), "{code}: {stderr}");
    fs::remove_file(&file).unwrap();
    machine.run(&["logs", "job"]).exits(1).says("lost on the host");
    fs::remove_dir_all(file.parent().unwrap()).unwrap();
    machine.run(&["logs", "job"]).exits(1).says("has no output");
}

#[test]
fn a_run_that_outgrows_the_disk_fails_and_says_how_much_is_missing() {
    let sandbox = Sandbox::default();
    fs::create_dir(sandbox.root().join("data")).unwrap();
    if sandbox.mount_small_disk("data/agent", 8 << 20).is_err() {
        return skip("the right to mount");
    }
    let machine = Machine::up_in(sandbox, &[]);
    let ran = machine.run(&["run", "--", "head", "-c", "9000000", "/dev/zero"]);
    ran.exits(1).says("were lost on the host").says("not whole");
}

#[test]
fn a_standard_output_that_is_full_or_closed_is_no_success() {
    let machine = Machine::up();
    machine.submit(&script_job("web", "service", "echo up; exec sleep 900", ""));
    machine.wait_for_text(&["logs", "web"], "up");
    let (run, exec) = ("run -- echo hi", "exec web -- echo hi");
    for args in [run, exec, "logs web", "logs web -f", "status"] {
        for target in [">/dev/full", ">&-"] {
            let mut shell = Command::new("sh");
            shell.args(["-c", &format!("exec \"$0\" {args} {target}")]).arg(binary());
            shell.env("ORCH_DATA_DIR", machine.data_dir());
            let ran = shell.env_remove("ORCH_SERVER").output().unwrap();
            let said = String::from_utf8_lossy(&ran.stderr);
            assert_eq!(ran.status.code(), Some(1), "{args} {target}: {said}");
            assert!(said.contains("cannot write the output"), "{args} {target}: {said}");
        }
    }
    for args in [run, exec] {
        let (mut command, closed) = (machine.command(&[]), io::pipe().unwrap().1);
        let ran = command.args(args.split(' ')).stdout(closed).status().unwrap();
        assert_eq!(ran.code(), Some(141), "{args}");
    }
}

#[test]
fn no_output_is_missed_of_a_task_that_never_started() {
    let machine = Machine::up();
    let template = "templates: [{destination: env, env: true, text: unreadable}]";
    machine.sandbox.write("job.yaml", script_job("broken", "batch", "true", template));
    let ran = machine.run(&["run", "job.yaml"]).exits(126).says("not NAME=value");
    assert!(!ran.stderr.contains("missing"), "{}", ran.stderr);
}

#[test]
fn a_reader_that_has_gone_does_not_hide_a_failure() {
    let machine = Machine::up();
    machine.sandbox.write("machines.csv", "serial,role\na,cs\n");
    let inventory = "source: {file: machines.csv}\nconstraints: {control_plane_count: 3}\n\
                     template: {nodes: [{control_plane: true, user: admin}, {user: admin}]}";
    machine.sandbox.write("inventory.yaml", inventory);
    let code = |stdout: Stdio| {
        let mut plan = machine.command(&["inventory", "plan", "inventory.yaml"]);
        let ran = plan.stdout(stdout).output().unwrap();
        (ran.status.code(), String::from_utf8_lossy(&ran.stderr).into_owned())
    };
    assert_eq!(code(Stdio::null()), (Some(1), String::new()));
    assert_eq!(code(io::pipe().unwrap().1.into()), (Some(1), String::new()));
}

#[test]
fn a_command_waits_for_a_slow_reader_whose_pipe_does_not_block() {
    let machine = Machine::up();
    machine.submit(&idle_service("web", ""));
    machine.wait_for_pids("web", 1);
    let (mut reader, writer) = io::pipe().unwrap();
    rustix::io::ioctl_fionbio(&writer, true).unwrap();
    let args = ["exec", "web", "--", "seq", "500000"];
    let mut exec = machine.command(&args).stdout(writer).spawn().unwrap();
    wait_until("a full pipe", || rustix::io::ioctl_fionread(&reader).unwrap() >= 32 << 10);
    let mut stdout = String::new();
    reader.read_to_string(&mut stdout).unwrap();
    assert!(exec.wait().unwrap().success() && stdout == numbered_lines(500_000));
}
