//! What a placement costs the leader as the cluster grows, and beside a backlog. It runs in this
//! process, with hosts that agree to everything, and counts processor time.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use orch_core::{spec::JobSpec, *};
use orch_projections::{HostModel, Leader, Settings};
use serde_json::{Map, Value};

use crate::figure::processor_time;

const HOSTS_IN_A_RACK: u32 = 40;
/// Of each host's 16, before anything is measured.
const FILLED_CORES: u32 = 4;

#[derive(clap::Args)]
pub(crate) struct Sizes {
    #[arg(long, value_delimiter = ',', default_value = "100,1000,10000")]
    hosts: Vec<u32>,
    #[arg(long, default_value = "10", value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Instances in a crash loop, beside which a new service is placed.
    #[arg(long, default_value = "1000")]
    crashing: u32,
    /// Jobs that fit nowhere, likewise.
    #[arg(long, default_value = "100000")]
    waiting: u32,
    /// Waiting jobs of mixed sizes and gangs, beside which short tasks run.
    #[arg(long, value_delimiter = ',', default_value = "500,50000")]
    backlog: Vec<u32>,
}

pub(crate) fn measure(sizes: &Sizes) -> Result<Value> {
    let mut figures = Map::new();
    for &hosts in &sizes.hosts {
        let mut cluster = Cluster::filled(hosts)?;
        for (policy, rules) in [("packed", ""), ("spread", "spread: [rack]")] {
            for count in [100, 1] {
                let costs = cluster.cost(count, rules, sizes.rounds)?;
                for (unit, cost) in ["events", "µs"].into_iter().zip(costs) {
                    let what = format!("{count} {policy}, {hosts} hosts, {unit} each");
                    figures.insert(what, cost.into());
                }
            }
        }
    }
    for waiting in [0, sizes.waiting] {
        let what = format!("new service beside {waiting} waiting jobs, ms");
        figures.insert(what, new_service_ms(sizes.crashing, waiting)?.into());
    }
    for &backlog in &sizes.backlog {
        figures.insert(
            format!("task beside {backlog} mixed jobs and gangs, µs"),
            task_micros(backlog)?.into(),
        );
    }
    Ok(figures.into())
}

/// From submission to completion. No two neighbours in the backlog are of one size, and a third are gangs.
fn task_micros(backlog: u32) -> Result<f64> {
    const TASKS: u32 = 500;
    let mut cluster = Cluster::filled(10)?;
    for number in 0..backlog {
        let (millis, mib) = (12_001 + number % 3989, 64 + number % 1009);
        let gang = if number % 3 == 0 {
            format!("count: {0}, min_available: {0},", 2 + number % 7)
        } else {
            String::new()
        };
        cluster.submit(&job(&format!(
            "kind: batch, {gang} resources: {{cpu: {}, memory: {mib}MiB}}",
            f64::from(millis) / 1000.0
        ))?)?;
    }
    cluster.settle()?;
    let (task, began) = (job("kind: batch, resources: {cpu: 1}")?, processor_time());
    for _ in 0..TASKS {
        let key = cluster.submit(&task)?;
        cluster.settle()?;
        ensure!(cluster.running(&key) == 1, "a task did not start");
        let state = cluster.leader.state().clone();
        for attempt in state.attempts_of_job(state.job(&key).context("no task")?) {
            let done = HostModel::status(&state, attempt, InstanceState::Succeeded);
            cluster.reports.push(HostModel::report(attempt, done));
        }
        cluster.settle()?;
    }
    Ok((processor_time() - began).as_secs_f64() * 1e6 / f64::from(TASKS))
}

/// The slowest of several, each submitted just as every crash loop fails again.
fn new_service_ms(crashing: u32, waiting: u32) -> Result<f64> {
    let mut cluster = Cluster::filled(100)?;
    let looping = cluster.submit(&job(&format!("count: {crashing}"))?)?;
    let reasons = ["resources: {cpu: 15}", "resources: {cpu: 64}", "constraints: [gpu = yes]"];
    let unplaceable = reasons.into_iter().map(job).collect::<Result<Vec<_>>>()?;
    for spec in unplaceable.iter().cycle().take(waiting as usize) {
        cluster.submit(spec)?;
    }
    let (service, mut slowest) = (job("count: 1")?, Duration::ZERO);
    for _ in 0..5 {
        while cluster.running(&looping) < crashing {
            cluster.pass_a_second()?;
        }
        let (state, began) = (cluster.leader.state().clone(), processor_time());
        let attempts = state.attempts_of_job(state.job(&looping).context("no crash loop")?);
        for attempt in attempts.filter(|attempt| attempt.is_live()) {
            let failed = HostModel::status(&state, attempt, InstanceState::Failed);
            let (host, report) = HostModel::report(attempt, failed);
            cluster.decide(Command::Report { host, report })?;
        }
        let key = cluster.submit(&service)?;
        cluster.settle()?;
        slowest = slowest.max(processor_time() - began);
        ensure!(cluster.running(&key) == 1, "the new service did not start");
    }
    Ok(slowest.as_secs_f64() * 1000.0)
}

