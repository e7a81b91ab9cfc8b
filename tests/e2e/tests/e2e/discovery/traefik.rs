//! A real Traefik, whose Nomad provider takes orch for Nomad.

use std::{
    net::SocketAddr,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    thread,
    time::Duration,
};

use orch_harness::{
    Daemon, ListeningServer, Sandbox, has_docker, nats::cache_path, raw_http, skip, unused_address,
    wait_for, wait_until,
};

use super::wait_for_listed;
use crate::script_job;

const PROGRAM: &str = "traefik/bin/traefik";

struct Traefik {
    _daemon: Daemon,
    address: SocketAddr,
}

impl Traefik {
    /// `settings` are those of the provider.
    fn start(server: &ListeningServer, token: &str, settings: &[&str]) -> Traefik {
        server.sandbox.write("ca.pem", server.ok(&["token", "ca"]));
        let address = unused_address();
        let endpoint = [
            format!("endpoint.address={}", server.url()),
            format!("endpoint.token={token}"),
            format!("endpoint.tls.ca={}/ca.pem", server.sandbox.root().display()),
        ];
        let settings = endpoint.iter().map(String::as_str).chain(settings.iter().copied());
        let mut args: Vec<String> = settings.map(|it| format!("--providers.nomad.{it}")).collect();
        args.extend([
            format!("--entryPoints.web.address={address}"),
            "--global.checkNewVersion=false".into(),
            "--global.sendAnonymousUsage=false".into(),
            "--providers.providersThrottleDuration=10ms".into(),
        ]);
        let cli = server.sandbox.cli("traefik").of_program(cache_path(PROGRAM));
        // As variables, which keep the token off the command line.
        let variable = |flag: &String| {
            let (name, value) = flag.trim_start_matches('-').split_once('=').unwrap();
            (format!("TRAEFIK_{}", name.replace('.', "_").to_uppercase()), value.to_owned())
        };
        let set =
            move |command: &mut std::process::Command| _ = command.envs(args.iter().map(variable));
        let mut daemon = Daemon::new(&cli, &[]).prepared("traefik", set);
        daemon.spawn();
        Traefik { _daemon: daemon, address }
    }

    /// The page, or else all of the response.
    fn get(address: SocketAddr, host: &str) -> Result<String, String> {
        let response = raw_http(address, &format!("GET / HTTP/1.0\r\nHost: {host}"));
        let response = response.map_err(|error| error.to_string())?;
        match response.split_once("\r\n\r\n") {
            Some((head, page)) if head.starts_with("HTTP/1.0 200") => Ok(page.trim().into()),
            _ => Err(response),
        }
    }

    #[track_caller]
    fn wait_for_page(&self, host: &str, page: &str) {
        wait_for(&format!("{page:?} from {host}"), || {
            let got = Traefik::get(self.address, host)?;
            if got == page { Ok(()) } else { Err(got) }
        });
    }

    fn has_no_route(&self, host: &str) -> bool {
        Traefik::get(self.address, host).is_err_and(|it| it.starts_with("HTTP/1.0 404"))
    }
}

#[test]
fn a_polling_traefik_routes_to_the_enabled_services_of_its_namespace() {
    if !cache_path(PROGRAM).exists() {
        return skip("Traefik");
    }
    let up = ["up", "--cpu", "4", "--address", "127.0.0.1"];
    let server = ListeningServer::start_in(Sandbox::default(), &up);
    let script =
        "echo $ORCH_JOB > index.html; exec python3 -m http.server -b 127.0.0.1 ${port.http}";
    let enabled = "traefik.enable=true";
    for (name, namespace, tag) in
        [("hidden", "shop", "x"), ("other", "default", enabled), ("shown", "shop", enabled)]
    {
        let more = format!("namespace: {namespace}\nports: {{http: dynamic}}\nshutdown_delay: 0");
        let more = format!("{more}\nservices: [{{tags: ['{tag}']}}]");
        server.submit(&script_job(name, "service", script, &more));
        wait_for_listed(&server, &[name, "-n", namespace], 1);
    }
    let token = server.token("read", &["--namespace", "shop"]);
    let settings =
        ["namespaces=shop", "exposedByDefault=false", "stale=true", "refreshInterval=100ms"];
    let traefik = Traefik::start(&server, &token, &settings);
    traefik.wait_for_page("shown", "shown");
    assert!(traefik.has_no_route("hidden") && traefik.has_no_route("other"));
    server.ok(&["stop", "shown", "-n", "shop"]);
    wait_until("the route to go", || traefik.has_no_route("shown"));
}

