//! A server whose copy of the log is damaged.

use std::fs;

use orch_harness::{files_ending_in, files_under, nats::Nats, wait_for, wait_until};
use serde_json::json;

use super::servers::{Server, Servers};
use crate::{
    oversized_job,
    repair::{bulky_job, flip_a_bit},
};

fn wait_until_whole(server: &Server, repairs: usize) {
    wait_for("the copy to be whole", || {
        let files = files_under(server.cli.data_dir());
        let names = files.iter().filter_map(|path| path.file_name()?.to_str());
        let is_mended = names.filter(|name| name.starts_with("damaged-")).count() == repairs;
        let verified = server.cli.run(&["store", "verify", "--json"]);
        let is_whole = verified.code == 0 && {
            let verified = verified.json();
            (&verified["gaps"], &verified["from"]) == (&json!([]), &json!(0))
        };
        if is_mended && is_whole { Ok(()) } else { Err(verified) }
    });
}

#[test]
fn a_copy_that_does_not_open_is_mended_from_the_stream() {
    let mut servers = Servers::start(&["server"]);
    servers.all[0].cli.submit(&oversized_job("old"));
    for _ in 0..2 {
        servers.all[0].daemon.terminate();
        servers.all[0].daemon.spawn();
        servers.agree();
    }
    servers.all[0].cli.submit(&oversized_job("new"));
    servers.all[0].daemon.kill();
    let log = servers.all[0].cli.data_dir().join("log");
    fs::remove_file(&files_ending_in(&log, "sst")[0]).unwrap();
    flip_a_bit(&files_ending_in(&log, "log")[0]);

    servers.all[0].daemon.spawn();
    wait_until_whole(&servers.all[0], 1);
    servers.agree();
    assert_eq!(servers.all[0].jobs(), json!(["new", "old"]));
    assert!(servers.events("host_recalled").is_empty());
}

#[test]
fn a_running_leader_mends_an_archive_from_the_others() {
    let servers = Servers::start(&["server", "server"]);
    let leader = &servers.all[servers.agree()];
    leader.cli.submit(&oversized_job("old"));
    leader.cli.submit(&oversized_job("older"));
    servers.agree();
    servers.all.iter().for_each(|server| drop(server.cli.ok(&["store", "compact"])));
    wait_until("the stream to be trimmed", || servers.records_in_nats() == 1);
    flip_a_bit(&files_ending_in(leader.cli.data_dir(), "archive")[0]);

    wait_until_whole(leader, 1);
    servers.agree();
    leader.cli.submit(&oversized_job("new"));
    assert_eq!(leader.cli.events(&["--kind", "job_submitted"]).len(), 3);
    assert!(leader.status().unwrap()["damage"].is_null());
}

#[test]
fn a_log_with_a_gap_moves_into_a_stream_and_a_new_server_goes_on_past_it() {
    let mut servers = Servers::on(Nats::start(1));
    let cli = servers.sandbox.cli("s0");
    let mut alone = orch_harness::Daemon::new(&cli, &["server", "--cluster-key", "key"]);
    for job in ["kept", "lost"] {
        alone.start(0);
        cli.submit(&oversized_job(job));
        alone.terminate();
        cli.ok(&["store", "compact"]);
    }
    flip_a_bit(&files_ending_in(cli.data_dir(), "archive")[1]);
    cli.ok(&["store", "repair"]);
    let migrated =
        cli.ok(&["store", "migrate", "--nats", &servers.nats.url(), "--cluster-key", "key"]);
    assert!(migrated.contains("The archived records are not in JetStream"), "{migrated}");

    servers.add(&["server"]);
    servers.add(&["server"]);
    servers.agree();
    assert_eq!(servers.all[1].jobs(), json!(["kept", "lost"]));
    assert_eq!(servers.all[1].cli.json(&["store", "verify"])["gaps"].as_array().unwrap().len(), 1);
}

#[test]
fn a_size_limit_trims_the_stream_behind_large_events() {
    let mut servers = Servers::on(Nats::start(1));
    servers.add(&["server", "--retain-size", "2MiB"]);
    servers.agree();
    (0..12).for_each(|at| servers.all[0].cli.submit(&bulky_job(&format!("big-{at}"), 100_000)));
    wait_for("the stream to be trimmed", || {
        let bytes = servers.ask_nats("$JS.API.STREAM.INFO.ORCH_LOG")["state"]["bytes"].take();
        if bytes.as_u64() < Some(700_000) { Ok(()) } else { Err(bytes) }
    });
}
