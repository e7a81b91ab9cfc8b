//! The file that `orch inventory apply` takes.

use std::path::Path;

use orch_core::{
    Millis,
    model::inventory::{
        ClusterTemplate, Constraints, DateOrder, Endpoint, Hook, HookTarget, InventoryConfig,
        MachineFilter, MachineState, Source,
    },
};

use super::template;
use crate::{
    Problems,
    problem::{Fault, Faults, Position},
    read::{
        fields::{Fields, Reading},
        scalars, text,
        yaml::{self, Node, Value},
    },
};

const HOOK_TIMEOUT: Millis = Millis::seconds(300);

/// Paths come out joined to `folder`. `load` gets the template's file, if it is not inline.
pub fn read_inventory(
    file_name: &str,
    bytes: &[u8],
    folder: &Path,
    load: impl Fn(&Path) -> Result<Vec<u8>, String>,
) -> Result<InventoryConfig, Problems> {
    let mut template_problems = None;
    let read = document(file_name, bytes, |reading, node| {
        let config = reading.fields(node, |fields| {
            let template = fields.walk("template", |reading, node| {
                let Value::Scalar { text, .. } = &node.value else {
                    return template::read(reading, node);
                };
                let path = folder.join(&**text);
                let bytes = load(&path).map_err(|why| Fault::new(node.at, why))?;
                let read = document(&path.to_string_lossy(), &bytes, template::read);
                Ok(read.map_err(|problems| template_problems = Some(problems)).unwrap_or_default())
            });
            config(fields, folder, template.unwrap_or_default())
        })?;
        Ok((config, node.at))
    });
    match (read, template_problems) {
        (Err(mut problems), others) => {
            problems.0.extend(others.into_iter().flat_map(|others| others.0));
            Err(problems)
        }
        (Ok(_), Some(problems)) => Err(problems),
        (Ok((config, at)), None) => config.check().map(|()| config).map_err(|why| {
            let mut faults = Faults::default();
            faults.add(Fault::new(at, why));
            faults.into_problems(file_name, "")
        }),
    }
}

fn document<T>(
    file_name: &str,
    bytes: &[u8],
    read: impl FnOnce(&mut Reading, &Node) -> Result<T, Fault>,
) -> Result<T, Problems> {
    let (mut faults, mut text) = (Faults::default(), String::new());
    let value = text::decode(bytes).and_then(|decoded| {
        text = decoded;
        match &yaml::parse(&text, &mut faults)?[..] {
            [] => Err(Fault::new(Position::START, "the file is empty")),
            [only] => read(&mut Reading::new(&mut faults, only.at), only),
            [_, second, ..] => Err(Fault::new(second.at, "the file can hold only one document")),
        }
    });
    match value.map_err(|fault| faults.add(fault)) {
        Ok(value) if faults.is_empty() => Ok(value),
        _ => Err(faults.into_problems(file_name, &text)),
    }
}

fn config(fields: &mut Fields, folder: &Path, template: ClusterTemplate) -> InventoryConfig {
    let stand_in = Source::Sabakan(endpoint(""));
    let mut config = InventoryConfig::new(stand_in, template);
    fields.walk("source", |reading, node| {
        reading
            .fields(node, |fields| source(fields, folder, &mut config))?
            .ok_or_else(|| Fault::new(node.at, "a source is either `file: PATH` or `sabakan: URL`"))
    });
    fields.walk("constraints", |reading, node| {
        config.constraints = reading.fields(node, constraints)?;
        config.constraints.check().map_err(|why| Fault::new(node.at, why))
    });
    fields.set("retired_wait", &mut config.retired_wait, scalars::duration);
    config.removal_grace = fields.walk("removal_grace", |_, node| scalars::duration(node));
    fields.set("drain_deadline", &mut config.drain_deadline, scalars::duration);
    fields.set("server_port", &mut config.server_port, |node| scalars::whole_or(node, "a port"));
    config.servers = fields.list("servers", |_, node| scalars::text(node).map(Into::into));
    config.hook = fields.walk("hook", |reading, node| {
        reading.fields(node, |fields| hook(fields, folder))?.ok_or_else(|| {
            Fault::new(node.at, "a hook is either `command: [PROGRAM, ...]` or `webhook: URL`")
        })
    });
    fields.require("source", "there is no `source`", "add `source: {file: machines.json}`");
    fields.require("template", "there is no `template`", "add `template: cke-template.yml`");
    config
}

