//! A task's user, limits, isolation and systemd unit.

use orch_core::spec::{TaskSpec, Unit};

use crate::{
    problem::Fault,
    read::{
        fields::{Fields, entries},
        scalars::{cores, flag, is_word, owned, size, whole},
        yaml::Node,
    },
};

pub(super) fn task(fields: &mut Fields, task: &mut TaskSpec) {
    task.user = fields.walk("user", |_, node| owned(node));
    task.workdir = fields.walk("workdir", |_, node| owned(node));
    fields.set("isolated", &mut task.isolated, flag);
    task.unit = fields.walk("unit", |reading, node| reading.fields(node, unit));
}

/// In `resources`, once `memory` has been read. Memory that was not asked for is no limit.
pub(super) fn limits(fields: &mut Fields, task: &mut TaskSpec) {
    let TaskSpec { limits, resources, .. } = task;
    limits.memory_bytes = fields.has("memory").then_some(resources.memory_bytes);
    fields.set("memory_max", &mut limits.memory_bytes, limit);
    if let (Some(limit), false) = (limits.memory_bytes, fields.has("memory")) {
        resources.memory_bytes = resources.memory_bytes.min(limit);
    }
    limits.disk_bytes = Some(resources.disk_bytes).filter(|bytes| *bytes > 0);
    fields.set("disk_max", &mut limits.disk_bytes, limit);
    limits.cpu_millis = fields.walk("cpu_max", |_, node| cores(node));
    limits.pids = fields.walk("pids", |_, node| whole(node));
}

fn limit(node: &Node) -> Result<Option<u64>, Fault> {
    if is_word(node, "unlimited") { Ok(None) } else { size(node).map(Some) }
}

fn unit(fields: &mut Fields) -> Unit {
    let mut unit = Unit::default();
    fields.set("name", &mut unit.name, owned);
    fields.set("text", &mut unit.text, owned);
    fields.walk("companions", |reading, node| {
        for entry in entries(node, "a map of unit files by name")? {
            let text = reading.value(&entry.key, entry.at, |_| owned(&entry.value));
            unit.companions.extend(text.map(|text| (entry.key.to_string(), text)));
        }
        Ok(())
    });
    unit
}
