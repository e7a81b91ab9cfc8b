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

use orch_tests::harness::{Machine, Sandbox, has_docker, is_running, skip};

use super::{output_of, submit, wait_for_reason};
use crate::idle_service;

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

#[test]
fn containers_wait_for_an_engine_that_is_down_and_nothing_else_is_disturbed() {
    if !has_docker() {
        return skip("Docker");
    }
    let sandbox = Sandbox::default();
    let socket = sandbox.root().join("engine.sock");
    let flags = ["--cpu", "16", "--docker-socket", socket.to_str().unwrap()];
    let machine = Machine::up_in(sandbox, &flags);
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
