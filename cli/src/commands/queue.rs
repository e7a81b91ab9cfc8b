use anyhow::{Context, Result};
use clap::Subcommand;
use orch_client::api::{Amounts, ChangeQueue, StatusQuery};
use orch_core::{Dimension, Name};
use serde_json::json;

use crate::{
    args::{Globals, key_value},
    exit::Exit,
    terminal::{escape, scheduling},
};

pub(crate) const EXAMPLES: &str = "\
Examples:
  orch queue list                          Each queue, with what it uses, waits for and deserves
  orch queue set research --weight 3 --cap cpu=8,memory=16GiB,gpu=2
  orch queue set research --cap none       Lift the cap, and keep the rest
  orch queue close research                Take no new jobs; those in it carry on";

#[derive(Debug, Subcommand)]
pub(crate) enum Queue {
    /// List queues
    #[command(after_help = EXAMPLES)]
    List,
    /// Show a queue and its jobs
    #[command(after_help = EXAMPLES)]
    Show { queue: Name },
    /// Create a queue, or change what is given
    #[command(after_help = EXAMPLES, visible_alias = "create")]
    Set {
        queue: Name,
        /// Its part of what is fought over; 1 for a new queue
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
        weight: Option<u16>,
        /// The most that its jobs may use, such as cpu=8,memory=16GiB,gpu=2; or none
        #[arg(long, value_name = "AMOUNTS", value_parser = amounts)]
        cap: Option<Amounts>,
        /// What is kept free of other queues; or none
        #[arg(long, value_name = "AMOUNTS", value_parser = amounts)]
        guarantee: Option<Amounts>,
        /// Whether other queues may evict what it uses beyond its share; true for a new queue
        #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
        reclaimable: Option<bool>,
    },
    /// Let a closed queue take jobs again
    #[command(after_help = EXAMPLES)]
    Open { queue: Name },
    /// Refuse new jobs in a queue
    #[command(after_help = EXAMPLES)]
    Close { queue: Name },
    /// Delete a queue that has no unfinished jobs
    #[command(after_help = EXAMPLES)]
    Delete { queue: Name },
}

impl Queue {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        let client = globals.client()?;
        let closing = |closed| ChangeQueue { closed: Some(closed), ..ChangeQueue::default() };
        let (queue, change, now) = match self {
            Queue::List => {
                let queues = client.queues().await?;
                return globals.print(&json!({"queues": queues}), || scheduling::queues(&queues));
            }
            Queue::Show { queue: name } => {
                let queue = client.queues().await?.into_iter().find(|queue| queue.name == name);
                let queue = queue.with_context(|| format!("there is no queue named {name}"))?;
                let mut jobs = client.status(&StatusQuery::default()).await?.jobs;
                jobs.retain(|job| job.queue == name && !job.phase.is_finished());
                let mut shown = json!(queue);
                shown["jobs"] = json!(jobs);
                return globals.print(&shown, || scheduling::queue(&queue, &jobs));
            }
            Queue::Set { queue, weight, cap, guarantee, reclaimable } => {
                let (create, weight) = (true, weight.map(u32::from));
                let change =
                    ChangeQueue { create, weight, cap, guarantee, reclaimable, closed: None };
                (queue, Some(change), "set")
            }
            Queue::Open { queue } => (queue, Some(closing(false)), "open"),
            Queue::Close { queue } => (queue, Some(closing(true)), "closed to new jobs"),
            Queue::Delete { queue } => (queue, None, "deleted"),
        };
        let accepted = match change {
            Some(change) => client.change_queue(&queue, &change).await?,
            None => client.delete_queue(&queue).await?,
        };
        let json = json!({"name": queue, "seq": accepted.seq});
        globals.print(&json, || format!("Queue {} is {now}.\n", escape(&queue)))
    }
}

fn amounts(text: &str) -> Result<Amounts, String> {
    let mut amounts = Amounts::new();
    for pair in text.split(',').filter(|_| text != "none") {
        let (kind, amount) = key_value(pair.trim())?;
        let dimension = Dimension::from(Name::new(&kind).map_err(|error| error.to_string())?);
        let amount = match dimension {
            Dimension::Cpu => orch_jobfile::parse_cores(&amount)?,
            Dimension::Memory | Dimension::Disk => orch_jobfile::parse_size(&amount)?,
            Dimension::Device(_) => amount.parse().map_err(|_| {
                format!("{kind} is not cpu, memory or disk, so it takes a count of devices")
            })?,
        };
        if amounts.insert(dimension, amount).is_some() {
            return Err(format!("{kind} is given twice"));
        }
    }
    Ok(amounts)
}
