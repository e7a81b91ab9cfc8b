use std::{collections::BTreeMap, os::unix::fs::PermissionsExt};

use async_nats::connection::State;
use orch_harness::{Cli, Machine, Sandbox, Streams, nats::cached, wait_for, wait_until};
use serde_json::{Value, json};

use crate::script_job;

/// Makes a token with an account, and connects with what the command wrote.
pub(crate) fn subscriber(cli: &Cli, sandbox: &Sandbox, name: &str, flags: &[&str]) -> Streams {
    cli.token("read", &[&["--name", name, "--nats-dir", name], flags].concat());
    let file = format!("{name}/nats.env");
    assert_eq!(sandbox.root().join(&file).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let lines = sandbox.lines(&file);
    let variables: BTreeMap<_, _> = lines.iter().filter_map(|it| it.split_once('=')).collect();
    Streams::connect_trusting(variables["NATS_URL"], Some(variables["NATS_CA"].into()))
}

pub(crate) fn events_of(subscriber: &Streams) -> anyhow::Result<Vec<Value>> {
    let messages = subscriber.messages("ORCH_EVENTS")?;
    Ok(messages.iter().filter_map(|message| serde_json::from_slice(message).ok()).collect())
}

#[test]
fn on_one_machine_each_subscriber_has_its_own_view_and_consumers_until_it_is_revoked() {
    let sandbox = Sandbox::default();
    let mut daemon =
        orch_harness::Daemon::new(&sandbox.cli("data"), &["up"]).prepared("up", |command| {
            let path = std::env::var("PATH").unwrap_or_default();
            command.env("PATH", format!("{}:{path}", cached("nats").display()));
        });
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
