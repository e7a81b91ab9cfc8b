//! The web page in Chromium, and `orch ui`.

mod guards;

use orch_harness::{Browser, Cli, ListeningServer, Machine, Process, Sandbox, wait_for};
use serde_json::{Value, json};

use super::{AWAIT_GO, idle_service, oversized_job, script_job};

const JOB_NAMES: &str = ".jobs td:first-child a";
const LANES: &str = ".timeline td:first-child";
const NO_FAULTS: [&str; 0] = [];

/// The link that `orch ui --json` prints after `used` others.
#[track_caller]
fn link(ui: &Process, used: usize) -> String {
    wait_for("a link", || {
        let line = ui.stdout().lines().nth(used).map(serde_json::from_str::<Value>);
        let url = line.and_then(|line| Some(line.ok()?["url"].as_str()?.to_owned()));
        url.ok_or_else(|| ui.stderr())
    })
}

fn open_page(cli: &Cli, browser: &mut Browser) -> Process {
    let ui = cli.spawn(&["ui", "--json"]);
    browser.open(&link(&ui, 0));
    ui
}

#[test]
fn the_page_follows_a_job_and_the_slider_takes_it_back() {
    let flags = ["--name", "a", "--cpu", "4", "--memory", "8GiB"];
    let machine = Machine::up_in(Sandbox::default(), &flags);
    let Some(mut page) = Browser::start(&machine.sandbox) else { return };
    let _ui = open_page(&machine, &mut page);
    page.mentions(".note", "There are no jobs");
    let before = machine.seq();

    let script = format!("echo first; {AWAIT_GO}; echo second; exec sleep 900");
    machine.submit(&script_job("web", "service", &script, "count: 2\nresources: {cpu: 0.5}"));
    page.shows(".jobs .meter", &["2 of 2"]);
    page.click(JOB_NAMES, "web");
    page.shows(LANES, &["job", "web/0", "web/1"]);
    page.shows(".lane .span[title^='On a: running']", &["a", "a"]);
    page.shows(".lane .bid[title^='a bid']", &["", ""]);
    page.mentions(".auction td", "bid for 2");
    page.mentions(".story", "submitted");
    page.click(".tabs a", "output");
    page.shows(".output", &["first\n"]);
    machine.sandbox.write("go", "");
    page.shows(".output", &["first\nsecond\n"]);

    let (running, offer) = (machine.seq(), machine.events(&["--kind", "job_offered"]).remove(0));
    machine.stop_job("web");
    page.click(".tabs a", "timeline");
    page.shows(".timeline .badge", &["stopped"; 3]);
    page.enter("#slider", &offer["seq"].to_string());
    page.shows(".auction .badge", &["awaited"]);
    page.shows(".timeline .badge", &["pending"; 3]);
    page.shows(".lane .bid", &[]);
    page.click("#history a", "›");
    page.shows(".auction .badge", &["bid for 2"]);

    page.enter("#slider", &running.to_string());
    page.shows(".timeline .badge", &["running"; 3]);
    page.click("#top nav a", "hosts1");
    page.mentions(".hosts .meter", "1 of 4");
    page.click("#top nav a", "queues");
    page.mentions(".queues .meter", "1 of ");
    page.click("#top nav a", "events");
    page.shows(".events tr:first-child td:first-child", &[&format!("#{running}")]);
    page.enter("#slider", &before.to_string());
    page.shows(".events tr:first-child td:first-child", &[&format!("#{before}")]);

    page.click("#history a", "Go live");
    page.enter("[data-choice=kind]", "job_submitted");
    machine.submit(&oversized_job("late"));
    page.shows(".events td:nth-child(4)", &["late", "web"]);
    page.evaluate("location.hash = 'at=999999'").unwrap();
    page.mentions("#problem", "999999");
    assert_eq!(page.faults(), NO_FAULTS);
}

