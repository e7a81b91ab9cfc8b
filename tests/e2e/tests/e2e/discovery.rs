//! Finding services: from the command line, with dig, and through Traefik.

mod traefik;

use std::{net::SocketAddr, process::Command};

use orch_harness::{
    Cli, Daemon, ListeningServer, Machine, Sandbox, is_running, printed_by, unused_address,
    wait_for, wait_until,
};
use serde_json::{Value, json};

use crate::{column, idle_service};

/// The healthy instances of a service, once there are this many.
#[track_caller]
fn wait_for_listed(cli: &Cli, args: &[&str], count: usize) -> Value {
    wait_for(&format!("{count} instances of {args:?}"), || {
        let listed = cli.json(&[&["service", "info"], args].concat())["instances"].take();
        if listed.as_array().unwrap().len() == count { Ok(listed) } else { Err(listed) }
    })
}

fn offering(name: &str, more: &str) -> String {
    let service = "services: [{tags: [blue, 'n${instance.index}'], meta: {team: search}}]";
    idle_service(name, &format!("ports: {{http: dynamic}}\n{service}\n{more}"))
}

#[test]
fn an_instance_is_listed_while_healthy_and_leaves_the_list_before_it_is_stopped() {
    let machine = Machine::up_in(Sandbox::default(), &["--address", "127.0.0.1"]);
    let check = "checks: [{command: [test, -e, '@SANDBOX@/up'], interval: 50ms, timeout: 1m}]";
    machine.submit(&offering("web", &format!("{check}\nshutdown_delay: 10m")));
    let pid = machine.wait_for_pids("web", 1)[0];
    assert_eq!(machine.json(&["service", "list"]), json!({"services": []}));

    machine.sandbox.write("up", "");
    let listed = &wait_for_listed(&machine, &["web"], 1)[0];
    assert_eq!(listed["port"], machine.job("web")["instances"][0]["ports"]["http"]);
    assert_eq!(listed["meta"], json!({"team": "search"}));
    let shown = machine.ok(&["service", "info", "web"]);
    assert!(shown.contains(&format!("127.0.0.1:{}  blue, n0", listed["port"])), "{shown}");
    assert_eq!(
        machine.json(&["service", "list"])["services"],
        json!([{"namespace": "default", "name": "web", "instances": 1, "tags": ["blue", "n0"]}])
    );
    assert_eq!(
        machine.json(&["service", "info", "web", "--tag", "green"]),
        json!({"name": "web", "instances": []})
    );

    std::fs::remove_file(machine.sandbox.root().join("up")).unwrap();
    wait_for_listed(&machine, &["web"], 0);
    machine.sandbox.write("up", "");
    wait_for_listed(&machine, &["web"], 1);
    let _stopping = machine.spawn(&["stop", "web"]);
    wait_for_listed(&machine, &["web"], 0);
    assert!(is_running(pid));
}

#[test]
fn a_canary_has_its_own_tags_or_is_hidden_until_it_is_promoted() {
    let machine = Machine::up();
    let tags = |name: &str, count| {
        let mut tags: Vec<_> = (column(&wait_for_listed(&machine, &[name], count), "tags"))
            .as_array()
            .unwrap()
            .iter()
            .map(|tags| tags[0].as_str().unwrap().to_owned())
            .collect();
        tags.sort();
        tags
    };
    let cases = [("tagged", false, &["live", "trial"][..]), ("hidden", true, &["live"])];
    for (name, hides, meanwhile) in cases {
        let file = |release| {
            let more = format!(
                "env: {{RELEASE: {release}}}\nshutdown_delay: 0\n\
                 services: [{{port: '', tags: [live], canary_tags: [trial]}}]\n\
                 update: {{canary: 1, hide_canaries: {hides}, min_healthy_time: 10ms}}"
            );
            idle_service(name, &more)
        };
        machine.submit(&file("old"));
        assert_eq!(tags(name, 1), ["live"]);
        machine.submit(&file("new"));
        machine.wait_for_job(name, "its canary", |job| job["rollout"]["state"] == "promotable");
        assert_eq!(tags(name, meanwhile.len()), meanwhile);
        machine.ok(&["job", "promote", name]);
        assert_eq!(tags(name, 1), ["live"]);
    }
}

#[test]
fn a_token_sees_the_services_of_its_own_namespace() {
    let server = ListeningServer::start_in(Sandbox::default(), &["up", "--cpu", "4"]);
    server.submit(&offering("theirs", ""));
    server.submit(&offering("ours", "namespace: shop"));
    wait_for_listed(&server, &["theirs"], 1);
    let held = server.remote(&server.token("read", &["--namespace", "shop"]));
    wait_for_listed(&held, &["ours"], 1);
    assert_eq!(column(&held.json(&["service", "list"])["services"], "name"), json!(["ours"]));
    assert_eq!(
        column(&server.json(&["service", "list", "-A"])["services"], "name"),
        json!(["theirs", "ours"])
    );
    held.run(&["service", "list", "-A"]).exits(1).says("may not");
    held.run(&["service", "info", "theirs", "-n", "default"]).exits(1).says("may not");
}

