//! What a token allows. Commands, events and the state all name it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{
    Name, is_default,
    model::string_enum::worded_enum,
    spec::{glob, is_run_name},
};

worded_enum! {
    pub enum TokenRole {
        /// May do everything.
        Admin = "admin",
        /// Runs, stops and sees the jobs of one namespace.
        Deploy = "deploy",
        /// Sees, and changes nothing.
        Read = "read",
        /// Lets hosts join.
        Agent = "agent",
        /// Lets servers join, and so gives out the cluster key.
        Server = "server",
    }
}

worded_enum! {
    /// A part of a role's rights.
    pub enum TokenAction {
        /// Submit and plan jobs, and add watches. A job can read any secret of its namespace.
        Submit = "submit",
        /// Stop, restart, scale, revert and dispatch jobs, and manage their volumes.
        Order = "order",
        /// Read tasks' output.
        Logs = "logs",
        /// Run commands beside tasks.
        Exec = "exec",
        /// Set, list and delete secrets.
        Secrets = "secrets",
        Metrics = "metrics",
        /// List services and their instances.
        Discovery = "discovery",
    }
}

impl TokenRole {
    /// Those to which a token of this role can be narrowed.
    pub fn actions(self) -> &'static [TokenAction] {
        use TokenAction::*;
        match self {
            TokenRole::Deploy => &[Submit, Order, Logs, Exec, Secrets, Discovery],
            TokenRole::Read => &[Logs, Metrics, Discovery],
            TokenRole::Admin | TokenRole::Agent | TokenRole::Server => &[],
        }
    }
}

/// What a token allows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    pub role: TokenRole,
    /// The only namespace that it reaches.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: Option<Name>,
    /// A deploy token whose tasks run with their agent's rights.
    #[serde(default, skip_serializing_if = "is_default")]
    pub privileged: bool,
    /// Globs of the only jobs that it reaches. Empty for all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub jobs: BTreeSet<String>,
    /// All that it may do. Empty for all that its role may.
    #[serde(default, skip_serializing_if = "is_default")]
    pub actions: BTreeSet<TokenAction>,
    /// It sees `env` values and template text, even if it may not submit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub show_env: bool,
    /// It may read secrets' values back, as an admin may.
    #[serde(default, skip_serializing_if = "is_default")]
    pub show_secrets: bool,
    /// It has an account in the NATS that orch runs, and this is the bcrypt hash of its password.
    #[serde(default, skip_serializing_if = "is_default")]
    pub nats_password_hash: Option<String>,
}

impl Grant {
    /// All of a role, in every namespace.
    pub const fn of(role: TokenRole) -> Self {
        let (namespace, privileged, show_env) = (None, false, false);
        Grant {
            role,
            namespace,
            privileged,
            jobs: BTreeSet::new(),
            actions: BTreeSet::new(),
            show_env,
            show_secrets: false,
            nats_password_hash: None,
        }
    }

    pub fn is_narrowed(&self) -> bool {
        !self.jobs.is_empty() || !self.actions.is_empty()
    }

    /// Whether its narrowing leaves it this action. Its role has the last word.
    pub fn allows(&self, action: TokenAction) -> bool {
        self.actions.is_empty() || self.actions.contains(&action)
    }

    /// Whoever acts on jobs has to see how they are doing.
    pub fn sees_jobs(&self) -> bool {
        use TokenAction::*;
        [Submit, Order, Logs, Exec].into_iter().any(|action| self.allows(action))
    }

    pub fn sees_env(&self) -> bool {
        let submits = matches!(self.role, TokenRole::Admin | TokenRole::Deploy);
        self.show_env || (submits && self.allows(TokenAction::Submit))
    }

    /// The test of a job's name. A template's runs go with their template.
    pub fn job_filter(&self) -> impl Fn(&str) -> bool + use<> {
        let patterns: Vec<_> = self.jobs.iter().map(|it| (it.clone(), glob(it).ok())).collect();
        move |name| {
            let template = name.rsplit_once('/').filter(|_| is_run_name(name)).map(|it| it.0);
            let is_named = |name: &str| {
                let matches = |glob: &glob::Pattern| glob.matches(name);
                patterns.iter().any(|(text, glob)| text == name || glob.iter().any(matches))
            };
            patterns.is_empty() || is_named(name) || template.is_some_and(is_named)
        }
    }
}
