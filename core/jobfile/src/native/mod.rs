//! The native job file. Each field is one line in `job`, `group` or `task`, and through that line
//! works in the short forms too.

mod checks;
mod container;
mod files;
mod lifecycle;
mod order;
mod periodic;
mod process;
mod rules;
mod services;

use std::collections::BTreeMap;

use orch_core::{
    Name,
    model::limits::MAX_INSTANCES_PER_JOB,
    spec::{GroupSpec, JobKind, JobSpec, RestartPolicy, Signal, TaskSpec, WhenCutOff},
};

pub(crate) use self::{checks::DEFAULT_RESTART, files::SCRIPT_TIMEOUT, rules::DEFAULT_WEIGHT};
use crate::{
    problem::{Fault, Faults, Position},
    read::{
        fields::{Fields, Reading, entries},
        scalars::{self, cores, duration, is_word, size, text, whole, whole_or, word},
        yaml::{Node, Value},
    },
};

pub(crate) fn read(documents: &[Node], faults: &mut Faults) -> Result<Vec<JobSpec>, Fault> {
    if documents.is_empty() {
        let fault = Fault::new(Position::START, "the file is empty");
        return Err(fault.suggest("a job needs at least a `name` and a `command`"));
    }
    let (mut jobs, mut lines) = (Vec::new(), BTreeMap::new());
    for document in documents {
        if faults.is_full() {
            break;
        }
        let Some(job) = one_job(document, faults) else { continue };
        if let Some(line) = lines.insert(job.key(), document.at.line) {
            let message = format!("job {} is already defined on line {line}", job.key());
            faults.add(Fault::new(document.at, message));
        }
        jobs.push(job);
    }
    Ok(jobs)
}

/// The job of one document, if it at least has a name. It is whole only if no fault was added.
fn one_job(document: &Node, faults: &mut Faults) -> Option<JobSpec> {
    let mut reading = Reading::new(faults, document.at);
    if !matches!(document.value, Value::Map(_)) {
        let fault = document.expected("a job, with fields such as `name: web`");
        reading.add(match document.value {
            Value::List(_) => fault.suggest("put a line of `---` between jobs"),
            _ => fault,
        });
        return None;
    }
    let (spec, named) = reading.fields(document, job).ok()?;
    reading.trace(spec.problems());
    named.then_some(spec)
}

fn job(fields: &mut Fields) -> (JobSpec, bool) {
    let written_name = fields.walk("name", |_, node| scalars::name(node));
    let name = written_name.clone().unwrap_or(Name::DEFAULT);
    let (mut namespace, mut kind) = (Name::DEFAULT, JobKind::Service);
    fields.set("namespace", &mut namespace, scalars::name);
    fields.set("kind", &mut kind, |node| word(node, "kind", JobKind::WORDS));
    let scheduling = rules::scheduling(fields);
    let schedule = periodic::schedule(fields);
    let parameters = periodic::parameters(fields);
    let life = lifecycle::of_job(fields);
    // A place for anchors, as in Compose files.
    fields.allow_prefix("x-");

    let groups = fields.walk("groups", |reading, node| {
        reading.named(node, "a map of groups by name", |reading, name, node| {
            reading.fields(node, |fields| {
                let mut group = group(fields, name, kind);
                fields.set("min_available", &mut group.min_available, whole);
                lifecycle::of_named_group(fields, kind, &mut group.life);
                GroupSpec { rules: rules::host_rules(fields, false), ..group }
            })
        })
    });
    let mut groups = if fields.has("groups") {
        for field in Fields::names_in(|fields| group(fields, &name, kind)) {
            fields.refuse(field, "cannot stand beside `groups`", "move it into a group");
        }
        groups.unwrap_or_default()
    } else {
        fields.inline("groups", &name, |fields| group(fields, &name, kind))
    };
    rules::add_those_of_the_job(fields, &mut groups);
    fields.require("name", "a job needs a name", "add a line such as `name: web`");
    (
        JobSpec {
            namespace,
            name,
            kind,
            scheduling,
            life,
            groups,
            unprivileged: false,
            schedule,
            parameters,
            origin: None,
        },
        written_name.is_some(),
    )
}

