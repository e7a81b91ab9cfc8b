//! W4, footprint: the time to a first job, and orch's own memory when idle and for each task.

use std::{num::NonZeroU32, thread, time::Duration};

use anyhow::Result;
use orch_harness::wait_until;
use serde_json::{Value, json};

use crate::{
    Setting,
    memory::{descendants, pss_mib},
    rig::{Rig, batch_job, timed_start},
};

#[derive(clap::Args)]
pub(crate) struct Sizes {
    #[arg(long, default_value = "100")]
    tasks: NonZeroU32,
    /// Seconds before each reading.
    #[arg(long, default_value = "10")]
    settle: u64,
}

pub(crate) fn measure(setting: &Setting, sizes: &Sizes) -> Result<Value> {
    let tasks = sizes.tasks.get();
    let settled_mib = || {
        thread::sleep(Duration::from_secs(sizes.settle));
        pss_mib(|name| name != "sleep")
    };
    let cold_start = {
        let sandbox = setting.sandbox();
        timed_start(&sandbox.cli("data"), "up")?.1
    };
    let rig = Rig::with_host(setting, sizes.tasks)?;
    let idle = settled_mib();
    let job = batch_job("footprint", tasks, &["/bin/sleep", "900"])?;
    rig.run(async { Ok(rig.client.submit(&job).await?) })?;
    wait_until("the tasks to run", || descendants(|name| name == "sleep").len() == tasks as usize);
    Ok(json!({
        "cold_start_ms": cold_start.as_secs_f64() * 1000.0,
        "idle_mib": idle,
        "task_mib": (settled_mib() - idle) / f64::from(tasks),
    }))
}
