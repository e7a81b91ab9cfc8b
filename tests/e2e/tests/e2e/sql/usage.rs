//! `orch usage`.

use orch_core::{Millis, Timestamp};
use orch_harness::{ListeningServer, Sandbox, wait_for};
use serde_json::{Value, json};

use super::rows;
use crate::{column, idle_service, script_job};

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn time(value: &Value) -> Timestamp {
    value.as_str().unwrap().parse().unwrap()
}

#[test]
fn a_period_counts_exactly_the_part_of_each_run_that_lies_in_it() {
    let flags = ["up", "--cpu", "8", "--memory", "8GiB", "--device", "gpu=1"];
    let server = ListeningServer::start_in(Sandbox::default(), &flags);
    let ci = server.remote(&server.token("admin", &["--name", "ci"]));
    ci.submit(&script_job(
        "once",
        "batch",
        "sleep 1",
        "resources: {cpu: 2, memory: 2GiB, gpu: 0.25}",
    ));
    server.submit(&idle_service("web", "resources: {cpu: 0.5}"));
    server.wait_for_pids("web", 1);
    server.ok(&["wait", "once"]);
    let once = rows(&server, "SELECT * FROM attempts WHERE job = 'once'").remove(0);
    let of_job = |job: &str, period: &[&str]| {
        let mut report = server.json(&[&["usage", "--by", "user,queue,job"], period].concat());
        let row = report["rows"].as_array().unwrap().iter().find(|row| row["job"] == job).cloned();
        (row, report["until"].take())
    };
    let between = |job, from: Timestamp, to: Timestamp| {
        of_job(job, &["--since", &from.to_string(), "--until", &to.to_string()]).0
    };

    let whole = of_job("once", &[]).0.unwrap();
    assert_eq!([&whole["user"], &whole["queue"]], ["token:ci", "default"]);
    assert_eq!(number(&whole["core_seconds"]), 2.0 * number(&once["run_seconds"]));
    assert_eq!(whole["cpu_seconds"], once["cpu_seconds"]);
    let (started, ended) = (time(&once["started"]), time(&once["ended"]));
    let part = between("once", started + Millis(10), started + Millis(210)).unwrap();
    let reserved = ["core_seconds", "gpu_seconds", "gib_seconds"].map(|it| number(&part[it]));
    assert_eq!(reserved, [0.4, 0.05, 0.4]);
    assert_eq!(between("once", Timestamp(0), started), None);
    assert_eq!(between("once", ended, ended + Millis(5)), None);

    let (running, until) = wait_for("its host to measure it", || match of_job("web", &[]) {
        (Some(row), until) if !row["memory_efficiency"].is_null() => Ok((row, until)),
        (row, _) => Err(json!(row)),
    });
    let web = rows(&server, "SELECT * FROM attempts WHERE job = 'web'").remove(0);
    let ran = time(&until).since(time(&web["started"]));
    assert_eq!(number(&running["core_seconds"]), ran.0 as f64 / 2000.0);
    assert!(web["ended"].is_null() && number(&running["memory_efficiency"]) > 0.0, "{running}");
    server.run(&["usage", "--by", "host"]).exits(2);
    server.run(&["usage", "--since", "1m", "--until", "2m"]).exits(2);
}

#[test]
fn a_job_that_asks_for_far_too_much_is_told_what_would_do() {
    let server =
        ListeningServer::start_in(Sandbox::default(), &["up", "--cpu", "16", "--memory", "16GiB"]);
    let greedy = "resources: {cpu: 4, memory: 4GiB}";
    server.submit(&script_job("greedy", "batch", "sleep 0.3", greedy));
    server.submit(&script_job("modest", "batch", "sleep 0.3", ""));
    server.submit(&script_job("crashes", "batch", "exit 1", greedy));
    server.submit(&script_job(
        "nightly",
        "batch",
        "sleep 0.3",
        &format!("{greedy}\nparameters: {{}}"),
    ));
    let owner = server.remote(&server.token("admin", &["--name", "ada"]));
    (0..2).for_each(|_| drop(owner.ok(&["job", "dispatch", "nightly", "--detach"])));
    wait_for("all to end", || {
        match rows(&server, "SELECT 1 FROM attempts WHERE ended NOT NULL").len() {
            5 => Ok(()),
            ended => Err(ended),
        }
    });

    let mut report = server.json(&["usage"]);
    let ada = report["rows"].as_array().unwrap().iter().find(|row| row["user"] == "token:ada");
    assert_eq!(ada.unwrap()["attempts"], 2);
    report["oversized"].as_array_mut().unwrap().sort_by_key(|it| it["job"].to_string());
    assert_eq!(column(&report["oversized"], "job"), json!(["greedy", "nightly"]));
    assert_eq!(column(&report["oversized"], "attempts"), json!([1, 2]));
    let advice = &report["oversized"][0];
    let suggested = number(&advice["suggested"]["memory_bytes"]);
    assert!(number(&advice["peak_bytes"]) * 1.25 <= suggested && suggested < 1e9, "{advice}");
    assert!(server.ok(&["usage"]).contains("cpu: 4, memory: 4GiB"));

    let resources = format!("resources: {{cpu: 0.1, memory: {}MiB}}", suggested as u64 >> 20);
    server.submit(&script_job("greedy", "batch", "sleep 0.3", &resources));
    server.ok(&["wait", "greedy"]);
    server.ok(&["job", "start", "greedy"]);
    server.ok(&["wait", "greedy"]);
    assert_eq!(column(&server.json(&["usage"])["oversized"], "job"), json!(["nightly"]));
}
