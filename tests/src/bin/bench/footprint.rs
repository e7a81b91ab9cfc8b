//! W4, footprint: the time to a first job, and orch's own memory when idle and for each task.

use std::{
    fs,
    process::{self, Command},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use orch_client::Client;
use orch_tests::harness::{Daemon, Sandbox, binary, parent_of, wait_until};

use crate::{
    Options,
    figure::Figure,
    rig::{Rig, batch_job, runtime},
};

const MAX_MIB_PER_TASK: f64 = 1.0;
const START_PATIENCE: Duration = Duration::from_secs(60);

pub(crate) fn measure(options: &Options) -> Result<Vec<Figure>> {
    let tasks = 100;
    let settle = || thread::sleep(Duration::from_millis(options.size(10_000, 200).into()));
    let cold_start = cold_start(options)?;
    let rig = Rig::up(options, tasks)?;
    settle();
    let idle = pss_mib(|name| name != "sleep");
    rig.submit(&batch_job("footprint", tasks, &["sleep", "900"])?)?;
    wait_until("the tasks to run", || descendants(|name| name == "sleep").len() == tasks as usize);
    settle();
    let per_task = (pss_mib(|name| name != "sleep") - idle) / f64::from(tasks);
    let sleep = pss_mib(|name| name == "sleep") / f64::from(tasks);
    ensure!(per_task <= MAX_MIB_PER_TASK, "each task costs {per_task:.2} MiB of orch's memory");
    let memory = |what: String, orch| Figure { what, orch, floor: sleep, floor_is: "one sleep" };
    Ok(vec![
        cold_start,
        memory("W4 idle server and agent, MiB PSS".into(), idle),
        memory(format!("W4 for each of {tasks} tasks, MiB PSS"), per_task),
    ])
}

/// From starting `orch up` on an empty folder until it has accepted a job.
fn cold_start(options: &Options) -> Result<Figure> {
    let (sandbox, runtime) = (Sandbox::under(&options.folder), runtime()?);
    let (cli, job) = (sandbox.cli("data"), batch_job("first", 1, &["/bin/true"])?);
    let mut daemon = Daemon::new(&cli, &["up"]);
    let start = Instant::now();
    daemon.spawn();
    while let Err(error) = runtime.block_on(Client::local(cli.data_dir()).submit(&job)) {
        ensure!(start.elapsed() < START_PATIENCE, "it does not start: {error}");
        thread::sleep(Duration::from_millis(1));
    }
    let orch = start.elapsed().as_secs_f64() * 1000.0;
    drop(daemon);
    let start = Instant::now();
    Command::new(binary()).arg("--version").output()?;
    let floor = start.elapsed().as_secs_f64() * 1000.0;
    Ok(Figure { what: "W4 cold start, ms".into(), orch, floor, floor_is: "orch --version" })
}

fn descendants(is_wanted: impl Fn(&str) -> bool) -> Vec<u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
    let descends = |pid: &u32| {
        std::iter::successors(parent_of(*pid), |it| parent_of(*it)).any(|it| it == process::id())
    };
    let name = |pid: &u32| fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
    pids.filter(descends).filter(|pid| is_wanted(name(pid).trim())).collect()
}

/// Shared pages are divided among those that use them.
fn pss_mib(is_wanted: impl Fn(&str) -> bool) -> f64 {
    let kib = |pid: u32| {
        let totals = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
        let pss = totals.lines().find_map(|line| line.strip_prefix("Pss:"))?;
        pss.split_whitespace().next()?.parse::<f64>().ok()
    };
    descendants(is_wanted).into_iter().filter_map(kib).sum::<f64>() / 1024.0
}
