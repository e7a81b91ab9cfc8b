//! Several servers on one real NATS: who leads, and what the others do meanwhile.

mod archives;
mod keys;
mod losses;
mod mending;
mod servers;
mod sessions;

use std::{fs, thread, time::Duration};

use orch_harness::{Daemon, is_running, nats::Nats, wait_for, wait_until};
use orch_log::NatsConfig;
use rustix::process::Signal;
use serde_json::{Value, json};
use servers::Servers;

use crate::{column, idle_service, oversized_job, script_job};

/// Longer than the leader's lease and the hosts' timeout. Only time can show that nothing happens.
const A_LONG_WHILE: Duration = Duration::from_secs(8);

#[test]
fn any_server_takes_a_command_and_every_server_shows_it_at_once() {
    let servers = Servers::start(&["server", "server", "server"]);
    for round in 0..9 {
        let name = format!("job-{round}");
        servers.all[round % 3].cli.submit(&oversized_job(&name));
        for reader in servers.all.iter().cycle().skip(round + 1).take(3) {
            assert_eq!(reader.cli.job(&name)["name"], name);
        }
    }
    let (_, follower) = servers.roles();
    servers.all[follower].cli.run(&["stop", "nothing"]).exits(1).says("nothing");
}

#[test]
fn a_job_runs_and_shows_its_output_through_servers_that_have_no_agent() {
    let mut servers = Servers::start(&["server", "server"]);
    servers.add(&["up"]);
    let (leader, follower) = servers.roles();
    let output = servers.all[follower % 2].cli.ok(&["run", "--name", "hi", "--", "echo", "hello"]);
    assert_eq!(output, "hello\n");
    assert_eq!(servers.all[leader].cli.ok(&["logs", "hi"]), "hello\n");
}

#[test]
fn writes_go_on_after_the_leader_is_killed_and_a_wiped_server_catches_up() {
    let mut servers = Servers::start(&["server", "server", "server"]);
    let (leader, follower) = servers.roles();
    servers.all[leader].cli.submit(&oversized_job("before"));
    servers.all[leader].daemon.kill();
    servers.all[follower].cli.submit(&oversized_job("after"));

    fs::remove_dir_all(servers.all[leader].cli.data_dir()).unwrap();
    servers.all[leader].daemon.spawn();
    servers.agree();
    assert_eq!(servers.all[leader].jobs(), json!(["after", "before"]));
    assert_eq!(servers.events("job_submitted").len(), 2);
    servers.all[leader].daemon.terminate();
    servers.all[leader].cli.ok(&["store", "verify"]);
}

#[test]
fn a_frozen_leader_is_replaced_and_decides_nothing_when_it_wakes() {
    let mut servers = Servers::start(&["server", "server"]);
    let (leader, follower) = servers.roles();
    servers.sandbox.write("late.yaml", oversized_job("late"));
    let last_seq = servers.all[leader].cli.seq();
    servers.all[leader].daemon.signal(Signal::STOP);
    servers.all[follower].cli.submit(&oversized_job("meanwhile"));
    // From the state that it froze with, the first would be refused and the second be a fork.
    let stop = servers.all[leader].cli.spawn(&["stop", "meanwhile"]);
    let late = servers.all[leader].cli.spawn(&["run", "--detach", "late.yaml"]);
    servers.all[follower].cli.submit(&oversized_job("more"));
    servers.all[leader].daemon.signal(Signal::CONT);
    stop.finish().exits(0);
    late.finish().exits(0);

    servers.agree();
    assert_eq!(servers.all[leader].jobs(), json!(["late", "meanwhile", "more"]));
    let next = &servers.all[leader].cli.events(&[])[last_seq as usize + 1];
    assert_eq!(next["kind"], "leader_elected", "its epoch ends where it froze: {next}");
    assert_eq!(next["server"], format!("s{follower}"));
    servers.all[leader].cli.ok(&["store", "verify"]);
}

