use std::{fs, path::PathBuf};

use orch_api::SubmitJob;
use orch_client::Client;
use orch_core::spec::{JobKind, JobSpec};
use orch_harness::{Cli, Machine, files_under, wait_until};
use orch_projections::Settings;
use serde_json::{Value, json};

use crate::{column, idle_service, oversized_job};

/// `live` is from `status --digest`.
#[track_caller]
pub(crate) fn assert_replay_matches(cli: &Cli, live: &Value) {
    let replayed = cli.json(&["replay", "--from", "0"]);
    assert!(live["digest"].is_string(), "{live}");
    for field in ["seq", "digest", "jobs", "hosts"] {
        assert_eq!(replayed[field], live[field], "{field}");
    }
    assert_eq!(replayed["events"], live["seq"].as_u64().unwrap() + 1);
}

/// A machine at rest, with a job that completed, one that failed, one that waits and one that runs.
fn machine_with_a_past() -> Machine {
    let machine = Machine::up();
    machine.ok(&["run", "--name", "good", "--count", "3", "--", "true"]);
    machine.run(&["run", "--name", "bad", "--", "false"]).exits(1);
    machine.wait_for_phase("bad", "failed");
    machine.submit(&oversized_job("huge"));
    machine.wait_for_job("huge", "a reason to wait", |job| job["message"].is_string());
    machine.submit(&idle_service("web", ""));
    machine.wait_for_phase("web", "running");
    machine
}

#[test]
fn replay_gives_the_live_digest_online_and_offline() {
    let mut machine = machine_with_a_past();
    let live = machine.json(&["status", "--digest"]);
    assert_eq!(
        column(&live["jobs"], "phase"),
        json!(["failed", "completed", "pending", "running"])
    );
    assert_replay_matches(&machine, &live);
    assert_eq!(machine.json(&["status", "--digest"]), live);
    machine.daemon.kill();
    assert_replay_matches(&machine, &live);
}

#[test]
fn reading_offline_gives_the_same_events_and_changes_no_file() {
    let mut machine = machine_with_a_past();
    let online = machine.events(&[]);
    assert_eq!(column(&online.clone().into(), "seq"), Value::from_iter(0..=machine.seq()));
    machine.daemon.kill();

    let contents = || -> Vec<(Option<Vec<u8>>, PathBuf)> {
        let files = files_under(&machine.data_dir().join("log")).into_iter();
        files.map(|path| (fs::read(&path).ok(), path)).collect()
    };
    let before = contents();
    assert_eq!(machine.events(&[]), online);
    machine.ok(&["replay", "--from", "0"]);
    machine.ok(&["store", "verify"]);
    assert!(contents() == before);
}

#[test]
fn replay_stops_at_any_event_even_inside_a_record() {
    let mut machine = Machine::up();
    machine.ok(&["run", "--name", "first", "--", "true"]);
    machine.wait_for_phase("first", "completed");
    let then = machine.json(&["status", "--digest"]);
    let last = machine.seq();
    machine.ok(&["run", "--name", "second", "--", "true"]);

    let replay_to = |cli: &Cli, seq: u64| {
        let replayed = cli.json(&["replay", "--from", "0", "--to", &seq.to_string()]);
        assert_eq!((&replayed["seq"], &replayed["events"]), (&json!(seq), &json!(seq + 1)));
        replayed["digest"].clone()
    };
    let mut digests: Vec<Value> = (0..=last).map(|seq| replay_to(&machine, seq)).collect();
    assert_eq!(digests.last(), Some(&then["digest"]));
    machine.daemon.kill();
    assert_eq!(Vec::from_iter((0..=last).map(|seq| replay_to(&machine, seq))), digests);
    digests.dedup();
    assert_eq!(digests.len() as u64, last + 1);
}

#[test]
fn replay_from_an_event_starts_with_the_state_before_it() {
    let machine = machine_with_a_past();
    let live = machine.json(&["status", "--digest"]);
    let replayed = machine.json(&["replay", "--from", "5"]);
    assert_eq!(replayed["digest"], live["digest"]);
    assert_eq!(replayed["events"], machine.seq() - 4);
}

#[test]
fn replay_to_a_time_includes_every_event_of_that_time() {
    let machine = machine_with_a_past();
    let events = machine.events(&[]);
    let time = events[events.len() / 2]["time"].as_str().unwrap();
    let last = events.iter().rfind(|event| event["time"] == time).unwrap();
    assert_eq!(machine.json(&["replay", "--from", "0", "--to", time])["seq"], last["seq"]);
}

#[test]
fn tail_follows_from_the_event_asked_for() {
    let machine = Machine::up();
    let follower = machine.spawn(&["tail", "events", "--from", "1", "--json"]);
    machine.ok(&["run", "--name", "late", "--", "true"]);
    machine.wait_for_phase("late", "completed");
    let lines: String = machine.events(&[])[1..].iter().map(|event| format!("{event}\n")).collect();
    wait_until("the follower to print every event", || follower.stdout() == lines);
}

/// Submits and stops jobs that never run, which is the quickest way to finish many.
async fn finish_jobs(client: Client, count: usize) {
    let finish = async |number: usize| {
        let name = format!("filler-{number}").parse().unwrap();
        let mut spec = JobSpec::of_one_task(name, JobKind::Service, vec!["true".into()]);
        let tasks = spec.groups.values_mut().flat_map(|group| group.tasks.values_mut());
        tasks.for_each(|task| task.resources.cpu_millis = 9_000_000);
        let key = spec.key();
        client.submit(&SubmitJob::new(spec, false)).await.unwrap();
        client.stop(&key, false).await.unwrap();
    };
    for wave in Vec::from_iter(0..count).chunks(32) {
        futures_util::future::join_all(wave.iter().map(|number| finish(*number))).await;
    }
}

#[tokio::test]
async fn a_job_that_has_left_the_live_state_is_still_found() {
    let mut machine = Machine::up();
    machine.run(&["run", "--name", "old", "--", "sh", "-c", "echo result; exit 5"]).exits(5);
    let finished = machine.wait_for_phase("old", "failed");
    finish_jobs(Client::local(machine.data_dir()), Settings::default().max_finished_jobs).await;
    wait_until("the job to be retired", || {
        !machine.events(&["--job", "old", "--kind", "job_retired"]).is_empty()
    });
    let live = machine.json(&["status"]);
    assert!(!live["jobs"].as_array().unwrap().iter().any(|job| job["name"] == "old"));

    let assert_found = |cli: &Cli| {
        assert_eq!(cli.job("old"), finished);
        cli.ok(&["wait", "old", "--for", "failed"]);
        assert_eq!(cli.ok(&["logs", "old"]), "result\n");
    };
    assert_found(&machine);
    machine.crash_and_restart();
    assert_found(&machine);
    machine.daemon.terminate();
    machine.start();
    assert_found(&machine);

    machine.ok(&["stop", "old", "--purge"]);
    machine.run(&["status", "old"]).exits(1);
    machine.crash_and_restart();
    machine.run(&["status", "old"]).exits(1);
}
