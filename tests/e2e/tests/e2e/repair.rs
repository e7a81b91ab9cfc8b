//! Damage on one machine: how it is found, and what `orch store repair` makes of it.

mod every_file;

use std::{fs, path::Path};

use orch_harness::{Cli, Daemon, Machine, files_ending_in, is_running, wait_for};
use serde_json::{Value, json};

use crate::{column, idle_service, oversized_job, script_job};

pub(crate) fn flip_a_bit(path: &Path) {
    let mut bytes = fs::read(path).unwrap();
    let middle = bytes.len() / 2;
    bytes.get_mut(middle).into_iter().for_each(|byte| *byte ^= 1);
    fs::write(path, bytes).unwrap();
}

/// A job that stays pending, whose spec does not compress.
pub(crate) fn bulky_job(name: &str, bytes: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(orch_core::Hash::of(name.as_bytes()).0[0].into());
    let padding: String = std::iter::repeat_with(|| rng.alphanumeric()).take(bytes).collect();
    format!("{}env: {{PADDING: x{padding}}}", oversized_job(name))
}

fn submitted(orch: &Cli) -> Value {
    column(&json!(orch.events(&["--kind", "job_submitted"])), "job")
}

#[test]
fn old_damage_is_found_in_the_background_and_a_repair_leaves_a_gap_that_all_readers_name() {
    let mut orch = Machine::up();
    let names = ["a", "b", "c", "d", "e"];
    names.iter().for_each(|name| orch.submit(&bulky_job(name, 30_000)));
    let early = orch.json(&["store", "backup", "backup"])["seq"].take();
    let early_bytes = fs::read(orch.sandbox.root().join("backup")).unwrap();
    orch.daemon.terminate();
    orch.start();
    orch.daemon.terminate();
    flip_a_bit(&files_ending_in(orch.data_dir(), "sst")[0]);
    orch.start();
    wait_for("the damage to be found", || {
        let status = orch.run(&["status"]).exits(0);
        if status.stderr.contains("orch store repair") { Ok(()) } else { Err(status) }
    });
    assert!(orch.daemon.log().contains("orch store repair"));
    let has_metric =
        |orch: &Cli, line: &str| orch.api("GET /metrics", &[]).ok().lines().any(|it| it == line);
    assert!(has_metric(&orch, "orch_log_damaged 1"));
    orch.run(&["store", "backup", "backup"]).exits(1).says("orch store repair");
    orch.run(&["store", "compact"]).exits(1).says("orch store repair");
    orch.submit(&oversized_job("later"));
    orch.run(&["store", "repair"]).exits(1).says("stop it");
    orch.daemon.kill();

    let repair = orch.json(&["store", "repair"]);
    assert_eq!(repair["lost_end"], false);
    assert!(!files_ending_in(Path::new(repair["aside"].as_str().unwrap()), "sst").is_empty());
    assert_eq!(orch.json(&["store", "repair"]), json!({"repaired": false}));
    let (gaps, lost) = (&repair["gaps"], repair["gaps"][0]["first"]["seq"].to_string());
    let named = format!("has a gap from seq {lost} to");
    let names_the_gap = |orch: &Cli| {
        assert_eq!(submitted(orch), json!(["a", "b", "d", "e", "later"]));
        orch.run(&["tail", "events", "--from", &lost, "--no-follow"]).exits(0).says(&named);
        orch.run(&["replay", "--to", &lost]).exits(1).says(&named);
        for args in [&["store", "verify"][..], &["replay"], &["store", "backup", "backup"]] {
            assert!(orch.ok(args).contains(&named), "{args:?}");
            assert_eq!(orch.json(args)["gaps"], *gaps, "{args:?}");
        }
    };
    names_the_gap(&orch);
    let kept = orch.sandbox.root().join(format!("backup.up-to-{early}"));
    assert!(fs::read(kept).unwrap() == early_bytes, "the only copy of the lost events is kept");
    orch.start();
    assert!(has_metric(&orch, "orch_log_damaged 0") && has_metric(&orch, "orch_log_gaps 1"));
    orch.run(&["status", "--at", &lost]).exits(1).says(&named);
    assert_eq!(orch.json(&["status"])["jobs"].as_array().unwrap().len(), names.len() + 1);
    orch.ok(&["store", "compact"]);
    names_the_gap(&orch);

    let other = orch.sandbox.cli("other");
    let restored = other.json(&["store", "restore", "backup", "--cluster-key", "data/cluster.key"]);
    assert_eq!(restored["gaps"], *gaps);
    assert_eq!(other.json(&["store", "verify"])["digest"], restored["digest"]);
    let mut daemon = Daemon::new(&other, &["server"]);
    daemon.start(0);
    assert_eq!(submitted(&other), submitted(&orch));
}

