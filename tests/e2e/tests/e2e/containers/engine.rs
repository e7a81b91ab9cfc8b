//! An engine that comes and goes: the agent reaches the real one through a socket of the test's.

use std::{
    fs, io,
    net::Shutdown,
    os::unix::net::{UnixListener, UnixStream},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
};

use orch_harness::{
    Machine, Sandbox, Stalled, files_under, has_docker, is_running, skip, wait_for, wait_until,
};

use super::{output_of, submit, wait_for_reason};
use crate::{idle_service, output::numbered_lines};

/// Dropping it closes the socket and every connection.
struct Door {
    path: PathBuf,
    is_closing: Arc<AtomicBool>,
    accepting: Option<JoinHandle<()>>,
}

impl Door {
    fn open(path: &Path) -> Door {
        let (listener, is_closing) = (UnixListener::bind(path).unwrap(), Arc::default());
        let mut door = Door { path: path.into(), is_closing, accepting: None };
        let is_closing = door.is_closing.clone();
        door.accepting = Some(thread::spawn(move || {
            let mut open = Vec::new();
            let clients = listener.incoming().flatten();
            for client in clients.take_while(|_| !is_closing.load(Ordering::SeqCst)) {
                let engine = Arc::new(UnixStream::connect("/var/run/docker.sock").unwrap());
                let client = Arc::new(client);
                open.extend([&client, &engine].map(Arc::downgrade));
                copy(client.clone(), engine.clone());
                copy(engine, client);
            }
            for stream in open.iter().filter_map(|stream| stream.upgrade()) {
                let _ = stream.shutdown(Shutdown::Both);
            }
        }));
        door
    }
}

fn copy(from: Arc<UnixStream>, to: Arc<UnixStream>) {
    thread::spawn(move || {
        let _ = io::copy(&mut &*from, &mut &*to);
        let _ = to.shutdown(Shutdown::Write);
    });
}

impl Drop for Door {
    fn drop(&mut self) {
        self.is_closing.store(true, Ordering::SeqCst);
        let _wakes_it = UnixStream::connect(&self.path);
        let _ = self.accepting.take().map(JoinHandle::join);
        let _ = fs::remove_file(&self.path);
    }
}

fn machine_without_engine() -> (Machine, PathBuf) {
    let sandbox = Sandbox::default();
    let socket = sandbox.root().join("engine.sock");
    let flags = ["--cpu", "16", "--docker-socket", socket.to_str().unwrap()];
    (Machine::up_in(sandbox, &flags), socket)
}

/// Runs the job `steps`, whose script may call `step N`: that says so in the file `reached`, and
/// waits for the file `go-N`. Gives the container's first process too.
fn run_in_steps(machine: &Machine, script: &str) -> (Stalled, u32) {
    let step = "step() { echo $1 >>/s/reached; until [ -e /s/go-$1 ]; do sleep 0.05; done; }";
    let job = serde_json::json!({
        "name": "steps", "kind": "batch", "image": machine.sandbox.image(), "network": "host",
        "binds": [format!("{}:/s", machine.sandbox.root().display())],
        "command": ["sh", "-c", format!("{step}; {script}")],
    });
    machine.sandbox.write("steps.yaml", job.to_string());
    let run = Stalled::start(machine, &["run", "steps.yaml"]);
    machine.sandbox.wait_for_lines("reached", 1);
    (run, machine.wait_for_pids("steps", 1)[0])
}

#[test]
fn what_a_container_writes_without_the_engine_arrives_once() {
    if !has_docker() {
        return skip("Docker");
    }
    let (machine, socket) = machine_without_engine();
    let door = Door::open(&socket);
    let script = r"seq 1000; printf par; step 1
        printf 'tial\n\377\r\n'; head -c 40000 /dev/zero; echo; echo away >&2; step 2
        yes | head -n 1000; echo back; step 3
        yes | head -n 1000; printf end";
    let (run, pid) = run_in_steps(&machine, script);
    machine.wait_for_text(&["logs", "steps"], "par");
    drop(door);
    machine.sandbox.write("go-1", "");
    machine.sandbox.wait_for_lines("reached", 2);
    let door = Door::open(&socket);
    machine.sandbox.write("go-2", "");
    machine.wait_for_text(&["logs", "steps"], "back");
    drop(door);
    machine.sandbox.write("go-3", "");
    wait_until("the container to end", || !is_running(pid));

    let _door = Door::open(&socket);
    let (code, stdout, stderr) = run.finish();
    assert_eq!((code, stderr.lines().last()), (0, Some("away")), "{stderr}");
    let (numbers, yes) = (numbered_lines(1000).into_bytes(), b"y\n".repeat(1000));
    let middle = [&b"partial\n\xff\r\n"[..], &[0; 40_000], b"\n"].concat();
    assert!(stdout == [&numbers[..], &middle, &yes, b"back\n", &yes, b"end"].concat());
}