fn job(fields: &str) -> Result<JobSpec> {
    named_job("job", fields)
}

pub(crate) fn named_job(name: &str, fields: &str) -> Result<JobSpec> {
    let file = format!("{{name: {name}, command: [x], {fields}}}");
    let mut jobs = orch_jobfile::read("job.yaml", file.as_bytes()).map_err(|it| anyhow!("{it}"))?;
    jobs.pop().context("no job")
}

pub(crate) struct Cluster {
    leader: Leader,
    now: Timestamp,
    hosts: HostModel,
    /// What the hosts have yet to say.
    reports: Vec<(Name, Report)>,
    /// Kept as a server keeps it, since a state that is shared costs more to change.
    committed: State,
}

impl Cluster {
    pub(crate) fn empty() -> Self {
        let (now, settings) = (Timestamp(1_800_000_000_000), Settings::default());
        let leader = Leader::new(State::default(), Name::DEFAULT, Generation(1), &settings, now);
        Cluster {
            leader,
            now,
            hosts: HostModel::default(),
            reports: Vec::new(),
            committed: State::default(),
        }
    }

    fn filled(hosts: u32) -> Result<Self> {
        let mut cluster = Cluster::empty();
        for number in 0..hosts {
            let info = Arc::new(HostInfo {
                capacity: Resources {
                    cpu_millis: 16_000,
                    memory_bytes: 64 << 30,
                    disk_bytes: 1 << 40,
                },
                labels: [("rack".into(), (number / HOSTS_IN_A_RACK).to_string())].into(),
                understands: orch_core::FormatVersion::NEWEST,
                ..HostInfo::default()
            });
            let host = Name::new(&format!("host-{number}"))?;
            cluster.decide(Command::JoinHost { host, info, attempts: Vec::new() })?;
        }
        cluster.submit(&job(&format!("kind: system, resources: {{cpu: {FILLED_CORES}}}"))?)?;
        cluster.settle()?;
        Ok(cluster)
    }

    /// Events and microseconds for each placement, from submission to running. A round places 100
    /// instances and stops them again. The first, which builds the index of hosts, does not count.
    fn cost(&mut self, count: u32, rules: &str, rounds: u32) -> Result<[f64; 2]> {
        let spec = job(&format!("count: {count}, resources: {{cpu: 1}}, {rules}"))?;
        let mut costs = Vec::new();
        for _ in 0..=rounds {
            let (first_event, began) = (self.leader.state().next_seq(), processor_time());
            let mut jobs = Vec::new();
            for _ in 0..100 / count {
                jobs.push(self.submit(&spec)?);
                self.settle()?;
            }
            let micros = (processor_time() - began).as_secs_f64() * 1e6;
            costs.push([(self.leader.state().next_seq() - first_event) as f64, micros]);
            for job in jobs {
                ensure!(self.running(&job) == count, "{job} was not placed");
                self.decide(Command::StopJob { job, purge: true })?;
            }
            self.settle()?;
        }
        let sum = |unit: usize| costs[1..].iter().map(|cost| cost[unit]).sum::<f64>();
        Ok([0, 1].map(|unit| sum(unit) / f64::from(rounds * 100)))
    }

    /// Under a new name.
    pub(crate) fn submit(&mut self, spec: &JobSpec) -> Result<JobKey> {
        let name = Name::new(&format!("job-{}", self.leader.state().next_seq()))?;
        let spec = Arc::new(JobSpec { name, ..spec.clone() });
        let key = spec.key();
        self.decide(Command::submit(spec, false))?;
        Ok(key)
    }

    pub(crate) fn running(&self, job: &JobKey) -> u32 {
        self.leader.state().job(job).map_or(0, |job| job.tally.of(InstanceState::Running))
    }

    pub(crate) fn decide(&mut self, command: Command) -> Result<()> {
        if self.leader.is_full() {
            self.commit();
        }
        self.leader.decide(Request::new(Actor::LEADER, command), self.now)?;
        Ok(())
    }

    fn pass_a_second(&mut self) -> Result<()> {
        self.now = self.now + Millis::seconds(1);
        self.leader.spare_hosts(self.now, Millis(0));
        self.settle()
    }

    pub(crate) fn settle(&mut self) -> Result<()> {
        loop {
            while self.leader.step(self.now) {}
            if !self.commit() && self.reports.is_empty() {
                return Ok(());
            }
            for (host, report) in std::mem::take(&mut self.reports) {
                self.decide(Command::Report { host, report })?;
            }
        }
    }

    /// False if nothing was pending.
    fn commit(&mut self) -> bool {
        let Some(batch) = self.leader.seal() else { return false };
        for (seq, event) in (self.committed.next_seq()..).zip(batch.events) {
            self.reports.extend(self.hosts.answers(&batch.state, seq, &event.fact));
        }
        self.committed = batch.state;
        true
    }
}
