//! The rules that every spec obeys, whichever file or client it came from.

mod artifact;
mod checks;
mod container;
mod engine;
mod files;
mod gpu;
mod identity;
mod lifecycle;
mod order;
mod overlay;
mod periodic;
mod process;
mod rules;
mod scaling;
mod services;
mod storage;
mod sweeps;
mod unit;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use super::{GroupSpec, JobKind, JobSpec, Port, TaskSpec, credentials, variables};
use crate::{
    Dimension, Millis, Refusal, RefusalKind, format_bytes, format_cores, model::limits::*,
};

const SHOWN_PROBLEMS: usize = 10;

/// One thing wrong with a spec.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SpecProblem {
    /// Where, in the words of the native file's long form: `groups`, `web`, `count`.
    pub path: Vec<String>,
    pub message: String,
}

impl fmt::Display for SpecProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.path.is_empty() {
            write!(f, "{}: ", self.path.join("."))?;
        }
        f.write_str(&self.message)
    }
}

/// Collects problems while it walks a spec.
#[derive(Default)]
struct Findings {
    path: Vec<String>,
    problems: Vec<SpecProblem>,
    /// The job's parameters.
    meta_keys: BTreeSet<String>,
}

impl Findings {
    fn inside(&mut self, steps: &[&str], check: impl FnOnce(&mut Self)) {
        let depth = self.path.len();
        self.path.extend(steps.iter().map(|step| step.to_string()));
        check(self);
        self.path.truncate(depth);
    }

    fn add(&mut self, steps: &[&str], message: impl Into<String>) {
        self.inside(steps, |found| {
            found.problems.push(SpecProblem { path: found.path.clone(), message: message.into() });
        });
    }

    fn at_most(&mut self, steps: &[&str], what: &str, count: usize, limit: usize) {
        if count > limit {
            self.add(steps, format!("there can be at most {limit} {what}, and there are {count}"));
        }
    }

    fn duration(&mut self, steps: &[&str], duration: Millis) {
        if duration.0 > MAX_DURATION_MS {
            self.add(steps, format!("a duration can be at most {}", Millis(MAX_DURATION_MS)));
        }
    }
}

impl JobSpec {
    /// Refuses a spec that has problems, and names the first of them.
    pub fn check(&self) -> Result<(), Refusal> {
        let problems = self.problems();
        let shown: Vec<_> = problems.iter().take(SHOWN_PROBLEMS).map(ToString::to_string).collect();
        match shown.is_empty() {
            true => Ok(()),
            false => Err(Refusal::new(RefusalKind::Invalid, shown.join("; "))),
        }
    }

    pub(super) fn check_size(&self) -> Result<(), String> {
        let bytes = self.encode().len();
        if bytes <= MAX_SPEC_BYTES {
            return Ok(());
        }
        let (limit, size) = (format_bytes(MAX_SPEC_BYTES as u64), format_bytes(bytes as u64));
        Err(format!("a job can take at most {limit} when stored, and this one takes {size}"))
    }

    /// Everything that is wrong with this spec; empty if it can run.
    pub fn problems(&self) -> Vec<SpecProblem> {
        let mut found = Findings::default();
        if let Err(message) = self.check_size() {
            found.add(&[], message);
            return found.problems;
        }
        if self.groups.is_empty() {
            found.add(&["groups"], "a job needs at least one group");
        }
        found.at_most(&["groups"], "groups in a job", self.groups.len(), MAX_GROUPS_PER_JOB);
        let largest = self.groups.iter().max_by_key(|(_, group)| group.count);
        if let Some((name, _)) = largest {
            let (count, limit) = (self.instances() as usize, MAX_INSTANCES_PER_JOB as usize);
            found.at_most(&["groups", name, "count"], "instances in a job", count, limit);
        }
        if !rules::check_patterns(&mut found, self) {
            return found.problems;
        }
        rules::check_scheduling(&mut found, self);
        found.meta_keys = self.meta_keys();
        periodic::check(&mut found, self);
        lifecycle::check(&mut found, self);
        sweeps::check(&mut found, self);
        for (name, group) in &self.groups {
            found.inside(&["groups", name], |found| {
                files::check_files(found, self, group);
                storage::check(found, self, group);
                services::check(found, self, name, group);
                container::check_containers(found, self, group);
                check_group(found, self, group);
            });
            for (task_name, task) in &group.tasks {
                found.inside(&["groups", name, "tasks", task_name], |found| {
                    process::check(found, task);
                    unit::check(found, task, self.unprivileged);
                });
            }
        }
        found.problems
    }
}

