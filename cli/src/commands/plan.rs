use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use anyhow::{Context, Result};
use clap::Args;
use orch_api::SubmitJob;
use orch_client::files;
use orch_core::Name;

use crate::{
    exit::Exit,
    input::{args::Globals, job_files},
    render::{self, scheduling},
};

const EXAMPLES: &str = "\
Examples:
  orch plan web.yaml                       What would change, start, stop or not fit
  orch run --if-version 3 web.yaml         Apply it, unless the job has changed since

Nothing is appended or started. Each job is planned alone, against the cluster as it is now.";

/// Show what running a job file would change, and where it would land
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Plan {
    /// Job files, folders of them, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Plan to run a batch job again although it has completed
    #[arg(long)]
    again: bool,
    /// Plan in this namespace, whatever a file says
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<Name>,
    #[command(flatten)]
    reading: job_files::ReadFlags,
}

impl Plan {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        let files = job_files::read_all(&self.files, self.namespace.as_ref(), &self.reading);
        let Some(mut contents) = job_files::contents_or_report(files) else {
            return Ok(Exit::USAGE);
        };
        let client = globals.client()?;
        if self.namespace.is_none() {
            job_files::move_to_own_namespace(&mut contents, &client).await;
        }
        files::describe(&contents).for_each(|it| render::note(format!("A run {it}.")));
        let mut new_queues: Vec<&Name> = contents.queues.iter().map(|(name, _)| name).collect();
        if !new_queues.is_empty() {
            let existing = client.queues().await?;
            new_queues.retain(|name| existing.iter().all(|queue| queue.name != **name));
        }
        let turns = files::turns(&client, &contents, self.again).await?.into_iter();
        let stale: BTreeMap<_, _> = turns.filter_map(|it| Some((it.job, it.stale_for?))).collect();
        for (position, mut spec) in std::mem::take(&mut contents.jobs).into_iter().enumerate() {
            let key = spec.key();
            if new_queues.contains(&&spec.scheduling.queue) {
                let queue = std::mem::replace(&mut spec.scheduling.queue, Name::DEFAULT);
                render::warn(format!("queue {queue} is new, so {key} is planned in `default`"));
            }
            if let Some(other) = stale.get(&key).filter(|_| !self.again) {
                render::note(format!("All of {key} would run again, for the new run of {other}."));
            }
            // A token that may not list secrets is told nothing of them.
            if let Ok(stored) = client.secrets(&key.namespace).await {
                let tasks = spec.groups.values().flat_map(|group| group.tasks.values());
                let mut unset: BTreeSet<_> = tasks.flat_map(|task| task.secrets()).collect();
                unset.retain(|name| {
                    stored.iter().all(|it| it.name != *name)
                        && contents.secrets.iter().all(|it| it.name != *name)
                });
                for name in unset {
                    render::warn(format!(
                        "{key} would wait for secret {name}, which is not set; what runs is not stopped until then"
                    ));
                }
            }
            let uncounted = contents.uncounted_in(&spec);
            let submit = SubmitJob {
                uncounted,
                ..SubmitJob::new(spec, self.again || stale.contains_key(&key))
            };
            let plan = client.plan(&submit).await.with_context(|| format!("cannot plan {key}"))?;
            let gap = if position == 0 { "" } else { "\n" };
            globals.print(&plan, || format!("{gap}{}", scheduling::plan(&plan)))?;
        }
        Ok(Exit::DONE)
    }
}
