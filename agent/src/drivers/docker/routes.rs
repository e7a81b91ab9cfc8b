//! Leads connections from an instance's own network to instances on other hosts.
//!
//! The rules are the kernel's, in the pause container's network namespace. So they need no process, go with
//! the pause container, and leave the host's own rules alone.

use std::io;

use orch_core::AttemptId;
use orch_reconciler::run::Route;

use super::{
    Shared,
    engine::{EngineError, Reply},
    netns::Netns,
};

const CHAIN: &str = "ORCH-PEERS";

impl Shared {
    /// Replaces the attempt's routes in one step. Connections that are open keep theirs.
    pub(super) async fn route(&self, attempt: AttemptId, routes: &[Route]) -> Reply<()> {
        let name = self.pause_container_name(attempt);
        let pause_container = self.engine.get(&format!("/containers/{name}/json")).await?;
        self.check_own(&name, &pause_container["Config"]["Labels"])?;
        let namespace = Netns::At(Netns::path_of(&pause_container));
        replace_rules(namespace, routes).await.map_err(|error| {
            EngineError::refused(format!(
                "cannot route to instances on other hosts, which takes root and iptables: {error}"
            ))
        })
    }
}

async fn replace_rules(namespace: Netns<'_>, routes: &[Route]) -> io::Result<()> {
    let jump = format!("OUTPUT -d {}/{} -j {CHAIN}", Route::STAND_INS.0, Route::STAND_INS.1);
    let check = format!("iptables --wait -t nat -C {jump}");
    let has_jump = namespace.run(&check, "").await.is_ok();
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
    namespace.run("iptables-restore --wait --noflush", &rules).await.map(drop)
}
