use std::collections::BTreeSet;

use anyhow::{Result, bail};
use clap::Args;
use orch_api::JobDetail;
use orch_client::Client;
use orch_core::{AttemptId, Name};

use crate::{
    exit::{self, Exit},
    follow::{Earlier, Format, JobWatch, OutputFollower, TaskFilter, print_attempts, print_output},
    input::args::{Globals, JobArg},
    render::{self, did_you_mean},
};

const EXAMPLES: &str = "\
Examples:
  orch logs web                            What the job's tasks have written so far
  orch logs web -f                         And what they write until the job ends
  orch logs web --tail 20 --since 10m      The last lines of each task, if they are recent
  orch logs web --index 2 --stream stderr  One instance's errors
  orch logs web --previous                 The attempt before each instance's latest
  orch logs web --all --tail 5             The last lines of every attempt whose output is kept

A task's stdout goes to standard output and its stderr to standard error. In a job of several
tasks, each line starts with job/group/index, and /task if the group has several.";

/// Show the output of a job's tasks
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Logs {
    #[command(flatten)]
    job: JobArg,
    /// Keep printing until the job has finished
    #[arg(long, short)]
    follow: bool,
    /// The attempt before each instance's latest, as after a crash or a revert
    #[arg(long, short, conflicts_with_all = ["follow", "attempt", "all"])]
    previous: bool,
    /// One attempt, by the ID that --all, `orch why` and events show
    #[arg(long, value_name = "ID", conflicts_with = "all")]
    attempt: Option<AttemptId>,
    /// Every attempt whose output is kept, oldest first
    #[arg(long, conflicts_with = "follow")]
    all: bool,
    #[command(flatten)]
    filter: TaskFilter,
}

impl Logs {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        let (client, key) = self.job.resolve(globals).await?;
        let mut watch = JobWatch::new(&client, &key);
        let job = did_you_mean::or_hint(&client, &key, watch.read()).await?;
        if job.summary.is_template {
            bail!("{key} is a template, and its runs have the output; `orch status` lists them");
        }
        let earlier = (self.attempt.map(Earlier::One))
            .or(self.previous.then_some(Earlier::Previous))
            .or(self.all.then_some(Earlier::All));
        if earlier.is_none() {
            check_filter(&self.filter, &job)?;
        }
        let complete = if let Some(which) = earlier {
            self.print_earlier(&client, &job, which, globals).await?
        } else if self.follow && !job.summary.phase.is_finished() {
            follow(&client, watch, job, self.filter, globals).await?
        } else {
            if job.instances.is_empty() {
                let counts = job.summary.counts;
                if counts.wanted > 0 && counts.succeeded + counts.failed > 0 {
                    bail!(
                        "{key} has retired since its tasks ran, and their hosts are no longer known"
                    );
                }
                let why = job.summary.message.as_ref().map(|why| format!(": {why}"));
                render::note(format!("No task of {key} has started{}", why.unwrap_or(".".into())));
            }
            print_output(&client, &job, &self.filter, format_for(&job, globals)).await?
        };
        Ok(if complete { Exit::DONE } else { Exit::FAILED })
    }

    async fn print_earlier(
        self,
        client: &Client,
        job: &JobDetail,
        which: Earlier,
        globals: &Globals,
    ) -> Result<bool> {
        let (key, attempts) = (job.summary.key(), which.attempts(client, job, &self.filter).await?);
        if attempts.is_empty() {
            // Only now, since an earlier version may have had other groups and tasks.
            check_filter(&self.filter, job)?;
            match which {
                Earlier::All => render::note(format!("No task of {key} is known to have run.")),
                Earlier::Previous => bail!(
                    "{key} has no earlier attempt that has run; a task that restarts in place \
                     goes on in the output of its attempt"
                ),
                Earlier::One(id) => bail!(
                    "{key} has no attempt {id} among those asked for; see `orch logs --all --tail 0 {}`",
                    render::job_words(&key)
                ),
            }
        }
        let format = match attempts.as_slice() {
            _ if globals.json => Format::Json,
            _ if which == Earlier::All => Format::WithAttempt,
            [only] if only.tasks.len() == 1 && (job.total <= 1 || self.attempt.is_some()) => {
                Format::Raw
            }
            _ => Format::Prefixed,
        };
        if let Some(live) = attempts.first().filter(|it| self.follow && !it.state.has_ended()) {
            exit::on_closed_pipe();
            let mut output = OutputFollower::new(client, &key, self.filter);
            output.add(live, format);
            return output.finish().await;
        }
        print_attempts(client, &key, (which, &attempts), &self.filter, format).await
    }
}

async fn follow(
    client: &Client,
    mut watch: JobWatch,
    mut job: JobDetail,
    filter: TaskFilter,
    globals: &Globals,
) -> Result<bool> {
    exit::on_closed_pipe();
    let key = job.summary.key();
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
        [only] if job.total == 1 && only.tasks.len() <= 1 => Format::Raw,
        _ => Format::Prefixed,
    }
}

/// A filter that can match nothing is a mistake, and silence would hide it.
fn check_filter(filter: &TaskFilter, job: &JobDetail) -> Result<()> {
    let key = job.summary.key();
    let placed_groups = job.instances.iter().map(|instance| &instance.group);
    let groups: BTreeSet<&Name> = job.groups.keys().chain(placed_groups).collect();
    if let Some(group) = filter.group.as_ref().filter(|group| !groups.contains(group)) {
        bail!("job {key} has no group {group}; it has {}", listed(groups));
    }
    let is_chosen = |name: &Name| filter.group.as_ref().is_none_or(|only| only == name);
    let wanted = || job.groups.iter().filter(|(name, _)| is_chosen(name)).map(|(_, group)| group);
    let placed = || job.instances.iter().filter(|instance| filter.takes_instance(instance));
    if let Some(index) = filter.index
        && placed().next().is_none()
        && wanted().all(|group| index >= group.count)
    {
        bail!("job {key} has no instance {index}; see `orch status {}`", render::job_words(&key));
    }
    let placed_tasks = placed().flat_map(|instance| &instance.tasks).map(|task| &task.name);
    let tasks: BTreeSet<&Name> =
        wanted().flat_map(|group| &group.tasks).chain(placed_tasks).collect();
    if let Some(task) = filter.task.as_ref().filter(|task| !tasks.contains(task)) {
        bail!("job {key} has no task {task}; it has {}", listed(tasks));
    }
    Ok(())
}

fn listed(names: BTreeSet<&Name>) -> String {
    names.into_iter().map(Name::as_str).collect::<Vec<_>>().join(", ")
}