fn check_group(found: &mut Findings, job: &JobSpec, group: &GroupSpec) {
    let kind = job.kind;
    if job.is_per_host() && group.count != 1 {
        let what = if kind == JobKind::System { "a system job" } else { "this job" };
        found.add(
            &["count"],
            format!("{what} runs one instance on every host, so it takes no count"),
        );
    }
    if group.tasks.is_empty() {
        found.add(&["tasks"], "a group needs at least one task");
    }
    found.at_most(&["tasks"], "tasks in a group", group.tasks.len(), MAX_TASKS_PER_GROUP);
    order::check_order(found, kind, group);
    checks::check_checks(found, group);
    check_ports(found, group);
    rules::check_rules(found, group);
    for (name, task) in &group.tasks {
        found.inside(&["tasks", name], |found| check_task(found, group, task));
    }
}

fn check_ports(found: &mut Findings, group: &GroupSpec) {
    found.at_most(&["ports"], "ports in a group", group.ports.len(), MAX_PORTS_PER_GROUP);
    for (label, network) in &group.port_networks {
        let is_plain = network.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        if !group.ports.contains_key(label) {
            found
                .add(&["ports", label], "`network` belongs to a port that the group does not have");
        } else if !is_plain {
            found.add(&["ports", label], "a network's name holds only letters, digits, -, _ and .");
        }
    }
    for rule in group.missing_network_rules() {
        found.add(&["ports"], format!("a port on that network needs the constraint `{rule}`"));
    }
    let (mut numbers, mut env_names) = (BTreeMap::new(), BTreeMap::new());
    for (label, port) in &group.ports {
        let at = ["ports", label];
        if !label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
            found.add(&at, "a port's label can hold only letters, digits, - and _");
        }
        let env_name = variables::port_env_name(label);
        if let Some(other) = env_names.insert(env_name.clone(), label) {
            found.add(&at, format!("ports {other} and {label} would both be {env_name}"));
        }
        match *port {
            Port::Static(0) => found.add(&at, "a port is a number from 1 to 65535, or dynamic"),
            Port::Static(number) => {
                let network = group.port_networks.get(label);
                let rivals: &mut Vec<_> = numbers.entry(number).or_default();
                let overlaps =
                    |(_, own): &&(_, Option<_>)| own.zip(network).is_none_or(|(a, b)| a == b);
                let other = rivals.iter().find(overlaps).map(|(other, _)| *other);
                rivals.push((label, network));
                if let Some(other) = other {
                    found.add(&at, format!("ports {other} and {label} both ask for {number}"));
                }
            }
            Port::Dynamic => {}
        }
    }
}

