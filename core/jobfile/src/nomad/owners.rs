//! The job, group and task that are being read, as the readers of their blocks need them.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use orch_core::{
    Hash, Name,
    model::limits::MAX_NAME_BYTES,
    protocol::subscription::Plaintext,
    spec::{DATACENTER, GroupSpec, HostRules, JobKind, TaskSpec, Vault, shell_script, variables},
};

use super::{
    network::GroupNetwork,
    policies::Policies,
    runtime::{self, Scope},
    section::Section,
};
use crate::FileSecret;

/// What a job hands down to its groups and tasks.
pub(super) struct Job {
    pub(super) name: Name,
    pub(super) namespace: Name,
    pub(super) kind: JobKind,
    pub(super) region: String,
    /// Its `name`, if that is not its ID. A run has its own ID for both.
    pub(super) title: Option<String>,
    /// It is periodic or parameterized.
    pub(super) has_runs: bool,
    pub(super) meta: BTreeMap<String, String>,
    /// The keys that a dispatch sets.
    pub(super) parameters: Vec<String>,
    pub(super) rules: HostRules,
    pub(super) policies: Policies,
    pub(super) vault: Option<Vault>,
    pub(super) vault_namespace: Option<String>,
}

/// A group while its tasks are read.
pub(super) struct Group<'j> {
    pub(super) job: &'j Job,
    pub(super) name: Name,
    /// In a native file.
    pub(super) path: Vec<String>,
    pub(super) spec: GroupSpec,
    pub(super) network: GroupNetwork,
    /// Of the tasks that have been read.
    pub(super) scopes: BTreeMap<Name, Scope>,
    /// For the tasks that have none of their own.
    pub(super) vault: Option<Vault>,
    pub(super) meta: BTreeMap<String, String>,
    /// Their mounts are left out with them.
    pub(super) refused_volumes: BTreeSet<Name>,
}

/// A task while it is read.
pub(super) struct Task {
    pub(super) name: Name,
    pub(super) spec: TaskSpec,
    pub(super) scope: Scope,
}

impl Group<'_> {
    /// The variables of a task that has this `meta` of its own, or else those of the group.
    pub(super) fn scope(
        &self,
        section: &Section,
        task: Option<&Name>,
        meta: &BTreeMap<String, String>,
    ) -> Scope {
        self.scope_from(Scope::default(), section, task, meta)
    }

    pub(super) fn scope_from(
        &self,
        mut scope: Scope,
        section: &Section,
        task: Option<&Name>,
        meta: &BTreeMap<String, String>,
    ) -> Scope {
        let of_instance = [
            ("JOB_ID", "${job.name}"),
            ("JOB_NAME", self.job.title.as_deref().unwrap_or("${job.name}")),
            ("NAMESPACE", "${job.namespace}"),
            ("REGION", &self.job.region),
            ("DC", &format!("${{attr.{DATACENTER}}}")),
            ("GROUP_NAME", &self.name),
            ("ALLOC_ID", "${attempt.uuid}"),
            ("SHORT_ALLOC_ID", "${attempt.short_uuid}"),
            ("ALLOC_INDEX", "${instance.index}"),
            ("ALLOC_NAME", "${job.name}.${group.name}[${instance.index}]"),
        ];
        of_instance.into_iter().for_each(|(name, value)| scope.set(name, value));
        if let Some(task) = task {
            scope.set("TASK_NAME", task);
        }
        self.network.add_variables(&mut scope, task);
        let before_meta = scope.clone();
        let all: BTreeMap<_, _> = self.job.meta.iter().chain(&self.meta).chain(meta).collect();
        let all = all.into_iter().map(|(key, value)| (key, before_meta.translate(section, value)));
        for (key, value) in runtime::bounded(all, |(key, value)| key.len() + value.len()) {
            scope.set_meta(key, &value);
        }
        // A dispatch changes only the job's own.
        let is_the_jobs = |key: &&String| !self.meta.contains_key(*key) && !meta.contains_key(*key);
        for key in self
            .job
            .parameters
            .iter()
            .filter(is_the_jobs)
            .take(orch_core::model::limits::MAX_PARAMETERS)
        {
            scope.set_meta(key, &format!("${{meta.{key}}}"));
        }
        if self.job.has_runs {
            scope.set("JOB_PARENT_ID", "${job.parent}");
        }
        scope
    }
}

impl Task {
    /// The program, if there is one, and `args`. Both follow a container's `entrypoint`.
    pub(super) fn read_command(
        &mut self,
        config: &mut Section,
        entrypoint: &[String],
        program: Option<String>,
    ) {
        let written: Vec<String> = program.into_iter().chain(config.texts("args")).collect();
        let script = shell_script(entrypoint.iter().chain(&written));
        let left_to_shell = RefCell::new(self.scope.templated.clone());
        let value_of = |name: &str, in_script: bool| {
            let known = self.scope.value_of(config, name);
            let uses = |prefix| {
                known.iter().flat_map(|it| variables::used_in(it)).any(|it| it.starts_with(prefix))
            };
            // The shell reads these from the environment, and so does not run them as code.
            if in_script && (uses("meta.") || uses("secret.")) {
                config.warn(
                    "args",
                    format!(
                        "the shell reads {name} from its environment, so it is not run as code"
                    ),
                );
                left_to_shell.borrow_mut().insert(name.replace('-', "_"));
                return Some(format!("${{{}}}", name.replace('-', "_")));
            }
            let is_late = self.scope.is_late(config, name) && (known.is_some() || !in_script);
            if known.is_none() && !is_late && !in_script {
                runtime::warn_of_unset(config, name);
            }
            if is_late || uses("env.") { Some(format!("${{env.{name}}}")) } else { known }
        };
        let translated = written.iter().enumerate().map(|(position, argument)| {
            let in_script = script == Some(entrypoint.len() + position);
            let text = runtime::translate(config, argument, |name| value_of(name, in_script));
            if in_script { super::script::unquoted(&text, &left_to_shell.borrow()) } else { text }
        });
        self.spec.command = runtime::bounded(translated, String::len).collect();
    }

    /// Moves a value out of the spec and into a secret, and gives the variable that stands for it.
    pub(super) fn keep_secret(
        &self,
        section: &Section,
        group: &Group,
        purpose: &str,
        value: String,
    ) -> String {
        if value.is_empty() || !variables::used_in(&value).is_empty() {
            return value;
        }
        let path = format!("{}/{}/{}/{purpose}", group.job.name, group.name, self.name);
        let name = match path.len() > MAX_NAME_BYTES || path.contains(['$', '}']) {
            true => format!("nomad/{:.24}", Hash::of(path.as_bytes())),
            false => path,
        };
        let variable = format!("${{secret.{name}}}");
        let secret =
            Name::new(&name).map_err(|why| section.fault("", why)).ok().map(|name| FileSecret {
                namespace: group.job.namespace.clone(),
                name,
                value: Plaintext(value.into()),
            });
        section.findings.borrow_mut().secrets.extend(secret);
        variable
    }
}
