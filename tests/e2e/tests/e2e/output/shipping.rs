//! The files that log shippers read.

use std::{fs, path::Path};

use orch_harness::{
    Daemon, Machine, Sandbox, files_under, nats::cache_path, skip, wait_for, wait_until,
};

use crate::{AWAIT_GO, script_job};

fn names_under(folder: &Path) -> Vec<String> {
    let files = files_under(folder).into_iter().filter(|path| path.is_file());
    files.map(|path| path.strip_prefix(folder).unwrap().to_str().unwrap().to_owned()).collect()
}

/// It loads no input but files, and writes each line after its file's path to `shipped`.
fn rsyslog(machine: &Machine, tree: &Path) -> Daemon {
    let (home, root) = (cache_path("rsyslog"), machine.sandbox.root().display());
    let config = format!(
        r#"global(workDirectory="{root}" processInternalMessages="on")
        module(load="imfile" mode="polling" pollingInterval="1")
        input(type="imfile" file="{}/*/*/*/*/*" tag="orch" addMetadata="on" ruleset="ship")
        template(name="named" type="string" string="%$!metadata!filename% %msg%\n")
        ruleset(name="ship") {{ action(type="omfile" file="{root}/shipped" template="named") }}
        action(type="omfile" file="{root}/rsyslog.daemon")"#,
        tree.display()
    );
    machine.sandbox.write("rsyslog.conf", config);
    let cli = machine.sandbox.cli("rsyslog").of_program(home.join("rsyslogd"));
    let (config, modules) =
        (format!("-f{root}/rsyslog.conf"), format!("-M{}/rsyslog", home.display()));
    let daemon = Daemon::new(&cli, &["-n", "-iNONE", &config, &modules]);
    let mut daemon = daemon.prepared("rsyslog", move |it| _ = it.env("LD_LIBRARY_PATH", &home));
    daemon.spawn();
    daemon
}

#[test]
fn rsyslog_ships_each_line_once_across_rotations_restarts_and_attempts() {
    if !cache_path("rsyslog").exists() {
        return skip("rsyslog");
    }
    let machine = Machine::up();
    let tree = machine.data_dir().join("agent/logs");
    let _shipper = rsyslog(&machine, &tree);
    // Lines of 8 bytes, so that none spans two files.
    let script = "[ -e ran ] && exec sh -c 'seq 1001001 1002000; exec sleep 900'; \
        touch ran; seq 1000001 1001000; exit 1";
    let more = "namespace: shop\nrestart: {delay: 1ms}\noutput: {max_file_size: 4KiB}";
    machine.submit(&script_job("../a b", "service", script, more));
    machine.sandbox.wait_for_lines("shipped", 2000);
    machine.ok(&["job", "restart", "-n", "shop", "../a b", "--all-at-once", "--detach"]);

    let mut shipped = machine.sandbox.wait_for_lines("shipped", 4000);
    shipped.sort();
    let placed = machine.events(&["--kind", "job_scheduled"]);
    let name = "%2E.%2Fa%20b";
    let expected = placed.iter().flat_map(|event| {
        let (tree, attempt) = (tree.display(), event["attempt"].as_str().unwrap());
        let file = format!("{tree}/shop/{name}/{name}/0/{name}.{attempt}.stdout");
        (0..2000).map(move |line| format!("{file}.{} {}", line / 512, 1_000_001 + line))
    });
    let mut expected: Vec<_> = expected.collect();
    expected.sort();
    assert!(shipped == expected, "{} lines, from {}", shipped.len(), shipped[0]);
}

#[test]
fn the_tree_has_only_what_is_kept() {
    let mut machine = Machine::up_in(Sandbox::default(), &["--keep-output", "1ms"]);
    let tree = machine.data_dir().join("agent/logs");
    let script = format!("head -c 20000 /dev/zero; echo > $S/written; {AWAIT_GO}");
    let rotation = "output: {max_file_size: 4KiB, max_files: 2}";
    machine.submit(&script_job("web", "batch", &script, rotation));
    machine.sandbox.wait_for_lines("written", 1);
    let attempt = machine.job("web")["instances"][0]["attempt"].as_str().unwrap().to_owned();
    let kept = [3, 4].map(|number| format!("default/web/web/0/web.{attempt}.stdout.{number}"));
    let wait_for_names = || {
        wait_for("the newest files alone", || match names_under(&tree) {
            names if names == kept => Ok(()),
            names => Err(format!("{names:?}")),
        })
    };
    wait_for_names();

    machine.daemon.kill();
    fs::create_dir_all(tree.join("default/old/old/0")).unwrap();
    fs::write(tree.join("default/old/old/0/old.00000001-5.stdout.0"), "left behind").unwrap();
    machine.start();
    wait_for_names();
    machine.sandbox.write("go", "");
    wait_until("an empty tree", || files_under(&tree).is_empty());
}

#[test]
fn a_sidecar_of_another_user_reads_alloc_logs_and_cannot_redirect_them() {
    let machine = Machine::up();
    fs::create_dir(machine.sandbox.root().join("elsewhere")).unwrap();
    let job = r#"
name: web
kind: batch
tasks:
  app:
    command: head -c 9000000 /dev/zero; echo hello >&2; until [ -L alloc/logs ]; do sleep 0.05; done; head -c 2000000 /dev/zero
    nomad_folders: true
    resources: {disk: 1MiB, disk_max: 4MiB}
  ship:
    command: until grep -s hello alloc/logs/app.stderr.0; do sleep 0.05; done; sleep 2.5; mv alloc/logs alloc/old; ln -s @SANDBOX@/elsewhere alloc/logs
    nomad_folders: true
    user: nobody
    resources: {disk: 1MiB, disk_max: 4MiB}
"#;
    machine.submit(job);
    let job = machine.wait_for_end("web");
    assert_eq!(job["phase"], "completed", "{job}");
    assert_eq!(machine.ok(&["logs", "web", "--task", "ship"]), "web/web/0/ship | hello\n");
    assert_eq!(names_under(&machine.sandbox.root().join("elsewhere")), [""; 0]);
    let names = names_under(&machine.data_dir().join("agent/logs"));
    assert!(names.iter().any(|name| name.ends_with(".stdout.1")), "{names:?}");
}
