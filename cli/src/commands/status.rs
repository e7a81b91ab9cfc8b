use anyhow::Result;
use clap::{
    Args,
    builder::{PossibleValuesParser, TypedValueParser},
};
use orch_api::{DetailQuery, Position, Role, StatusQuery};
use orch_core::{InstanceState, JobKey, Name};

use crate::{
    exit::Exit,
    input::{
        args::{Globals, key_value, namespace_or_env, namespace_or_own},
        position::{self, now},
        selection::{Field, Outcomes, has_labels},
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
  orch status sweep --state failed         Only those that have failed
  orch status sweep --print phase          One word, for a script
  orch status --label study=a --print name The names of the jobs with this label
  orch status --at '10m ago'               All of it as it was then
  orch status --digest --json              With the digest that `orch replay` must arrive at";

/// Show jobs and hosts, or one job's instances
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Status {
    /// Show these jobs, each with its instances
    job: Vec<Name>,
    /// List only the jobs that have this label; may be repeated
    #[arg(long, short, value_name = "K=V", value_parser = key_value, conflicts_with = "job")]
    label: Vec<(String, String)>,
    /// Print only this of each job
    #[arg(long, value_name = "FIELD", conflicts_with = "json")]
    print: Option<Field>,
    /// The job's namespace, or the only one to list
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<Name>,
    /// List every namespace, whatever $ORCH_NAMESPACE says
    #[arg(long, short = 'A', conflicts_with_all = ["job", "namespace"])]
    all_namespaces: bool,
    /// Also list the runs of schedules and other templates, as --json always does
    #[arg(long, conflicts_with = "job")]
    runs: bool,
    /// Only the job's instances in this state
    #[arg(long, requires = "job", value_parser = PossibleValuesParser::new(InstanceState::WORDS).try_map(|word| word.parse::<InstanceState>()))]
    state: Option<InstanceState>,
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
        let Status {
            job,
            label,
            print,
            namespace,
            all_namespaces,
            runs,
            state,
            digest,
            offset,
            limit,
            no_usage,
            at,
        } = self;
        if !job.is_empty() {
            let namespace = namespace_or_own(namespace, &client).await;
            let offset = offset.unwrap_or(0);
            let limit = limit.unwrap_or(if globals.json { usize::MAX } else { SHOWN_INSTANCES });
            let query = DetailQuery {
                namespace: namespace.clone(),
                offset,
                limit: if print.is_some() { 0 } else { limit },
                usage: !no_usage && print.is_none(),
                state,
                at,
                ..DetailQuery::default()
            };
            let (mut outcomes, mut gap) = (Outcomes::default(), "");
            for name in job {
                let key = JobKey { namespace: namespace.clone(), name };
                let read = did_you_mean::or_hint(&client, &key, client.job_part(&key.name, &query));
                let Some(job) = outcomes.note(read.await)? else { continue };
                if let Some(field) = print {
                    outcomes.note(field.print(&key.name, job.summary.phase))?;
                    continue;
                }
                let then = position::time_of(at, &client).await?;
                let footing = at.map(|_| format!("\nAs it was at {then}\n")).unwrap_or_default();
                globals
                    .print(&job, || format!("{gap}{}{footing}", views::job(&job, offset, then)))?;
                gap = "\n";
            }
            Ok(outcomes.exit())
        } else {
            let namespace = namespace_or_env(namespace).filter(|_| !all_namespaces);
            let mut status = client.status(&StatusQuery { at, namespace, digest }).await?;
            if !label.is_empty() {
                status.jobs.retain(|job| has_labels(job, &label));
                status.total_jobs = status.jobs.len();
            }
            if let Some(field) = print {
                status.jobs.iter().try_for_each(|job| field.print(&job.name, job.phase))?;
                return Ok(Exit::DONE);
            }
            if let Some(problem) = &status.problem {
                render::warn(format!("the server cannot write: {problem}"));
            }
            for orch_api::PausedController { name, problem } in &status.paused {
                render::warn(format!("the controller {name} has failed, and is paused: {problem}"));
            }
            status.damage.iter().for_each(render::warn);
            if at.is_some() {
                return globals.print(&status, || describe(&status, runs, at));
            }
            let blockers = super::drain::blockers(&client, &status.hosts, globals).await;
            let clocks = render::clocks::describe(&status.clocks);
            globals.print(&status, || describe(&status, runs, None) + &clocks + &blockers)
        }
    }
}

fn describe(status: &orch_api::Status, with_runs: bool, at: Option<Position>) -> String {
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
    let overview = views::overview(&status.jobs, with_runs, &status.hosts, then);
    let servers =
        if at.is_none() { render::hosts::servers(&status.servers) } else { String::new() };
    format!("{overview}{servers}\n{footing}{seq}\n{digest}")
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
        assert!(describe(&status, false, None).ends_with("Server: follower of m2, at seq 3\n"));
        status.problem = Some("waiting for NATS".into());
        assert!(describe(&status, false, None).ends_with("Server: follower, at seq 3\n"));
    }
}
