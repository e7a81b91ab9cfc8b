//! What a backup may replace, and what a restore carries over from the log that it replaces.

use std::{fs, os::unix::fs::symlink};

use orch_harness::{
    Daemon, ListeningServer, Machine, Sandbox, binary, files_ending_in, files_under, is_running,
    skip, wait_until,
};
use serde_json::json;

use crate::{idle_service, oversized_job, script_job};

#[test]
fn a_backup_replaces_only_an_older_backup_of_its_own_history() {
    let mut orch = Machine::up();
    let root = orch.sandbox.root().to_owned();
    let assert_kept = |cli: &orch_harness::Cli, file: &str, code, why: &str| {
        let before = fs::read(root.join(file)).unwrap();
        cli.run(&["store", "backup", file]).exits(code).says(why);
        assert_eq!(fs::read(root.join(file)).unwrap(), before);
    };
    // As `mktemp` leaves it.
    orch.sandbox.write("nightly", "");
    for file in ["early", "nightly", "nightly"] {
        orch.ok(&["store", "backup", file]);
        orch.submit(&oversized_job(&format!("job-{}", orch.seq())));
    }
    symlink("nightly", root.join("link")).unwrap();
    orch.sandbox.write("cut", &fs::read(root.join("nightly")).unwrap()[..200]);
    assert_kept(&orch, "data/cluster.key", 1, "is not a backup");
    assert_kept(&orch, "link", 2, "is a link");
    assert_kept(&orch, "data/log/LOCK", 2, "orch's own files");
    assert_kept(&orch, "cut", 1, "left as it is");

    for (folder, why, flags) in [
        ("stranger", "another cluster", &[][..]),
        ("namesake", "another history", &["--cluster-key", "data/cluster.key"]),
    ] {
        let cli = orch.sandbox.cli(folder);
        let mut server = Daemon::new(&cli, &[&["server"], flags].concat());
        server.start(0);
        assert_kept(&cli, "nightly", 1, why);
    }

    orch.daemon.terminate();
    orch.ok(&["store", "restore", "early", "--overwrite"]);
    assert_kept(&orch, "nightly", 1, "events that this log lacks");
    orch.start();
    (0..6).for_each(|job| orch.submit(&oversized_job(&format!("other-{job}"))));
    assert_kept(&orch, "nightly", 1, "events that this log lacks");
    orch.ok(&["store", "backup", "early"]);
    assert!(files_under(&root).iter().all(|it| !it.to_string_lossy().contains(".unfinished")));
}

#[test]
fn a_backup_that_ends_before_what_retention_keeps_is_still_replaced() {
    let orch = Machine::up_in(Default::default(), &["--retain-size", "1B"]);
    let end = orch.json(&["store", "backup", "nightly"])["seq"].as_u64();
    for job in ["old", "new"] {
        orch.submit(&oversized_job(job));
        orch.ok(&["store", "compact"]);
    }
    assert!(orch.json(&["store", "backup", "nightly"])["from"].as_u64() > end);
}

