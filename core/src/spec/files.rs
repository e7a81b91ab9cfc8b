//! What is put in place before a task starts: secrets, templates, artifacts and volumes.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Artifact, GroupSpec, Identity, MountOptions, Signal, TaskSpec, Vault, variables};
use crate::{Millis, Name, is_default};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TaskFiles {
    /// The secret that each file in the task's secrets folder holds.
    #[serde(skip_serializing_if = "is_default")]
    pub secrets: BTreeMap<String, Name>,
    /// For those files, and for `${secret.NAME}`.
    #[serde(skip_serializing_if = "is_default")]
    pub on_secret_change: OnChange,
    /// Fetched once for an attempt, before the templates are rendered.
    #[serde(skip_serializing_if = "is_default")]
    pub artifacts: Vec<Artifact>,
    #[serde(skip_serializing_if = "is_default")]
    pub templates: Vec<Template>,
    #[serde(skip_serializing_if = "is_default")]
    pub mounts: Vec<VolumeMount>,
    /// A process finds the links `local`, `secrets` and `alloc` in its folder, and its program is
    /// looked for there first. The instance's folder has `data`, `logs` and `tmp`.
    #[serde(skip_serializing_if = "is_default")]
    pub nomad_folders: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub csi_plugin: Option<Box<super::CsiPlugin>>,
    /// `local` is a folder within the task's, as in Nomad. A container sees only that one.
    #[serde(skip_serializing_if = "is_default")]
    pub local_folder: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub vault: Option<Box<Vault>>,
    #[serde(skip_serializing_if = "is_default")]
    pub identities: BTreeMap<Name, Identity>,
}

impl TaskFiles {
    /// All that may be done to the running task.
    pub fn answers(&self) -> impl Iterator<Item = &OnChange> {
        (self.templates.iter().map(|it| &it.on_change))
            .chain([&self.on_secret_change])
            .chain(self.vault.iter().map(|it| &it.on_change))
            .chain(self.identities.values().map(|it| &it.on_change))
    }

    pub(super) fn answers_mut(&mut self) -> impl Iterator<Item = &mut OnChange> {
        (self.templates.iter_mut().map(|it| &mut it.on_change))
            .chain([&mut self.on_secret_change])
            .chain(self.vault.iter_mut().map(|it| &mut it.on_change))
            .chain(self.identities.values_mut().map(|it| &mut it.on_change))
    }

    pub(super) fn is_beyond_format_1(&self) -> bool {
        let is_new = |it: &Template| {
            it.once || it.error_on_missing_key || it.uid.or(it.gid).is_some() || it.wait.is_some()
        };
        self.vault.is_some() || !self.identities.is_empty() || self.templates.iter().any(is_new)
    }
}

/// What is done to a running task once its files have changed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum OnChange {
    /// It spends none of the task's restarts.
    #[default]
    Restart,
    Signal(Signal),
    /// Runs beside the task, as `orch exec` would.
    Script {
        command: Vec<String>,
        timeout_ms: Millis,
        /// The task is restarted if the script fails.
        restart_on_error: bool,
    },
    Nothing,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Template {
    #[serde(skip_serializing_if = "is_default")]
    pub text: String,
    /// A [`Place`] that holds the text instead, such as a file of an artifact.
    #[serde(skip_serializing_if = "is_default")]
    pub source: Option<String>,
    /// A [`Place`].
    pub destination: String,
    /// In place of `{{` and `}}`.
    #[serde(skip_serializing_if = "is_default")]
    pub delimiters: Option<(String, String)>,
    /// Its lines of `NAME=value` join the task's environment.
    #[serde(skip_serializing_if = "is_default")]
    pub env: bool,
    /// 0644 if none.
    #[serde(skip_serializing_if = "is_default")]
    pub permissions: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub on_change: OnChange,
    /// The longest random wait before `on_change`, so that instances do not act together.
    #[serde(skip_serializing_if = "is_default")]
    pub splay_ms: Millis,
    /// Globs of the secrets that it may read, beside those that `text` names in quotes.
    #[serde(skip_serializing_if = "is_default")]
    pub secrets: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub error_on_missing_key: bool,
    /// It is not rendered again while the task runs.
    #[serde(skip_serializing_if = "is_default")]
    pub once: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub wait: Option<Quiescence>,
    /// The file's owner, in place of the task's user.
    #[serde(skip_serializing_if = "is_default")]
    pub uid: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub gid: Option<u32>,
}

