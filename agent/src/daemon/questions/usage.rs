//! Measures tasks when somebody asks, so that an unwatched host does no work.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::{FutureExt, future::join_all};
use orch_core::protocol::query::{Reply, TaskUsage};
use orch_reconciler::run::RunId;
use tokio::time::{Instant, sleep, timeout};

use super::Replying;
use crate::{
    drivers::{Driver, Drivers},
    lock,
    supervisor::Usage,
};

/// A result is given again for this long.
const FRESH_FOR: Duration = Duration::from_secs(1);
/// A rate is measured from the last sample if that is younger than this, and else over a pause.
const STALE_AFTER: Duration = Duration::from_secs(15);
const PAUSE: Duration = Duration::from_millis(100);
/// A driver that hangs must not hide the other drivers' tasks. An older Docker engine answers at its
/// next collection, of which it makes one a second.
const DRIVER_PATIENCE: Duration = Duration::from_millis(2200);

type Sample = (Instant, Usage);

#[derive(Clone, Default)]
pub(super) struct Meter(Arc<Mutex<HashMap<RunId, (Sample, TaskUsage)>>>);

impl Meter {
    pub(super) fn read(&self, runs: Vec<RunId>, drivers: &Drivers) -> Replying {
        let (meter, drivers) = (self.clone(), drivers.clone());
        async move {
            let measured = join_all(runs.iter().map(|run| meter.measure(*run, &drivers))).await;
            let known = runs.iter().zip(measured);
            let known = known.filter_map(|(run, usage)| Some((run.attempt, run.task, usage?)));
            Ok(Reply::Usage(known.collect()))
        }
        .boxed()
    }

    pub(super) fn forget_stale(&self) {
        lock(&self.0).retain(|_, ((at, _), _)| at.elapsed() < STALE_AFTER);
    }

    async fn measure(&self, run: RunId, drivers: &Drivers) -> Option<TaskUsage> {
        let sample = async || {
            let usage = timeout(DRIVER_PATIENCE, drivers.usage(run)).await.ok()??;
            Some((Instant::now(), usage))
        };
        let last = lock(&self.0).get(&run).copied();
        let earlier = match last {
            Some(((at, _), usage)) if at.elapsed() < FRESH_FOR => return Some(usage),
            Some((earlier, _)) if earlier.0.elapsed() < STALE_AFTER => earlier,
            _ => {
                let first = sample().await?;
                sleep(PAUSE).await;
                first
            }
        };
        let later = sample().await?;
        let usage = between(earlier, later);
        lock(&self.0).insert(run, (later, usage));
        Some(usage)
    }
}

fn between((then, earlier): Sample, (now, later): Sample) -> TaskUsage {
    let used_micros = later.cpu_micros.saturating_sub(earlier.cpu_micros);
    TaskUsage {
        cpu_millis: used_micros / ((now - then).as_millis() as u64).max(1),
        cpu_time_ms: later.cpu_micros / 1000,
        memory_bytes: later.memory_bytes,
    }
}
