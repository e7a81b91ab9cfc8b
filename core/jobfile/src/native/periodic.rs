//! `schedule` and `parameters`, which make a job a template.

use std::collections::BTreeMap;

use orch_core::spec::{CatchUp, Overlap, Parameters, PayloadRule, Schedule};

use crate::{
    problem::Fault,
    read::{
        fields::{Fields, Reading, entries},
        scalars::{duration, flag, owned, whole, word},
        yaml::{Node, Value},
    },
};

/// A map, or its cron lines alone.
pub(super) fn schedule(fields: &mut Fields) -> Option<Box<Schedule>> {
    fields.walk("schedule", |reading, node| {
        let mut schedule = Box::<Schedule>::default();
        if !matches!(node.value, Value::Map(_)) {
            schedule.cron = reading.list(node, owned_text);
            return Ok(schedule);
        }
        reading.fields(node, |fields| {
            schedule.cron = fields.list("cron", owned_text);
            schedule.time_zone = fields.walk("time_zone", owned_text);
            fields
                .set("overlap", &mut schedule.overlap, |node| word(node, "choice", Overlap::WORDS));
            fields.set("catch_up", &mut schedule.catch_up, |node| {
                word(node, "choice", CatchUp::WORDS)
            });
            schedule.start_deadline_ms = fields.walk("start_deadline", |_, node| duration(node));
            fields.set("enabled", &mut schedule.disabled, |node| Ok(!flag(node)?));
            schedule
        })
    })
}

pub(super) fn parameters(fields: &mut Fields) -> Option<Box<Parameters>> {
    fields.walk("parameters", |reading, node| {
        reading.fields(node, |fields| {
            let payload = |_: &mut Reading, node: &Node| word(node, "choice", PayloadRule::WORDS);
            Box::new(Parameters {
                required: fields.list("required", owned_text).into_iter().collect(),
                optional: fields.walk("optional", optional).unwrap_or_default(),
                payload: fields.walk("payload", payload).unwrap_or_default(),
                max_concurrent: fields.walk("max_concurrent", |_, node| whole(node)),
            })
        })
    })
}

/// Keys with their defaults, or keys alone, which default to nothing.
fn optional(reading: &mut Reading, node: &Node) -> Result<BTreeMap<String, String>, Fault> {
    if !matches!(node.value, Value::Map(_)) {
        let keys = reading.list(node, owned_text);
        return Ok(keys.into_iter().map(|key| (key, String::new())).collect());
    }
    let entries = entries(node, "a map of keys and their defaults")?.iter();
    entries.map(|entry| Ok((entry.key.to_string(), owned(&entry.value)?))).collect()
}

fn owned_text(_: &mut Reading, node: &Node) -> Result<String, Fault> {
    owned(node)
}
