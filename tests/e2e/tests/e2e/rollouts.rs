//! Rollouts, drains and rebalancing, with real agents and a real HTTP service.

use std::{
    collections::BTreeSet,
    io,
    net::Ipv4Addr,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use orch_harness::{Cli, ListeningServer, Machine, is_running, raw_http, wait_for};
use serde_json::{Value, json};

use crate::{column, idle_service};

const SHUTDOWN_DELAY: Duration = Duration::from_millis(400);

/// Answers with its first argument, and with an error if that is `bad`.
const SERVER: &str = r#"
import os, socket, sys
listener = socket.create_server(("127.0.0.1", int(os.environ["ORCH_PORT_HTTP"])))
status = "500 Broken" if sys.argv[1] == "bad" else "200 OK"
while True:
    with listener.accept()[0] as peer:
        try:
            peer.recv(4096)
            peer.sendall(f"HTTP/1.0 {status}\r\n\r\n{sys.argv[1]}".encode())
        except OSError:
            pass
"#;

fn write_web(server: &ListeningServer, answer: &str) {
    let deadline = if answer == "bad" { "2s" } else { "5m" };
    let job = json!({
        "name": "web",
        "count": 5,
        "command": ["python3", "-S", "-c", SERVER, answer],
        "ports": {"http": "dynamic"},
        "checks": {"http": "/", "interval": "200ms", "timeout": "1m"},
        "shutdown_delay": format!("{}ms", SHUTDOWN_DELAY.as_millis()),
        "update": {"min_healthy_time": "100ms", "healthy_deadline": deadline},
    });
    server.sandbox.write("web.yaml", job.to_string());
}

fn get(port: u16) -> io::Result<String> {
    let reply = raw_http((Ipv4Addr::LOCALHOST, port), "GET / HTTP/1.0")?;
    let body = reply.strip_prefix("HTTP/1.0 200 OK\r\n\r\n").map(str::to_owned);
    body.ok_or_else(|| io::Error::other(reply))
}

/// One round of a load balancer: a request to each instance that orch calls healthy.
fn ask_all(cli: &Cli, answers: &mut BTreeSet<String>) {
    let (asked, job) = (Instant::now(), cli.job("web"));
    let instances = job["instances"].as_array().unwrap().iter();
    let serving: Vec<_> =
        instances.filter(|it| it["healthy"] == true && it["evicted"] == false).collect();
    assert!(serving.len() >= 4, "{job}");
    for instance in serving {
        match get(instance["ports"]["http"].as_u64().unwrap() as u16) {
            Ok(answer) => drop(answers.insert(answer)),
            // A list that is older than the shutdown delay promises nothing.
            Err(error) => assert!(asked.elapsed() >= SHUTDOWN_DELAY, "{error}: {instance}"),
        }
    }
}

/// The answers that the service gave from before `act` until after it.
fn under_load(cli: &Cli, act: impl FnOnce()) -> Vec<String> {
    let (is_over, mut answers) = (AtomicBool::new(false), BTreeSet::new());
    ask_all(cli, &mut answers);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                ask_all(cli, &mut answers);
                thread::sleep(Duration::from_millis(20));
            }
        });
        let outcome = catch_unwind(AssertUnwindSafe(act));
        is_over.store(true, Ordering::Relaxed);
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
    });
    ask_all(cli, &mut answers);
    answers.into_iter().collect()
}

fn hosts_of(job: &Value) -> String {
    let hosts = column(&job["instances"], "host");
    let mut hosts: Vec<_> = hosts.as_array().unwrap().iter().flat_map(Value::as_str).collect();
    hosts.sort_unstable();
    hosts.concat()
}

