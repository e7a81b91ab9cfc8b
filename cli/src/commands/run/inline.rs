//! The job that `orch run -- COMMAND` stands for.

use anyhow::Result;
use clap::Args;
use orch_core::{
    Hash, Name,
    spec::{JobKind, JobSpec},
};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::{args::key_value, exit::usage};

const MAX_STEM_CHARS: usize = 20;

#[derive(Debug, Args)]
pub(super) struct InlineJob {
    /// The command's job name [default: the program's name and a random suffix]
    #[arg(long)]
    name: Option<Name>,
    /// How many instances of the command to run; each has its own $ORCH_INDEX [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    count: Option<u32>,
    /// Cores for each instance of the command [default: 0.1]
    #[arg(long, value_name = "CORES", value_parser = orch_jobfile::parse_cores)]
    cpu: Option<u64>,
    /// Memory for each instance of the command [default: 128MiB]
    #[arg(long, value_name = "SIZE", value_parser = orch_jobfile::parse_size)]
    memory: Option<u64>,
    /// An environment variable for the command; may be repeated
    #[arg(long, short, value_name = "K=V", value_parser = key_value)]
    env: Vec<(String, String)>,
    /// A program and its arguments; no shell is involved
    #[arg(last = true)]
    command: Vec<String>,
}

impl InlineJob {
    pub(super) fn spec(&self, namespace: Option<&Name>) -> Result<JobSpec> {
        let name = self.name.clone().map_or_else(|| fresh_name(&self.command), Ok)?;
        let mut spec = JobSpec::of_one_task(name, JobKind::Batch, self.command.clone());
        spec.namespace = namespace.cloned().unwrap_or(Name::DEFAULT);
        for group in spec.groups.values_mut() {
            group.count = self.count.unwrap_or(group.count);
            for task in group.tasks.values_mut() {
                let resources = &mut task.resources;
                resources.cpu_millis = self.cpu.unwrap_or(resources.cpu_millis);
                resources.memory_bytes = self.memory.unwrap_or(resources.memory_bytes);
                task.env.extend(self.env.iter().cloned());
            }
        }
        let problems: Vec<String> =
            spec.problems().into_iter().map(|problem| problem.message).collect();
        if problems.is_empty() { Ok(spec) } else { Err(usage(problems.join("; "))) }
    }
}

/// `/bin/sleep 5` gives a name such as `sleep-3fa1c2d0e9`.
fn fresh_name(command: &[String]) -> Result<Name> {
    let program = command.first().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
    let stem: String =
        program.chars().filter(char::is_ascii_alphanumeric).take(MAX_STEM_CHARS).collect();
    let mut random = Hash::default();
    getrandom(&mut random.0[..], GetRandomFlags::empty())?;
    Ok(format!("{}-{random:.10}", if stem.is_empty() { "run" } else { &stem }).parse()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generated_names_are_plain_and_differ() {
        let name = |program: &str| fresh_name(&[program.into()]).unwrap();
        assert!(name("/usr/bin/my prog\n").starts_with("myprog-"));
        assert!(name("/").starts_with("run-"));
        assert_ne!(name("sh"), name("sh"));
    }
}
