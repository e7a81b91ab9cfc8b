//! `orch sql` and `orch usage`, and the tables behind them.

mod confinement;
mod formats;
mod rebuilding;
mod usage;

use orch_harness::{Cli, Machine, Sandbox};
use serde_json::{Value, json};

use crate::{column, idle_service, script_job};

#[track_caller]
fn rows(cli: &Cli, query: &str) -> Vec<Value> {
    let printed = cli.ok(&["sql", "--json", query]);
    printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Each row as an array.
#[track_caller]
fn values(cli: &Cli, query: &str) -> Value {
    let fields = |row: Value| Value::from_iter(row.as_object().unwrap().values().cloned());
    rows(cli, query).into_iter().map(fields).collect()
}

#[track_caller]
fn assert_events_are_those_of_the_log(cli: &Cli) {
    let mut rows = rows(cli, "SELECT * FROM events");
    let mut events = cli.events(&[]);
    assert!(!rows.is_empty());
    // The log may have grown in between.
    events.truncate(rows.len());
    for (row, event) in rows.iter_mut().zip(&events) {
        let data = row.as_object_mut().unwrap().remove("data").unwrap();
        assert_eq!(serde_json::from_str::<Value>(data.as_str().unwrap()).unwrap(), *event);
        row.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(event[name], *value));
    }
    assert_eq!(rows.len(), events.len());
}

#[test]
fn the_tables_tell_what_has_just_happened() {
    let orch = Machine::up_in(Sandbox::default(), &["--name", "a", "--cpu", "4"]);
    assert!(!orch.data_dir().join("tables").exists());
    assert_eq!(values(&orch, "SELECT host, state, cores FROM hosts"), json!([["a", "ready", 4.0]]));
    orch.submit(&script_job("good", "batch", "sleep 0.2", "count: 2\nresources: {cpu: 0.5}"));
    assert_eq!(values(&orch, "SELECT job, instances FROM jobs"), json!([["good", 2]]));
    orch.run(&["run", "--name", "bad", "--", "sh", "-c", "exit 3"]).exits(3);
    for more in ["", "env: {A: b}"] {
        orch.submit(&idle_service("web", &format!("update: {{min_healthy_time: 0s}}\n{more}")));
        orch.wait_for_pids("web", 1);
    }
    orch.wait_for_text(&["sql", "SELECT state FROM rollouts WHERE version = 2"], "succeeded");
    orch.stop_job("web");
    orch.wait_for_end("good");

    let jobs = values(&orch, "SELECT job, phase, version, finished IS NULL FROM jobs ORDER BY job");
    let expected =
        json!([["bad", "failed", 1, 0], ["good", "completed", 1, 0], ["web", "stopped", 2, 0]]);
    assert_eq!(jobs, expected);
    let ends = "SELECT DISTINCT job, host, state, exit_code, cores FROM attempts WHERE job != 'web' \
        ORDER BY job";
    assert_eq!(column(&json!(rows(&orch, ends)), "exit_code"), json!([3, 0]));
    let good = "SELECT queued <= placed AND placed <= started, run_seconds > 0, cores, \
        cpu_seconds >= 0, peak_bytes > 0, user = (SELECT actor FROM events WHERE seq = job_id), \
        abs(wait_seconds - (unixepoch(started, 'subsec') - unixepoch(queued, 'subsec'))) < 0.002 \
        FROM attempts WHERE job = 'good'";
    assert_eq!(values(&orch, good), json!([[1, 1, 0.5, 1, 1, 1, 1], [1, 1, 0.5, 1, 1, 1, 1]]));
    let specs =
        "SELECT version, spec ->> '$.groups.web.tasks.web.env.A' FROM versions WHERE job = 'web'";
    assert_eq!(values(&orch, specs), json!([[1, null], [2, "b"]]));
    let auction = "SELECT sum(count), min(ended >= opened) FROM bids JOIN offers ON offer = offers.seq \
        WHERE bids.job = 'good'";
    assert_eq!(values(&orch, auction), json!([[2, 1]]));
    assert_events_are_those_of_the_log(&orch);

    // As text, a time with a space before its hour would be earlier than any of the same day.
    let first = "SELECT time > datetime('now', '+1 minute'), time > ago('1h'), time > date('now', \
        '-1 day') FROM events WHERE seq = 0";
    assert_eq!(values(&orch, first), json!([[0, 1, 1]]));
    let other_forms = "SELECT time > unixepoch() + 3600, time > unixepoch() - 3600, \
        time > '7d ago', time > ago('7d ago') FROM events WHERE seq = 0";
    assert_eq!(values(&orch, other_forms), json!([[0, 1, 1, 1]]));
}

#[test]
fn the_documented_columns_and_examples_are_true() {
    let page = include_str!("../../../../../docs/guides/sql.md");
    let orch = Machine::up();
    orch.ok(&["run", "--", "true"]);
    for row in rows(&orch, "SELECT * FROM columns") {
        let [table, name] = ["table_name", "column_name"].map(|it| row[it].as_str().unwrap());
        let section = page.split("\n#").find(|it| it.starts_with(&format!("## `{table}`")));
        assert!(section.unwrap().contains(&format!("`{name}`")), "{table}.{name}");
    }
    let examples = page.split("```sql\n").skip(1).map(|it| it.split("```").next().unwrap());
    assert!(examples.clone().count() > 2);
    examples.for_each(|query| drop(orch.ok(&["sql", query])));
}
