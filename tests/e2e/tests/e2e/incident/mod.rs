//! One incident, staged once, and explained in full as docs/guides/incident.md does.

pub(crate) mod stage;

use orch_harness::{Cli, skip};
use serde_json::{Value, json};
use stage::{Incident, LAST_WORDS, stage};

use crate::column;

#[test]
fn a_staged_incident_is_explained_in_full() {
    if !rustix::process::geteuid().is_root() {
        return skip("root");
    }
    let incident = stage();
    explain_from_the_cli(&incident.server);
    crate::web::incident::explain(&incident);
    clear_up(&incident);
}

#[track_caller]
fn tells(cli: &Cli, args: &str, parts: &[&str]) {
    let said = cli.ok(&Vec::from_iter(args.split(' ')));
    for part in parts {
        assert!(said.contains(part), "`orch {args}` does not say {part:?}:\n{said}");
    }
}

fn seq_of(cli: &Cli, kind: &str) -> Value {
    cli.events(&["--kind", kind]).pop().unwrap()["seq"].take()
}

fn explain_from_the_cli(orch: &Cli) {
    tells(orch, "status", &["reverted", "lost", "out of memory", "0 of 2 hosts fit"]);
    let versions = orch.json(&["job", "history", "shop"])["versions"].take();
    assert_eq!(column(&versions, "actor"), json!(["orch:lifecycle", "token:ci", "user:root"]));
    tells(orch, "job history shop", &["token:ci", "failed", "as version 1"]);
    tells(
        orch,
        "why shop",
        &[
            "token:ci submitted version 2 of shop",
            "host b was lost; it was last heard at 20",
            "exited with code 3",
            " in place, on a)",
            "the rollout of version 2 became failed",
            "submitted version 3 of shop, the same as version 1",
            LAST_WORDS,
        ],
    );
    let loss = seq_of(orch, "host_lost");
    tells(orch, &format!("why --event {loss}"), &["was lost on b", "was placed on a"]);
    tells(orch, "host show b", &["last heard at", "Nothing runs on it."]);
    let during =
        orch.json(&["host", "show", "b", "--at", &(loss.as_u64().unwrap() - 1).to_string()]);
    assert_eq!(during["work"][0]["job"], "shop");

    let memory = ["ran out of memory (OOM: limit 16", "; peak memory 1", "loading the whole year"];
    tells(orch, "why report", &memory);
    tells(orch, "status report --state failed", &["report/report/0", "PEAK MEMORY", "RAN FOR"]);

    let preemption = ["token:ci submitted version 1 of urgent", "evicted (preempted)"];
    tells(orch, "why crunch", &preemption);
    let eviction = seq_of(orch, "job_evicted");
    tells(orch, &format!("why --event {eviction}"), &preemption);
    tells(orch, "host show a", &["shop/shop/0", "shop/shop/1", "urgent/urgent/0"]);
    let span = ["--from", &loss.to_string(), "--to", &eviction.to_string()];
    let span = orch.ok(&[&["tail", "events", "--json"], &span[..]].concat());
    assert_eq!(
        span.lines().count() as u64,
        eviction.as_u64().unwrap() - loss.as_u64().unwrap() + 1
    );
}

/// The dead host leaves the lists, and another machine takes its name and inherits nothing.
fn clear_up(Incident { server, .. }: &Incident) {
    server.run(&["host", "remove", "a"]).exits(1).says("it is ready; drain it");
    server.ok(&["host", "cordon", "b"]);
    server.ok(&["host", "label", "b", "rack=old"]);
    let before = server.seq().to_string();
    server.api("POST /v1/hosts/b/remove", &[]).ok();
    assert_eq!(column(&server.json(&["status"])["hosts"], "name"), json!(["a"]));
    assert!(server.api("GET /metrics", &[]).ok().contains("orch_hosts{state=\"lost\"} 0\n"));
    assert!(!server.json(&["token", "list"]).to_string().contains("\"b\""));
    for verb in ["show", "remove", "cordon"] {
        server.run(&["host", verb, "b"]).exits(1).says("there is no host named b");
    }
    tells(server, &format!("host show b --at {before}"), &["rack=old"]);

    let token = server.token("agent", &[]);
    let other = server.sandbox.cli("other").remote(&server.url(), &token);
    let mut agent = orch_harness::Daemon::new(&other, &["agent", "--name", "b", "--cpu", "4"]);
    agent.spawn();
    server.wait_for_pids("crunch", 1);
    let host = server.json(&["host", "show", "b"]);
    assert_eq!([&host["state"], &host["labels"]], [&json!("ready"), &json!({})]);
}
