//! Who gets what from the port of `orch ui`.

use std::{
    fs,
    net::{SocketAddr, TcpListener},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use orch_harness::{Daemon, ListeningServer, Sandbox, raw_http, wait_until};

use super::link;
use crate::idle_service;

/// The address and the secret in a link.
fn parts(link: &str) -> (&str, &str) {
    link.strip_prefix("http://").unwrap().split_once("/#secret=").unwrap()
}

/// The status and the body. `headers` are whole lines.
fn ask(address: &str, route: &str, bearer: &str, headers: &str) -> (u16, String) {
    let request = format!("{route} HTTP/1.0\r\nAuthorization: Bearer {bearer}\r\n{headers}");
    let reply = raw_http(address.parse::<SocketAddr>().unwrap(), &request).unwrap();
    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
}

/// What a browser sends for other sites, in place of the page's own `Host`.
fn foreign_to(own: &str) -> [String; 5] {
    [
        own.replace("127.0.0.1", "rebound.example"),
        "Host: 127.0.0.1:1".into(),
        "Accept: */*".into(),
        format!("{own}\r\nOrigin: http://127.0.0.1:1"),
        format!("{own}\r\nOrigin: null"),
    ]
}

#[test]
fn a_change_takes_the_key_the_page_itself_and_a_token_that_may() {
    const STOP: &str = "POST /v1/jobs/web/stop";
    let server = ListeningServer::start();
    server.submit(&idle_service("web", ""));
    for (role, outcome) in [("read", 403), ("deploy", 200)] {
        let cli = server.remote(&server.token(role, &[]));
        let ui = cli.spawn(&["ui", "--json", "--allow-changes"]);
        let link = link(&ui, 0);
        let (address, secret) = parts(&link);
        let own = format!("Host: {address}");
        let key = ask(address, "POST /ui/session", secret, &own).1;
        let status = |route, bearer: &str, headers: &str| ask(address, route, bearer, headers).0;
        for headers in foreign_to(&own) {
            assert_eq!(status(STOP, &key, &headers), 403, "{headers}");
        }
        assert_eq!(status(STOP, "", &own), 401);
        assert_eq!(status("GET /v1/jobs/web/stop", &key, &own), 404);
        assert_eq!(status("POST /v1/jobs/web/stop?purge=true", &key, &own), 400);
        assert_eq!(status("POST /v1/hosts/a/cordon", &key, &own), 403);
        // As it would come to a socket that has been forwarded to a port.
        let forwarded = server.api(STOP, &["-H", "Origin: http://127.0.0.1:1"]);
        assert_eq!(forwarded.status, 401);
        assert_eq!(server.job("web")["phase"], "pending");
        assert_eq!(status(STOP, &key, &own), outcome);
    }
    server.wait_for_phase("web", "stopped");
}

#[test]
fn a_link_works_once_and_only_for_the_page_itself() {
    let mut server = ListeningServer::start();
    server.submit(&idle_service("web", ""));
    let ui = server.spawn(&["ui", "--json"]);
    let first = link(&ui, 0);
    let (address, secret) = parts(&first);
    let own = format!("Host: {address}");
    let status = |route, bearer, headers| ask(address, route, bearer, headers).0;
    assert!(address.starts_with("127.0.0.1:"), "{address}");
    assert_eq!(status("GET /", "", &own), 200);
    assert_eq!(status("GET /v1/status", "", &own), 401);
    assert_eq!(status("GET /v1/status", secret, &own), 401);
    assert_eq!(status("POST /ui/session", "guess", &own), 401);

    let foreign = foreign_to(&own);
    for headers in &foreign {
        assert_eq!(status("POST /ui/session", secret, headers), 403, "{headers}");
    }
    let (redeemed, key) = ask(address, "POST /ui/session", secret, &own);
    assert_eq!((redeemed, status("POST /ui/session", secret, &own)), (200, 401));
    let second = link(&ui, 1);
    assert_eq!(status("POST /ui/session", parts(&second).1, &own), 200);

    assert!(ask(address, "GET /v1/status", &key, &own).1.contains(r#""name":"web""#));
    for headers in &foreign {
        assert_eq!(status("GET /v1/status", &key, headers), 403, "{headers}");
    }
    let (code, body) = ask(address, "POST /v1/jobs/web/stop", &key, &own);
    assert!(code == 403 && body.contains("--allow-changes"), "{code} {body}");
    for route in ["POST /v1/jobs", "GET /v1/jobs/web/exec", "GET /v1/tokens"] {
        assert_eq!(status(route, &key, &own), 404, "{route}");
    }
    server.daemon.terminate();
    let (code, body) = ask(address, "GET /v1/status", &key, &own);
    assert!(code == 503 && body.contains("no server is running"), "{code} {body}");
}

#[test]
fn the_browser_gets_the_link_in_a_private_file() {
    let server = ListeningServer::start();
    let (sandbox, browser) = (&server.sandbox, server.sandbox.root().join("browser"));
    sandbox.write("browser", "#!/bin/sh\necho \"$@\" > opened\n");
    fs::set_permissions(&browser, fs::Permissions::from_mode(0o755)).unwrap();
    let mut ui = Daemon::new(&server, &["ui"]).prepared("ui", move |command| {
        command.env("BROWSER", &browser);
    });
    ui.spawn();
    let opened = sandbox.wait_for_lines("opened", 1).remove(0);
    let log = ui.log();
    let link = log.lines().find(|line| line.starts_with("http://")).unwrap();
    assert!(fs::read_to_string(&opened).unwrap().contains(link));
    assert_eq!(fs::metadata(&opened).unwrap().permissions().mode() & 0o777, 0o600);
    let (address, secret) = parts(link);
    assert_eq!(ask(address, "POST /ui/session", secret, &format!("Host: {address}")).0, 200);
    wait_until("the file to be removed", || !Path::new(&opened).exists());
    ui.terminate();
}

#[test]
fn what_stands_in_the_way_is_named_at_the_start() {
    Sandbox::default().cli("data").run(&["ui"]).exits(1).says("no server is running");
    let server = ListeningServer::start();
    server.remote(&server.token("agent", &[])).run(&["ui"]).exits(1).says("may not");
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    server.run(&["ui", "--port", &port]).exits(1).says("cannot listen on 127.0.0.1");
}
