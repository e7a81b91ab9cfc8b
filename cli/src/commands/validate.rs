use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use orch_core::spec::JobSpec;
use serde_json::{Value, json};

use crate::{
    args::Globals,
    exit::{Exit, PipeClosed},
    job_files::{self, JobFile},
    terminal::{self, counted},
};

const EXAMPLES: &str = "\
Examples:
  orch validate web.yaml jobs/*.yaml       Exit 0 if all would run as written, else 2
  generate-job | orch validate -           Check standard input";

/// Check job files, without a server
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Validate {
    /// Job files, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

impl Validate {
    pub(crate) fn run(self, globals: &Globals) -> Result<Exit> {
        let files = job_files::read_all(&self.files, None);
        let valid = files.iter().all(|file| file.jobs.is_ok());
        files.iter().filter_map(|file| file.jobs.as_ref().err()).for_each(|bad| bad.report());
        let printed = if globals.json {
            let files: Vec<Value> = files.iter().map(file_json).collect();
            terminal::print_json(&json!({"valid": valid, "files": files}))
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
    file.jobs.iter().flatten().try_for_each(|job| {
        let (key, instances) = (job.key(), counted(job.instances(), "instance"));
        terminal::print_line(format!("{}: {key} is valid ({}, {instances})", file.name, job.kind))
    })
}

fn file_json(file: &JobFile) -> Value {
    let job =
        |job: &JobSpec| json!({"namespace": job.namespace, "name": job.name, "kind": job.kind});
    let jobs: Vec<Value> = file.jobs.iter().flatten().map(job).collect();
    let problems = file.jobs.as_ref().map_or_else(|bad| bad.json.clone(), |_| json!([]));
    json!({"file": file.name, "jobs": jobs, "problems": problems})
}
