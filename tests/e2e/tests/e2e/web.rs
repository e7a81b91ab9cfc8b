//! The web page in Chromium, and `orch ui`.

mod guards;
pub(crate) mod incident;
mod orders;
mod query;

use orch_harness::{
    Browser, Cli, ListeningServer, Machine, Process, Sandbox, wait_for, wait_until,
};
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

fn open_page(cli: &Cli, browser: &mut Browser, flags: &[&str]) -> Process {
    let ui = cli.spawn(&[&["ui", "--json"], flags].concat());
    browser.open(&link(&ui, 0));
    ui
}

#[test]
fn the_page_follows_a_job_and_the_slider_takes_it_back() {
    let flags = ["--name", "a", "--cpu", "4", "--memory", "8GiB"];
    let machine = Machine::up_in(Sandbox::default(), &flags);
    let Some(mut page) = Browser::start(&machine.sandbox) else { return };
    let _ui = open_page(&machine, &mut page, &[]);
    page.mentions(".note", "There are no jobs");
    let before = machine.seq();

    let script = format!("echo first; {AWAIT_GO}; echo second; exec sleep 900");
    let more = "count: 2\nresources: {cpu: 0.5}\nservices: [{name: site, tags: [public]}]";
    machine.submit(&script_job("web", "service", &script, more));
    page.shows(".jobs .meter", &["2 of 2"]);
    page.click(JOB_NAMES, "web");
    page.shows(LANES, &["job", "web/0", "web/1"]);
    page.shows(".lane .span[title^='On a: running']", &["a", "a"]);
    page.shows(".lane .bid[title^='a bid']", &["", ""]);
    page.mentions(".auction td", "bid for 2");
    page.mentions(".story", "submitted");
    page.shows(".rights", &["read-only"]);
    page.shows("[data-order]", &[]);
    page.click(".tabs a", "definition");
    page.mentions(".definition", "resources: {cpu: 0.5}");
    page.click(".tabs a", "instances");
    page.mentions(".instances .meter", "iB of 128 MiB");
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
    page.click(".hosts a", "a");
    page.shows(".work td:nth-child(2)", &["web/0", "web/1"]);
    page.mentions(".work td", "0.5 reserved");
    page.click("#top nav a", "services");
    page.shows(".services .meter", &["2 of 2 healthy"]);
    page.shows(".endpoints .chip", &["public"; 2]);
    page.click("#top nav a", "queues");
    page.mentions(".queues .meter", "1 of ");
    page.click("#top nav a", "events");
    page.shows(".events tr:first-child td:first-child", &[&format!("#{running}")]);
    page.enter("#slider", &before.to_string());
    page.shows(".events tr:first-child td:first-child", &[&format!("#{before}")]);

    // In the past the page never looks again by itself, so only the stream can tell it of this.
    machine.submit(&oversized_job("late"));
    machine.wait_for_job("late", "to be blocked", |job| job["blocked"] == true);
    page.shows("#position", &[&format!("event {before} of {}", machine.seq())]);
    page.click("#history a", "Go live");
    page.enter("[data-choice=kind]", "job_submitted");
    page.shows(".events td:nth-child(4)", &["late", "web"]);
    page.evaluate("location.hash = 'at=999999'").unwrap();
    page.mentions("#problem", "999999");
    assert_eq!(page.faults(), NO_FAULTS);
}

#[test]
fn the_output_of_each_attempt_of_a_retired_job_is_reached() {
    let machine = Machine::up();
    let Some(mut page) = Browser::start(&machine.sandbox) else { return };
    let script = "[ -e $S/tried ] && exec seq 1500; touch $S/tried; echo last words >&2; exit 3";
    let more = "ttl: 1ms\nreschedule: {attempts: 1, delay: 10ms}";
    machine.submit(&script_job("gone", "batch", script, more));
    wait_until("the job to retire", || !machine.events(&["--kind", "job_retired"]).is_empty());
    let _ui = open_page(&machine, &mut page, &[]);
    page.enter("[data-choice=search]", "gone");
    page.shows(".jobs .chip", &["retired"]);
    page.click(JOB_NAMES, "gone");
    page.shows(".lane .failure", &["exit 3"]);
    page.click(".failures a", "output");
    page.shows(".output", &["last words\n"]);
    page.evaluate("document.querySelector('.reader nav a').click()").unwrap();
    page.wait_for_texts(".output", |texts| texts.iter().any(|it| it.starts_with("501\n")));
    page.click(".reader a", "Oldest");
    page.wait_for_texts(".output", |texts| texts.iter().any(|it| it.starts_with("1\n2\n")));
    assert_eq!(page.faults(), NO_FAULTS);
}

