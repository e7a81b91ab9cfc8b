use std::fs;

use orch_harness::{Cli, Daemon, ListeningServer, Machine, Sandbox, curl, files_under, wait_until};
use serde_json::json;

use crate::script_job;

const ROTATE: [&str; 3] = ["cluster", "rotate-key", "--json"];

fn ciphertexts(cli: &Cli) -> Vec<Vec<u8>> {
    files_under(&cli.data_dir().join("secrets")).iter().flat_map(fs::read).collect()
}

#[test]
fn work_runs_on_and_hosts_and_tokens_follow_and_the_old_key_counts_for_nothing() {
    let mut server = ListeningServer::start();
    let (mut here, mut away) = (server.join("here"), server.join("away"));
    away.terminate();
    let token = server.token("admin", &[]);
    server.set_secret("word", "hush");
    let more = "env: {WORD: '${secret.word}', DB_PASSWORD: a-long-password}\n\
                identities: {api: {audience: [nomadproject.io], file: jwt}}\n\
                host: here";
    let script = "ln -s $ORCH_TASK_DIR/jwt $S/jwt; exec sleep 900";
    let job = script_job("web", "service", script, more);
    server.submit(&job);
    let pids = server.wait_for_pids("web", 1);
    let jwt = || server.sandbox.wait_for_lines("jwt", 1).remove(0);
    let call = |ca: &str, bearer: &str| {
        server.sandbox.write("ca.pem", ca);
        let (ca, url) = (server.sandbox.root().join("ca.pem"), server.url() + "/v1/services");
        let bearer = format!("Authorization: Bearer {bearer}");
        curl(&["--cacert", ca.to_str().unwrap(), "-H", &bearer, &url]).status
    };
    let (old_ca, old_jwt, old_texts) = (server.ok(&["token", "ca"]), jwt(), ciphertexts(&server));
    let old_key = fs::read(server.data_dir().join("cluster.key")).unwrap();
    assert_eq!(call(&old_ca, &old_jwt), 200);

    server.remote(&server.token("deploy", &[])).run(&ROTATE).exits(1).says("may not");
    for number in [1, 2] {
        assert_eq!(server.remote(&token).run(&ROTATE).exits(0).json()["number"], number);
    }
    let texts = ciphertexts(&server);
    assert!(texts.len() == 2 && texts.iter().all(|text| !old_texts.contains(text)));
    let ca = server.ok(&["token", "ca"]);
    wait_until("a new identity", || call(&ca, &jwt()) == 200);
    assert_eq!((call(&old_ca, &token), call(&ca, &old_jwt), call(&ca, &token)), (0, 401, 200));
    server.submit(&job);
    assert_eq!(server.events(&["--kind", "job_submitted"]).len(), 1);

    // Both start with their tokens of before, and are to trust the newest CA alone.
    here.kill();
    let pin = server.json(&["token", "ca"])["pin"].as_str().unwrap().to_owned();
    for (agent, name) in [(&mut here, "here"), (&mut away, "away")] {
        agent.spawn();
        let file = server.sandbox.root().join(name).join("agent/credential.json");
        wait_until("the new pin", || fs::read_to_string(&file).unwrap().contains(&pin));
    }
    server.wait_for_host("away", "ready");
    assert_eq!(server.wait_for_pids("web", 1), pids);
    let refreshed = server.remote(&token).ok(&["token", "refresh"]);

    // Another server with the old key takes this one's address.
    server.daemon.terminate();
    server.sandbox.write("old.key", old_key);
    let listen = server.address.to_string();
    let args = ["server", "--cluster-key", "old.key", "--listen", &listen];
    let mut stale = Daemon::new(&server.sandbox.cli("stale"), &args);
    stale.start(0);
    server
        .remote(refreshed.trim())
        .run(&["status"])
        .exits(1)
        .says("is not a server of the cluster");
    wait_until("the host to refuse it", || away.log().contains("is not a server of the cluster"));
}

#[test]
fn a_host_that_was_away_may_come_back_with_a_newer_token() {
    let server = ListeningServer::start();
    server.join("away").terminate();
    server.ok(&ROTATE);
    let mut agent = server.agent("away", &server.token("agent", &[]));
    agent.spawn();
    wait_until("it to learn the CA", || agent.log().contains("the cluster has a new CA"));
    assert_eq!(server.events(&["--kind", "host_admitted"]).len(), 1);
}

#[test]
fn a_crash_before_the_key_or_a_secret_is_saved_loses_nothing_and_one_key_restores_all_backups() {
    let mut machine = Machine::up();
    machine.set_secret("word", "hush");
    machine.ok(&["store", "backup", "before"]);
    let (key, secret) = (
        machine.data_dir().join("cluster.key"),
        files_under(&machine.data_dir().join("secrets")).remove(0),
    );
    let old = [&key, &secret].map(|file| fs::read(file).unwrap());
    let retry = || machine.api("POST /v1/cluster/rotate-key", &["-H", "Idempotency-Key: k"]).json();
    let rotated = retry();
    assert_eq!((&rotated["key_file"], &rotated), (&json!(key), &retry()));
    let new = [&key, &secret].map(|file| fs::read(file).unwrap());

    machine.daemon.kill();
    fs::write(&key, &old[0]).and(fs::write(&secret, &old[1])).unwrap();
    machine.start();
    wait_until("both to be saved", || [&key, &secret].map(|it| fs::read(it).unwrap()) == new);
    machine.ok(&["store", "backup", "after"]);

    machine.sandbox.write("old.key", &old[0]);
    machine.sandbox.write("new.key", &new[0]);
    let restore = |backup: &str, key: &str| {
        let cli = machine.sandbox.cli(&format!("{backup}-{key}"));
        (cli.run(&["store", "restore", backup, "--cluster-key", key]), cli)
    };
    restore("after", "old.key").0.exits(1).says("has been replaced");
    for backup in ["before", "after"] {
        let (restored, cli) = restore(backup, "new.key");
        restored.exits(0);
        cli.run(&["store", "verify"]).exits(0);
        let mut server = Daemon::new(&cli, &["server"]);
        server.start(0);
        wait_until("the newest key's ciphertext", || ciphertexts(&cli) == [new[1].clone()]);
    }
}

#[test]
fn a_lost_key_can_still_be_reset_after_a_rotation() {
    let sandbox = Sandbox::default();
    let cli = sandbox.cli("data");
    let mut server = Daemon::new(&cli, &["server"]);
    server.start(0);
    cli.ok(&ROTATE);
    server.terminate();
    fs::remove_file(cli.data_dir().join("cluster.key")).unwrap();
    cli.ok(&["store", "reset", "key"]);
    server.start(0);
    assert_eq!(cli.run(&ROTATE).exits(0).json()["number"], 1);
}
