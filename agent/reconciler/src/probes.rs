//! Orders for the probes of health checks, and their results.

use std::sync::Arc;

use orch_core::{AttemptId, Millis, Name, Timestamp, spec::Probe};

use super::{Action, Claim, Host, Reconciler, Settings, launch::launch};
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
    pub timeout: Millis,
    pub namespace: Name,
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
            let label = match &mut probe {
                Probe::Http(http) => Some(&http.port),
                Probe::Tcp { port } => Some(&*port),
                Probe::Command(command) => {
                    *command = expanded(command, run, claim, &self.settings, host);
                    None
                }
            };
            let port = label.and_then(|label| claim.progress.placement.ports.get(label));
            let (port, timeout) = (port.copied().unwrap_or(0), check.timeout_ms);
            let namespace = claim.spec.namespace.clone();
            self.effects.actions.push(Action::Probe(ProbeOrder {
                id,
                probe,
                run,
                port,
                timeout,
                namespace,
            }));
        }
        self.timers.extend(attempt.next_probe().map(|at| (at, id)));
    }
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
