//! Writes a job as a native file, in its shortest form and without defaults.

mod group;
mod rules;
mod task;
mod tree;
mod yaml;

use orch_core::spec::{JobKind, JobLife, JobSpec, Parameters, Policy, Schedule, Scheduling};
use serde_json::Value;

use self::tree::{Tree, by_name, duration, or_only, tree};

/// A native file of one job.
pub struct Native {
    pub yaml: String,
    pub json: Value,
}

/// The file is read back before it is given out, so it fails instead of meaning another job.
pub fn to_native(spec: &JobSpec) -> Result<Native, String> {
    let json = tree(|fields| job(fields, spec));
    let yaml = yaml::document(&json);
    let failed = |why: String| format!("{} cannot be written as a native file: {why}", spec.key());
    let read = crate::read("converted", yaml.as_bytes())
        .map_err(|problems| failed(problems.to_string()))?;
    match &read[..] {
        [same] if same == spec => Ok(Native { yaml, json }),
        _ => {
            let [own, other] = [Some(spec), read.first()].map(|it| serde_json::json!(it));
            Err(failed(format!("{} would change", first_difference(&own, &other).join("."))))
        }
    }
}

fn first_difference<'a>(one: &'a Value, other: &'a Value) -> Vec<&'a str> {
    let mut keys = [one, other].into_iter().filter_map(Value::as_object).flat_map(|it| it.keys());
    let Some(key) = keys.find(|key| one.get(key) != other.get(key)) else { return Vec::new() };
    let below = one.get(key).zip(other.get(key)).map(|(one, other)| first_difference(one, other));
    [vec![key.as_str()], below.unwrap_or_default()].concat()
}

fn job(fields: &mut Tree, spec: &JobSpec) {
    fields.put("name", &spec.name);
    fields.unless("namespace", spec.namespace.as_str(), "default");
    fields.unless("kind", spec.kind, JobKind::Service);
    let (scheduling, usual) = (&spec.scheduling, Scheduling::default());
    fields.unless("queue", &scheduling.queue, &usual.queue);
    fields.unless("priority", scheduling.priority, usual.priority);
    fields.unless("preempt", scheduling.preempt, usual.preempt);
    fields.some("min_available", scheduling.min_available);
    fields.some("run_with", &scheduling.run_with);
    fields.some("conflicts", &scheduling.conflicts);
    fields.some("replaces", &scheduling.replaces);
    fields.given("schedule", spec.schedule.as_deref().map(schedule));
    fields.given("parameters", spec.parameters.as_deref().map(parameters));
    fields.list("policies", &spec.life.policies, policy);
    fields.unless("max_retry", spec.life.max_retry, JobLife::default().max_retry);
    fields.given("min_success", spec.life.min_success);
    fields.given("ttl", spec.life.ttl_ms.map(duration));
    fields.some("depends_on", &spec.life.depends_on);

    let only = spec.groups.get(&spec.name).filter(|_| spec.groups.len() == 1);
    match only.filter(|only| tree(|it| group::when_named(it, only, spec.kind)) == tree(|_| ())) {
        Some(only) => group::write(fields, &spec.name, only, spec.kind),
        None => {
            let groups = by_name(&spec.groups, |name, group| {
                tree(|fields| {
                    group::when_named(fields, group, spec.kind);
                    group::write(fields, name, group, spec.kind);
                })
            });
            fields.put("groups", groups);
        }
    }
}

fn schedule(schedule: &Schedule) -> Value {
    let usual = Schedule::default();
    let whole = tree(|fields| {
        match &schedule.cron[..] {
            [line] => fields.put("cron", line),
            lines => fields.put("cron", lines),
        }
        fields.given("time_zone", schedule.time_zone.as_ref());
        fields.unless("overlap", schedule.overlap, usual.overlap);
        fields.unless("catch_up", schedule.catch_up, usual.catch_up);
        fields.given("start_deadline", schedule.start_deadline_ms.map(duration));
        fields.unless("enabled", !schedule.disabled, true);
    });
    or_only("cron", whole)
}

fn parameters(parameters: &Parameters) -> Value {
    tree(|fields| {
        fields.some("required", &parameters.required);
        fields.some("optional", &parameters.optional);
        fields.unless("payload", parameters.payload, Default::default());
        fields.given("max_concurrent", parameters.max_concurrent);
    })
}

fn policy(policy: &Policy) -> Value {
    tree(|fields| {
        fields.some("on", &policy.on);
        fields.some("exit_code", &policy.exit_codes);
        fields.put("action", policy.action);
        fields.given("timeout", policy.timeout_ms.map(duration));
    })
}
