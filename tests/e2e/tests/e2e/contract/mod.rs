//! What programs outside orch build on: the schema, the snapshot, job files and commands.

mod controllers;
mod job_files;

use std::{fs, process::Command};

use orch_core::Fact;
use orch_harness::{
    Machine, Sandbox,
    contract::{misfits, read_model_disagreements},
    nats::cached,
    ops, printed_by,
};
use serde_json::{Value, json};

use crate::{column, idle_service, oversized_job, script_job};

fn committed(path: &str) -> String {
    fs::read_to_string(ops("..").join(path)).unwrap()
}

#[test]
fn the_generated_files_are_not_stale() {
    let sandbox = Sandbox::default();
    let orch = sandbox.cli("none");
    sandbox.write("events.json", orch.ok(&["schema", "events"]));
    let mut python = Command::new(cached("python/bin/python"));
    let schema = fs::File::open(sandbox.root().join("events.json")).unwrap();
    let page = python.arg(ops("event_page.py")).stdin(schema).output().unwrap();
    assert!(page.status.success(), "{}", String::from_utf8_lossy(&page.stderr));
    let page = String::from_utf8(page.stdout).unwrap();
    for (path, fresh) in [
        ("docs/reference/events.md", page.clone()),
        ("projections/api/openapi.json", orch.ok(&["schema", "openapi"])),
    ] {
        assert!(committed(path) == fresh, "{path} is stale; run ops/generate");
    }
    for kind in Fact::KINDS {
        let (_, section) = page.split_once(&format!("### `{kind}`\n\n")).expect(kind);
        assert!(!section.starts_with(['|', '#']), "give the struct of {kind} a doc comment");
    }
    // schemars numbers the second type of a name, and may number them otherwise in a request.
    let document = orch_server::openapi_document();
    let mut names = document["components"]["schemas"].as_object().unwrap().keys();
    let numbered = names.find(|name| name.ends_with('2'));
    assert_eq!(numbered, None, "two types share a name; give one a #[schemars(rename)]");
}

#[test]
fn the_schema_takes_released_events_and_refuses_wrong_ones() {
    let lines = committed("tests/fixtures/format-1/events.jsonl");
    let mut events =
        Vec::from_iter(lines.lines().map(|it| serde_json::from_str::<Value>(it).unwrap()));
    let update = events.iter().find(|it| it["kind"] == "job_state_updated").unwrap().clone();
    // That release printed these kinds without their phase or state.
    let amended = ["job_stop_requested", "job_stopped", "job_scheduled", "host_lost"];
    events.retain(|event| !amended.iter().any(|kind| event["kind"] == *kind));
    assert_eq!(misfits(&events), [""; 0]);
    for (field, value) in [
        ("state", json!("asleep")),
        ("index", json!("0")),
        ("job", Value::Null),
        ("kind", json!("job_napped")),
        ("mood", json!(1)),
    ] {
        let mut wrong = update.clone();
        wrong[field] = value;
        assert!(!misfits(&[wrong]).is_empty(), "{field}");
    }
}

#[test]
fn the_manuals_read_model_agrees_with_the_status_from_the_start_and_from_a_snapshot() {
    let model = committed("ops/read_model.py");
    assert!(committed("docs/guides/subscribing.md").contains(&model));
    assert!(model.lines().count() < 40);

    let orch = Machine::up();
    for name in ["stopped", "purged", "kept"] {
        orch.submit(&idle_service(name, "count: 2"));
    }
    orch.submit(&oversized_job("waiting"));
    orch.submit(&script_job("failed", "batch", "exit 3", "namespace: lab"));
    let host = orch.wait_for_phase("kept", "running")["instances"][0]["host"].take();
    let snapshot = orch.sandbox.root().join("snapshot.json");
    fs::write(&snapshot, orch.api("GET /v1/snapshot", &[]).ok()).unwrap();
    orch.stop_job("stopped");
    orch.ok(&["stop", "--purge", "purged"]);
    orch.ok(&["job", "scale", "kept", "3"]);
    orch.api(&format!("POST /v1/hosts/{}/cordon", host.as_str().unwrap()), &[]).ok();
    for start in [None, Some(snapshot.as_path())] {
        assert_eq!(read_model_disagreements(&orch, start), [""; 0]);
    }

    let token = format!("Authorization: Bearer {}", orch.token("read", &["--namespace", "lab"]));
    let own = orch.api("GET /v1/snapshot", &["-H", &token]).json();
    assert_eq!(column(&own["jobs"], "job"), json!(["failed"]));
    assert!(own["attempts"].as_array().unwrap().iter().all(|it| it["namespace"] == "lab"));
}

#[test]
fn any_versions_spec_can_be_had_also_after_a_purge() {
    let orch = Machine::up();
    for step in ["a", "b", "a"] {
        orch.submit(&format!("{}env: {{STEP: {step}}}", oversized_job("web")));
    }
    orch.ok(&["stop", "--purge", "web"]);
    let events = orch.events(&["--kind", "job_submitted"]);
    assert!(events[2].get("spec").is_none(), "{}", events[2]);
    let path = format!("GET /v1/jobs/web/definition?at={}", events[2]["seq"]);
    let definition = orch.api(&path, &[]).json();
    assert_eq!(definition["version"], 3);
    for field in ["spec", "spec_hash"] {
        assert_eq!(definition[field], events[0][field]);
    }
    let token = format!("Authorization: Bearer {}", orch.token("read", &[]));
    let hidden = orch.api(&path, &["-H", &token]).json();
    assert_ne!(hidden["spec"]["groups"]["web"]["tasks"]["web"]["env"]["STEP"], "a");
    assert_eq!(hidden["hides_values"], true);
}

#[test]
#[ignore = "ops/openapi-client runs it"]
fn openapi_python_client_makes_a_client_that_works() {
    let (orch, folder) = (Machine::up(), cached("openapi-client"));
    orch.sandbox.write("openapi.json", orch.ok(&["schema", "openapi"]));
    orch.sandbox.write("config.yml", "post_hooks: []");
    let python = || {
        let mut python = Command::new(folder.join("bin/python"));
        python.current_dir(orch.sandbox.root());
        python
    };
    let generate = "-m openapi_python_client generate --path openapi.json --config config.yml \
        --meta none --fail-on-warning";
    printed_by(python().args(generate.split_whitespace())).unwrap();
    printed_by(python().args(["-c", include_str!("client.py")])).unwrap();
}
