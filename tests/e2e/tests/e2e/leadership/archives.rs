//! A stream that is trimmed behind the servers' archives, or lost and restored from a backup.

use std::fs;

use orch_harness::{is_running, nats::Nats, wait_until};
use serde_json::json;

use super::servers::Servers;
use crate::{idle_service, oversized_job};

#[test]
fn the_stream_is_trimmed_behind_a_majority_and_a_new_server_gets_the_rest_from_the_others() {
    let mut servers = Servers::start(&["server", "server", "server"]);
    servers.all[0].cli.submit(&oversized_job("old"));
    servers.agree();
    servers.all[..2].iter().for_each(|server| drop(server.cli.ok(&["store", "compact"])));
    wait_until("the stream to keep its last record alone", || servers.records_in_nats() == 1);

    servers.all[0].cli.submit(&oversized_job("new"));
    servers.add(&["server"]);
    servers.agree();
    assert_eq!(servers.all[3].cli.json(&["store", "verify"])["from"], 0);
}

#[test]
fn a_new_server_starts_from_a_snapshot_when_retention_has_removed_the_beginning() {
    let mut servers = Servers::on(Nats::start(1));
    servers.add(&["server", "--retain-size", "1B"]);
    servers.agree();
    for job in ["old", "new"] {
        servers.all[0].cli.submit(&oversized_job(job));
        servers.all[0].cli.ok(&["store", "compact"]);
    }
    wait_until("the stream to be trimmed", || servers.records_in_nats().as_u64() <= Some(2));
    servers.add(&["server"]);
    servers.agree();
    servers.all.remove(0).daemon.terminate();
    servers.all[0].cli.submit(&oversized_job("after"));
    assert_eq!(servers.all[0].jobs(), json!(["after", "new", "old"]));
    assert!(servers.all[0].cli.json(&["store", "verify"])["from"].as_u64() > Some(0));
}

#[test]
fn a_lost_stream_is_rebuilt_from_a_backup_and_tasks_run_on() {
    let mut servers = Servers::start(&["up", "server"]);
    let cli = servers.all[0].cli.clone();
    cli.submit(&idle_service("before", ""));
    cli.ok(&["store", "backup", "backup"]);
    cli.submit(&idle_service("after", ""));
    let pids = || ["before", "after"].map(|job| cli.wait_for_pids(job, 1)[0]);
    let before = pids();
    servers.all.iter_mut().for_each(|server| server.daemon.kill());
    for server in &servers.all {
        fs::remove_dir_all(server.cli.data_dir().join("log")).unwrap();
    }

    let url = servers.nats.url();
    let restore = ["store", "restore", "backup", "--cluster-key", "key", "--nats", &url];
    servers.all[1].cli.run(&restore).exits(1).says("the stream in NATS already holds a log");
    servers.ask_nats("$JS.API.STREAM.DELETE.ORCH_LOG");
    servers.all[1].cli.ok(&restore);
    servers.all[1].cli.ok(&[&restore[..], &["--overwrite"]].concat());
    servers.all.iter_mut().for_each(|server| server.daemon.spawn());
    servers.agree();
    wait_until("the host to be heard", || !servers.events("host_recalled").is_empty());
    cli.ok(&["run", "--", "true"]);
    assert_eq!(pids(), before);
    assert!(before.into_iter().all(is_running));
}
