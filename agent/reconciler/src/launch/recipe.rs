//! All that a run's launch is made from, for the stage that prepares its files.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use orch_core::{
    Blob, Name, format_bytes,
    spec::{
        Folder, NetworkMode, OnChange, Probe, TaskFiles, TaskSpec, credentials, nomad_host,
        variables,
    },
};

use super::{injection, launch_with};
use crate::{
    Claim, Host, Reconciler, Settings,
    run::{
        INSTANCE_DIR_INSIDE, Launch, RunId, SECRETS_DIR_INSIDE, TASK_DIR_INSIDE,
        WHOLE_TASK_DIR_INSIDE, folder_of,
    },
};

/// Well over what Linux lets a process be given.
const MAX_EXPANDED_BYTES: usize = 16 << 20;

pub struct Recipe {
    pub id: RunId,
    pub claim: Claim,
    /// On the host.
    pub task_dir: PathBuf,
    pub(crate) settings: Settings,
}

/// What `${...}` stands for in one run. All are replaced in one pass, so no value is read as a name.
pub struct Variables {
    own: BTreeMap<String, String>,
    of_host: Arc<BTreeMap<String, String>>,
    /// The task's tokens, which its own `env` may use or replace.
    pub tokens: BTreeMap<String, String>,
    /// What its templates set, which replaces anything.
    pub templated: BTreeMap<String, String>,
    /// The bytes of all the values that have been put in.
    spent: AtomicUsize,
}

impl Reconciler {
    /// None if there is nothing to prepare.
    pub fn recipe(&self, id: RunId, host: &impl Host) -> Option<Recipe> {
        let claim = &self.attempts.get(&id.attempt)?.claim;
        claim.needs_preparing().then(|| Recipe {
            id,
            claim: claim.clone(),
            task_dir: host.task_dir(id.attempt, id.task).into(),
            settings: self.settings.clone(),
        })
    }
}

impl Claim {
    /// False for a lone process that needs only its own folder, and so starts without delay.
    pub fn needs_preparing(&self) -> bool {
        let names_more = |text: &String| {
            ["${secret.", "${task.secrets_dir}", "${instance.dir}"]
                .iter()
                .any(|it| text.contains(it))
        };
        let needs_more = |task: &TaskSpec| {
            let mut texts = task
                .command
                .iter()
                .chain(task.env.values())
                .chain(&task.workdir)
                .chain(&task.redirects.stdout)
                .chain(&task.redirects.stderr);
            task.is_enclosed()
                || task.files != TaskFiles::default()
                || texts.any(names_more)
                || !task.extracted_secrets().is_empty()
        };
        let tasks = &self.group().tasks;
        tasks.len() > 1
            || self.group().sticky_disk != Default::default()
            || self.payload().is_some()
            || self.spec.life.ranks
            || tasks.values().any(needs_more)
            || !self.group().extracted_secrets().is_empty()
    }

    pub fn payload(&self) -> Option<&Blob> {
        self.spec.origin.as_ref()?.input.payload.as_ref()
    }

    pub(crate) fn item_variables(&self) -> Vec<(String, String)> {
        let items = self.group().items.as_ref();
        items.map(|items| items.variables(&self.progress.placement.item)).unwrap_or_default()
    }

    pub(crate) fn meta(&self) -> impl Iterator<Item = (&String, &String)> {
        self.spec.origin.iter().flat_map(|origin| &origin.input.meta)
    }
}

impl Recipe {
    pub fn task(&self) -> &TaskSpec {
        self.claim.task(self.id.task as usize)
    }

    /// The credentials of the task, and of its instance's checks.
    pub fn extracted_secrets(&self) -> BTreeSet<Name> {
        &self.task().extracted_secrets() | &self.claim.group().extracted_secrets()
    }

    /// A template may read one, whatever its text says.
    pub fn may_have_secrets(&self) -> bool {
        let task = self.task();
        !(task.files.templates.is_empty()
            && task.files.vault.is_none()
            && task.files.identities.is_empty()
            && task.secrets().is_empty()
            && self.extracted_secrets().is_empty())
    }

    pub fn host(&self) -> &Name {
        &self.settings.host
    }

    pub fn sees(&self, folder: Folder) -> PathBuf {
        seen_by(self.task(), &self.task_dir, folder)
    }

    pub fn variables(&self) -> Variables {
        Variables::of(self.id, &self.claim, &self.settings, &self.task_dir)
    }

    pub fn launch(&self, variables: &Variables) -> Launch {
        launch_with(self.id, &self.claim, &self.settings, variables)
    }
}

/// The path at which a task finds one of its folders.
fn seen_by(task: &TaskSpec, task_dir: &Path, folder: Folder) -> PathBuf {
    match folder {
        _ if !task.is_enclosed() => folder_of(task_dir, folder),
        Folder::Task if task.isolated && task.files.local_folder => WHOLE_TASK_DIR_INSIDE.into(),
        Folder::Task => TASK_DIR_INSIDE.into(),
        Folder::Secrets => SECRETS_DIR_INSIDE.into(),
        Folder::Instance => INSTANCE_DIR_INSIDE.into(),
    }
}

