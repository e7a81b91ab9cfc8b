//! A data folder that lacks its log, its key or a secret, or has another cluster's.

use std::{fs, path::Path, time::SystemTime};

use orch_core::FormatVersion;
use orch_e2e::frozen::{copy_files, folder_of};
use orch_harness::{Cli, Daemon, Machine, Sandbox, files_under, is_running, wait_until};
use orch_log::RocksLog;

use crate::{idle_service, script_job};

/// Neither a start nor `verify` passes, and the start changes no name in the folder.
#[track_caller]
fn assert_refused(cli: &Cli, cause: &str, way: &str) {
    let names = || fs::read_dir(cli.data_dir()).unwrap().map(|it| it.unwrap().path());
    let before: Vec<_> = names().collect();
    cli.run(&["server"]).exits(1).says(cause).says(way);
    assert_eq!(names().collect::<Vec<_>>(), before);
    cli.run(&["store", "verify"]).exits(1);
}

/// With `part` moved away, and then back.
fn without(part: &Path, check: impl FnOnce()) {
    let aside = part.parent().unwrap().with_file_name("aside");
    fs::rename(part, &aside).unwrap();
    check();
    drop(fs::remove_file(part).or_else(|_| fs::remove_dir_all(part)));
    fs::rename(aside, part).unwrap();
}

fn assert_needs_its_log_and_key(cli: &Cli, stranger: &Path) {
    let (log, key) = (cli.data_dir().join("log"), cli.data_dir().join("cluster.key"));
    without(&log, || {
        assert_refused(cli, "missing or empty", "orch store restore");
        fs::create_dir(&log).unwrap();
        assert_refused(cli, "missing or empty", "orch store reset log");
        drop(RocksLog::open(cli.data_dir()).unwrap());
        assert_refused(cli, "missing or empty", "orch store reset log");
    });
    let text = fs::read_to_string(&key).unwrap();
    let flipped = format!("orchkey_{}{}", if &text[8..9] == "0" { 1 } else { 0 }, &text[9..]);
    let other = fs::read_to_string(stranger.join("cluster.key")).unwrap();
    without(&key, || {
        assert_refused(cli, "is missing", "orch store reset key");
        for wrong in ["", &text[..36], &flipped, &other] {
            fs::write(&key, wrong).unwrap();
            assert_refused(cli, "damaged", "Put back the right key");
            cli.run(&["store", "backup", "backup"]).exits(1).says("damaged");
        }
    });
    assert_eq!(cli.json(&["store", "verify"])["secrets"], 1);
}

#[test]
fn a_used_folder_of_any_format_starts_only_with_its_own_log_and_key() {
    let (mut orch, mut stranger) = (Machine::up(), Machine::up());
    orch.set_secret("word", "hunter2");
    orch.submit(&idle_service("web", ""));
    let pids = orch.wait_for_pids("web", 1);
    orch.daemon.kill();
    stranger.daemon.terminate();
    assert_needs_its_log_and_key(&orch, stranger.data_dir());
    without(&orch.data_dir().join("log"), || {
        copy_files(&stranger.data_dir().join("log"), &orch.data_dir().join("log")).unwrap();
        assert_refused(&orch, "another cluster's", "Put the right `log` back");
    });
    fs::write(orch.data_dir().join("identity"), "damaged").unwrap();
    orch.start();
    assert_eq!(orch.wait_for_pids("web", 1), pids);

    let first = orch.sandbox.cli("first");
    copy_files(&folder_of(FormatVersion::FIRST).join("server"), first.data_dir()).unwrap();
    assert_needs_its_log_and_key(&first, stranger.data_dir());
}

#[test]
fn a_first_start_that_was_cut_short_is_no_past() {
    let sandbox = Sandbox::default();
    for (folder, steps) in [("a", 0), ("b", 1), ("c", 2)] {
        let cli = sandbox.cli(folder);
        fs::create_dir_all(cli.data_dir().join("log")).unwrap();
        if steps > 0 {
            drop(RocksLog::open(cli.data_dir()).unwrap());
            let file = if steps == 1 { "cluster.key.new" } else { "cluster.key" };
            fs::write(cli.data_dir().join(file), cli.ok(&["keygen"])).unwrap();
        }
        Daemon::new(&cli, &["server"]).start(0);
    }
}

