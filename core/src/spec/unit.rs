//! A task that is a systemd unit.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::is_default;

/// systemd's own limit.
const MAX_UNIT_NAME_BYTES: usize = 255;
const UNIT_TYPES: [&str; 4] = ["service", "timer", "socket", "path"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Unit {
    /// Such as `web.service`, `web@8080.service` or `backup.timer`. A template, `web@.service`,
    /// runs as the instance that has the instance's index for its name.
    pub name: String,
    /// The unit file.
    pub text: String,
    /// Unit files by name that are installed with it and not started, such as a timer's service.
    #[serde(default, skip_serializing_if = "is_default")]
    pub companions: BTreeMap<String, String>,
}

/// A unit's states, in systemd's words.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UnitState {
    pub load: String,
    pub active: String,
    pub sub: String,
}

impl std::fmt::Display for UnitState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {} {}", self.load, self.active, self.sub)
    }
}

impl Unit {
    /// The same with every template's name made that of its instance `index`.
    pub fn of_instance(&self, index: u32) -> Unit {
        let named = |name: &String| match name.rsplit_once('.') {
            Some((stem, kind)) if stem.ends_with('@') => format!("{stem}{index}.{kind}"),
            _ => name.clone(),
        };
        let companions = self.companions.iter().map(|(name, text)| (named(name), text.clone()));
        Unit { name: named(&self.name), text: self.text.clone(), companions: companions.collect() }
    }

    pub fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        self.companions.values_mut().chain([&mut self.text])
    }

    /// Why `name` cannot name a unit of a task.
    pub fn fault_in_name(name: &str) -> Option<String> {
        let (stem, kind) = name.rsplit_once('.').unwrap_or((name, ""));
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || ":-_.\\@".contains(c);
        if !UNIT_TYPES.contains(&kind) {
            Some(format!("a unit's name ends in .{}", UNIT_TYPES.join(" or .")))
        } else if stem.is_empty() || stem.starts_with(['@', '.']) || !stem.chars().all(is_allowed) {
            Some("a unit's name is letters, digits and : - _ . \\ @, such as web.service".into())
        } else if name.len() > MAX_UNIT_NAME_BYTES {
            Some(format!("a unit's name can have at most {MAX_UNIT_NAME_BYTES} characters"))
        } else {
            None
        }
    }
}
