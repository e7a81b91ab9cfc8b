//! Lists, blocking queries, the event stream, and jobs that came another way.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpStream,
    thread,
    time::Duration,
};

use serde_json::{Value, json};

use super::{Orch, job, service, text};
use crate::{column, idle_service, script_job};

#[test]
fn a_list_comes_in_pages_and_a_query_blocks_until_its_own_answer_changes() {
    let orch = Orch::up();
    for id in ["a/1", "a é", "a3", "b"] {
        let mut idle = service(id);
        idle["TaskGroups"][0]["Count"] = 0.into();
        orch.register(&idle);
    }
    let first = orch.call("GET jobs?prefix=a&per_page=2", Value::Null);
    assert_eq!(column(&first.json(), "ID"), json!(["a é", "a/1"]));
    let token = first.header("X-Nomad-NextToken").unwrap();
    let last = orch.call(&format!("GET jobs?prefix=a&per_page=2&next_token={token}"), Value::Null);
    assert_eq!(
        (column(&last.json(), "ID"), last.header("X-Nomad-NextToken")),
        (json!(["a3"]), None)
    );
    assert_eq!(orch.get("job/a/1/summary"), orch.get("job/a%2F1/summary"));
    assert!(orch.call("GET jobs?filter=Colour+==+red", Value::Null).body.contains("\"Colour\""));

    let index = last.header("X-Nomad-Index").unwrap();
    assert_eq!(index, (orch.seq() + 1).to_string());
    let quiet = orch.call(&format!("GET job/b?index={index}&wait=20ms"), Value::Null);
    assert_eq!((quiet.status, quiet.header("X-Nomad-Index")), (200, Some(index)));
    // An index that no event has reached holds the query whenever it arrives.
    thread::scope(|scope| {
        let blocked = scope.spawn(|| orch.get("job/b?index=1000000&wait=50s"));
        let mut changed = service("b");
        changed["TaskGroups"][0]["Count"] = 0.into();
        for priority in (1..=100).cycle().take_while(|_| !blocked.is_finished()) {
            changed["Priority"] = priority.into();
            orch.register(&changed);
        }
        assert_ne!(blocked.join().unwrap()["Version"], 0);
    });
}

/// The events of a stream, one by one.
fn follow(orch: &Orch, token: &str, query: &str) -> impl Iterator<Item = Value> + use<> {
    let mut stream = TcpStream::connect(orch.api).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    write!(stream, "GET /v1/event/stream?{query} HTTP/1.0\r\nX-Nomad-Token: {token}\r\n\r\n")
        .unwrap();
    let mut lines = BufReader::new(stream).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().contains(" 200 "));
    let batches = lines.skip_while(|line| !line.is_empty()).skip(1).take(100);
    batches.flat_map(|line| {
        let batch: Value = serde_json::from_str(&line).unwrap();
        batch["Events"].as_array().cloned().unwrap_or_default()
    })
}

#[test]
fn the_event_stream_tells_each_topic_and_goes_on_from_an_index() {
    let orch = Orch::up();
    let mut events = follow(&orch, &orch.admin, "namespace=*");
    let mut next = |topic: &str, field: &str, value: &str| {
        let is_it = |it: &Value| it["Topic"] == topic && it["Payload"][topic][field] == value;
        events.find(is_it).unwrap_or_else(|| panic!("no {topic} with the {field} {value}"))
    };
    orch.call("PUT jobs?namespace=lab", json!({"Job": service("web")})).ok();
    let registered = next("Job", "ID", "web");
    assert_eq!([&registered["Type"], &registered["Namespace"]], ["JobRegistered", "lab"]);
    assert_eq!(next("Allocation", "ClientStatus", "running")["FilterKeys"][0], "web");
    next("Deployment", "Status", "successful");
    orch.call("DELETE job/web?namespace=lab&purge=true", Value::Null).ok();
    assert_eq!(next("Job", "Status", "dead")["Type"], "JobDeregistered");
    orch.ok(&["host", "cordon", "a"]);
    assert_eq!(next("Node", "SchedulingEligibility", "ineligible")["Type"], "NodeEligibility");
    orch.register(&service("later"));

    // The job is gone, and its events are still in the log.
    let from = format!("index={}&topic=Job&topic=Node", registered["Index"]);
    assert_eq!(
        follow(&orch, &orch.admin, &format!("{from}&namespace=lab")).next(),
        Some(registered)
    );
    let held = orch.token("read", &["--namespace", "default"]);
    let seen = follow(&orch, &held, &format!("{from}&namespace=*")).take(2).collect();
    assert_eq!(column(&seen, "Type"), json!(["NodeEligibility", "JobRegistered"]));
    assert_eq!(seen[1]["Key"], "later");
    let unknown = orch.call("GET event/stream?topic=ACLToken", Value::Null);
    assert!(unknown.status == 400 && unknown.body.contains("ACLToken"), "{}", unknown.body);
}

#[test]
fn a_native_job_is_shown_and_loses_nothing_when_it_is_sent_back() {
    let orch = Orch::up();
    orch.submit(&idle_service("web", "count: 2\npre_stop: [\"true\"]\nresources: {cpu: 0.5}"));
    orch.wait_for("job/web/deployment", "/Status", "successful");
    let mut shown = orch.get("job/web");
    let (group, hash) = (&shown["TaskGroups"][0], orch.job("web")["spec_hash"].clone());
    assert_eq!([&group["Count"], &group["Tasks"][0]["Resources"]["CPU"]], [2, 1000]);
    assert_eq!(orch.call("GET job/web/submission?version=0", Value::Null).status, 404);

    orch.stop_job("web");
    orch.register(&shown);
    assert_eq!(orch.wait_for_phase("web", "running")["spec_hash"], hash);
    shown["Priority"] = 10.into();
    let refused = orch.call("PUT jobs", json!({"Job": shown}));
    assert!(refused.body.contains("the rest of the job would be lost"), "{}", refused.body);
}

