mod containers;
mod convert;
mod corpus;
mod cron;
mod differential;
mod fleet;
mod forms;
mod gpus;
mod hcl;
mod home;
mod inventory;
mod items;
mod nomad;
mod nomad_meaning;
mod overlays;
mod problems;
mod properties;
mod rules;
mod running;
mod scaling;
mod schema;
mod traces;
mod units;
mod vault;
mod volumes;

use orch_core::spec::{JobSpec, TaskSpec};

#[track_caller]
fn job(text: impl AsRef<[u8]>) -> JobSpec {
    let jobs = orch_jobfile::read("web.yaml", text.as_ref());
    let mut jobs = jobs.unwrap_or_else(|problems| panic!("{problems}"));
    assert_eq!(jobs.len(), 1);
    jobs.remove(0)
}

/// The task of a job named `web` with these further lines.
#[track_caller]
fn task(lines: &str) -> TaskSpec {
    job(format!("name: web\n{lines}")).groups["web"].tasks["web"].clone()
}

/// Each problem's first line, without the file's name.
#[track_caller]
fn problems(text: impl AsRef<[u8]>) -> Vec<String> {
    let problems = orch_jobfile::read("web.yaml", text.as_ref()).unwrap_err();
    let first_line = |problem: &orch_jobfile::Problem| {
        problem.to_string().lines().next().unwrap().replacen("web.yaml:", "", 1)
    };
    problems.0.iter().map(first_line).collect()
}
