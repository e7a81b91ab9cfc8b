use anyhow::Result;
use clap::Args;
use orch_api::{DetailQuery, Position, Role, StatusQuery};
use orch_core::{JobKey, Name};

use crate::{
    exit::Exit,
    input::{
        args::{Globals, namespace_or_own},
        position::{self, now},
    },
    render::{
        self, did_you_mean,
        views::{self, SHOWN_INSTANCES},
    },
};

const EXAMPLES: &str = "\
Examples:
  orch status                              All jobs and hosts
  orch status web                          One job's instances, with their ports and exit codes
  orch status --at '10m ago'               All of it as it was then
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
    /// As it was just after this event's seq, or at a time or an age such as '10m ago'
    #[arg(long, value_name = "SEQ|TIME", value_parser = position::parse)]
    at: Option<Position>,
}

impl Status {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        let client = globals.client()?;
        let Status { job, namespace, digest, offset, limit, no_usage, at } = self;
        if let Some(name) = job {
            let namespace = namespace_or_own(namespace, &client).await;
            let key = JobKey { namespace: namespace.clone(), name };
            let offset = offset.unwrap_or(0);
            let limit = limit.unwrap_or(if globals.json { usize::MAX } else { SHOWN_INSTANCES });
            let query = DetailQuery {
                namespace,
                offset,
                limit,
                usage: !no_usage,
                at,
                ..DetailQuery::default()
            };
            let job =
                did_you_mean::or_hint(&client, &key, client.job_part(&key.name, &query)).await?;
            let then = match at {
                Some(Position::Seq(_)) => {
                    client.status(&StatusQuery { at, ..StatusQuery::default() }).await?.time
                }
                Some(Position::Time(time)) => time,
                None => now(),
            };
            let footing = at.map(|_| format!("\nAs it was at {then}\n")).unwrap_or_default();
            globals.print(&job, || views::job(&job, offset, then) + &footing)
        } else {
            let status = client.status(&StatusQuery { at, namespace, digest }).await?;
            if let Some(problem) = &status.problem {
                render::warn(format!("the server cannot write: {problem}"));
            }
            for orch_api::PausedController { name, problem } in &status.paused {
                render::warn(format!("the controller {name} has failed, and is paused: {problem}"));
            }
            status.damage.iter().for_each(render::warn);
            if at.is_some() {
                return globals.print(&status, || describe(&status, at));
            }
            let blockers = super::drain::blockers(&client, &status.hosts, globals).await;
            let clocks = render::clocks::describe(&status.clocks);
            globals.print(&status, || describe(&status, None) + &clocks + &blockers)
        }
    }
}

fn describe(status: &orch_api::Status, at: Option<Position>) -> String {
    let role = match (status.role, &status.leader) {
        (Role::Leader, _) => "leader".into(),
        (Role::Follower, Some(leader)) if status.problem.is_none() => {
            format!("follower of {}", render::escape(leader))
        }
        (Role::Follower, _) => "follower".into(),
    };
    let seq = status.seq.map(|seq| format!(", at seq {seq}")).unwrap_or_default();
    let digest = status.digest.map(|digest| format!("Digest: {digest}\n")).unwrap_or_default();
    let (then, footing) = match at {
        Some(Position::Time(time)) => (time, format!("As it was at {time}")),
        Some(Position::Seq(_)) => (status.time, format!("As it was at {}", status.time)),
        None => (now(), format!("Server: {role}")),
    };
    format!("{}\n{footing}{seq}\n{digest}", views::overview(&status.jobs, &status.hosts, then))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_follower_names_the_leader_unless_it_is_cut_off() {
        let mut status: orch_api::Status = serde_json::from_value(serde_json::json!({
            "seq": 3, "time": "2026-12-25T10:00:00Z", "first_seq": 0, "role": "follower",
            "leader": "m2", "jobs": [], "hosts": [], "total_jobs": 0, "total_hosts": 0,
        }))
        .unwrap();
        assert!(describe(&status, None).ends_with("Server: follower of m2, at seq 3\n"));
        status.problem = Some("waiting for NATS".into());
        assert!(describe(&status, None).ends_with("Server: follower, at seq 3\n"));
    }
}
