//! Compares the manual's read model with `orch status`.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use serde_json::{Value, json};

use crate::{Cli, nats::cached, ops};

/// Whose instances are compared one by one, which takes a command for each.
const JOBS_IN_DETAIL: usize = 12;

/// The model starts from the snapshot in this file, or else from the first event.
pub fn read_model_disagreements(orch: &Cli, snapshot: Option<&Path>) -> Vec<String> {
    let status = orch.json(&["status"]);
    let (seq, file) = (status["seq"].to_string(), orch.new_file("events"));
    let events =
        orch.events(&[]).into_iter().filter(|it| it["seq"].as_u64() <= status["seq"].as_u64());
    fs::write(&file, String::from_iter(events.map(|event| format!("{event}\n")))).unwrap();
    let mut python = Command::new(cached("python/bin/python"));
    python.arg(ops("read_model.py")).args(snapshot).stdin(fs::File::open(file).unwrap());
    let output = python.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let model: Value = serde_json::from_slice(&output.stdout).unwrap();

    let (mut shown, mut modelled) = (BTreeSet::new(), BTreeSet::new());
    let rows = |table: &Value| table.as_array().unwrap().clone();
    let attempts = rows(&model["attempts"]);
    for host in rows(&status["hosts"]) {
        shown.insert(json!([host["name"], host["state"]]).to_string());
    }
    for host in rows(&model["hosts"]) {
        modelled.insert(json!([host["host"], host["state"]]).to_string());
    }
    let mut jobs = rows(&status["jobs"]);
    for it in &jobs {
        let running = &it["counts"]["running"];
        let row = json!([it["namespace"], it["name"], it["version"], it["phase"], running]);
        shown.insert(row.to_string());
    }
    for it in rows(&model["jobs"]) {
        let own =
            attempts.iter().filter(|a| a["job"] == it["job"] && a["namespace"] == it["namespace"]);
        let running = own.filter(|attempt| attempt["state"] == "running").count();
        let row = json!([it["namespace"], it["job"], it["version"], it["phase"], running]);
        modelled.insert(row.to_string());
    }
    jobs.sort_by_key(|job| job["kind"] == "batch");
    for job in jobs.iter().take(JOBS_IN_DETAIL) {
        let [name, namespace] = ["name", "namespace"].map(|field| job[field].as_str().unwrap());
        let detail = orch.json(&["status", name, "--namespace", namespace, "--at", &seq]);
        let told = |it: &Value| json!([it["attempt"], it["host"], it["state"]]).to_string();
        for instance in rows(&detail["instances"]).iter().filter(|it| it["attempt"].is_string()) {
            shown.insert(told(instance));
            modelled
                .extend(attempts.iter().find(|it| it["attempt"] == instance["attempt"]).map(told));
        }
    }
    let extra = modelled.difference(&shown).map(|row| format!("only the model has {row}"));
    extra
        .chain(shown.difference(&modelled).map(|row| format!("only the status has {row}")))
        .collect()
}
