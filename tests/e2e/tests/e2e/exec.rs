//! Commands that run beside tasks, and what tasks use.

use std::{fs::File, process::Command};

use orch_harness::{
    Cli, Cluster, ListeningServer, Machine, Sandbox, binary, is_running, printed_by, wait_for,
    wait_until,
};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{AWAIT_GO, idle_service, script_job};

/// More than any buffer on the way holds, with every value of a byte.
#[track_caller]
fn assert_passes_bytes(cli: &Cli, sandbox: &Sandbox, job: &str) {
    let bytes: Vec<u8> = (0..3_000_000u32).map(|at| (at ^ (at >> 9)) as u8).collect();
    sandbox.write("input", &bytes);
    let input = File::open(sandbox.root().join("input")).unwrap();
    let ran = cli.command(&["exec", job, "--", "cat"]).stdin(input).output().unwrap();
    assert!(ran.status.success() && ran.stdout == bytes, "{:?}", str::from_utf8(&ran.stderr));
}

fn usage_of(cli: &Cli, job: &str) -> Value {
    cli.json(&["status", job])["instances"][0]["tasks"][0]["usage"].take()
}

#[test]
fn a_command_gets_the_tasks_surroundings_its_input_and_its_exit_code() {
    let machine = Machine::up();
    machine.submit(&idle_service("web", "count: 2\nenv: {MODE: live}"));
    machine.wait_for_pids("web", 2);
    let before = machine.seq();
    let script = "echo $MODE $ORCH_INDEX; test -t 1 || echo no terminal >&2; exit 7";
    let ran = machine.run(&["exec", "web", "--index", "1", "--", "sh", "-c", script]);
    assert_eq!(ran.exits(7).says("no terminal").stdout, "live 1\n");
    assert_eq!(
        machine.run(&["exec", "web", "--json", "--", "sh", "-c", script]).exits(7).json(),
        json!({"exit_code": 7, "stdout": "live 0\n", "stderr": "no terminal\n", "truncated": false})
    );
    assert_passes_bytes(&machine, &machine.sandbox, "web");
    assert_eq!(machine.seq(), before);

    let missing = machine.run(&["exec", "web", "--", "no-such-program"]).says("no-such-program");
    assert_ne!(missing.code, 0);
    machine.run(&["exec", "web", "--index", "2", "--", "true"]).exits(1).says("no such task");
    machine.run(&["exec", "web"]).exits(2);
    machine.submit("name: pair\ntasks: {a: {command: sleep 900}, b: {command: sleep 900}}");
    machine.wait_for_pids("pair", 2);
    machine.run(&["exec", "pair", "--", "true"]).exits(2).says("choose a --task");
    assert_eq!(machine.ok(&["exec", "pair", "--task", "b", "--", "printenv", "ORCH_TASK"]), "b\n");
}

/// Plays a user at a terminal, and prints the exit code and whether the terminal was put back.
const AT_A_TERMINAL: &str = r#"
import fcntl, os, signal, struct, subprocess, sys, termios
signal.alarm(90)
ours, theirs = os.openpty()
def resize(rows, columns):
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))
def expect(text, seen=b""):
    while text not in seen:
        seen += os.read(ours, 4096)
resize(31, 101)
settings = termios.tcgetattr(theirs)
orch = subprocess.Popen(sys.argv[1:], stdin=theirs, stdout=theirs, start_new_session=True,
                        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0))
expect(b"31 101")
os.write(ours, b"typed\r")
expect(b"got typed")
resize(40, 120)
expect(b"resized")
os.write(ours, b"\x03")
print(orch.wait(), termios.tcgetattr(theirs) == settings)
"#;

