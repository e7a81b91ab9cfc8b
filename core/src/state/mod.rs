//! The state: what the events so far add up to.
//!
//! Its maps are persistent, so a clone costs nothing and shares all that has not changed since.
//! That is how readers hold the committed state while the leader works ahead of it. Only
//! [`State::apply`] changes one.

mod access;
pub(crate) mod apply;
mod attempt;
mod changes;
mod clock;
pub(crate) mod digest;
mod host;
pub(crate) mod index;
pub mod instance_addresses;
pub mod invariants;
mod inventory;
mod job;
pub mod job_devices;
mod offer;
pub mod overlay;
mod queue;
mod restore;
pub mod services;
mod snapshot;
mod volume;
mod watch;

use std::{ops::Range, sync::Arc};

pub use access::{Access, Holder, HostCredential, Token, secrets::Secret};
pub use attempt::Attempt;
pub use changes::Change;
pub use clock::SetBacks;
pub use host::{
    Host,
    eligibility::{Eligibility, RuleChange},
};
use imbl::{OrdMap, OrdSet};
pub use index::bookmarks::Bookmarks;
pub(crate) use index::providers::Provider;
pub use inventory::{Hold, Inventory, Member};
pub use job::{
    Job, JobVersion, Tally, Trouble,
    items::ItemList,
    lifecycle::{Drain, GroupTally, Life, RolloutRecord},
    ranks::Rank,
    retired::Retired,
    runs::{Runs, Template},
    scaling::{ScaledAt, ScalingRecord},
};
pub use offer::{Answer, Offer};
pub use queue::{PastUse, halved};
pub use restore::Rewind;
use serde::{Deserialize, Serialize};
pub use snapshot::{LAYOUT, Snapshot};
pub use volume::{
    Volumes,
    claims::{GroupHomes, VolumeClaim},
    named::NamedVolume,
};
pub(crate) use watch::{Listening, Subject};
pub use watch::{Watch, WatchStage, Watches};

pub use crate::model::grant::{Grant, TokenAction, TokenRole};
use crate::{
    AttemptId, FormatVersion, Generation, Hash, JobKey, Name, QueueSpec, Seq, Timestamp,
    state::access::secrets,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct State {
    pub(crate) next_seq: Seq,
    pub(crate) time: Timestamp,
    pub(crate) set_backs: SetBacks,
    pub(crate) generation: Generation,
    pub(crate) epoch: u64,
    pub(crate) leader: Option<Name>,
    pub(crate) format: FormatVersion,
    pub(crate) servers: OrdMap<Name, FormatVersion>,
    pub(crate) members: OrdMap<Name, crate::ClusterMember>,
    pub(crate) jobs: OrdMap<JobKey, Arc<Job>>,
    pub(crate) retired: Retired,
    pub(crate) item_lists: job::items::ItemLists,
    pub(crate) hosts: OrdMap<Name, Arc<Host>>,
    pub(crate) offers: OrdMap<Seq, Arc<Offer>>,
    /// Each instance's latest attempt, and earlier ones that have not ended.
    pub(crate) attempts: OrdMap<Seq, Arc<Attempt>>,
    pub(crate) queues: OrdMap<Name, Arc<QueueSpec>>,
    /// Of the queues that have a half-life.
    pub(crate) past_use: OrdMap<Name, PastUse>,
    pub(crate) namespaces: OrdMap<Name, Arc<crate::NamespaceGrants>>,
    pub(crate) requests: OrdMap<Hash, RememberedRequest>,
    pub(crate) access: Access,
    pub(crate) runs: Runs,
    pub(crate) watches: Watches,
    pub(crate) secrets: secrets::Secrets,
    pub(crate) claims: OrdMap<JobKey, VolumeClaim>,
    pub(crate) volumes: Volumes,
    pub(crate) inventory: Inventory,
    pub(crate) rewind: Option<Arc<Rewind>>,
    /// An index of the `attempts` that come from an earlier generation's lost end.
    pub(crate) adopted: OrdMap<AttemptId, Seq>,
    /// An index of `jobs` by their services.
    pub(crate) providers: OrdSet<Provider>,
    /// An index of `attempts`.
    pub(crate) slots: OrdSet<Slot>,
    /// An index of live attempts and first choices: how many each group has on each host.
    pub(crate) census: OrdMap<Presence, u32>,
    pub(crate) overlays: overlay::Overlays,
}

/// A job's `id`, a group and a host.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Presence(pub Seq, pub Name, pub Name);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RememberedRequest {
    pub seq: Seq,
    pub fingerprint: u32,
}

