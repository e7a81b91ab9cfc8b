//! A task's `template` blocks.

use orch_core::{
    Millis,
    gotemplate::{Parsed, Reads},
    spec::{OnChange, Quiescence, Signal, Template},
};
use serde_json::Value;

use super::{
    files::fixed_place,
    hcl::value::{expected, text},
    owners::Task,
    section::{Section, duration, signal, whole},
};

const DEFAULT_SPLAY: Millis = Millis::seconds(5);
const DEFAULT_SCRIPT_TIMEOUT: Millis = Millis::seconds(5);
const LINKED: &str = "a file that holds a secret or a key is a link into the task's secrets folder, \
    so copy it with `cp -L`, or render it into alloc/ for other tasks";
const VERBATIM: &str = "a secret or a key keeps the `#`, quotes and backslashes inside it, which Nomad \
    would read as syntax";

pub(super) fn read(owner: &mut Section, task: &mut Task) {
    // A template's script may use the variables of any.
    let mut all = Vec::new();
    for (position, mut section) in owner.sections("template").into_iter().enumerate() {
        section.becomes(owner.path(), &["templates", &position.to_string()]);
        let template = template(&mut section, task);
        if template.env {
            task.scope.has_env_templates = true;
            task.scope.templated.extend(assigned_names(&template.text).map(String::from));
        }
        all.push((section, template));
    }
    for (mut section, template) in all {
        let on_change = on_change(&mut section, task);
        let on_change = if template.once { OnChange::Nothing } else { on_change };
        task.spec.files.templates.push(Template { on_change, ..template });
    }
}

/// The variables that an env template can be seen to set.
fn assigned_names(text: &str) -> impl Iterator<Item = &str> {
    let starts = text.lines().filter_map(|line| Some(line.split_once('=')?.0.trim_end()));
    let starts = starts.filter(|start| !start.trim_start().starts_with('#'));
    starts.filter_map(|start| start.rsplit(|c: char| !c.is_ascii_alphanumeric() && c != '_').next())
}

fn template(section: &mut Section, task: &Task) -> Template {
    let destination = section.require("destination", text).unwrap_or_default();
    let source = section.text("source");
    if source.as_ref().is_some_and(|path| path.starts_with('/')) {
        section
            .fault("source", "a template's source is in the task's folder; use `data = file(...)`");
    }
    let left = section.text("left_delimiter").unwrap_or("{{".into());
    let right = section.text("right_delimiter").unwrap_or("}}".into());
    // Nomad spells "not set" as -1.
    let [uid, gid] = ["uid", "gid"].map(|it| section.get(it, whole::<i32>)?.try_into().ok());
    let template = Template {
        text: section.text("data").unwrap_or_default(),
        source: source.map(|path| fixed_place(section, "source", task, &path)),
        destination: fixed_place(section, "destination", task, &destination),
        delimiters: (left != "{{" || right != "}}").then_some((left, right)),
        env: section.flag("env"),
        permissions: section.get("perms", permissions).filter(|bits| *bits != 0o644),
        on_change: OnChange::Nothing,
        splay_ms: section.get("splay", duration).unwrap_or(DEFAULT_SPLAY),
        secrets: Vec::new(),
        error_on_missing_key: section.flag("error_on_missing_key"),
        once: section.flag("once"),
        wait: section.section("wait").and_then(wait),
        uid,
        gid,
    };
    section.without_effect(&["vault_grace"], "Nomad ignores it too");
    // The other folders' places start with a variable.
    if !template.destination.starts_with("${") && reads_secrets(&template) {
        section.warn("destination", LINKED);
    }
    // Quoted by `toJSON`, a value is the same in Nomad.
    if template.env && reads_secrets(&template) && !template.text.contains("toJSON") {
        section.warn("env", VERBATIM);
    }
    with_computed_secrets(template)
}

fn reads_secrets(template: &Template) -> bool {
    Parsed::new(&template.text, template.delimiters()).is_ok_and(|it| it.reads != Reads::default())
}

fn wait(mut section: Section) -> Option<Quiescence> {
    let [least, most] = ["min", "max"].map(|it| section.get(it, duration).filter(|it| it.0 > 0));
    let min_ms = least?;
    Some(Quiescence { min_ms, max_ms: most.unwrap_or(Millis(min_ms.0.saturating_mul(4))) })
}

/// A Nomad template may read any key, and one whose keys cannot be seen here keeps that right.
fn with_computed_secrets(template: Template) -> Template {
    let parsed = Parsed::new(&template.text, template.delimiters());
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
        let program = script.require("command", text);
        OnChange::Script {
            command: super::beside::command(&task.scope, &mut script, program),
            timeout_ms: script.get("timeout", duration).unwrap_or(DEFAULT_SCRIPT_TIMEOUT),
            restart_on_error: script.flag("fail_on_error"),
        }
    });
    let plain = answer(section, mode);
    if mode == "script" && script.is_none() {
        section.fault("change_mode", "the mode `script` needs a `change_script` block");
    }
    script.filter(|_| mode == "script").unwrap_or(plain)
}

/// For a `change_mode`, with the block's `change_signal`.
pub(super) fn answer(section: &mut Section, mode: &str) -> OnChange {
    let chosen =
        section.get("change_signal", |it| if it == "" { Ok(None) } else { signal(it).map(Some) });
    let chosen = chosen.flatten().unwrap_or(Signal::Hup);
    // Nomad's server writes its default into every `vault` block.
    if mode != "signal" && chosen != Signal::Hup {
        section
            .warn("change_signal", "`change_signal` has no effect: `change_mode` is not `signal`");
    }
    match mode {
        "signal" => OnChange::Signal(chosen),
        "noop" => OnChange::Nothing,
        _ => OnChange::Restart,
    }
}
