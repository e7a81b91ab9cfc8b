//! Watches the host's memory and disk while attempts run, and names the one that has to go: that
//! which is past its limit, or furthest over its request when the host runs short.

mod disk;
mod disk_use;
mod memory;

use std::{
    collections::BTreeMap,
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

use orch_core::{AttemptId, EndReason};
use orch_reconciler::{
    Claim,
    run::{RunEvent, RunId},
};
use tokio::{
    sync::{Notify, mpsc},
    task::JoinSet,
    time::{Instant, sleep},
};

use super::folders::Retention;
use crate::{drivers::Drivers, lock};

const MIN_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// Measuring is followed by a rest this many times as long.
const REST_FACTOR: u32 = 10;
/// For an attempt that was killed to be gone, before another is looked for.
const KILL_PATIENCE: Duration = Duration::from_secs(3);

pub(super) struct Overrun {
    pub attempt: AttemptId,
    pub reason: Option<EndReason>,
    pub message: String,
}

#[derive(Clone)]
struct Tenant {
    claim: Arc<Claim>,
    /// With their first processes.
    runs: BTreeMap<RunId, u32>,
}

struct Shared {
    tenants: Mutex<BTreeMap<AttemptId, Tenant>>,
    arrived: Notify,
    drivers: Drivers,
    overruns: mpsc::Sender<Overrun>,
}

pub(super) struct Pressure {
    shared: Arc<Shared>,
    overruns: mpsc::Receiver<Overrun>,
    _watches: JoinSet<()>,
}

impl Pressure {
    /// `dir` is the agent's folder.
    pub(super) fn watch(dir: &Path, drivers: Drivers, retention: Arc<Mutex<Retention>>) -> Self {
        let ((sender, overruns), mut _watches) = (mpsc::channel(16), JoinSet::new());
        let (tenants, arrived) = Default::default();
        let shared = Arc::new(Shared { tenants, arrived, drivers, overruns: sender });
        _watches.spawn(memory::watch(shared.clone()));
        _watches.spawn(disk::watch(shared.clone(), dir.into(), retention));
        Pressure { shared, overruns, _watches }
    }

    /// One of its runs is launched or adopted.
    pub(super) fn arrived(&self, claim: &Claim) {
        let new = || Tenant { claim: Arc::new(claim.clone()), runs: BTreeMap::new() };
        lock(&self.shared.tenants).entry(claim.id()).or_insert_with(new);
        self.shared.arrived.notify_waiters();
    }

    pub(super) fn run_changed(&self, event: &RunEvent) {
        let mut tenants = lock(&self.shared.tenants);
        match (event, tenants.get_mut(&event.id().attempt)) {
            (RunEvent::Started { id, pid }, Some(tenant)) => drop(tenant.runs.insert(*id, *pid)),
            (RunEvent::Ended { id, .. }, Some(tenant)) => drop(tenant.runs.remove(id)),
            _ => {}
        }
    }

    pub(super) fn left(&self, attempt: AttemptId) {
        lock(&self.shared.tenants).remove(&attempt);
    }

    pub(super) async fn overrun(&mut self) -> Option<Overrun> {
        self.overruns.recv().await
    }
}

impl Shared {
    fn tenants(&self) -> Vec<Tenant> {
        lock(&self.tenants).values().cloned().collect()
    }

    /// An idle host is not looked at.
    async fn until_occupied(&self) {
        let arrived = self.arrived.notified();
        if lock(&self.tenants).is_empty() {
            arrived.await;
        }
    }

    /// Waits a little for the attempt to be gone.
    async fn evict(&self, overrun: Overrun) {
        let (attempt, deadline) = (overrun.attempt, Instant::now() + KILL_PATIENCE);
        tracing::warn!("killing attempt {attempt}: {}", overrun.message);
        let _ = self.overruns.send(overrun).await;
        let is_here = || lock(&self.tenants).contains_key(&attempt);
        while is_here() && Instant::now() < deadline {
            sleep(MIN_PAUSE / 4).await;
        }
    }
}

/// The time in which a task at full speed could take all that is to spare.
fn pause_for(spare_bytes: u64) -> Duration {
    const BYTES_A_MILLISECOND: u64 = 4 << 20;
    Duration::from_millis(spare_bytes / BYTES_A_MILLISECOND).clamp(MIN_PAUSE, MAX_PAUSE)
}
