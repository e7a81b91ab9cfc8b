//! The state as snapshots store it, apart from its form in memory.
//!
//! A change to a type in memory does not compile until it is answered here. Where the two forms are
//! to differ, give the stored field a `getter` and the stored type a `From`, and old snapshots need
//! no migration.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{access::secrets::Secrets, *};
use crate::{metrics::Counters, spec::JobSpec, *};

/// Names the serialized form of [`State`]. Once retention has removed a log's beginning, a snapshot
/// is the only way to its state, so a new field needs a default, and a new layout a migration.
pub const LAYOUT: u32 = 1;

macro_rules! stored_as {
    ($($in_memory:ident => $stored:ident,)+) => {$(
        impl Serialize for $in_memory {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                $stored::serialize(self, serializer)
            }
        }

        impl<'de> Deserialize<'de> for $in_memory {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $stored::deserialize(deserializer)
            }
        }
    )+};
}

stored_as! {
    Job => StoredJob,
    JobVersion => StoredJobVersion,
    Attempt => StoredAttempt,
    Host => StoredHost,
    Offer => StoredOffer,
}

/// A state, and the counters up to it. An unknown field is passed over: until the format rises,
/// it can only be an index.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    next_seq: Seq,
    time: Timestamp,
    #[serde(default, skip_serializing_if = "SetBacks::is_empty")]
    set_backs: SetBacks,
    generation: Generation,
    epoch: u64,
    leader: Option<Name>,
    format: FormatVersion,
    servers: OrdMap<Name, FormatVersion>,
    #[serde(default, skip_serializing_if = "OrdMap::is_empty")]
    members: OrdMap<Name, crate::ClusterMember>,
    jobs: OrdMap<JobKey, Arc<Job>>,
    #[serde(default)]
    retired: Retired,
    #[serde(default, skip_serializing_if = "OrdMap::is_empty")]
    item_lists: job::items::ItemLists,
    hosts: OrdMap<Name, Arc<Host>>,
    offers: OrdMap<Seq, Arc<Offer>>,
    attempts: OrdMap<Seq, Arc<Attempt>>,
    queues: OrdMap<Name, Arc<QueueSpec>>,
    #[serde(default, skip_serializing_if = "OrdMap::is_empty")]
    past_use: OrdMap<Name, PastUse>,
    #[serde(default)]
    namespaces: OrdMap<Name, Arc<NamespaceGrants>>,
    requests: OrdMap<Hash, RememberedRequest>,
    access: Access,
    runs: Runs,
    watches: Watches,
    secrets: Secrets,
    claims: OrdMap<JobKey, VolumeClaim>,
    #[serde(default)]
    volumes: Volumes,
    #[serde(default)]
    inventory: Inventory,
    rewind: Option<Arc<Rewind>>,
    #[serde(default)]
    counters: Arc<Counters>,
    adopted: OrdMap<AttemptId, Seq>,
    providers: OrdSet<Provider>,
    slots: OrdSet<Slot>,
    census: OrdMap<Presence, u32>,
    #[serde(default, skip_serializing_if = "overlay::Overlays::is_empty")]
    overlays: overlay::Overlays,
}

macro_rules! copied {
    ($($field:ident)+) => {
        impl Snapshot {
            pub fn of(state: &State, counters: &Arc<Counters>) -> Self {
                let State { $($field),+ } = state.clone();
                Snapshot { $($field),+, counters: counters.clone() }
            }

            pub fn open(self) -> (State, Arc<Counters>) {
                let Snapshot { $($field),+, counters } = self;
                (State { $($field),+ }, counters)
            }
        }
    };
}

copied! {
    next_seq time set_backs generation epoch leader format servers members
    jobs retired item_lists hosts offers attempts queues
    past_use namespaces requests access runs watches secrets claims volumes inventory rewind adopted providers slots census overlays
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Job")]
struct StoredJob {
    key: JobKey,
    id: Seq,
    versions: Vec<JobVersion>,
    phase: JobPhase,
    phase_seq: Seq,
    phase_time: Timestamp,
    message: Option<String>,
    purge: bool,
    blocked: BTreeMap<Name, String>,
    offers: Vec<Seq>,
    load: Load,
    tally: Tally,
    group_tallies: Vec<(Name, GroupTally)>,
    life: Life,
    changed_seq: Seq,
    trouble: Option<Arc<Trouble>>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "JobVersion")]
struct StoredJobVersion {
    number: u32,
    spec_hash: Hash,
    spec: Arc<JobSpec>,
    seq: Seq,
    time: Timestamp,
    rollout: Option<Arc<Rollout>>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Attempt")]
struct StoredAttempt {
    id: AttemptId,
    seq: Seq,
    job: JobKey,
    version: u32,
    group: Name,
    index: u32,
    host: Name,
    resources: Resources,
    ports: Ports,
    devices: Vec<DeviceGrant>,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    address: Option<std::net::Ipv4Addr>,
    failures: u32,
    eviction: Option<EvictionReason>,
    superseded: bool,
    discarded: bool,
    moving: Option<MoveStage>,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    preflight: Option<u32>,
    placed_time: Timestamp,
    health_time: Timestamp,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    renewal_seq: Option<Seq>,
    revision: u32,
    status: AttemptStatus,
    updated_seq: Seq,
    updated_time: Timestamp,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    bookmarks: Bookmarks,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Host")]
struct StoredHost {
    name: Name,
    ordinal: u32,
    info: Arc<HostInfo>,
    marks: Arc<HostMarks>,
    state: HostState,
    state_seq: Seq,
    state_time: Timestamp,
    cordoned: bool,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    removed: bool,
    drain: Option<Drain>,
    obstacles: BTreeSet<Obstacle>,
    used: Resources,
    held: Resources,
    promised: Load,
    lasting: Load,
    ports: OrdSet<u16>,
    devices: OrdSet<(Name, Name)>,
    #[serde(default, skip_serializing_if = "OrdMap::is_empty")]
    gpu_shares: OrdMap<Name, u32>,
    attempts: OrdSet<Seq>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Offer")]
struct StoredOffer {
    id: Seq,
    job: JobKey,
    version: u32,
    #[serde(default)]
    opened: Timestamp,
    deadline: Timestamp,
    invitations: Vec<Invitation>,
    answers: Vec<Option<Answer>>,
}
