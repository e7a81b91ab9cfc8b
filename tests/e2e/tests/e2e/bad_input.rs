use orch_harness::{Machine, Output, files_under};
use serde_json::json;

use crate::{column, idle_service};

/// Asserts that `validate` and `run` both refuse the file by name, and that nothing is appended.
#[track_caller]
fn refusal_of(machine: &Machine, content: impl AsRef<[u8]>) -> Output {
    machine.sandbox.write("bad.yaml", content);
    let seq = machine.seq();
    machine.run(&["validate", "bad.yaml"]).exits(2).says("bad.yaml");
    let output = machine.run(&["run", "bad.yaml"]).exits(2).says("bad.yaml");
    assert_eq!(machine.seq(), seq);
    output
}

#[test]
fn a_misspelt_key_gets_its_file_line_cause_and_a_suggestion() {
    let file = "name: web\nkind: service\ncout: 3\ncommand: [sleep, '900']\n";
    refusal_of(&Machine::up(), file).says("bad.yaml:3").says("cout").says("count");
}

#[test]
fn what_is_no_job_file_is_refused() {
    let machine = Machine::up();
    for content in [&b""[..], b"name: [web", b"- a\n- b\n", b"\xff\xfe\x00\x01", b"name: web\n"] {
        refusal_of(&machine, content);
    }
}

#[test]
fn one_bad_file_keeps_the_good_ones_from_being_submitted() {
    let machine = Machine::up();
    machine.sandbox.write("good.yaml", idle_service("good", ""));
    machine.sandbox.write("bad.yaml", idle_service("bad", "cout: 3"));
    machine.run(&["run", "--detach", "good.yaml", "bad.yaml"]).exits(2);
    assert_eq!(machine.json(&["status"])["jobs"], json!([]));
}

#[test]
fn input_past_a_limit_is_refused_with_the_limit() {
    let machine = Machine::up();
    refusal_of(&machine, idle_service("web", &"# padding\n".repeat(2 << 20))).says("MiB");
    let nested = format!("env: {}{}", "[".repeat(100_000), "]".repeat(100_000));
    refusal_of(&machine, idle_service("web", &nested)).says("nest");
    refusal_of(&machine, idle_service("web", "count: 1000001")).says("1000000");
    refusal_of(&machine, idle_service(&"n".repeat(129), "")).says("128");
    machine.run(&["run", "--count", "1000001", "--", "true"]).exits(2).says("1000000");
    machine.run(&["run", "--name", &"n".repeat(129), "--", "true"]).exits(2).says("128");
    machine.ok(&["run", "--name", &"n".repeat(128), "--", "true"]);
}

#[test]
fn a_command_that_cannot_be_started_fails_its_task_with_the_reason() {
    let machine = Machine::up();
    machine.sandbox.write("plain-text", "not a program");
    let plain_text = machine.sandbox.root().join("plain-text").display().to_string();
    let cases =
        [("missing", "/no/such/program", 127, "not found"), ("text", &plain_text, 126, "denied")];
    for (name, program, code, reason) in cases {
        machine.run(&["run", "--name", name, "--", program]).exits(code).says(program).says(reason);
        let instance = &machine.wait_for_phase(name, "failed")["instances"][0];
        assert_eq!(instance["reason"], "start_failed");
        assert!(instance["message"].as_str().unwrap().contains(reason), "{instance}");
    }
}

#[test]
fn a_second_server_on_the_same_folder_is_refused_and_the_first_goes_on() {
    let machine = Machine::up();
    let seq = machine.seq();
    machine.run(&["up"]).exits(1).says(machine.data_dir().to_str().unwrap());
    assert_eq!(machine.seq(), seq);
    assert_eq!(machine.ok(&["run", "--", "echo", "still here"]), "still here\n");
}

#[test]
fn names_are_text_and_never_paths() {
    let machine = Machine::up();
    let absolute = format!("{}/marker", machine.sandbox.root().display());
    let names = ["../marker", "../../marker", &absolute, "marker b.*", "marker%2F?x#y", "..", "."];
    for name in names {
        let task = json!({"command": ["printenv", "ORCH_JOB", "ORCH_GROUP"]});
        let job = json!({"name": name, "kind": "batch", "groups": {name: {"tasks": {name: task}}}});
        machine.submit(&job.to_string());
        machine.ok(&["wait", name, "--for", "completed"]);
        assert_eq!(machine.job(name)["name"], name);
        assert_eq!(machine.ok(&["logs", name]), format!("{name}\n{name}\n"));
        let submissions = machine.events(&["--job", name, "--kind", "job_submitted"]);
        assert_eq!(column(&submissions.into(), "job"), json!([name]));
    }
    // Only the shippers' tree has names in its paths, and there each is one folder.
    let tree = machine.data_dir().join("agent/logs/default");
    let entries = std::fs::read_dir(&tree).unwrap();
    assert_eq!(entries.count(), names.len());
    for path in files_under(machine.sandbox.root()).into_iter().filter(|it| !it.starts_with(&tree))
    {
        assert!(!path.to_string_lossy().contains("marker"), "{}", path.display());
    }
    for name in names {
        machine.ok(&["stop", name, "--purge"]);
    }
    assert_eq!(machine.json(&["status"])["jobs"], json!([]));
    machine.ok(&["store", "verify"]);
}
