//! Commands of controllers that run outside orch.

use async_nats::HeaderMap;
use orch_harness::{
    Daemon, Machine, Sandbox, Streams,
    nats::{Nats, cached},
    ops, skip, wait_for, wait_until,
};
use serde_json::{Value, json};

use crate::{column, idle_service, oversized_job, script_job};

struct Bus {
    orch: Machine,
    streams: Streams,
    nats: Nats,
}

impl Bus {
    fn start() -> Self {
        let nats = Nats::start(1);
        let flags = ["--publish-to", &nats.url(), "--cpu", "16", "--memory", "64GiB"];
        let orch = Machine::up_in(Sandbox::default(), &flags);
        let streams = Streams::connect(&nats.url());
        wait_for("the server to listen on NATS", || {
            let ask = streams.client.request("orch.queries.snapshot", "".into());
            streams
                .runtime
                .block_on(ask)
                .map_err(anyhow::Error::from)
                .and_then(|_| streams.info("ORCH_EVENTS"))
        });
        Bus { orch, streams, nats }
    }

    fn ask(&self, subject: &str, headers: &[(&str, &str)], body: &str) -> (u16, Value) {
        let mut map = HeaderMap::new();
        headers.iter().for_each(|(name, value)| map.insert(*name, *value));
        let request =
            async_nats::Request::new().headers(map).timeout(None).payload(body.to_owned().into());
        let request = self.streams.client.send_request(format!("orch.{subject}"), request);
        let reply = self.streams.runtime.block_on(request).unwrap();
        let status = reply.headers.unwrap().get("Orch-Status").unwrap().as_str().parse().unwrap();
        (status, serde_json::from_slice(&reply.payload).unwrap())
    }

    fn bearer(&self, role: &str, flags: &[&str]) -> String {
        format!("Bearer {}", self.orch.token(role, flags))
    }
}

