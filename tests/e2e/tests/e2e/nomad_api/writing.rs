//! A write does what its answer says, and nothing else.

use std::process::Command;

use orch_harness::{nats::cache_path, skip};
use serde_json::{Value, json};

use super::{Orch, job, service, text};
use crate::column;

#[test]
fn a_secret_that_is_written_back_as_a_variable_keeps_its_form() {
    let orch = Orch::up();
    let script = "cat local/seen; echo; exec sleep 900";
    let cases = [
        ("plain", "hunter2", json!({}), "hunter2"),
        ("rotated", "hunter2", json!({"value": "new"}), "new"),
        ("widened", "a", json!({"user": "b"}), r#"{"user":"b","value":"a"}"#),
        ("nested", "a", json!({"value": "{}"}), r#"{"value":"{}"}"#),
        ("spaced", r#"{ "b": 1, "a": [true] }"#, json!({}), r#"{ "b": 1, "a": [true] }"#),
        ("typed", r#"{"a":"x","b":1}"#, json!({"a": "y"}), r#"{"a":"y","b":1}"#),
        ("object", r#"{"value":"x"}"#, json!({"value": "y"}), r#"{"value":"y"}"#),
    ];
    let (mut template, mut wanted) = (String::new(), String::new());
    for (name, before, changes, after) in cases {
        orch.set_secret(name, before);
        let mut read = orch.get(&format!("var/{name}"));
        read["Items"].as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        orch.call(&format!("PUT var/{name}?cas={}", read["ModifyIndex"]), read.clone()).ok();
        assert_eq!(orch.get(&format!("var/{name}"))["Items"], read["Items"]);
        template += &format!("<{{{{ key \"{name}\" }}}}>");
        wanted += &format!("<{after}>");
    }
    orch.call("PUT var/copy", orch.get("var/plain")).ok();
    template += "<{{ key \"copy\" }}>";
    let mut web = job("web", "service", script);
    web["TaskGroups"][0]["Tasks"][0]["Templates"] =
        json!([{"DestPath": "local/seen", "EmbeddedTmpl": template}]);
    orch.register(&web);
    orch.wait_for_text(&["logs", "web"], &format!("{wanted}<hunter2>"));
}

#[test]
fn a_request_for_another_region_fails_unless_its_job_names_that_region() {
    let orch = Orch::up();
    let (web, mut abroad) = (service("web"), service("abroad"));
    orch.register(&web);
    abroad["Region"] = "eu".into();
    assert_eq!(orch.call("GET job/abroad?region=eu", Value::Null).status, 404);
    orch.call("PUT jobs?region=eu", json!({"Job": abroad})).ok();
    orch.get("job/abroad?region=eu");
    for (route, body) in [
        ("GET jobs?region=eu", Value::Null),
        ("GET job/web?region=eu", Value::Null),
        ("DELETE job/web?region=eu", Value::Null),
        ("DELETE job/web?region=eu", json!({"Job": abroad})),
        ("DELETE job/abroad?region=us", Value::Null),
        ("DELETE job/nothing?region=eu", Value::Null),
        ("PUT jobs?region=eu", json!({"Job": service("new")})),
        ("PUT jobs", json!({"Job": service("new"), "Region": "eu"})),
        ("PUT var/new?region=eu", json!({"Items": {"a": "b"}})),
    ] {
        let refused = orch.call(route, body);
        assert_eq!(refused.status, 500, "{route}");
        assert!(refused.body.starts_with("No path to region"), "{route}: {}", refused.body);
    }
    assert_eq!(column(&orch.get("jobs?region=global"), "Stop"), json!([false, false]));
    assert_eq!(orch.get("vars"), json!([]));
}

#[test]
fn the_nomad_command_follows_a_job_that_names_a_region_and_a_forced_run_that_waits() {
    let program = cache_path("nomad/bin/nomad");
    if !program.exists() {
        return skip("Nomad");
    }
    let orch = Orch::up();
    let nomad = |args: &str| {
        let mut command = Command::new(&program);
        command.args(args.split(' ')).current_dir(orch.sandbox.root()).env_clear();
        command.env("NOMAD_ADDR", format!("http://{}", orch.api)).env("NOMAD_TOKEN", &orch.admin);
        let done = command.output().unwrap();
        (done.status.success(), String::from_utf8([done.stdout, done.stderr].concat()).unwrap())
    };
    let mut web = service("web");
    web["Region"] = "eu".into();
    orch.sandbox.write("web.json", json!({"Job": web}).to_string());
    let (is_ok, printed) = nomad("job run -json web.json");
    assert!(is_ok && printed.contains("successful"), "{printed}");
    let (is_ok, printed) = nomad("job stop -region eu web");
    assert!(!is_ok && printed.contains("No path to region"), "{printed}");

    let gate = orch.sandbox.root().join("gate");
    let mut cron = job("cron", "batch", &format!("until [ -e {gate:?} ]; do sleep 0.1; done"));
    cron["Periodic"] =
        json!({"Enabled": true, "Spec": "0 3 1 7 *", "SpecType": "cron", "ProhibitOverlap": true});
    orch.register(&cron);
    orch.call("PUT job/cron/periodic/force", Value::Null).ok();
    let (is_ok, printed) = nomad("job periodic force cron");
    assert!(is_ok, "{printed}");
    assert_eq!(column(&orch.get("jobs?prefix=cron/"), "ParentID"), json!(["cron"]));
    let waiting = orch.call("PUT job/cron/periodic/force", Value::Null).json();
    let shown = orch.get(&format!("evaluation/{}", text(&waiting["EvalID"])));
    assert_eq!([&shown["JobID"], &shown["TriggeredBy"]], ["cron", "periodic-job"]);
    orch.sandbox.write("gate", "");
    orch.wait_for("jobs?prefix=cron/", "/2/Status", "dead");
}

#[test]
fn a_group_without_a_count_keeps_the_one_that_it_was_scaled_to() {
    let orch = Orch::up();
    let mut web = service("web");
    web["TaskGroups"][0]["Scaling"] = json!({"Max": 4});
    let registered = |job: &Value| {
        orch.register(job);
        let group = &orch.get("job/web")["TaskGroups"][0];
        json!([group["Count"], group["Scaling"]["Min"]])
    };
    assert_eq!(registered(&web), json!([1, 1]));
    orch.wait_for("job/web/deployment", "/Status", "successful");
    orch.ok(&["job", "scale", "web", "3"]);
    let plan = orch.call("PUT job/web/plan", json!({"Job": web, "Diff": true})).json();
    assert_eq!(plan["Diff"]["TaskGroups"][0]["Type"], "None");
    for priority in [40, 41] {
        web["Priority"] = priority.into();
        assert_eq!(registered(&web), json!([3, 1]));
    }
    web["TaskGroups"][0]["Scaling"]["Max"] = 2.into();
    assert_eq!(registered(&web), json!([2, 1]));
    web["TaskGroups"][0]["Count"] = 1.into();
    assert_eq!(registered(&web), json!([1, 1]));
}
