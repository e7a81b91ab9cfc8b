use std::{path::PathBuf, sync::Arc};

use anyhow::Result;
use clap::{ArgGroup, Args};
use orch_api::{AddedHosts, MAX_ADDED_HOSTS, Position, WhatIf};
use orch_core::Name;

use crate::{
    exit::Exit,
    input::{
        args::{Globals, key_value},
        job_files, position,
    },
    render::as_of,
};

const EXAMPLES: &str = "\
Examples:
  orch whatif --lose-host node7                    What would move, and what would no longer fit
  orch whatif --lose-label rack=r2 --at '1h ago'   A rack fails, in the cluster of an hour ago
  orch whatif --add-hosts 4 --like node7           What more hosts would start
  orch whatif --submit big.yaml --weight batch=3   Several changes at once

The real scheduler runs on a fork of the state, with hosts that take whatever they are offered.
Nothing is appended or started.";

/// Show what would happen if hosts, jobs or queues changed
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES, group(ArgGroup::new("change").args(CHANGES).required(true).multiple(true)))]
pub(crate) struct Whatif {
    #[command(flatten)]
    changes: Changes,
    /// Fork the state at this event's seq, time, or age such as '10m ago' [default: now]
    #[arg(long, value_name = "SEQ|TIME", value_parser = position::parse)]
    at: Option<Position>,
}

/// Each of these is a change by itself.
const CHANGES: [&str; 5] = ["lose_host", "lose_label", "add_hosts", "weights", "submit"];

#[derive(Debug, Args)]
pub(super) struct Changes {
    /// Lose this host
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    lose_host: Vec<Name>,
    /// Lose every host with this label
    #[arg(long, value_name = "K=V", value_parser = key_value)]
    lose_label: Vec<(String, String)>,
    /// Add this many hosts
    #[arg(long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_ADDED_HOSTS)))]
    add_hosts: Option<u32>,
    /// The added hosts are like this one [default: the first by name, less its labels and taints]
    #[arg(long, value_name = "NAME", requires = "add_hosts")]
    like: Option<Name>,
    /// Each added host's cores
    #[arg(long, value_name = "CORES", requires = "add_hosts", value_parser = orch_jobfile::parse_cores)]
    cpu: Option<u64>,
    /// Each added host's memory
    #[arg(long, value_name = "SIZE", requires = "add_hosts", value_parser = orch_jobfile::parse_size)]
    memory: Option<u64>,
    /// A label for the added hosts
    #[arg(long = "label", value_name = "K=V", requires = "add_hosts", value_parser = key_value)]
    labels: Vec<(String, String)>,
    /// Give a queue this weight
    #[arg(long = "weight", value_name = "QUEUE=N", value_parser = weight)]
    weights: Vec<(Name, u32)>,
    /// Submit this job file
    #[arg(long, value_name = "FILE")]
    submit: Vec<PathBuf>,
    #[command(flatten)]
    reading: job_files::ReadFlags,
}

impl Whatif {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        let Some(changes) = self.changes.read() else { return Ok(Exit::USAGE) };
        let forecast = globals.client()?.what_if(&WhatIf { at: self.at, ..changes }).await?;
        globals.print(&forecast, || as_of::forecast(&forecast))
    }
}

impl Changes {
    /// None if a job file is bad, which it has reported.
    pub(super) fn read(self) -> Option<WhatIf> {
        let files = job_files::read_all(&self.submit, None, &self.reading);
        let contents = job_files::contents_or_report(files)?;
        let added = |count| AddedHosts {
            count,
            like: self.like,
            cpu_millis: self.cpu,
            memory_bytes: self.memory,
            labels: self.labels.into_iter().collect(),
        };
        Some(WhatIf {
            at: None,
            lose_hosts: self.lose_host,
            lose_labels: self.lose_label,
            add_hosts: self.add_hosts.map(added),
            weights: self.weights.into_iter().collect(),
            submit: contents.jobs.into_iter().map(Arc::new).collect(),
        })
    }
}

fn weight(text: &str) -> Result<(Name, u32), String> {
    let (queue, weight) = key_value(text).map_err(|_| "write it as QUEUE=WEIGHT")?;
    let weight = weight.parse().map_err(|_| "a weight is a whole number")?;
    Ok((Name::new(&queue).map_err(|error| error.to_string())?, weight))
}