fn group(fields: &mut Fields, name: &Name, kind: JobKind) -> GroupSpec {
    let mut group =
        GroupSpec { count: 1, restart: RestartPolicy::native(kind), ..GroupSpec::default() };
    fields.set("count", &mut group.count, |node| {
        whole_or(node, &format!("a whole number from 0 to {MAX_INSTANCES_PER_JOB}"))
    });
    container::ports_and_network(fields, &mut group);
    group.life = lifecycle::of_group(fields, kind);
    group.volumes = files::volumes(fields);
    group.restart = order::restart(fields, group.restart).unwrap_or(group.restart);
    group.checks = checks::checks(fields, &group.ports);
    group.services = services::services(fields, &group.ports);
    order::timing(fields, &mut group, kind);
    group.launch_deadline_ms = fields.walk("launch_deadline", |_, node| duration(node));
    fields.set("when_cut_off", &mut group.when_cut_off, |node| {
        word(node, "choice", WhenCutOff::WORDS)
    });

    let tasks = fields.walk("tasks", |reading, node| {
        reading.named(node, "a map of tasks by name", |reading, _, node| {
            reading.fields(node, |fields| task_of_many(fields, group.restart))
        })
    });
    group.tasks = if fields.has("tasks") {
        for field in Fields::names_in(task) {
            fields.refuse(field, "cannot stand beside `tasks`", "move it into a task");
        }
        tasks.unwrap_or_default()
    } else {
        fields.inline("tasks", name, task)
    };
    group
}

fn task(fields: &mut Fields) -> TaskSpec {
    let mut task = TaskSpec::native(fields.walk("command", command).unwrap_or_default());
    container::container(fields, &mut task);
    task.env = fields.walk("env", env).unwrap_or_default();
    task.files = files::task_files(fields);
    fields.section("resources", |fields| {
        fields.set("cpu", &mut task.resources.cpu_millis, cores);
        fields.set("memory", &mut task.resources.memory_bytes, size);
        fields.set("disk", &mut task.resources.disk_bytes, size);
        process::limits(fields, &mut task);
        task.devices = rules::devices(fields);
    });
    process::task(fields, &mut task);
    task.role = order::role(fields);
    task.payload_file = fields.walk("payload_file", |_, node| scalars::owned(node));
    fields.set("stop_signal", &mut task.stop_signal, signal);
    fields.set("kill_timeout", &mut task.kill_timeout_ms, duration);
    fields.section("output", |fields| {
        fields.set("max_file_size", &mut task.output.max_file_bytes, size);
        fields.set("max_files", &mut task.output.max_files, |node| {
            whole_or(node, "a whole number from 1 to 1000")
        });
    });
    for field in ["cpu", "memory", "disk"] {
        fields.refuse(field, "is a resource", &format!("write `resources: {{{field}: ...}}`"));
    }
    task
}

/// A task under `tasks`, where its group's fields are a likely slip.
fn task_of_many(fields: &mut Fields, restart: RestartPolicy) -> TaskSpec {
    let own = Fields::names_in(task);
    for field in Fields::names_in(|fields| group(fields, &Name::DEFAULT, JobKind::Service)) {
        if !["tasks", "restart"].contains(&field) && !own.contains(&field) {
            fields.refuse(field, "belongs to the group", "move it up, beside `tasks`");
        }
    }
    TaskSpec { restart: order::restart(fields, restart), ..task(fields) }
}

fn command(reading: &mut Reading, node: &Node) -> Result<Vec<String>, Fault> {
    match &node.value {
        Value::Scalar { text, .. } if text.trim().is_empty() => Ok(Vec::new()),
        Value::Scalar { text, .. } => Ok(vec!["/bin/sh".into(), "-c".into(), text.to_string()]),
        Value::List(items) => {
            let argument = |(index, item): (usize, &Node)| {
                let read = |_: &mut Reading| match item.is_blank() {
                    true => {
                        Err(item.expected("an argument").suggest("write \"\" for an empty one"))
                    }
                    false => scalars::owned(item),
                };
                reading.value(&index.to_string(), item.at, read).unwrap_or_else(|| "?".into())
            };
            Ok(items.iter().enumerate().map(argument).collect())
        }
        Value::Map(_) => Err(node.expected("a list of arguments, or a line for the shell")),
    }
}

fn env(reading: &mut Reading, node: &Node) -> Result<BTreeMap<String, String>, Fault> {
    let mut env = BTreeMap::new();
    for entry in entries(node, "a map of variables, such as `{MODE: production}`")? {
        let value = reading.value(&entry.key, entry.at, |_| text(&entry.value));
        env.extend(value.map(|value| (entry.key.to_string(), value.to_owned())));
    }
    Ok(env)
}

fn signal(node: &Node) -> Result<Signal, Fault> {
    let short = Signal::WORDS.iter().find(|word| is_word(node, word.trim_start_matches("SIG")));
    let short = short.and_then(|word| word.parse().ok());
    short.map_or_else(|| word(node, "signal", Signal::WORDS), Ok)
}