#[test]
fn nomads_routes_wait_for_a_change_and_refuse_what_they_do_not_know() {
    let machine = Machine::up();
    let get = |path: &str| machine.api(&format!("GET {path}"), &[]);
    let empty = get("/v1/service/web?stale=&region=global&index=999999&wait=1ms");
    assert!(empty.ok() == "[]" && empty.header("x-nomad-index").is_some(), "{empty:?}");
    let waited = std::thread::scope(|scope| {
        let waiting = scope.spawn(|| get("/v1/service/web?index=999999&wait=10m"));
        // Nothing shows when the request has arrived, so the changes go on until it is answered.
        let mut changes = 0;
        wait_until("the answer", || {
            changes += 1;
            machine.submit(&offering("web", "").replace("blue", &format!("change-{changes}")));
            wait_for_listed(&machine, &["web"], 1);
            waiting.is_finished()
        });
        waiting.join().unwrap()
    });
    assert!(waited.ok().contains(r#""ServiceName":"web""#), "{waited:?}");
    for (path, problem) in [
        ("/v1/services?filter=Port%3D%3D1", "the only filter"),
        ("/v1/services?wait=soon", "write `wait`"),
        ("/v1/service/web?choose=1", "unknown field"),
        ("/v1/event/stream?topic=Job", "topic=Service"),
    ] {
        let refused = get(path);
        assert!(refused.status == 400 && refused.body.contains(problem), "{refused:?}");
    }
}

pub(crate) fn dig(server: SocketAddr, question: &str) -> String {
    let mut dig = Command::new("dig");
    dig.args(["-r", "+time=30", &format!("@{}", server.ip()), "-p", &server.port().to_string()]);
    printed_by(dig.args(question.split(' '))).unwrap().trim().to_owned()
}

#[test]
fn dig_finds_addresses_and_ports_over_udp_and_tcp() {
    const COUNT: usize = 16;
    let address = unused_address();
    let flags = ["--dns", &address.to_string(), "--address", "127.0.0.9", "--cpu", "16"];
    let machine =
        Machine::up_in(Sandbox::default(), &[&flags[..], &["--memory", "64GiB"]].concat());
    machine.submit(&offering("Web", &format!("count: {COUNT}\nshutdown_delay: 0")));
    machine.submit(&offering("db", "namespace: shop"));
    wait_for_listed(&machine, &["db", "-n", "shop"], 1);
    let ports = column(&wait_for_listed(&machine, &["Web"], COUNT), "port");
    let record = |port: &Value| format!("1 1 {port} 7f000009.addr.orch.");
    let mut records: Vec<String> = ports.as_array().unwrap().iter().map(record).collect();
    records.sort();

    let dig = |question: &str| dig(address, question);
    for carrier in ["+notcp", "+tcp", "+noedns"] {
        for name in ["wEb.service.orch", "db.service.shop.orch", "7f000009.addr.orch"] {
            assert_eq!(dig(&format!("{carrier} +short {name} A")), "127.0.0.9");
        }
        let found = dig(&format!("{carrier} +short _web._tcp.service.orch SRV"));
        let mut found: Vec<&str> = found.lines().collect();
        found.sort();
        assert_eq!(found, records, "{carrier}");
    }
    assert!(dig("+noedns +ignore web.service.orch SRV").contains(" tc"));
    assert_eq!(dig("+short n3.web.service.default.orch SRV"), record(&ports[3]));
    assert!(dig("+noall +additional n3.web.service.orch SRV").ends_with("127.0.0.9"));

    machine.stop_job("Web");
    for (question, status) in [
        ("web.service.orch A", "NOERROR"),
        ("db.service.shop.orch AAAA", "NOERROR"),
        ("service.orch A", "NOERROR"),
        ("db.service.orch A", "NXDOMAIN"),
        ("elsewhere.test A", "REFUSED"),
    ] {
        let answer = dig(question);
        assert!(answer.contains(status) && answer.contains("ANSWER: 0"), "{answer}");
    }
    let second = machine.sandbox.cli("second");
    second.run(&["server", "--dns", &address.to_string()]).exits(1).says("cannot answer DNS on");
}

#[test]
fn a_server_that_has_yet_to_copy_the_log_denies_no_name() {
    let (sandbox, address) = (Sandbox::default(), unused_address());
    let cli = sandbox.cli("data");
    sandbox.write("key", cli.ok(&["keygen"]));
    // It takes connections, and never answers.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (nats, dns) = (format!("nats://{}", silent.local_addr().unwrap()), address.to_string());
    let flags = ["server", "--nats", &nats, "--cluster-key", "key", "--dns", &dns];
    let mut server = Daemon::new(&cli, &flags);
    server.spawn();
    wait_until("DNS to be answered", || server.log().contains("answering DNS"));
    assert!(dig(address, "web.service.orch A").contains("SERVFAIL"));
}
