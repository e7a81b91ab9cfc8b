use std::path::PathBuf;

use anyhow::Result;
use clap::{ArgGroup, Args, ValueEnum};
use orch_api::Position;
use orch_core::{Amounts, Name};
use orch_projections::{Placement, Policy, Scenario, Simulation};

use super::{queue, whatif::Changes};
use crate::{
    exit::Exit,
    input::{args::Globals, position, workload},
    render::{progress::Progress, simulation},
};

const EXAMPLES: &str = "\
Examples:
  orch simulate --from '7d ago' --add-hosts 4 --like node7    Would last week's queue be shorter?
  orch simulate --from '7d ago' --weight lab=3 --no-preemption
  orch simulate --from 0 --lose-host node7 --json
  orch simulate --trace jobs.swf --hosts hosts.csv            Another cluster's history

The real controllers run in this process on a simulated clock. Nothing is appended or started, and
the same input gives the same answer. A change holds for the whole period.";

/// Play past work, or a trace, again with other hosts or another policy
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES, group(ArgGroup::new("work").args(["from", "trace"]).required(true)))]
pub(crate) struct Simulate {
    /// Play the log from this event's seq, time, or age such as '7d ago'
    #[arg(long, value_name = "SEQ|TIME", value_parser = position::parse)]
    from: Option<Position>,
    /// Play nothing that came after this [default: the log's end]
    #[arg(long, value_name = "SEQ|TIME", value_parser = position::parse, conflicts_with = "trace")]
    to: Option<Position>,
    /// Play this file of jobs: CSV, sacct's output, or the Standard Workload Format
    #[arg(long, value_name = "FILE", requires = "hosts")]
    trace: Option<PathBuf>,
    /// The trace's hosts, as CSV with columns such as name, count, cpu, memory and gpu
    #[arg(long, value_name = "FILE", conflicts_with = "from")]
    hosts: Option<PathBuf>,
    /// Take the trace's queues from this column, such as user or partition
    #[arg(long, value_name = "NAME", conflicts_with = "from")]
    queue_column: Option<String>,
    /// Give a queue this cap, such as lab:cpu=8,gpu=2 or lab:none
    #[arg(long = "cap", value_name = "QUEUE:AMOUNTS", value_parser = cap)]
    caps: Vec<(Name, Amounts)>,
    /// Which hosts the scheduler prefers
    #[arg(long, value_name = "POLICY", default_value = "pack")]
    placement: Preference,
    /// Let no job use room that is reserved for another, however soon it would end
    #[arg(long)]
    no_backfill: bool,
    /// Let no job evict another, by priority or for its queue's share
    #[arg(long)]
    no_preemption: bool,
    #[command(flatten)]
    changes: Changes,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Preference {
    /// The fullest
    Pack,
    /// The emptiest
    Spread,
}

impl Simulate {
    pub(crate) fn run(self, globals: &Globals) -> Result<Exit> {
        let Some(changes) = self.changes.read() else { return Ok(Exit::USAGE) };
        let workload = match (self.from, self.trace.zip(self.hosts)) {
            (Some(from), _) => workload::of_log(globals, from, self.to)?,
            (_, Some((trace, hosts))) => {
                workload::of_trace(&trace, &hosts, self.queue_column.as_deref())?
            }
            _ => unreachable!("clap asks for one of them"),
        };
        let placement = match self.placement {
            Preference::Pack => Placement::Pack,
            Preference::Spread => Placement::Spread,
        };
        let scenario = Scenario {
            supposition: orch_server::supposition(workload.cluster(), changes)?,
            caps: self.caps.into_iter().collect(),
            policy: Policy {
                placement,
                backfill: !self.no_backfill,
                preemption: !self.no_preemption,
            },
        };
        let mut progress = Progress::of("jobs");
        let played = Simulation::of(&workload, &scenario, |done, all| progress.step(done, all))?;
        drop(progress);
        globals.print(&played, || simulation::report(&played))
    }
}

fn cap(text: &str) -> Result<(Name, Amounts), String> {
    let (name, amounts) = text.rsplit_once(':').ok_or("write it as in lab:cpu=8,memory=16GiB")?;
    Ok((Name::new(name).map_err(|error| error.to_string())?, queue::amounts(amounts)?))
}
