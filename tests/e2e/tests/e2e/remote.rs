//! Agents and commands that reach a server over TLS.

use std::{
    fs,
    io::Read,
    net::{TcpListener, TcpStream},
    os::unix::fs::PermissionsExt,
};

use orch_harness::{
    Daemon, ListeningServer, Relay, Sandbox, is_running, unused_address, wait_until,
};
use serde_json::{Value, json};

use super::{column, idle_service};

const CREDENTIAL: &str = "agent/credential.json";

fn wait_for_log(daemon: &Daemon, text: &str) {
    wait_until(&format!("{text:?} in the daemon's log"), || daemon.log().contains(text));
}

#[test]
fn a_remote_command_runs_on_a_remote_host_and_reads_the_whole_log() {
    let server = ListeningServer::start();
    let _agent = server.join("a");
    let token = server.token("admin", &["--name", "me"]);
    let cli = server.remote(&token);
    let ran = cli.run(&["run", "--", "sh", "-c", "echo $ORCH_HOST; seq 300000; exit 7"]).exits(7);
    assert_eq!((ran.stdout.lines().next(), ran.stdout.lines().count()), (Some("a"), 300_001));
    assert_eq!(cli.events(&["--kind", "job_submitted"])[0]["actor"], "token:me");
    let digest = server.json(&["status", "--digest"])["digest"].take();
    assert_eq!(cli.json(&["replay"])["digest"], digest);
    assert_eq!(cli.json(&["store", "verify"])["digest"], digest);
    let flags = ["status", "--server", &server.address.to_string(), "--token", &token];
    server.sandbox.cli("elsewhere").ok(&flags);
}

#[test]
fn a_server_that_is_away_is_never_replaced_by_the_local_folder() {
    let mut server = ListeningServer::start();
    let cli = (*server).remote(&server.url(), &server.token("admin", &[]));
    server.daemon.terminate();
    for args in [&["replay"][..], &["store", "verify"], &["tail", "events", "--no-follow"]] {
        cli.run(args).exits(1).says("cannot reach");
    }
}

#[test]
fn bad_remote_options_are_bad_usage() {
    let sandbox = Sandbox::default();
    let (cli, address) = (sandbox.cli("data"), unused_address().to_string());
    cli.run(&["status", "--server", &address]).exits(2).says("needs --token");
    cli.run(&["status", "--server", &format!("http://{address}")]).exits(2).says("https alone");
    cli.run(&["agent"]).exits(2).says("give --server");
    cli.run(&["agent", "--server", &address]).exits(2).says("give --token");
    let _taken = TcpListener::bind(&address).unwrap();
    cli.run(&["server", "--listen", &address]).exits(1).says("cannot listen on");
}

#[test]
fn an_agent_waits_for_its_server_and_restarts_whatever_became_of_its_token() {
    let mut server = ListeningServer::start();
    let mut agent = server.agent("a", &server.token("agent", &["--name", "join"]));
    server.daemon.terminate();
    agent.spawn();
    wait_for_log(&agent, "cannot reach");
    server.daemon.start(1);
    server.submit(&idle_service("web", ""));
    let pids = server.wait_for_pids("web", 1);
    let file = server.sandbox.root().join("a").join(CREDENTIAL);
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    server.ok(&["token", "revoke", "join"]);
    agent.kill();
    // As if it had died between the server's commit and its own note of it.
    let mut saved: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    saved["joined"] = false.into();
    fs::write(&file, saved.to_string()).unwrap();
    for _ in 0..2 {
        agent.spawn();
        assert_eq!(server.ok(&["run", "--", "echo", "back"]), "back\n");
        agent.terminate();
    }
    assert_eq!(server.wait_for_pids("web", 1), pids);
    assert_eq!(server.events(&["--kind", "host_admitted"]).len(), 1);
}

#[test]
fn a_refused_token_ends_the_join() {
    let server = ListeningServer::start();
    let revoked = server.token("agent", &[]);
    server.ok(&["token", "revoke", &revoked]);
    for (token, cause) in [(revoked, "has been revoked"), (server.token("read", &[]), "may not")] {
        let joining = server.remote(&token).run(&["agent", "--name", "a"]);
        joining.exits(1).says("cannot join as a").says(cause);
    }
    assert_eq!(server.json(&["token", "list"])["hosts"], json!([]));
}

