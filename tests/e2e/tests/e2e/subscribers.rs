//! Events on NATS, as the manual's nats-py subscriber sees them.

use std::fs;

use orch_harness::{
    Cli, Daemon, Machine, Sandbox, Streams,
    nats::{Nats, cached},
    ops, wait_for, wait_until,
};
use orch_log::NatsStream;
use serde_json::{Value, json};

use crate::{oversized_job, script_job};

const STREAM: &str = "ORCH_EVENTS";

struct Subscriber(Daemon);

impl Subscriber {
    fn start(sandbox: &Sandbox, args: &[&str]) -> Self {
        let python = sandbox.cli("python").of_program(cached("python/bin/python"));
        let script = ops("subscriber.py");
        let mut daemon = Daemon::new(&python, &[&[script.to_str().unwrap()], args].concat());
        daemon.spawn();
        Subscriber(daemon)
    }

    fn plain(sandbox: &Sandbox, nats: &Nats) -> Self {
        let plain = Subscriber::start(sandbox, &[&nats.url()]);
        wait_until("the subscriber to listen", || plain.0.log().contains("listening"));
        plain
    }

    fn durable(sandbox: &Sandbox, nats: &Nats) -> Self {
        wait_for_stored(nats, 1);
        Subscriber::start(sandbox, &[&nats.url(), "audit"])
    }

    /// Subjects and events, once there are this many.
    fn first(&self, count: usize) -> (Vec<String>, Vec<Value>) {
        let parse = |line: &str| {
            let (subject, event) = line.split_once(' ')?;
            Some((subject.to_owned(), serde_json::from_str(event).ok()?))
        };
        wait_for(&format!("{count} events"), || {
            let seen: Vec<_> = self.0.log().lines().filter_map(parse).take(count).collect();
            if seen.len() == count { Ok(seen.into_iter().unzip()) } else { Err(self.0.log()) }
        })
    }

    #[track_caller]
    fn assert_saw(&self, events: &[Value]) {
        assert_eq!(self.first(events.len()).1, events);
    }
}

/// The stream's events, once there are at least this many.
fn wait_for_stored(nats: &Nats, count: usize) -> Vec<Value> {
    let streams = Streams::connect(&nats.url());
    wait_for(&format!("{count} events in the stream"), || {
        let messages = streams.messages(STREAM).map_err(|error| error.to_string())?;
        let events: Vec<_> =
            messages.iter().flat_map(|json| serde_json::from_slice(json)).collect();
        if events.len() >= count { Ok(events) } else { Err(events.len().to_string()) }
    })
}

fn publishing_server(cli: &Cli, nats: &Nats) -> Daemon {
    let mut server = Daemon::new(cli, &["server", "--publish-to", &nats.url()]);
    server.start(0);
    server
}

fn submit_several(cli: &Cli, prefix: &str) {
    (0..5).for_each(|number| cli.submit(&oversized_job(&format!("{prefix}-{number}"))));
}

#[test]
fn the_manual_shows_the_subscriber_that_is_tested() {
    let [manual, script] = ["../docs/guides/subscribing.md", "subscriber.py"]
        .map(|file| fs::read_to_string(ops(file)));
    assert!(manual.unwrap().contains(&script.unwrap()));
}

#[test]
fn one_machine_publishes_every_event_across_a_crash_and_names_stay_text() {
    let (nats, sandbox) = (Nats::start(1), Sandbox::default());
    let plain = Subscriber::plain(&sandbox, &nats);
    let mut orch = Machine::up_in(sandbox, &["--publish-to", &nats.url()]);
    let durable = Subscriber::durable(&orch.sandbox, &nats);
    orch.submit(&script_job("a.b *>%", "batch", "true", "namespace: _"));
    orch.crash_and_restart();
    orch.ok(&["run", "--name", "after", "--", "true"]);

    let events = orch.events(&[]);
    plain.assert_saw(&events);
    durable.assert_saw(&events);
    let subjects = plain.first(events.len()).0;
    for expected in ["leader_elected._._", "job_submitted.%5F.a%2Eb%20%2A%3E%25"] {
        assert!(subjects.contains(&format!("orch.events.{expected}")), "{subjects:?}");
    }
}

#[test]
fn events_wait_out_an_outage_and_a_stranger_with_or_without_batches() {
    for allow_atomic in [true, false] {
        let (mut nats, sandbox) = (Nats::start(1), Sandbox::default());
        let streams = Streams::connect(&nats.url());
        let stream = NatsStream::new(streams.client.clone(), STREAM);
        let config = json!({"subjects": ["orch.events.>"], "allow_atomic": allow_atomic});
        streams.runtime.block_on(stream.ensure(config)).unwrap();
        let cli = sandbox.cli("data");
        let _server = publishing_server(&cli, &nats);
        wait_for_stored(&nats, 1);
        streams.ask("orch.events.stranger".into()).unwrap();
        submit_several(&cli, "before");
        nats.kill(0);
        submit_several(&cli, "during");
        nats.restart(0);
        submit_several(&cli, "after");

        let events = cli.events(&[]);
        assert_eq!(wait_for_stored(&nats, events.len())[..events.len()], events);
    }
}

#[test]
fn a_new_log_is_published_after_the_old_one_which_gives_way() {
    let (nats, sandbox) = (Nats::start(1), Sandbox::default());
    let (old, new) = (sandbox.cli("old"), sandbox.cli("new"));
    let old_server = publishing_server(&old, &nats);
    let mut events = old.events(&[]);
    wait_for_stored(&nats, events.len());
    let _new_server = publishing_server(&new, &nats);
    wait_for_stored(&nats, events.len() + 1);
    submit_several(&old, "unseen");
    wait_until("a warning", || old_server.log().contains("another orch publishes"));
    submit_several(&new, "seen");

    events.extend(new.events(&[]));
    assert_eq!(wait_for_stored(&nats, events.len())[..events.len()], events);
}

#[test]
fn subscribers_miss_nothing_when_the_leader_is_killed() {
    let (nats, sandbox) = (Nats::start(3), Sandbox::default());
    let plain = Subscriber::plain(&sandbox, &nats);
    sandbox.write("key", sandbox.cli("none").ok(&["keygen"]));
    let [(first, mut leader), (second, _follower)] = ["first", "second"].map(|name| {
        let (cli, url) = (sandbox.cli(name), nats.url());
        let args = ["server", "--name", name, "--nats", &url, "--cluster-key", "key"];
        let mut server = Daemon::new(&cli, &args);
        server.start(0);
        submit_several(&cli, name);
        (cli, server)
    });
    let durable = Subscriber::durable(&sandbox, &nats);
    submit_several(&first, "last");
    leader.kill();
    wait_until("a new leader", || second.json(&["status"])["role"] == "leader");
    submit_several(&second, "after");

    let events = second.events(&[]);
    assert_eq!(wait_for_stored(&nats, events.len())[..events.len()], events);
    plain.assert_saw(&events);
    durable.assert_saw(&events);
}