#[test]
fn a_spec_that_is_changed_through_orchs_own_api_is_no_longer_shown_as_its_source() {
    let orch = Orch::up();
    let mut web = service("web");
    web["Meta"] = json!({"team": "shop"});
    orch.register(&web);
    let mut spec = orch.api("GET /v1/jobs/web/history", &[]).json()["versions"][0]["spec"].take();
    let submit =
        |spec: &Value| orch.api("POST /v1/jobs", &["-d", &json!({"spec": spec}).to_string()]);
    submit(&spec).ok();
    orch.submit(&json!({"Job": web}).to_string());
    let unchanged = orch.get("job/web");
    assert_eq!([&unchanged["Meta"], &unchanged["Version"]], [&web["Meta"], &json!(0)]);
    spec["groups"]["app"]["tasks"]["main"]["command"] = json!(["sleep", "901"]);
    submit(&spec).ok();
    assert_eq!(orch.get("job/web")["TaskGroups"][0]["Tasks"][0]["Config"]["args"], json!(["901"]));
    assert!(!orch.ok(&["job", "history", "web"]).contains("source"));
}

#[test]
fn an_evaluation_that_cannot_place_gives_the_reason_that_why_has() {
    let orch = Orch::up();
    let mut picky = job("picky", "batch", "true");
    picky["Constraints"] = json!([{"LTarget": "${meta.rack}", "RTarget": "r9", "Operand": "="}]);
    let evaluation = format!("evaluation/{}", text(&orch.register(&picky)["EvalID"]));
    let done = orch.wait_for(&evaluation, "/Status", "complete");
    let reason = text(&orch.json(&["why", "picky"])["waiting"][0]["reason"]);
    assert_eq!(done["FailedTGAllocs"]["app"]["ConstraintFiltered"], json!({reason: 1}));
    let blocked = format!("evaluation/{}", text(&done["BlockedEval"]));
    assert_eq!(orch.get(&blocked)["Status"], "blocked");

    let node = text(&orch.get("nodes")[0]["ID"]);
    orch.call("POST client/metadata", json!({"NodeID": node, "Meta": {"rack": "r9"}})).ok();
    orch.wait_for("job/picky/allocations", "/0/ClientStatus", "complete");
    assert_eq!(orch.get(&blocked)["Status"], "complete");
}

#[test]
fn a_first_deployment_stays_successful_when_its_instance_later_fails() {
    let orch = Orch::up();
    let script = "[ -e $S/go ] && exit 1; while [ -d $S ] && [ ! -e $S/go ]; do sleep 0.05; done";
    orch.submit(&script_job("web", "service", script, "update: {min_healthy_time: 50ms}"));
    orch.wait_for("job/web/deployment", "/Status", "successful");
    orch.sandbox.write("go", "");
    orch.wait_for_job("web", "a crash", |job| job["instances"][0]["tasks"][0]["exit_code"] == 1);
    assert_eq!(orch.get("job/web/deployment")["Status"], "successful");
}

#[test]
fn what_is_not_supported_is_refused_by_name_and_never_as_absent_or_fine() {
    let orch = Orch::up();
    orch.register(&service("web"));
    let before = orch.get("job/web");
    for route in ["GET volumes", "PUT job/web/stable", "PUT deployment/fail/x", "PUT system/gc"] {
        let refused = orch.call(route, Value::Null);
        let (_, path) = route.split_once(' ').unwrap();
        assert!(refused.status == 501 && refused.body.contains(path), "{route}: {refused:?}");
    }
    let node = text(&orch.get("nodes")[0]["ID"]);
    for (route, body, named) in [
        ("DELETE job/web?no_shutdown_delay=true", Value::Null, "no_shutdown_delay"),
        ("PUT var/a?lock-acquire=", json!({"Items": {"a": "b"}}), "locks"),
        (
            &format!("PUT node/{node}/drain"),
            json!({"DrainSpec": {"IgnoreSystemJobs": true}}),
            "system",
        ),
        ("PUT jobs", json!({"Job": {"ID": "x", "TaskGroups": [{"Count": "many"}]}}), "[0].Count"),
        ("PUT jobs", json!({"Job": []}), "not an object"),
        ("PUT job/other", json!({"Job": service("web")}), "does not match"),
        (
            "PUT jobs/parse",
            json!({"JobHCL": "job \"x\" { meta { a = file(\"f\") } }"}),
            "input.hcl:1",
        ),
    ] {
        let refused = orch.call(route, body);
        assert!(refused.status == 400 && refused.body.contains(named), "{route}: {refused:?}");
    }
    let mut java = service("java");
    java["TaskGroups"][0]["Tasks"][0]["Driver"] = "qemu".into();
    let error = text(&orch.call("PUT validate/job", json!({"Job": java})).json()["Error"]);
    assert!(error.contains("group \"app\": task \"main\": ") && error.contains("qemu"), "{error}");
    assert_eq!(orch.get("job/web")["JobModifyIndex"], before["JobModifyIndex"]);
}
