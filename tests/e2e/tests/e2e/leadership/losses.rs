//! A cluster that has lost its stream, or the stream's end, together with its copies.

use std::fs;

use orch_e2e::frozen::copy_files;
use orch_harness::{Daemon, is_running, nats::Nats, unused_address, wait_until};
use serde_json::json;

use super::servers::Servers;
use crate::{idle_service, oversized_job};

fn wipe_nats(servers: &mut Servers) {
    servers.nats.wipe(0);
    servers.nats.restart(0);
}

#[test]
fn an_empty_stream_stays_empty_while_the_folder_or_an_agent_shows_a_past() {
    let (mut servers, listen) = (Servers::on(Nats::start(1)), unused_address().to_string());
    servers.add(&["server", "--listen", &listen]);
    servers.agree();
    let cli = servers.all[0].cli.clone();
    let host = servers.sandbox.cli("a").remote(&listen, &cli.token("agent", &[]));
    let mut agent = Daemon::new(&host, &["agent", "--name", "a"]);
    agent.spawn();
    cli.submit(&idle_service("web", ""));
    let pids = cli.wait_for_pids("web", 1);
    cli.ok(&["store", "backup", "backup"]);
    servers.all[0].daemon.kill();
    wipe_nats(&mut servers);

    fs::remove_dir_all(cli.data_dir().join("log")).unwrap();
    servers.all[0].daemon.spawn();
    servers.all[0].wait_for_problem("this cluster has had one");
    assert_eq!(servers.records_in_nats(), 0);
    servers.all[0].daemon.kill();
    fs::remove_dir_all(cli.data_dir()).unwrap();
    servers.all[0].daemon.spawn();
    servers.all[0].wait_for_problem("an agent has seen it");
    cli.run(&["queue", "set", "other"]).exits(1).says("restore a backup");

    servers.all[0].daemon.terminate();
    let url = servers.nats.url();
    cli.ok(&["store", "restore", "backup", "--cluster-key", "key", "--nats", &url, "--overwrite"]);
    servers.all[0].daemon.spawn();
    servers.agree();
    wait_until("the host to be heard", || !servers.events("host_recalled").is_empty());
    assert_eq!(cli.wait_for_pids("web", 1), pids);
    assert!(is_running(pids[0]));
}

#[test]
fn a_history_begun_on_an_empty_disk_yields_to_a_server_that_comes_back_with_the_real_one() {
    let mut servers = Servers::start(&["server"]);
    servers.all[0].cli.submit(&oversized_job("kept"));
    servers.all[0].daemon.terminate();
    wipe_nats(&mut servers);
    servers.add(&["server"]);
    wait_until("a new history", || servers.all[1].status().is_ok_and(|it| it["role"] == "leader"));
    servers.all[0].daemon.spawn();
    servers.all[1].wait_for_problem("server s0 has a copy of it");
}

#[test]
fn a_restore_carries_over_what_only_the_stream_has() {
    let mut servers = Servers::start(&["server"]);
    let cli = servers.all[0].cli.clone();
    cli.token("admin", &["--name", "leaked"]);
    cli.ok(&["store", "backup", "backup"]);
    cli.ok(&["token", "revoke", "leaked"]);
    servers.all[0].daemon.kill();
    fs::remove_dir_all(cli.data_dir()).unwrap();

    let url = servers.nats.url();
    let restore = ["store", "restore", "backup", "--cluster-key", "key", "--nats", &url, "--force"];
    assert_eq!(cli.json(&restore)["carried_over"]["revoked_tokens"], json!(["leaked"]));
    servers.all[0].daemon.spawn();
    servers.add(&["server"]);
    servers.agree();
    assert_eq!(servers.all[1].cli.json(&["token", "list"])["tokens"], json!([]));
}

#[test]
fn a_revocation_that_only_another_servers_folder_knows_is_made_again() {
    let mut servers = Servers::start(&["server", "server"]);
    let [restoring, witness] = [0, 1].map(|it| servers.all[it].cli.clone());
    restoring.token("admin", &["--name", "leaked"]);
    restoring.ok(&["store", "backup", "backup"]);
    servers.all[0].daemon.terminate();
    wait_until("a leader", || servers.all[1].status().is_ok_and(|it| it["role"] == "leader"));
    witness.ok(&["token", "revoke", "leaked"]);
    servers.all[1].daemon.terminate();
    wipe_nats(&mut servers);

    let url = servers.nats.url();
    restoring.ok(&[
        "store",
        "restore",
        "backup",
        "--cluster-key",
        "key",
        "--nats",
        &url,
        "--force",
    ]);
    fs::remove_dir_all(witness.data_dir().join("log")).unwrap();
    servers.all.iter_mut().for_each(|server| server.daemon.spawn());
    servers.agree();
    wait_until("the revocation", || restoring.json(&["token", "list"])["tokens"] == json!([]));
}

#[test]
fn a_stream_and_copies_that_all_went_back_are_found_out_by_a_host() {
    let mut servers = Servers::start(&["server", "up"]);
    let (cli, copy) = (servers.all[0].cli.clone(), servers.sandbox.cli("copy"));
    servers.all[0].daemon.terminate();
    copy_files(cli.data_dir(), copy.data_dir()).unwrap();
    servers.all[0].daemon.spawn();
    servers.agree();
    cli.submit(&idle_service("newer", ""));
    let pids = cli.wait_for_pids("newer", 1);
    servers.all.iter_mut().for_each(|server| server.daemon.kill());

    wipe_nats(&mut servers);
    for server in &servers.all {
        fs::remove_dir_all(server.cli.data_dir().join("log")).unwrap();
    }
    copy.ok(&["store", "migrate", "--nats", &servers.nats.url(), "--cluster-key", "key"]);
    servers.all.iter_mut().for_each(|server| server.daemon.spawn());
    servers.agree();
    wait_until("the host to be heard", || !servers.events("host_recalled").is_empty());
    assert_eq!(cli.wait_for_pids("newer", 1), pids);
    cli.stop_job("newer");
    assert!(!is_running(pids[0]));
}
