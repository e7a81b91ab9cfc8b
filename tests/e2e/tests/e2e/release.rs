//! `ops/release`, with the binary under test in place of a release build.

use std::{path::Path, process::Command};

use orch_harness::{Daemon, Sandbox, SystemdMachine, binary, has_docker, ops, printed_by, skip};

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
        let page = run(Command::new("zcat").arg(share.join("man/man1/orch-store-backup.1.gz")));
        for part in ["secrets", "orch store backup [OPTIONS] <FILE>", ".SH EXAMPLES"] {
            assert!(page.contains(part), "{page}");
        }
        let nats = run(Command::new(root.join(folder).join("bin/nats-server")).arg("--version"));
        assert!(nats.starts_with("nats-server: v2."), "{nats}");
        let licence =
            sandbox.lines(&format!("{folder}/share/doc/orch/nats-server.LICENSE")).concat();
        assert!(licence.contains("NATS authors") && licence.contains("TERMS AND CONDITIONS"));
        run(Command::new("bash").arg("-n").arg(share.join("bash-completion/completions/orch")));
        let cli =
            sandbox.cli(&format!("{folder}-data")).of_program(root.join(folder).join("bin/orch"));
        let mut daemon = Daemon::new(&cli, &["up"]);
        daemon.start(1);
        assert_eq!(cli.ok(&["run", "--", "echo", "hi"]), "hi\n");
    }
    if has_docker() && rustix::process::geteuid().is_root() {
        an_upgrade_restarts_nothing_and_a_removal_stops_the_unit(package.as_ref());
    } else {
        skip("root and Docker");
    }
}

fn an_upgrade_restarts_nothing_and_a_removal_stops_the_unit(package: &Path) {
    let machine = SystemdMachine::boot("package");
    machine.copy_in(package, "/root/orch.deb");
    machine.run("rm /etc/systemd/system/orch*.service /usr/local/bin/orch");
    // The binary under test may have been built on a newer system than this one.
    let install = "PATH=$PATH:/usr/sbin:/sbin dpkg --force-depends --install /root/orch.deb";
    machine.run(&format!("{install}; systemctl enable --now orch"));
    machine.eventually("orch status");
    machine.run("echo '{name: idle, command: [sleep, 86400]}' | orch run -");
    let daemon = || machine.run("systemctl show --property MainPID --value orch");
    let before = daemon();
    assert!(machine.run(install).contains("systemctl restart orch\n"));
    assert_eq!(daemon(), before);

    let said = machine.run("PATH=$PATH:/usr/sbin:/sbin dpkg --purge orch 2>&1");
    assert!(said.contains("Tasks keep running") && said.contains("/var/lib/orch"), "{said}");
    assert_eq!(daemon(), "0\n");
    assert_eq!(
        machine.run("find /etc/systemd -name 'orch*'; ls /var/lib/orch/cluster.key"),
        "/var/lib/orch/cluster.key\n"
    );
}
