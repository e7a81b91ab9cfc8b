use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use orch_client::files;
use orch_core::spec::{JobSpec, submission_order};
use serde_json::{Value, json};

use crate::{
    exit::Exit,
    input::{
        args::Globals,
        job_files::{self, JobFile},
    },
    render::{self, PipeClosed, counted, escape},
};

const EXAMPLES: &str = "\
Examples:
  orch validate web.yaml jobs/*.yaml       Exit 0 if all would run as written, else 2
  generate-job | orch validate -           Check standard input";

/// Check job files, without a server
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Validate {
    /// Job files, folders of them, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    reading: job_files::ReadFlags,
}

impl Validate {
    pub(crate) fn run(self, globals: &Globals) -> Result<Exit> {
        let files = job_files::read_all(&self.files, None, &self.reading);
        files.iter().for_each(JobFile::report);
        let jobs = files.iter().flat_map(|file| &file.contents).flat_map(|it| &it.jobs);
        let order = submission_order(&Vec::from_iter(jobs), |_| None).map_err(render::error);
        let valid = order.is_ok() && files.iter().all(|file| file.contents.is_ok());
        let printed = if globals.json {
            let files: Vec<Value> = files.iter().map(file_json).collect();
            render::print_json(&json!({"valid": valid, "files": files}))
        } else {
            files.iter().try_for_each(print_jobs)
        };
        match printed {
            Err(error) if !error.is::<PipeClosed>() => Err(error),
            _ => Ok(if valid { Exit::DONE } else { Exit::USAGE }),
        }
    }
}

fn print_jobs(file: &JobFile) -> Result<()> {
    let Ok(contents) = &file.contents else { return Ok(()) };
    for step in files::describe(contents) {
        render::print_line(format!("{}: {}", file.name, escape(&step)))?;
    }
    contents.jobs.iter().try_for_each(|job| {
        let each = if job.scheduling.every_host { " on each host" } else { "" };
        let (key, instances) = (job.key(), counted(job.instances(), "instance") + each);
        render::print_line(format!("{}: {key} is valid ({}, {instances})", file.name, job.kind))
    })
}

fn file_json(file: &JobFile) -> Value {
    let job =
        |job: &JobSpec| json!({"namespace": job.namespace, "name": job.name, "kind": job.kind});
    let none = orch_jobfile::Contents::default();
    let contents = file.contents.as_ref().unwrap_or(&none);
    let jobs: Vec<Value> = contents.jobs.iter().map(job).collect();
    let queues: Vec<_> = contents.queues.iter().map(|(name, _)| name).collect();
    let secrets: Vec<_> = contents.secrets.iter().map(|secret| &secret.name).collect();
    let problems = file.contents.as_ref().map_or_else(|bad| bad.json.clone(), |_| json!([]));
    json!({
        "file": file.name, "jobs": jobs, "queues": queues, "secrets": secrets,
        "problems": problems, "warnings": contents.warnings, "dropped": contents.dropped,
    })
}
