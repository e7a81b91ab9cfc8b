//! What ops/ ships, run as it is: the NATS configuration, the Compose cluster and the units.

use std::{
    process::{self, Command},
    time::Duration,
};

use async_nats::jetstream::{self, consumer::pull};
use futures_util::StreamExt;
use orch_harness::{
    Cluster, Sandbox, Streams, SystemdMachine, binary, has_docker, ops, printed_by, skip, wait_for,
};
use serde_json::{Value, json};
use tokio::time::timeout;

/// Sends a message whose answer is to go to `reply`, and returns once NATS has read it.
fn send(user: &Streams, subject: &str, reply: &str, body: Value) {
    let (subject, reply, body) = (subject.to_owned(), reply.to_owned(), body.to_string().into());
    user.runtime.block_on(user.client.publish_with_reply(subject, reply, body)).unwrap();
}

#[test]
fn nats_syncs_always_and_lets_nobody_drop_the_log_and_subscribers_only_read() {
    let cluster = Cluster::on_loopback(1, "15s");
    let cli = cluster.cli();
    cluster.token("read");
    let (orch, subscriber) = (cluster.as_orch(), cluster.as_subscriber());
    wait_for("three replicas of the log", || orch.leader_of_whole("ORCH_LOG"));
    wait_for("the stream of events", || subscriber.leader_of_whole("ORCH_EVENTS"));
    let before = orch.messages("ORCH_LOG").unwrap();
    let mut config = orch.info("ORCH_LOG").unwrap()["config"].take();
    config["max_msgs"] = 1.into();

    for user in [&orch, &subscriber] {
        send(user, "$JS.API.STREAM.UPDATE.ORCH_LOG", "_INBOX.a", config.clone());
        send(user, "$JS.API.STREAM.MSG.DELETE.ORCH_LOG", "_INBOX.a", json!({"seq": 1}));
        send(user, "$JS.API.STREAM.DELETE.ORCH_LOG", "_INBOX.a", json!({}));
    }
    send(&subscriber, "$JS.API.STREAM.PURGE.ORCH_LOG", "_INBOX.a", json!({}));
    send(&subscriber, "orch.log", "_INBOX.a", json!({}));
    send(&subscriber, "orch.events.job_submitted.a.b", "_INBOX.a", json!({}));
    send(&subscriber, "$JS.API.STREAM.DELETE.ORCH_EVENTS", "_INBOX.a", json!({}));
    // Two ways to have NATS itself publish, which no permission covers.
    send(&subscriber, "$JS.API.STREAM.INFO.ORCH_EVENTS", "orch.log", json!({}));
    let push = json!({"stream_name": "ORCH_EVENTS", "config": {"deliver_subject": "orch.log"}});
    send(&subscriber, "$JS.API.CONSUMER.CREATE.ORCH_EVENTS", "_INBOX.a", push);

    cluster.token("read");
    let logged = cli.events(&[]);
    assert_eq!(read_durably(&subscriber, logged.len()), logged);
    let after = orch.messages("ORCH_LOG").unwrap();
    assert_eq!(after[..before.len()], before);
    assert_eq!(cli.json(&["store", "verify"])["records"], after.len());
    assert!(subscriber.info("ORCH_LOG").is_err());

    for node in 0..cluster.nats.len() {
        let operator = cluster.as_operator(node);
        let subject = format!("$SYS.REQ.SERVER.{}.VARZ", operator.client.server_info().server_id);
        let settings = wait_for("a node's settings", || operator.ask(subject.clone()));
        assert_eq!(settings["data"]["jetstream"]["config"]["sync_always"], true, "{settings}");
        assert_eq!(settings["data"]["tls_required"], true, "{settings}");
        assert_eq!(settings["data"]["cluster"]["tls_verify"], true, "{settings}");
    }
}

/// Takes one event at a time, each through a new handle on one durable consumer.
fn read_durably(subscriber: &Streams, count: usize) -> Vec<Value> {
    let next = async || {
        let stream = jetstream::new(subscriber.client.clone()).get_stream("ORCH_EVENTS").await?;
        let config = pull::Config { durable_name: Some("audit".into()), ..Default::default() };
        let consumer = stream.get_or_create_consumer("audit", config).await?;
        let message = consumer.batch().max_messages(1).messages().await?.next().await.unwrap()?;
        message.double_ack().await?;
        Ok::<Value, async_nats::Error>(serde_json::from_slice(&message.payload)?)
    };
    let in_time = async || timeout(Duration::from_secs(90), next()).await.unwrap().unwrap();
    (0..count).map(|_| subscriber.runtime.block_on(in_time())).collect()
}

#[test]
fn configure_refuses_bad_hosts_and_keeps_passwords_in_use() {
    let sandbox = Sandbox::default();
    let configure = sandbox.cli("none").of_program(ops("nats/configure"));
    configure.run(&["made", "a", "b"]).exits(2).says("Usage");
    configure.run(&["made", "a", "b", "c\"d"]).exits(2).says("not a host's name");
    configure.ok(&["made", "a", "b.example", "[::1]"]);
    let passwords = sandbox.lines("made/server.env");
    configure.run(&["made", "a", "b", "c"]).exits(2).says("exists");
    assert_eq!(sandbox.lines("made/server.env"), passwords);
}

