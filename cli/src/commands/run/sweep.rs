//! How a command's instances stand to each other and to other jobs.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use orch_core::{
    Millis, Name,
    model::limits::MAX_ITEM_LIST_BYTES,
    spec::{Action, ItemPage, JobCondition, JobSpec, Policy, Port, Signal, Trigger, Warning},
};

use crate::{
    commands::gang,
    exit::usage,
    input::{self, args::key_value},
    render,
};

#[derive(Debug, Args)]
#[group(conflicts_with = "files")]
pub(super) struct Sweep {
    /// Run it for each line of a file, in $ORCH_ITEM, or each row of a .csv or .tsv, in
    /// $ORCH_ITEM_<COLUMN>; - for standard input
    #[arg(long, value_name = "FILE", conflicts_with = "count")]
    pub each: Option<PathBuf>,
    /// Run at most this many instances at once
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_parallel: Option<u32>,
    /// Stop and fail an instance that runs longer, such as 90s or 2h
    #[arg(long, value_name = "DURATION", value_parser = orch_jobfile::parse_duration)]
    time_limit: Option<Millis>,
    /// Signal a task this long before its time limit or a preemption, as in 2m or USR2@2m
    /// [default signal: USR1]
    #[arg(long, value_name = "[SIGNAL@]DURATION", value_parser = warning)]
    warning: Option<Warning>,
    /// Start all instances together, tell each where the others are, and end them together
    #[arg(long, conflicts_with_all = ["max_parallel", "after_each"])]
    gang: bool,
    /// A label for the job, by which `status`, `wait` and `stop` find it; may be repeated
    #[arg(long, short, value_name = "K=V", value_parser = key_value)]
    label: Vec<(String, String)>,
    /// Start once this job has completed; may be repeated
    #[arg(long, value_name = "JOB")]
    after: Vec<Name>,
    /// Start once this job has ended, in whatever way
    #[arg(long, value_name = "JOB")]
    after_any: Vec<Name>,
    /// Start each instance once the one with its index in this job has succeeded
    #[arg(long, value_name = "JOB")]
    after_each: Vec<Name>,
}

impl Sweep {
    /// Gives the pages of its items, which are to be stored before the job is submitted.
    pub(super) fn shape(&self, spec: &mut JobSpec) -> Result<Vec<ItemPage>> {
        let file = self.each.as_ref().map(|path| {
            let bytes = input::file_up_to(MAX_ITEM_LIST_BYTES as usize, path)?;
            orch_jobfile::read_items(&path.to_string_lossy(), &bytes).map_err(usage)
        });
        let file = file.transpose()?;
        file.iter().flat_map(|file| &file.warnings).for_each(render::warn);
        for group in spec.groups.values_mut() {
            (group.time_limit_ms, group.warning) = (self.time_limit, self.warning);
            if let Some(file) = &file {
                (group.count, group.items) = (file.items.rows, Some(Box::new(file.items.clone())));
            }
            if self.gang {
                group.ports.insert(gang::PORT.parse()?, Port::Dynamic);
                spec.scheduling.min_available = group.count;
            }
        }
        if self.gang {
            (spec.life.fails_together, spec.life.ranks) = (true, true);
            // The others would not find a rank that came back alone.
            let (on, action) = (vec![Trigger::Evicted], Action::RestartJob);
            spec.life.policies.push(Policy {
                on,
                exit_codes: Vec::new(),
                action,
                timeout_ms: None,
            });
        }
        spec.scheduling.max_parallel = self.max_parallel.unwrap_or(0);
        spec.labels.extend(self.label.iter().cloned());
        let kinds = [
            (&self.after, JobCondition::Ready),
            (&self.after_any, JobCondition::Ended),
            (&self.after_each, JobCondition::SameIndex),
        ];
        let jobs =
            kinds.iter().flat_map(|(jobs, until)| jobs.iter().map(|it| (it.clone(), *until)));
        spec.life.depend_on(jobs.collect());
        Ok(file.map(|file| file.pages).unwrap_or_default())
    }
}

fn warning(text: &str) -> Result<Warning, String> {
    let (name, before) = text.split_once('@').unwrap_or(("USR1", text));
    let name = format!("SIG{}", name.to_uppercase().trim_start_matches("SIG"));
    let signal = name.parse().map_err(|_| format!("choose among {}", Signal::WORDS.join(", ")))?;
    Ok(Warning {
        signal,
        before_ms: orch_jobfile::parse_duration(before).map_err(|it| it.to_string())?,
    })
}
