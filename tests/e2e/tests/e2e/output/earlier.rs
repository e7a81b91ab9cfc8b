//! The output of attempts that have been replaced, and a failure's last words.

use orch_harness::{ListeningServer, Machine, Sandbox};
use serde_json::json;

use crate::{column, script_job};

#[test]
fn what_a_reverted_version_printed_is_shown_to_those_who_may_read_output() {
    let server = ListeningServer::start_in(Sandbox::default(), &["up", "--cpu", "4"]);
    let release = |script| {
        let more = "restart: {attempts: 0}\nupdate: {min_healthy_time: 500ms}";
        server.sandbox.write("api.yaml", script_job("api", "service", script, more));
        server.run(&["run", "api.yaml"])
    };
    release("echo serving; exec sleep 900").exits(0);
    server.run(&["logs", "api", "--previous"]).exits(1).says("no earlier attempt");
    let bad = r"seq 101 130 >&2; printf 'no %s\033[2J\n' DB_HOST >&2; exit 3";
    let said = release(bad).exits(1).says("  | 130\n  | no DB_HOST\\u{1b}[2J\n").stderr;
    assert!(!said.contains("| 121"), "{said}");
    server.wait_for_text(&["logs", "api"], "serving");

    let previous = server.run(&["logs", "api", "--previous", "--tail", "2"]).exits(0);
    previous.says("of version 2").says("\n130\nno DB_HOST");
    let listed = server.api("GET /v1/jobs/api/attempts", &[]).json()["attempts"].take();
    let ids = column(&listed, "attempt");
    let [newest, first] =
        [0, ids.as_array().unwrap().len() - 1].map(|at| ids[at].as_str().unwrap());
    assert_eq!(server.ok(&["logs", "api", "--attempt", first]), "serving\n");
    let all = format!("api/api/0 {first} | serving\napi/api/0 {newest} | serving\n");
    assert_eq!(server.ok(&["logs", "api", "--all"]), all);

    assert!(server.ok(&["why", "api"]).contains("| no DB_HOST"));
    assert!(!server.events(&[]).iter().any(|event| event.to_string().contains("no DB_HOST")));
    let blind = server.remote(&server.token("deploy", &["--allow", "order"]));
    assert!(!blind.ok(&["why", "api"]).contains("no DB_HOST"));
    let refused = blind.run(&["logs", "api", "--previous"]).exits(1);
    assert!(!refused.stderr.contains("no DB_HOST"));
    let stranger = server.remote(&server.token("read", &["--namespace", "shop"]));
    stranger.run(&["logs", "api", "-n", "default", "--all"]).exits(1).says("may not");
}

#[test]
fn every_run_of_a_name_is_listed_after_a_crash_and_none_after_a_purge() {
    let mut machine = Machine::up();
    for word in ["one", "two", "three"] {
        machine.ok(&["run", "--name", "say", "--", "echo", word]);
    }
    machine.daemon.kill();
    machine.start();
    let lines = |machine: &Machine| {
        let all = machine.ok(&["logs", "say", "--all"]);
        all.lines().map(|line| line.rsplit(' ').next().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(machine.ok(&["run", "--name", "say", "--", "echo", "four"]), "four\n");
    assert_eq!(lines(&machine), ["one", "two", "three", "four"]);
    assert_eq!(machine.ok(&["logs", "say", "--previous"]), "three\n");

    let page = |more: &str| machine.api(&format!("GET /v1/jobs/say/attempts?limit=3{more}"), &[]);
    let first = page("").json();
    let second = page(&format!("&before={}", first["next"])).json();
    assert_eq!(column(&first["attempts"], "version"), json!([4, 3, 2]));
    assert_eq!(
        (column(&second["attempts"], "version"), &second["next"]),
        (json!([1]), &json!(null))
    );
    let oldest = second["attempts"][0]["attempt"].as_str().unwrap();
    std::fs::remove_dir_all(machine.data_dir().join("agent/tasks").join(oldest)).unwrap();
    machine.run(&["logs", "say", "--all"]).exits(0).says("1 attempt is no longer kept");
    machine.run(&["logs", "say", "--attempt", oldest]).exits(1).says("cleaned up");

    machine.ok(&["stop", "say", "--purge"]);
    machine.ok(&["run", "--name", "say", "--", "echo", "anew"]);
    assert_eq!(lines(&machine), ["anew"]);
}

#[test]
fn a_failed_batch_job_shows_each_distinct_error_once() {
    let script = "[ $ORCH_INDEX = 0 ] || { echo out of luck >&2; exit 1; }";
    let failed = Machine::up().run(&["run", "--count", "3", "--", "sh", "-c", script]).exits(1);
    assert_eq!(failed.stderr.matches("  | out of luck\n").count(), 1, "{failed}");
}
