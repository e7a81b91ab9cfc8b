use anyhow::{Context, Result};
use clap::Subcommand;
use orch_api::{Amounts, ChangeQueue, HostSummary, StatusQuery};
use orch_core::{Dimension, Load, Millis, Name};
use serde_json::json;

use crate::{
    exit::Exit,
    input::args::{Globals, key_value},
    render::{self, escape, scheduling},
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
        /// How long its work runs before it may be preempted or reclaimed; 0s for a new queue
        #[arg(long, value_name = "DURATION", value_parser = orch_jobfile::parse_duration)]
        min_runtime: Option<Millis>,
        /// Weigh it by its past use too, which counts half as much after this long; 0s to stop
        #[arg(long, value_name = "DURATION", value_parser = orch_jobfile::parse_duration)]
        half_life: Option<Millis>,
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
            Queue::Set { queue, weight, cap, guarantee, reclaimable, min_runtime, half_life } => {
                let (create, weight) = (true, weight.map(u32::from));
                let change = ChangeQueue {
                    create,
                    weight,
                    cap,
                    guarantee,
                    reclaimable,
                    min_runtime_ms: min_runtime,
                    half_life_ms: half_life,
                    closed: None,
                };
                (queue, Some(change), "set")
            }
            Queue::Open { queue } => (queue, Some(closing(false)), "open"),
            Queue::Close { queue } => (queue, Some(closing(true)), "closed to new jobs"),
            Queue::Delete { queue } => (queue, None, "deleted"),
        };
        let guarantee = change.as_ref().and_then(|change| change.guarantee.clone());
        let accepted = match change {
            Some(change) => client.change_queue(&queue, &change).await?,
            None => client.delete_queue(&queue).await?,
        };
        if let Some(guarantee) = guarantee {
            warn_of_excess(&guarantee, &client.hosts().await?);
        }
        let json = json!({"name": queue, "seq": accepted.seq});
        globals.print(&json, || format!("Queue {} is {now}.\n", escape(&queue)))
    }
}

/// Hosts may be on their way, so such a guarantee is not refused.
fn warn_of_excess(guarantee: &Amounts, hosts: &[HostSummary]) {
    let mut total = Load::default();
    hosts.iter().for_each(|host| total.add(&host.capacity.into(), 1));
    for (dimension, all) in total.amounts() {
        if guarantee.get(&dimension).is_some_and(|amount| *amount >= all) {
            let all = dimension.describe(all);
            render::note(format!(
                "The hosts have {all} in all, so this guarantee leaves other queues nothing."
            ));
        }
    }
}

pub(super) fn amounts(text: &str) -> Result<Amounts, String> {
    let mut amounts = Amounts::new();
    for pair in text.split(',').filter(|_| text != "none") {
        let (kind, amount) = key_value(pair.trim())?;
        let dimension = Dimension::from(Name::new(&kind).map_err(|error| error.to_string())?);
        // As a kind of device, such a slip would be accepted and limit nothing.
        let is_slip =
            |own: &&str| kind != *own && kind.to_lowercase().trim_end_matches('s') == *own;
        if let Some(meant) = ["cpu", "gpu", "memory", "disk"].into_iter().find(is_slip) {
            return Err(format!("there is no resource {kind}; did you mean {meant}?"));
        }
        let amount = match dimension {
            Dimension::Cpu => orch_jobfile::parse_cores(&amount)?,
            Dimension::Memory | Dimension::Disk => orch_jobfile::parse_size(&amount)?,
            Dimension::Device(_) => amount
                .parse::<f64>()
                .ok()
                .and_then(|_| orch_jobfile::parse_cores(&amount).ok())
                .ok_or_else(|| {
                    format!("{kind} is not cpu, memory or disk, so it takes a count of devices")
                })?,
        };
        if amounts.insert(dimension, amount).is_some() {
            return Err(format!("{kind} is given twice"));
        }
    }
    Ok(amounts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_for_a_resource_is_not_taken_for_a_device() {
        assert!(amounts("cpus=1").unwrap_err().ends_with("did you mean cpu?"));
        assert!(amounts("cpu=1,GPU=2").unwrap_err().ends_with("did you mean gpu?"));
        assert_eq!(amounts("cpu=1,gpu=2,fpga=1").unwrap().len(), 3);
    }
}
