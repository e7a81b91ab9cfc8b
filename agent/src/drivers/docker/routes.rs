//! Leads connections from an instance's own network to instances on other hosts.
//!
//! The rules are the kernel's, in the pause container's network namespace. So they need no process, go with
//! the pause container, and leave the host's own rules alone.

use std::{
    fs::File,
    io,
    os::fd::AsFd,
    process::{Output, Stdio},
};

use orch_core::AttemptId;
use orch_reconciler::run::Route;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tokio::{io::AsyncWriteExt, process::Command};

use super::{
    Shared,
    engine::{EngineError, Reply},
};

const CHAIN: &str = "ORCH-PEERS";
const PROGRAMS_IN: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

impl Shared {
    /// Replaces the attempt's routes in one step. Connections that are open keep theirs.
    pub(super) async fn route(&self, attempt: AttemptId, routes: &[Route]) -> Reply<()> {
        let name = self.pause_container_name(attempt);
        let pause_container = self.engine.get(&format!("/containers/{name}/json")).await?;
        self.check_own(&name, &pause_container["Config"]["Labels"])?;
        let namespace =
            pause_container["NetworkSettings"]["SandboxKey"].as_str().unwrap_or_default();
        replace_rules(namespace, routes).await.map_err(|error| {
            EngineError::refused(format!(
                "cannot route to instances on other hosts, which takes root and iptables: {error}"
            ))
        })
    }
}

async fn replace_rules(namespace: &str, routes: &[Route]) -> io::Result<()> {
    let jump = format!("OUTPUT -d {}/{} -j {CHAIN}", Route::STAND_INS.0, Route::STAND_INS.1);
    let check = format!("iptables --wait -t nat -C {jump}");
    let has_jump = run_in(namespace, &check, "").await?.status.success();
    // Naming the chain empties it.
    let mut rules = format!("*nat\n:{CHAIN} - [0:0]\n");
    if !has_jump {
        rules += &format!("-A {jump}\n");
    }
    for protocol in ["tcp", "udp"] {
        for Route { from, to } in routes {
            let matching = format!("-d {} -p {protocol} --dport {}", from.ip(), from.port());
            rules += &format!("-A {CHAIN} {matching} -j DNAT --to-destination {to}\n");
        }
        // Any other port is refused at once, as nothing listens on this one.
        rules += &format!("-A {CHAIN} -p {protocol} -j DNAT --to-destination 127.0.0.1:1\n");
    }
    rules += &format!("-A {CHAIN} -j DNAT --to-destination 127.0.0.1\nCOMMIT\n");
    let restored = run_in(namespace, "iptables-restore --wait --noflush", &rules).await?;
    match restored.status.success() {
        true => Ok(()),
        false => Err(io::Error::other(String::from_utf8_lossy(&restored.stderr).trim().to_owned())),
    }
}

async fn run_in(namespace: &str, words: &str, input: &str) -> io::Result<Output> {
    let (namespace, mut words) = (File::open(namespace)?, words.split(' '));
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words).env("PATH", PROGRAMS_IN).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let enter =
        move || Ok(move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?);
    // SAFETY: it makes one system call, and allocates nothing.
    let mut child = unsafe { command.pre_exec(enter) }.spawn()?;
    if let Some(mut pipe) = child.stdin.take() {
        // A program that stops reading says why.
        let _ = pipe.write_all(input.as_bytes()).await;
    }
    child.wait_with_output().await
}
