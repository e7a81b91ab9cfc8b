//! Servers and agents on a three-node NATS, all on loopback.

use std::time::{Duration, Instant};

use orch_harness::{Cluster, Machine, Relay, Start, Witness, kill, wait_for, wait_until};
use serde_json::Value;

use crate::script_job;

/// Short, yet long enough that a busy machine does not look like a silent host.
const HOST_TIMEOUT: &str = "6s";
const PAST_HOST_TIMEOUT: Duration = Duration::from_secs(9);

fn cluster(servers: usize, agents: usize) -> (Cluster, Witness) {
    let mut cluster = Cluster::on_loopback(servers, HOST_TIMEOUT);
    (0..agents).for_each(|number| cluster.add_agent(&cluster.urls_from(number % servers)));
    let witness = Witness::in_folder(cluster.sandbox.root());
    (cluster, witness)
}

/// Both the tasks and the log say that the job runs.
#[track_caller]
fn running(cluster: &Cluster, witness: &Witness, job: &str, count: u32) -> Vec<Start> {
    cluster.cli().wait_for_pids(job, count as usize);
    wait_for(&format!("one copy of each instance of {job}"), || witness.one_of_each(job, count))
}

#[track_caller]
fn copy_on(witness: &Witness, job: &str, host: &str) -> Start {
    wait_for(&format!("{job} to run on {host}"), || {
        let live = witness.live(job);
        live.iter().find(|start| start.host == host).cloned().ok_or(format!("{live:?}"))
    })
}

fn lost_hosts(cluster: &Cluster) -> Vec<Value> {
    cluster.cli().events(&["--kind", "host_lost"]).iter().map(|it| it["host"].clone()).collect()
}

#[test]
fn a_silent_host_is_lost_and_its_work_moves() {
    let (mut cluster, witness) = cluster(1, 1);
    cluster.cli().submit(&witness.keep_running("web", ""));
    let first = running(&cluster, &witness, "web", 1).remove(0);
    cluster.add_agent(&cluster.urls_from(0));

    cluster.agents[0].daemon.kill();
    kill(first.pid);

    let second = copy_on(&witness, "web", "host-2");
    assert_ne!(second.attempt(), first.attempt());
    assert_eq!(lost_hosts(&cluster), ["host-1"]);
    cluster.agents[0].daemon.spawn();
    cluster.wait_for_host("host-1", "ready");
    assert_eq!(running(&cluster, &witness, "web", 1), [second]);
}

#[test]
fn without_nats_tasks_go_on_and_restart_and_no_host_is_lost() {
    let (mut cluster, witness) = cluster(2, 2);
    cluster.cli().submit(&witness.keep_running("steady", "count: 2"));
    cluster.cli().submit(&witness.keep_running("crashing", ""));
    let steady = running(&cluster, &witness, "steady", 2);
    let crashed = running(&cluster, &witness, "crashing", 1).remove(0);

    cluster.nats.iter_mut().for_each(|node| node.daemon.kill());
    let since = Instant::now();
    wait_until("the outage to outlast the host timeout", || since.elapsed() > PAST_HOST_TIMEOUT);
    kill(crashed.pid);
    let restarted = wait_for("a restart in place", || {
        witness.live("crashing").into_iter().find(|start| *start != crashed).ok_or("none")
    });
    assert_eq!(restarted.attempt(), crashed.attempt());

    cluster.nats.iter_mut().for_each(|node| node.daemon.spawn());
    cluster.cli().wait_for_job("crashing", "the restart to be logged", |job| {
        job["instances"][0]["tasks"][0]["pid"] == restarted.pid
    });
    let since = Instant::now();
    wait_until("the hosts' grace to run out", || since.elapsed() > PAST_HOST_TIMEOUT);
    assert_eq!(lost_hosts(&cluster), [""; 0]);
    assert_eq!(witness.live("steady"), steady);
    assert_eq!(witness.starts().len(), 4);
}

/// Cuts off a host that runs one job of each choice, until both have moved, and heals it.
fn partition_leaves_one_copy_of_each(agent_is_dead: bool) {
    let (mut cluster, witness) = cluster(1, 0);
    let relay = Relay::to(cluster.servers[0].listens_at());
    cluster.add_agent(&relay.url());
    cluster.cli().submit(&witness.keep_running("keep", ""));
    cluster.cli().submit(&witness.at_most_one("solo", ""));
    let kept = running(&cluster, &witness, "keep", 1).remove(0);
    running(&cluster, &witness, "solo", 1);
    cluster.add_agent(&cluster.urls_from(0));

    relay.cut();
    if agent_is_dead {
        cluster.agents[0].daemon.kill();
    }
    let solo = copy_on(&witness, "solo", "host-2");
    copy_on(&witness, "keep", "host-2");
    assert_eq!(witness.live("solo"), std::slice::from_ref(&solo));
    assert!(kept.is_live(), "a keep-running task ended while its host was cut off");

    relay.heal();
    if agent_is_dead {
        cluster.agents[0].daemon.spawn();
    }
    cluster.wait_for_host("host-1", "ready");
    running(&cluster, &witness, "keep", 1);
    assert_eq!(running(&cluster, &witness, "solo", 1), [solo]);
    assert_eq!(witness.overlaps(), [""; 0]);
}

