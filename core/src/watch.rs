//! Watches as users ask for them, and their facts.

use std::{collections::BTreeSet, fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    Blob, Fact, InstanceState, JobKey, JobPhase, Millis, Name, Seq, Timestamp, is_default,
    spec::RunInput,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

/// The `seq` of this event is the watch's `id`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WatchAdded {
    pub watch: WatchKey,
    pub spec: Arc<WatchSpec>,
    /// How many matches may wait for its action.
    pub backlog: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub deadline: Option<Timestamp>,
    /// What it waits for is so already, since this earlier event.
    #[serde(default, skip_serializing_if = "is_default")]
    pub already: Option<Match>,
}

/// The watch has had its one match. It leaves the state once that is handled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WatchDone {
    pub watch: WatchKey,
    pub id: Seq,
}

/// Nothing matched in time. This is the event that `on_expiry` acts on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WatchExpired {
    pub watch: WatchKey,
    pub id: Seq,
}

/// A user has removed the watch, with what it had yet to act on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WatchRemoved {
    pub watch: WatchKey,
    pub id: Seq,
}

/// The action for the oldest entry of the watch's outbox has succeeded, or is given up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WatchHandled {
    pub watch: WatchKey,
    pub id: Seq,
    pub event: Seq,
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure: Option<String>,
    /// Matches that found the outbox full, since the last of these events.
    #[serde(default, skip_serializing_if = "is_default")]
    pub missed: u64,
}

impl Fact {
    /// Watches do not see these, so none can feed on itself.
    pub fn is_kind_of_watch(kind: &str) -> bool {
        kind.starts_with("watch_")
    }

    fn phase_entered(&self) -> Option<JobPhase> {
        match self {
            Fact::JobPhaseChanged(changed) => Some(changed.phase),
            Fact::JobStopRequested(_) => Some(JobPhase::Stopping),
            Fact::JobStopped(_) => Some(JobPhase::Stopped),
            _ => None,
        }
    }
}

impl EventFilter {
    /// `template` is that of the fact's job. The fold calls this, so its meaning never changes.
    pub(crate) fn matches(&self, fact: &Fact, template: Option<&Name>) -> bool {
        let job = fact.job();
        let is_job =
            |name: &Name| job.is_some_and(|job| job.name == *name) || template == Some(name);
        let reports = |state| matches!(fact, Fact::JobStateUpdated(it) if it.status.state == state);
        (self.kinds.is_empty() || self.kinds.contains(fact.kind()))
            && self
                .namespace
                .as_ref()
                .is_none_or(|own| job.is_some_and(|job| job.namespace == *own))
            && self.job.as_ref().is_none_or(is_job)
            && self.host.as_ref().is_none_or(|own| fact.host() == Some(own))
            && self.state.is_none_or(reports)
            && self.phase.is_none_or(|own| fact.phase_entered() == Some(own))
    }
}
