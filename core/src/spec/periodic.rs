//! Templates: batch jobs that run nothing themselves, and start a child job for each tick of their
//! schedule and each dispatch.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::JobSpec;
use crate::{
    Blob, Hash, Millis, Name, Seq, Timestamp, format_bytes, is_default,
    model::{limits::*, string_enum::worded_enum},
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Schedule {
    /// Five fields, six with seconds first, seven with the year last, or a word such as `@daily`.
    pub cron: Vec<String>,
    /// None for UTC.
    #[serde(skip_serializing_if = "is_default")]
    pub time_zone: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub overlap: Overlap,
    #[serde(skip_serializing_if = "is_default")]
    pub catch_up: CatchUp,
    /// A tick's run that cannot be submitted this soon after the tick is given up.
    #[serde(skip_serializing_if = "is_default")]
    pub start_deadline_ms: Option<Millis>,
    #[serde(skip_serializing_if = "is_default")]
    pub disabled: bool,
    /// The job never ticks. Each dispatch makes a job that does, with that dispatch's input.
    #[serde(skip_serializing_if = "is_default")]
    pub per_dispatch: bool,
}

worded_enum! {
    /// What a tick does while an earlier run has not finished.
    #[derive(Default)]
    pub enum Overlap {
        #[default]
        Allow = "allow",
        Skip = "skip",
        Replace = "replace",
        Queue = "queue",
    }
}

worded_enum! {
    /// Which of the ticks that passed without a leader still run.
    #[derive(Default)]
    pub enum CatchUp {
        None = "none",
        #[default]
        Last = "last",
        All = "all",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Parameters {
    #[serde(skip_serializing_if = "is_default")]
    pub required: BTreeSet<String>,
    /// With their defaults.
    #[serde(skip_serializing_if = "is_default")]
    pub optional: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub payload: PayloadRule,
    #[serde(skip_serializing_if = "is_default")]
    pub max_concurrent: Option<u32>,
}

worded_enum! {
    #[derive(Default)]
    pub enum PayloadRule {
        #[default]
        Optional = "optional",
        Required = "required",
        Forbidden = "forbidden",
    }
}

/// What one run is given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RunInput {
    #[serde(skip_serializing_if = "is_default")]
    pub meta: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub payload: Option<Blob>,
    /// The run is unprivileged even if its template is not.
    #[serde(skip_serializing_if = "is_default")]
    pub unprivileged: bool,
}

/// Where a child job came from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Origin {
    /// In the same namespace.
    pub template: Name,
    /// The `seq` of its `job_run_requested`.
    pub request: Seq,
    /// With every optional key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub input: RunInput,
    /// The watches whose dispatches led to it. They do not see its events.
    #[serde(default, skip_serializing_if = "is_default")]
    pub watches: Vec<Seq>,
}

impl JobSpec {
    /// A template has no instances of its own.
    pub fn is_template(&self) -> bool {
        self.schedule.is_some() || self.parameters.is_some()
    }

    /// The schedule by which the job itself ticks, if that is enabled.
    pub fn own_schedule(&self) -> Option<&Schedule> {
        self.schedule.as_deref().filter(|it| !it.per_dispatch)
    }

    /// The job that a template submits for one run, or what is wrong with the run's input.
    pub fn child(&self, name: Name, mut origin: Origin) -> Result<JobSpec, String> {
        let none = Parameters { payload: PayloadRule::Forbidden, ..Parameters::default() };
        let parameters = self.parameters.as_deref().unwrap_or(&none);
        parameters.check(&origin.input)?;
        // A dispatch has made this template, and its runs all get what that was given.
        if let Some(dispatch) = &self.origin {
            origin.input = dispatch.input.clone();
            origin.watches.extend(&dispatch.watches);
        }
        let schedule = self.schedule.as_deref().filter(|it| it.per_dispatch);
        for (key, default) in &parameters.optional {
            origin.input.meta.entry(key.clone()).or_insert_with(|| default.clone());
        }
        let child = JobSpec {
            name,
            schedule: schedule.map(|it| Box::new(Schedule { per_dispatch: false, ..it.clone() })),
            parameters: None,
            unprivileged: self.unprivileged || origin.input.unprivileged,
            origin: Some(Box::new(origin)),
            source: None,
            ..self.clone()
        };
        // The template has passed all the other rules, some of which take long to check.
        if child.unprivileged == self.unprivileged {
            return child.check_size().map(|()| child);
        }
        child.problems().first().map_or(Ok(child), |problem| Err(problem.to_string()))
    }

    /// The keys that `${meta.KEY}` can name.
    pub(super) fn meta_keys(&self) -> BTreeSet<String> {
        let given = self.origin.iter().flat_map(|origin| origin.input.meta.keys());
        self.parameters.iter().flat_map(|declared| declared.keys()).chain(given).cloned().collect()
    }
}

/// `<template>/periodic-<unix time>` for a tick, and `<template>/dispatch-<seq>` otherwise. A name
/// that would be too long is cut, and kept apart from others by a hash.
pub fn run_name(template: &Name, tick: Option<Timestamp>, request: Seq) -> Name {
    let suffix = match tick {
        Some(tick) => format!("/periodic-{}", tick.0 / 1000),
        None => format!("/dispatch-{request}"),
    };
    Name::new(&format!("{template}{suffix}")).unwrap_or_else(|_| {
        let suffix = format!("~{:.12}{suffix}", Hash::of(template.as_bytes()));
        let start = &template[..template.floor_char_boundary(MAX_NAME_BYTES - suffix.len())];
        Name::new(&format!("{start}{suffix}")).expect("it is cut to fit")
    })
}

/// Whether [`run_name`] gives names like this.
pub fn is_run_name(name: &str) -> bool {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    stem.len() < name.len() && (stem.ends_with("/periodic-") || stem.ends_with("/dispatch-"))
}

impl Parameters {
    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.required.iter().chain(self.optional.keys())
    }

    fn check(&self, RunInput { meta, payload, .. }: &RunInput) -> Result<(), String> {
        let payload_bytes = payload.as_ref().map_or(0, |payload| payload.0.len());
        let meta_bytes: usize = meta.iter().map(|(key, value)| key.len() + value.len()).sum();
        if payload_bytes > MAX_PAYLOAD_BYTES {
            return Err(format!("a payload can be at most {}", size(MAX_PAYLOAD_BYTES)));
        }
        if meta_bytes > MAX_META_BYTES {
            return Err(format!("meta can be at most {} together", size(MAX_META_BYTES)));
        }
        if let Some(key) = meta.keys().find(|key| self.keys().all(|known| known != *key)) {
            let known: Vec<&str> = self.keys().map(String::as_str).collect();
            let known = if known.is_empty() { "none".into() } else { known.join(", ") };
            return Err(format!("it has no parameter {key:?}; it has {known}"));
        }
        if let Some(key) = self.required.iter().find(|key| !meta.contains_key(*key)) {
            return Err(format!("it needs the parameter {key}"));
        }
        if let Some((key, _)) = meta.iter().find(|(_, value)| value.contains('\0')) {
            return Err(format!("{key} holds a NUL byte, which cannot be passed to a process"));
        }
        match (self.payload, payload) {
            (PayloadRule::Required, None) => Err("it needs a payload".into()),
            (PayloadRule::Forbidden, Some(_)) => Err("it takes no payload".into()),
            _ => Ok(()),
        }
    }
}

fn size(bytes: usize) -> String {
    format_bytes(bytes as u64)
}
