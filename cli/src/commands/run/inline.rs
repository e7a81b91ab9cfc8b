//! The job that `orch run -- COMMAND` stands for.

use std::path::Path;

use anyhow::Result;
use clap::Args;
use orch_core::{
    Hash, Name,
    model::limits::MAX_INSTANCES_PER_JOB,
    spec::{Container, ItemPage, JobKind, JobSpec},
};
use rustix::rand::{GetRandomFlags, getrandom};

use super::{caller::FromCaller, sweep::Sweep};
use crate::exit::usage;

/// Short enough for an instance's name to fit its column in `tail events`.
const MAX_STEM_CHARS: usize = 8;
/// The name of the job's one group, and of its one task.
const MAIN: &str = "main";

#[derive(Debug, Args)]
pub(super) struct InlineJob {
    /// The command's job name [default: the program's name and a random suffix]
    #[arg(long)]
    name: Option<Name>,
    /// How many instances of the command to run; each has its own $ORCH_INDEX [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MAX_INSTANCES_PER_JOB as i64))]
    count: Option<u32>,
    /// Run the command in a container of this image; without a command, run the image's own
    #[arg(long, value_name = "IMAGE")]
    image: Option<String>,
    /// Cores for each instance of the command [default: 0.1]
    #[arg(long, value_name = "CORES", value_parser = orch_jobfile::parse_cores)]
    cpu: Option<u64>,
    /// Memory for each instance of the command [default: 128MiB]
    #[arg(long, value_name = "SIZE", value_parser = orch_jobfile::parse_size)]
    memory: Option<u64>,
    #[command(flatten)]
    gpus: super::gpus::GpuArgs,
    /// The command's queue [default: default]
    #[arg(long, value_name = "NAME")]
    queue: Option<Name>,
    /// The command's priority, from 1 to 100 [default: 50]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=100))]
    priority: Option<u8>,
    #[command(flatten)]
    sweep: Sweep,
    #[command(flatten)]
    caller: FromCaller,
    /// A program and its arguments; no shell is involved
    #[arg(last = true)]
    command: Vec<String>,
}

impl InlineJob {
    /// Only then can another job have its name.
    pub(super) fn is_named(&self) -> bool {
        self.name.is_some()
    }

    /// `is_local` tells whether the server is on this machine. Also gives the pages of its items.
    pub(super) fn spec(
        &self,
        namespace: Option<&Name>,
        is_local: bool,
    ) -> Result<(JobSpec, Vec<ItemPage>)> {
        let script = self.caller.script.as_ref();
        if script.is_some_and(|it| it.as_os_str() == "-") && script == self.sweep.each.as_ref() {
            return Err(usage("only one of --script and --each can read standard input"));
        }
        let stem =
            script.and_then(|it| it.file_stem()).map(|it| [it.to_string_lossy().into_owned()]);
        let program = stem.as_ref().map_or(&self.command[..], |it| it);
        let name = self.name.clone().map_or_else(|| fresh_name(program), Ok)?;
        let mut command = self.command.clone();
        if let Some(program) =
            command.first_mut().filter(|_| is_local && self.image.is_none() && script.is_none())
            && let Some(path) = found_from_here(program)
        {
            *program = path;
        }
        let mut spec = JobSpec::of_one_task(MAIN.parse()?, JobKind::Batch, command);
        spec.name = name;
        spec.scheduling.queue = self.queue.clone().unwrap_or(Name::DEFAULT);
        spec.scheduling.priority = self.priority.unwrap_or(spec.scheduling.priority);
        spec.namespace = namespace.cloned().unwrap_or(Name::DEFAULT);
        for group in spec.groups.values_mut() {
            group.count = self.count.unwrap_or(group.count);
            for task in group.tasks.values_mut() {
                let resources = &mut task.resources;
                resources.cpu_millis = self.cpu.unwrap_or(resources.cpu_millis);
                resources.memory_bytes = self.memory.unwrap_or(resources.memory_bytes);
                task.limits.memory_bytes = self.memory;
                self.gpus.apply(task).map_err(usage)?;
                task.container = self.image.as_ref().map(|image| Box::new(Container::of(image)));
            }
        }
        let pages = self.sweep.shape(&mut spec)?;
        for group in spec.groups.values_mut() {
            group.tasks.values_mut().try_for_each(|task| self.caller.give(task, group.count))?;
        }
        let problems: Vec<String> =
            spec.problems().into_iter().map(|problem| problem.message).collect();
        if problems.is_empty() { Ok((spec, pages)) } else { Err(usage(problems.join("; "))) }
    }
}

/// The full path of a program such as `./build.sh`. As in a shell, a bare word is left to `PATH`.
fn found_from_here(program: &str) -> Option<String> {
    let path = Path::new(program);
    (program.contains('/') && path.is_relative() && path.exists()).then_some(())?;
    std::path::absolute(path).ok()?.into_os_string().into_string().ok()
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
