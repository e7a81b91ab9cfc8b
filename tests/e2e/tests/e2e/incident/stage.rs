//! The incident of docs/guides/incident.md, on real agents.

use orch_harness::{Daemon, ListeningServer, Sandbox};
use serde_json::{Value, json};

use crate::{AWAIT_GO, column, idle_service, script_job};

/// What the bad release prints on its standard error, before it exits with code 3.
pub(crate) const LAST_WORDS: &str = "fatal: DB_URL is not set";

pub(crate) struct Incident {
    /// Of host `a`. Dropped first, so that it starts nothing while the sandbox is cleared.
    _agent: Daemon,
    pub server: ListeningServer,
}

/// `token:ci` submits a bad version 2 of `shop`. Host `b` is lost during its rollout, which fails and
/// is reverted. `report` runs out of memory, and `urgent` preempts `crunch`. It needs root.
pub(crate) fn stage() -> Incident {
    let server = ListeningServer::start_in(Sandbox::default(), &["server", "--host-timeout", "6s"]);
    let room = ["--cpu", "4", "--memory", "4GiB", "--no-docker"];
    let (_agent, mut doomed) = (server.join_with("a", &room), server.join_with("b", &room));
    let shop = "count: 2\nresources: {cpu: 0.25}\nspread: [host.name]\nrestart: {delay: 20ms}";
    let update = |time| format!("{shop}\nupdate: {{order: start_first, min_healthy_time: {time}}}");
    server.submit(&idle_service("shop", &update("10ms")));
    server.wait_for_pids("shop", 2);
    assert_eq!(column(&server.job("shop")["instances"], "host"), json!(["a", "b"]));

    let ci = server.remote(&server.token("admin", &["--name", "ci"]));
    // Only one instance crashes, so that the story is the same each time.
    let others = "[ $ORCH_INDEX = 0 ] || exec sleep 900";
    let bad = format!("{others}; {AWAIT_GO}; echo '{LAST_WORDS}' >&2; exit 3");
    ci.submit(&script_job("shop", "service", &bad, &update("4m")));
    let runs_it = |it: &Value| it["version"] == 2 && it["state"] == "running";
    let instances = |job: &Value| job["instances"].as_array().unwrap().clone();
    server.wait_for_job("shop", "the bad release", |job| instances(job).iter().any(runs_it));
    doomed.kill();
    server.wait_for_host("b", "lost");
    server.wait_for_job("shop", "both on a", |job| {
        instances(job).iter().all(|it| it["host"] == "a" && it["state"] == "running")
    });
    server.sandbox.write("go", "");
    server.wait_for_job("shop", "the revert", |job| {
        job["version"] == 3 && job["rollout"]["state"] == "succeeded"
    });

    let hog =
        "echo 'loading the whole year' >&2; exec dd if=/dev/zero of=/dev/null bs=100M count=1";
    server.submit(&script_job("report", "batch", hog, "resources: {memory: 16MiB}"));
    server.wait_for_phase("report", "failed");

    let large = |priority| format!("priority: {priority}\nresources: {{cpu: 3}}");
    server.submit(&script_job("crunch", "batch", "exec sleep 900", &large(30)));
    server.wait_for_pids("crunch", 1);
    ci.submit(&script_job("urgent", "batch", "exec sleep 900", &large(90)));
    server.wait_for_pids("urgent", 1);
    server.wait_for_job("crunch", "blocked", |job| job["blocked"] == true);
    Incident { _agent, server }
}