#[test]
fn a_name_is_refused_until_it_is_freed() {
    let server = ListeningServer::start_in(Sandbox::default(), &["up", "--name", "own"]);
    let first = server.join("a");
    let second = server.remote(&server.token("agent", &[]));
    for (name, owner) in [("own", "a server's own agent"), ("a", "another agent")] {
        second
            .run(&["agent", "--name", name])
            .exits(1)
            .says(owner)
            .says("orch token revoke --host");
    }
    server.ok(&["token", "revoke", "--host", "a"]);
    wait_for_log(&first, "credential is revoked");
    let _second = second.spawn(&["agent", "--name", "a", "--label", "is=second"]);
    wait_until("the second agent to have the name", || {
        column(&server.json(&["status"])["hosts"], "labels") == json!([{"is": "second"}, {}])
    });
}

#[test]
fn a_revoked_host_keeps_its_tasks_and_joins_again_with_a_new_secret() {
    let server = ListeningServer::start();
    let mut agent = server.join("a");
    server.submit(&idle_service("web", ""));
    let pid = server.wait_for_pids("web", 1)[0];
    server.ok(&["token", "revoke", "--host", "a"]);
    wait_for_log(&agent, "credential is revoked");
    assert!(is_running(pid));
    agent.terminate();
    agent.spawn();
    assert_eq!(server.ok(&["run", "--", "echo", "back"]), "back\n");
    let admitted = server.events(&["--kind", "host_admitted"]);
    assert_ne!(admitted[0]["secret_hash"], admitted[1]["secret_hash"]);
}

#[test]
fn agents_followers_and_commands_get_past_an_address_that_falls_silent() {
    let server = ListeningServer::start();
    let relays = [(); 2].map(|()| Relay::to(server.address));
    let urls = format!("{},{},{}", unused_address(), relays[0].url(), relays[1].url());
    relays[1].cut();
    let cli = server.sandbox.cli("a").remote(&urls, &server.token("admin", &[]));
    let _agent = cli.spawn(&["agent", "--name", "a"]);
    let tail = cli.spawn(&["tail", "events", "--from", "0", "--json"]);
    wait_until("the host to be seen", || tail.stdout().contains("host_joined"));

    relays[0].cut();
    relays[1].heal();
    assert_eq!(cli.ok(&["run", "--", "echo", "through"]), "through\n");
    let last = server.seq();
    wait_until("the follower to catch up", || {
        let printed = tail.stdout();
        printed.ends_with('\n') && printed.lines().count() as u64 > last
    });
    for (seq, line) in tail.stdout().lines().enumerate() {
        assert_eq!(serde_json::from_str::<Value>(line).unwrap()["seq"], seq);
    }
}

#[test]
fn connections_are_bounded_and_silent_ones_are_dropped() {
    let server = ListeningServer::start();
    let token = server.token("read", &[]);
    let ListeningServer { mut daemon, sandbox, address, .. } = server;
    daemon.terminate();
    let (orch, listen) = (orch_harness::binary(), address.to_string());
    let limited = sandbox.cli("server").of_program("prlimit".into());
    let daemon = limited.spawn(&[
        "--nofile=200",
        orch.to_str().unwrap(),
        "server",
        "--listen",
        &listen,
        "--max-peer-connections=999",
    ]);
    wait_until("the server to be ready", || daemon.stderr().contains("ready"));

    let silent: Vec<_> = (0..200).map(|_| TcpStream::connect(address).unwrap()).collect();
    wait_until("a warning", || daemon.stderr().contains("refusing connections past 150"));
    sandbox.cli("server").ok(&["status"]);
    for mut connection in &silent {
        connection.set_read_timeout(Some(std::time::Duration::from_secs(90))).unwrap();
        assert_eq!(connection.read(&mut [0]).unwrap(), 0);
    }
    sandbox.cli("elsewhere").remote(&listen, &token).ok(&["status"]);
}

#[test]
fn a_cordoned_host_keeps_its_tasks_and_takes_no_more_until_it_is_uncordoned() {
    let server = ListeningServer::start();
    let mut agent = server.join("a");
    server.submit(&idle_service("old", ""));
    let pids = server.wait_for_pids("old", 1);
    server.ok(&["host", "cordon", "a"]);
    agent.terminate();
    agent.spawn();
    server.submit(&idle_service("new", ""));
    server.wait_for_job("new", "a reason to wait", |job| job["message"].is_string());
    assert_eq!(column(&server.json(&["host", "list"])["hosts"], "state"), json!(["cordoned"]));
    assert_eq!(server.ok(&["host", "uncordon", "a"]), "Uncordoned host a.\n");
    assert!(server.ok(&["host", "uncordon", "a"]).contains("nothing changed"));
    server.wait_for_pids("new", 1);
    assert_eq!(server.wait_for_pids("old", 1), pids);
    assert!(server.ok(&["host", "list"]).contains("ready"));
    server.run(&["host", "cordon", "b"]).exits(1).says("no host");
}
