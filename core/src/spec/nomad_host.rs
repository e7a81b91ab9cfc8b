//! A host under the names that Nomad has for it: `attr.*`, `meta.*` and `node.*`.

use std::collections::BTreeMap;

use super::{DATACENTER, HOST_NAME};

/// What a core counts for, on every host.
pub const MHZ_PER_CORE: u64 = 2000;

/// Nomad's names, and orch's attributes.
pub const ATTRIBUTES: &[(&str, &str)] = &[
    ("attr.cpu.arch", "cpu.go_arch"),
    ("attr.cpu.numcores", "cpu.cores"),
    ("attr.cpu.totalcompute", "cpu.mhz"),
    ("attr.cpu.usablecompute", "cpu.mhz"),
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

/// What every one of Nomad's clients has, unless it is given another value.
const DEFAULTS: [(&str, &str); 2] = [("node.class", ""), ("node.pool", "default")];

pub fn default_of(name: &str) -> Option<&'static str> {
    DEFAULTS.iter().find(|(known, _)| *known == name).map(|(_, value)| *value)
}

/// All that a Nomad template can ask of a host whose `attr.*` and `label.*` variables are these.
pub fn values(variables: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    let mut all: BTreeMap<String, String> =
        DEFAULTS.map(|(name, it)| (name.into(), it.into())).into();
    for (name, value) in variables {
        if let Some(key) = name.strip_prefix("label.") {
            all.extend(["meta", "attr"].map(|kind| (format!("{kind}.{key}"), value.clone())));
        }
    }
    for (name, own) in ATTRIBUTES {
        let found = variables.get(*own).or_else(|| variables.get(&format!("attr.{own}")));
        let spelled = found.map(|it| if own.starts_with("driver.") { "1" } else { it.as_str() });
        all.extend(spelled.map(|value| ((*name).into(), value.into())));
    }
    all
}
