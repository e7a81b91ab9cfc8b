use anyhow::Result;
use clap::{Args, builder::PossibleValuesParser};
use orch_api::{Position, UsageQuery};
use orch_core::Name;

use crate::{
    exit::{Exit, usage},
    input::{
        args::{Globals, namespace_or_env},
        position,
    },
    render,
};

const EXAMPLES: &str = "\
Examples:
  orch usage --since '7d ago'              Who used how much last week
  orch usage --by queue,job --since 2026-12-01 --until 2027-01-01";

/// Show what was reserved and used, and which jobs ask for too much
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Usage {
    /// A time, an age such as '7d ago', or an event's seq [default: the oldest event that is kept]
    #[arg(long, value_name = "TIME", value_parser = position::parse)]
    since: Option<Position>,
    /// The same [default: now]
    #[arg(long, value_name = "TIME", value_parser = position::parse)]
    until: Option<Position>,
    /// One row for each of these
    #[arg(long, value_name = "KEY[,KEY]", value_delimiter = ',', default_value = "user")]
    #[arg(value_parser = PossibleValuesParser::new(["user", "namespace", "queue", "job"]))]
    by: Vec<String>,
    /// Only this namespace's jobs
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<Name>,
}

impl Usage {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        let client = globals.client()?;
        let time = async |at: Option<Position>| match at {
            Some(_) => position::time_of(at, &client).await.map(Some),
            None => Ok(None),
        };
        let (since, until) = (time(self.since).await?, time(self.until).await?);
        if since.zip(until).is_some_and(|(since, until)| since > until) {
            return Err(usage("--since is after --until"));
        }
        let (by, namespace) = (Some(self.by.join(",")), namespace_or_env(self.namespace));
        let query = UsageQuery { since, until, by, namespace };
        let report = client.usage(&query, |it| render::note(it)).await?;
        if let Some(first) = report.since.filter(|first| since.is_some_and(|it| it < *first)) {
            render::warn(format!("retention has removed the history before {first}"));
        }
        globals.print(&report, || render::usage::report(&report))
    }
}
