//! The fields of each kind of event.

use std::sync::Arc;

use crate::{
    AttemptId, AttemptStatus, DeviceGrant, EvictionReason, FormatVersion, Generation, Hash,
    HostInfo, HostMarks, JobKey, JobPhase, Name, Obstacle, Ports, QueueSpec, Seq, Timestamp,
    is_default,
    model::{grant::Grant, stored::stored},
    spec::JobSpec,
};

stored! {
    /// Opens every log, and every leader's term.
    pub struct LeaderElected {
        pub server: Name,
        /// Rises with each term.
        pub epoch: u64,
        pub generation: Generation,
    }

    /// A server of a cluster is new, or runs a binary that understands another format.
    pub struct ServerJoined {
        pub server: Name,
        pub understands: FormatVersion,
        /// The X25519 public key to which a new cluster key is encrypted for it.
        #[serde(default, skip_serializing_if = "crate::is_default")]
        pub exchange_key: Option<Hash>,
    }

    /// A server that has long been silent no longer holds the format back.
    pub struct ServerRetired {
        pub server: Name,
    }

    /// A server is a member of the cluster whose NATS orch runs, or has a new address.
    pub struct ServerAdmitted {
        pub member: crate::ClusterMember,
    }

    /// A server has been taken out of the cluster.
    pub struct ServerRemoved {
        pub server: Name,
    }

    /// Events of this version may follow.
    pub struct FormatRaised {
        pub version: FormatVersion,
    }

    /// Idempotency keys of commands before this `seq` are no longer remembered.
    pub struct RequestsForgotten {
        pub before: Seq,
    }

    /// A token is made. Only the hash of its secret is kept.
    pub struct TokenCreated {
        pub token: Name,
        pub secret_hash: Hash,
        pub grant: Grant,
        #[serde(default, skip_serializing_if = "is_default")]
        pub expires: Option<Timestamp>,
    }

    /// A token no longer holds.
    pub struct TokenRevoked {
        pub token: Name,
    }

    /// An agent token was exchanged for a host's own credential.
    pub struct HostAdmitted {
        pub host: Name,
        pub secret_hash: Hash,
    }

    /// The host's credential, if it had one, no longer holds, and its name is free.
    pub struct HostRevoked {
        pub host: Name,
    }

    /// A host is new, is back, or has changed.
    pub struct HostJoined {
        pub host: Name,
        /// The host's own number for life: the index of its instance of each system job.
        pub ordinal: u32,
        pub info: Arc<HostInfo>,
    }

    /// After a restore, the host has told all that it runs and has run since the backup.
    pub struct HostRecalled {
        pub host: Name,
    }

    /// The host has been silent for too long. Each of its attempts is then reported lost.
    pub struct HostLost {
        pub host: Name,
        /// None if this leader never heard it.
        #[serde(default, skip_serializing_if = "is_default")]
        pub last_heard: Option<Timestamp>,
    }

    /// A lost host is no longer listed, until it joins again.
    pub struct HostRemoved {
        pub host: Name,
    }

    /// The host takes no new work, or takes it again.
    pub struct HostCordoned {
        pub host: Name,
        /// False when it is uncordoned.
        pub cordoned: bool,
    }

    /// The labels and taints that the API has given a host, in place of the earlier ones.
    pub struct HostMarked {
        pub host: Name,
        pub marks: Arc<HostMarks>,
    }

    /// A queue is made or changed.
    pub struct QueueSet {
        pub queue: Name,
        pub spec: Arc<QueueSpec>,
    }

    /// A namespace's grants, in place of the earlier ones.
    pub struct NamespaceSet {
        pub namespace: Name,
        pub grants: Arc<crate::NamespaceGrants>,
    }

    /// A queue is deleted.
    pub struct QueueDeleted {
        pub queue: Name,
    }

    /// What made the host decline work is gone.
    pub struct HostObstacleCleared {
        pub host: Name,
        pub obstacle: Obstacle,
    }

    /// A new job, or a new version of one.
    pub struct JobSubmitted {
        pub job: JobKey,
        pub version: u32,
        pub spec_hash: Hash,
        /// Left out if one of the job's remembered versions has this hash.
        #[serde(default, skip_serializing_if = "is_default")]
        pub spec: Option<Arc<JobSpec>>,
        /// Earlier versions that leave the state.
        #[serde(default, skip_serializing_if = "is_default")]
        pub forget_versions: Vec<u32>,
        /// The job's run goes on, since the version alters no result and asks for no less.
        #[serde(default, skip_serializing_if = "is_default")]
        pub keeps_results: bool,
        /// It is a retry: the failures so far no longer count.
        #[serde(default, skip_serializing_if = "is_default")]
        pub forgives_failures: bool,
        /// The jobs that it depends on and was submitted with.
        #[serde(default, skip_serializing_if = "is_default")]
        pub after: Vec<Name>,
        /// The groups whose count comes from `orch job scale`.
        #[serde(default, skip_serializing_if = "is_default")]
        pub scaled: Vec<Name>,
        /// What a job that had retired need not run again.
        #[serde(default, skip_serializing_if = "is_default")]
        pub retired_results: Option<Arc<super::RetiredResults>>,
    }

    /// A job enters a phase. A stop has events of its own, which have a `phase` too.
    pub struct JobPhaseChanged {
        pub job: JobKey,
        pub phase: JobPhase,
        #[serde(default, skip_serializing_if = "is_default")]
        pub message: Option<String>,
        /// The job starts afresh: its attempts, which have all ended, leave the state.
        #[serde(default, skip_serializing_if = "is_default")]
        pub afresh: bool,
        /// Its restarts by policy so far, if that changes.
        #[serde(default, skip_serializing_if = "is_default")]
        pub retries: Option<u32>,
        /// It is stopping in order to fail.
        #[serde(default, skip_serializing_if = "is_default")]
        pub failing: bool,
    }

    /// The job is now `stopping`.
    pub struct JobStopRequested {
        pub job: JobKey,
        #[serde(default, skip_serializing_if = "is_default")]
        pub purge: bool,
        /// Why a policy asks for it.
        #[serde(default, skip_serializing_if = "is_default")]
        pub message: Option<String>,
    }

    /// The job is now `stopped`: nothing of it runs.
    pub struct JobStopped {
        pub job: JobKey,
    }

    /// A finished job leaves the live state, and is still found by its name.
    pub struct JobRetired {
        pub job: JobKey,
        /// What stays of it. None for a template's run.
        #[serde(default, skip_serializing_if = "is_default")]
        pub record: Option<Arc<super::JobRecord>>,
    }

    /// A finished or retired job is no longer found by its name. Its events stay.
    pub struct JobPurged {
        pub job: JobKey,
    }

    /// Instances of a group cannot be placed. Logged once; they then wait in silence.
    pub struct JobBlocked {
        pub job: JobKey,
        pub group: Name,
        pub message: String,
    }

    /// No instance of the group waits any longer.
    pub struct JobUnblocked {
        pub job: JobKey,
        pub group: Name,
    }

    /// Hosts are invited to bid for instances. The offer is known by the `seq` of this event.
    pub struct JobOffered {
        pub job: JobKey,
        pub version: u32,
        pub deadline: Timestamp,
        /// Sorted by host, then group.
        pub invitations: Vec<Invitation>,
    }

    /// Asks one host to run instances of one group.
    pub struct Invitation {
        pub host: Name,
        pub group: Name,
        pub count: u32,
        /// A host to fall back on. Capacity is held on first choices only.
        #[serde(default, skip_serializing_if = "is_default")]
        pub spare: bool,
        pub score: Score,
        /// The GPUs that are held for a first choice, one instance after another.
        #[serde(default, skip_serializing_if = "is_default")]
        pub gpus: Vec<DeviceGrant>,
    }

    /// How well a host suits an instance, in thousandths. The total is the mean of the parts
    /// that apply.
    #[derive(Copy, Default)]
    #[serde(default)]
    pub struct Score {
        pub total: i16,
        /// How full the host would be.
        pub packing: i16,
        /// On a host with GPUs: how much less of them the usual work would be unable to use.
        #[serde(skip_serializing_if = "is_default")]
        pub fragmentation: i16,
        /// For the group's other instances there.
        #[serde(skip_serializing_if = "is_default")]
        pub crowding: i16,
        /// For an attempt that failed there, or a taint that asks to be avoided.
        #[serde(skip_serializing_if = "is_default")]
        pub aversion: i16,
        #[serde(skip_serializing_if = "is_default")]
        pub affinity: i16,
        #[serde(skip_serializing_if = "is_default")]
        pub spread: i16,
    }

    /// A host is willing to run instances that it was offered.
    pub struct JobBid {
        pub job: JobKey,
        pub offer: Seq,
        pub host: Name,
        pub group: Name,
        /// How many of the offered instances the host can take.
        pub count: u32,
        /// Free ports, for the instances' dynamic ones.
        #[serde(default, skip_serializing_if = "is_default")]
        pub ports: Vec<u16>,
        /// Thousandths that the host takes off its own score, because it would do the work badly.
        #[serde(default, skip_serializing_if = "is_default")]
        pub penalty: u16,
    }

    /// A host cannot run what it was offered.
    pub struct JobDeclined {
        pub job: JobKey,
        pub offer: Seq,
        pub host: Name,
        pub group: Name,
        pub obstacle: Obstacle,
    }

    /// The offer's held capacity is free again. Its awards follow in the same record.
    pub struct JobOfferClosed {
        pub job: JobKey,
        pub offer: Seq,
        /// Hosts that had not answered by the deadline.
        #[serde(default, skip_serializing_if = "is_default")]
        pub silent: Vec<Name>,
    }

    /// A new attempt. The instance's earlier attempts leave the state, each once it has ended.
    pub struct JobScheduled {
        pub job: JobKey,
        pub group: Name,
        pub index: u32,
        pub host: Name,
        pub attempt: AttemptId,
        pub version: u32,
        #[serde(default, skip_serializing_if = "is_default")]
        pub ports: Ports,
        #[serde(default, skip_serializing_if = "is_default")]
        pub devices: Vec<DeviceGrant>,
        /// On its group's overlay network.
        #[serde(default, skip_serializing_if = "is_default")]
        pub address: Option<std::net::Ipv4Addr>,
        /// The last event so far about the instance's attempt before this one.
        #[serde(default, skip_serializing_if = "is_default")]
        pub replaces: Option<Seq>,
        /// How many attempts of this instance failed in a row before this one.
        #[serde(default, skip_serializing_if = "is_default")]
        pub failures: u32,
    }

    /// An attempt's whole status, in place of the earlier one.
    pub struct JobStateUpdated {
        pub job: JobKey,
        pub group: Name,
        pub index: u32,
        pub host: Name,
        pub attempt: AttemptId,
        /// Rises with each update of the attempt, so that a late report is known to be late.
        pub revision: u32,
        pub status: AttemptStatus,
    }

    /// The host is to stop an attempt, which holds its capacity until it has ended.
    pub struct JobEvicted {
        pub job: JobKey,
        pub group: Name,
        pub index: u32,
        pub host: Name,
        pub attempt: AttemptId,
        pub reason: EvictionReason,
        /// Which rule it broke, or which job it makes room for.
        #[serde(default, skip_serializing_if = "is_default")]
        pub message: Option<String>,
    }
}

impl JobSubmitted {
    /// A version that brings its spec, with nothing else to say.
    pub fn of(spec: Arc<JobSpec>, spec_hash: Hash, version: u32) -> Self {
        JobSubmitted {
            job: spec.key(),
            version,
            spec_hash,
            spec: Some(spec),
            forget_versions: Vec::new(),
            keeps_results: false,
            forgives_failures: false,
            after: Vec::new(),
            scaled: Vec::new(),
            retired_results: None,
        }
    }
}
