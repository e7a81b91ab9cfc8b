//! Metrics, health and structured logs, read as monitoring reads them.

use std::{collections::BTreeSet, fs, net::SocketAddr, process::Command};

use orch_harness::{
    Cli, Cluster, Daemon, ListeningServer, Machine, Sandbox, curl, nats::cached, ops,
    unused_address, wait_for, wait_until,
};
use serde_json::Value;

use super::{idle_service, oversized_job, script_job};

const UP: [&str; 8] = ["up", "--cpu", "4", "--memory", "1GiB", "--device", "gpu=2", "--no-docker"];

#[track_caller]
fn value(page: &str, series: &str) -> f64 {
    let found = page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    found.unwrap_or_else(|| panic!("no {series} in\n{page}")).parse().unwrap()
}

/// The series of a service that has one group.
fn group(metric: &str, job: &str) -> String {
    format!(
        r#"orch_job_{metric}{{namespace="default",job_name="{job}",group="{job}",kind="service"}}"#
    )
}

fn scrape(server: &Cli) -> String {
    server.api("GET /metrics", &[]).ok().to_owned()
}

#[track_caller]
fn promtool(args: &[&str], input: Option<fs::File>) {
    let mut promtool = Command::new(cached("prometheus/promtool"));
    input.into_iter().for_each(|file| _ = promtool.stdin(file));
    let output = promtool.args(args).output().unwrap();
    let printed = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&printed));
}

/// Leaves a service running, a job blocked and another failed.
fn work(cli: &Cli) {
    cli.submit(&idle_service("web", "count: 2\nresources: {cpu: 0.25, memory: 64MiB}"));
    cli.submit(&idle_service("train", "resources: {cpu: 1, memory: 64MiB, devices: {gpu: 1}}"));
    cli.submit(&script_job("broken", "batch", "exit 3", ""));
    cli.submit(&oversized_job("huge"));
    cli.wait_for_pids("web", 2);
    cli.wait_for_pids("train", 1);
    cli.wait_for_phase("broken", "failed");
    cli.wait_for_job("huge", "blocked", |job| job["blocked"] == true);
}

#[track_caller]
fn wait_until_replay_agrees(server: &Cli) -> String {
    wait_for("a replay to give the server's metrics", || {
        let (replayed, live) = (server.ok(&["replay", "--metrics"]), scrape(server));
        if live.starts_with(&replayed) { Ok(replayed) } else { Err(live) }
    })
}

