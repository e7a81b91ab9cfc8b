//! Clusters that are made with `--join`, on loopback addresses. `ops/faults` has the long forms.

use std::sync::Arc;

use orch_harness::{
    Cli, JoinedCluster, ListeningServer, Loopback, Machine, Sandbox, is_running, kill,
    unused_address, wait_for, wait_until,
};
use serde_json::json;

fn first_machine() -> JoinedCluster {
    let command = ["up", "--no-docker", "--host-timeout", "5m"];
    let cluster = JoinedCluster::start(Sandbox::default(), Arc::new(Loopback), &command);
    cluster.cli().set_secret("word", "kept");
    cluster
}

#[track_caller]
fn start_idle(cli: &Cli, name: &str, host: &str) -> Vec<u32> {
    cli.submit(&format!("name: {name}\ncommand: [sleep, '900']\nhost: {host}"));
    cli.wait_for_pids(name, 1)
}

#[test]
fn one_machine_grows_to_three_loses_one_and_shrinks_again_with_no_task_restarted() {
    let mut cluster = first_machine();
    let m1 = cluster.cli();
    let pids = start_idle(&m1, "idle", "m1");
    let then = m1.json(&["status", "--digest"]);
    assert!(m1.ok(&["cluster", "status"]).contains("No machine can be lost now.\nJoin two more"));
    m1.run(&["cluster", "remove", "m1"]).exits(1).says("only server");

    cluster.join();
    cluster.wait_until_whole();
    let m2 = cluster.servers[1].cli.clone();
    let on_m2 = start_idle(&m2, "second", "m2");
    m2.run(&["cluster", "remove", "m1"]).exits(1).says("lose its majority");
    cluster.join();
    cluster.wait_until_whole();
    let m3 = cluster.servers[2].cli.clone();
    let replayed = m3.json(&["replay", "--from", "0", "--to", &then["seq"].to_string()]);
    assert_eq!(replayed["digest"], then["digest"]);
    m3.run(&["cluster", "recover"]).exits(1).says("needs no recovery");

    let node = cluster.nats_of(&cluster.servers[0]).unwrap();
    let client = m1.remote(&cluster.servers[0].url(), &m1.token("admin", &[]));
    client.ok(&["status"]);
    cluster.servers.remove(0).daemon.kill();
    wait_until("its NATS node to end with it", || !is_running(node));
    client.eventually(&["queue", "set", "later", "--weight", "2"]);
    let status = m2.wait_for_cluster("the loss", |it| it["servers"][0]["log"] == "unknown");
    assert_eq!(status["tolerates"], 0);
    wait_for("the refusal", || {
        let said = m2.run(&["cluster", "remove", "m3"]).exits(1);
        said.stderr.contains("First bring back or remove m1").then_some(()).ok_or(said)
    });
    m2.eventually(&["cluster", "remove", "m1"]);
    cluster.wait_until_whole();

    m3.eventually(&["cluster", "remove", "m2"]);
    let left = cluster.servers.remove(0);
    m3.wait_for_cluster("one server", |it| {
        it["servers"][0]["log"] == "sole" && it["available"] == true
    });
    wait_until("m2 to go on as an agent", || left.daemon.log().contains("joined as m2"));
    assert_eq!(cluster.nats_of(&left), None);
    m3.submit("{name: reader, kind: batch, host: m2, secrets: [word], command: [cat, '${task.secrets_dir}/word']}");
    m3.wait_for_phase("reader", "completed");
    assert_eq!(m3.ok(&["logs", "reader"]).trim_end(), "kept");
    assert_eq!((m3.wait_for_pids("idle", 1), m3.wait_for_pids("second", 1)), (pids, on_m2));
}

#[test]
fn the_second_of_two_servers_recovers_from_its_copy_and_the_first_joins_again() {
    let mut cluster = first_machine();
    cluster.join();
    cluster.wait_until_whole();
    let (m1, m2) = (cluster.cli(), cluster.servers[1].cli.clone());
    let pids = start_idle(&m2, "idle", "m2");
    kill(cluster.nats_of(&cluster.servers[0]).unwrap());
    m1.eventually(&["queue", "set", "before", "--weight", "2"]);
    m2.wait_for_text(&["queue", "list"], "before");

    cluster.servers[0].daemon.kill();
    let status = m2.wait_for_cluster("the loss", |it| it["available"] == false);
    assert!(status["advice"].as_str().unwrap().contains("orch cluster recover"));
    assert_eq!(m2.json(&["cluster", "recover"]), json!({"kept": ["m2"], "removed": ["m1"]}));
    m2.eventually(&["queue", "set", "after", "--weight", "2"]);
    assert!(m2.ok(&["queue", "list"]).contains("before"));
    assert_eq!(m2.wait_for_pids("idle", 1), pids);

    cluster.join_again(0);
    cluster.wait_until_whole();
    assert!(cluster.servers[0].daemon.log().contains("earlier copy of a log is now in"));
    // Placements have waited for every host to report.
    start_idle(&m2, "after", "m1");
}

#[test]
fn a_join_that_cannot_work_says_why_and_changes_nothing() {
    let cluster = first_machine();
    let (m1, url) = (cluster.cli(), cluster.servers[0].url());
    let listen = unused_address().to_string();
    let join = |cli: &Cli, name: &str, url: &str, token: &str| {
        let args = ["server", "--name", name, "--listen", &listen, "--join", url, "--token", token];
        cli.with_nats().run(&args).exits(1)
    };
    let (new, token) = (cluster.sandbox.cli("new"), m1.token("server", &[]));
    join(&new, "new", &url, &m1.token("agent", &[])).says("role agent may not");
    join(&new, "m1", &url, &token).says("has a server named m1");
    join(&new, "new", &url, &ListeningServer::start().token("server", &[])).says("not a server of");
    let mut other = Machine::up();
    other.daemon.terminate();
    join(&other, "new", &url, &token).says("holds the log of a server of its own");
    let mut bare = new.command(&["up", "--listen", &listen, "--join", &url, "--token", &token]);
    let said = bare.env("PATH", "/nowhere").output().unwrap();
    assert!(String::from_utf8_lossy(&said.stderr).contains("nats.io/download"));

    assert!(!new.data_dir().join("cluster.key").exists());
    assert_eq!(m1.json(&["cluster", "status"])["servers"].as_array().unwrap().len(), 1);
    assert_eq!(cluster.nats_of(&cluster.servers[0]), None);
}