#[test]
fn users_text_stays_text() {
    let markup = "<img src=x onerror=window.ran=1>";
    let label = format!("{markup}=<b>");
    let machine = Machine::up_in(Sandbox::default(), &["--name", markup, "--label", &label]);
    let Some(mut page) = Browser::start(&machine.sandbox) else { return };
    let _ui = open_page(&machine, &mut page, &["--allow-changes"]);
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
        page.click(".tabs a", "definition");
        page.mentions(".definition", markup);
        page.click(".heading button", "Start");
        page.shows("dialog h2", &[&format!("Start {markup}:{name}?")]);
        page.click(".tabs a", "events");
        page.mentions(".events td", &format!("{markup}:{name}/{name}/0"));
        page.evaluate("document.querySelector('.events .seq').click()").unwrap();
        page.mentions("#event .causes", name);
        page.click("h1 a", "Jobs");
    }
    page.click("#top nav a", "queues");
    page.shows(".queues td:first-child", &["default", markup]);
    page.click("#top nav a", "hosts1");
    page.click(".hosts a", markup);
    page.shows(".facts .chip", &[&label]);
    page.click(".heading button", "Cordon");
    page.click("#confirm", "Cordon");
    machine.wait_for_host(markup, "cordoned");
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
    server.submit(&idle_service("ours", "namespace: shop\nenv: {KEY: hunter2}"));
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
    page.click(JOB_NAMES, "ours");
    page.mentions(".why", "waiting");
    page.shows("[data-order]", &[]);
    page.click(".tabs a", "definition");
    page.wait_for_texts(".definition", |texts| {
        texts.iter().any(|file| file.contains("env: {KEY: ") && !file.contains("hunter2"))
    });
    page.mentions(".tools", "values are hidden");
    page.click("h1 a", "Jobs");
    page.click("button", "Sign out");
    sign_in(&mut page, &server.token("deploy", &["--job", "the*"]));
    page.shows(JOB_NAMES, &["theirs"]);
    page.mentions(".tile p", "0 of 1 running");
    page.click(JOB_NAMES, "theirs");
    page.click(".heading button", "Scale");
    page.enter("dialog input", "2");
    page.click("#confirm", "Scale");
    page.mentions("dialog .refusal", "privileges that this token does not have");
    page.click("dialog button", "Cancel");
    page.click(".heading button", "Stop");
    page.click("#confirm", "Stop");
    page.mentions(".story", "token:deploy");
    page.shows(".heading .badge", &["stopped"]);
    page.click("h1 a", "Jobs");
    page.click("button", "Sign out");

    let held = server.token("read", &["--namespace", "shop"]);
    sign_in(&mut page, &held);
    page.shows(JOB_NAMES, &["ours"]);
    page.shows("[data-choice=namespace] option", &["All namespaces", "shop"]);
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
fn many_jobs_and_instances_are_shown_a_page_at_a_time_and_a_quiet_page_asks_nothing() {
    let server = ListeningServer::start();
    let Some(mut page) = Browser::start(&server.sandbox) else { return };
    server.submit(&idle_service("many", "count: 10000"));
    let others: Vec<_> = (100..160).map(|n| idle_service(&format!("other-{n}"), "")).collect();
    server.submit(&others.join("---\n"));
    server.wait_for_job("other-159", "to be blocked", |job| job["blocked"] == true);
    let _ui = open_page(&server.remote(&server.token("read", &[])), &mut page, &[]);
    page.wait_for_texts(JOB_NAMES, |names| names.len() == 50 && names[0] == "many");
    page.mentions(".pager", "1–50 of 61");
    let mut asked = Vec::new();
    wait_until("the page to follow the log, and mark its slider", || {
        let marks = page.evaluate("document.querySelectorAll('.landmarks a').length");
        asked.extend(page.take_requests());
        marks.is_ok_and(|it| it != 0) && asked.iter().any(|url| url.contains("follow=true"))
    });
    for url in asked.iter().filter(|url| url.contains("/v1/") && !url.ends_with("/v1/overview?")) {
        assert!(url.contains("limit=") || url.contains("&to="), "{url} has no bound");
    }
    // Ages move on twice without a request. The page looks again after half a minute in any case.
    wait_until("the page to be quiet", || {
        page.take_requests();
        for _ in 0..2 {
            let age = "document.querySelector('#time').value";
            let before = page.evaluate(age);
            wait_until("the page's clock to move", || page.evaluate(age) != before);
        }
        page.take_requests().is_empty()
    });
    page.click(".pager a", "›");
    page.wait_for_texts(JOB_NAMES, |names| names.len() == 11 && names[10] == "other-159");
    page.enter("[data-choice=search]", "MAN");
    page.shows(JOB_NAMES, &["many"]);
    page.click(JOB_NAMES, "many");
    page.mentions(".why", "10,000 waiting");
    page.wait_for_texts(LANES, |lanes| lanes.len() == 51 && lanes[50] == "many/49");
    page.click(".pager a", "»");
    page.wait_for_texts(LANES, |lanes| lanes.len() == 51 && lanes[50] == "many/9999");
    let elements = page.evaluate("document.querySelectorAll('*').length").unwrap();
    assert!(elements.as_u64().unwrap() < 2000, "{elements}");
    assert_eq!(page.faults(), NO_FAULTS);
}
