//! Commands: requests to the leader, each of which yields events or a refusal.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    Actor, AttemptId, AttemptStatus, FormatVersion, Hash, HostInfo, HostMarks, JobKey,
    MachinesChanged, MemberProvisioned, Millis, Name, Obstacle, QueueSpec, RequestStamp, Seq,
    model::{grant::Grant, inventory::InventoryConfig, string_enum::worded_enum},
    spec::JobSpec,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub actor: Actor,
    /// The client's idempotency key. An agent needs none: its reports can be repeated.
    pub key: Option<String>,
    pub command: Command,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub premise: Premise,
}

/// What a client acts on. It needs format 2.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Premise {
    /// The event that made it give the command.
    pub cause: Option<Seq>,
    /// Refuse unless this is the version of the command's job; 0 stands for no job.
    pub if_version: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    SubmitJob {
        spec: Arc<JobSpec>,
        /// Run it again even if this very spec has completed.
        again: bool,
        /// Refuse unless this is the job's version; 0 stands for no job.
        if_version: Option<u32>,
        /// Refuse if a job of this name has yet to finish.
        #[serde(default, skip_serializing_if = "crate::is_default")]
        if_finished: bool,
        /// Of the jobs that it depends on, those that were submitted with it, just before.
        #[serde(default, skip_serializing_if = "crate::is_default")]
        after: Vec<Name>,
        /// The groups to which its file gives no count. One that has been scaled keeps its own.
        #[serde(default, skip_serializing_if = "crate::is_default")]
        uncounted: Vec<Name>,
        /// A server has validated the spec and extracted its credentials. It stores those once the
        /// leader says that they are lacking, so that nothing is stored for a job that is refused.
        #[serde(default, skip_serializing_if = "crate::is_default")]
        screened: bool,
    },
    StopJob {
        job: JobKey,
        purge: bool,
    },
    /// Ahead of the submission that names the list. A page that is there changes nothing.
    StoreItems {
        job: JobKey,
        page: crate::spec::ItemPage,
    },
    /// Runs what had not succeeded of a job that has retired. A server finds the spec in history.
    RetryRetiredJob {
        spec: Arc<JobSpec>,
    },
    /// Purges a job that history still finds but the live state no longer holds.
    PurgeRetiredJob {
        job: JobKey,
    },
    /// Given by a server, for retired jobs that its history has and the state lacks.
    RememberJobs {
        jobs: Vec<crate::JobRemembered>,
        /// The server had seen all events before this.
        as_of: Seq,
    },
    /// Asks for one run of a template.
    DispatchJob {
        job: JobKey,
        input: crate::spec::RunInput,
    },
    AddWatch {
        watch: crate::WatchKey,
        spec: Arc<crate::WatchSpec>,
    },
    RemoveWatch {
        watch: crate::WatchKey,
        /// False unless an admin asks.
        even_a_webhook: bool,
    },
    /// The leader's server has called a watch's webhook for an event, or has given up.
    ReportDelivery {
        watch: Seq,
        event: Seq,
        failure: Option<String>,
    },
    /// From the leader's server, for the autoscaler. It yields no event by itself.
    ReportLoad(Box<crate::LoadReport>),
    /// Each server of a cluster sends this when it starts, and every minute after.
    JoinServer {
        server: Name,
        understands: FormatVersion,
        #[serde(default, skip_serializing_if = "crate::is_default")]
        exchange_key: Option<Hash>,
    },
    /// Given by a server. `after` is the fingerprint of the last rotation that it knows of.
    RotateKey {
        rotated: crate::KeyRotated,
        after: Option<Hash>,
    },
    /// Makes a server a member, or changes its address. It replaces a namesake at the same address.
    AdmitServer {
        member: Box<crate::ClusterMember>,
        /// From a server that has had no others: it takes the place of any that its log names.
        founder: Option<Box<crate::ClusterMember>>,
    },
    RemoveServer {
        server: Name,
        /// Those that are in touch. They must be most of the members that remain.
        live: Vec<Name>,
    },
    Inventory(InventoryCommand),
    CreateToken(Box<NewToken>),
    RevokeToken {
        token: Name,
    },
    /// Registers a host's own credential. Repeating it changes nothing.
    AdmitHost {
        host: Name,
        secret_hash: Hash,
    },
    RevokeHost {
        host: Name,
    },
    /// Takes a lost host off the lists.
    RemoveHost {
        host: Name,
    },
    /// Given by a server, once it has stored the ciphertext.
    SetSecret(crate::SecretSet),
    DeleteSecret {
        namespace: Name,
        secret: Name,
        /// Refuse unless this is its version.
        #[serde(default, skip_serializing_if = "crate::is_default")]
        if_version: Option<u32>,
    },
    OrderVolume {
        namespace: Name,
        order: crate::model::volume::VolumeOrder,
    },
    OrderJob {
        job: JobKey,
        order: JobOrder,
        /// The caller may not start privileged tasks.
        unprivileged: bool,
    },
    DrainHost {
        host: Name,
        within: Millis,
    },
    /// Moves these instances of services to wherever the scheduler would now put them.
    MoveAttempts {
        attempts: Vec<AttemptId>,
    },
    SetQueue {
        queue: Name,
        spec: Arc<QueueSpec>,
    },
    DeleteQueue {
        queue: Name,
    },
    GrantNamespace {
        namespace: Name,
        change: Arc<crate::GrantChange>,
    },
    CordonHost {
        host: Name,
        cordoned: bool,
    },
    /// Changes a host's [`HostMarks`]. A new taint takes the place of one with its key and effect.
    MarkHost {
        host: Name,
        add: HostMarks,
        remove_labels: Vec<String>,
        /// By key.
        remove_taints: Vec<Name>,
    },
    JoinHost {
        host: Name,
        info: Arc<HostInfo>,
        /// What the agent runs, or ran without the end being acknowledged.
        attempts: Vec<(AttemptId, AttemptStatus)>,
    },
    /// A page of what a host did in the part of history that a restore has lost.
    Recall {
        host: Name,
        page: Vec<crate::protocol::restore_sync::Recollection>,
        /// Where the history that the host has seen parts from the log, if its server could tell.
        #[serde(default)]
        lost_from: Option<Seq>,
    },
    /// The log has lost events of the generation `after`. Repeating it changes nothing.
    BeginGeneration {
        after: crate::Generation,
        generation: crate::Generation,
    },
    Report {
        host: Name,
        report: Report,
    },
}

