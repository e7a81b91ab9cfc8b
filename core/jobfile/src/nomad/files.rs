//! A task's `template`, `artifact` and `volume_mount` blocks.

use orch_core::{
    Millis,
    spec::{OnChange, Template, VolumeMount, variables},
};
use serde_json::Value;

use super::{
    hcl::{
        clean_path,
        value::{expected, text},
    },
    owners::{Group, Task},
    section::{Section, duration, name, signal},
};

const DEFAULT_SPLAY: Millis = Millis::seconds(5);
const DEFAULT_SCRIPT_TIMEOUT: Millis = Millis::seconds(5);
/// Nomad's folders, and orch's.
const FOLDERS: [(&str, &str); 3] =
    [("", "${task.dir}"), ("secrets", "${task.secrets_dir}"), ("alloc", "${instance.dir}")];
/// An exec task has the host's own, where Nomad gives it copies.
const SYSTEM_FOLDERS: [&str; 7] = ["bin", "etc", "lib", "lib32", "lib64", "sbin", "usr"];

pub(super) fn read(owner: &mut Section, task: &mut Task, group: &Group, is_container: bool) {
    for (position, mut section) in owner.sections("template").into_iter().enumerate() {
        section.becomes(owner.path(), &["templates", &position.to_string()]);
        let template = template(section, task);
        task.spec.files.templates.push(template);
    }
    for mut section in owner.sections("artifact") {
        let position = task.spec.files.artifacts.len().to_string();
        section.becomes(owner.path(), &["artifacts", &position]);
        let artifact = super::artifact::read(section, task, group, &position);
        task.spec.files.artifacts.extend(artifact);
    }
    for mut section in owner.sections("volume_mount") {
        section.becomes(owner.path(), &["mounts", &task.spec.files.mounts.len().to_string()]);
        let volume =
            section.require("volume", name).filter(|it| !group.refused_volumes.contains(it));
        let written = section.require("destination", text).unwrap_or_default();
        let mut destination = task.scope.translate(&section, &written);
        for (nomads, own) in FOLDERS {
            destination = destination.replace(own, &format!("/{nomads}"));
        }
        if is_container || task.scope.driver == "exec" {
            destination = clean_path(&format!("/{destination}"));
        }
        let read_only = section.flag("read_only");
        let options = super::docker::mounts::of_volume(&mut section);
        task.spec.files.mounts.extend(volume.map(|volume| VolumeMount {
            volume,
            destination,
            read_only,
            options,
        }));
    }
}

/// A path from the root of Nomad's task folder, as one of orch's places.
pub(super) fn place(path: &str) -> String {
    let path =
        FOLDERS.iter().fold(path.to_owned(), |path, (nomads, own)| path.replace(own, nomads));
    let path = clean_path(path.trim_start_matches('/'));
    let path = if path.starts_with("../alloc") { &path[3..] } else { &path };
    let (first, rest) = path.split_once('/').unwrap_or((path, ""));
    match FOLDERS.iter().find(|(nomads, _)| *nomads == first) {
        _ if first.is_empty() || first == "." => rest.into(),
        Some((_, own)) => format!("{own}/{rest}").trim_end_matches('/').into(),
        None => path.into(),
    }
}

pub(super) fn fixed_place(section: &Section, field: &str, task: &Task, written: &str) -> String {
    let place = place(&task.scope.translate(section, written));
    let is_system = SYSTEM_FOLDERS.iter().any(|it| place.split('/').next() == Some(*it));
    if is_system && task.scope.driver == "exec" {
        section.warn(field, format!("the task finds this at {place}, and not at /{place}"));
    }
    let is_folder = |name: &String| FOLDERS.iter().any(|(_, own)| own.contains(name));
    if !variables::used_in(&place).iter().all(is_folder) {
        section.refuse(field, "a path that differs between instances", "use a fixed name");
    }
    place
}

fn template(mut section: Section, task: &mut Task) -> Template {
    let destination = section.require("destination", text).unwrap_or_default();
    let source = section.text("source");
    if source.as_ref().is_some_and(|path| path.starts_with('/')) {
        section
            .fault("source", "a template's source is in the task's folder; use `data = file(...)`");
    }
    let left = section.text("left_delimiter").unwrap_or("{{".into());
    let right = section.text("right_delimiter").unwrap_or("}}".into());
    let template = Template {
        text: section.text("data").unwrap_or_default(),
        source: source.map(|path| fixed_place(&section, "source", task, &path)),
        destination: fixed_place(&section, "destination", task, &destination),
        delimiters: (left != "{{" || right != "}}").then_some((left, right)),
        env: section.flag("env"),
        permissions: section.get("perms", permissions).filter(|bits| *bits != 0o644),
        on_change: on_change(&mut section, task),
        splay_ms: section.get("splay", duration).unwrap_or(DEFAULT_SPLAY),
        ..Template::default()
    };
    for field in ["uid", "gid"] {
        if section.get(field, super::hcl::value::whole).is_some_and(|id| id >= 0) {
            section.warn(field, format!("`{field}` has no effect: the file is the task's user's"));
        }
    }
    section.without_effect(&["wait"], "`splay` alone delays a change");
    section.without_effect(&["vault_grace"], "Nomad ignores it too");
    section.unsupported(&["error_on_missing_key"], "test the field with `if`");
    with_computed_secrets(template)
}

/// A Nomad template may read any key, and one whose keys cannot be seen here keeps that right.
fn with_computed_secrets(template: Template) -> Template {
    let parsed = orch_core::gotemplate::Parsed::new(&template.text, template.delimiters());
    match template.source.is_some() || parsed.is_ok_and(|parsed| parsed.computes_secret_names()) {
        true => Template { secrets: vec!["*".into()], ..template },
        false => template,
    }
}

fn permissions(value: &Value) -> Result<u32, String> {
    u32::from_str_radix(&text(value)?, 8)
        .map_err(|_| expected("octal digits such as \"644\"", value))
}

fn on_change(section: &mut Section, task: &Task) -> OnChange {
    let mode = section.choice("change_mode", &["restart", "noop", "signal", "script"]);
    let script = section.section("change_script").map(|mut script| {
        let program = script.require("command", text).map(|it| task.scope.translate(&script, &it));
        OnChange::Script {
            command: program.into_iter().chain(task.scope.texts(&mut script, "args")).collect(),
            timeout_ms: script.get("timeout", duration).unwrap_or(DEFAULT_SCRIPT_TIMEOUT),
            restart_on_error: script.flag("fail_on_error"),
        }
    });
    let chosen = match mode {
        "signal" => section.require("change_signal", signal).map(OnChange::Signal),
        "script" if script.is_none() => {
            section.fault("change_mode", "the mode `script` needs a `change_script` block");
            None
        }
        "script" => script,
        "noop" => Some(OnChange::Nothing),
        _ => None,
    };
    section.without_effect(&["change_signal"], "`change_mode` is not `signal`");
    if section.flag("once") { OnChange::Nothing } else { chosen.unwrap_or_default() }
}
