//! What a namespace's deploy tokens may ask for.

use orch_harness::{ListeningServer, Sandbox};
use serde_json::json;

use crate::idle_service;

#[test]
fn a_deploy_token_gets_what_its_namespace_is_granted_and_nothing_else() {
    let sandbox = Sandbox::default();
    let volume = format!("certs={}", sandbox.root().display());
    let server = ListeningServer::start_in(sandbox, &["up", "--cpu", "8", "--volume", &volume]);
    server.ok(&["queue", "set", "fast"]);
    let team = |name| server.remote(&server.token("deploy", &["--namespace", name]));
    let (lab, shop) = (team("lab"), team("shop"));
    for (fields, flag, value) in [
        ("queue: fast", "--queue", "fast"),
        ("priority: 51", "--max-priority", "51"),
        ("volumes: {v: {host: certs}}", "--host-volume", "certs"),
        ("user: daemon", "--user", "daemon"),
        ("tolerations: [gpu]", "--tolerate", "gpu"),
        ("tolerations: ['*']", "--tolerate", "*"),
    ] {
        server.sandbox.write("job.yaml", idle_service("web", fields));
        let (run, needed) = (["run", "--detach", "job.yaml"], format!("{flag} {value}"));
        lab.run(&["plan", "job.yaml"]).exits(1).says(&needed);
        lab.run(&run).exits(1).says(&needed);
        lab.run(&["namespace", "set", "lab", flag, value]).exits(1).says("may not");
        server.ok(&["namespace", "set", "lab", flag, value]);
        lab.ok(&run);
        shop.run(&run).exits(1).says(&needed);
    }
    let granted = json!({
        "name": "lab", "queues": ["fast"], "max_priority": 51, "host_volumes": ["certs"],
        "tolerations": ["*", "gpu"], "users": ["daemon"], "prometheus": false,
        "user_id": orch_core::user_id_of(&"lab".parse().unwrap()),
    });
    assert_eq!(lab.json(&["namespace", "list"])["namespaces"], json!([granted]));
    assert!(!shop.ok(&["namespace", "list"]).contains("lab"));
}

#[test]
fn a_job_outlasts_its_grant_and_can_shrink_but_not_grow() {
    let server = ListeningServer::start_in(Sandbox::default(), &["up", "--cpu", "8"]);
    let team = server.remote(&server.token("deploy", &[]));
    server.ok(&["namespace", "set", "default", "--max-priority", "70"]);
    team.submit(&idle_service("web", "priority: 70\ncount: 2"));
    let pids = team.wait_for_pids("web", 2);
    server.ok(&["namespace", "set", "default", "--reset"]);
    team.run(&["job", "scale", "web", "3"]).exits(1).says("--max-priority 70");
    team.ok(&["job", "scale", "web", "1"]);
    assert_eq!(team.wait_for_pids("web", 1), pids[..1]);
    team.run(&["job", "revert", "web"]).exits(1).says("no earlier version");
    server.remote(&server.token("admin", &[])).ok(&["job", "scale", "web", "3"]);
}