impl Command {
    /// A submission without conditions.
    pub fn submit(spec: Arc<JobSpec>, again: bool) -> Self {
        Command::SubmitJob {
            spec,
            again,
            if_version: None,
            if_finished: false,
            after: Vec::new(),
            uncounted: Vec::new(),
            screened: false,
        }
    }

    /// Whose turn at the leader it takes, if it is of one namespace.
    pub fn namespace(&self) -> Option<&Name> {
        use Command::*;
        match self {
            SubmitJob { spec, .. } | RetryRetiredJob { spec } => Some(&spec.namespace),
            StopJob { job, .. }
            | StoreItems { job, .. }
            | PurgeRetiredJob { job }
            | DispatchJob { job, .. }
            | OrderJob { job, .. } => Some(&job.namespace),
            ReportLoad(load) => Some(&load.job.namespace),
            AddWatch { watch, .. } | RemoveWatch { watch, .. } => Some(&watch.namespace),
            SetSecret(crate::SecretSet { namespace, .. })
            | DeleteSecret { namespace, .. }
            | OrderVolume { namespace, .. } => Some(namespace),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InventoryCommand {
    Configure(Arc<InventoryConfig>),
    Enable(bool),
    /// Ends the wait of a reading, and of its removals. It is refused if another number of machines
    /// than `missing` waits.
    Accept {
        missing: Option<u32>,
    },
    /// From the server that read the source, as are the rest.
    Observe(MachinesChanged),
    /// The last part of a file that may have been cut off in its last row.
    ObserveOpenEnded(MachinesChanged, crate::OpenRow),
    /// The source still says what the held reading with this `seq` does.
    Confirm(Seq),
    /// The source could not be read for the configuration that has this `seq`.
    ReportFailure {
        configured: Seq,
        problem: String,
    },
    ReportHook(MemberProvisioned),
}

/// A token whose secret its holder has made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    pub name: Option<Name>,
    pub secret_hash: Hash,
    pub grant: Grant,
    pub ttl_ms: Option<Millis>,
}

impl NewToken {
    /// The one given, or one such as `deploy-3fa1c2d0`.
    pub fn name(&self) -> Name {
        self.name.clone().unwrap_or_else(|| {
            Name::new(&format!("{}-{:.8}", self.grant.role, self.secret_hash))
                .expect("it is short and plain")
        })
    }
}

/// What `orch job` asks of a job. A job of one group needs none named.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum JobOrder {
    Act {
        action: crate::spec::Action,
        group: Option<Name>,
        index: Option<u32>,
    },
    Scale {
        group: Option<Name>,
        count: u32,
    },
    /// A service's instances are replaced in turns, and batch work at once.
    Restart {
        group: Option<Name>,
        index: Option<u32>,
    },
    /// Runs a job again that has finished.
    Start,
    /// Runs the instances of a batch job again that have not succeeded.
    Retry(crate::spec::Retry),
    Promote,
    Revert {
        version: Option<u32>,
    },
}

/// What an agent tells the leader. One that is late or repeated changes nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    Bid {
        offer: Seq,
        group: Name,
        count: u32,
        ports: Vec<u16>,
        penalty: u16,
    },
    Decline {
        offer: Seq,
        group: Name,
        obstacle: Obstacle,
    },
    ObstacleCleared {
        obstacle: Obstacle,
    },
    Volume(crate::model::volume::VolumeReport),
    /// Taken only if `revision` is above the attempt's, and the attempt has not ended.
    Status {
        attempt: AttemptId,
        revision: u32,
        status: AttemptStatus,
    },
}

