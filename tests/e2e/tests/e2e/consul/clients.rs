//! Real clients of Consul, and a real Consul beside orch.

use std::{net::SocketAddr, process::Command};

use orch_harness::{
    Daemon, curl,
    nats::{cache_path, cached},
    printed_by, raw_http, skip, unused_address, wait_for, wait_until,
};
use serde_json::{Value, json};

use super::{Orch, offering, site};
use crate::column;

fn spawn(orch: &Orch, program: &str, args: &[&str]) -> Daemon {
    let mut daemon = Daemon::new(&orch.sandbox.cli("other").of_program(cached(program)), args);
    daemon.spawn();
    daemon
}

/// It listens at this address alone, joins nothing, and looks for no update.
fn real_consul(orch: &Orch, address: SocketAddr) -> Daemon {
    let (ip, port) = (address.ip(), address.port());
    let config = json!({
        "node_name": "a", "node_meta": {"rack": "r1"}, "disable_update_check": true,
        "bind_addr": ip, "client_addr": ip,
        "connect": {"enabled": false},
        "ports": {"http": port, "dns": port + 1, "grpc": -1, "serf_wan": -1},
    });
    orch.sandbox.write("consul.json", config.to_string());
    let consul = spawn(orch, "consul/bin/consul", &["agent", "-dev", "-config-file=consul.json"]);
    let leader = format!("http://{address}/v1/status/leader");
    wait_until("Consul to lead", || curl(&[&leader]).body.contains(':'));
    consul
}

#[test]
fn py_consul_and_dig_get_the_same_answers_as_from_a_real_consul() {
    if !cache_path("consul/bin/consul").exists() {
        return skip("Consul");
    }
    let address = unused_address();
    let (orch, ip) = (Orch::on(address.ip(), &["--label", "rack=r1"]), address.ip());
    let _consul = real_consul(&orch, address);
    orch.submit(&site("web", "[blue, 'n${instance.index}']", "count: 2\nnamespace: shop"));
    let failing = "checks: [{name: alive, tcp: http}]";
    orch.submit(&offering("sick", "{tags: [red], meta: {team: ops}}", failing));
    orch.submit(&offering("bare", "{meta: {team: ops}}", ""));
    let keys = json!({"site/mode": "fast", "site/a b/ü": "ö\n\n", "site/a b/c": "1", "sites": "2", "z": "3"});
    for (key, value) in keys.as_object().unwrap() {
        orch.set_secret(key, value.as_str().unwrap());
    }
    orch.wait_for_list("health/service/web?passing", 2);
    orch.wait_for_list("health/service/bare", 1);
    orch.wait_for_list("health/service/sick", 1);

    // What Nomad would register for these jobs.
    let port = |job: &str, namespace: &str, index: usize| {
        orch.json(&["status", job, "-n", namespace, "--no-usage"])["instances"][index]["ports"]["http"].clone()
    };
    let web = |index: usize| {
        let port = port("web", "shop", index);
        let url = format!("http://{ip}:{port}/index.html");
        json!({"Name": "web", "Port": port, "Tags": ["blue", format!("n{index}")], "Meta": {"team": "search"},
            "Check": {"Name": "alive", "HTTP": url, "Interval": "1s", "Timeout": "1m"}})
    };
    let (sick, meta) = (port("sick", "default", 0), json!({"team": "ops"}));
    let instances = json!([
        web(0),
        web(1),
        {"Name": "bare", "Port": port("bare", "default", 0), "Meta": meta},
        {"Name": "sick", "Port": sick, "Tags": ["red"], "Meta": meta,
            "Check": {"Name": "alive", "TCP": format!("{ip}:{sick}"), "Interval": "1s"}},
    ]);
    let mut python = Command::new(cached("python/bin/python"));
    python.env_clear().args(["-c", include_str!("compare.py"), &orch.api.to_string(), &orch.admin]);
    python.args([address.to_string(), instances.to_string(), keys.to_string()]);
    let said = printed_by(&mut python).unwrap();
    assert!(said.lines().count() >= 40 && !said.contains("DIFFERS"), "{said}");

    let theirs = SocketAddr::new(address.ip(), address.port() + 1);
    for question in [
        "web.service.consul A",
        "web.service.consul AAAA",
        "web.service.dc1.consul SRV",
        "n1.web.service.consul SRV",
        "_web._tcp.service.consul SRV",
        "_web._n0.service.consul SRV",
        "_web._udp.service.consul SRV",
        "bare.service.consul SRV",
        "sick.service.consul A",
        "nothing.service.consul A",
        "7f000002.addr.dc1.consul A",
    ] {
        let [theirs, ours] = [theirs, orch.dns].map(|server| {
            let answer =
                crate::discovery::dig(server, &format!("+noall +comments +answer {question}"));
            let status = answer.split("status: ").nth(1).and_then(|it| it.split(',').next());
            let records = answer.lines().filter(|it| !it.is_empty() && !it.starts_with(';'));
            let mut lines: Vec<_> = records.chain(status).map(str::to_owned).collect();
            lines.sort();
            lines
        });
        assert_eq!(ours, theirs, "{question}");
    }
}

