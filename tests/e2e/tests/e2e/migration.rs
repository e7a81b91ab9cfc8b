//! `orch store migrate`.

use std::fs;

use orch_harness::{
    Cli, Daemon, ListeningServer, Machine, Output, Sandbox, is_running, nats::Nats, wait_until,
};

use crate::{idle_service, oversized_job};

fn migrate(cli: &Cli, nats: &Nats, flags: &[&str]) -> Output {
    cli.run(&[&["store", "migrate", "--json", "--nats", &nats.url()], flags].concat())
}

#[test]
fn one_machine_becomes_a_cluster_with_its_digest_tokens_ca_and_tasks() {
    let (nats, room) = (Nats::start(3), ["--cpu", "16", "--memory", "64GiB"]);
    let mut orch = ListeningServer::start_in(Sandbox::default(), &[&["up"], &room[..]].concat());
    let remote = orch.remote(&orch.token("admin", &[]));
    remote.submit(&idle_service("web", "count: 2"));
    let pids = remote.wait_for_pids("web", 2);
    orch.daemon.terminate();
    let before = orch.json(&["replay", "--from", "0"]);

    let migrated = migrate(&orch, &nats, &[]).exits(0).json();
    assert_eq!((&migrated["events"], &migrated["replicas"]), (&before["events"], &3.into()));
    orch.run(&["up"]).exits(1).says("--nats");

    let (url, listen) = (nats.url(), orch.address.to_string());
    let cluster = ["--nats", &url, "--cluster-key", migrated["cluster_key"].as_str().unwrap()];
    let mut grown =
        Daemon::new(&orch, &[&["up", "--listen", &listen], &room[..], &cluster].concat());
    grown.start(1);
    let second = orch.sandbox.cli("second");
    let mut server =
        Daemon::new(&second, &[&["server", "--name", "second"], &cluster[..]].concat());
    server.start(1);

    remote.ok(&["run", "--name", "after", "--", "true"]);
    assert_eq!(second.wait_for_pids("web", 2), pids);
    assert!(pids.into_iter().all(is_running));
    let last = before["seq"].to_string();
    wait_until("the second server to catch up", || Some(second.seq()) > before["seq"].as_u64());
    assert_eq!(second.json(&["replay", "--from", "0", "--to", &last])["digest"], before["digest"]);
}

#[test]
fn a_stream_that_is_behind_gets_only_what_it_lacks_and_another_history_is_refused() {
    let (nats, mut orch) = (Nats::start(1), Machine::up());
    orch.daemon.terminate();
    let [early, forked] = ["early", "forked"].map(|name| {
        let cli = orch.sandbox.cli(name);
        let mut copy = std::process::Command::new("cp");
        assert!(copy.arg("-a").args([orch.data_dir(), cli.data_dir()]).status().unwrap().success());
        cli
    });
    for (cli, job) in [(&*orch, "one"), (&forked, "other")] {
        let mut server = Daemon::new(cli, &["server"]);
        server.start(0);
        cli.submit(&oversized_job(job));
        server.terminate();
    }

    let begun = migrate(&early, &nats, &[]).exits(0).json()["copied"].as_u64().unwrap();
    let finished = migrate(&orch, &nats, &[]).exits(0).json();
    assert_eq!(finished["copied"], finished["records"].as_u64().unwrap() - begun);
    assert_eq!(migrate(&orch, &nats, &[]).exits(0).json()["copied"], 0);
    assert_eq!(migrate(&early, &nats, &[]).exits(0).json()["copied"], 0);
    migrate(&forked, &nats, &[]).exits(1).says("another history");
    Daemon::new(&forked, &["server"]).start(0);
}

#[test]
fn a_refused_migration_says_why_and_leaves_the_folder_usable() {
    let (nats, mut orch) = (Nats::start(1), Machine::up());
    migrate(&orch, &nats, &[]).exits(1).says("stop it");
    orch.daemon.terminate();
    orch.run(&["store", "migrate"]).exits(2).says("--nats");
    let nowhere = orch.sandbox.cli("nowhere");
    migrate(&nowhere, &nats, &[]).exits(1).says("there is no log");
    assert!(!fs::exists(nowhere.data_dir()).unwrap());

    orch.sandbox.write("other.key", orch.ok(&["keygen"]));
    let own_key = format!("--cluster-key {}", orch.data_dir().join("cluster.key").display());
    migrate(&orch, &nats, &["--cluster-key", "other.key"]).exits(2).says(&own_key);

    let mut stranger = Machine::up();
    stranger.daemon.terminate();
    migrate(&stranger, &nats, &[]).exits(0);
    migrate(&orch, &nats, &[]).exits(1).says("another cluster key");
    orch.start();
}
