//! The cluster key's rotation on an operator's NATS, and what servers say of that NATS.

use std::fs;

use orch_harness::{Daemon, Streams, nats::Nats, wait_until};
use serde_json::json;

use super::servers::Servers;
use crate::{idle_service, oversized_job};

#[test]
fn a_server_that_missed_two_rotations_and_their_events_follows_and_a_stranger_does_not() {
    let mut servers = Servers::start(&["up", "server", "server"]);
    let (cli, root) = (servers.all[0].cli.clone(), servers.sandbox.root().to_owned());
    cli.set_secret("word", "hush");
    cli.submit(&idle_service("web", "env: {WORD: '${secret.word}'}"));
    let pids = cli.wait_for_pids("web", 1);
    let in_nats = |servers: &Servers| {
        let nats = Streams::connect(&servers.nats.url());
        let last = nats.info("KV_ORCH_SECRETS").unwrap()["state"].take();
        (last["messages"].clone(), last["last_seq"].as_u64())
    };
    let (old_key, before) = (fs::read(root.join("key")).unwrap(), in_nats(&servers));
    servers.all[2].daemon.terminate();
    servers.sandbox.write("its.key", &old_key);
    servers.sandbox.write("old.key", &old_key);
    let url = servers.nats.url();
    let with_key = |name: &str, key: &str| {
        let args = ["server", "--name", name, "--nats", &url, "--cluster-key", key];
        Daemon::new(&servers.sandbox.cli(name), &args)
    };
    let (returning, mut stranger) = (with_key("s2", "its.key"), with_key("s9", "old.key"));

    for through in [0, 1] {
        let rotated = servers.all[through].cli.json(&["cluster", "rotate-key"]);
        assert_eq!(
            (&rotated["servers"], &rotated["waiting"]),
            (&json!(["s0", "s1"]), &json!(["s2"]))
        );
    }
    let after = in_nats(&servers);
    assert!(after.0 == 1 && after.1 > before.1, "{after:?}");
    stranger.spawn();
    wait_until("it to be refused", || stranger.log().contains("has been replaced"));

    cli.submit(&oversized_job("later"));
    servers.all[..2].iter().for_each(|server| drop(server.cli.ok(&["store", "compact"])));
    wait_until("the stream to be trimmed", || servers.records_in_nats() == 1);
    servers.all[2].daemon = returning;
    servers.all[2].daemon.spawn();
    servers.agree();
    wait_until("its file", || {
        fs::read(root.join("its.key")).ok() == fs::read(root.join("key")).ok()
    });
    assert_eq!(fs::read(root.join("old.key")).unwrap(), old_key);
    assert_eq!(cli.wait_for_pids("web", 1), pids);
    let refused = cli.run(&["token", "create", "--role", "read", "--nats-dir", "feed"]);
    refused.exits(1).says("a NATS of your own");
}

#[test]
fn every_server_says_that_jetstream_is_full_until_it_has_room() {
    let servers = Servers::start(&["server", "server"]);
    let nats = Streams::connect(&servers.nats.url());
    let limit = |bytes: i64| {
        let mut config = nats.info("ORCH_LOG").unwrap()["config"].take();
        config["max_bytes"] = bytes.into();
        let update =
            nats.client.request("$JS.API.STREAM.UPDATE.ORCH_LOG", config.to_string().into());
        nats.runtime.block_on(update).unwrap();
    };
    limit(nats.info("ORCH_LOG").unwrap()["state"]["bytes"].as_i64().unwrap() + 1);
    let _waiting = servers.all[0].cli.spawn(&["queue", "set", "night"]);
    servers.all.iter().for_each(|server| drop(server.wait_for_problem("JetStream is full")));
    limit(-1);
    servers.agree();
    servers.all[1].cli.ok(&["queue", "set", "day"]);
}

#[test]
fn only_a_nats_that_is_seen_not_to_sync_is_warned_of() {
    const SHOWS_SETTINGS: &str = r#"
        accounts {
          LOG {jetstream: enabled, users: [{user: a, password: b}],
            imports: [{service: {account: SYS, subject: "$SYS.REQ.SERVER.PING.VARZ"}, to: "orch.nats.settings"}]}
          SYS {exports: [{service: "$SYS.REQ.SERVER.PING.VARZ", response_type: stream}]}
        }
        system_account: SYS
        no_auth_user: a
    "#;
    let quiet = Servers::start(&["server"]);
    let lax = Nats::prepare(1, SHOWS_SETTINGS);
    let lax = Servers::start_on(lax.start_without_syncing(), &["server"]);
    wait_until("the warning", || lax.all[0].daemon.log().contains("lacks `sync_interval: always`"));
    assert!(!quiet.all[0].daemon.log().contains("sync_interval"));
}
