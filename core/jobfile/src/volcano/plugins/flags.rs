//! A plugin's arguments, in the syntax of Go's `flag` package.

use std::collections::BTreeMap;

use crate::{
    problem::{Fault, Position, quoted},
    read::{scalars, yaml::Entry},
    volcano::object::{Notes, items},
};

/// Each plugin's flags and their defaults, which also tell their types.
const PLUGINS: [(&str, &[(&str, &str)]); 7] = [
    ("env", &[]),
    (
        "svc",
        &[
            ("publish-not-ready-addresses", "false"),
            ("disable-network-policy", "false"),
            ("inject-hosts-env", "true"),
        ],
    ),
    (
        "ssh",
        &[
            ("ssh-key-file-path", "/root/.ssh"),
            ("ssh-private-key", ""),
            ("ssh-public-key", ""),
            ("ssh-port", "22"),
        ],
    ),
    (
        "pytorch",
        &[
            ("master", "master"),
            ("worker", "worker"),
            ("port", "23456"),
            ("wait-master-enabled", "false"),
            ("wait-master-timeout", "300"),
            ("wait-master-image", "busybox:1.36.1"),
        ],
    ),
    ("mpi", &[("master", "master"), ("worker", "worker"), ("port", "22")]),
    (
        "tensorflow",
        &[
            ("ps", "ps"),
            ("worker", "worker"),
            ("chief", "chief"),
            ("evaluator", "evaluator"),
            ("port", "2222"),
        ],
    ),
    (
        "ray",
        &[
            ("head", "head"),
            ("headContainer", "head"),
            ("worker", "worker"),
            ("workerContainer", "worker"),
            ("port", "6379"),
            ("dashboardPort", "8265"),
            ("clientPort", "10001"),
        ],
    ),
];

pub(super) struct Flags {
    pub(super) plugin: &'static str,
    pub(super) at: Position,
    values: BTreeMap<&'static str, String>,
}

impl Flags {
    pub(super) fn defaults(plugin: &str, at: Position) -> Option<Self> {
        let (plugin, flags) = PLUGINS.iter().find(|(known, _)| *known == plugin)?;
        let values = flags.iter().map(|(name, default)| (*name, default.to_string())).collect();
        Some(Flags { plugin, at, values })
    }

    pub(super) fn read(notes: &Notes, Entry { key, at, value }: &Entry) -> Option<Self> {
        let Some(mut flags) = Flags::defaults(key, *at) else {
            let known = PLUGINS.map(|(name, _)| name).join(", ");
            notes.unsupported(
                *at,
                &format!("the plugin {}", quoted(key)),
                &format!("there are {known}"),
            );
            return None;
        };
        let arguments = notes.ok(items(value)).unwrap_or_default().iter();
        let mut arguments = arguments.filter_map(|it| Some((it.at, notes.ok(scalars::text(it))?)));
        while let Some((at, argument)) = arguments.next() {
            notes.ok(flags.set(at, argument, || arguments.next().map(|(_, value)| value)));
        }
        Some(flags)
    }

    pub(super) fn get(&self, name: &str) -> &str {
        self.values.get(name).map_or("", String::as_str)
    }

    fn set<'a>(
        &mut self,
        at: Position,
        argument: &'a str,
        next: impl FnOnce() -> Option<&'a str>,
    ) -> Result<(), Fault> {
        let flag = argument.trim_start_matches('-');
        let (name, written) =
            flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value)));
        let known: Vec<&str> = self.values.keys().copied().collect();
        let Some(value) = self.values.get_mut(name) else {
            let fault =
                Fault::new(at, format!("the {} plugin has no flag {}", self.plugin, quoted(name)));
            return Err(if known.is_empty() { fault } else { fault.suggest_among(name, &known) });
        };
        let needs = |what| Fault::new(at, format!("`--{name}` needs {what}"));
        *value = if ["true", "false"].contains(&value.as_str()) {
            match written.unwrap_or("true").to_ascii_lowercase().as_str() {
                "1" | "t" | "true" => "true".into(),
                "0" | "f" | "false" => "false".into(),
                _ => return Err(needs("true or false")),
            }
        } else {
            let written = written.or_else(next).ok_or_else(|| needs("a value"))?;
            if value.parse::<u16>().is_ok() && !written.parse::<u16>().is_ok_and(|it| it > 0) {
                return Err(needs("a number from 1 to 65535"));
            }
            written.into()
        };
        Ok(())
    }
}