#[test]
fn a_terminal_carries_its_size_keys_and_ctrl_c_and_is_put_back() {
    let machine = Machine::up();
    machine.submit(&idle_service("web", ""));
    machine.wait_for_pids("web", 1);
    let script = "trap 'exit 9' INT; stty size; read line; echo got $line
        until [ \"$(stty size)\" = '40 120' ]; do sleep 0.05; done
        echo resized; while sleep 0.05; do :; done";
    let mut user = Command::new("python3");
    user.args(["-c", AT_A_TERMINAL]).arg(binary()).arg("--data-dir").arg(machine.data_dir());
    user.env_remove("ORCH_SERVER").env_remove("ORCH_TOKEN");
    user.args(["exec", "web", "--", "sh", "-c", script]);
    assert_eq!(printed_by(&mut user).unwrap().trim(), "9 True");
}

#[test]
fn a_command_is_held_to_its_callers_rights_and_ends_with_them_or_with_its_caller() {
    let server = ListeningServer::start_in(Sandbox::default(), &["up", "--cpu", "4"]);
    server.submit(&idle_service("admins", ""));
    let deploy = server.remote(&server.token("deploy", &["--name", "ci"]));
    deploy.submit(&idle_service("ours", ""));
    for job in ["admins", "ours"] {
        server.wait_for_pids(job, 1);
    }
    let as_token = |role, flags: &[&str]| server.remote(&server.token(role, flags));
    for cli in [as_token("read", &[]), as_token("deploy", &["--namespace", "other"])] {
        cli.run(&["exec", "ours", "-n", "default", "--", "true"]).exits(1).says("may not");
    }
    deploy.run(&["exec", "admins", "--", "true"]).exits(1).says("a privileged job");
    as_token("deploy", &["--privileged"]).ok(&["exec", "admins", "--", "true"]);
    assert_ne!(deploy.ok(&["exec", "ours", "--", "id", "-u"]), "0\n");

    let start = || {
        let caller = deploy.spawn(&["exec", "ours", "--", "sh", "-c", "echo $$; exec sleep 900"]);
        let pid: u32 = wait_for("its PID", || caller.stdout().trim().parse());
        assert!(is_running(pid));
        (caller, pid)
    };
    let (mut caller, pid) = start();
    caller.signal(Signal::KILL);
    wait_until("the command to end with its caller", || !is_running(pid));
    let (caller, pid) = start();
    server.ok(&["token", "revoke", "ci"]);
    caller.finish().exits(1).says("revoked");
    wait_until("the command to end with its token", || !is_running(pid));
}

#[test]
fn any_server_reaches_a_task_and_a_command_outlasts_the_server_of_its_host() {
    let mut cluster = Cluster::on_loopback(2, "1m");
    let hosts_server = 1 - cluster.leader();
    let cli = cluster.servers[1 - hosts_server].cli.clone();
    cluster.add_agent(&cluster.urls_from(hosts_server));
    cli.submit(&script_job("web", "service", "seq 5; exec sleep 900", ""));
    cli.wait_for_pids("web", 1);
    assert_passes_bytes(&cli, &cluster.sandbox, "web");
    wait_until("the last line", || cli.ok(&["logs", "web", "--tail", "1"]) == "5\n");
    wait_until("its usage", || usage_of(&cli, "web")["memory_bytes"].as_u64() > Some(0));

    let root = cluster.sandbox.root().display();
    let script = format!("S={root}; echo before; {AWAIT_GO}; echo after; exit 3");
    let caller = cli.spawn(&["exec", "web", "--", "sh", "-c", &script]);
    wait_until("it to start", || caller.stdout() == "before\n");
    cluster.servers[hosts_server].daemon.kill();
    cluster.sandbox.write("go", "");
    assert_eq!(caller.finish().exits(3).stdout, "before\nafter\n");
}

#[test]
fn status_shows_what_a_task_uses_and_the_log_does_not() {
    let machine = Machine::up();
    let busy = "exec python3 -c 'held = b\"x\" * 40_000_000\nwhile True: pass'";
    machine.submit(&script_job("busy", "service", busy, "resources: {memory: 256MiB}"));
    machine.wait_for_pids("busy", 1);
    let before = machine.seq();
    wait_for("CPU and memory use", || {
        let usage = usage_of(&machine, "busy");
        let least = [("cpu_millis", 1), ("cpu_time_ms", 1), ("memory_bytes", 40_000_000)];
        let is_seen = least.iter().all(|(field, least)| usage[field].as_u64() >= Some(*least));
        is_seen.then_some(()).ok_or(usage)
    });
    wait_until("a table of it", || machine.ok(&["status", "busy"]).contains("CPU TIME  MEMORY"));
    assert_eq!(machine.seq(), before);
    machine.stop_job("busy");
    assert_eq!(usage_of(&machine, "busy"), Value::Null);
}
