//! A machine with a real systemd: a container without a network, with the units of ops/systemd.

use std::{
    path::Path,
    process::{self, Command, Stdio},
};

use super::{binary, ops, wait_for};

/// systemd gets a cgroup v2 tree whose root is the container's own cgroup, on any kind of host.
const V2: &str = "mount -t cgroup2 none .";
/// The same of cgroup v1, with only its memory controller. The host must have both trees.
const V1: &str = "mkdir memory systemd && mount -t cgroup -o memory none memory \
                  && mount -t cgroup -o none,name=systemd none systemd";

pub fn has_docker() -> bool {
    Command::new("docker").arg("info").output().is_ok_and(|output| output.status.success())
}

/// Dropping it removes the container and its image.
pub struct SystemdMachine {
    name: String,
}

impl SystemdMachine {
    /// Takes root and Docker. `label` tells this process's machines apart.
    pub fn boot(label: &str) -> Self {
        Self::boot_with(label, V2)
    }

    pub fn boot_with_cgroup_v1(label: &str) -> Self {
        Self::boot_with(label, V1)
    }

    fn boot_with(label: &str, mount: &str) -> Self {
        let boot = format!(
            "mount -t tmpfs none /sys/fs/cgroup && (cd /sys/fs/cgroup && {mount}) \
             && exec /lib/systemd/systemd --unit=basic.target"
        );
        let machine = SystemdMachine { name: format!("orch-test-{}-{label}", process::id()) };
        let name = machine.name.as_str();
        let script = r#"source "$1"; source ops/image.sh; make_systemd_image "$2" "$3""#;
        let mut make = Command::new("bash");
        make.args(["-c", script, "bash"]).arg(ops("setup.sh")).arg(name).arg(binary());
        printed_by(&mut make).unwrap();
        let mut run = Command::new("docker");
        run.args(["run", "--detach", "--name", name, "--hostname", label, "--network", "none"]);
        run.args(["--cgroupns", "private", "--cap-add", "SYS_ADMIN", "--env", "container=docker"]);
        run.args(["--security-opt", "apparmor=unconfined", "--tmpfs", "/run", "--tmpfs", "/tmp"]);
        printed_by(run.args([name, "sh", "-c", &boot])).unwrap();
        machine.eventually("systemctl is-active basic.target");
        machine
    }

    /// Shuts down in order, and starts again. Its boot ID stays, being that of the real machine.
    pub fn reboot(&self) {
        let docker = |arguments: &[&str]| printed_by(Command::new("docker").args(arguments));
        let _may_end_with_the_machine = self.try_run("systemctl poweroff");
        wait_for("the machine to be off", || {
            let state = docker(&["inspect", "--format", "{{.State.Status}}", &self.name])?;
            if state.trim() == "exited" { Ok(()) } else { Err(state) }
        });
        docker(&["start", &self.name]).unwrap();
        self.eventually("systemctl is-active basic.target");
    }

    pub fn copy_in(&self, file: &Path, to: &str) {
        let to = format!("{}:{to}", self.name);
        printed_by(Command::new("docker").arg("cp").arg(file).arg(to)).unwrap();
    }

    /// What a script printed. It stops at its first failure, and must have none.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        self.try_run(script).unwrap_or_else(|error| panic!("{error}\n{}", self.journal()))
    }

    #[track_caller]
    pub fn eventually(&self, script: &str) -> String {
        wait_for(script, || self.try_run(script).map_err(|error| error + &self.journal()))
    }

    fn try_run(&self, script: &str) -> Result<String, String> {
        let shell = ["exec", &self.name, "timeout", "90", "bash", "-euc", script];
        printed_by(Command::new("docker").args(shell))
    }

    fn journal(&self) -> String {
        self.try_run("journalctl --lines 40 --unit 'orch*'").unwrap_or_else(|error| error)
    }
}

impl Drop for SystemdMachine {
    fn drop(&mut self) {
        for removal in ["rm", "rmi"] {
            let _ = Command::new("docker").args([removal, "--force", &self.name]).output();
        }
    }
}

/// The standard output of a command that succeeds, or else all that it printed.
pub fn printed_by(command: &mut Command) -> Result<String, String> {
    let output = command.stdin(Stdio::null()).output().map_err(|error| error.to_string())?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    if output.status.success() {
        return Ok(stdout.into_owned());
    }
    Err(format!("{command:?}: {}\n{stdout}{stderr}", output.status))
}