fn check_task(found: &mut Findings, group: &GroupSpec, task: &TaskSpec) {
    if task.container.is_none()
        && (task.unit.is_none() || !task.command.is_empty())
        && task.command.first().is_none_or(String::is_empty)
    {
        found.add(&["command"], "a task needs a command, starting with the program to run");
    }
    if task.pre_stop.first().is_some_and(String::is_empty) {
        found.add(&["pre_stop"], "a command starts with the program to run");
    }
    for argument in &task.pre_stop {
        check_text(found, &["pre_stop"], group, argument, 0);
    }
    for (position, argument) in task.command.iter().enumerate() {
        check_text(found, &["command", &position.to_string()], group, argument, 0);
    }
    for (name, value) in &task.env {
        if name.is_empty() || name.contains(['=', '\0']) {
            found.add(&["env", name], "a variable's name cannot be empty or hold = or a NUL byte");
        }
        check_text(found, &["env", name], group, value, name.len() + 1);
    }
    if !(1..=MAX_CPU_MILLIS).contains(&task.resources.cpu_millis) {
        let most = format_cores(MAX_CPU_MILLIS);
        found.add(&["resources", "cpu"], format!("cpu is in cores, from 0.001 to {most}"));
    }
    let most = format_bytes(MAX_SIZE_BYTES);
    if !(1 << 20..=MAX_SIZE_BYTES).contains(&task.resources.memory_bytes) {
        found.add(&["resources", "memory"], format!("memory goes from 1 MiB to {most}"));
    }
    if task.resources.disk_bytes > MAX_SIZE_BYTES {
        found.add(&["resources", "disk"], format!("disk can be at most {most}"));
    }
    for kind in task
        .devices
        .keys()
        .filter(|kind| !matches!(Dimension::from((*kind).clone()), Dimension::Device(_)))
    {
        found.add(
            &["resources", "devices"],
            format!("{kind} is not a device; write it beside `devices`"),
        );
    }
    gpu::check(found, task);
    found.duration(&["kill_timeout"], task.kill_timeout_ms);
    if !(1024..=MAX_SIZE_BYTES).contains(&task.output.max_file_bytes) {
        found.add(&["output", "max_file_size"], format!("max_file_size goes from 1 KiB to {most}"));
    }
    if !(1..=1000).contains(&task.output.max_files) {
        found.add(&["output", "max_files"], "max_files goes from 1 to 1000");
    }
}

fn check_text(
    found: &mut Findings,
    at: &[&str],
    group: &GroupSpec,
    text: &str,
    prefix_bytes: usize,
) {
    if text.contains('\0') {
        found.add(at, "a NUL byte cannot be passed to a process");
    }
    found.at_most(
        at,
        "bytes in an argument or variable",
        prefix_bytes + text.len(),
        MAX_ARGUMENT_BYTES,
    );
    for name in variables::used_in(text) {
        match name.split_once('.') {
            Some(("meta", key)) if found.meta_keys.contains(key) => {}
            Some(("meta", _)) => found.add(at, format!("${{{name}}} is not among `parameters`")),
            Some(("port", label)) if group.ports.contains_key(label) => {}
            Some(("port", label)) => {
                let labels: Vec<&str> = group.ports.keys().map(|label| label.as_str()).collect();
                let hint = match labels.as_slice() {
                    [] => format!("add `ports: {{{label}: dynamic}}`"),
                    labels => format!("its ports are {}", labels.join(", ")),
                };
                found.add(
                    at,
                    format!("${{{name}}} names a port that the group does not have; {hint}"),
                );
            }
            Some(("secret", secret)) => {
                if let Err(error) = crate::Name::new(secret) {
                    found.add(at, format!("${{{name}}} does not name a secret: {error}"));
                }
            }
            Some(("attr" | "label" | "env", _)) => {}
            Some(("host", rest))
                if rest.strip_prefix("port.").is_some_and(|it| group.ports.contains_key(it)) => {}
            _ if variables::FIXED.contains(&name.as_str()) => {}
            _ => {
                let known = variables::FIXED.join(", ");
                found.add(
                    at,
                    format!("${{{name}}} is not a variable; there are port.LABEL, secret.NAME, attr.NAME, label.NAME, {known}"),
                );
            }
        }
    }
}

fn refuse_secrets(found: &mut Findings, at: &[&str], text: &str) {
    for name in own_secrets(text) {
        found.add(at, format!("others could see ${{{name}}} here; pass it through `env`"));
    }
}

/// The variables that name one. An extracted credential stands where its author chose to write it.
fn own_secrets(text: &str) -> impl Iterator<Item = String> + use<> {
    let is_own = |name: &String| {
        name.strip_prefix("secret.").is_some_and(|it| !credentials::is_extracted(it))
    };
    variables::used_in(text).into_iter().filter(is_own)
}
