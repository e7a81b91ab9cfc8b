use std::collections::BTreeSet;

use anyhow::{Result, bail};
use clap::Args;
use orch_client::{Client, api::JobDetail};
use orch_core::Name;

use crate::{
    args::{Globals, JobArg},
    exit::{self, Exit},
    follow::{Format, JobWatch, OutputFollower, TaskFilter, print_output},
    terminal,
};

const EXAMPLES: &str = "\
Examples:
  orch logs web                            What the job's tasks have written so far
  orch logs web -f                         And what they write until the job ends
  orch logs web --index 2 --stream stderr  One instance's errors

A task's stdout goes to standard output and its stderr to standard error. In a job of several
tasks, each line starts with group/index/task.";

/// Show the output of a job's tasks
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Logs {
    #[command(flatten)]
    job: JobArg,
    /// Keep printing until the job has finished
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    filter: TaskFilter,
}

impl Logs {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        let client = globals.client()?;
        let job = client.job(&self.job.key()).await?;
        check_filter(&self.filter, &job)?;
        let complete = if self.follow && !job.summary.phase.is_finished() {
            follow(&client, job, self.filter, globals).await?
        } else {
            if job.instances.iter().all(|instance| instance.attempt.is_none()) {
                let why = job.summary.message.as_ref().map(|why| format!(": {why}"));
                let key = job.summary.key();
                terminal::note(format!(
                    "No task of {key} has started{}",
                    why.unwrap_or(".".into())
                ));
            }
            print_output(&client, &job, &self.filter, format_for(&job, globals)).await?
        };
        Ok(if complete { Exit::DONE } else { Exit::FAILED })
    }
}

async fn follow(
    client: &Client,
    mut job: JobDetail,
    filter: TaskFilter,
    globals: &Globals,
) -> Result<bool> {
    exit::on_closed_pipe();
    let key = job.summary.key();
    let mut watch = JobWatch::new(client, &key);
    let mut output = OutputFollower::new(client, &key, filter);
    loop {
        output.include(&job.instances, format_for(&job, globals)).await?;
        if job.summary.phase.is_finished() {
            break;
        }
        let Some(changed) = output.until_change(&mut watch).await? else { break };
        job = changed;
    }
    output.finish().await
}

fn format_for(job: &JobDetail, globals: &Globals) -> Format {
    match job.instances.as_slice() {
        _ if globals.json => Format::Json,
        [only] if only.tasks.len() <= 1 => Format::Raw,
        _ => Format::Prefixed,
    }
}

/// A filter that can match nothing is a mistake, and silence would hide it.
fn check_filter(filter: &TaskFilter, job: &JobDetail) -> Result<()> {
    let key = job.summary.key();
    let groups: BTreeSet<&Name> = job.instances.iter().map(|instance| &instance.group).collect();
    if groups.is_empty() {
        return Ok(());
    }
    if let Some(group) = filter.group.as_ref().filter(|group| !groups.contains(group)) {
        bail!("job {key} has no group {group}; it has {}", listed(groups));
    }
    let chosen = || job.instances.iter().filter(|instance| filter.takes_instance(instance));
    if let Some(index) = filter.index.filter(|_| chosen().next().is_none()) {
        bail!("job {key} has no instance {index}; see `orch status {}`", terminal::job_words(&key));
    }
    // An instance's tasks are known once it is placed.
    let placed: BTreeSet<&Name> = chosen()
        .filter(|instance| instance.attempt.is_some())
        .map(|placed| &placed.group)
        .collect();
    let all_known = chosen().all(|instance| placed.contains(&instance.group));
    let tasks: BTreeSet<&Name> =
        chosen().flat_map(|instance| &instance.tasks).map(|task| &task.name).collect();
    if let Some(task) = filter.task.as_ref().filter(|task| all_known && !tasks.contains(task)) {
        bail!("job {key} has no task {task}; it has {}", listed(tasks));
    }
    Ok(())
}

fn listed(names: BTreeSet<&Name>) -> String {
    names.into_iter().map(Name::as_str).collect::<Vec<_>>().join(", ")
}