#[test]
fn a_leader_that_is_stopped_releases_its_lease() {
    let mut servers = Servers::start(&["server", "server"]);
    let (leader, follower) = servers.roles();
    servers.all[follower].daemon.signal(Signal::STOP);
    servers.all[leader].daemon.terminate();
    let released = wait_for("the lease", || {
        let config = NatsConfig { urls: servers.nats.urls(), ..NatsConfig::default() };
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let jetstream = async_nats::jetstream::new(config.connect().await?);
            let lease = jetstream.get_key_value("ORCH_LEASE").await?.get("leader").await?;
            anyhow::Ok(serde_json::from_slice::<Value>(&lease.unwrap_or_default())?)
        })
    });
    assert_eq!(released["holder"], Value::Null, "{released}");
    servers.all[follower].daemon.signal(Signal::CONT);
    servers.all[follower].cli.submit(&oversized_job("after"));
    let last = servers.all[follower].cli.events(&["--kind", "leader_elected"]).pop().unwrap();
    assert_eq!(last["server"], format!("s{follower}"));
}

#[test]
fn an_idle_cluster_appends_nothing_and_an_outage_of_nats_changes_nothing() {
    let mut servers = Servers::start(&["up", "up"]);
    servers.all[0].cli.submit(&idle_service("web", "count: 2"));
    let pids = servers.all[0].cli.wait_for_pids("web", 2);
    servers.all[0].cli.wait_for_phase("web", "running");
    let (leader, records) = (servers.agree(), servers.records_in_nats());
    thread::sleep(A_LONG_WHILE);
    assert_eq!(servers.records_in_nats(), records);

    servers.nats.kill(0);
    for server in &servers.all {
        assert_eq!(server.wait_for_problem("NATS")["role"], "follower");
    }
    servers.all[leader].cli.run(&["stop", "nothing"]).exits(1).says("NATS");
    servers.nats.restart(0);
    assert_eq!(servers.agree(), leader);
    thread::sleep(A_LONG_WHILE);
    assert_eq!(servers.records_in_nats(), records);
    assert!(pids.into_iter().all(is_running));
}

#[test]
fn a_server_answers_reads_and_stops_cleanly_whether_or_not_nats_is_there() {
    let mut servers = Servers::on(Nats::prepare(1, ""));
    servers.add(&["up"]);
    assert_eq!(servers.all[0].wait_for_problem("waiting for NATS")["role"], "follower");
    servers.all[0].daemon.terminate();
    servers.all[0].daemon.spawn();
    servers.all[0].wait_for_problem("waiting for NATS");

    servers.nats.restart(0);
    servers.agree();
    servers.all[0].cli.submit(&script_job("once", "batch", "true", ""));
    servers.all[0].cli.wait_for_phase("once", "completed");

    servers.nats.signal(0, Signal::STOP);
    servers.sandbox.write("stuck.yaml", oversized_job("stuck"));
    let _stuck = servers.all[0].cli.spawn(&["run", "--detach", "stuck.yaml"]);
    servers.all[0].wait_for_problem("NATS");
    servers.all[0].daemon.terminate();
    servers.all[0].daemon.spawn();
    servers.all[0].wait_for_problem("waiting for NATS");
    assert_eq!(servers.all[0].jobs(), json!(["once"]));
}

#[test]
fn a_server_needs_the_clusters_key_and_a_copy_needs_nats() {
    let mut servers = Servers::start(&["server"]);
    let (stranger, url) = (servers.sandbox.cli("stranger"), servers.nats.url());
    servers.sandbox.write("other", stranger.ok(&["keygen"]));
    stranger.run(&["server", "--nats", &url]).exits(2).says("--cluster-key");
    stranger.run(&["server", "--nats", &url, "--cluster-key", "other"]).exits(1).says("key");
    stranger.run(&["server", "--host-timeout", "1s"]).exits(2).says("from 3s");

    servers.all[0].daemon.terminate();
    servers.all[0].cli.run(&["server"]).exits(1).says("--nats");
}