/// It reads its configuration once, as most servers do, so a rotation has to restart it.
const SHOP: &str = r#"
name: shop
count: 2
image: "@IMAGE@"
command: |
  trap exit TERM; mkdir -p /www; echo "$(cat /local/shop.conf) $GREETING" > /www/index.html
  httpd -f -p 8080 -h /www & wait
env: {RELEASE: "@RELEASE@", GREETING: "${secret.greeting}"}
ports: {http: {to: 8080}}
templates:
  - {destination: shop.conf, text: '{{ env "RELEASE" }}'}
services: [{tags: ["traefik.http.routers.shop.rule=Host(`shop.test`)"]}]
checks: [{http: /, interval: 100ms, timeout: 1m}]
update: {min_healthy_time: 1s}
shutdown_delay: 6s
"#;

#[test]
#[ignore = "ops/test-clients runs it"]
fn a_container_answers_through_a_rollout_a_rotation_and_the_death_of_its_agent() {
    if !has_docker() || !cache_path(PROGRAM).exists() {
        return skip("Docker and Traefik");
    }
    let server = ListeningServer::start_in(Sandbox::default(), &["server", "--host-timeout", "5m"]);
    let host = server.sandbox.cli("host").remote(&server.url(), &server.token("agent", &[]));
    let mut agent = Daemon::new(&host, &["agent", "--address", "127.0.0.1", "--cpu", "16"]);
    agent.spawn();
    let release = |name: &str| {
        let file = SHOP.replace("@IMAGE@", server.sandbox.image()).replace("@RELEASE@", name);
        server.sandbox.write("shop.yaml", file);
        server.ok(&["run", "shop.yaml"]);
    };
    let traefik =
        Traefik::start(&server, &server.token("read", &["--allow", "discovery"]), &["watch=true"]);
    server.set_secret("greeting", "hello");
    release("one");
    traefik.wait_for_page("shop.test", "one hello");

    let (address, answered) = (traefik.address, AtomicUsize::new(0));
    let (is_on, until_dropped) = std::sync::mpsc::channel::<()>();
    let mut pages = thread::scope(|scope| {
        let answered = &answered;
        let traffic = scope.spawn(move || {
            let mut pages = Vec::new();
            let timed_out = Err(std::sync::mpsc::RecvTimeoutError::Timeout);
            while until_dropped.recv_timeout(Duration::from_millis(10)) == timed_out {
                pages.push(Traefik::get(address, "shop.test"));
                answered.fetch_add(1, SeqCst);
            }
            pages
        });
        let more_traffic = || {
            let before = answered.load(SeqCst);
            wait_until("more requests", || answered.load(SeqCst) > before + 20);
        };
        release("two");
        traefik.wait_for_page("shop.test", "two hello");
        let outdated = server.wait_for_pids("shop", 2);
        server.set_secret("greeting", "welcome");
        traefik.wait_for_page("shop.test", "two welcome");
        wait_until("both to restart", || {
            server.wait_for_pids("shop", 2).iter().all(|pid| !outdated.contains(pid))
        });
        wait_for_listed(&server, &["shop"], 2);

        let pids = server.wait_for_pids("shop", 2);
        agent.kill();
        more_traffic();
        agent.spawn();
        wait_until("the agent to measure what it has adopted", || {
            let status = server.json(&["status", "shop"]);
            status["instances"][0]["tasks"][0]["usage"]["memory_bytes"].is_u64()
        });
        more_traffic();
        assert_eq!(server.wait_for_pids("shop", 2), pids);
        drop(is_on);
        traffic.join().unwrap()
    });
    pages.sort();
    pages.dedup();
    let expected = ["one hello", "two hello", "two welcome"];
    assert_eq!(pages, expected.map(|page| Ok(page.to_owned())));
    let script = "test -t 1 && cat /www/index.html; exit 4";
    let inside = server.run(&["exec", "shop", "-t", "--", "sh", "-c", script]).exits(4);
    assert!(inside.stdout.contains("two welcome\r\n"), "{inside}");
}

