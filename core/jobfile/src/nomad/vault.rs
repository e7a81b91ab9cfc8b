//! The `vault` and `identity` blocks.

use orch_core::{
    Name,
    spec::{Identity, TaskSpec, Vault},
};

use super::{
    files::fixed_place,
    hcl::value::flag,
    owners::{Group, Task},
    section::{Section, duration},
    templates::answer,
};

const DEFAULT: &str = "default";
/// The identity with which a task logs in, and the audience that `--vault-audience` starts with.
const LOGIN: (&str, &str) = ("vault_default", "vault.io");
const WITHOUT_VAULT: &str = "`vault` uses the Vault that the servers' --vault names; if they have \
    none, templates read orch's own secrets of the same names, and the task gets no token. \
    A token and its leases are revoked when the task ends";

/// That of a job, a group or a task. The innermost holds, whole.
pub(super) fn block(owner: &mut Section) -> Option<Vault> {
    let mut section = owner.section("vault")?;
    section.warn("", WITHOUT_VAULT);
    section.without_effect(&["policies"], "as in Nomad, the role in Vault decides them");
    if section.text("cluster").is_some_and(|it| it != DEFAULT) {
        section.refuse(
            "cluster",
            "a second Vault",
            "keep the secrets in the one that --vault names",
        );
    }
    let mode = section.choice("change_mode", &["restart", "noop", "signal"]);
    Some(Vault {
        role: section.text("role"),
        namespace: section.text("namespace"),
        audience: Vec::new(),
        without_env: section.get("env", flag) == Some(false),
        without_file: section.flag("disable_file"),
        may_expire: section.flag("allow_token_expiration"),
        on_change: answer(&mut section, mode),
    })
}

/// Before the task's `env`, which may use its tokens.
pub(super) fn read(owner: &mut Section, task: &mut Task, group: &Group) {
    let vault = block(owner).or_else(|| group.vault.clone());
    task.spec.files.vault = vault.map(|vault| {
        let namespace = vault.namespace.clone().or_else(|| group.job.vault_namespace.clone());
        if !vault.without_env {
            task.scope.tokens.insert(Vault::TOKEN_VARIABLE.into());
            task.scope.tokens.extend(namespace.is_some().then(|| Vault::NAMESPACE_VARIABLE.into()));
        }
        Box::new(Vault { namespace, ..vault })
    });
    for mut section in owner.sections("identity") {
        let name = section.text("name").unwrap_or(DEFAULT.into());
        section.becomes(owner.path(), &["identities", &name]);
        let identity = identity(&mut section, &name, task);
        if let Some(vault) = task.spec.files.vault.as_mut().filter(|_| name == LOGIN.0) {
            vault.audience =
                Some(identity.audience.clone()).filter(|it| *it != [LOGIN.1]).unwrap_or_default();
        }
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
        match Name::new(&name).ok().filter(|name| name.chars().all(is_plain)) {
            None => section.fault("name", "an identity's name holds only letters, digits, - and _"),
            Some(_) if identity.env.is_none() && identity.file.is_none() => {}
            Some(name) => {
                task.scope.tokens.extend(identity.env.clone());
                if task.spec.files.identities.insert(name.clone(), identity).is_some() {
                    section.fault("name", format!("the task has two identities named {name}"));
                }
            }
        }
    }
}

fn identity(section: &mut Section, name: &str, task: &Task) -> Identity {
    let (audience, variable, file) = match (name, section.texts("aud")) {
        (DEFAULT, _) => (
            vec![Identity::API_AUDIENCE.into()],
            "NOMAD_TOKEN".into(),
            "secrets/nomad_token".into(),
        ),
        (_, audience) => {
            (audience, format!("NOMAD_TOKEN_{name}"), format!("secrets/nomad_{name}.jwt"))
        }
    };
    let file = section.text("filepath").unwrap_or(file);
    let mode = section.choice("change_mode", &["noop", "restart", "signal", ""]);
    section.without_effect(&["service_name"], "it is for Consul's logins");
    let identity = Identity {
        audience,
        ttl_ms: section.get("ttl", duration).unwrap_or_default(),
        env: section.flag("env").then_some(variable),
        file: section.flag("file").then(|| fixed_place(section, "filepath", task, &file)),
        on_change: answer(section, if mode.is_empty() { "noop" } else { mode }),
    };
    if name == DEFAULT && (identity.env.is_some() || identity.file.is_some()) {
        section.warn("", "in orch's API, this token only looks up the services of its namespace");
    }
    identity
}

/// The socket through which Nomad's client passes a task's calls on to the API.
pub(super) fn refuse_task_api(section: &Section, task: &TaskSpec) {
    let templates = task.files.templates.iter().map(|it| &it.text);
    let mut texts = task.command.iter().chain(task.env.values()).chain(templates);
    let ways = [
        "NOMAD_UNIX_ADDR",
        "secrets/api.sock",
        "_dir}/api.sock",
        "_DIR}/api.sock",
        "_DIR/api.sock",
        "_DIR\" }}/api.sock",
        "_DIR\"}}/api.sock",
    ];
    if texts.any(|text| ways.iter().any(|way| text.contains(way))) {
        section.refuse("", "the Task API's socket", "call the address of --nomad-listen");
    }
}
