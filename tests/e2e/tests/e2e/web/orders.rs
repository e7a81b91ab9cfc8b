//! Changes from the page.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    thread,
};

use orch_harness::{Browser, ListeningServer, Machine, Sandbox, wait_until};
use serde_json::json;

use super::{JOB_NAMES, NO_FAULTS, link, open_page};
use crate::idle_service;

const ORDERS: &str = ".heading button:enabled";

#[track_caller]
fn give(page: &mut Browser, order: &str, question: &str) {
    page.click(ORDERS, order);
    page.shows("dialog[open] h2", &[question]);
    page.click("#confirm", order);
    page.shows("dialog[open]", &[]);
}

#[test]
fn each_order_asks_first_and_none_is_given_in_the_past() {
    let machine = Machine::up_in(Sandbox::default(), &["--name", "a"]);
    let Some(mut page) = Browser::start(&machine.sandbox) else { return };
    let release = |name: &str, update: &str| {
        let update = format!("update: {{max_parallel: 0, min_healthy_time: 10ms, {update}}}");
        machine.submit(&idle_service("web", &format!("env: {{RELEASE: {name}}}\n{update}")));
    };
    release("old", "");
    let first = machine.wait_for_pids("web", 1);
    let _ui = open_page(&machine, &mut page, &["--allow-changes"]);
    page.click(JOB_NAMES, "web");
    page.shows(ORDERS, &["Scale", "Restart", "Stop"]);

    // Neither a question that is called off, nor one that the slider overtakes, gives an order.
    let before = machine.seq();
    page.click(ORDERS, "Stop");
    page.click("dialog[open] button", "Cancel");
    page.shows("dialog[open]", &[]);
    page.click(ORDERS, "Stop");
    page.evaluate(&format!("location.hash += '&at={before}'")).unwrap();
    page.shows("dialog[open]", &[]);
    page.shows(".heading button:disabled", &["Scale", "Restart", "Stop"]);
    page.evaluate("document.querySelector('#confirm').click()").unwrap();
    page.click("#history a", "Go live");
    page.shows(ORDERS, &["Scale", "Restart", "Stop"]);
    assert!(!page.take_requests().iter().any(|url| url.contains("/stop")));

    give(&mut page, "Restart", "Restart web?");
    wait_until("another process", || machine.wait_for_pids("web", 1) != first);
    release("new", "canary: 1");
    page.mentions(".callout", "waits to be promoted");
    give(&mut page, "Promote", "Promote version 2 of web?");
    page.shows(".facts .badge", &["succeeded"]);
    page.click(".tabs a", "versions");
    page.mentions(".diff li", "RELEASEreplaces instancesoldnew");
    give(&mut page, "Revert", "Revert web to its last healthy version?");
    page.mentions(".versions h3", "rollout succeededsame as version 1");

    // A question about what has changed since is not taken for one about the present.
    page.click(ORDERS, "Revert");
    machine.ok(&["job", "scale", "web", "2"]);
    page.mentions(".versions h3", "Version 4");
    page.click("#confirm", "Revert");
    page.mentions("dialog .refusal", "This has changed");
    page.click("dialog button", "Cancel");
    page.click(ORDERS, "Scale");
    page.enter("dialog input", "3");
    page.click("#confirm", "Scale");
    page.mentions(".facts", "3 of 3 running");
    assert_eq!(machine.job("web")["version"], 5);
    give(&mut page, "Stop", "Stop web?");
    give(&mut page, "Start", "Start web?");
    page.mentions(".facts", "3 of 3 running");

    page.click("#top nav a", "hosts1");
    page.click(".hosts a", "a");
    page.mentions(".work .meter", "iB of 128 MiB");
    give(&mut page, "Cordon", "Cordon a?");
    machine.wait_for_host("a", "cordoned");
    give(&mut page, "Drain", "Drain a?");
    page.mentions(".work .message", "its replacement has no place");
    give(&mut page, "Uncordon", "Uncordon a?");
    machine.wait_for_host("a", "ready");
    assert_eq!(page.faults(), NO_FAULTS);
}

/// Serves an empty page, once.
fn another_site() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    thread::spawn(move || {
        // A browser may open a connection and send nothing on it.
        for mut stream in listener.incoming().map_while(Result::ok) {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            if lines.take_while(|line| !line.is_empty()).count() > 0 {
                let page = "HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n<h1>Elsewhere</h1>";
                return stream.write_all(page.as_bytes()).unwrap();
            }
        }
    });
    url
}

#[test]
fn another_site_can_neither_frame_the_page_nor_give_its_orders() {
    let server = ListeningServer::start();
    let Some(mut page) = Browser::start(&server.sandbox) else { return };
    server.submit(&idle_service("web", ""));
    let ui = open_page(&server, &mut page, &["--allow-changes"]);
    page.shows(JOB_NAMES, &["web"]);
    let key = page.evaluate("localStorage['orch.credential']").unwrap();
    let own = link(&ui, 0).split_once('#').unwrap().0.to_owned();

    page.accept_certificates();
    page.open(&another_site());
    page.shows("h1", &["Elsewhere"]);
    // Even a site that knew the credential could not send it.
    let token = json!(server.token("admin", &[]));
    for (url, credential) in [(own, key), (format!("{}/", server.url()), token)] {
        let stop = |how: &str| {
            let headers = format!("{{Authorization: 'Bearer ' + {credential}}}");
            let request = format!("{{method: 'POST', mode: '{how}', headers: {headers}}}");
            format!("fetch('{url}v1/jobs/web/stop', {request}).then(() => 'sent', () => 'refused')")
        };
        assert_eq!(page.evaluate(&stop("cors")), Ok(json!("refused")));
        page.evaluate(&stop("no-cors")).unwrap();
        let frame = format!("Object.assign(document.createElement('iframe'), {{src: '{url}'}})");
        let refusals = |page: &Browser| {
            page.faults().iter().filter(|fault| fault.contains("frame-ancestors")).count()
        };
        let before = refusals(&page);
        page.evaluate(&format!("document.body.append({frame})")).unwrap();
        wait_until("the frame to be refused", || {
            page.evaluate("0").is_ok() && refusals(&page) > before
        });
    }
    assert_eq!(server.job("web")["phase"], "pending");
}