#[test]
fn a_restore_over_a_newer_log_brings_nothing_back_that_was_revoked_or_stopped() {
    let mut orch = ListeningServer::start_in(Sandbox::default(), &["up", "--cpu", "16"]);
    let [leaked, kept] = ["leaked", "kept"].map(|name| orch.token("admin", &["--name", name]));
    orch.join("far").terminate();
    orch.ok(&["host", "cordon", "far"]);
    orch.set_secret("gone", "hush");
    orch.ok(&["namespace", "set", "lab", "--max-priority", "90"]);
    for job in ["stopped", "purged", "suspended", "again", "done", "scaled"] {
        orch.submit(&idle_service(job, ""));
        orch.wait_for_pids(job, 1);
    }
    let digest = orch.json(&["store", "backup", "backup"])["digest"].take();

    orch.ok(&["token", "revoke", "leaked"]);
    orch.token("read", &["--name", "leaked"]);
    orch.ok(&["token", "revoke", "--host", "far"]);
    orch.ok(&["secret", "delete", "gone"]);
    orch.ok(&["namespace", "set", "lab", "--reset"]);
    orch.set_secret("newer", "hush");
    let half = "echo $ORCH_INDEX >>$S/starts; [ $ORCH_INDEX = 0 ] || exec sleep 900";
    orch.submit(&script_job("half", "batch", half, "count: 2"));
    orch.wait_for_job("half", "a success", |job| job["instances"][0]["state"] == "succeeded");
    let starts = orch.sandbox.wait_for_lines("starts", 2);
    ["stopped", "again", "half"].into_iter().for_each(|job| drop(orch.stop_job(job)));
    orch.ok(&["stop", "--purge", "purged"]);
    orch.ok(&["job", "complete", "done"]);
    orch.ok(&["job", "scale", "scaled", "0"]);
    orch.ok(&["job", "suspend", "suspended"]);
    orch.wait_for_phase("suspended", "suspended");
    orch.submit(&idle_service("again", ""));
    let again = orch.wait_for_pids("again", 1);
    orch.daemon.kill();

    let restore = ["store", "restore", "backup", "--overwrite"];
    let restored = orch.json(&restore);
    let carried = json!({
        "revoked_tokens": ["leaked"],
        "revoked_hosts": ["far"],
        "stopped_jobs": ["default/half", "default/stopped"],
        "purged_jobs": ["default/purged"],
        "suspended_jobs": ["default/suspended"],
        "completed_jobs": ["default/done"],
        "scaled_jobs": ["default/scaled"],
        "changed_secrets": [],
        "cordoned_hosts": [],
        "namespaces": ["lab"],
    });
    assert_eq!(restored["older_secrets"], json!(["default/gone"]));
    assert_eq!((&restored["carried_over"], &restored["digest"]), (&carried, &digest));
    assert_eq!(restored["carried_over_all"], true);
    let aside = std::path::Path::new(restored["replaced"].as_str().unwrap());
    assert_eq!(files_under(&aside.join("secrets")).len(), 1);
    // The log that it replaces this time is the restored one.
    assert_eq!(orch.json(&restore)["carried_over"], carried);
    assert!(orch.ok(&restore).contains("Revoked tokens: leaked"));

    orch.daemon.start(0);
    orch.remote(&leaked).run(&["status"]).exits(1).says("revoked");
    assert_eq!(orch.remote(&kept).json(&["secret", "list"])["secrets"][0]["name"], "gone");
    // Nothing is placed until this host is heard or lost.
    let mut far = orch.agent("far", &orch.token("agent", &[]));
    far.spawn();
    for (job, phase) in [("stopped", "stopped"), ("half", "stopped"), ("suspended", "suspended")] {
        orch.wait_for_phase(job, phase);
    }
    orch.wait_for_phase("done", "completed");
    orch.wait_for_job("scaled", "no instance", |job| job["counts"]["running"] == 0);
    wait_until("the purge", || orch.run(&["status", "purged"]).code == 1);
    assert_eq!(orch.wait_for_pids("again", 1), again);
    assert!(is_running(again[0]));
    assert_eq!(orch.sandbox.lines("starts"), starts);
    orch.ok(&["store", "verify"]);
}

