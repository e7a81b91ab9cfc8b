//! The experiment of "Beware of Fragmentation" (Weng et al., USENIX ATC 2023), on its two files.
//!
//! The tasks are shuffled, and more are drawn until they ask for 130% of the GPUs. They arrive one by
//! one, none ends, and one that does not fit is dropped. The figure is the part of the GPUs placed.

use std::{fs, num::NonZeroUsize, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use orch_api::SubmitJob;
use orch_core::{
    Command, FormatVersion, HostInfo, HostState, Name, Resources, format_cores,
    spec::{JobKind, JobSpec},
};
use orch_harness::Daemon;
use serde_json::{Value, json};

use crate::{Setting, figure::processor_time, placement::Cluster, rig::Rig};

const DEMAND_PERCENT: u64 = 130;

type Hosts = Vec<(Name, Arc<HostInfo>)>;

#[derive(clap::Args)]
pub(crate) struct Experiment {
    /// Such as openb_node_list_gpu_node.csv
    hosts: PathBuf,
    /// Such as openb_pod_list_default.csv
    tasks: PathBuf,
    #[arg(long, default_value = "10", value_parser = clap::value_parser!(u64).range(1..))]
    seeds: u64,
    /// Take only every Nth host.
    #[arg(long, value_name = "N", default_value = "1")]
    every: NonZeroUsize,
    /// Run a server, an agent for each host, and a process for each task.
    #[arg(long)]
    agents: bool,
}

#[derive(Clone)]
struct Task {
    resources: Resources,
    gpu_millis: u64,
    models: Vec<String>,
}

impl Task {
    fn spec(&self, number: usize) -> Result<JobSpec> {
        let command = vec!["sleep".into(), "3600".into()];
        let mut spec =
            JobSpec::of_one_task(format!("task-{number}").parse()?, JobKind::Batch, command);
        for task in spec.groups.values_mut().flat_map(|it| it.tasks.values_mut()) {
            task.resources = self.resources;
            task.ask_for_gpus(self.gpu_millis).map_err(|why| anyhow!(why))?;
            task.gpu.models.clone_from(&self.models);
        }
        Ok(spec)
    }
}

/// Unlike a simulation, it takes the tasks that never started too.
fn read_tasks(text: &str) -> Result<Vec<Task>> {
    let mut rows =
        text.trim_start_matches('\u{feff}').lines().map(|it| Vec::from_iter(it.split(',')));
    let header = rows.next().context("it is empty")?;
    let task = |row: Vec<&str>| {
        let cell = |name| row.get(header.iter().position(|it| *it == name)?).copied();
        let number = |name| -> Result<u64> {
            let number = cell(name).and_then(|it| it.parse::<u32>().ok());
            number.map(u64::from).with_context(|| format!("no whole {name} in {}", row.join(",")))
        };
        let models = cell("gpu_spec").unwrap_or("").split('|').filter(|it| !it.is_empty());
        Ok(Task {
            resources: Resources {
                cpu_millis: number("cpu_milli")?.max(1),
                memory_bytes: number("memory_mib")?.max(1) << 20,
                disk_bytes: 0,
            },
            gpu_millis: number("num_gpu")? * number("gpu_milli")?,
            models: models.map(Into::into).collect(),
        })
    };
    rows.filter(|row| row.len() > 1).map(task).collect()
}

fn arrivals(tasks: &[Task], total: u64, seed: u64) -> Vec<Task> {
    let (mut rng, mut shuffled, mut asked) = (fastrand::Rng::with_seed(seed), tasks.to_vec(), 0);
    rng.shuffle(&mut shuffled);
    let drawn = std::iter::repeat_with(|| tasks[rng.usize(..tasks.len())].clone());
    let is_within = |task: &Task| {
        asked += task.gpu_millis;
        asked * 100 <= total * DEMAND_PERCENT
    };
    shuffled.into_iter().chain(drawn).take_while(is_within).collect()
}

pub(crate) fn measure(setting: &Setting, experiment: &Experiment) -> Result<Value> {
    let read =
        |path: &PathBuf| fs::read_to_string(path).with_context(|| path.display().to_string());
    let hosts = orch_jobfile::read_trace_hosts(read(&experiment.hosts)?.as_bytes())
        .map_err(|why| anyhow!(why))?;
    let hosts: Hosts = hosts.into_iter().step_by(experiment.every.get()).collect();
    let tasks = read_tasks(&read(&experiment.tasks)?).context("cannot read the tasks")?;
    let total: u64 = hosts.iter().map(|(_, info)| info.size().gpu_millis()).sum();
    ensure!(total > 0 && tasks.iter().any(|it| it.gpu_millis > 0), "both files need GPUs");
    let (mut percents, mut costs) = (Vec::new(), [0.0; 2]);
    for seed in 1..=experiment.seeds {
        let arrivals = arrivals(&tasks, total, seed);
        let placed = if experiment.agents {
            with_agents(setting, &hosts, &arrivals)?
        } else {
            let (placed, micros) = in_process(&hosts, &arrivals)?;
            costs[0] += micros;
            costs[1] += without_gpus(&hosts, &arrivals)?;
            placed
        };
        percents.push(100.0 * placed as f64 / total as f64);
    }
    let mean = |sum: f64| sum / percents.len() as f64;
    let mut figures = json!({"hosts": hosts.len(), "percent": mean(percents.iter().sum()), "each seed": percents});
    if !experiment.agents {
        figures["µs each placement"] = mean(costs[0]).into();
        figures["µs each without GPUs"] = mean(costs[1]).into();
        figures["ratio"] = (costs[0] / costs[1]).into();
    }
    Ok(figures)
}

/// The GPU that is placed, and the microseconds from a task's submission to its running.
fn in_process(hosts: &Hosts, arrivals: &[Task]) -> Result<(u64, f64)> {
    let mut cluster = Cluster::empty();
    for (host, info) in hosts.iter().cloned() {
        let info =
            Arc::new(HostInfo { understands: FormatVersion::NEWEST, ..HostInfo::clone(&info) });
        cluster.decide(Command::JoinHost { host, info, attempts: Vec::new() })?;
    }
    cluster.settle()?;
    let (mut placed, mut count, mut took) = (0, 0, Duration::ZERO);
    for (number, task) in arrivals.iter().enumerate() {
        let (spec, began) = (task.spec(number)?, processor_time());
        let job = cluster.submit(&spec)?;
        cluster.settle()?;
        if cluster.running(&job) == 1 {
            (placed, count, took) =
                (placed + task.gpu_millis, count + 1, took + (processor_time() - began));
        } else {
            cluster.decide(Command::StopJob { job, purge: true })?;
            cluster.settle()?;
        }
    }
    Ok((placed, took.as_secs_f64() * 1e6 / f64::from(count.max(1))))
}

/// The cost of the same tasks on the same hosts, if neither had GPUs.
fn without_gpus(hosts: &Hosts, arrivals: &[Task]) -> Result<f64> {
    let bare = |info: &HostInfo| Arc::new(HostInfo { devices: Default::default(), ..info.clone() });
    let hosts = hosts.iter().map(|(name, info)| (name.clone(), bare(info))).collect();
    let plain = |task: &Task| Task { resources: task.resources, gpu_millis: 0, models: Vec::new() };
    Ok(in_process(&hosts, &Vec::from_iter(arrivals.iter().map(plain)))?.1)
}

fn with_agents(setting: &Setting, hosts: &Hosts, arrivals: &[Task]) -> Result<u64> {
    let rig = Rig::without_hosts(setting)?;
    let (url, token) = (rig.url.as_ref().context("no address")?, rig.cli.token("agent", &[]));
    let mut agents = Vec::new();
    for (number, (name, info)) in hosts.iter().enumerate() {
        let mut args = vec!["agent".into(), "--no-docker".into(), "--no-gpus".into()];
        args.extend([
            format!("--name={name}"),
            format!("--data-dir={}", rig.root.join(format!("host-{number}")).display()),
            format!("--cpu={}", format_cores(info.capacity.cpu_millis)),
            format!("--memory={}B", info.capacity.memory_bytes),
            format!("--device=gpu={}", info.size().gpu_millis() / 1000),
        ]);
        args.extend(info.labels.iter().map(|(key, value)| format!("--label={key}={value}")));
        let mut agent = Daemon::new(
            &rig.cli.remote(url, &token),
            &Vec::from_iter(args.iter().map(String::as_str)),
        );
        agent.spawn();
        agents.push(agent);
    }
    rig.run(async {
        let is_ready = |host: &&orch_api::HostSummary| host.state == HostState::Ready;
        while rig.client.hosts().await?.iter().filter(is_ready).count() < hosts.len() {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        let mut placed = 0;
        for (number, task) in arrivals.iter().enumerate() {
            let job = SubmitJob::new(task.spec(number)?, false);
            rig.client.submit(&job).await?;
            let mut changes = rig.client.watch_job(&job.spec.key()).await?;
            loop {
                let now = changes.next().await?.context("the job is gone")?;
                ensure!(!now.phase.is_finished(), "a task has ended: {now:?}");
                if now.counts.running > 0 {
                    placed += task.gpu_millis;
                    break;
                } else if now.blocked {
                    rig.client.stop(&job.spec.key(), true).await?;
                    break;
                }
            }
        }
        Ok(placed)
    })
}
