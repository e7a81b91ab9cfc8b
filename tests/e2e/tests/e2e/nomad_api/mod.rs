//! Nomad's API. `ops/nomad-api` has the whole comparison with a real Nomad.

mod reading;
mod tasks;
mod tokens;
mod tools;
mod writing;

use std::{net::SocketAddr, ops::Deref, process::Command};

use orch_harness::{
    ListeningServer, Reply, Sandbox, binary, curl, nats::cache_path, ops, skip, unused_address,
    wait_for,
};
use serde_json::{Value, json};

/// `orch up` on a host named `a`, which runs no containers.
struct Orch {
    server: ListeningServer,
    api: SocketAddr,
    admin: String,
}

impl Orch {
    fn up() -> Orch {
        let api = unused_address();
        let listen = format!("--nomad-listen={api}");
        let args = ["up", "--name=a", "--cpu=16", "--memory=64GiB", "--no-docker", &listen];
        let server = ListeningServer::start_in(Sandbox::default(), &args);
        Orch { admin: server.token("admin", &[]), server, api }
    }

    /// `route` is such as `GET jobs`. A null body is not sent.
    fn call_as(&self, token: &str, route: &str, body: &Value) -> Reply {
        let (method, path) = route.split_once(' ').unwrap();
        let (header, url) =
            (format!("X-Nomad-Token: {token}"), format!("http://{}/v1/{path}", self.api));
        let text = body.to_string();
        let data = if body.is_null() { &[][..] } else { &["--data-binary", &text] };
        curl(&[&["-X", method, "-H", &header], data, &[&url]].concat())
    }

    fn call(&self, route: &str, body: Value) -> Reply {
        self.call_as(&self.admin, route, &body)
    }

    #[track_caller]
    fn get(&self, path: &str) -> Value {
        self.call(&format!("GET {path}"), Value::Null).json()
    }

    #[track_caller]
    fn register(&self, job: &Value) -> Value {
        self.call("PUT jobs", json!({"Job": job})).json()
    }

    /// Until the value at this JSON pointer is as wanted.
    #[track_caller]
    fn wait_for(&self, path: &str, pointer: &str, wanted: impl Into<Value>) -> Value {
        let wanted = wanted.into();
        wait_for(&format!("{wanted} at {pointer} of {path}"), || {
            let found = self.get(path);
            if found.pointer(pointer) == Some(&wanted) { Ok(found) } else { Err(found) }
        })
    }

    /// The ID of its first allocation, once that runs.
    #[track_caller]
    fn running(&self, job: &str) -> String {
        let listed = self.wait_for(&format!("job/{job}/allocations"), "/0/ClientStatus", "running");
        text(&listed[0]["ID"])
    }
}

impl Deref for Orch {
    type Target = ListeningServer;

    fn deref(&self) -> &ListeningServer {
        &self.server
    }
}

#[track_caller]
fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

/// A job whose one task, `main`, runs a shell script.
fn job(id: &str, kind: &str, script: &str) -> Value {
    let config = json!({"command": "sh", "args": ["-c", script]});
    let task = json!({"Name": "main", "Driver": "raw_exec", "Config": config});
    let mut job = json!({"ID": id, "Type": kind, "TaskGroups": [{"Name": "app", "Tasks": [task]}]});
    if kind != "batch" {
        job["Update"] = json!({"MinHealthyTime": 50_000_000});
    }
    job
}

fn service(id: &str) -> Value {
    job(id, "service", "echo up; exec sleep 900")
}

fn answers_as_nomad_did(script: &str) {
    if !cache_path("nomad/bin/nomad").exists() {
        return skip("Nomad");
    }
    let mut compare = Command::new(ops("nomad-api"));
    let done = compare.args(["quick", script]).env("ORCH", binary()).output().unwrap();
    let printed = String::from_utf8_lossy(&[done.stdout, done.stderr].concat()).into_owned();
    assert!(done.status.success(), "{printed}");
}

#[test]
fn the_nomad_command_gets_the_answers_that_nomad_gave() {
    answers_as_nomad_did("commands");
}

#[test]
fn python_nomad_gets_the_answers_that_nomad_gave() {
    answers_as_nomad_did("calls");
}
