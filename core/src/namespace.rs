//! What a namespace's deploy tokens may ask for, beyond the default queue and priority.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Actor, FormatVersion, Name, Refusal, RefusalKind, State,
    spec::{JobSpec, Volume},
    state::TokenRole,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NamespaceGrants {
    pub queues: BTreeSet<Name>,
    pub max_priority: u8,
    pub host_volumes: BTreeSet<Name>,
    /// The keys of taints, or [`Self::ANY_TAINT`].
    pub tolerations: BTreeSet<String>,
}

impl NamespaceGrants {
    pub const ANY_TAINT: &str = "*";
    pub const NONE: &NamespaceGrants = &NamespaceGrants {
        queues: BTreeSet::new(),
        max_priority: 50,
        host_volumes: BTreeSet::new(),
        tolerations: BTreeSet::new(),
    };

    /// What the spec needs beyond these, as options of `orch namespace set`.
    fn lacking(&self, spec: &JobSpec) -> BTreeSet<String> {
        let (queue, priority) = (&spec.scheduling.queue, spec.scheduling.priority);
        let mut lacking = BTreeSet::new();
        if *queue != Name::DEFAULT && !self.queues.contains(queue) {
            lacking.insert(format!("--queue {queue}"));
        }
        if priority > self.max_priority {
            lacking.insert(format!("--max-priority {priority}"));
        }
        for group in spec.groups.values() {
            let named = group.volumes.values().filter_map(|volume| match volume {
                Volume::Host { name, .. } => Some(name),
                _ => None,
            });
            let volumes = named.filter(|name| !self.host_volumes.contains(*name));
            lacking.extend(volumes.map(|name| format!("--host-volume {name}")));
            let keys = group.rules.tolerations.iter().map(|it| it.key.as_deref());
            let is_granted =
                |key: &str| [key, Self::ANY_TAINT].iter().any(|it| self.tolerations.contains(*it));
            let keys = keys.map(|key| key.unwrap_or(Self::ANY_TAINT)).filter(|it| !is_granted(it));
            lacking.extend(keys.map(|key| format!("--tolerate {key}")));
        }
        lacking
    }
}

/// What to add to a namespace's grants.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GrantChange {
    /// Takes all its grants away first.
    pub reset: bool,
    pub queues: BTreeSet<Name>,
    pub max_priority: Option<u8>,
    pub host_volumes: BTreeSet<Name>,
    pub tolerations: BTreeSet<String>,
}

impl GrantChange {
    pub fn applied_to(&self, old: &NamespaceGrants) -> NamespaceGrants {
        let old = if self.reset { NamespaceGrants::NONE } else { old };
        NamespaceGrants {
            queues: &old.queues | &self.queues,
            max_priority: self.max_priority.unwrap_or(old.max_priority),
            host_volumes: &old.host_volumes | &self.host_volumes,
            tolerations: &old.tolerations | &self.tolerations,
        }
    }
}

impl Default for NamespaceGrants {
    fn default() -> Self {
        NamespaceGrants::NONE.clone()
    }
}

impl State {
    pub fn grants_of(&self, namespace: &Name) -> &NamespaceGrants {
        self.namespaces.get(namespace).map_or(NamespaceGrants::NONE, AsRef::as_ref)
    }

    pub fn namespaces_with_grants(&self) -> impl ExactSizeIterator<Item = &Name> {
        self.namespaces.keys()
    }

    /// Only a deploy token is held to them, and not before the log's format can hold any.
    pub fn check_grants(&self, actor: &Actor, spec: &JobSpec) -> Result<(), Refusal> {
        let Some(name) = actor.as_str().strip_prefix("token:") else { return Ok(()) };
        // A token that was revoked on its request's way here counts as the weakest.
        let is_admin =
            self.access().token(name).is_some_and(|it| it.grant.role == TokenRole::Admin);
        let lacking = Vec::from_iter(self.grants_of(&spec.namespace).lacking(spec));
        if is_admin || lacking.is_empty() || self.format() < FormatVersion::SECOND {
            return Ok(());
        }
        let message = format!(
            "the namespace {} lacks a grant for this job; an admin adds it with `orch namespace \
             set`, and {}",
            spec.namespace,
            lacking.join(" ")
        );
        Err(Refusal::new(RefusalKind::Forbidden, message))
    }
}