#[test]
fn after_a_lost_end_hosts_tell_what_they_ran_and_what_was_withdrawn_stays_so() {
    let mut orch = Machine::up();
    let batch = |name| script_job(name, "batch", "echo $ORCH_JOB >>$S/starts", "");
    orch.token("admin", &["--name", "leaked"]);
    orch.submit(&idle_service("stopped", ""));
    orch.wait_for_pids("stopped", 1);
    ["early", "late"].into_iter().for_each(|name| drop(orch.set_secret(name, "old")));
    orch.submit(&batch("broken-here"));
    orch.wait_for_phase("broken-here", "completed");
    orch.submit(&idle_service("kept", ""));
    let pids = orch.wait_for_pids("kept", 1);
    orch.ok(&["token", "revoke", "leaked"]);
    orch.set_secret("early", "new");
    orch.ok(&["secret", "delete", "late"]);
    orch.stop_job("stopped");
    let tokens = orch.json(&["token", "list"]);
    orch.daemon.kill();
    let wal = files_ending_in(&orch.data_dir().join("log"), "log").pop().unwrap();
    let mut bytes = fs::read(&wal).unwrap();
    let at = bytes.windows(11).position(|window| window == b"broken-here").unwrap();
    bytes[at] ^= 1;
    fs::write(wal, bytes).unwrap();

    orch.run(&["up"]).exits(1).says("orch store repair");
    let said = orch.ok(&["store", "repair"]);
    for text in ["The end of the log is lost", "Revoked tokens: leaked", "jobs: default/stopped"] {
        assert!(said.contains(text), "{said}");
    }
    assert!(said.contains("Changed secrets: default/early, default/late"), "{said}");
    orch.start();
    orch.wait_for_phase("broken-here", "completed");
    orch.wait_for_phase("stopped", "stopped");
    assert_eq!(orch.wait_for_pids("kept", 1), pids);
    assert!(is_running(pids[0]));
    assert_eq!(orch.sandbox.lines("starts"), ["broken-here"]);
    let revoked = |tokens: &Value| tokens.to_string().matches("revoked\":\"").count();
    assert_eq!(revoked(&orch.json(&["token", "list"])), revoked(&tokens));
    assert_eq!(orch.events(&["--kind", "token_revoked"]).len(), 1);
    assert!(orch.ok(&["store", "verify"]).contains("it lost its end there"));
}

#[test]
fn a_log_of_which_nothing_can_be_proved_takes_in_what_runs_and_keeps_its_revocations() {
    let mut orch = Machine::up();
    orch.submit(&idle_service("kept", ""));
    let pids = orch.wait_for_pids("kept", 1);
    orch.token("admin", &["--name", "leaked"]);
    orch.ok(&["token", "revoke", "leaked"]);
    orch.daemon.kill();
    fs::write(&files_ending_in(&orch.data_dir().join("log"), "log")[0], "").unwrap();

    orch.run(&["up"]).exits(1).says("orch store repair");
    let repair = orch.json(&["store", "repair"]);
    assert_eq!((&repair["seq"], &repair["lost_end"]), (&Value::Null, &json!(true)));
    orch.ok(&["store", "verify"]);
    orch.start();
    assert_eq!(orch.wait_for_pids("kept", 1), pids);
    assert!(!orch.ok(&["token", "list"]).contains("leaked"));
}

#[test]
fn a_size_limit_holds_for_large_events() {
    const LIMIT: u64 = 2 << 20;
    let orch = Machine::up_in(Default::default(), &["--retain-size", "2MiB"]);
    for round in 0..40 {
        orch.submit(&bulky_job(&format!("big-{round}"), 120_000));
        orch.ok(&["stop", "--purge", &format!("big-{round}")]);
    }
    wait_for("the log to shrink", || {
        let files = orch_harness::files_under(&orch.data_dir().join("log"));
        let counted = files.iter().filter(|path| !path.ends_with("RESERVE"));
        let bytes: u64 = counted.filter_map(|path| Some(path.metadata().ok()?.len())).sum();
        if bytes <= LIMIT + LIMIT / 4 { Ok(()) } else { Err(bytes) }
    });
    assert!(orch.json(&["store", "verify"])["from"].as_u64() > Some(0));
}
