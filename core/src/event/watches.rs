//! The facts about watches, and which facts a watch sees.

use std::sync::Arc;

use crate::{
    EventFilter, Fact, JobPhase, Match, Name, Seq, Timestamp, WatchKey, WatchSpec, is_default,
    model::stored::stored,
};

stored! {
    /// The `seq` of this event is the watch's `id`.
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
    pub struct WatchDone {
        pub watch: WatchKey,
        pub id: Seq,
    }

    /// Nothing matched in time. This is the event that `on_expiry` acts on.
    pub struct WatchExpired {
        pub watch: WatchKey,
        pub id: Seq,
    }

    /// A user has removed the watch, with what it had yet to act on.
    pub struct WatchRemoved {
        pub watch: WatchKey,
        pub id: Seq,
    }

    /// The action for the oldest entry of the watch's outbox has succeeded, or is given up.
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