#[test]
fn five_replicas_answer_every_request_through_rollouts_a_drain_and_a_rebalance() {
    let server = ListeningServer::start();
    let _a = server.join("a");
    write_web(&server, "one");
    server.ok(&["run", "web.yaml"]);

    write_web(&server, "two");
    assert_eq!(server.json(&["plan", "web.yaml"])["totals"], json!({"start": 5, "stop": 5}));
    let answers = under_load(&server, || {
        server.run(&["run", "web.yaml"]).exits(0).says("of 5 instances are healthy at version 2");
    });
    assert_eq!(answers, ["one", "two"]);
    let job = server.job("web");
    assert_eq!(column(&job["instances"], "version"), json!([2, 2, 2, 2, 2]));
    assert_eq!(job["rollout"]["state"], "succeeded");

    write_web(&server, "bad");
    let answers = under_load(&server, || {
        let failed = server.run(&["run", "web.yaml"]).exits(1);
        failed.says("version 3 of web failed, and was reverted: web/web/0 was not healthy within");
    });
    assert_eq!(answers, ["two"]);
    assert_eq!(server.job("web")["counts"]["healthy"], 5);
    assert!(server.ok(&["status", "web"]).contains("Rollout: reverted version 3"));
    let versions = &server.json(&["job", "history", "web"])["versions"];
    assert_eq!(column(versions, "rollout"), json!(["succeeded", "failed", "succeeded", null]));
    assert_eq!(versions[0]["same_as"], 2);

    let (_b, pids) = (server.join("b"), server.wait_for_pids("web", 5));
    assert_eq!(under_load(&server, || drop(server.ok(&["host", "drain", "a"]))), ["two"]);
    assert!(!pids.into_iter().any(is_running));
    assert_eq!(hosts_of(&server.job("web")), "bbbbb");

    server.ok(&["host", "uncordon", "a"]);
    let (before, preview) = (server.seq(), server.json(&["rebalance"]));
    assert_eq!((column(&preview["moves"], "to"), server.seq()), (json!(["a", "a"]), before));
    under_load(&server, || {
        assert_eq!(server.json(&["rebalance", "--apply"])["moves"], preview["moves"]);
    });
    assert_eq!(hosts_of(&server.job("web")), "aabbb");
    assert!(server.ok(&["rebalance"]).starts_with("No move"));
}

#[test]
fn a_blocked_drain_names_its_blocker_until_it_is_called_off_or_forced() {
    let machine = Machine::up();
    let host = machine.json(&["host", "list"])["hosts"][0]["name"].as_str().unwrap().to_owned();
    machine.submit(&idle_service("web", ""));
    let pid = machine.wait_for_pids("web", 1)[0];
    let drain = machine.spawn(&["host", "drain", &host]);
    let blocker = "web/web/0: its replacement has no place: 0 of 1 host";
    wait_for("the blocker", || {
        drain.stderr().contains(blocker).then_some(()).ok_or(drain.stderr())
    });
    for listing in [machine.ok(&["host", "list"]), machine.ok(&["status"])] {
        assert!(listing.contains("deadline in") && listing.contains(blocker), "{listing}");
    }
    machine.ok(&["host", "uncordon", &host]);
    drain.finish().exits(1).says("was called off");
    assert!(is_running(pid));

    assert!(machine.ok(&["host", "drain", &host, "--deadline", "0"]).contains("is drained"));
    assert!(!is_running(pid));
    machine.run(&["host", "drain", "nowhere"]).exits(1).says("there is no host named nowhere");
}

#[test]
fn canaries_end_the_run_and_wait_for_a_promotion_or_a_revert() {
    let machine = Machine::up();
    let run = |mode: &str| {
        let more = format!("env: {{MODE: {mode}}}\nupdate: {{canary: 1, min_healthy_time: 50ms}}");
        machine.sandbox.write("web.yaml", idle_service("web", &more));
        machine.ok(&["run", "web.yaml"])
    };
    let versions = |job: Value| column(&job["instances"], "version");
    run("one");
    machine.run(&["job", "promote", "web"]).exits(1).says("it has no canaries");
    machine.run(&["job", "revert", "web"]).exits(1).says("has no earlier version");
    assert!(run("two").contains("go on with: orch job promote web"));
    assert_eq!(versions(machine.job("web")), json!([1, 2]));
    assert!(machine.ok(&["status"]).contains("2/2 running, with 1 canary"));
    assert_eq!(versions(machine.json(&["job", "promote", "web"])), json!([2]));

    run("three");
    let reverted = machine.json(&["job", "revert", "web"]);
    assert_eq!((reverted["version"].clone(), versions(reverted)), (json!(4), json!([2])));
    let history = machine.ok(&["job", "history", "web", "--diff"]);
    assert!(history.contains("as version 2") && history.contains(r#""one" → "two""#), "{history}");
}

#[test]
fn without_auto_revert_a_failed_rollout_halts_and_says_how_to_go_back() {
    let machine = Machine::up();
    machine.submit(&idle_service("web", "count: 2"));
    let pids = machine.wait_for_pids("web", 2);
    let bad = "name: web\ncount: 2\ncommand: [/no/such/program]\nupdate: {auto_revert: false}";
    machine.sandbox.write("web.yaml", bad);
    let failed = machine.run(&["run", "web.yaml"]).exits(1);
    failed.says("version 2 of web failed: web/web/0").says("orch job revert web");
    assert!(machine.ok(&["why", "web"]).contains("Rollout: failed: web/web/0"));
    assert_eq!(machine.json(&["job", "revert", "web", "1"])["counts"]["healthy"], 2);
    assert!(is_running(pids[1]));
    let failed = &machine.json(&["job", "history", "web"])["versions"][1];
    assert_eq!(failed["rollout"], "failed");
    assert!(failed["message"].as_str().unwrap().starts_with("web/web/0"), "{failed}");
}
