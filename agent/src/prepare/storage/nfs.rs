//! Mounts NFS exports with the host's own programs, which agree on a version with the server.

use std::{path::Path, process::Stdio, time::Duration};

use orch_core::spec::NfsExport;
use tokio::{process::Command, time::timeout};

use super::Failure;

const HELPERS: [&str; 2] = ["/sbin/mount.nfs", "/usr/sbin/mount.nfs"];
const TIMEOUT: Duration = Duration::from_secs(60);

pub(super) fn is_possible() -> bool {
    rustix::process::geteuid().is_root() && HELPERS.iter().any(|it| Path::new(it).exists())
}

pub(super) async fn mount(
    export: &NfsExport,
    read_only: bool,
    target: &Path,
) -> Result<(), Failure> {
    // In the background it would succeed with nothing mounted. The agent does the retrying.
    let own = ["fg", "retry=0"].into_iter().chain(read_only.then_some("ro"));
    let flags: Vec<&str> = export.mount_flags.iter().map(String::as_str).chain(own).collect();
    let mut command = Command::new("mount");
    command.args(["-t", "nfs", "-o", &flags.join(","), "--", &export.source()]).arg(target);
    run(command).await.map_err(|why| {
        // The server has answered, or was never asked.
        let lasting = [
            "denied",
            "No such file",
            "not supported",
            "incorrect mount option",
            "Not a directory",
        ];
        let is_transient = !lasting.iter().any(|it| why.contains(it));
        Failure { message: format!("cannot mount {}: {why}", export.source()), is_transient }
    })
}

/// Not lazily: what the task wrote has reached the server once this succeeds.
pub(super) async fn unmount(target: &Path) -> Result<(), Failure> {
    let mut command = Command::new("umount");
    command.arg("--no-canonicalize").arg(target);
    Ok(run(command).await?)
}

async fn run(mut command: Command) -> Result<(), String> {
    let output = command.env("LC_ALL", "C").stdin(Stdio::null()).kill_on_drop(true).output();
    let output = timeout(TIMEOUT, output).await.map_err(|_| "the server does not answer")?;
    match output.map_err(|error| error.to_string())? {
        output if output.status.success() => Ok(()),
        output => Err(String::from_utf8_lossy(&output.stderr).trim().into()),
    }
}
