//! Watches that call a webhook of the test's own, or dispatch a job.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, ErrorKind, Read, Write},
    net::{TcpListener, TcpStream},
};

use orch_harness::{Machine, Sandbox, wait_for, wait_until};
use serde_json::{Value, json};

use crate::script_job;

struct Webhook(TcpListener);

/// A request that has no answer yet.
struct Call {
    stream: TcpStream,
    headers: BTreeMap<String, String>,
    event: Value,
}

impl Webhook {
    fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Webhook(listener)
    }

    fn url(&self) -> String {
        format!("http://{}/hook?token=hidden", self.0.local_addr().unwrap())
    }

    fn next_call(&self) -> Call {
        let (stream, _) = wait_for("a call", || self.0.accept());
        let mut reader = BufReader::new(&stream);
        let mut lines = reader.by_ref().lines().map(Result::unwrap);
        assert_eq!(lines.next().unwrap(), "POST /hook?token=hidden HTTP/1.1");
        let header = |line: String| line.split_once(": ").map(|(a, b)| (a.into(), b.into()));
        let headers: BTreeMap<String, String> = lines.map_while(header).collect();
        let body = reader.take(headers["content-length"].parse().unwrap());
        let event = serde_json::from_reader(body).unwrap();
        Call { stream, headers, event }
    }
}

impl Call {
    fn answer(&mut self, status: u16) {
        write!(self.stream, "HTTP/1.1 {status} X\r\ncontent-length: 0\r\n\r\n").unwrap();
    }
}

fn add(machine: &Machine, args: &str) {
    machine.ok(&["watch", "add"].into_iter().chain(args.split(' ')).collect::<Vec<_>>());
}

#[test]
fn a_delivery_is_retried_outlasts_a_crash_and_is_not_repeated_by_a_replay() {
    let (mut machine, hook) = (Machine::up(), Webhook::new());
    add(&machine, &format!("w --kind job_submitted --every --webhook {}", hook.url()));
    machine.submit(&script_job("one", "batch", "", ""));
    let mut first = hook.next_call();
    assert_eq!(first.event, machine.events(&["--kind", "job_submitted"])[0]);
    assert_eq!(first.headers["orch-seq"], first.event["seq"].to_string());
    first.answer(503);

    // While a call hangs, work goes on.
    let hanging = hook.next_call();
    machine.ok(&["run", "--name", "two", "--", "true"]);
    machine.crash_and_restart();
    let mut again = std::iter::repeat_with(|| hook.next_call()).find(is_open).unwrap();
    assert_eq!([&hanging.headers, &again.headers], [&first.headers; 2]);
    again.answer(200);
    let mut next = hook.next_call();
    assert_eq!(next.event["job"], "two");
    next.answer(404);
    wait_until("both outcomes", || machine.events(&["--kind", "watch_handled"]).len() == 2);
    let listed = machine.ok(&["watch", "list"]);
    assert!(listed.contains("it answered 404") && !listed.contains("hidden"), "{listed}");
    assert!(!json!(machine.events(&[])).to_string().contains("hidden"));

    machine.daemon.terminate();
    machine.ok(&["replay", "--from", "0"]);
    machine.start();
    machine.submit(&script_job("three", "batch", "", ""));
    assert_eq!(hook.next_call().event["job"], "three");
    machine.ok(&["watch", "remove", "w"]);
    assert_eq!(machine.json(&["watch", "list"]), json!({"watches": []}));
}

#[test]
fn a_watch_without_a_kind_comes_back_from_the_snapshot_that_retention_leaves() {
    let mut machine = Machine::up_in(Sandbox::default(), &["--retain-size", "1KiB"]);
    machine.submit("{name: publish, kind: batch, command: ['true'], parameters: {required: []}}");
    let filter = ["--job", "build", "--phase", "completed"];
    machine.ok(&[&["watch", "add", "next", "--dispatch", "publish"], &filter[..]].concat());
    machine.ok(&["store", "compact"]);
    machine.ok(&["run", "--", "true"]);
    assert_ne!(machine.json(&["store", "compact"])["first_seq"], 0);
    machine.ok(&["store", "verify"]);

    machine.crash_and_restart();
    assert_eq!(machine.json(&["watch", "list"])["watches"][0]["state"], "open");
    machine.ok(&["run", "--name", "build", "--", "true"]);
    wait_until("the watch is done", || machine.json(&["watch", "list"])["watches"] == json!([]));
}

/// On a slow machine, the server may have tried once more before it was killed.
fn is_open(call: &Call) -> bool {
    call.stream.set_nonblocking(true).unwrap();
    call.stream.peek(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

#[test]
fn one_watch_dispatches_on_its_event_and_another_calls_when_none_comes() {
    let (machine, hook) = (Machine::up(), Webhook::new());
    let script = "echo $ORCH_META_EVENT_JOB $ORCH_META_TO >> $S/published";
    machine.submit(&script_job(
        "publish",
        "batch",
        script,
        "parameters: {required: [event_job, to]}",
    ));
    add(&machine, "next --job build --phase completed --dispatch publish --meta to=web");
    add(&machine, &format!("late --job absent --within 100ms --else-webhook {}", hook.url()));
    machine.ok(&["run", "--name", "build", "--", "true"]);
    assert_eq!(machine.sandbox.wait_for_lines("published", 1), ["build web"]);
    let mut call = hook.next_call();
    assert_eq!(call.event["kind"], "watch_expired");
    call.answer(204);
    wait_until("no watch is left", || machine.json(&["watch", "list"])["watches"] == json!([]));
    assert_eq!(machine.events(&["--kind", "watch_done,watch_expired"]).len(), 2);
}