#[test]
fn what_retention_has_removed_of_the_newer_log_is_carried_over_from_its_state() {
    let mut orch = Machine::up_in(Default::default(), &["--retain-size", "1B"]);
    for job in ["purged", "stopped", "scaled"] {
        orch.submit(&idle_service(job, ""));
        orch.wait_for_pids(job, 1);
    }
    let end = orch.json(&["store", "backup", "backup"])["seq"].as_u64();
    let host = orch.json(&["status"])["hosts"][0]["name"].take();
    orch.ok(&["stop", "--purge", "purged"]);
    orch.stop_job("stopped");
    orch.ok(&["job", "scale", "scaled", "0"]);
    orch.ok(&["host", "cordon", host.as_str().unwrap()]);
    for job in ["old", "new"] {
        orch.submit(&oversized_job(job));
        orch.ok(&["store", "compact"]);
    }
    assert!(orch.json(&["store", "backup", "other"])["from"].as_u64() > end);
    orch.daemon.terminate();
    let carried = orch.json(&["store", "restore", "backup", "--overwrite"])["carried_over"].take();
    for job in ["purged", "stopped", "scaled"] {
        assert_eq!(carried[format!("{job}_jobs")], json!([format!("default/{job}")]), "{carried}");
    }
    assert_eq!(carried["cordoned_hosts"], json!([host]));
}

#[test]
fn revocations_are_carried_over_from_a_log_that_no_longer_opens() {
    let mut orch = Machine::up();
    ["early", "late"].into_iter().for_each(|name| drop(orch.token("read", &["--name", name])));
    orch.ok(&["store", "backup", "backup"]);
    orch.ok(&["token", "revoke", "early"]);
    orch.daemon.terminate();
    orch.start();
    orch.ok(&["token", "revoke", "late"]);
    orch.daemon.kill();
    files_ending_in(orch.data_dir(), "sst").iter().for_each(|it| fs::write(it, "").unwrap());
    orch.run(&["up"]).exits(1).says("damaged");
    let restored = orch.json(&["store", "restore", "backup", "--overwrite"]);
    assert_eq!(restored["carried_over"]["revoked_tokens"], json!(["early", "late"]));
}

#[test]
fn a_folder_that_has_lost_its_log_still_knows_its_revocations() {
    let mut orch = Machine::up();
    orch.token("admin", &["--name", "leaked"]);
    orch.ok(&["store", "backup", "backup"]);
    orch.ok(&["token", "revoke", "leaked"]);
    orch.daemon.kill();
    fs::remove_dir_all(orch.data_dir().join("log")).unwrap();
    let restored = orch.json(&["store", "restore", "backup"]);
    assert_eq!(restored["carried_over"]["revoked_tokens"], json!(["leaked"]));
    assert_eq!(restored["carried_over_all"], false);
}

#[test]
fn a_part_that_is_a_mount_point_is_named_before_anything_is_moved() {
    if !rustix::process::geteuid().is_root() {
        return skip("root");
    }
    let mut orch = Machine::up();
    orch.set_secret("word", "hush");
    orch.ok(&["store", "backup", "backup"]);
    orch.daemon.terminate();
    let binary = binary();
    for part in ["data/log", "data/secrets"] {
        let script = r#"mount --bind "$1" "$1" && exec "$0" store restore backup --overwrite"#;
        let unshare = orch.sandbox.cli("data").of_program("/usr/bin/unshare".into());
        let args = ["--mount", "sh", "-c", script, binary.to_str().unwrap(), part];
        unshare.run(&args).exits(1).says("it is a mount point");
    }
    orch.ok(&["store", "verify"]);
}

#[test]
fn a_restored_log_hears_of_a_hosts_volumes_before_placing_resumes() {
    let mut orch = Machine::up();
    orch.ok(&["store", "backup", "backup"]);
    orch.submit(&idle_service("db", "volumes: {data: instance}\nmounts: ['data:data']"));
    orch.wait_for_pids("db", 1);
    orch.stop_job("db");
    orch.daemon.terminate();
    orch.ok(&["store", "restore", "backup", "--overwrite"]);
    orch.start();
    let seq_of = |kind| orch.events(&["--kind", kind]).first().and_then(|it| it["seq"].as_u64());
    wait_until("the host to be heard", || seq_of("host_recalled").is_some());
    assert!(seq_of("volume_found").is_some_and(|found| Some(found) < seq_of("host_recalled")));
}
