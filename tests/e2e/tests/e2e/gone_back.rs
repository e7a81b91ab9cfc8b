//! A server's folder goes back to an older copy, or is lost, while its agents stay.

use std::fs;

use orch_e2e::frozen::copy_files;
use orch_harness::{Daemon, ListeningServer, Sandbox, is_running, wait_until};

use crate::{idle_service, oversized_job, script_job};

fn take_copy(server: &mut ListeningServer) {
    server.daemon.kill();
    copy_files(server.data_dir(), &server.sandbox.root().join("copy")).unwrap();
    server.daemon.start(0);
}

/// `part` is a name in the data folder, or empty for all of it. It leaves the server stopped.
fn go_back(server: &mut ListeningServer, part: &str) {
    server.daemon.kill();
    fs::remove_dir_all(server.data_dir().join(part)).unwrap();
    copy_files(&server.sandbox.root().join("copy").join(part), &server.data_dir().join(part))
        .unwrap();
}

fn on(host: &str) -> String {
    format!("constraints: ['host.name = {host}']")
}

fn wait_until_known(server: &ListeningServer, job: &str) {
    wait_until("the job to be known", || server.run(&["status", job]).code == 0);
}

#[test]
fn agents_obey_an_older_log_and_a_follower_says_what_it_lost() {
    let mut server = ListeningServer::start();
    let _agent = server.join("a");
    server.submit(&idle_service("old", ""));
    let old = server.wait_for_pids("old", 1)[0];
    take_copy(&mut server);
    server.submit(&idle_service("newer", ""));
    let newer = server.wait_for_pids("newer", 1);
    let tail = server.spawn(&["tail", "events", "--from", "0"]);
    wait_until("the follower", || tail.stdout().contains("newer"));

    go_back(&mut server, "");
    server.daemon.start(0);
    wait_until_known(&server, "newer");
    server.stop_job("old");
    assert!(!is_running(old));
    assert_eq!(server.wait_for_pids("newer", 1), newer);
    wait_until("the follower to go on", || tail.stdout().contains("job_stopped"));
    assert!(tail.stdout().contains("host_recalled") && tail.stderr().contains("has gone back"));
}

#[test]
fn a_log_that_has_grown_again_is_found_out_by_the_one_agent_that_saw_its_end() {
    let mut server = ListeningServer::start();
    let (mut witness, _other) = (server.join("a"), server.join("b"));
    server.submit(&idle_service("steady", &on("b")));
    server.submit(&idle_service("unwanted", &on("a")));
    let steady = server.wait_for_pids("steady", 1);
    server.wait_for_pids("unwanted", 1);
    take_copy(&mut server);
    server.submit(&script_job("once", "batch", "echo >>$S/starts", &on("a")));
    server.wait_for_phase("once", "completed");
    server.submit(&idle_service("newer", &on("a")));
    server.submit(&idle_service("unwanted", &format!("{}\nenv: {{V: two}}", on("a"))));
    server.wait_for_job("unwanted", "its update", |job| job["instances"][0]["version"] == 2);
    let (newer, unwanted) = (server.wait_for_pids("newer", 1), server.wait_for_pids("unwanted", 1));
    let seen = server.seq();
    witness.kill();

    go_back(&mut server, "");
    server.daemon.start(0);
    // Stopped after the log went back, so it must not come back with the host's memory of it.
    let stop = server.spawn(&["stop", "unwanted"]);
    server.wait_for_phase("unwanted", "stopping");
    while server.seq() <= seen + 10 {
        server.submit(&oversized_job(&format!("filler-{}", server.seq())));
    }
    witness.spawn();
    wait_until_known(&server, "newer");
    server.wait_for_phase("once", "completed");
    stop.finish().exits(0);
    wait_until("the stopped job's newer task to end", || !is_running(unwanted[0]));
    server.ok(&["run", "--", "true"]);
    assert_eq!(server.wait_for_pids("newer", 1), newer);
    assert_eq!(server.wait_for_pids("steady", 1), steady);
    assert_eq!(server.sandbox.lines("starts").len(), 1);

    // A restart is no loss.
    let recalls = || server.events(&["--kind", "host_recalled"]).len();
    wait_until("both hosts to be heard", || recalls() == 2);
    witness.kill();
    server.daemon.kill();
    server.daemon.start(0);
    witness.spawn();
    server.stop_job("newer");
    assert_eq!(server.events(&["--kind", "host_recalled"]).len(), 2);
    server.ok(&["store", "verify"]);
}

