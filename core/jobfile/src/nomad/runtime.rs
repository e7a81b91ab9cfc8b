//! Nomad's run-time `${...}` names and `NOMAD_*` variables, in terms of orch's own.

use std::collections::{BTreeMap, BTreeSet};

use orch_core::{
    model::limits::MAX_SPEC_BYTES,
    spec::{
        HOST_NAME,
        nomad_host::{self, ATTRIBUTES},
        variables,
    },
};

use super::section::Section;

/// What a process has of its agent's environment.
const INHERITED: [&str; 4] = ["PATH", "HOME", "LANG", "TZ"];
/// In the names that start with these, Nomad puts `_` for what a shell could not read.
const CLEANED: [&str; 5] =
    ["NOMAD_ADDR_", "NOMAD_IP_", "NOMAD_PORT_", "NOMAD_HOST_PORT_", "NOMAD_META_"];
/// Those that Nomad's client can call in a `config`.
const CLIENT_FUNCTIONS: &str = "abs coalesce concat hasindex int jsondecode jsonencode length lower \
                                max min reverse strlen substr upper";

/// orch's attribute for `attr.*`, `meta.*` or `node.*`.
pub(super) fn host_attribute(section: &Section, name: &str) -> Option<String> {
    if let Some((_, own)) = ATTRIBUTES.iter().find(|(known, _)| *known == name) {
        return Some((*own).into());
    }
    match name.split_once('.')? {
        ("meta", key) => Some(format!("label.{key}")),
        ("attr", key @ "driver.docker.bridge_ip") => Some(key.into()),
        ("attr", key) => {
            section.warn("", format!("no agent reports {name}, so it is read from a label {key}"));
            Some(format!("label.{key}"))
        }
        _ => None,
    }
}

/// What the names in one task, or in one group, stand for.
#[derive(Clone, Default)]
pub(super) struct Scope {
    /// The task's environment, with orch's variables in its values.
    pub(super) env: BTreeMap<String, String>,
    pub(super) driver: String,
    /// The variables that hold the task's tokens.
    pub(super) tokens: BTreeSet<String>,
    /// They may set any variable, and are seen to set those in `templated`.
    pub(super) has_env_templates: bool,
    pub(super) templated: BTreeSet<String>,
    /// A server lists those, and knows nothing of what only the task's host learns.
    pub(super) is_for_services: bool,
}

/// As Nomad spells it in an environment.
fn variable_name(name: &str) -> String {
    let is_cleaned = CLEANED.iter().any(|start| name.starts_with(start));
    name.replace(|c: char| is_cleaned && !c.is_ascii_alphanumeric() && c != '.', "_")
}

impl Scope {
    /// With what the task's driver and resources decide.
    pub(super) fn of_task(driver: &str, limits: BTreeMap<String, String>) -> Self {
        let mut scope = Scope { env: limits, driver: driver.into(), ..Scope::default() };
        scope.set("TASK_DIR", if driver == "raw_exec" { "${task.dir}/local" } else { "/local" });
        scope.set("SECRETS_DIR", "${task.secrets_dir}");
        scope.set("ALLOC_DIR", "${instance.dir}");
        scope
    }

    pub(super) fn set(&mut self, name: &str, value: impl ToString) {
        self.env.insert(variable_name(&format!("NOMAD_{name}")), value.to_string());
    }

    pub(super) fn set_meta(&mut self, key: &str, value: &str) {
        self.set(&format!("META_{key}"), value);
        self.set(&format!("META_{}", key.to_uppercase()), value);
    }

    pub(super) fn value_of(&self, section: &Section, name: &str) -> Option<String> {
        if let Some(value) = self.env.get(name).or_else(|| self.env.get(&variable_name(name))) {
            return Some(value.clone());
        }
        // In a bridge. The address is known too late for the environment that templates read.
        for (start, has_port) in [("NOMAD_ALLOC_IP_", false), ("NOMAD_ALLOC_ADDR_", true)] {
            if let Some(label) = name.strip_prefix(start) {
                let port = self.env.get(&format!("NOMAD_ALLOC_PORT_{label}"))?;
                let port = if has_port { format!(":{port}") } else { String::new() };
                return Some(format!("${{instance.address}}{port}"));
            }
        }
        if name == "node.region" {
            return self.env.get("NOMAD_REGION").cloned();
        }
        if INHERITED.contains(&name) && self.driver.ends_with("exec") {
            return Some(format!("${{env.{name}}}"));
        }
        if name.starts_with("attr.driver.") && name.ends_with("exec") {
            return Some("1".into());
        }
        let fallback = nomad_host::default_of(name).map_or(format!("${{{name}}}"), String::from);
        host_attribute(section, name).map(|own| match own.as_str() {
            HOST_NAME | "host.address" => format!("${{{own}}}"),
            _ if own.starts_with("label.") => format!("${{{own}:-{fallback}}}"),
            _ => format!("${{attr.{own}}}"),
        })
    }

