//! Tests of the built `orch` binary. They share one executable, which is linked once.

mod addresses;
mod agent_folder;
mod api;
mod artifacts;
mod autoscaling;
mod backups;
mod bad_input;
mod batch;
mod checks;
mod clocks;
mod cluster;
mod command_line;
mod consul;
mod containers;
mod contract;
mod crashes;
mod credentials;
mod deployment;
mod differential;
mod discovery;
mod exec;
mod files;
mod first_steps;
mod fleet;
mod folders;
mod frozen;
mod gone_back;
mod gpus;
mod grants;
mod history;
mod import;
mod incident;
mod inventory;
mod job_orders;
mod joining;
mod keys;
mod leadership;
mod limits;
mod metrics;
mod migration;
mod named_volumes;
mod narrow_tokens;
mod nomad;
mod nomad_api;
mod nomad_forms;
mod output;
mod overload;
mod past;
mod placement;
mod pressure;
mod recipes;
mod release;
mod remote;
mod repair;
mod reruns;
mod restoring;
mod rollouts;
mod sandbox;
mod schedules;
mod scheduling;
mod secrets;
mod security;
mod services;
mod simulate;
mod sql;
mod stopping;
mod storage;
mod subscribers;
mod sweeps;
mod task_order;
mod teams;
mod templates;
mod tutorial;
mod units;
mod vault;
mod views;
mod volcano;
mod volumes;
mod watches;
mod web;

use serde_json::Value;

/// One field of each element of a JSON list.
fn column(rows: &Value, field: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

/// A one-task job that runs a shell script, in which `$S` is the sandbox's folder. `more` is
/// further lines of the job file.
fn script_job(name: &str, kind: &str, script: &str, more: &str) -> String {
    let command = serde_json::json!(["sh", "-c", format!("S='@SANDBOX@'; {script}")]);
    format!("name: {}\nkind: {kind}\ncommand: {command}\n{more}\n", Value::from(name))
}

/// A service that idles, for longer than any test but not for ever.
fn idle_service(name: &str, more: &str) -> String {
    script_job(name, "service", "exec sleep 900", more)
}

/// A job that no host has room for.
fn oversized_job(name: &str) -> String {
    idle_service(name, "resources: {cpu: 9000}")
}

/// A line of script that waits until the test writes the file `go`, or its sandbox is gone.
const AWAIT_GO: &str = "while [ -d $S ] && [ ! -e $S/go ]; do sleep 0.05; done";
