//! What a namespace's deploy tokens may ask for, beyond the default queue and priority.

use std::{collections::BTreeSet, ops::Range};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Actor, FormatVersion, Hash, Name, Refusal, RefusalKind, State,
    spec::{JobSpec, TaskSpec, Volume},
    state::TokenRole,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NamespaceGrants {
    pub queues: BTreeSet<Name>,
    pub max_priority: u8,
    pub host_volumes: BTreeSet<Name>,
    /// The keys of taints, or [`Self::ANY_TAINT`].
    pub tolerations: BTreeSet<String>,
    /// As tasks write them in `user`.
    pub users: BTreeSet<String>,
    /// Scaling rules may query the servers' Prometheus, which has every namespace's metrics.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub prometheus: bool,
    /// With this, it is listed even while it has no job, token or grant.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub about: Option<About>,
}

/// What a namespace is for. It grants nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct About {
    pub description: String,
    pub labels: std::collections::BTreeMap<String, String>,
}

/// The user and the group as which a namespace's unprivileged tasks run. It follows from the name
/// alone, so that every host and every cluster agrees on it, and can never change.
pub fn user_id_of(namespace: &Name) -> u32 {
    /// systemd's "Users, Groups, UIDs and GIDs" gives this range to nothing else.
    const IDS: Range<u32> = 0x7000_0000..0x7ffe_0000;
    let [a, b, c, d, ..] = Hash::of(namespace.as_bytes()).0;
    IDS.start + u32::from_le_bytes([a, b, c, d]) % IDS.len() as u32
}

impl NamespaceGrants {
    pub const ANY_TAINT: &str = "*";
    pub const NONE: &NamespaceGrants = &NamespaceGrants {
        queues: BTreeSet::new(),
        max_priority: 50,
        host_volumes: BTreeSet::new(),
        tolerations: BTreeSet::new(),
        users: BTreeSet::new(),
        prometheus: false,
        about: None,
    };

    /// What the spec needs beyond these, as options of `orch namespace set`.
    fn lacking(&self, spec: &JobSpec) -> BTreeSet<String> {
        let (queue, priority) = (&spec.scheduling.queue, spec.scheduling.priority);
        let mut lacking = BTreeSet::new();
        if *queue != Name::DEFAULT && !self.queues.contains(queue) {
            lacking.insert(format!("--queue {queue}"));
        }
        if spec.queries_prometheus() && !self.prometheus {
            lacking.insert("--prometheus".into());
        }
        if priority > self.max_priority {
            lacking.insert(format!("--max-priority {priority}"));
        }
        for group in spec.groups.values() {
            let named = group.volumes.values().filter_map(|volume| match volume {
                Volume::Host { name, .. } => Some(name),
                Volume::Named(request) if request.or_declared => Some(&request.name),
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

    /// A privileged task can be any user by its own means.
    fn lacking_users(&self, spec: &JobSpec) -> BTreeSet<String> {
        let chosen = spec.tasks().filter(|_| spec.unprivileged).filter_map(TaskSpec::chosen_user);
        chosen.filter(|it| !self.users.contains(*it)).map(|it| format!("--user {it}")).collect()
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
    pub users: BTreeSet<String>,
    /// Scaling rules may query the servers' Prometheus, which has every namespace's metrics.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub prometheus: bool,
    /// In place of what it had.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub about: Option<About>,
}

impl GrantChange {
    pub fn applied_to(&self, old: &NamespaceGrants) -> NamespaceGrants {
        let old = if self.reset { NamespaceGrants::NONE } else { old };
        NamespaceGrants {
            queues: &old.queues | &self.queues,
            max_priority: self.max_priority.unwrap_or(old.max_priority),
            host_volumes: &old.host_volumes | &self.host_volumes,
            tolerations: &old.tolerations | &self.tolerations,
            users: &old.users | &self.users,
            prometheus: old.prometheus || self.prometheus,
            about: self.about.clone().or_else(|| old.about.clone()),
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

    /// Only a deploy token is held to them. A log whose format can hold no grants asks for none, and
    /// gives no user.
    pub fn check_grants(&self, actor: &Actor, spec: &JobSpec) -> Result<(), Refusal> {
        let Some(name) = actor.as_str().strip_prefix("token:") else { return Ok(()) };
        // A token that was revoked on its request's way here counts as the weakest.
        if self.access().token(name).is_some_and(|it| it.grant.role == TokenRole::Admin) {
            return Ok(());
        }
        let grants = self.grants_of(&spec.namespace);
        let mut lacking = grants.lacking_users(spec);
        if self.format() >= FormatVersion::SECOND {
            lacking.extend(grants.lacking(spec));
        }
        refuse(&spec.namespace, lacking)
    }

    /// For what orch does by itself for a deploy token's job, which may have outlasted a grant.
    pub fn check_standing_grants(&self, spec: &JobSpec) -> Result<(), Refusal> {
        let (grants, mut lacking) = (self.grants_of(&spec.namespace), BTreeSet::new());
        if spec.unprivileged {
            lacking.extend(grants.lacking_users(spec).into_iter().chain(grants.lacking(spec)));
        }
        refuse(&spec.namespace, lacking)
    }

    /// For the run that a deploy token asks of an admin's template.
    pub fn check_users(&self, spec: &JobSpec) -> Result<(), Refusal> {
        refuse(&spec.namespace, self.grants_of(&spec.namespace).lacking_users(spec))
    }
}

fn refuse(namespace: &Name, lacking: BTreeSet<String>) -> Result<(), Refusal> {
    if lacking.is_empty() {
        return Ok(());
    }
    let message = format!(
        "the namespace {namespace} lacks a grant for this job; an admin adds it with `orch \
         namespace set {namespace} {}`",
        Vec::from_iter(lacking).join(" ")
    );
    Err(Refusal::new(RefusalKind::Forbidden, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Users' files have these for their owners.
    #[test]
    fn a_namespaces_user_never_changes() {
        assert_eq!(
            ["default", "lab"].map(|name| user_id_of(&name.parse().unwrap())),
            [2_138_671_095, 1_921_150_992]
        );
    }
}