#[test]
fn an_older_log_in_a_newer_folder_lets_no_revoked_token_or_host_back_in() {
    let mut server = ListeningServer::start();
    let [leaked, kept] = ["leaked", "kept"].map(|name| server.token("admin", &["--name", name]));
    server.join("a").terminate();
    take_copy(&mut server);
    server.ok(&["token", "revoke", "leaked"]);
    server.ok(&["token", "revoke", "--host", "a"]);
    go_back(&mut server, "log");
    server.run(&["store", "verify"]).exits(1).says("has gone back").says("orch store restore");
    server.daemon.start(0);
    server.remote(&leaked).run(&["status"]).exits(1).says("revoked");
    server.remote(&kept).ok(&["status"]);
    assert_eq!(server.events(&["--kind", "host_revoked"]).len(), 1);
    server.daemon.kill();
    server.ok(&["store", "verify"]);
}

#[test]
fn a_server_on_an_empty_disk_stops_when_an_agent_shows_a_past() {
    let sandbox = Sandbox::default();
    sandbox.write("key", sandbox.cli("none").ok(&["keygen"]));
    let mut server = ListeningServer::start_in(sandbox, &["server", "--cluster-key", "key"]);
    let mut agent = server.join("a");
    server.submit(&idle_service("web", ""));
    let pids = server.wait_for_pids("web", 1);
    server.daemon.kill();
    let (data_dir, aside) = (server.data_dir().to_owned(), server.sandbox.root().join("aside"));
    fs::rename(&data_dir, &aside).unwrap();

    let listen = server.address.to_string();
    let empty = ["server", "--cluster-key", "key", "--listen", &listen];
    server.run(&empty).exits(1).says("an agent has seen it").says("orch store restore");
    // An agent that starts meanwhile keeps its credential, though its token is refused too.
    agent.terminate();
    let (credential, receipt) = ("a/agent/credential.json", "a/agent/receipt");
    fs::remove_file(server.sandbox.root().join(receipt)).unwrap();
    let before = server.sandbox.lines(credential);
    server.daemon.start(0);
    agent.spawn();
    wait_until("the agent to give up", || agent.log().contains("cannot join as a"));
    assert_eq!(server.sandbox.lines(credential), before);

    server.daemon.kill();
    fs::remove_dir_all(&data_dir).unwrap();
    fs::rename(aside, data_dir).unwrap();
    server.daemon.start(0);
    let mut agent = Daemon::new(&server.sandbox.cli("a"), &["agent", "--server", &listen]);
    agent.spawn();
    server.stop_job("web");
    assert!(!is_running(pids[0]));
}

#[test]
fn another_cluster_stops_a_hosts_tasks_only_when_told_to() {
    let (first, second) = (ListeningServer::start(), ListeningServer::start());
    let mut agent = first.join("a");
    first.submit(&idle_service("web", ""));
    let pid = first.wait_for_pids("web", 1)[0];
    agent.kill();
    fs::remove_file(first.sandbox.root().join("a/agent/credential.json")).unwrap();

    let host = first.sandbox.cli("a").remote(&second.url(), &second.token("agent", &[]));
    let mut agent = Daemon::new(&host, &["agent"]);
    agent.spawn();
    wait_until("the refusal", || agent.log().contains("--stop-unknown-tasks"));
    agent.terminate();
    assert!(is_running(pid));
    assert!(second.events(&["--kind", "host_joined"]).is_empty());

    let _agent = host.spawn(&["agent", "--stop-unknown-tasks"]);
    second.ok(&["run", "--", "true"]);
    wait_until("the task to be stopped", || !is_running(pid));
}