#[test]
fn a_partition_never_doubles_an_at_most_one_job_and_heals_to_one_copy_of_each() {
    partition_leaves_one_copy_of_each(false);
}

#[test]
fn an_at_most_one_job_stops_before_its_replacement_even_with_the_agent_dead() {
    partition_leaves_one_copy_of_each(true);
}

#[test]
fn the_witness_notices_two_copies() {
    let machine = Machine::up();
    let witness = Witness::in_folder(machine.sandbox.root());
    // They share a name, and so a lock.
    machine.submit(&witness.at_most_one("solo", "namespace: one"));
    machine.submit(&witness.at_most_one("solo", "namespace: another"));
    wait_until("an overlap", || witness.overlaps().len() == 1);
    assert!(witness.one_of_each("solo", 1).is_err());
}

#[test]
fn events_resume_at_the_next_seq_after_a_failover() {
    let (mut cluster, witness) = cluster(3, 1);
    let leader = cluster.leader();
    let [old, other] = [leader, (leader + 1) % 3].map(|at| cluster.servers[at].cli.clone());
    let (urls, token) = (cluster.urls_from(leader), old.token("read", &["--show-env"]));
    let remote = ["--server", &urls, "--token", &token];
    let follow = [&["tail", "events", "--from", "0", "--json"], &remote[..]].concat();
    let follower = cluster.sandbox.cli("elsewhere").spawn(&follow);
    old.submit(&witness.batch("before"));
    old.wait_for_phase("before", "completed");
    let seen = old.events(&[]);
    wait_until("the follower to catch up", || follower.stdout().lines().count() >= seen.len());

    cluster.servers[leader].daemon.kill();
    other.submit(&witness.batch("after"));
    other.wait_for_phase("after", "completed");

    let all = other.events(&[]);
    let parse = |text: &str| -> Vec<Value> {
        text.lines().take(all.len()).map_while(|line| serde_json::from_str(line).ok()).collect()
    };
    let next = seen.len().to_string();
    let resumed = parse(&other.ok(&["tail", "events", "--from", &next, "--no-follow", "--json"]));
    assert!(resumed.iter().any(|event| event["kind"] == "leader_elected"));
    assert_eq!([seen, resumed].concat()[..all.len()], all);
    assert!(all.iter().zip(0..).all(|(event, seq)| event["seq"] == seq));
    wait_until("the follower to fail over", || parse(&follower.stdout()).len() == all.len());
    assert_eq!(parse(&follower.stdout()), all);
}

#[test]
fn logs_come_through_a_server_that_does_not_hold_the_session() {
    let (mut cluster, _) = cluster(3, 0);
    let holder = (cluster.leader() + 1) % 3;
    cluster.add_agent(&cluster.servers[holder].url());
    cluster.cli().submit(&script_job("talk", "batch", "seq 200000; echo oops >&2", ""));
    let numbers: String = (1..=200_000).map(|number| format!("{number}\n")).collect();

    for server in &cluster.servers {
        server.cli.wait_for_phase("talk", "completed");
        let output = server.cli.run(&["logs", "talk"]).exits(0).says("oops");
        assert!(output.stdout == numbers, "through {}: {output}", server.name);
    }
}

#[test]
fn a_rolling_restart_of_servers_and_agents_restarts_no_task() {
    // With the default timeout, since an at-most-one task outlives its agent only for its lease.
    let mut cluster = Cluster::on_loopback(3, "15s");
    (0..2).for_each(|number| cluster.add_agent(&cluster.urls_from(number)));
    let witness = Witness::in_folder(cluster.sandbox.root());
    cluster.cli().submit(&witness.keep_running("keep", "count: 2"));
    cluster.cli().submit(&witness.at_most_one("solo", "count: 2"));
    let before = ["keep", "solo"].map(|job| running(&cluster, &witness, job, 2));

    for at in 0..3 {
        cluster.servers[at].daemon.terminate();
        cluster.servers[at].daemon.start(2);
        cluster.servers[at].cli.ok(&["run", "--", "true"]);
    }
    for agent in &mut cluster.agents {
        agent.daemon.terminate();
        agent.daemon.spawn();
    }
    // It runs only once both agents are back at work.
    cluster.cli().submit(&script_job("everywhere", "system", "exec sleep 900", ""));
    cluster.cli().wait_for_pids("everywhere", 2);

    assert_eq!(["keep", "solo"].map(|job| running(&cluster, &witness, job, 2)), before);
    assert_eq!(witness.starts().len(), 4);
    assert_eq!(lost_hosts(&cluster), [""; 0]);
}
