//! What earlier agents have left on the host, which the journal may not know in full.

use std::{collections::BTreeSet, fs, io};

use orch_core::AttemptId;
use orch_reconciler::{Claim, run::Traces};

use super::Agent;
use crate::{
    drivers::Driver,
    journal::{Journal, Past},
    prepare::wipe_secrets,
    supervisor::Processes,
};

/// Of every attempt that is not known to be over.
pub(super) fn traces(
    processes: &Processes,
    journal: &mut Journal,
    past: &Past,
) -> io::Result<Traces> {
    let claimed: BTreeSet<_> = journal.claims().map(Claim::id).collect();
    let on_disk = processes.attempts_on_disk()?;
    let over = past.attempts();
    // An older journal would have such an attempt go on from where it was then.
    journal.release(claimed.intersection(&over).copied().collect());
    let open = on_disk.into_iter().filter(|id| claimed.contains(id) || !over.contains(id));
    let traces = processes.traces(open)?;
    let unclaimed = traces.iter().filter(|(id, _)| !claimed.contains(id));
    let alive = unclaimed.filter(|(_, tasks)| tasks.values().any(|trace| trace.is_alive)).count();
    if alive > 0 {
        tracing::warn!(
            attempts = alive,
            "found running tasks that have no claim; once a server answers, those that it still \
             wants are adopted and the others are stopped"
        );
    }
    Ok(traces)
}

impl Agent {
    /// Clears up after an attempt that had no claim.
    pub(super) fn forget_unclaimed(&mut self, attempt: AttemptId) {
        self.machine.drivers.attempt_ended(attempt);
        self.storage.attempt_ended(attempt);
        let first = self.machine.processes.task_dir(attempt, 0);
        let entries = first.parent().into_iter().flat_map(fs::read_dir).flatten().flatten();
        for entry in entries {
            let path = entry.path();
            if path.extension().is_some_and(|it| it == "given" || it == "secrets" || it == "memory")
                && let Err(error) = wipe_secrets(&path.with_extension(""))
            {
                tracing::warn!("cannot remove the secrets of attempt {attempt}: {error}");
            }
        }
    }
}