    /// Whether the variable's value is known only once the task's host has prepared it.
    pub(super) fn is_late(&self, section: &Section, name: &str) -> bool {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
        let may_be_templated = !name.is_empty()
            && name.chars().all(is_plain)
            && (!name.starts_with("NOMAD_") || self.templated.contains(name));
        self.tokens.contains(name)
            || (section.in_config && self.has_env_templates && may_be_templated)
    }

    /// A name that means nothing to Nomad stays as it is, as it does there.
    pub(super) fn translate(&self, section: &Section, text: &str) -> String {
        translate(section, text, |name| {
            if self.is_for_services && self.templated.contains(name) {
                let what = format!("${{{name}}} from a template, in a service");
                section.refuse("", &what, "give the value as an HCL variable");
            }
            match self.is_late(section, name) && !self.is_for_services {
                true => Some(format!("${{env.{name}}}")),
                false => self.value_of(section, name).or_else(|| {
                    warn_of_unset(section, name);
                    None
                }),
            }
        })
    }

    pub(super) fn text(&self, section: &mut Section, field: &'static str) -> Option<String> {
        section.text(field).map(|text| self.translate(section, &text))
    }

    pub(super) fn texts(&self, section: &mut Section, field: &'static str) -> Vec<String> {
        let written = section.texts(field);
        bounded(written.iter().map(|text| self.translate(section, text)), String::len).collect()
    }

    pub(super) fn map(
        &self,
        section: &mut Section,
        field: &'static str,
    ) -> BTreeMap<String, String> {
        let written = section.map(field, super::hcl::value::text);
        let translated =
            written.into_iter().map(|(key, text)| (key, self.translate(section, &text)));
        bounded(translated, |(_, text)| text.len()).collect()
    }
}

/// In a `config` Nomad takes it from its own environment, or else fails the task.
pub(super) fn warn_of_unset(section: &Section, name: &str) {
    if section.in_config && !name.is_empty() {
        let name = crate::problem::quoted(name);
        section.warn("", format!("the task has no variable {name}, so it stays as it is written"));
    }
}

/// Ends once there is more than a spec can hold, which then refuses the job.
pub(super) fn bounded<T>(
    items: impl Iterator<Item = T>,
    size: fn(&T) -> usize,
) -> impl Iterator<Item = T> {
    let mut bytes = 0;
    items.take_while(move |item| {
        let had_room = bytes <= MAX_SPEC_BYTES;
        bytes += size(item);
        had_room
    })
}

/// Nomad's client reads each text of a `config` as an HCL template once more, and elsewhere only
/// replaces names.
pub(super) fn translate(
    section: &Section,
    text: &str,
    value_of: impl Fn(&str) -> Option<String>,
) -> String {
    if !section.in_config {
        return replace(text, value_of);
    }
    let value_of = |written: &str| {
        let name = written.trim();
        let is_call = |(start, _)| CLIENT_FUNCTIONS.split(' ').any(|it| it == start);
        if name.split_once('(').is_some_and(is_call) {
            section.refuse("", "a function of a run-time variable", "use an `env` template");
        }
        let name = name.replace("[\"", ".").replace("\"]", "");
        let of_node = name.strip_prefix("node.").filter(|it| it.starts_with(['a', 'm']));
        value_of(of_node.or(name.strip_prefix("env.")).unwrap_or(&name))
    };
    let mut translated = String::new();
    for (position, piece) in text.replace("%%{", "%{").split("$${").enumerate() {
        let (escaped, rest) = piece.split_at(match position {
            0 => 0,
            _ => piece.find("${").unwrap_or(piece.len()),
        });
        if position > 0 {
            variables::push_literal(&mut translated, &format!("${{{escaped}"));
        }
        push_replaced(&mut translated, rest, value_of);
    }
    translated
}

/// Replaces each `${name}` that has a value. The rest reaches the task as it is written.
pub(super) fn replace(text: &str, value_of: impl Fn(&str) -> Option<String>) -> String {
    let mut replaced = String::new();
    push_replaced(&mut replaced, text, value_of);
    replaced
}

fn push_replaced(replaced: &mut String, text: &str, value_of: impl Fn(&str) -> Option<String>) {
    let mut pieces = text.split("${");
    variables::push_literal(replaced, pieces.next().unwrap_or_default());
    for piece in pieces {
        // The spec is refused for its size.
        if replaced.len() > MAX_SPEC_BYTES {
            return;
        }
        match piece.split_once('}').and_then(|(name, rest)| Some((value_of(name)?, rest))) {
            Some((value, rest)) => {
                variables::push_with_variables(replaced, &value);
                variables::push_literal(replaced, rest);
            }
            None => variables::push_literal(replaced, &format!("${{{piece}")),
        }
    }
}
