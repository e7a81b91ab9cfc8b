//! Runs one workload on the `orch` binary beside it, and prints its figures as a JSON object.
//! `ops/bench` runs these and the peers, and makes the table.

mod figure;
mod footprint;
mod gpus;
mod history;
mod inventory;
mod launch;
mod load;
mod memory;
mod placement;
mod placing;
mod realistic_log;
mod replay;
mod rig;
mod simulation;
mod stand_in;
mod submits;
mod tables;
mod throughput;
mod views;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, Parser, Subcommand, ValueEnum};
use orch_harness::Sandbox;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Measures one workload. `ops/bench` runs them all, beside the peers.
#[derive(Parser)]
struct Options {
    #[command(subcommand)]
    workload: Workload,
    #[command(flatten)]
    setting: Setting,
}

#[derive(Args)]
struct Setting {
    /// What runs the workload.
    #[arg(long, global = true, default_value = "rocksdb")]
    on: Subject,
    /// Where data folders go. It should be on a real disk, where a sync costs something.
    #[arg(long, global = true, default_value = "/var/tmp")]
    folder: PathBuf,
    /// Leave the data folders there.
    #[arg(long, global = true)]
    keep: bool,
}

impl Setting {
    fn sandbox(&self) -> Sandbox {
        Sandbox::under(&self.folder).keeping_files(self.keep)
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Subject {
    /// One server
    Rocksdb,
    /// Three servers on three NATS nodes (w1, w2, w3, w5)
    Jetstream,
    /// No orchestrator (w1, w2, w5)
    Bare,
}

#[derive(Subcommand)]
enum Workload {
    /// Launch latency
    W1(launch::Sizes),
    /// Task throughput
    W2(throughput::Sizes),
    /// Placement throughput, on stand-in hosts
    W3(placing::Sizes),
    /// Memory and cold start
    W4(footprint::Sizes),
    /// Durable submits
    W5(submits::Sizes),
    /// Replay, beside a loop that only reads, hashes and decodes
    Replay(replay::Sizes),
    /// Restart time, memory and disk use as the log grows
    History(history::Sizes),
    /// `why`, `queue list`, `/metrics` and the page's first view, with many jobs
    Views(views::Sizes),
    /// `usage` over a long log
    Usage(tables::UsageSizes),
    /// Task throughput with the SQL tables and without
    Tables(tables::CostSizes),
    /// The leader's processor time for each placement, in this process
    Placement(placement::Sizes),
    /// How much of a cluster's GPUs a trace's tasks get, and what a placement costs
    Gpus(gpus::Experiment),
    /// A pass over inventories of 1,000 and 10,000 machines, in this process
    Inventory(inventory::Sizes),
    /// `orch simulate` on a week of a large cluster's work
    Simulate(simulation::Sizes),
    /// W5's load generator, for a server on this machine's loopback
    Load(load::Plan),
}

fn main() -> Result<()> {
    let Options { workload, setting } = Options::parse();
    ensure!(setting.folder.is_dir(), "{} is not a folder", setting.folder.display());
    let has_a_choice =
        matches!(workload, Workload::W1(_) | Workload::W2(_) | Workload::W3(_) | Workload::W5(_));
    ensure!(has_a_choice || setting.on == Subject::Rocksdb, "this workload takes no --on");
    // Each stand-in host has a connection.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    let _signals = orch_harness::interrupt_on_signals()?;
    let figures = match workload {
        Workload::W1(sizes) => launch::measure(&setting, &sizes),
        Workload::W2(sizes) => throughput::measure(&setting, &sizes),
        Workload::W3(sizes) => placing::measure(&setting, &sizes),
        Workload::W4(sizes) => footprint::measure(&setting, &sizes),
        Workload::W5(sizes) => submits::measure(&setting, &sizes),
        Workload::Replay(sizes) => replay::measure(&setting, &sizes),
        Workload::History(sizes) => history::measure(&setting, &sizes),
        Workload::Views(sizes) => views::measure(&setting, &sizes),
        Workload::Usage(sizes) => tables::measure_usage(&setting, &sizes),
        Workload::Tables(sizes) => tables::measure_cost(&setting, &sizes),
        Workload::Placement(sizes) => placement::measure(&sizes),
        Workload::Gpus(experiment) => gpus::measure(&setting, &experiment),
        Workload::Inventory(sizes) => inventory::measure(&sizes),
        Workload::Simulate(sizes) => simulation::measure(&setting, &sizes),
        Workload::Load(plan) => load::measure(&plan),
    }?;
    println!("{figures}");
    Ok(())
}
