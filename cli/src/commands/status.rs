use anyhow::Result;
use clap::Args;
use orch_client::api::{self, DetailQuery, Role, StatusQuery};
use orch_core::{JobKey, Name};

use crate::{
    args::Globals,
    exit::Exit,
    namesake,
    position::now,
    terminal::{
        self,
        views::{self, SHOWN_INSTANCES},
    },
};

const EXAMPLES: &str = "\
Examples:
  orch status                              All jobs and hosts
  orch status web                          One job's instances, with their ports and exit codes
  orch status --digest --json              With the digest that `orch replay` must arrive at";

/// Show jobs and hosts, or one job's instances
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Status {
    /// Show this job alone
    job: Option<Name>,
    /// The job's namespace, or the only one to list
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<Name>,
    /// Add the digest of the live state
    #[arg(long, conflicts_with = "job")]
    digest: bool,
    /// Skip this many of the job's instances
    #[arg(long, value_name = "N", requires = "job")]
    offset: Option<usize>,
    /// Show this many of the job's instances [default: 100, or all with --json]
    #[arg(long, value_name = "N", requires = "job")]
    limit: Option<usize>,
    /// Do not ask the hosts for each task's CPU and memory use
    #[arg(long, requires = "job")]
    no_usage: bool,
}

impl Status {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        let client = globals.client()?;
        let Status { job, namespace, digest, offset, limit, no_usage } = self;
        if let Some(name) = job {
            let namespace = namespace.unwrap_or(Name::DEFAULT);
            let key = JobKey { namespace: namespace.clone(), name };
            let offset = offset.unwrap_or(0);
            let limit = limit.unwrap_or(if globals.json { usize::MAX } else { SHOWN_INSTANCES });
            let query = DetailQuery {
                namespace,
                offset,
                limit,
                usage: !no_usage,
                ..DetailQuery::default()
            };
            let job = namesake::or_hint(&client, &key, client.job_part(&key.name, &query)).await?;
            globals.print(&job, || views::job(&job, offset, now()))
        } else {
            let status = client.status(&StatusQuery { namespace, digest }).await?;
            if let Some(problem) = &status.problem {
                terminal::warn(format!("the server cannot write: {problem}"));
            }
            let blockers = super::drain::blockers(&client, &status.hosts, globals).await;
            globals.print(&status, || describe(&status) + &blockers)
        }
    }
}

fn describe(status: &api::Status) -> String {
    let role = match status.role {
        Role::Leader => "leader",
        Role::Follower => "follower",
    };
    let seq = status.seq.map(|seq| format!(", at seq {seq}")).unwrap_or_default();
    let digest = status.digest.map(|digest| format!("Digest: {digest}\n")).unwrap_or_default();
    let overview = views::overview(&status.jobs, &status.hosts, now());
    format!("{overview}\nServer: {role}{seq}\n{digest}")
}