const LONE: &str = r#"
name: lone
command: echo $PAGE > index.html; exec python3 -m http.server -b 127.0.0.1 ${port.http}
env: {PAGE: "@PAGE@"}
ports: {http: dynamic}
services: [{tags: ["traefik.http.routers.lone.rule=Host(`lone.test`)"]}]
checks: [{http: /, interval: 100ms, timeout: 1m}]
update: {min_healthy_time: 1s}
shutdown_delay: 6s
"#;

#[test]
#[ignore = "ops/test-clients runs it"]
fn one_instance_answers_through_an_update_a_restart_two_slips_and_a_drain() {
    if !cache_path(PROGRAM).exists() {
        return skip("Traefik");
    }
    let server = ListeningServer::start_in(Sandbox::default(), &["server", "--host-timeout", "5m"]);
    let _agents = ["one", "two"].map(|name| {
        let host = server.sandbox.cli(name).remote(&server.url(), &server.token("agent", &[]));
        let mut agent =
            Daemon::new(&host, &["agent", "--name", name, "--address", "127.0.0.1", "--cpu", "4"]);
        agent.spawn();
        agent
    });
    let release = |page: &str, more: &str, flags: &[&str]| {
        server.sandbox.write("lone.yaml", LONE.replace("@PAGE@", page) + more);
        server.ok(&[&["run", "lone.yaml"], flags].concat());
    };
    let status = || server.json(&["status", "lone", "--no-usage"]);
    let replaced = |change: &dyn Fn()| {
        let before = server.wait_for_pids("lone", 1);
        change();
        wait_until("another process", || server.wait_for_pids("lone", 1) != before);
    };
    let traefik =
        Traefik::start(&server, &server.token("read", &["--allow", "discovery"]), &["watch=true"]);
    release("first", "", &[]);
    traefik.wait_for_page("lone.test", "first");

    let (address, (is_on, until_dropped)) = (traefik.address, std::sync::mpsc::channel::<()>());
    let traffic = thread::spawn(move || {
        let (mut pages, timed_out) = (Vec::new(), Err(std::sync::mpsc::RecvTimeoutError::Timeout));
        while until_dropped.recv_timeout(Duration::from_millis(10)) == timed_out {
            pages.push(Traefik::get(address, "lone.test"));
        }
        pages
    });
    replaced(&|| release("second", "", &[]));
    replaced(&|| drop(server.ok(&["job", "restart", "lone"])));
    for (page, more, cause) in
        [("third", "labels: {teir: web}", "teir"), ("${secret.typo}", "", "typo")]
    {
        release(page, more, &["--detach"]);
        wait_for("the cause of the wait", || {
            let shown = server.ok(&["status", "lone"]);
            if shown.contains(cause) { Ok(()) } else { Err(shown) }
        });
    }
    release("second", "", &[]);
    wait_until("one attempt", || status()["instances"].as_array().is_some_and(|it| it.len() == 1));
    let host = status()["instances"][0]["host"].as_str().unwrap().to_owned();
    replaced(&|| drop(server.ok(&["host", "drain", &host])));
    drop(is_on);
    let mut pages = traffic.join().unwrap();
    pages.sort();
    pages.dedup();
    assert_eq!(pages, ["first", "second"].map(|page| Ok(page.to_owned())));
}
