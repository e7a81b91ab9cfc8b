//! What each running task uses, as metrics. Tasks are measured only when somebody asks.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use orch_core::{JobKey, Name, metrics::Exposition};
use orch_reconciler::{Reconciler, run::RunId};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use crate::{
    drivers::{Driver, Drivers},
    supervisor::Usage,
};

/// Anyone may ask, so a round of measuring serves all who do within this time.
const FRESH_FOR: Duration = Duration::from_secs(1);
/// A driver that hangs costs only its own tasks' series.
const PATIENCE: Duration = Duration::from_secs(4);
const MEASURED_AT_ONCE: usize = 256;

type Round = (Instant, Arc<HashMap<RunId, Usage>>);

#[derive(Clone)]
pub(super) struct TaskMeter {
    drivers: Drivers,
    max_tasks: usize,
    last: Arc<Mutex<Option<Round>>>,
}

/// The tasks that ran at one moment.
pub(super) struct RunningTasks {
    meter: TaskMeter,
    /// The oldest, so that the same ones have series from one scrape to the next.
    named: Vec<Task>,
    count: usize,
}

struct Task {
    run: RunId,
    job: JobKey,
    group: Name,
    index: u32,
    name: Name,
}

impl TaskMeter {
    pub(super) fn new(drivers: Drivers, max_tasks: usize) -> Self {
        TaskMeter { drivers, max_tasks, last: Arc::default() }
    }

    pub(super) fn running(&self, reconciler: &Reconciler) -> RunningTasks {
        let named = reconciler.all_running().take(self.max_tasks).map(|(run, claim)| Task {
            run,
            job: claim.spec.key(),
            group: claim.progress.placement.group.clone(),
            index: claim.progress.placement.index,
            name: claim.task_name(run.task as usize).clone(),
        });
        let count = reconciler.all_running().count();
        RunningTasks { meter: self.clone(), named: named.collect(), count }
    }

    async fn measure(&self, runs: Vec<RunId>) -> Arc<HashMap<RunId, Usage>> {
        let mut last = self.last.lock().await;
        if let Some((_, known)) = last.as_ref().filter(|(at, _)| at.elapsed() < FRESH_FOR) {
            return known.clone();
        }
        let asked = stream::iter(runs).map(|run| {
            let usage = self.drivers.usage(run);
            async move { Some((run, usage.await?)) }
        });
        let answers = asked.buffer_unordered(MEASURED_AT_ONCE).take_until(sleep(PATIENCE));
        let known = answers.filter_map(std::future::ready).collect().await;
        last.insert((Instant::now(), Arc::new(known))).1.clone()
    }
}

impl RunningTasks {
    pub(super) async fn add_to(&self, page: &mut Exposition) {
        let usage = self.meter.measure(self.named.iter().map(|it| it.run).collect()).await;
        let measured = self.named.iter().filter_map(|task| Some((task, usage.get(&task.run)?)));
        let measured: Vec<_> = measured.collect();
        page.gauge("agent_unmeasured_tasks", "Running tasks that have no series of their own.")
            .is((self.count - measured.len()) as u64);
        let mut cpu = page.counter("task_cpu_seconds_total", "Processor time of a task's run.");
        for (task, usage) in &measured {
            task.labelled(|labels| cpu.sample_thousandths(labels, usage.cpu_micros / 1000));
        }
        let help = "How long its CPU limit has held a task's run back.";
        let mut throttled = page.counter("task_cpu_throttled_seconds_total", help);
        for (task, micros) in measured.iter().filter_map(|it| Some((it.0, it.1.throttled_micros?)))
        {
            task.labelled(|labels| throttled.sample_thousandths(labels, micros / 1000));
        }
        let mut memory = page.gauge("task_memory_bytes", "The memory that a task uses.");
        for (task, usage) in &measured {
            task.labelled(|labels| memory.sample(labels, usage.memory_bytes));
        }
    }
}

impl Task {
    /// An instance has two attempts on one host while the next starts before the last stops.
    fn labelled(&self, sample: impl FnOnce(&[(&str, &str)])) {
        sample(&[
            ("namespace", &self.job.namespace),
            ("job_name", &self.job.name),
            ("group", &self.group),
            ("index", &self.index.to_string()),
            ("task", &self.name),
            ("attempt", &self.run.attempt.to_string()),
        ]);
    }
}
