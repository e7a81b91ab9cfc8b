//! The facts of policies, rollouts and drains.

use std::collections::BTreeMap;

use crate::{
    AttemptId, EvictionReason, FormatVersion, JobKey, Name, Seq, Timestamp, is_default,
    model::{stored::stored, string_enum::worded_enum},
    spec::Action,
};

stored! {
    /// The jobs that it depends on are ready, so it may start.
    pub struct JobReleased {
        pub job: JobKey,
    }

    /// A job that had been released waits again for the jobs that it depends on.
    pub struct JobHeld {
        pub job: JobKey,
    }

    /// The attempts of a group, or of one instance, no longer count and are replaced.
    pub struct JobPartRestarted {
        pub job: JobKey,
        pub group: Name,
        #[serde(default, skip_serializing_if = "is_default")]
        pub index: Option<u32>,
        /// Each live attempt runs on until its turn comes.
        #[serde(default, skip_serializing_if = "is_default")]
        pub in_turns: bool,
        /// The job's restarts by policy so far.
        pub retries: u32,
        #[serde(default, skip_serializing_if = "is_default")]
        pub message: Option<String>,
    }

    /// A policy with a timeout has matched a group or an instance, or that has been called off.
    pub struct JobActionDelayed {
        pub job: JobKey,
        pub group: Name,
        #[serde(default, skip_serializing_if = "is_default")]
        pub index: Option<u32>,
        /// None when it is called off.
        pub delayed: Option<DelayedAction>,
    }

    pub struct DelayedAction {
        pub action: Action,
        pub due: Timestamp,
        /// The event that matched.
        pub trigger: Seq,
        /// A restart would count against `max_retry`.
        pub spends_retry: bool,
        pub message: String,
    }

    /// A version's rollout enters a state.
    pub struct JobRolloutChanged {
        pub job: JobKey,
        pub rollout: Rollout,
    }

    /// The replacing of a service's instances with those of a new version.
    pub struct Rollout {
        pub version: u32,
        pub state: RolloutState,
        /// By group. They are numbered on from its count.
        #[serde(default, skip_serializing_if = "is_default")]
        pub canaries: BTreeMap<Name, u32>,
        /// A system job's canaries are no extra instances, but those with these indexes.
        #[serde(default, skip_serializing_if = "is_default")]
        pub canary_indexes: BTreeMap<Name, Vec<u32>>,
        /// It begins once these jobs, which were submitted with it, are ready.
        #[serde(default, skip_serializing_if = "is_default")]
        pub awaits: Vec<Name>,
        /// The last version that was healthy.
        #[serde(default, skip_serializing_if = "is_default")]
        pub fallback: Option<u32>,
        /// The version whose failure this one undoes.
        #[serde(default, skip_serializing_if = "is_default")]
        pub reverts: Option<u32>,
        /// Why it failed, or why the version that it reverts did.
        #[serde(default, skip_serializing_if = "is_default")]
        pub message: Option<String>,
    }

    /// An attempt is to be replaced, and runs on until its replacement is ready.
    pub struct JobMoveChanged {
        pub job: JobKey,
        pub group: Name,
        pub index: u32,
        pub host: Name,
        pub attempt: AttemptId,
        /// None when the move is called off.
        pub stage: Option<MoveStage>,
        /// The version whose images and files its host is to try, before the attempt is stopped.
        #[serde(default, skip_serializing_if = "is_default")]
        pub preflight: Option<u32>,
    }

    /// The host is cordoned, and its work leaves. At the deadline, what is left is evicted.
    pub struct HostDrainStarted {
        pub host: Name,
        pub deadline: Timestamp,
    }

    /// Every process on the host has ended. It stays cordoned.
    pub struct HostDrained {
        pub host: Name,
    }
}

worded_enum! {
    pub enum RolloutState {
        /// Only canaries run the new version, until it is promoted.
        Canary = "canary",
        /// Its canaries are healthy, and wait for a user to promote them.
        Promotable = "promotable",
        Rolling = "rolling",
        Succeeded = "succeeded",
        /// The instances that it has not reached keep their version.
        Failed = "failed",
        Cancelled = "cancelled",
    }
}

impl RolloutState {
    pub fn is_under_way(self) -> bool {
        self == Self::Rolling || self.is_unpromoted()
    }

    pub fn is_unpromoted(self) -> bool {
        matches!(self, Self::Canary | Self::Promotable)
    }
}

worded_enum! {
    pub enum MoveStage {
        /// A rebalance has chosen it, and it waits its turn.
        Requested = "requested",
        Rebalancing = "rebalancing",
        Draining = "draining",
        /// Its rules, its host or its neighbours no longer let it stay.
        Relocating = "relocating",
        Updating = "updating",
        /// `orch job restart` has chosen it, and it waits its turn.
        RestartRequested = "restart_requested",
        Restarting = "restarting",
    }
}

impl MoveStage {
    /// What its attempt is evicted for in the end.
    pub fn reason(self) -> EvictionReason {
        match self {
            Self::Requested | Self::Rebalancing => EvictionReason::Rebalanced,
            Self::Draining => EvictionReason::Drained,
            Self::Relocating => EvictionReason::Disqualified,
            Self::Updating => EvictionReason::Updated,
            Self::RestartRequested | Self::Restarting => EvictionReason::Restarted,
        }
    }

    pub fn since(self) -> FormatVersion {
        match self {
            Self::Requested | Self::Rebalancing | Self::Draining => FormatVersion::FIRST,
            _ => FormatVersion::SECOND,
        }
    }
}
