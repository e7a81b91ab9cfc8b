use std::{collections::BTreeMap, os::unix::fs::PermissionsExt, sync::Arc};

use async_nats::connection::State;
use orch_harness::{
    Cli, Daemon, JoinedCluster, Loopback, Machine, Sandbox, Streams, wait_for, wait_until,
};
use serde_json::{Value, json};

use crate::script_job;

/// Makes a token with an account, and connects with what the command wrote.
fn subscriber(cli: &Cli, sandbox: &Sandbox, name: &str, flags: &[&str]) -> Streams {
    cli.token("read", &[&["--name", name, "--nats-dir", name], flags].concat());
    let file = format!("{name}/nats.env");
    assert_eq!(sandbox.root().join(&file).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let lines = sandbox.lines(&file);
    let variables: BTreeMap<_, _> = lines.iter().filter_map(|it| it.split_once('=')).collect();
    Streams::connect_trusting(variables["NATS_URL"], Some(variables["NATS_CA"].into()))
}

fn events_of(subscriber: &Streams) -> anyhow::Result<Vec<Value>> {
    let messages = subscriber.messages("ORCH_EVENTS")?;
    Ok(messages.iter().filter_map(|message| serde_json::from_slice(message).ok()).collect())
}

#[test]
fn on_one_machine_each_subscriber_has_its_own_view_and_consumers_until_it_is_revoked() {
    let sandbox = Sandbox::default();
    let mut daemon = Daemon::new(&sandbox.cli("data").with_nats(), &["up"]);
    daemon.start(1);
    let mut machine = Machine { daemon, sandbox };
    let all = subscriber(&machine, &machine.sandbox, "all", &["--show-env"]);
    let shop = subscriber(&machine, &machine.sandbox, "shop", &["--namespace", "shop"]);
    machine
        .run(&["token", "create", "--role", "read", "--nats-dir", "shop"])
        .exits(2)
        .says("exists");
    machine
        .run(&["token", "create", "--role", "agent", "--nats-dir", "x"])
        .exits(1)
        .says("only a read");

    let ask = |user: &Streams, subject: &str, reply: &str, body: Value| {
        let (subject, reply) = (subject.to_owned(), reply.to_owned());
        let sent = user.client.publish_with_reply(subject, reply, body.to_string().into());
        user.runtime.block_on(sent).unwrap();
    };
    let durable = json!({"stream_name": "ORCH_EVENTS", "config": {"durable_name": "audit", "ack_policy": "explicit"}});
    ask(&all, "$JS.API.CONSUMER.DURABLE.CREATE.ORCH_EVENTS.audit", "_INBOX.a", durable);
    let audit = |user: &Streams| user.ask("$JS.API.CONSUMER.INFO.ORCH_EVENTS.audit".into());
    wait_for("the consumer", || audit(&all));
    ask(&shop, "$JS.API.CONSUMER.DELETE.ORCH_EVENTS.audit", "_INBOX.a", json!({}));
    ask(&shop, "$JS.API.STREAM.DELETE.ORCH_EVENTS", "_INBOX.a", json!({}));
    ask(&shop, "$JS.API.INFO", "orch.events.job_stopped.default.web", json!({}));
    assert!(audit(&shop).is_err() && audit(&all).is_ok());

    for namespace in ["default", "shop"] {
        let more = format!("namespace: {namespace}\nenv: {{COLOUR: mauve}}");
        machine.submit(&script_job("once", "batch", "true", &more));
        machine.ok(&["wait", "once", "--namespace", namespace]);
    }
    machine.ok(&["cluster", "rotate-key"]);
    std::fs::write(machine.sandbox.root().join("all/ca.pem"), machine.ok(&["token", "ca"]))
        .unwrap();
    let of_shop = |event: &Value| event["namespace"] == "shop";
    let seqs = |events: &[Value]| Vec::from_iter(events.iter().filter_map(|it| it["seq"].as_u64()));
    wait_for("the shop's events, and no others", || {
        let (got, logged) = (events_of(&shop)?, machine.events(&[]));
        let expected = seqs(&Vec::from_iter(logged.into_iter().filter(of_shop)));
        anyhow::ensure!(
            seqs(&got) == expected && !json!(got).to_string().contains("mauve"),
            "{got:?}"
        );
        Ok(())
    });
    machine.ok(&["token", "revoke", "shop"]);
    wait_until("it to be cut off", || shop.client.connection_state() != State::Connected);

    machine.crash_and_restart();
    wait_until("every event once", || events_of(&all).is_ok_and(|got| got == machine.events(&[])));
    assert!(audit(&all).is_ok());
}

#[test]
#[ignore = "ops/test-rotation runs it"]
fn a_joined_server_that_was_down_catches_up_with_a_new_key_and_a_new_subscriber() {
    let command = ["server", "--host-timeout", "5m"];
    let mut cluster = JoinedCluster::start(Sandbox::default(), Arc::new(Loopback), &command);
    cluster.join();
    cluster.join();
    cluster.wait_until_whole();
    let (m1, old) = (cluster.cli(), cluster.nats_as("orch"));
    m1.set_secret("word", "hush");
    cluster.servers[2].daemon.terminate();
    m1.eventually(&["queue", "set", "before"]);

    let rotated: Value =
        serde_json::from_str(&m1.eventually(&["cluster", "rotate-key", "--json"])).unwrap();
    assert_eq!(rotated["waiting"], json!(["m3"]));
    wait_until("the old login to end", || old.client.connection_state() != State::Connected);
    m1.eventually(&["queue", "set", "after"]);
    let feed = subscriber(&m1, &cluster.sandbox, "feed", &["--show-env"]);

    cluster.servers[2].daemon.spawn();
    cluster.wait_until_whole();
    wait_for("three replicas", || feed.leader_of_whole("ORCH_EVENTS"));
    wait_until("every event once", || events_of(&feed).is_ok_and(|got| got == m1.events(&[])));
    let key_of =
        |at: usize| std::fs::read(cluster.servers[at].cli.data_dir().join("cluster.key")).unwrap();
    assert_eq!(key_of(2), key_of(0));
    assert!(old.info("ORCH_LOG").is_err());
}
