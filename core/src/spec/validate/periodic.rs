//! Schedules and parameters that could never work, or would run a value as code.

use std::collections::BTreeMap;

use super::Findings;
use crate::{
    Millis,
    model::limits::*,
    spec::{
        JobKind, JobSpec, Overlap, Parameters, PayloadRule, Schedule, TaskSpec, calendar,
        shell_script, variables,
    },
};

pub(super) fn check(found: &mut Findings, spec: &JobSpec) {
    if spec.is_template() && spec.kind != JobKind::Batch {
        let field = if spec.schedule.is_some() { "schedule" } else { "parameters" };
        found.add(&[field], format!("only a batch job can have `{field}`; add `kind: batch`"));
    }
    if let Some(schedule) = &spec.schedule {
        found.inside(&["schedule"], |found| check_schedule(found, schedule));
        if schedule.per_dispatch && spec.parameters.is_none() {
            found.add(&["schedule", "per_dispatch"], "per_dispatch needs `parameters`");
        }
    }
    if let Some(parameters) = &spec.parameters {
        found.inside(&["parameters"], |found| {
            check_parameters(found, parameters, spec.own_schedule());
        });
    }
    for (name, group) in &spec.groups {
        let deadline = group.launch_deadline_ms.unwrap_or_default();
        found.duration(&["groups", name, "launch_deadline"], deadline);
        for (task_name, task) in &group.tasks {
            found.inside(&["groups", name, "tasks", task_name], |found| {
                check_payload_file(found, task.payload_file.as_deref());
                check_script(found, task);
            });
        }
    }
}

fn check_schedule(found: &mut Findings, schedule: &Schedule) {
    if schedule.cron.is_empty() {
        found.add(&["cron"], "a schedule needs a cron line, such as \"30 2 * * *\"");
    }
    found.at_most(&["cron"], "cron lines", schedule.cron.len(), MAX_CRON_LINES);
    for (position, line) in schedule.cron.iter().enumerate().take(MAX_CRON_LINES) {
        if let Err(why) = calendar::check_line(line) {
            found.add(&["cron", &position.to_string()], why);
        }
    }
    if let Err(why) = calendar::zone(schedule.time_zone.as_deref()) {
        found.add(&["time_zone"], why);
    }
    if let Some(deadline) = schedule.start_deadline_ms {
        found.duration(&["start_deadline"], deadline);
        if deadline < Millis::seconds(1) {
            found.add(&["start_deadline"], "start_deadline must be at least 1s");
        }
    }
}

fn check_parameters(found: &mut Findings, parameters: &Parameters, schedule: Option<&Schedule>) {
    found.at_most(&[], "parameters", parameters.keys().count(), MAX_PARAMETERS);
    let mut env_names = BTreeMap::new();
    for key in parameters.keys() {
        if key.is_empty() || !key.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) {
            found.add(&[], format!("a key holds only letters, digits, -, _ and ., unlike {key:?}"));
        }
        let env_name = variables::meta_env_name(key);
        if let Some(other) = env_names.insert(env_name.clone(), key) {
            found.add(&[], format!("parameters {other} and {key} would both be {env_name}"));
        }
    }
    if parameters.optional.values().any(|default| default.contains('\0')) {
        found.add(&["optional"], "a NUL byte cannot be passed to a process");
    }
    if parameters.max_concurrent.is_some_and(|cap| !(1..=MAX_LIVE_RUNS).contains(&cap)) {
        found.add(&["max_concurrent"], format!("max_concurrent goes from 1 to {MAX_LIVE_RUNS}"));
    }
    let Some(schedule) = schedule else { return };
    if !parameters.required.is_empty() || parameters.payload == PayloadRule::Required {
        found.add(&[], "a tick gives no keys and no payload, so a scheduled job can require none; see `per_dispatch`");
    }
    if schedule.overlap != Overlap::Allow && parameters.max_concurrent.is_some_and(|cap| cap > 1) {
        let overlap = schedule.overlap;
        found.add(&["max_concurrent"], format!("`overlap: {overlap}` allows one run at a time"));
    }
}

fn check_payload_file(found: &mut Findings, path: Option<&str>) {
    let is_plain = |part: &str| !["", ".", ".."].contains(&part) && !part.contains('\0');
    if path.is_some_and(|path| path.len() > 255 || !path.split('/').all(is_plain)) {
        found.add(&["payload_file"], "payload_file is a short path inside the task's folder");
    }
}

/// Whoever dispatches chooses the value, and a shell would run it.
fn check_script(found: &mut Findings, task: &TaskSpec) {
    let entrypoint = task.container.iter().flat_map(|it| it.entrypoint.iter().flatten());
    let words: Vec<&String> = entrypoint.chain(&task.command).collect();
    let Some(position) = shell_script(words.iter().copied()) else { return };
    let field = if position + task.command.len() < words.len() { "entrypoint" } else { "command" };
    for key in
        variables::used_in(words[position]).iter().filter_map(|name| name.strip_prefix("meta."))
    {
        let env_name = variables::meta_env_name(key);
        let message = format!("a shell would run ${{meta.{key}}} as code; write \"${env_name}\"");
        found.add(&[field], message);
    }
}