#[test]
fn a_run_fails_if_more_was_written_without_the_engine_than_its_log_holds() {
    if !has_docker() {
        return skip("Docker");
    }
    let (machine, socket) = machine_without_engine();
    let door = Door::open(&socket);
    let script = "echo first; step 1; head -c 110000000 /dev/zero; echo; echo last";
    let (run, pid) = run_in_steps(&machine, script);
    machine.wait_for_text(&["logs", "steps"], "first");
    drop(door);
    machine.sandbox.write("go-1", "");
    wait_until("the container to end", || !is_running(pid));
    let _door = Door::open(&socket);
    let (code, stdout, stderr) = run.finish();
    assert!(code == 1 && stderr.contains("may be missing"), "{code}: {stderr}");
    assert!(stdout.starts_with(b"first\n") && stdout.ends_with(b"last\n"));
}

#[test]
fn commands_with_slow_readers_lose_nothing_and_do_not_hold_up_their_container() {
    if !has_docker() {
        return skip("Docker");
    }
    let machine = Machine::up();
    submit(&machine, "name: web\nimage: '@IMAGE@'\nnetwork: host\ncommand: '@IDLE@'");
    machine.wait_for_pids("web", 1);
    // It writes until a write hangs, so it ends with every buffer on the way full.
    let script = "n=0; while :; do head -c 30000 /dev/zero & p=$!; sleep 0.01; n=$((n + 1))
        i=0; while [ -e /proc/$p ] && [ $i -lt 30 ]; do sleep 0.03; i=$((i + 1)); done
        [ -e /proc/$p ] && break; done; kill -9 $p; echo $((n - 1)) >/local/sent";
    let exec = Stalled::start(&machine, &["exec", "web", "--", "sh", "-c", script]);
    let sent = wait_for("the command to end", || {
        let sent = files_under(machine.data_dir()).into_iter().find(|it| it.ends_with("sent"));
        sent.and_then(|it| fs::read_to_string(it).ok()?.trim().parse::<usize>().ok()).ok_or("none")
    });
    assert_eq!(machine.ok(&["exec", "web", "--", "echo", "next"]), "next\n");
    let (code, stdout, stderr) = exec.finish();
    assert!(code == 0 && stdout.len() >= sent * 30_000, "{code}, {}: {stderr}", stdout.len());
}

#[test]
fn containers_wait_for_an_engine_that_is_down_and_nothing_else_is_disturbed() {
    if !has_docker() {
        return skip("Docker");
    }
    let (machine, socket) = machine_without_engine();
    machine.submit(&idle_service("process", ""));
    let container = "image: '@IMAGE@'\nnetwork: host";
    submit(&machine, &format!("name: first\n{container}\ncommand: '@IDLE@'"));
    wait_for_reason(&machine, "first", "no Docker engine that answers");

    let door = Door::open(&socket);
    let pids = || ["process", "first"].map(|job| machine.wait_for_pids(job, 1)[0]);
    let before = pids();
    drop(door);
    // Placed before the host has told of the outage, it waits there; placed later, it is pending.
    submit(&machine, &format!("name: second\nkind: batch\n{container}\ncommand: echo ran"));
    wait_for_reason(&machine, "second", "Docker engine");
    assert!(before.into_iter().all(is_running));

    let _door = Door::open(&socket);
    assert_eq!(output_of(&machine, "second"), "ran\n");
    assert_eq!(pids(), before);
    machine.stop_job("first");
    assert!(!is_running(before[1]));
}
