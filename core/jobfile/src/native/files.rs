//! The native file's fields about secrets, templates, artifacts and volumes.

use std::collections::BTreeMap;

use orch_core::{
    Millis, Name,
    spec::{Artifact, OnChange, TaskFiles, Template, Unpack, Volume, VolumeMount},
};

use super::{command, env, signal};
use crate::{
    problem::Fault,
    read::{
        fields::{Fields, Reading, entries},
        scalars::{self, duration, flag, is_word, owned, text, word},
        yaml::{Node, Value},
    },
};

pub(crate) const SCRIPT_TIMEOUT: Millis = Millis::seconds(5);

pub(super) fn task_files(fields: &mut Fields) -> TaskFiles {
    TaskFiles {
        secrets: fields.walk("secrets", secrets).unwrap_or_default(),
        on_secret_change: fields.walk("on_secret_change", on_change).unwrap_or_default(),
        artifacts: fields.list("artifacts", artifact),
        templates: fields.list("templates", |reading, node| reading.fields(node, template)),
        mounts: fields.list("mounts", mount),
        nomad_folders: fields.walk("nomad_folders", |_, node| flag(node)).unwrap_or_default(),
    }
}

pub(super) fn volumes(fields: &mut Fields) -> BTreeMap<Name, Volume> {
    let read = |reading: &mut Reading, node: &Node| {
        reading.named(node, "a map of volumes, such as `{data: instance}`", volume)
    };
    fields.walk("volumes", read).unwrap_or_default()
}

/// A list of names, or a map from file to name.
fn secrets(reading: &mut Reading, node: &Node) -> Result<BTreeMap<String, Name>, Fault> {
    if !matches!(node.value, Value::Map(_)) {
        let names = reading.list(node, |_, node| scalars::name(node));
        return Ok(names.into_iter().map(|name| (name.to_string(), name)).collect());
    }
    let mut files = BTreeMap::new();
    for entry in entries(node, "a map of secrets by file")? {
        let name = reading.value(&entry.key, entry.at, |_| scalars::name(&entry.value));
        files.extend(name.map(|name| (entry.key.to_string(), name)));
    }
    Ok(files)
}

fn on_change(reading: &mut Reading, node: &Node) -> Result<OnChange, Fault> {
    let wanted = "`restart`, `nothing`, a signal such as SIGHUP, or `{script: COMMAND}`";
    match node.value {
        Value::Map(_) => reading.fields(node, |fields| {
            let command = fields.walk("script", command).unwrap_or_default();
            let (mut timeout_ms, mut restart_on_error) = (SCRIPT_TIMEOUT, false);
            fields.set("timeout", &mut timeout_ms, duration);
            fields.set("restart_on_error", &mut restart_on_error, flag);
            OnChange::Script { command, timeout_ms, restart_on_error }
        }),
        _ if is_word(node, "restart") => Ok(OnChange::Restart),
        _ if is_word(node, "nothing") => Ok(OnChange::Nothing),
        _ => signal(node).map(OnChange::Signal).map_err(|_| node.expected(wanted)),
    }
}

fn template(fields: &mut Fields) -> Template {
    let mut template = Template::default();
    fields.set("text", &mut template.text, owned);
    template.source = fields.walk("source", |_, node| owned(node));
    fields.set("destination", &mut template.destination, owned);
    template.delimiters = fields.walk("delimiters", |_, node| match &node.value {
        Value::List(pair) if pair.len() == 2 => Ok((owned(&pair[0])?, owned(&pair[1])?)),
        _ => Err(node.expected("two delimiters, such as `[\"[[\", \"]]\"]`")),
    });
    fields.set("env", &mut template.env, flag);
    template.permissions = fields.walk("permissions", |_, node| {
        let digits = text(node)?.trim_start_matches("0o");
        u32::from_str_radix(digits, 8).map_err(|_| node.expected("octal digits, such as 644"))
    });
    template.on_change = fields.walk("on_change", on_change).unwrap_or_default();
    fields.set("splay", &mut template.splay_ms, duration);
    template.secrets = fields.list("secrets", |_, node| owned(node));
    template
}

fn artifact(reading: &mut Reading, node: &Node) -> Result<Artifact, Fault> {
    let mut artifact = Artifact::default();
    if !matches!(node.value, Value::Map(_)) {
        return Ok(Artifact { url: owned(node)?, ..artifact });
    }
    reading.fields(node, |fields| {
        fields.set("url", &mut artifact.url, owned);
        fields.set("destination", &mut artifact.destination, owned);
        fields.set("as_file", &mut artifact.as_file, flag);
        artifact.checksum = fields.walk("checksum", |_, node| owned(node));
        fields.set("unpack", &mut artifact.unpack, |node| word(node, "format", Unpack::WORDS));
        artifact.headers = fields.walk("headers", env).unwrap_or_default();
        artifact
    })
}

/// `VOLUME:DESTINATION[:ro]`, or the same in fields.
fn mount(reading: &mut Reading, node: &Node) -> Result<VolumeMount, Fault> {
    let wanted = || node.expected("a volume and its destination, such as `data:/var/lib/data`");
    if matches!(node.value, Value::Map(_)) {
        let read = |fields: &mut Fields| {
            let volume = fields.walk("volume", |_, node| scalars::name(node));
            let destination = fields.walk("destination", |_, node| owned(node));
            let read_only = fields.walk("read_only", |_, node| flag(node)).unwrap_or(false);
            Some(VolumeMount { volume: volume?, destination: destination?, read_only })
        };
        return reading.fields(node, read)?.ok_or_else(wanted);
    }
    let (volume, rest) = text(node)?.split_once(':').ok_or_else(wanted)?;
    let (destination, read_only) = rest.strip_suffix(":ro").map_or((rest, false), |to| (to, true));
    let volume = Name::new(volume).map_err(|error| Fault::new(node.at, error))?;
    Ok(VolumeMount { volume, destination: destination.into(), read_only })
}

fn volume(reading: &mut Reading, own_name: &Name, node: &Node) -> Result<Volume, Fault> {
    let wanted = || node.expected("`instance`, `job`, `host`, `{host: NAME}` or `{path: PATH}`");
    match node.value {
        Value::Map(_) => {
            let read = |fields: &mut Fields| {
                let host = fields.walk("host", |_, node| scalars::name(node));
                let read_only = fields.walk("read_only", |_, node| flag(node));
                match (host, fields.walk("path", |_, node| owned(node)), read_only) {
                    (Some(name), None, _) => {
                        Some(Volume::Host { name, read_only: read_only.unwrap_or(false) })
                    }
                    (None, Some(path), None) => Some(Volume::Path(path)),
                    _ => None,
                }
            };
            reading.fields(node, read)?.ok_or_else(wanted)
        }
        _ if is_word(node, "instance") => Ok(Volume::Instance),
        _ if is_word(node, "job") => Ok(Volume::Job),
        _ if is_word(node, "host") => Ok(Volume::Host { name: own_name.clone(), read_only: false }),
        _ => Err(wanted()),
    }
}