#[test]
fn a_deleted_stream_stops_writes_but_no_task_until_it_is_refilled() {
    let mut servers = Servers::start(&["up", "server"]);
    servers.all[0].cli.submit(&idle_service("web", ""));
    let pids = servers.all[0].cli.wait_for_pids("web", 1);
    servers.all[0].cli.wait_for_phase("web", "running");
    servers.agree();
    servers.ask_nats("$JS.API.STREAM.DELETE.ORCH_LOG");
    for server in &servers.all {
        server.wait_for_problem("orch store migrate");
        assert!(server.daemon.log().contains("the log in NATS is behind"));
        server.cli.run(&["stop", "web"]).exits(1).says("orch store migrate");
    }

    servers.refill_from(1);
    servers.agree();
    assert_eq!(servers.all[1].cli.wait_for_pids("web", 1), pids);
    assert!(is_running(pids[0]));
    assert!(servers.events("host_lost").is_empty());
    servers.all[1].cli.stop_job("web");
}

#[test]
fn a_fresh_server_does_not_lead_an_empty_stream_once_it_has_heard_of_more() {
    let mut servers = Servers::start(&["server"]);
    servers.all[0].cli.submit(&oversized_job("kept"));
    servers.all[0].daemon.terminate();
    servers.nats.wipe(0);
    servers.nats.restart(0);
    servers.all[0].daemon.spawn();
    servers.all[0].wait_for_problem("is behind");

    servers.add(&["server"]);
    servers.all[1].wait_for_problem("the copy on server s0");
    servers.all[0].daemon.signal(Signal::STOP);
    thread::sleep(A_LONG_WHILE);
    assert_eq!(servers.records_in_nats(), 0);
    servers.all[0].daemon.signal(Signal::CONT);

    servers.refill_from(0);
    servers.agree();
    assert_eq!(servers.all[1].jobs(), json!(["kept"]));
}

#[test]
fn a_server_with_another_history_stays_out_and_hinders_nobody() {
    let mut servers = Servers::start(&["server"]);
    let mut alone = Daemon::new(&servers.sandbox.cli("s1"), &["server"]);
    alone.start(0);
    (0..5).for_each(|job| servers.sandbox.cli("s1").submit(&oversized_job(&format!("j{job}"))));
    alone.terminate();

    servers.add(&["server"]);
    servers.all[1].wait_for_problem("differs from this server's copy");
    servers.all[0].daemon.terminate();
    servers.all[0].daemon.start(0);
    servers.all[0].cli.submit(&oversized_job("ours"));
    assert_eq!(servers.all[0].jobs(), json!(["ours"]));
    servers.all[1].daemon.terminate();
    alone.start(0);
}

#[test]
fn a_leader_with_a_short_host_timeout_honours_its_predecessors_leases() {
    let mut servers = Servers::on(Nats::start(1));
    servers.add(&["up", "--host-timeout", "10m"]);
    wait_until("the host to join", || {
        servers.all[0].status().is_ok() && !servers.events("host_joined").is_empty()
    });
    servers.add(&["server", "--host-timeout", "3s"]);
    servers.agree();
    servers.all[0].daemon.kill();
    servers.all[1].cli.submit(&oversized_job("after"));
    thread::sleep(A_LONG_WHILE);
    assert_eq!(column(&servers.all[1].status().unwrap()["hosts"], "state"), json!(["ready"]));
}

#[test]
fn restarting_each_nats_node_in_turn_keeps_the_leader_and_every_write() {
    let mut servers = Servers::start_on(Nats::start(3), &["server", "server"]);
    let (leader, follower) = servers.roles();
    let elections = servers.events("leader_elected");
    for node in 0..3 {
        servers.nats.kill(node);
        servers.sandbox.write("job.yaml", oversized_job(&format!("job-{node}")));
        wait_for("a write with one node down", || {
            let output = servers.all[follower].cli.run(&["run", "--detach", "job.yaml"]);
            (output.code == 0).then_some(()).ok_or(output)
        });
        servers.nats.restart(node);
        assert_eq!(servers.agree(), leader);
    }
    assert_eq!(servers.all[follower].jobs(), json!(["job-0", "job-1", "job-2"]));
    assert_eq!(servers.events("leader_elected"), elections);
}