/// A changed result is written once it has stayed the same for `min_ms`, or after `max_ms`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(deny_unknown_fields)]
pub struct Quiescence {
    pub min_ms: Millis,
    pub max_ms: Millis,
}

/// Where a group's volume comes from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Volume {
    /// Declared by the host's operator under this name.
    Host { name: Name, read_only: bool },
    /// Claimed for each instance, which then stays on its host.
    Instance,
    /// Claimed once on each host, for all the job's instances there, which then stay too.
    Job,
    /// Any absolute path on the host. Not for unprivileged jobs.
    Path(String),
    /// One that `orch volume create` has made in the job's namespace.
    Named(Box<super::VolumeRequest>),
    /// Mounted for each attempt. Not for unprivileged jobs.
    Nfs { export: Box<super::NfsExport>, read_only: bool },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VolumeMount {
    pub volume: Name,
    /// Relative to the task's folder, or absolute in a container or an isolated task. A plain
    /// process finds a link at this path below its folder.
    pub destination: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub read_only: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: MountOptions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Folder {
    Task,
    Secrets,
    Instance,
}

/// A path below one of a task's folders. It is written relative to the task's own, or starts with
/// `${task.dir}`, `${task.secrets_dir}` or `${instance.dir}`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub folder: Folder,
    /// Without `.`, `..` or empty parts. Empty for the folder itself.
    pub path: String,
}

impl Place {
    pub fn parse(written: &str) -> Result<Place, String> {
        let starts = [
            ("${task.dir}", Folder::Task),
            ("${task.secrets_dir}", Folder::Secrets),
            ("${instance.dir}", Folder::Instance),
        ];
        let named = starts.iter().find_map(|(start, to)| Some((*to, written.strip_prefix(start)?)));
        let (folder, rest) = named.unwrap_or((Folder::Task, written));
        let parts: Vec<&str> = rest.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        if written.starts_with('/') || parts.contains(&"..") || written.contains('\0') {
            return Err(format!(
                "{written:?} leads out of the task's folders; write a relative path without `..`"
            ));
        }
        Ok(Place { folder, path: parts.join("/") })
    }
}

impl Template {
    pub fn delimiters(&self) -> (&str, &str) {
        self.delimiters.as_ref().map_or(("{{", "}}"), |(left, right)| (left, right))
    }
}

impl VolumeMount {
    /// Where a plain process finds its link.
    pub fn place(&self) -> Result<Place, String> {
        Place::parse(self.destination.trim_start_matches('/'))
    }
}

impl Volume {
    /// The host's attribute, `rw` or `ro`, that says that its operator declared this volume.
    pub fn attribute(name: &Name) -> String {
        format!("volume.{name}")
    }

    pub(crate) fn is_claimed(&self) -> bool {
        matches!(self, Volume::Instance | Volume::Job)
    }
}

impl TaskSpec {
    /// Whether it has a tree of mounts of its own.
    pub fn is_enclosed(&self) -> bool {
        self.container.is_some() || self.isolated
    }

    /// The texts in which `${secret.NAME}` is replaced.
    fn texts_with_secrets(&self) -> impl Iterator<Item = &String> {
        let headers = self.files.artifacts.iter().flat_map(Artifact::texts_with_secrets);
        let options = self.container.iter().flat_map(|it| it.engine.driver_options());
        let headers = headers.chain(options.map(|(_, value)| value));
        let login = self.container.iter().flat_map(|container| &container.login);
        self.env.values().chain(headers).chain(login.flat_map(|it| [&it.username, &it.password]))
    }

    /// The secrets that it needs as variables or as files.
    pub fn secrets(&self) -> BTreeSet<Name> {
        let used = self.texts_with_secrets().flat_map(|text| variables::used_in(text));
        used.filter_map(|name| Name::new(name.strip_prefix("secret.")?).ok())
            .chain(self.files.secrets.values().cloned())
            .chain(self.extracted_secrets())
            .collect()
    }
}

impl GroupSpec {
    /// The volumes that a host must have declared, each with whether a task may write to it.
    pub fn host_volumes(&self) -> impl Iterator<Item = (&Name, bool)> {
        self.volumes.iter().filter_map(|(own, volume)| {
            let Volume::Host { name, read_only } = volume else { return None };
            let mut mounts = self.tasks.values().flat_map(|task| &task.files.mounts);
            Some((name, !read_only && mounts.any(|it| it.volume == *own && !it.read_only)))
        })
    }

    /// Whether its instances have data on their hosts, and so stay there.
    pub fn claims_volumes(&self) -> bool {
        self.volumes.values().any(Volume::is_claimed)
    }
}
