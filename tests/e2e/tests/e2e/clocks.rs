//! Servers whose clocks are wrong.

use std::{sync::Arc, time::UNIX_EPOCH};

use orch_core::Timestamp;
use orch_harness::{
    Cli, Clocks, Cluster, Daemon, Sandbox, Site, files_ending_in, printed_by, wait_for, wait_until,
};
use serde_json::Value;

struct Server {
    daemon: Daemon,
    cli: Cli,
    clocks: Clocks,
    _sandbox: Sandbox,
}

impl Server {
    fn start(offset: &str, flags: &[&str]) -> Option<Self> {
        let sandbox = Sandbox::default();
        let (clocks, cli) = (Clocks::new(&sandbox)?, sandbox.cli("data"));
        clocks.set("server", offset);
        let site = clocks.clone();
        let mut daemon = Daemon::new(&cli, &[&["server"], flags].concat())
            .prepared("server", move |command| site.enter("server", command));
        daemon.start(0);
        Some(Server { daemon, cli, clocks, _sandbox: sandbox })
    }

    fn restart(&mut self, offset: &str) {
        self.daemon.terminate();
        self.clocks.set("server", offset);
        self.daemon.start(0);
    }

    fn accepts(&self, token: &str) -> bool {
        self.cli.run(&["status", "--token", token]).code == 0
    }
}

fn now() -> Timestamp {
    Timestamp(UNIX_EPOCH.elapsed().unwrap().as_millis() as u64)
}

fn time_of(value: &Value) -> Timestamp {
    value["time"].as_str().unwrap().parse().unwrap()
}

fn wait_for_events(cli: &Cli, kind: &str, count: usize) {
    wait_until(kind, || cli.events(&["--kind", kind]).len() >= count);
}

#[track_caller]
fn assert_dated_rightly(cli: &Cli, start: Timestamp) {
    let times: Vec<_> = cli.events(&[]).iter().map(time_of).collect();
    assert!(times.is_sorted() && start <= times[0] && times[times.len() - 1] <= now(), "{times:?}");
}

#[test]
fn a_start_with_the_clock_ahead_deletes_nothing_and_is_undone() {
    let start = now();
    let Some(mut server) = Server::start("+0", &["--retain-for", "30d"]) else { return };
    let cli = server.cli.clone();
    let token = cli.token("read", &["--ttl", "30d"]);
    cli.ok(&["store", "compact"]);
    let (before, seq) = (now().to_string(), cli.seq());
    for offset in ["+400d", "+800d"] {
        server.restart(offset);
        assert!(!server.accepts(&token));
        cli.token("read", &[]);
        cli.ok(&["store", "compact"]);
    }
    server.daemon.terminate();
    server.clocks.set("server", "+1200d");
    let mut compact = cli.command(&["store", "compact", "--retain-for", "30d"]);
    server.clocks.enter("server", &mut compact);
    printed_by(&mut compact).unwrap();
    assert_eq!(files_ending_in(cli.data_dir(), "archive").len(), 3);

    server.clocks.set("server", "+0");
    server.daemon.start(0);
    assert!(server.accepts(&token));
    let (after, last) = (now().to_string(), cli.seq());
    cli.token("read", &[]);
    for (time, seq) in [(&before, seq), (&after, last)] {
        assert_eq!(cli.json(&["status", "--at", time])["seq"], seq);
        assert_eq!(cli.json(&["replay", "--to", time])["seq"], seq);
    }
    let digest = cli.json(&["status", "--digest"])["digest"].clone();
    assert_dated_rightly(&cli, start);
    server.daemon.kill();
    assert_dated_rightly(&cli, start);
    let since = cli.ok(&["tail", "events", "--from", &after, "--no-follow"]);
    assert_eq!(since.lines().count(), 1, "{since}");
    assert_eq!(cli.json(&["replay"])["digest"], digest);
    cli.ok(&["store", "verify"]);
}

#[test]
fn retention_goes_on_under_a_right_clock() {
    let Some(server) = Server::start("+0", &["--retain-for", "1s"]) else { return };
    wait_until("an archive to be removed", || {
        server.cli.token("read", &[]);
        server.cli.json(&["store", "compact"])["first_seq"] != 0
    });
}

#[test]
fn a_log_that_began_under_a_wrong_clock_is_mended_while_the_server_runs() {
    let start = now();
    let Some(server) = Server::start("+400d", &[]) else { return };
    server.cli.submit("{name: c, kind: batch, command: ['true'], schedule: '* * * * * *'}");
    for (round, wrong) in [(1, "+400d"), (2, "+1h")] {
        server.clocks.set("server", wrong);
        wait_until("a wrong date", || time_of(&server.cli.json(&["status"])) > now());
        server.clocks.set("server", "+0");
        wait_for_events(&server.cli, "clock_set_back", round);
        let right = now();
        wait_until("a tick at the right time", || {
            let runs = server.cli.events(&["--kind", "job_run_requested"]);
            let tick = runs.last().map(|run| run["tick"].as_str().unwrap().parse().unwrap());
            tick.is_some_and(|tick| (right..=now()).contains(&tick))
        });
    }
    assert_dated_rightly(&server.cli, start);
}

#[test]
fn a_clock_that_is_behind_brings_back_no_token() {
    let start = now();
    let Some(mut server) = Server::start("+0", &[]) else { return };
    let [brief, lasting] = ["100ms", "30d"].map(|ttl| server.cli.token("read", &["--ttl", ttl]));
    wait_for_events(&server.cli, "token_expired", 1);
    let at_1970 = format!("-{}", start.0 / 1000 - 60);
    for offset in [&*at_1970, "-1h"] {
        server.restart(offset);
        assert!(!server.accepts(&brief) && server.accepts(&lasting), "{offset}");
        assert!(server.cli.ok(&["status"]).contains("behind the log"));
    }
    server.restart("+0");
    assert!(!server.accepts(&brief) && server.accepts(&lasting));
    assert_dated_rightly(&server.cli, start);
}

#[test]
fn a_server_whose_clock_is_far_from_the_others_does_not_lead() {
    let (start, sandbox) = (now(), Sandbox::default());
    let Some(clocks) = Clocks::new(&sandbox) else { return };
    let mut cluster = Cluster::start(sandbox, Arc::new(clocks.clone()), 3, "15s");
    let wrong = cluster.leader();
    let (name, cli) = (cluster.servers[wrong].name.clone(), cluster.servers[wrong].cli.clone());
    let token = cli.token("read", &["--ttl", "30d"]);
    clocks.set(&name, "+400d");
    wait_until("another leader", || cluster.leader() != wrong);
    let other = &cluster.servers[(wrong + 1) % 3].cli;
    other.wait_for_text(&["status"], &format!("Clock skew: {name} is "));
    wait_until("the token to be judged by the others' time", || {
        cli.run(&["status", "--token", &token]).code == 0
    });
    let metrics = cli.api("GET /metrics", &[]);
    assert!(metrics.ok().contains("\norch_server_clock_skew_seconds 345"));

    // Of the two that are left, the one that is nearer to the log leads.
    let killed = cluster.leader();
    cluster.servers[killed].daemon.kill();
    let right = &cluster.servers[3 - wrong - killed].cli;
    wait_for("the last right clock to lead", || {
        right.status().and_then(|it| (it["role"] == "leader").then_some(()).ok_or(it.to_string()))
    });
    assert_dated_rightly(right, start);
}
