//! Orders for the probes of health checks, and their results.

use std::sync::Arc;

use orch_core::{
    AttemptId, Millis, Name, Timestamp,
    spec::{Check, Probe, network_attribute},
};

use super::{Action, Claim, Host, Reconciler, Settings, Variables, launch::launch};
use crate::run::RunId;

/// In place of a check's position: a task's `pre_stop` command is run as a probe is.
const PRE_STOP: usize = usize::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProbeId {
    pub attempt: AttemptId,
    pub(super) check: usize,
    /// Tells a late result from the one that is awaited.
    pub(super) serial: u64,
}

/// To be answered once, with [`Reconciler::probe_finished`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProbeOrder {
    pub id: ProbeId,
    /// A command has its variables replaced.
    pub probe: Probe,
    /// Where a command runs.
    pub run: RunId,
    /// The number of the probe's port, if it has one.
    pub port: u16,
    pub target: ProbeTarget,
    pub timeout: Millis,
    pub namespace: Name,
}

impl ProbeOrder {
    /// The host name that the check gives, which a request and a certificate then have.
    pub fn name(&self) -> Option<&str> {
        match &self.target {
            ProbeTarget::Named(name) if name.parse::<std::net::IpAddr>().is_err() => Some(name),
            _ => None,
        }
    }
}

/// Where a probe's connection goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProbeTarget {
    /// Wherever on the host a task may listen.
    Host,
    /// The host's address on the one network that the port is on.
    Network(String),
    /// The instance's own network if it has one, and this port there.
    Inside(u16),
    /// An address or a name that the check gives.
    Named(String),
}

impl Reconciler {
    /// A failure says why, for people.
    pub fn probe_finished(&mut self, id: ProbeId, result: Result<(), String>, now: Timestamp) {
        if let Some(attempt) = self.attempts.get_mut(&id.attempt) {
            match id.check {
                PRE_STOP => {
                    let (task, run) = ((id.serial >> 32) as u32, id.serial as u32);
                    attempt.pre_stop_ended(RunId { attempt: id.attempt, task, run }, result);
                }
                _ => attempt.probed(id, result, now),
            }
            self.dirty.insert(id.attempt);
        }
    }

    pub(super) fn order_pre_stop(&mut self, run: RunId, host: &impl Host) {
        let Some(claim) = self.claim(run.attempt) else { return };
        let (task, serial) =
            (claim.task(run.task as usize), u64::from(run.task) << 32 | u64::from(run.run));
        let order = ProbeOrder {
            id: ProbeId { attempt: run.attempt, check: PRE_STOP, serial },
            probe: Probe::Command(expanded(&task.pre_stop, run, claim, &self.settings, host)),
            run,
            port: 0,
            target: ProbeTarget::Host,
            timeout: task.kill_timeout_ms,
            namespace: claim.spec.namespace.clone(),
        };
        self.effects.actions.push(Action::Probe(order));
    }

    pub(super) fn order_probes(&mut self, id: AttemptId, now: Timestamp, host: &impl Host) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        for (id, run) in attempt.take_probes(now) {
            let claim = &attempt.claim;
            let check = &claim.group().checks[id.check];
            let mut probe = check.probe.clone();
            if let Probe::Command(command) = &mut probe {
                *command = expanded(command, run, claim, &self.settings, host);
            }
            let (port, target) = destination(check, run, claim, &self.settings);
            let timeout = check.timeout_ms;
            let namespace = claim.spec.namespace.clone();
            self.effects.actions.push(Action::Probe(ProbeOrder {
                id,
                probe,
                run,
                port,
                target,
                timeout,
                namespace,
            }));
        }
        self.timers.extend(attempt.next_probe().map(|at| (at, id)));
    }
}

/// The port on the host, and where to find it.
fn destination(
    check: &Check,
    run: RunId,
    claim: &Claim,
    settings: &Settings,
) -> (u16, ProbeTarget) {
    let Some(label) = check.probe.port() else { return (0, ProbeTarget::Host) };
    let group = claim.group();
    let assigned = claim.progress.placement.ports.get(label).copied();
    let port = assigned.or_else(|| group.literal_port(label)).unwrap_or(0);
    let on_network = |network: &Name| {
        let address = settings.variables.get(&format!("attr.{}", network_attribute(network)));
        address.cloned().map(ProbeTarget::Network)
    };
    let target = match check.address.as_deref() {
        None => group.named_network_of(label).and_then(on_network).unwrap_or(ProbeTarget::Host),
        Some(Check::INSIDE) => ProbeTarget::Inside(
            assigned.and_then(|_| group.port_inside(label, port)).unwrap_or(port),
        ),
        Some(address) => {
            ProbeTarget::Named(Variables::of(run, claim, settings, "".as_ref()).expand(address))
        }
    };
    (port, target)
}

/// The command as the run's task would get it, were it the task's own.
fn expanded(
    command: &[String],
    run: RunId,
    claim: &Claim,
    settings: &Settings,
    host: &impl Host,
) -> Vec<String> {
    let mut claim = claim.clone();
    let group = Arc::make_mut(&mut claim.spec).groups.get_mut(&claim.progress.placement.group);
    if let Some(task) = group.and_then(|group| group.tasks.values_mut().nth(run.task as usize)) {
        task.command = command.to_vec();
    }
    launch(run, &claim, settings, &host.task_dir(run.attempt, run.task)).command
}
