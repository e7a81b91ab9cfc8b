//! Secrets, templates, artifacts and volumes.

use std::collections::BTreeMap;

use orch_core::{
    Millis, Name,
    spec::{Artifact, Identity, OnChange, Quiescence, TaskFiles, Template, Vault, VolumeMount},
};
use serde_json::{Value, json};

use super::{artifact::artifact, engine::mount_options};
use crate::{
    native::{
        form::Form,
        kinds::*,
        record::{either, record},
    },
    problem::Fault,
    read::{
        scalars::{self, is_word, owned},
        yaml,
    },
};

const SCRIPT_TIMEOUT: Millis = Millis::seconds(5);
const IDENTITY_TTL: Millis = Millis::seconds(3600);
const ON_CHANGE: &str = "restart, nothing, a signal or a script";
pub(super) const DESTINATION: &str = "Relative to the task's folder";

pub(super) fn task_files(form: &mut Form, it: &mut TaskFiles) {
    form.plain("secrets", secrets(), &mut it.secrets, "Secrets as files: names, or names by file");
    form.optional(
        "csi_plugin",
        super::storage::csi_plugin(),
        &mut it.csi_plugin,
        "It serves a CSI plugin",
    );
    form.plain("on_secret_change", on_change(), &mut it.on_secret_change, ON_CHANGE);
    form.plain(
        "mounts",
        list(mount()),
        &mut it.mounts,
        "VOLUME:DESTINATION or VOLUME:DESTINATION:ro",
    );
    form.plain(
        "nomad_folders",
        flag(),
        &mut it.nomad_folders,
        "Give it Nomad's local, secrets and alloc",
    );
    form.plain("local_folder", flag(), &mut it.local_folder, "Make `local` a folder of its own");
    form.plain(
        "artifacts",
        list(record(Artifact::default(), artifact).or_only("url")),
        &mut it.artifacts,
        "Fetched before it starts",
    );
    form.plain(
        "templates",
        list(record(Template::default(), template)),
        &mut it.templates,
        "Files that are rendered for it",
    );
    form.optional(
        "vault",
        record(Box::default(), |form, it: &mut Box<Vault>| vault(form, it)),
        &mut it.vault,
        "It logs in to Vault",
    );
    let usual = |_: &Name| Identity {
        ttl_ms: IDENTITY_TTL,
        on_change: OnChange::Nothing,
        ..Identity::default()
    };
    form.plain(
        "identities",
        named("identities by name", move |name| record(usual(name), identity)),
        &mut it.identities,
        "JWTs that the cluster signs for it",
    );
}

fn vault(form: &mut Form, it: &mut Vault) {
    form.optional("role", text(), &mut it.role, "In place of the cluster's default");
    form.optional("namespace", text(), &mut it.namespace, "A namespace of Vault");
    form.plain("audience", texts(), &mut it.audience, "Of the JWT with which it logs in");
    for (field, is_off, meaning) in [
        ("env", &mut it.without_env, "Its token is in VAULT_TOKEN"),
        ("file", &mut it.without_file, "Its token is in vault_token in its secrets folder"),
        ("renew", &mut it.may_expire, "Its token is renewed, and replaced before it ends"),
    ] {
        let mut is_on = !*is_off;
        form.field(field, flag(), &mut is_on, true, meaning);
        *is_off = !is_on;
    }
    form.plain("on_change", on_change(), &mut it.on_change, ON_CHANGE);
}

fn identity(form: &mut Form, it: &mut Identity) {
    form.always("audience", texts(), &mut it.audience, "Those for whom it is meant");
    form.field("ttl", duration(), &mut it.ttl_ms, IDENTITY_TTL, "How long each one is valid");
    form.optional("env", text(), &mut it.env, "The variable that holds it");
    form.optional("file", text(), &mut it.file, "The file that holds it");
    form.field("on_change", on_change(), &mut it.on_change, OnChange::Nothing, ON_CHANGE);
}

fn wait(form: &mut Form, it: &mut Quiescence) {
    form.always("min", duration(), &mut it.min_ms, "A new result must stay the same this long");
    let usual = Millis(it.min_ms.0.saturating_mul(4));
    form.field(
        "max",
        duration(),
        &mut it.max_ms,
        usual,
        "It is written after this long at the latest",
    );
}

fn secrets() -> impl Kind<BTreeMap<String, Name>> {
    let names_alone = around(
        list(name()),
        |names, reading, node| {
            Ok(names.read(reading, node)?.into_iter().map(|it| (it.to_string(), it)).collect())
        },
        |_, files: &BTreeMap<String, Name>| {
            let are_alike = files.iter().all(|(file, secret)| file == secret.as_str());
            json!(are_alike.then(|| Vec::from_iter(files.keys())))
        },
        |it| it,
    );
    either(names_alone, map("a map of secrets by file", name()))
}

