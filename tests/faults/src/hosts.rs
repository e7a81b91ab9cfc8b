//! Faults of agents.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use orch_harness::{Cli, Member, Witness, wait_until};
use rustix::process::Signal;
use serde_json::Value;

use crate::{
    AT_MOST_ONE, announce, hold,
    network::Network,
    plan::{HostFault, Step},
};

pub(crate) struct Hosts<'a> {
    pub(crate) agents: &'a mut [Member],
    /// Each server's CLI. Any of them may be down, frozen or behind.
    pub(crate) observers: Vec<Cli>,
    pub(crate) network: &'a Network,
    pub(crate) witness: &'a Witness,
    /// Holds back the control plane's next fault. Each election gives every host a new timeout, so
    /// a run of them would keep a host from ever being lost.
    pub(crate) needs_calm: &'a AtomicBool,
    pub(crate) start: Instant,
}

impl Hosts<'_> {
    /// Hits a host with an at-most-one copy, if there is one just now.
    pub(crate) fn suffer(&mut self, step: &Step<HostFault>) {
        use HostFault::*;
        let copies = self.witness.live(AT_MOST_ONE);
        let host = copies.get(step.pick % copies.len().max(1)).map(|copy| &copy.host);
        let position = self.agents.iter().position(|agent| Some(&agent.name) == host);
        let victim = &mut self.agents[position.unwrap_or(step.pick % self.agents.len())];
        announce(self.start, step.fault, &victim.name);
        match step.fault {
            KillAgent | KillAgentUntilLost => victim.daemon.kill(),
            FreezeAgent => victim.daemon.signal(Signal::STOP),
            IsolateBriefly | IsolateUntilLost => self.network.isolate(victim),
        }
        if matches!(step.fault, IsolateUntilLost | KillAgentUntilLost) {
            self.needs_calm.store(true, Ordering::Relaxed);
            wait_for_state(&self.observers, &victim.name, "lost");
            self.needs_calm.store(false, Ordering::Relaxed);
        }
        hold(step.lasts);
        match step.fault {
            KillAgent | KillAgentUntilLost => victim.daemon.spawn(),
            FreezeAgent => victim.daemon.signal(Signal::CONT),
            IsolateBriefly | IsolateUntilLost => self.network.heal(victim),
        }
        wait_for_state(&self.observers, &victim.name, "ready");
        hold(step.lasts);
    }
}

fn wait_for_state(observers: &[Cli], name: &str, state: &str) {
    let mut turns = observers.iter().cycle();
    wait_until(&format!("{name} to be {state}"), || {
        // Asking costs a process, and the members need the processor more.
        hold(Duration::from_millis(200));
        let status = turns.next().unwrap().status();
        let is_so = |host: &Value| host["name"] == name && host["state"] == state;
        status.is_ok_and(|status| status["hosts"].as_array().unwrap().iter().any(is_so))
    });
}