#[test]
fn a_new_history_on_purpose_takes_in_what_runs_and_deletes_no_secret() {
    let mut orch = Machine::up();
    orch.set_secret("word", "hunter2");
    orch.ok(&["run", "--name", "done", "--", "true"]);
    let template = r#"templates: [{destination: word, text: '{{ keyOrDefault "word" "none" }}'}]"#;
    orch.submit(&idle_service("web", template));
    let pids = orch.wait_for_pids("web", 1);
    orch.daemon.terminate();
    orch.run(&["store", "reset", "log"]).exits(1).says("is not lost");
    orch.run(&["store", "reset", "key"]).exits(1).says("is not lost");
    let secret = files_under(&orch.data_dir().join("secrets")).remove(0);
    fs::File::open(&secret).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();

    fs::remove_dir_all(orch.data_dir().join("log")).unwrap();
    orch.ok(&["store", "reset", "log"]);
    orch.start();
    wait_until("the task to be taken in", || orch.run(&["status", "web"]).code == 0);
    orch.wait_for_job("web", "its secret to be missed", |job| job.to_string().contains("lacks it"));
    assert_eq!(orch.wait_for_pids("web", 1), pids);
    orch.run(&["status", "done"]).exits(1);
    wait_until("a sweep", || orch.daemon.log().contains("keeping 1 stored value"));
    assert!(secret.exists());

    orch.daemon.terminate();
    fs::write(orch.data_dir().join("cluster.key"), "orchkey_12").unwrap();
    let replaced = orch.json(&["store", "reset", "key"])["replaced"].take();
    assert_eq!(fs::read(replaced.as_str().unwrap()).unwrap(), b"orchkey_12");
    orch.start();
    orch.ok(&["run", "--", "true"]);
    assert!(is_running(pids[0]));
}

#[test]
fn an_agents_past_alone_keeps_a_new_history_from_beginning() {
    let mut orch = Machine::up();
    orch.ok(&["run", "--", "true"]);
    orch.daemon.terminate();
    let other = orch.sandbox.cli("other");
    copy_files(&orch.data_dir().join("agent"), &other.data_dir().join("agent")).unwrap();
    other.run(&["up"]).exits(1).says("its agent has had work");
}

#[test]
fn verify_finds_a_secret_or_key_that_is_gone_or_damaged_with_and_without_a_server() {
    let mut orch = Machine::up();
    orch.set_secret("word", "hunter2");
    let secret = files_under(&orch.data_dir().join("secrets")).remove(0);
    let sound = fs::read(&secret).unwrap();
    for is_running in [true, false] {
        assert_eq!(orch.json(&["store", "verify"])["key_checked"], true);
        fs::write(&secret, &sound[1..]).unwrap();
        orch.run(&["store", "verify"]).exits(1).says("secret word").says("orch secret set");
        orch.run(&["store", "backup", "backup"]).exits(1).says("secret word");
        fs::remove_file(&secret).unwrap();
        orch.run(&["store", "verify"]).exits(1).says("secret word");
        fs::write(&secret, &sound).unwrap();
        without(&orch.data_dir().join("cluster.key"), || {
            orch.run(&["store", "verify"]).exits(1).says("is missing");
        });
        if is_running {
            orch.daemon.terminate();
        }
    }
}

#[test]
fn ciphertext_that_a_crash_left_goes_once_the_log_shows_it_replaced() {
    let mut orch = Machine::up();
    orch.set_secret("word", "one");
    let old = files_under(&orch.data_dir().join("secrets")).remove(0);
    let bytes = fs::read(&old).unwrap();
    orch.set_secret("word", "two");
    orch.ok(&["store", "compact"]);
    orch.daemon.kill();
    fs::write(&old, bytes).unwrap();
    orch.start();
    wait_until("the old value to go", || !old.exists());
    orch.submit(&script_job("reads", "batch", "echo $W >$S/word", "env: {W: '${secret.word}'}"));
    assert_eq!(orch.sandbox.wait_for_lines("word", 1), ["two"]);
}