fn on_change() -> impl Kind<OnChange> {
    let wanted = "`restart`, `nothing`, a signal such as SIGHUP, or `{script: COMMAND}`";
    let short = kind(
        move |_, node| match node {
            _ if is_word(node, "restart") => Ok(OnChange::Restart),
            _ if is_word(node, "nothing") => Ok(OnChange::Nothing),
            _ => read_signal(node).map(OnChange::Signal).map_err(|_| node.expected(wanted)),
        },
        |it| match it {
            OnChange::Signal(signal) => json!(signal),
            OnChange::Script { .. } => Value::Null,
            word => json!(word),
        },
        any_text,
    );
    let blank = OnChange::Script {
        command: Vec::new(),
        timeout_ms: SCRIPT_TIMEOUT,
        restart_on_error: false,
    };
    let script = record(blank, |form, it| {
        let OnChange::Script { command: words, timeout_ms, restart_on_error } = it else { return };
        form.always("script", command(), words, "A command to run beside the task");
        form.field("timeout", duration(), timeout_ms, SCRIPT_TIMEOUT, "For the script");
        form.plain(
            "restart_on_error",
            flag(),
            restart_on_error,
            "Restart the task if the script fails",
        );
    });
    either(short, script)
}

fn template(form: &mut Form, it: &mut Template) {
    let delimiters = scalar(
        |node| match &node.value {
            yaml::Value::List(pair) if pair.len() == 2 => Ok((owned(&pair[0])?, owned(&pair[1])?)),
            _ => Err(node.expected("two delimiters, such as `[\"[[\", \"]]\"]`")),
        },
        || json!({"type": "array", "items": any_text()}),
    );
    let octal = kind(
        |_, node| {
            let digits = scalars::text(node)?.trim_start_matches("0o");
            u32::from_str_radix(digits, 8).map_err(|_| node.expected("octal digits, such as 644"))
        },
        |mode| format!("{mode:o}").into(),
        any_text,
    );
    form.always("destination", text(), &mut it.destination, DESTINATION);
    form.optional("source", text(), &mut it.source, "A file that holds the template instead");
    form.optional("delimiters", delimiters, &mut it.delimiters, "In place of {{ and }}");
    form.plain("env", flag(), &mut it.env, "Its lines join the environment");
    form.optional("permissions", octal, &mut it.permissions, "Octal, such as 644");
    form.plain("on_change", on_change(), &mut it.on_change, ON_CHANGE);
    form.plain("splay", duration(), &mut it.splay_ms, "The longest random wait before on_change");
    form.plain("secrets", texts(), &mut it.secrets, "Globs of further secrets that it may read");
    form.optional(
        "wait",
        record(Quiescence::default(), wait).or_only("min"),
        &mut it.wait,
        "For changes to settle",
    );
    form.plain("once", flag(), &mut it.once, "It is not rendered again while the task runs");
    form.optional("uid", whole(), &mut it.uid, "The file's owner");
    form.optional("gid", whole(), &mut it.gid, "The file's group");
    form.plain(
        "error_on_missing_key",
        flag(),
        &mut it.error_on_missing_key,
        "A map's missing key fails it",
    );
    form.plain("text", text(), &mut it.text, "The template");
}

/// `FROM:TO[:ro]`, unless a part holds a colon.
pub(super) fn pair(from: &str, to: &str, read_only: bool) -> Value {
    let mode = if read_only { ":ro" } else { "" };
    json!((!from.contains(':') && !to.contains(':')).then(|| format!("{from}:{to}{mode}")))
}

fn mount() -> impl Kind<VolumeMount> {
    const WANTED: &str = "a volume and its destination, such as `data:/var/lib/data`";
    let short = kind(
        |_, node| {
            let (volume, rest) =
                scalars::text(node)?.split_once(':').ok_or_else(|| node.expected(WANTED))?;
            let (destination, read_only) =
                rest.strip_suffix(":ro").map_or((rest, false), |to| (to, true));
            let volume = Name::new(volume).map_err(|error| Fault::new(node.at, error))?;
            Ok(VolumeMount {
                volume,
                destination: destination.into(),
                read_only,
                options: Default::default(),
            })
        },
        |it| {
            if it.options == Default::default() {
                pair(&it.volume, &it.destination, it.read_only)
            } else {
                Value::Null
            }
        },
        any_text,
    );
    let blank = VolumeMount {
        volume: Name::DEFAULT,
        destination: String::new(),
        read_only: false,
        options: Default::default(),
    };
    let long = record(blank, |form, it| {
        form.always("volume", name(), &mut it.volume, "One of the group's volumes");
        form.always("destination", text(), &mut it.destination, DESTINATION);
        form.plain("read_only", flag(), &mut it.read_only, "It cannot write there");
        mount_options(form, &mut it.options);
        if !(form.has("volume") && form.has("destination")) {
            form.fail(format!("expected {WANTED}, found a map"), None);
        }
    });
    either(short, long)
}
