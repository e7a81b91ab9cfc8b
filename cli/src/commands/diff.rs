use anyhow::Result;
use clap::Args;
use orch_api::{DiffQuery, Position};
use orch_core::Name;

use crate::{
    exit::Exit,
    input::{args::Globals, position},
    render::as_of,
};

const EXAMPLES: &str = "\
Examples:
  orch diff '10m ago'                      What has changed since then
  orch diff 120 480 --job web              Between two events, for one job";

/// Show what changed between two moments
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Diff {
    /// An event's seq, a time, or an age such as '10m ago'
    #[arg(value_parser = position::parse)]
    from: Position,
    /// The same [default: now]
    #[arg(value_parser = position::parse)]
    to: Option<Position>,
    /// Of the jobs, only those with this name
    #[arg(long)]
    job: Option<Name>,
    /// Of the jobs, only this namespace's
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<Name>,
}

impl Diff {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        let Diff { from, to, job, namespace } = self;
        let namespace = crate::input::args::namespace_or_env(namespace);
        let diff = globals.client()?.diff(&DiffQuery { from, to, namespace, job }).await?;
        globals.print(&diff, || as_of::diff(&diff))
    }
}
