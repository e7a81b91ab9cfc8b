//! Events: the facts that the log holds.
//!
//! They are stored with their field names, and decoding refuses a kind or field that it does not
//! know. To change one compatibly, add a field that is left out at its default.

mod clock;
mod facts;
mod inventory;
mod items;
mod json;
mod keys;
mod lifecycle;
mod retired;
mod runs;
mod scaling;
mod secrets;
mod volumes;
mod watches;

pub use clock::*;
pub use facts::*;
pub use inventory::*;
pub use items::*;
pub use keys::*;
pub use lifecycle::*;
pub use retired::*;
pub use runs::*;
pub use scaling::*;
pub use secrets::*;
use serde::{Deserialize, Serialize};
pub use volumes::*;
pub use watches::*;

use crate::{
    Actor, FormatVersion, Hash, HostState, InstanceState, JobKey, JobPhase, Name, Seq, is_default,
    model::stored::stored_bytes,
};

/// A fact and its origin. Its `seq` and time come from the record that holds it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Event {
    /// The event that led to this one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cause: Option<Seq>,
    pub actor: Actor,
    /// On the first event of a command that carried an idempotency key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub request: Option<RequestStamp>,
    pub fact: Fact,
    /// The cause is one that the command's sender has named. From format 2 on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prompted: bool,
    /// For subscribers, where the fact alone does not tell. The fold has no use for it. From
    /// format 2 on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub leaves: Option<Standing>,
}

/// How an event leaves the job, host or attempt that it is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Job(JobPhase),
    Host(HostState),
    Attempt(InstanceState),
}

/// Lets a retry be recognised.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RequestStamp {
    /// Of the actor and the key, so that one client cannot collide with another.
    pub key: Hash,
    /// Of the command, so that a key used again for something else is noticed.
    pub fingerprint: u32,
}

impl Event {
    /// One that nothing has caused.
    pub fn new(actor: Actor, fact: impl Into<Fact>) -> Self {
        Event {
            cause: None,
            actor,
            request: None,
            fact: fact.into(),
            prompted: false,
            leaves: None,
        }
    }

    /// The bytes that this event takes in a record.
    pub fn stored_bytes(&self) -> usize {
        stored_bytes(self)
    }
}

/// Declares [`Fact`] from one table: each kind's type and word, the fields that name its job and
/// host, and the format version that brought it, if not the first.
macro_rules! facts {
    ($($variant:ident = $kind:literal $(, job: $job:ident)? $(, host: $host:ident)?
        $(, since: $since:literal)?;)+) => {
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
        pub enum Fact {
            $(#[serde(rename = $kind)] $variant($variant),)+
        }

        $(impl From<$variant> for Fact {
            fn from(fact: $variant) -> Fact {
                Fact::$variant(fact)
            }
        })+

        impl Fact {
            pub const KINDS: &[&str] = &[$($kind),+];

            pub fn kind(&self) -> &'static str {
                match self {
                    $(Fact::$variant(_) => $kind,)+
                }
            }

            /// The format version that brought this kind.
            pub fn since(&self) -> FormatVersion {
                match self {
                    $(Fact::$variant(_) => FormatVersion::FIRST$(.max(FormatVersion($since)))?,)+
                }
            }

            pub fn job(&self) -> Option<&JobKey> {
                match self {
                    $(Fact::$variant(_fact) => None$(.or(Some(&_fact.$job)))?,)+
                }
            }

            pub fn host(&self) -> Option<&Name> {
                match self {
                    $(Fact::$variant(_fact) => None$(.or(Some(&_fact.$host)))?,)+
                }
            }
        }
    };
}

