//! `ops/release`, with the binary under test in place of a release build.

use std::process::Command;

use orch_tests::harness::{Daemon, Sandbox, binary, ops, printed_by};

#[track_caller]
fn run(command: &mut Command) -> String {
    printed_by(command).unwrap()
}

#[test]
fn the_archive_and_the_package_hold_an_orch_that_runs_a_job_and_all_that_goes_with_it() {
    let sandbox = Sandbox::default();
    let (root, script) = (sandbox.root(), ops("release"));
    // Compressing the symbols would take most of the time.
    run(Command::new("strip").arg(binary()).arg("-o").arg(root.join("orch")));
    let made =
        run(Command::new(script).arg(root.join("dist")).env("ORCH_BINARY", root.join("orch")));
    let [archive, package] = made.lines().collect::<Vec<_>>()[..] else { panic!("{made}") };
    run(Command::new("dpkg-deb").args(["--extract", package]).arg(root));
    let unpack = ["--extract", "--strip-components=1", "--one-top-level=local", "--file", archive];
    run(Command::new("tar").args(unpack).current_dir(root));

    for (folder, prefix) in [("usr", "/usr"), ("local", "/usr/local")] {
        let unit = sandbox.lines(&format!("{folder}/lib/systemd/system/orch.service"));
        assert!(
            unit.iter().any(|line| line.starts_with(&format!("ExecStart={prefix}/bin/orch up")))
        );
        let share = root.join(folder).join("share");
        assert!(
            run(Command::new("zcat").arg(share.join("man/man1/orch-store-backup.1.gz")))
                .contains("secrets")
        );
        run(Command::new("bash").arg("-n").arg(share.join("bash-completion/completions/orch")));
        let cli =
            sandbox.cli(&format!("{folder}-data")).of_program(root.join(folder).join("bin/orch"));
        let mut daemon = Daemon::new(&cli, &["up"]);
        daemon.start(1);
        assert_eq!(cli.ok(&["run", "--", "echo", "hi"]), "hi\n");
    }
}
