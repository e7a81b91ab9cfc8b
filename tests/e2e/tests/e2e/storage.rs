use std::{
    fs::{self, File},
    io,
    path::PathBuf,
};

use orch_harness::{Machine, Sandbox, files_ending_in, is_running, skip, wait_until};
use serde_json::{Value, json};

use crate::{column, history::assert_replay_matches, idle_service, oversized_job};

/// RocksDB's newest write-ahead log, and its bytes.
fn write_ahead_log(machine: &Machine) -> (PathBuf, Vec<u8>) {
    let path = files_ending_in(&machine.data_dir().join("log"), "log").pop().unwrap();
    let bytes = fs::read(&path).unwrap();
    (path, bytes)
}

fn position_of(text: &str, bytes: &[u8]) -> usize {
    bytes.windows(text.len()).position(|window| window == text.as_bytes()).unwrap()
}

/// Submits jobs that stay pending, kills the daemon, and returns the events.
fn crash_after_submitting(machine: &mut Machine, names: &[&str]) -> Vec<Value> {
    for name in names {
        machine.submit(&oversized_job(name));
        machine.wait_for_job(name, "a reason to wait", |job| job["message"].is_string());
    }
    let events = machine.events(&[]);
    machine.daemon.kill();
    events
}

fn job_names(machine: &Machine) -> Value {
    column(&machine.json(&["status"])["jobs"], "name")
}

#[test]
fn half_a_write_after_the_last_record_costs_nothing() {
    let mut machine = Machine::up();
    let events = crash_after_submitting(&mut machine, &["a", "b"]);
    let (path, bytes) = write_ahead_log(&machine);
    // A true header, and only the start of what it announces.
    fs::write(path, [&bytes, &bytes[..20]].concat()).unwrap();

    machine.ok(&["store", "verify"]);
    machine.start();
    assert!(machine.events(&[]).starts_with(&events));
    machine.ok(&["run", "--", "true"]);
}

#[test]
fn a_torn_last_record_is_dropped_whole_if_it_was_never_acknowledged() {
    let mut machine = Machine::up();
    machine.submit(&oversized_job("kept"));
    let mark = machine.data_dir().join("log/ACKNOWLEDGED");
    let acknowledged = fs::read(&mark).unwrap();
    let events = crash_after_submitting(&mut machine, &["torn-job"]);
    fs::write(mark, acknowledged).unwrap();
    let torn = events.iter().position(|event| event["job"] == "torn-job").unwrap();
    let (path, bytes) = write_ahead_log(&machine);
    fs::write(path, &bytes[..position_of("torn-job", &bytes)]).unwrap();

    machine.start();
    assert!(machine.events(&[]).starts_with(&events[..torn]));
    assert_eq!(job_names(&machine), json!(["kept"]));
    machine.ok(&["run", "--", "true"]);
    machine.crash_and_restart();
    machine.ok(&["store", "verify"]);
}

#[test]
fn an_acknowledged_record_that_was_cut_short_is_damage() {
    let mut machine = Machine::up();
    crash_after_submitting(&mut machine, &["a"]);
    let (path, bytes) = write_ahead_log(&machine);
    fs::write(path, &bytes[..bytes.len() - 10]).unwrap();

    let commands: [&[&str]; 4] =
        [&["up"], &["store", "verify"], &["replay"], &["tail", "events", "--no-follow"]];
    for args in commands {
        machine.run(args).exits(1).says("orch store repair");
    }
    assert_eq!(machine.json(&["store", "repair"])["lost_end"], true);
    machine.start();
}

#[test]
fn damage_further_in_is_reported_with_its_seq_and_never_skipped() {
    let mut machine = Machine::up();
    let events = crash_after_submitting(&mut machine, &["before", "damaged-job", "later"]);
    let seq = &events.iter().find(|event| event["job"] == "damaged-job").unwrap()["seq"];
    let (path, intact) = write_ahead_log(&machine);
    let mut damaged = intact.clone();
    damaged[position_of("damaged-job", &intact)] ^= 1;
    fs::write(&path, damaged).unwrap();

    let commands: [&[&str]; 4] = [
        &["up"],
        &["store", "verify"],
        &["replay", "--from", "0"],
        &["tail", "events", "--from", "0", "--no-follow"],
    ];
    for args in commands {
        machine.run(args).exits(1).says(&format!("damaged at seq {seq}:"));
    }

    // The refusals have left everything else as it was.
    fs::write(&path, intact).unwrap();
    machine.start();
    assert!(machine.events(&[]).starts_with(&events));
}

#[test]
fn a_restart_from_a_snapshot_and_its_suffix_equals_a_full_replay() {
    let mut machine = Machine::up();
    machine.ok(&["run", "--name", "inside", "--", "true"]);
    machine.daemon.terminate();
    let saved = machine.events(&[]).len();
    machine.start();
    machine.ok(&["run", "--name", "past", "--", "true"]);
    machine.wait_for_phase("past", "completed");

    machine.crash_and_restart();
    assert_eq!(job_names(&machine), json!(["inside", "past"]));
    assert_replay_matches(&machine, &machine.json(&["status", "--digest"]));
    let from_snapshot = format!(", {saved} of them from a snapshot");
    assert_eq!(machine.daemon.log().matches(&from_snapshot).count(), 2);
}