#[test]
fn metrics_tell_what_happened_and_come_out_the_same_from_a_replay_and_a_snapshot() {
    let mut orch = Machine::up_in(Sandbox::default(), &UP[1..]);
    orch.ok(&["queue", "set", r#"a"b\c"#, "--weight", "3"]);
    work(&orch);
    let page = wait_until_replay_agrees(&orch);
    for (series, expected) in [
        (r#"orch_jobs{phase="running"}"#, 2.0),
        (r#"orch_jobs{phase="pending"}"#, 1.0),
        (r#"orch_jobs_finished_total{phase="failed"}"#, 1.0),
        (r#"orch_attempts{state="running"}"#, 3.0),
        (r#"orch_attempts_ended_total{state="failed"}"#, 1.0),
        ("orch_blocked_jobs", 1.0),
        ("orch_bids_total", orch.events(&["--kind", "job_bid"]).len() as f64),
        ("orch_placement_latency_seconds_count", 4.0),
        (r#"orch_capacity_cpu_cores{state="ready"}"#, 4.0),
        (r#"orch_allocated_cpu_cores{state="ready"}"#, 1.5),
        (r#"orch_allocated_devices{state="ready",kind="gpu"}"#, 1.0),
        (r#"orch_queue_used_cpu_cores{queue="default"}"#, 1.5),
        (&group("wanted_instances", "web"), 2.0),
        (&group("running_instances", "web"), 2.0),
        (&group("healthy_instances", "huge"), 0.0),
        (r#"orch_queue_weight{queue="a\"b\\c"}"#, 3.0),
    ] {
        assert_eq!(value(&page, series), expected, "{series}");
    }
    assert!(!page.contains("\"broken\""), "finished work has left a series: {page}");
    let live = scrape(&orch);
    assert!(value(&live, "orch_append_latency_seconds_count") > 0.0);
    assert!(value(&live, "orch_log_bytes") > 0.0);
    assert_eq!(value(&live, "orch_archive_bytes"), 0.0);
    orch.sandbox.write("page", live);
    promtool(&["check", "metrics"], fs::File::open(orch.sandbox.root().join("page")).ok());

    orch.ok(&["store", "compact"]);
    orch.daemon.terminate();
    orch.start();
    assert!(orch.daemon.log().matches(" 0 of them from a snapshot").count() == 1);
    assert_eq!(value(&wait_until_replay_agrees(&orch), "orch_placements_total"), 4.0);
    assert!(value(&scrape(&orch), "orch_archive_bytes") > 0.0);
    assert_eq!(value(&orch.ok(&["replay", "--metrics", "--to", "0"]), "orch_offers_total"), 0.0);
}

struct Prometheus {
    _daemon: Daemon,
    address: SocketAddr,
}

impl Prometheus {
    /// With the configuration in ops/, but quicker.
    fn start(server: &ListeningServer, agent: SocketAddr) -> Prometheus {
        let shipped = |name| fs::read_to_string(ops("prometheus").join(name)).unwrap();
        let sandbox = &server.sandbox;
        sandbox.write("prometheus.yml", shipped("prometheus.yml").replace("15s", "2s"));
        sandbox.write("alerts.yml", shipped("alerts.yml"));
        sandbox.write("orch-token", server.token("read", &["--allow", "metrics"]));
        sandbox.write("orch-ca.pem", server.ok(&["token", "ca"]));
        sandbox.write("orch-servers.yml", format!("- targets: ['{}']", server.address));
        sandbox.write("orch-agents.yml", format!("- targets: ['{agent}']"));
        let address = unused_address();
        let listen = format!("--web.listen-address={address}");
        let args = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", &listen];
        let cli = sandbox.cli("prometheus").of_program(cached("prometheus/prometheus"));
        let mut daemon = Daemon::new(&cli, &args);
        daemon.spawn();
        Prometheus { _daemon: daemon, address }
    }

    fn query(&self, expression: &str) -> Result<Vec<Value>, String> {
        let url = format!("http://{}/api/v1/query", self.address);
        match curl(&["--data-urlencode", &format!("query={expression}"), &url]) {
            reply if reply.status != 200 => Err(reply.body),
            reply => Ok(reply.json()["data"]["result"].as_array().unwrap().clone()),
        }
    }

    #[track_caller]
    fn wait_for(&self, expression: &str) {
        wait_for(expression, || self.query(expression)?.pop().ok_or("no series".to_owned()));
    }
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|letter: char| !letter.is_ascii_lowercase() && letter != '_');
    words.filter(|word| word.starts_with("orch_")).collect()
}

#[test]
fn prometheus_scrapes_all_that_the_rules_and_the_dashboard_name() {
    let agent = unused_address();
    let listen = format!("--metrics-listen={agent}");
    let server = ListeningServer::start_in(Sandbox::default(), &[&UP[..], &[&listen]].concat());
    let prometheus = Prometheus::start(&server, agent);
    work(&server);
    prometheus.wait_for(r#"orch_attempts{job="orch-server",state="running"} == 3"#);
    prometheus.wait_for(r#"orch_agent_attempts{job="orch-agent",state="running"} == 3"#);
    prometheus.wait_for("orch_agent_allocated_cpu_cores == 1.5");
    prometheus.wait_for(r#"ALERTS{alertname="OrchJobsBlocked",alertstate="pending"}"#);
    server.sandbox.write("machines.csv", "serial,role\na,cs\nb,cs\n");
    let nodes = "[{control_plane: true, user: admin}, {user: admin}]";
    let inventory = format!("source: {{file: machines.csv}}\ntemplate: {{nodes: {nodes}}}");
    server.sandbox.write("inventory.yaml", inventory);
    server.ok(&["inventory", "apply", "inventory.yaml"]);
    prometheus.wait_for("orch_inventory_members == 2");

    server.submit("{name: daily, kind: batch, command: ['true'], schedule: '0 3 * * *'}");
    server.ok(&["job", "dispatch", "daily", "--detach"]);
    server.submit(&idle_service("flaky", "update: {min_healthy_time: 10ms}"));
    server.wait_for_pids("flaky", 1);
    server.submit(&script_job("flaky", "service", "exit 1", "restart: {delay: 10ms}"));
    prometheus.wait_for(r#"orch_job_rollout_state{job_name="flaky",state="reverted"}"#);
    prometheus.wait_for(r#"orch_job_restarts_total{job_name="flaky"} >= 3"#);
    prometheus.wait_for(r#"ALERTS{alertname="OrchServiceBelowCount",job_name="huge"}"#);
    let [due, last] =
        ["success_due", "last_success"].map(|it| format!("orch_schedule_{it}_timestamp_seconds"));
    prometheus.wait_for(&format!("({due} - {last}) / 86400 > 1 <= 2"));
    assert!(!scrape(&server).contains("daily/"), "a run has series of its own");

    let [rules, dashboard] = ["prometheus/alerts.yml", "grafana/orch.json"]
        .map(|file| fs::read_to_string(ops(file)).unwrap());
    for name in metric_names(&rules).union(&metric_names(&dashboard)) {
        assert_ne!(prometheus.query(name).unwrap().len(), 0, "nothing reports {name}");
    }
    let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    for target in panels.filter_map(|panel| panel["targets"].as_array()).flatten() {
        let expression = target["expr"].as_str().unwrap().replace("$__rate_interval", "1m");
        prometheus.query(&expression).unwrap_or_else(|error| panic!("{expression}: {error}"));
    }
}

#[test]
fn each_alert_fires_for_its_trouble_and_none_without() {
    promtool(&["test", "rules", ops("prometheus/alerts.test.yml").to_str().unwrap()], None);
}

#[test]
fn an_agent_is_healthy_without_a_server_and_ready_with_one() {
    let mut server = ListeningServer::start();
    let address = unused_address().to_string();
    let get = |path: &str| curl(&[&format!("http://{address}{path}")]);
    let cli = server.sandbox.cli("a").remote(&server.url(), &server.token("agent", &[]));
    let mut agent = Daemon::new(&cli, &["agent", "--name", "a", "--metrics-listen", &address]);
    agent.spawn();
    wait_until("the agent to be ready", || get("/v1/ready").status == 200);
    server.sandbox.write("page", get("/metrics").ok());
    promtool(&["check", "metrics"], fs::File::open(server.sandbox.root().join("page")).ok());
    assert_eq!(get("/v1/status").status, 404);
    let second = server.sandbox.cli("b");
    second.run(&["up", "--metrics-listen", &address]).exits(1).says("cannot serve metrics on");

    server.daemon.kill();
    wait_until("the agent to be unready", || get("/v1/ready").body.contains("no session"));
    assert_eq!([get("/v1/ready").status, get("/v1/health").status], [503, 200]);
    assert_eq!(value(get("/metrics").ok(), "orch_agent_connected"), 0.0);
}

#[test]
fn servers_agree_on_the_logs_metrics_and_are_not_ready_without_nats() {
    let mut cluster = Cluster::on_loopback(2, "15s");
    cluster.servers[0].cli.submit(&oversized_job("huge"));
    wait_for("one leader, no lag and the same metrics", || {
        let pages = [0, 1].map(|server| scrape(&cluster.servers[server].cli));
        let sum = |series| pages.iter().map(|page| value(page, series)).sum::<f64>();
        let of_log = pages.each_ref().map(|page| page.split("# HELP orch_server_").next());
        let lag = sum("orch_copy_lag_records")
            + sum(r#"orch_projection_lag_events{projection="publisher"}"#);
        let found = [sum("orch_server_leader"), sum("orch_server_ready"), sum("orch_blocked_jobs")];
        let is_so = of_log[0] == of_log[1] && lag == 0.0 && found == [1.0, 2.0, 2.0];
        is_so.then_some(()).ok_or(format!("{found:?}, and a lag of {lag}"))
    });
    wait_for("both servers, with their versions", || {
        let servers = cluster.servers[0].cli.json(&["status"])["servers"].take();
        let versions = serde_json::json!(vec![env!("CARGO_PKG_VERSION"); 2]);
        (super::column(&servers, "version") == versions).then_some(()).ok_or(servers)
    });
    cluster.nats.iter_mut().for_each(|node| node.daemon.kill());
    for server in cluster.servers.iter().map(|server| &server.cli) {
        wait_until("the server to be unready", || server.api("GET /v1/ready", &[]).status == 503);
        server.api("GET /v1/health", &[]).ok();
        assert_eq!(value(&scrape(server), "orch_blocked_jobs"), 1.0);
    }
}

#[test]
fn a_daemon_logs_json_lines_if_asked() {
    let sandbox = Sandbox::default();
    let daemon = |format: &'static str| {
        Daemon::new(&sandbox.cli("data"), &["up"])
            .prepared(format, move |command| _ = command.env("ORCH_LOG_FORMAT", format))
    };
    let mut json = daemon("json");
    json.start(1);
    json.terminate();
    let lines: Vec<Value> =
        json.log().lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    assert!(lines.iter().all(|line| line["timestamp"].is_string() && line["level"].is_string()));
    assert!(
        lines.iter().any(|line| line["message"] == "stopping; tasks keep running"),
        "{lines:?}"
    );

    let mut misspelt = daemon("yaml");
    misspelt.spawn();
    wait_until("a refusal", || misspelt.log().contains("use text or json"));
}