/// Orders attempts by job (its `id`), group, index and age.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Slot(pub Seq, pub Name, pub u32, pub Seq);

impl Slot {
    pub(crate) fn of(job_id: Seq, attempt: &Attempt) -> Slot {
        Slot(job_id, attempt.group.clone(), attempt.index, attempt.seq)
    }

    pub(crate) fn of_job(job_id: Seq) -> Range<Slot> {
        Slot(job_id, Name::MIN, 0, 0)..Slot(job_id + 1, Name::MIN, 0, 0)
    }
}

impl State {
    /// The `seq` of the next event, and so the number of events folded.
    pub fn next_seq(&self) -> Seq {
        self.next_seq
    }

    pub fn last_seq(&self) -> Option<Seq> {
        self.next_seq.checked_sub(1)
    }

    /// The time of the last event.
    pub fn time(&self) -> Timestamp {
        self.time
    }

    pub fn generation(&self) -> Generation {
        self.generation
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn leader(&self) -> Option<&Name> {
        self.leader.as_ref()
    }

    /// No event of a later version may be written.
    pub fn format(&self) -> FormatVersion {
        self.format
    }

    /// The servers of a cluster whose NATS orch runs, by name.
    pub fn members(&self) -> impl ExactSizeIterator<Item = &crate::ClusterMember> {
        self.members.values()
    }

    /// A cluster's servers, each with the newest format that it understands.
    pub fn servers(&self) -> impl Iterator<Item = (&Name, FormatVersion)> {
        self.servers.iter().map(|(name, understands)| (name, *understands))
    }

    pub fn job(&self, key: &JobKey) -> Option<&Arc<Job>> {
        self.jobs.get(key)
    }

    pub fn jobs(&self) -> impl ExactSizeIterator<Item = &Arc<Job>> {
        self.jobs.values()
    }

    /// Of one namespace, or of all.
    pub fn jobs_in<'a>(
        &'a self,
        namespace: Option<&'a Name>,
    ) -> impl Iterator<Item = &'a Arc<Job>> {
        let first = JobKey { namespace: namespace.cloned().unwrap_or(Name::MIN), name: Name::MIN };
        let jobs = self.jobs.range(first..).map(|(_, job)| job);
        jobs.take_while(move |job| namespace.is_none_or(|only| job.key.namespace == *only))
    }

    /// With these jobs and hosts alone. It is not whole, and serves to rebuild a controller that is
    /// to look at nothing else.
    pub fn narrowed_to<'a>(
        &self,
        jobs: impl IntoIterator<Item = &'a JobKey>,
        hosts: impl IntoIterator<Item = &'a Name>,
    ) -> State {
        let jobs = jobs.into_iter().filter_map(|key| Some((key.clone(), self.job(key)?.clone())));
        let hosts = hosts.into_iter().filter_map(|it| Some((it.clone(), self.host(it)?.clone())));
        State { jobs: jobs.collect(), hosts: hosts.collect(), ..self.clone() }
    }

    pub fn host(&self, name: &str) -> Option<&Arc<Host>> {
        self.hosts.get(name)
    }

    pub fn hosts(&self) -> impl ExactSizeIterator<Item = &Arc<Host>> {
        self.hosts.values()
    }

    /// Without those that have been removed.
    pub fn listed_hosts(&self) -> impl Iterator<Item = &Arc<Host>> {
        self.hosts().filter(|host| !host.removed)
    }

    pub fn offer(&self, id: Seq) -> Option<&Arc<Offer>> {
        self.offers.get(&id)
    }

    pub fn offers(&self) -> impl ExactSizeIterator<Item = &Arc<Offer>> {
        self.offers.values()
    }

    pub fn attempt(&self, id: AttemptId) -> Option<&Arc<Attempt>> {
        self.attempts.get(&self.placed_at(id)).filter(|attempt| attempt.id == id)
    }

    pub fn attempts(&self) -> impl ExactSizeIterator<Item = &Arc<Attempt>> {
        self.attempts.values()
    }

    /// A job's attempts by group, index and age.
    pub fn attempts_of_job<'a>(
        &'a self,
        job: &Job,
    ) -> impl Iterator<Item = &'a Arc<Attempt>> + use<'a> {
        self.slots.range(Slot::of_job(job.id)).map(|slot| &self.attempts[&slot.3])
    }

    /// A group's attempts by index and age, from the instance with this index.
    pub fn attempts_of_group_from<'a>(
        &'a self,
        job: &Job,
        group: &Name,
        index: u32,
    ) -> impl Iterator<Item = &'a Arc<Attempt>> + use<'a> {
        let range =
            Slot(job.id, group.clone(), index, 0)..Slot(job.id, group.clone(), u32::MAX, Seq::MAX);
        self.slots.range(range).map(|slot| &self.attempts[&slot.3])
    }

    /// An instance's attempts, oldest first.
    pub fn attempts_of_instance<'a>(
        &'a self,
        job: &Job,
        group: &Name,
        index: u32,
    ) -> impl DoubleEndedIterator<Item = &'a Arc<Attempt>> + use<'a> {
        let range =
            Slot(job.id, group.clone(), index, 0)..Slot(job.id, group.clone(), index, Seq::MAX);
        self.slots.range(range).map(|slot| &self.attempts[&slot.3])
    }

    /// The attempts on a host that have not ended.
    pub fn attempts_on<'a>(&'a self, host: &'a Host) -> impl Iterator<Item = &'a Arc<Attempt>> {
        host.attempts.iter().map(|seq| &self.attempts[seq])
    }

    pub fn access(&self) -> &Access {
        &self.access
    }

    /// How many instances of a group live on a host, or hold room there.
    pub fn presence(&self, job: &Job, group: &Name, host: &Name) -> u32 {
        self.census.get(&Presence(job.id, group.clone(), host.clone())).copied().unwrap_or(0)
    }

    /// Each group, host and count for which [`Self::presence`] is not 0.
    pub fn presences<'a>(
        &'a self,
        job: &Job,
    ) -> impl Iterator<Item = (&'a Name, &'a Name, u32)> + use<'a> {
        let range =
            Presence(job.id, Name::MIN, Name::MIN)..Presence(job.id + 1, Name::MIN, Name::MIN);
        self.census.range(range).map(|(key, count)| (&key.1, &key.2, *count))
    }

    /// The default queue is always there.
    pub fn queue(&self, name: &Name) -> Option<&QueueSpec> {
        let unset = (*name == Name::DEFAULT).then_some(QueueSpec::DEFAULT);
        self.queues.get(name).map(Arc::as_ref).or(unset)
    }

    pub fn queues(&self) -> impl Iterator<Item = (Name, &QueueSpec)> {
        let unset = (!self.queues.contains_key(&Name::DEFAULT))
            .then_some((Name::DEFAULT, QueueSpec::DEFAULT));
        unset
            .into_iter()
            .chain(self.queues.iter().map(|(name, spec)| (name.clone(), spec.as_ref())))
    }

    pub fn request(&self, key: &Hash) -> Option<RememberedRequest> {
        self.requests.get(key).copied()
    }

    pub fn requests(&self) -> impl ExactSizeIterator<Item = &RememberedRequest> {
        self.requests.values()
    }
}