#[test]
fn a_damaged_snapshot_is_passed_over() {
    let mut machine = Machine::up();
    machine.ok(&["run", "--name", "inside", "--", "true"]);
    machine.daemon.terminate();
    let snapshot = files_ending_in(machine.data_dir(), "snapshot").pop().unwrap();
    let mut bytes = fs::read(&snapshot).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(snapshot, bytes).unwrap();

    machine.start();
    assert!(machine.daemon.log().contains("passing over the snapshot"));
    assert_eq!(job_names(&machine), json!(["inside"]));
    assert_replay_matches(&machine, &machine.json(&["status", "--digest"]));
}

#[test]
fn verify_names_a_snapshot_that_cannot_be_read_with_a_server_and_without() {
    let mut machine = Machine::up();
    machine.ok(&["store", "compact"]);
    machine.ok(&["run", "--", "true"]);
    machine.daemon.terminate();
    machine.start();
    let log = machine.data_dir().join("log");
    let verify_damaged = |machine: &Machine| {
        for (folder, advice) in [("archives", "put back a copy"), ("snapshots", "delete it")] {
            let path = files_ending_in(&log.join(folder), "snapshot").pop().unwrap();
            let intact = fs::read(&path).unwrap();
            fs::write(&path, &intact[..intact.len() - 1]).unwrap();
            machine.run(&["store", "verify"]).exits(1).says(path.to_str().unwrap()).says(advice);
            fs::write(&path, intact).unwrap();
        }
        machine.ok(&["store", "verify"]);
    };
    verify_damaged(&machine);
    machine.daemon.terminate();
    verify_damaged(&machine);
}

/// Submits until a write is refused, as the last page of a file may still have room, and returns
/// the jobs that were acknowledged.
fn submit_until_refused(machine: &Machine) -> Vec<String> {
    let padding = format!("env: {{PADDING: {}}}", "x".repeat(100_000));
    let mut acknowledged = Vec::new();
    loop {
        let name = format!("job-{:04}", acknowledged.len());
        machine.sandbox.write("job.yaml", oversized_job(&name) + &padding);
        let output = machine.run(&["run", "--detach", "job.yaml"]);
        if output.code != 0 {
            output.exits(1).says("no space left");
            return acknowledged;
        }
        acknowledged.push(name);
    }
}

/// A machine that runs the service `web` on a full disk, its PIDs, and the file that fills the disk.
fn on_a_full_disk() -> Option<(Machine, Vec<u32>, PathBuf)> {
    let sandbox = Sandbox::default();
    let Ok(disk) = sandbox.mount_small_disk("data", 32 << 20) else {
        skip("the right to mount");
        return None;
    };
    let machine = Machine::up_in(sandbox, &[]);
    machine.submit(&idle_service("web", ""));
    let pids = machine.wait_for_pids("web", 1);

    let filler = disk.join("filler");
    let filled = io::copy(&mut io::repeat(1), &mut File::create(&filler).unwrap());
    assert_eq!(filled.unwrap_err().kind(), io::ErrorKind::StorageFull);
    Some((machine, pids, filler))
}

#[test]
fn a_job_can_be_stopped_on_a_full_disk() {
    let Some((machine, pids, filler)) = on_a_full_disk() else { return };
    submit_until_refused(&machine);
    machine.stop_job("web");
    assert!(!is_running(pids[0]));
    assert_eq!(machine.events(&["--kind", "leader_elected"]).len(), 2);
    assert_eq!(machine.daemon.log().matches("no space left").count(), 1);

    fs::remove_file(filler).unwrap();
    wait_until("the reserve to be made again", || {
        machine.ok(&["run", "--", "true"]);
        machine.data_dir().join("log/RESERVE").exists()
    });
}

#[test]
fn a_full_disk_refuses_writes_and_loses_nothing_that_was_acknowledged() {
    let Some((mut machine, pids, filler)) = on_a_full_disk() else { return };
    let mut acknowledged = submit_until_refused(&machine);
    acknowledged.push("web".into());
    assert_eq!(job_names(&machine), json!(acknowledged));

    machine.crash_and_restart();
    assert_eq!(job_names(&machine), json!(acknowledged));

    fs::remove_file(filler).unwrap();
    wait_until("writes to resume", || {
        machine.run(&["run", "--name", "work", "--", "true"]).code == 0
    });
    acknowledged.push("work".into());
    machine.crash_and_restart();
    assert_eq!(job_names(&machine), json!(acknowledged));
    assert_eq!(machine.wait_for_pids("web", 1), pids);
    assert!(is_running(pids[0]));
    machine.ok(&["store", "verify"]);
}