#[test]
fn commands_over_nats_have_the_tokens_rights_and_keys_of_http() {
    let bus = Bus::start();
    let (reader, lab) =
        (bus.bearer("read", &[]), bus.bearer("deploy", &["--name", "ci", "--namespace", "lab"]));
    let (file, token) = (oversized_job("a.b c?"), ("Authorization", lab.as_str()));
    assert_eq!(bus.ask("commands.jobs", &[], &file).0, 401);
    assert_eq!(bus.ask("commands.jobs", &[("Authorization", &reader)], &file).0, 403);
    assert_eq!(bus.ask("commands.queues.q", &[token], r#"{"create": true}"#).0, 403);
    assert_eq!(
        bus.ask("commands.jobs", &[token, ("Orch-Query", "namespace=default")], &file).0,
        403
    );
    assert_eq!(bus.ask("commands.nothing", &[token], "").0, 404);
    assert_eq!(bus.ask("queries.tokens", &[token], "").0, 404);

    let (status, first) = bus.ask("commands.jobs", &[token, ("Idempotency-Key", "k")], &file);
    assert_eq!((status, &first["job"]["namespace"]), (200, &json!("lab")), "{first}");
    let header = format!("Authorization: {lab}");
    let retry = ["-H", &header, "-H", "Idempotency-Key: k", "--data-binary", &file];
    assert_eq!(bus.orch.api("POST /v1/jobs", &retry).json()["seq"], first["seq"]);
    let other = oversized_job("other");
    assert_eq!(bus.ask("commands.jobs", &[token, ("Idempotency-Key", "k")], &other).0, 409);

    assert_eq!(
        column(&bus.ask("queries.snapshot", &[token], "").1["jobs"], "job"),
        json!(["a.b c?"])
    );
    let stop = "commands.jobs.a%2Eb%20c?.stop";
    assert_eq!(bus.ask(stop, &[token, ("Orch-If-Version", "2")], "").0, 409);
    assert_eq!(bus.ask(stop, &[token, ("Orch-If-Version", "1")], "").0, 200);
    assert_eq!(bus.orch.events(&["--kind", "job_stop_requested"])[0]["actor"], "token:ci");
    bus.orch.ok(&["token", "revoke", "ci"]);
    assert_eq!(bus.ask(stop, &[token], "").0, 401);
}

#[test]
fn a_command_whose_answer_would_go_to_no_inbox_is_dropped() {
    let bus = Bus::start();
    let (admin, Streams { client, runtime }) = (bus.bearer("admin", &[]), &bus.streams);
    let mut headers = HeaderMap::new();
    headers.insert("Authorization", admin.as_str());
    let body = r#"{"create": true}"#;
    let subject = "orch.commands.queues.dropped";
    let reply = "orch.events.host_lost._._";
    runtime
        .block_on(client.publish_with_reply_and_headers(subject, reply, headers, body.into()))
        .unwrap();
    assert_eq!(bus.ask("commands.queues.taken", &[("Authorization", &admin)], body).0, 200);
    assert_eq!(
        column(&json!(bus.orch.events(&["--kind", "queue_set"])), "queue"),
        json!(["taken"])
    );
}

#[test]
fn a_command_names_its_cause_and_why_tells_it() {
    let orch = Machine::up();
    orch.submit(&script_job("probe", "batch", "exit 7", ""));
    orch.submit(&idle_service("web", ""));
    orch.wait_for_phase("probe", "failed");
    let before = orch.wait_for_phase("web", "running")["run_seq"].take();
    let failure = orch.events(&["--job", "probe", "--kind", "job_state_updated"]).pop().unwrap();
    let cause = format!("Orch-Cause: {}", failure["seq"]);
    let order = |headers: &[&str]| {
        let mut args = vec!["-d", r#"{"act": {"action": "restart_job"}}"#];
        args.extend(headers.iter().flat_map(|header| ["-H", header]));
        orch.api("POST /v1/jobs/web/order", &args)
    };
    for bad in ["Orch-Cause: 99999999", "Orch-Cause: -1", "Orch-If-Version: one"] {
        assert_eq!(order(&[bad]).status, 400, "{bad}");
    }
    let queue = ["-H", "Orch-If-Version: 1", "-d", r#"{"create": true}"#];
    assert_eq!(orch.api("POST /v1/queues/q", &queue).status, 400);
    let held = format!("Authorization: Bearer {}", orch.token("deploy", &["--job", "web"]));
    assert_eq!(order(&[&held, &cause]).status, 403);

    let medic = format!("Authorization: Bearer {}", orch.token("deploy", &["--name", "medic"]));
    let seq = order(&[&medic, &cause, "Orch-If-Version: 1"]).json()["seq"].take();
    assert_eq!(orch.events(&[])[seq.as_u64().unwrap() as usize]["cause"], failure["seq"]);
    assert_ne!(orch.job("web")["run_seq"], before, "an ordered restart begins a run");
    let why = orch.ok(&["why", "web"]);
    let [failed, restarted] =
        ["probe/probe/0 failed", "by token:medic"].map(|it| why.find(it).expect(&why));
    assert!(failed < restarted, "{why}");
    let effects = orch.api(&format!("GET /v1/why?event={}", failure["seq"]), &[]).json();
    assert!(column(&effects["effects"], "seq").as_array().unwrap().contains(&seq), "{effects}");
}

#[test]
fn the_example_doubles_a_jobs_memory_until_it_is_enough() {
    if !rustix::process::geteuid().is_root() {
        return skip("root");
    }
    let Bus { orch, nats, .. } = &Bus::start();
    let python = orch.sandbox.cli("python").of_program(cached("python/bin/python"));
    let python = python.remote("", &orch.token("deploy", &["--name", "doubler"]));
    let mut example =
        Daemon::new(&python, &[ops("double_memory.py").to_str().unwrap(), &nats.url()]);
    example.spawn();
    wait_for("the example to listen", || {
        example.log().contains("listening").then_some(()).ok_or(example.log())
    });

    let hog = "exec dd if=/dev/zero of=/dev/null bs=40M count=1";
    orch.submit(&script_job("a.hog", "batch", hog, "count: 2\nresources: {memory: 16MiB}"));
    assert_eq!(orch.wait_for_phase("a.hog", "completed")["version"], 3, "{}", example.log());
    wait_until("the example's word", || example.log().matches("doubled").count() >= 2);
    let spec = orch.api("GET /v1/jobs/a.hog/definition", &[]).json()["spec"].take();
    assert_eq!(spec["groups"]["a.hog"]["tasks"]["a.hog"]["resources"]["memory_bytes"], 64 << 20);
    let why = orch.ok(&["why", "a.hog"]);
    let [killed, doubled] =
        ["memory", "token:doubler submitted version 2"].map(|it| why.find(it).expect(&why));
    assert!(killed < doubled, "{why}");
}
