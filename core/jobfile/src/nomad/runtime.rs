//! Nomad's run-time `${...}` names and `NOMAD_*` variables, in terms of orch's own.

use std::collections::BTreeMap;

use orch_core::{
    model::limits::MAX_SPEC_BYTES,
    spec::{DATACENTER, HOST_NAME},
};

use super::section::Section;

/// Nomad's names for what an agent reports.
const ATTRIBUTES: &[(&str, &str)] = &[
    ("attr.cpu.arch", "cpu.go_arch"),
    ("attr.cpu.numcores", "cpu.cores"),
    ("attr.driver.docker", "driver.docker"),
    ("attr.driver.exec", "driver.process"),
    ("attr.driver.podman", "driver.docker"),
    ("attr.driver.raw_exec", "driver.process"),
    ("attr.kernel.arch", "cpu.arch"),
    ("attr.kernel.name", "kernel.name"),
    ("attr.kernel.version", "kernel.version"),
    ("attr.memory.totalbytes", "memory.bytes"),
    ("attr.os.name", "os.name"),
    ("attr.os.version", "os.version"),
    ("attr.unique.consul.name", HOST_NAME),
    ("attr.unique.hostname", HOST_NAME),
    ("attr.unique.network.ip-address", "host.address"),
    ("node.class", "label.class"),
    ("node.datacenter", DATACENTER),
    ("node.pool", "label.pool"),
    ("node.unique.id", HOST_NAME),
    ("node.unique.name", HOST_NAME),
];

/// orch's attribute for `attr.*`, `meta.*` or `node.*`.
pub(super) fn host_attribute(section: &Section, name: &str) -> Option<String> {
    if let Some((_, own)) = ATTRIBUTES.iter().find(|(known, _)| *known == name) {
        return Some((*own).into());
    }
    match name.split_once('.')? {
        ("meta", key) => Some(format!("label.{key}")),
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
}

/// As Nomad spells it in an environment.
fn variable_name(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "_")
}

impl Scope {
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
        if name == "node.region" {
            return self.env.get("NOMAD_REGION").cloned();
        }
        host_attribute(section, name).map(|own| match own.as_str() {
            HOST_NAME | "host.address" => format!("${{{own}}}"),
            _ if own.starts_with("label.") => format!("${{{own}}}"),
            _ => format!("${{attr.{own}}}"),
        })
    }

    /// A name that means nothing to Nomad stays as it is, as it does there.
    pub(super) fn translate(&self, section: &Section, text: &str) -> String {
        replace(text, |name| self.value_of(section, name))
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

/// Replaces each `${name}` that has a value.
pub(super) fn replace(text: &str, value_of: impl Fn(&str) -> Option<String>) -> String {
    let mut pieces = text.split("${");
    let first = pieces.next().unwrap_or_default().to_owned();
    let replaced = pieces.map(|piece| {
        let found = piece.split_once('}').and_then(|(name, rest)| Some(value_of(name)? + rest));
        found.unwrap_or_else(|| format!("${{{piece}"))
    });
    bounded(std::iter::once(first).chain(replaced), String::len).collect()
}
