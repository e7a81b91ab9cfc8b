//! The everyday views: what they list, what they leave out, and whom they show what.

use orch_harness::{ListeningServer, Machine, Sandbox};
use serde_json::{Value, json};

use super::{column, idle_service, script_job};

fn texts(story: &Value) -> String {
    column(story, "text").to_string()
}

#[test]
fn why_keeps_restarts_and_orders_that_later_events_would_hide() {
    let orch = Machine::up();
    let twice = "n=$(cat $S/runs 2>/dev/null | wc -l); echo >> $S/runs
        [ $n -ge 2 ] && exec sleep 900
        while [ -d $S ] && [ ! -e $S/go$n ]; do sleep 0.05; done; exit $((41 + n))";
    let rules = "restart: {delay: 10ms}\nreschedule: {attempts: 0}";
    let update = "update: {order: start_first, min_healthy_time: 2s, auto_revert: false}";
    orch.submit(&script_job("web", "service", twice, &format!("{rules}\n{update}")));
    for run in 0..2 {
        orch.sandbox.write(&format!("go{run}"), "");
        orch.wait_for_job("web", "a restart", |job| {
            job["instances"][0]["tasks"][0]["restarts"] == run + 1 && job["counts"]["healthy"] == 1
        });
    }
    orch.sandbox.wait_for_lines("runs", 3);
    orch.submit(&script_job(
        "web",
        "service",
        "exit 7",
        &format!("restart: {{attempts: 0}}\n{update}"),
    ));
    orch.wait_for_job("web", "the old instance alone", |job| {
        job["rollout"]["state"] == "failed" && job["instances"][0]["version"] == 1
    });
    let story = texts(&orch.json(&["why", "web"])["placed"][0]["story"]);
    for part in
        ["code 41", "(restart 1 in", "code 42", "(restart 2 in", "its replacement failed on"]
    {
        assert!(story.contains(part), "{part} in {story}");
    }
    assert_eq!(story.matches("in place").count(), 2, "{story}");

    let ci = orch.remote("", &orch.token("admin", &["--name", "ci"]));
    ci.ok(&["job", "suspend", "web"]);
    orch.wait_for_phase("web", "suspended");
    for order in ["scale web 0", "resume web", "restart web"] {
        ci.ok(&Vec::from_iter(["job"].into_iter().chain(order.split(' '))));
    }
    orch.stop_job("web");
    let story = texts(&orch.json(&["why", "web"])["story"]);
    for part in [
        "web became suspending, by token:ci",
        "token:ci submitted version 3 of web, which scales web to 0",
        "web became pending, by token:ci",
        "was restarted, by token:ci",
        "asked for web to stop",
    ] {
        assert!(story.contains(part), "{part} in {story}");
    }
}

#[test]
fn status_filters_by_state_sums_up_runs_and_follows_the_namespace_of_the_environment() {
    let orch = Machine::up_in(Sandbox::default(), &["--cpu", "4"]);
    let within = |namespace: &str, args: &str| {
        let mut command = orch.command(&Vec::from_iter(args.split(' ')));
        let output = command.env("ORCH_NAMESPACE", namespace).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    orch.submit(&script_job("sweep", "batch", "exit $((ORCH_INDEX % 2))", "count: 5"));
    orch.wait_for_end("sweep");
    let failed = orch.json(&["status", "sweep", "--state", "failed"]);
    assert_eq!(
        [&column(&failed["instances"], "index"), &failed["matching"]],
        [&json!([1, 3]), &json!(2)]
    );
    let first = orch.ok(&["status", "sweep", "--state", "succeeded", "--limit", "1"]);
    assert!(
        first.contains("2 more; see them with: orch status --state succeeded --offset 1"),
        "{first}"
    );
    orch.run(&["status", "sweep", "--state", "broken"]).exits(2).says("failed");

    orch.submit("{name: nightly, kind: batch, command: ['true'], parameters: {optional: {a: b}}}");
    let run = orch.json(&["job", "dispatch", "nightly", "--detach"])["name"].take();
    let run = run.as_str().unwrap();
    let overview = orch.wait_for_text(&["status"], "a run last completed");
    assert!(!overview.contains(run) && overview.contains("Not listed: 1 run of"), "{overview}");
    assert!(
        orch.ok(&["status", "--runs"]).contains(run)
            && orch.ok(&["status", "--json"]).contains(run)
    );
    assert_eq!(orch.json(&["status"])["servers"][0]["version"], env!("CARGO_PKG_VERSION"));

    orch.sandbox.write("own.yaml", idle_service("own", "namespace: other"));
    orch.sandbox.write("web.yaml", idle_service("web", ""));
    within("lab", "run --detach own.yaml");
    within("lab", "run --detach web.yaml");
    assert_eq!(orch.json(&["status", "own", "-n", "other"])["name"], "own");
    for args in ["status", "status web", "why web", "tail events --no-follow", "diff 0"] {
        let said = within("lab", args);
        assert!(
            said.contains("web") && !said.contains("sweep") && !said.contains("error"),
            "{args}: {said}"
        );
    }
    for (namespace, args) in [("lab", "status -A"), ("lab", "status -n default"), ("", "status")] {
        assert!(within(namespace, args).contains("sweep"), "{args}");
    }
    assert!(within("a\nb", "status").contains("error: ORCH_NAMESPACE"));

    orch.run(&["namespace", "set", "lab", "--queue", "typo"]).exits(1).says("no queue named typo");
    orch.submit(&idle_service("wide", "count: 7\nresources: {cpu: 1}"));
    assert_eq!(orch.json(&["queue", "show", "default"])["deserved"]["cpu"], 4000);
}

#[test]
fn a_token_that_is_held_sees_only_its_own_work_series_and_events() {
    let server =
        ListeningServer::start_in(Sandbox::default(), &["up", "--cpu", "4", "--name", "a"]);
    server.submit(&idle_service("theirs", ""));
    server.submit(&idle_service("ours", "namespace: lab"));
    server.submit(&idle_service("neighbour", "namespace: lab"));
    for instance in ["theirs/0", "ours/0", "neighbour/0"] {
        server.wait_for_text(&["host", "show", "a"], instance);
    }
    let scraper = server.token("read", &["--namespace", "lab", "--allow", "metrics"]);
    let bearer = format!("Authorization: Bearer {scraper}");
    let page = server.api("GET /metrics", &["-H", &bearer]).ok().to_owned();
    assert!(
        page.contains(r#"orch_job_wanted_instances{namespace="lab",job_name="ours""#),
        "{page}"
    );
    assert!(!page.contains("theirs") && !page.contains("orch_hosts"), "{page}");
    assert_eq!(server.api("GET /metrics?namespace=default", &["-H", &bearer]).status, 403);

    let held = server.remote(&server.token("read", &["--namespace", "lab", "--job", "ours"]));
    assert_eq!(column(&held.json(&["host", "show", "a"])["work"], "job"), json!(["ours"]));
    for event in server.events(&["--kind", "job_submitted,token_created"]) {
        let why = held.run(&["why", "--event", &event["seq"].to_string()]);
        match event["job"] == "ours" {
            true => assert!(why.exits(0).stdout.contains("ours/ours/0 was placed on a")),
            false => drop(why.exits(1).says("is not about a job within reach")),
        }
    }
    server.run(&["why", "--event", "99999"]).exits(1).says("it has no seq 99999");
}