#[test]
fn traefik_routes_through_its_consul_catalog_provider_and_follows_changes() {
    if !cache_path("traefik/bin/traefik").exists() {
        return skip("Traefik");
    }
    let (orch, address) = (Orch::up(&[]), unused_address());
    let provider = json!({
        "endpoint": {"address": orch.api, "token": orch.token("read", &["--allow", "discovery"])},
        "exposedByDefault": false,
        "watch": true,
    });
    let config = json!({
        "global": {"checkNewVersion": false, "sendAnonymousUsage": false},
        "entryPoints": {"web": {"address": address}},
        "providers": {"providersThrottleDuration": "10ms", "consulCatalog": provider},
    });
    orch.sandbox.write("traefik.yaml", config.to_string());
    let _traefik = spawn(&orch, "traefik/bin/traefik", &["--configFile=traefik.yaml"]);
    let wait_for_pages = |host: &str, expected: &[&str]| {
        wait_for(&format!("{expected:?} from {host}"), || {
            let get = |_| {
                raw_http(address, &format!("GET / HTTP/1.0\r\nHost: {host}")).unwrap_or_default()
            };
            let last_line = |reply: String| reply.lines().last().unwrap_or_default().to_owned();
            let mut pages: Vec<_> = (0..4).map(get).map(last_line).collect();
            pages.sort();
            pages.dedup();
            if pages == expected { Ok(()) } else { Err(format!("{pages:?}")) }
        });
    };
    let tags = "[traefik.enable=true, 'traefik.http.routers.shop.rule=Host(`shop.test`)']";
    orch.submit(&site("hidden", "[x]", ""));
    orch.submit(&site("shop", tags, "namespace: shop"));
    wait_for_pages("shop.test", &["shop 0"]);
    orch.ok(&["job", "scale", "shop", "2", "-n", "shop"]);
    wait_for_pages("shop.test", &["shop 0", "shop 1"]);

    // Its check fails, while it would still answer.
    orch.ok(&["exec", "shop", "-n", "shop", "--index", "0", "--", "rm", "index.html"]);
    wait_for_pages("shop.test", &["shop 1"]);
    orch.wait_for_list("health/service/hidden?passing", 1);
    wait_for_pages("hidden", &["404 page not found"]);
    orch.ok(&["stop", "shop", "-n", "shop"]);
    wait_for_pages("shop.test", &["404 page not found"]);
}

#[test]
fn prometheus_finds_its_targets_through_consul() {
    const PROGRAM: &str = "prometheus-full/bin/prometheus";
    if !cache_path(PROGRAM).exists() {
        return skip("conda-forge's Prometheus");
    }
    let (orch, address) = (Orch::up(&["--label", "rack=r1"]), unused_address());
    orch.submit(&site("web", "[metrics]", "count: 2\nnamespace: shop"));
    orch.submit(&offering("other", "other", ""));
    let ports = column(&orch.wait_for_list("catalog/service/web", 2), "ServicePort");
    let token = orch.token("read", &["--allow", "discovery"]);
    let discovery = json!({"server": orch.api, "token": token, "tags": ["metrics"]});
    let scrape = json!({"job_name": "found", "consul_sd_configs": [discovery]});
    orch.sandbox.write("prometheus.yml", json!({"scrape_configs": [scrape]}).to_string());
    let args = [
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=tsdb",
        &format!("--web.listen-address={address}"),
    ];
    let _prometheus = spawn(&orch, PROGRAM, &args);
    let targets = wait_for("two targets", || {
        let reply = curl(&[&format!("http://{address}/api/v1/targets")]);
        let answer: Value = serde_json::from_str(&reply.body).unwrap_or_default();
        let targets = answer["data"]["activeTargets"].as_array().filter(|it| it.len() == 2);
        targets.cloned().ok_or(reply.body)
    });
    for labels in targets.iter().map(|it| &it["discoveredLabels"]) {
        let is_at = |port: &Value| labels["__address__"] == format!("127.0.0.1:{port}");
        assert!(ports.as_array().unwrap().iter().any(is_at), "{labels}");
        let names = ["service", "dc", "node", "metadata_rack", "service_metadata_team", "tags"];
        let found = names.map(|name| labels[format!("__meta_consul_{name}")].clone());
        assert_eq!(found, ["web", "dc1", "a", "r1", "search", ",metrics,"]);
    }
}

/// The requests are those of Fabio's source, and the token has no right to secrets.
#[test]
fn fabio_finds_its_routes_and_no_overrides() {
    let orch = Orch::up(&[]);
    orch.submit(&site("web", "[urlprefix-/web]", ""));
    orch.set_secret("fabio/config", "route del web");
    orch.wait_for_list("health/service/web?passing", 1);
    let token = orch.token("read", &["--allow", "discovery"]);
    let get = |path: &str| orch.call(&format!("GET /v1/{path}"), &token);
    assert_eq!(get("agent/self").json()["Config"]["Datacenter"], "dc1");
    let (checks, listed) =
        (get("health/state/any?consistent="), get("catalog/service/web?consistent="));
    let (check, listed) = (&checks.json()[1], &listed.json()[0]);
    assert_eq!(
        (&check["Status"], &check["ServiceTags"]),
        (&json!("passing"), &json!(["urlprefix-/web"]))
    );
    assert_eq!((&check["Node"], &check["ServiceID"]), (&listed["Node"], &listed["ServiceID"]));
    let url =
        format!("http://{}:{}/", listed["ServiceAddress"].as_str().unwrap(), listed["ServicePort"]);
    assert_eq!(curl(&[&url]).ok(), "web 0\n");
    let overrides = get("kv/fabio/config?consistent=&recurse=");
    assert_eq!(
        (overrides.status, overrides.header("x-consul-results-filtered-by-acls")),
        (404, Some("true"))
    );
    for header in ["x-consul-index", "x-consul-lastcontact", "x-consul-knownleader"] {
        assert!(checks.header(header).and(overrides.header(header)).is_some(), "{header}");
    }
}