/// `ops/cluster` under a name of its own. Dropping it takes the cluster down.
struct Compose(Sandbox);

impl Compose {
    fn name() -> String {
        format!("orch-test-{}", process::id())
    }

    fn run(&self, args: &[&str]) -> Result<String, String> {
        let mut script = Command::new(ops("cluster"));
        script.env("ORCH_CLUSTER", Compose::name()).env("ORCH_BINARY", binary());
        printed_by(script.env("XDG_STATE_HOME", self.0.root()).args(args))
    }
}

impl Drop for Compose {
    fn drop(&mut self) {
        let _ = self.run(&["down"]);
    }
}

#[test]
#[ignore = "ops/test-clients runs it"]
fn the_compose_cluster_starts_with_one_command_and_runs_jobs() {
    if !has_docker() {
        return skip("Docker");
    }
    let compose = Compose(Sandbox::default());
    let run = |args: &[&str]| compose.run(args).unwrap_or_else(|error| panic!("{error}"));
    let job = ["orch", "run", "--", "sh", "-c", "echo on $ORCH_HOST"];
    run(&["up"]);
    assert!(run(&job).starts_with("on host-"));
    run(&["compose", "kill", "server-1"]);
    assert!(run(&job).starts_with("on host-"));

    run(&["down"]);
    let label = format!("label=com.docker.compose.project={}", Compose::name());
    for kind in ["container", "volume", "network"] {
        let left = printed_by(Command::new("docker").args([kind, "ls", "-q", "--filter", &label]));
        assert_eq!(left.unwrap(), "", "{kind}s");
    }
}

/// The units on one machine, which then grows as docs/guides/own-nats.md says.
#[test]
fn the_units_run_under_systemd_and_their_restarts_leave_tasks_running() {
    if !has_docker() || !rustix::process::geteuid().is_root() {
        return skip("root and Docker");
    }
    let machine = SystemdMachine::boot("units");
    assert_eq!(machine.run("systemd-analyze verify /etc/systemd/system/orch*.service 2>&1"), "");
    let task = || {
        let job: Value =
            serde_json::from_str(&machine.eventually("orch status idle --json")).unwrap();
        let pid = job["instances"][0]["tasks"][0]["pid"].as_u64().unwrap();
        (pid, machine.run(&format!("grep ^0:: /proc/{pid}/cgroup")))
    };
    let works = || machine.eventually("orch status && orch run -- true");

    machine.run("systemctl start orch");
    works();
    machine.run("echo '{name: idle, command: [sleep, 900]}' | orch run -");
    let first = task();
    assert!(first.1.contains("/orch.service/orch-"), "{first:?}");
    machine.run("systemctl restart orch");
    works();
    assert_eq!(task(), first);

    machine.run(START_NATS);
    machine.run(GROW);
    works();
    machine.run("systemctl restart orch-nats orch-server orch-agent");
    works();
    assert_eq!(task(), first);

    machine.run(LOSE_NATS_DATA);
    machine.eventually("orch status 2>&1 | grep 'is behind'");
    machine.run(REFILL);
    works();
    assert_eq!(task(), first);

    machine.run("echo '{name: idle, command: [sleep, 901]}' | orch run -");
    let second = task();
    assert!(second.1.contains("/orch-agent.service/orch-"), "{second:?}");
    machine.run(&format!("systemctl restart orch-agent; test ! -e /proc/{}", first.0));
    works();
    assert_eq!(task(), second);
}

/// The other two nodes would have machines of their own.
const START_NATS: &str = r#"
    configure /root/secrets 127.0.0.1 127.0.0.2 127.0.0.3
    cp /root/secrets/nats-1.env /etc/orch/nats.env
    cp /root/secrets/nats-1.pem /etc/orch/nats.pem
    for node in 2 3; do
        cp /root/secrets/nats-$node.{env,pem} /etc/orch
        sed "s/nats.env/nats-$node.env/; s,orch/nats.pem,orch/nats-$node.pem,; s/orch-nats/&-$node/" \
            /etc/systemd/system/orch-nats.service >/etc/systemd/system/orch-nats-$node.service
    done
    systemctl daemon-reload
    systemctl start orch-nats orch-nats-2 orch-nats-3"#;

const GROW: &str = r#"
    umask 077
    token=$(orch token create --role agent)
    printf 'ORCH_SERVER=https://127.0.0.1:7400\nORCH_TOKEN=%s\n' "$token" >/etc/orch/agent.env
    cp /root/secrets/server.env /var/lib/orch/cluster.key /etc/orch
    systemctl stop orch
    (set -a; . /etc/orch/server.env; orch store migrate)
    systemctl start orch-server
    until orch token revoke --host units; do sleep 0.2; done
    systemctl start orch-agent"#;

const LOSE_NATS_DATA: &str = "
    systemctl stop orch-nats{,-2,-3}
    rm -r /var/lib/orch-nats{,-2,-3}/*
    systemctl start orch-nats{,-2,-3}";

const REFILL: &str = "
    systemctl stop orch-server
    (set -a; . /etc/orch/server.env; orch store migrate --cluster-key /etc/orch/cluster.key)
    systemctl start orch-server";
