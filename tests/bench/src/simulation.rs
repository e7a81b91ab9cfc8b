//! `orch simulate` on a made-up week, from its start to its exit.

use std::{fmt::Write, time::Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::Setting;

const CORES: u64 = 32;
const DAY: u64 = 24 * 3600;

#[derive(clap::Args)]
pub(crate) struct Sizes {
    #[arg(long, default_value = "100000")]
    tasks: u64,
    #[arg(long, default_value = "1000")]
    hosts: u64,
    #[arg(long, default_value = "7")]
    days: u64,
    /// The percent of all cores that the work asks for. Most of it comes by day, and queues then.
    #[arg(long, default_value = "80")]
    load: u64,
}

/// Each task is a job of its own, which costs the most.
fn trace(sizes: &Sizes) -> Result<String> {
    let (mut rng, mut text) = (fastrand::Rng::with_seed(1), String::new());
    let cores = [1, 2, 4, 8, 16, 32];
    let core_seconds = sizes.hosts * CORES * sizes.days * DAY * sizes.load / 100;
    let mean_run = core_seconds * cores.len() as u64 / (sizes.tasks * cores.iter().sum::<u64>());
    writeln!(text, "submit,run_time,time_limit,cpu,memory_gib,queue")?;
    for _ in 0..sizes.tasks {
        let hours = if rng.bool() { 8 * 3600..18 * 3600 } else { 0..DAY };
        let submit = rng.u64(..sizes.days) * DAY + rng.u64(hours);
        let run = 1 + (-(1.0 - rng.f64()).ln() * mean_run as f64) as u64;
        let (cpu, limit) = (cores[rng.usize(..cores.len())], run * rng.u64(1..4));
        writeln!(
            text,
            "{submit},{run},{limit},{cpu},{},team-{}",
            cpu * rng.u64(1..5),
            rng.u8(..4)
        )?;
    }
    Ok(text)
}

pub(crate) fn measure(setting: &Setting, sizes: &Sizes) -> Result<Value> {
    let sandbox = setting.sandbox();
    sandbox.write("jobs.csv", trace(sizes)?);
    sandbox.write("hosts.csv", format!("count,cpu,memory_gib\n{},{CORES},128\n", sizes.hosts));
    let line = ["simulate", "--trace", "jobs.csv", "--hosts", "hosts.csv", "--json"];
    let start = Instant::now();
    let output = sandbox.cli("none").command(&line).current_dir(sandbox.root()).output()?;
    let took = start.elapsed();

    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let simulated = &serde_json::from_slice::<Value>(&output.stdout)?["simulated"];
    ensure!(simulated["tasks"] == sizes.tasks, "only {} tasks started", simulated["tasks"]);
    Ok(json!({
        "seconds": took.as_secs_f64(),
        "wait_mean_s": simulated["wait_mean_s"],
        "utilisation": simulated["utilisation"],
        "evictions": simulated["evictions"],
    }))
}