facts! {
    LeaderElected = "leader_elected";
    RequestsForgotten = "requests_forgotten";
    ServerJoined = "server_joined";
    ServerRetired = "server_retired";
    ServerAdmitted = "server_admitted", since: 2;
    ServerRemoved = "server_removed", since: 2;
    FormatRaised = "format_raised";
    ClockSetBack = "clock_set_back", since: 2;

    KeyRotated = "key_rotated", since: 2;
    TokenCreated = "token_created";
    TokenRevoked = "token_revoked";
    TokenExpired = "token_expired", since: 2;

    HostAdmitted = "host_admitted", host: host;
    HostRevoked = "host_revoked", host: host;
    HostJoined = "host_joined", host: host;
    HostRecalled = "host_recalled", host: host;
    HostLost = "host_lost", host: host;
    HostRemoved = "host_removed", host: host, since: 2;
    HostObstacleCleared = "host_obstacle_cleared", host: host;
    HostCordoned = "host_cordoned", host: host;
    HostMarked = "host_marked", host: host;
    HostDrainStarted = "host_drain_started", host: host;
    HostDrained = "host_drained", host: host;

    QueueSet = "queue_set";
    QueueDeleted = "queue_deleted";
    NamespaceSet = "namespace_set", since: 2;

    SecretSet = "secret_set";
    SecretDeleted = "secret_deleted";

    VolumeCreated = "volume_created", job: job, since: 2;
    VolumeWithdrawn = "volume_withdrawn", job: job, since: 2;
    VolumeFound = "volume_found", job: job, host: host, since: 2;
    VolumeRenamed = "volume_renamed", job: job, host: host, since: 2;
    VolumeMissed = "volume_missed", job: job, host: host, since: 2;
    VolumeDeleteRequested = "volume_delete_requested", job: job, host: host, since: 2;
    VolumeDeleted = "volume_deleted", job: job, host: host, since: 2;
    VolumeSet = "volume_set", since: 2;
    VolumeStatusChanged = "volume_status_changed", since: 2;
    VolumeUseChanged = "volume_use_changed", job: job, host: host, since: 2;
    VolumeRemoved = "volume_removed", since: 2;

    JobItemsStored = "job_items_stored", job: job, since: 2;
    JobSubmitted = "job_submitted", job: job;
    JobPhaseChanged = "job_phase_changed", job: job;
    JobReleased = "job_released", job: job;
    JobHeld = "job_held", job: job, since: 2;
    JobPartRestarted = "job_part_restarted", job: job;
    JobActionDelayed = "job_action_delayed", job: job;
    JobRolloutChanged = "job_rollout_changed", job: job;
    JobMoveChanged = "job_move_changed", job: job, host: host;
    JobScaled = "job_scaled", job: job, since: 2;
    JobScalingHeld = "job_scaling_held", job: job, since: 2;
    JobStopRequested = "job_stop_requested", job: job;
    JobStopped = "job_stopped", job: job;
    JobRetired = "job_retired", job: job;
    JobRemembered = "job_remembered", job: job, since: 2;
    JobsForgotten = "jobs_forgotten", since: 2;
    JobPurged = "job_purged", job: job;

    JobBlocked = "job_blocked", job: job;
    JobUnblocked = "job_unblocked", job: job;
    JobOffered = "job_offered", job: job;
    JobBid = "job_bid", job: job, host: host;
    JobDeclined = "job_declined", job: job, host: host;
    JobOfferClosed = "job_offer_closed", job: job;

    JobScheduled = "job_scheduled", job: job, host: host;
    JobStateUpdated = "job_state_updated", job: job, host: host;
    JobEvicted = "job_evicted", job: job, host: host;

    JobRunRequested = "job_run_requested", job: job;
    JobRunDropped = "job_run_dropped", job: job;
    JobTicksSkipped = "job_ticks_skipped", job: job;

    WatchAdded = "watch_added";
    WatchDone = "watch_done";
    WatchExpired = "watch_expired";
    WatchRemoved = "watch_removed";
    WatchHandled = "watch_handled";

    InventoryConfigured = "inventory_configured";
    InventoryEnabled = "inventory_enabled";
    InventoryUnread = "inventory_unread";
    InventoryHeld = "inventory_held", since: 2;
    InventoryAccepted = "inventory_accepted", since: 2;
    MachinesChanged = "machines_changed";
    MembershipChanged = "membership_changed";
    MembershipChecked = "membership_checked";
    MemberProvisioned = "member_provisioned";
    HostEnrolled = "host_enrolled", host: host;
}

impl Fact {
    /// Whether the fact is about `host`, or is an offer that invites it.
    pub fn involves(&self, host: &str) -> bool {
        match self {
            Fact::JobOffered(offer) => offer.invitations.iter().any(|to| *to.host == *host),
            Fact::JobOfferClosed(closed) => closed.silent.iter().any(|silent| **silent == *host),
            _ => self.host().is_some_and(|own| **own == *host),
        }
    }
}
