//! Watches as users ask for them.

use std::{collections::BTreeSet, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Blob, InstanceState, JobKey, JobPhase, Millis, Name, Seq, is_default, spec::RunInput};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WatchKey {
    pub namespace: Name,
    pub name: Name,
}

impl fmt::Display for WatchKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        JobKey { namespace: self.namespace.clone(), name: self.name.clone() }.fmt(f)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WatchSpec {
    pub filter: EventFilter,
    /// It acts on every match, and is never done. Each match starts `within_ms` anew.
    #[serde(skip_serializing_if = "is_default")]
    pub every: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub on_match: Option<WatchAction>,
    /// It expires if nothing matches for this long.
    #[serde(skip_serializing_if = "is_default")]
    pub within_ms: Option<Millis>,
    #[serde(skip_serializing_if = "is_default")]
    pub on_expiry: Option<WatchAction>,
}

impl WatchSpec {
    pub fn has_webhook(&self) -> bool {
        let mut actions = self.on_match.iter().chain(&self.on_expiry);
        actions.any(|action| matches!(action, WatchAction::Webhook { .. }))
    }
}

/// An event must meet every part that is given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EventFilter {
    /// Any of these.
    #[serde(skip_serializing_if = "is_default")]
    pub kinds: BTreeSet<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: Option<Name>,
    /// A job of `namespace`. A template's name stands for its children too.
    #[serde(skip_serializing_if = "is_default")]
    pub job: Option<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub host: Option<Name>,
    /// That an attempt reports.
    #[serde(skip_serializing_if = "is_default")]
    pub state: Option<InstanceState>,
    /// That a job enters.
    #[serde(skip_serializing_if = "is_default")]
    pub phase: Option<JobPhase>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum WatchAction {
    Webhook {
        /// The URL's scheme, host and port. Any other part may be a secret.
        shown: String,
        /// The whole URL, encrypted with the cluster key.
        sealed: Blob,
    },
    Dispatch {
        /// In the watch's namespace.
        job: Name,
        #[serde(default, skip_serializing_if = "is_default")]
        input: RunInput,
    },
}

/// An event that a watch is to act on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Match {
    pub seq: Seq,
    #[serde(default, skip_serializing_if = "is_default")]
    pub job: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub host: Option<Name>,
    /// The watches whose dispatches led to the event.
    #[serde(default, skip_serializing_if = "is_default")]
    pub watches: Vec<Seq>,
}