#[test]
fn users_text_stays_text() {
    let markup = "<img src=x onerror=window.ran=1>";
    let label = format!("{markup}=<b>");
    let machine = Machine::up_in(Sandbox::default(), &["--name", markup, "--label", &label]);
    let Some(mut page) = Browser::start(&machine.sandbox) else { return };
    let _ui = open_page(&machine, &mut page);
    machine.ok(&["queue", "set", markup, "--weight", "2"]);
    let names = ["\"'></a><script>window.ran=1</script>", "..", "a/b?c=%2F&at=0#d", "constructor"];
    let more = format!("namespace: {0}\nqueue: {0}", json!(markup));
    for name in names {
        machine.submit(&script_job(name, "batch", &format!("echo '{markup}'"), &more));
    }
    for name in names {
        page.click(JOB_NAMES, name);
        page.shows(LANES, &["job", &format!("{name}/0")]);
        page.mentions(".why", markup);
        page.click(".tabs a", "output");
        page.shows(".output", &[&format!("{markup}\n")]);
        page.click(".tabs a", "events");
        page.mentions(".events td", &format!("{markup}:{name}/{name}/0"));
        page.click("h1 a", "Jobs");
    }
    page.click("#top nav a", "queues");
    page.shows(".queues td:first-child", &["default", markup]);
    page.click("#top nav a", "hosts1");
    page.click(".hosts a", markup);
    page.shows(".hosts .chip", &[&label]);
    assert_eq!(page.evaluate("window.ran"), Ok(Value::Null));
    assert_eq!(page.faults(), NO_FAULTS);
    let refused = page.evaluate("document.body.innerHTML = '<b>'").unwrap_err();
    assert!(refused.to_string().contains("TrustedHTML"), "{refused}");
}

#[test]
fn over_tls_the_page_asks_for_a_token_and_shows_what_that_may_see() {
    let server = ListeningServer::start();
    let Some(mut page) = Browser::start(&server.sandbox) else { return };
    server.submit(&idle_service("theirs", ""));
    server.submit(&idle_service("ours", "namespace: shop"));
    page.accept_certificates();
    page.open(&server.url());
    let sign_in = |page: &mut Browser, token: &str| {
        page.enter("#token", token);
        page.click("button", "Sign in");
    };
    sign_in(&mut page, "nonsense");
    page.mentions(".refusal", "token");
    sign_in(&mut page, &server.token("agent", &[]));
    page.mentions(".refusal", "may not");
    sign_in(&mut page, &server.token("read", &[]));
    page.shows(JOB_NAMES, &["theirs", "ours"]);
    page.click("button", "Sign out");

    let held = server.token("read", &["--namespace", "shop"]);
    sign_in(&mut page, &held);
    page.shows(JOB_NAMES, &["ours"]);
    page.click("#top nav a", "events");
    page.wait_for_texts(".events td:nth-child(4)", |about| {
        !about.is_empty() && about.iter().all(|job| job == "shop:ours")
    });
    page.evaluate("location.hash = 'view=job&namespace=default&job=theirs'").unwrap();
    page.mentions("#problem", "may not reach the namespace default");
    page.click("#problem a", "Back to the present");
    page.shows(JOB_NAMES, &["ours"]);
    server.ok(&["token", "revoke", &held]);
    page.mentions(".refusal", "revoked");
    page.shows(JOB_NAMES, &[]);
    assert_eq!(page.faults(), NO_FAULTS);
}

#[test]
fn ten_thousand_instances_are_shown_a_page_at_a_time() {
    let server = ListeningServer::start();
    let Some(mut page) = Browser::start(&server.sandbox) else { return };
    server.submit(&idle_service("many", "count: 10000"));
    let _ui = open_page(&server.remote(&server.token("read", &[])), &mut page);
    page.click(JOB_NAMES, "many");
    page.mentions(".why", "10,000 waiting");
    page.wait_for_texts(LANES, |lanes| lanes.len() == 51 && lanes[50] == "many/49");
    page.click(".pager a", "»");
    page.wait_for_texts(LANES, |lanes| lanes.len() == 51 && lanes[50] == "many/9999");
    let elements = page.evaluate("document.querySelectorAll('*').length").unwrap();
    assert!(elements.as_u64().unwrap() < 2000, "{elements}");
    assert_eq!(page.faults(), NO_FAULTS);
}