fn source(fields: &mut Fields, folder: &Path, config: &mut InventoryConfig) -> Option<()> {
    let path = fields.walk("file", |_, node| scalars::text(node).map(|path| folder.join(path)));
    let url = fields.walk("sabakan", |_, node| scalars::text(node).map(endpoint));
    let dates = fields.walk("dates", |_, node| scalars::word(node, "order", DateOrder::WORDS));
    let source = match (path, url) {
        (Some(path), None) => {
            Some(Source::File { path: path.to_string_lossy().into(), dates, reader: None })
        }
        (None, Some(url)) => {
            fields.refuse("dates", "is for a CSV file", "remove it");
            Some(Source::Sabakan(url))
        }
        _ => None,
    };
    if let Some(source) = &source {
        *config = InventoryConfig::new(source.clone(), std::mem::take(&mut config.template));
    }
    fields.set("interval", &mut config.interval, scalars::duration);
    fields.section("having", |fields| config.having = filter(fields));
    for name in ["not_having", "notHaving"] {
        fields.section(name, |fields| config.not_having = filter(fields));
    }
    source.map(drop)
}

/// sabakan's own spellings are taken too.
fn filter(fields: &mut Fields) -> MachineFilter {
    let labels = fields.walk("labels", |reading, node| match node.value {
        Value::List(_) => Ok(reading.list(node, label_pair)),
        _ => template::texts(node).map(Vec::from_iter),
    });
    let days = ["min_days_before_retire", "minDaysBeforeRetire"]
        .map(|name| fields.walk(name, |_, node| scalars::whole(node)));
    MachineFilter {
        labels: labels.unwrap_or_default(),
        racks: fields.list("racks", |_, node| scalars::whole(node)),
        roles: fields.list("roles", |_, node| scalars::name(node)),
        states: fields.list("states", |_, node| scalars::word(node, "state", MachineState::WORDS)),
        min_days_before_retire: days.into_iter().flatten().next(),
    }
}

fn label_pair(reading: &mut Reading, node: &Node) -> Result<(String, String), Fault> {
    let [name, value] = reading.fields(node, |fields| {
        ["name", "value"].map(|key| fields.walk(key, |_, it| scalars::text(it).map(String::from)))
    })?;
    name.zip(value).ok_or_else(|| Fault::new(node.at, "a label has a `name` and a `value`"))
}

/// CKE's own spellings are taken too.
fn constraints(fields: &mut Fields) -> Constraints {
    let mut read = Constraints::default();
    for (names, target) in [
        (["control_plane_count", "control-plane-count"], &mut read.control_plane_count),
        (["minimum_workers", "minimum-workers"], &mut read.minimum_workers),
        (["maximum_workers", "maximum-workers"], &mut read.maximum_workers),
    ] {
        names.into_iter().for_each(|name| fields.set(name, target, scalars::whole));
    }
    read
}

fn hook(fields: &mut Fields, folder: &Path) -> Option<Hook> {
    let mut words = fields.list("command", |_, node| scalars::text(node).map(String::from));
    let url = fields.walk("webhook", |_, node| scalars::text(node).map(endpoint));
    let mut timeout = HOOK_TIMEOUT;
    fields.set("timeout", &mut timeout, scalars::duration);
    if let Some(program) = words.first_mut().filter(|program| program.contains('/')) {
        *program = folder.join(&*program).to_string_lossy().into();
    }
    let target = match url {
        Some(url) if words.is_empty() => HookTarget::Webhook(url),
        None if !words.is_empty() => HookTarget::Command(words),
        _ => return None,
    };
    Some(Hook { target, timeout })
}

fn endpoint(url: &str) -> Endpoint {
    Endpoint { url: url.trim().into(), sealed: Default::default() }
}