impl Variables {
    pub(crate) fn of(id: RunId, claim: &Claim, settings: &Settings, task_dir: &Path) -> Self {
        let (placement, group) = (&claim.progress.placement, claim.group());
        let (name, task) = group.tasks.iter().nth(id.task as usize).expect("a run has a task");
        let folder = |folder| seen_by(task, task_dir, folder).to_string_lossy().into_owned();
        let fixed = [
            ("job.name", claim.spec.name.to_string()),
            ("job.namespace", claim.spec.namespace.to_string()),
            ("job.parent", claim.spec.parent().into()),
            ("group.name", placement.group.to_string()),
            ("group.count", group.count.to_string()),
            ("instance.index", placement.index.to_string()),
            ("instance.number", (placement.index + 1).to_string()),
            ("instance.dir", folder(Folder::Instance)),
            ("attempt.id", id.attempt.to_string()),
            ("attempt.uuid", id.attempt.uuid()),
            ("attempt.short_uuid", id.attempt.short_uuid()),
            ("host.name", settings.host.to_string()),
            ("task.name", name.to_string()),
            ("task.dir", folder(Folder::Task)),
            ("task.secrets_dir", folder(Folder::Secrets)),
        ];
        let ports = placement.ports.iter().map(|(label, port)| {
            let inside = task.container.as_ref().and_then(|_| group.port_inside(label, *port));
            (format!("port.{label}"), inside.unwrap_or(*port).to_string())
        });
        let outside = placement.ports.iter();
        let ports =
            ports.chain(outside.map(|(it, port)| (format!("host.port.{it}"), port.to_string())));
        let meta = claim.meta().map(|(key, value)| (format!("meta.{key}"), value.clone()));
        // A container's own address is for its driver to fill in, once it has a network.
        let is_on_host =
            task.container.is_none() || group.network_of_task(task).mode == NetworkMode::Host;
        let address = settings.variables.get("host.address").filter(|_| is_on_host);
        let address = address.map(|address| ("instance.address", address.clone()));
        let fixed = fixed.into_iter().chain(address).map(|(name, value)| (name.to_owned(), value));
        let own = fixed.chain(ports).chain(meta).collect();
        let (tokens, templated) = Default::default();
        Variables {
            own,
            tokens,
            templated,
            of_host: settings.variables.clone(),
            spent: AtomicUsize::new(0),
        }
    }

    pub fn with_secrets<'a>(mut self, secrets: impl Iterator<Item = (&'a Name, &'a str)>) -> Self {
        self.own.extend(secrets.map(|(name, value)| (format!("secret.{name}"), value.into())));
        self
    }

    /// What a Nomad template's `env` finds beside the environment.
    pub fn of_nomad_host(&self) -> BTreeMap<String, String> {
        let mut values = nomad_host::values(&self.of_host);
        let bridge = self.of_host.get_key_value("attr.driver.docker.bridge_ip");
        values.extend(bridge.map(|(name, address)| (name.clone(), address.clone())));
        values
    }

    pub fn has_secrets(&self) -> bool {
        self.own.keys().any(|name| name.starts_with("secret."))
    }

    pub(crate) fn get(&self, name: &str) -> Option<String> {
        self.own.get(name).or_else(|| self.of_host.get(name)).cloned()
    }

    /// Puts the credentials back into a text that has no variables.
    pub fn restore(&self, text: &mut String) {
        let value_of = |name: &Name| {
            let value = self.own.get(&format!("secret.{name}"))?;
            let spent = self.spent.fetch_add(value.len(), Relaxed);
            (spent <= MAX_EXPANDED_BYTES).then_some(value.as_str())
        };
        if let Some(whole) = credentials::restored(text, value_of) {
            *text = whole;
        }
    }

    pub fn expand(&self, text: &str) -> String {
        variables::expand(text, |name| self.within_limit(|| self.get(name)))
    }

    /// With `${env.NAME}` too. One that is not set becomes `${NAME}`, for a shell to read.
    pub fn expand_in(&self, env: &BTreeMap<String, String>, text: &str) -> String {
        variables::expand(text, |name| self.within_limit(|| self.get_in(env, name)))
    }

    fn get_in(&self, env: &BTreeMap<String, String>, name: &str) -> Option<String> {
        match name.strip_prefix("env.") {
            Some(name) => Some(env.get(name).cloned().unwrap_or_else(|| format!("${{{name}}}"))),
            None => self.get(name),
        }
    }

    /// Past the limit nothing more is put in, and the run is [refused](Self::refusal).
    fn within_limit(&self, value: impl FnOnce() -> Option<String>) -> Option<String> {
        let value = (self.spent.load(Relaxed) <= MAX_EXPANDED_BYTES).then(value)??;
        self.spent.fetch_add(value.len(), Relaxed);
        Some(value)
    }

    /// Why the task must not start with this environment. Ask it after all has been expanded.
    pub fn refusal(
        &self,
        claim: &Claim,
        id: RunId,
        env: &BTreeMap<String, String>,
    ) -> Option<String> {
        if self.spent.load(Relaxed) > MAX_EXPANDED_BYTES {
            let limit = format_bytes(MAX_EXPANDED_BYTES as u64);
            return Some(format!("its variables stand for over {limit} together"));
        }
        if claim.group().items.is_some() && claim.progress.placement.item.is_empty() {
            return Some("the log has lost its item in a restore; submit the sweep again".into());
        }
        let item = claim.item_variables();
        let task = claim.task(id.task as usize);
        let entrypoint = task.container.iter().flat_map(|it| it.entrypoint.iter().flatten());
        let checks = claim.group().checks.iter().filter_map(|check| match &check.probe {
            Probe::Command(command) => Some(command),
            _ => None,
        });
        let scripts = task.files.answers().filter_map(|answer| match answer {
            OnChange::Script { command, .. } => Some(command),
            _ => None,
        });
        let others =
            checks.chain(scripts).chain([&task.pre_stop]).map(|command| command.iter().collect());
        let mut commands =
            [entrypoint.chain(&task.command).collect::<Vec<_>>()].into_iter().chain(others);
        commands.find_map(|words| {
            let values = claim.meta().map(|(_, value)| value).chain(item.iter().map(|it| &it.1));
            injection::check(&words, values, |name| self.get_in(env, name)).err()
        })
    }
}