/// An accepted command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    /// Its first event; none if there was nothing to change. A retry gets the original's.
    pub seq: Option<Seq>,
}

#[derive(
    Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error, schemars::JsonSchema,
)]
#[error("{message}")]
pub struct Refusal {
    pub kind: RefusalKind,
    pub message: String,
}

worded_enum! {
    pub enum RefusalKind {
        /// The request is wrong in itself.
        Invalid = "invalid",
        NotFound = "not_found",
        /// The request makes no sense in the present state.
        Conflict = "conflict",
        Unauthenticated = "unauthenticated",
        Forbidden = "forbidden",
        /// The request may succeed later or elsewhere; a retry with the same key is safe.
        Unavailable = "unavailable",
        /// The log or a task's output cannot be written or read, as on a full disk.
        Storage = "storage",
    }
}

impl Refusal {
    pub fn new(kind: RefusalKind, message: impl Into<String>) -> Self {
        Refusal { kind, message: message.into() }
    }

    pub fn host_name_taken(host: &Name, owner: &str) -> Self {
        let fix = "choose another with --name, or free this one with `orch token revoke --host`";
        let message = format!("the host name {host} belongs to {owner}; {fix}");
        Refusal::new(RefusalKind::Conflict, message)
    }

    pub fn lacks_credentials() -> Self {
        let message = "the job names a secret that orch made of a credential and no longer has; \
                       submit the file that has the credential itself";
        Refusal::new(RefusalKind::Conflict, message)
    }

    pub fn no_such_host(host: &Name) -> Self {
        Refusal::new(RefusalKind::NotFound, format!("there is no host named {host}"))
    }

    pub fn no_such_job(job: &JobKey) -> Self {
        Refusal::new(RefusalKind::NotFound, format!("there is no job named {job}"))
    }
}

impl Request {
    /// Without a key or a premise.
    pub fn new(actor: Actor, command: Command) -> Self {
        Request { actor, key: None, command, premise: Premise::default() }
    }

    pub fn stamp(&self) -> Option<RequestStamp> {
        let key = self.key.as_ref()?;
        let mut command = rmp_serde::to_vec_named(&self.command).expect("a command always encodes");
        if self.premise != Premise::default() {
            command.extend(rmp_serde::to_vec_named(&self.premise).expect("numbers always encode"));
        }
        let [a, b, c, d, ..] = Hash::of(&command).0;
        Some(RequestStamp {
            key: Hash::of(format!("{}\n{key}", self.actor.as_str()).as_bytes()),
            fingerprint: u32::from_le_bytes([a, b, c, d]),
        })
    }
}
