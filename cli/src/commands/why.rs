use anyhow::Result;
use clap::Args;
use orch_api::{MAX_EXPLAINED_INSTANCES, Position, WhyQuery};
use orch_core::Name;

use crate::{
    exit::Exit,
    input::args::{Globals, JobArg},
    render::{did_you_mean, scheduling},
};

const EXAMPLES: &str = "\
Examples:
  orch why web                             What keeps it waiting, and how a few instances were placed
  orch why web --group api --index 2       One instance: who was offered it, who bid, and who won
  orch why web --host node7 --limit 20     Those on one host";

/// Explain why a job waits, or how it came to be where it is
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Why {
    #[command(flatten)]
    job: JobArg,
    /// Only this group
    #[arg(long)]
    group: Option<Name>,
    /// Only the instances with this index
    #[arg(long, value_name = "N")]
    index: Option<u32>,
    /// Only the instances on this host
    #[arg(long)]
    host: Option<Name>,
    /// How many placed instances to explain; those in trouble come first
    #[arg(long, value_name = "N", default_value_t = WhyQuery::default().limit as u32)]
    #[arg(value_parser = clap::value_parser!(u32).range(..=MAX_EXPLAINED_INSTANCES as i64))]
    limit: u32,
    /// As it was at this event's seq, time, or age such as '10m ago'
    #[arg(long, value_name = "SEQ|TIME", value_parser = crate::input::position::parse)]
    at: Option<Position>,
}

impl Why {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        let Why { job, group, index, host, limit, at } = self;
        let (client, key) = job.resolve(globals).await?;
        let namespace = key.namespace.clone();
        let query = WhyQuery { namespace, group, index, host, limit: limit as usize, at };
        let why = did_you_mean::or_hint(&client, &key, client.why(&key.name, &query)).await?;
        globals.print(&why, || scheduling::why(&why))
    }
}
