use std::{collections::BTreeSet, path::PathBuf};

use anyhow::Result;
use clap::Args;
use orch_core::{Name, spec::JobSpec};
use orch_jobfile::{Contents, to_native};

use crate::{
    exit::{Exit, usage},
    input::{args::Globals, job_files},
    render::{self, escape},
};

const EXAMPLES: &str = "\
Examples:
  orch convert web.nomad > web.yaml        The same job, as a native file
  orch convert web@1.service               What orch makes of a fleet unit

Secrets' values and queues are not part of a native file. Standard error names those that it needs.";

/// Print a job file of any format as a native one, without a server
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Convert {
    /// A job file, a folder of them, or - for standard input
    file: PathBuf,
    #[command(flatten)]
    reading: job_files::ReadFlags,
}

impl Convert {
    pub(crate) fn run(self, globals: &Globals) -> Result<Exit> {
        let files = job_files::read_all(&[self.file], None, &self.reading);
        let Some(contents) = job_files::contents_or_report(files) else { return Ok(Exit::USAGE) };
        let jobs: Vec<_> =
            contents.jobs.iter().map(to_native).collect::<Result<_, _>>().map_err(usage)?;
        needs(&contents).iter().for_each(|need| render::note(escape(need)));
        if globals.json {
            jobs.iter().try_for_each(|job| render::print_json(&job.json))?;
        } else {
            render::print(&Vec::from_iter(jobs.into_iter().map(|job| job.yaml)).join("---\n"))?;
        }
        Ok(Exit::DONE)
    }
}

fn needs(contents: &Contents) -> BTreeSet<String> {
    let secrets_of = |job: &JobSpec| {
        let tasks = job.groups.values().flat_map(|group| group.tasks.values());
        Vec::from_iter(tasks.flat_map(|task| task.secrets()).map(|it| (job.namespace.clone(), it)))
    };
    let secrets = (contents.jobs.iter().flat_map(secrets_of))
        .chain(contents.secrets.iter().map(|it| (it.namespace.clone(), it.name.clone())))
        .map(|(namespace, name)| {
            format!("needs the secret {name} in namespace {namespace}; see `orch secret set`")
        });
    let queues = (contents.jobs.iter().map(|job| &job.scheduling.queue))
        .filter(|queue| **queue != Name::DEFAULT)
        .chain(contents.queues.iter().map(|(name, _)| name))
        .map(|name| format!("needs the queue {name}; see `orch queue`"));
    secrets.chain(queues).collect()
}
