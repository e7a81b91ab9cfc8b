use anyhow::Result;
use clap::Args;

use crate::{
    exit::Exit,
    input::{
        args::{Globals, JobArg},
        position::now,
    },
    render::{did_you_mean, lifecycle},
};

const EXAMPLES: &str = "\
Examples:
  orch job history web                     The versions that web can be reverted to
  orch job history web --diff              With what each one changed";

/// List a job's versions
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct History {
    #[command(flatten)]
    job: JobArg,
    /// Show the old and new value of each changed field
    #[arg(long)]
    diff: bool,
}

impl History {
    pub(super) async fn run(self, globals: &Globals) -> Result<Exit> {
        let (client, key) = self.job.resolve(globals).await?;
        let history = did_you_mean::or_hint(&client, &key, client.job_history(&key)).await?;
        globals.print(&history, || lifecycle::history(&history, self.diff, now()))
    }
}
