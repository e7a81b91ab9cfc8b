//! What users revoked and stopped in a part of history that the log is about to lose. A log that
//! goes back must not bring any of it to life again.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use orch_core::{
    Actor, Event, Fact, FormatVersion, Generation, Hash, InstanceState, JobKey, JobOrder, JobPhase,
    LeaderElected, Name, NamespaceGrants, NamespaceSet, SecretSet, State, Timestamp,
    spec::{Action, JobKind, JobSpec},
    state::{Holder, Job},
};
use serde::Serialize;

use super::{access, hosts, jobs, orders, restore_sync, secrets};
use crate::engine::context::{Batch, Context};

const ACTOR: &Actor = &Actor::RESTORE;

/// Each with its time. It does not touch a namesake that was made later.
#[derive(Default)]
pub struct Withdrawals {
    tokens: BTreeMap<Name, Timestamp>,
    hosts: BTreeMap<Name, Timestamp>,
    jobs: BTreeMap<JobKey, (Halt, Timestamp)>,
    cordons: BTreeSet<Name>,
    grants: BTreeMap<Name, Arc<NamespaceGrants>>,
    submitted: BTreeMap<JobKey, Submitted>,
    /// By namespace and name. None for one that was deleted.
    secrets: BTreeMap<(Name, Name), Option<SecretSet>>,
}

/// A job's versions in the lost part.
#[derive(Default)]
struct Submitted {
    last: Option<(Hash, Timestamp)>,
    specs: BTreeMap<Hash, Arc<JobSpec>>,
}

impl Submitted {
    fn add(&mut self, hash: Hash, spec: Option<&Arc<JobSpec>>, time: Timestamp) {
        self.last = Some((hash, time));
        self.specs.extend(spec.map(|spec| (hash, spec.clone())));
    }

    /// An event leaves out a spec that its job has had before.
    fn last_spec(&self, job: Option<&Job>) -> Option<Arc<JobSpec>> {
        let (hash, _) = self.last?;
        let kept = || Some(&job?.versions.iter().find(|it| it.spec_hash == hash)?.spec);
        self.specs.get(&hash).or_else(kept).cloned()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Halt {
    Suspend,
    Complete,
    Stop,
    Purge,
}

/// What had to be done again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct CarriedOver {
    pub revoked_tokens: Vec<Name>,
    pub revoked_hosts: Vec<Name>,
    /// As `NAMESPACE/NAME`, like those that follow.
    pub stopped_jobs: Vec<String>,
    pub purged_jobs: Vec<String>,
    pub suspended_jobs: Vec<String>,
    pub completed_jobs: Vec<String>,
    /// Those that were left with fewer instances.
    pub scaled_jobs: Vec<String>,
    /// Set or deleted. A restore carries over none, since it is the way back to an old value.
    pub changed_secrets: Vec<String>,
    pub cordoned_hosts: Vec<Name>,
    /// Those whose grants were changed.
    pub namespaces: Vec<Name>,
}

impl Withdrawals {
    /// Takes the lost events in their order. Some may be missing.
    pub fn note(&mut self, time: Timestamp, event: &Event) {
        match &event.fact {
            Fact::TokenRevoked(it) => drop(self.tokens.insert(it.token.clone(), time)),
            Fact::HostRevoked(it) => drop(self.hosts.insert(it.host.clone(), time)),
            Fact::HostCordoned(it) if !it.cordoned => drop(self.cordons.remove(&it.host)),
            Fact::HostCordoned(it) => drop(self.cordons.insert(it.host.clone())),
            Fact::HostDrainStarted(it) => drop(self.cordons.insert(it.host.clone())),
            Fact::NamespaceSet(it) => {
                drop(self.grants.insert(it.namespace.clone(), it.grants.clone()))
            }
            Fact::SecretSet(it) => {
                self.secrets.insert((it.namespace.clone(), it.secret.clone()), Some(it.clone()));
            }
            Fact::SecretDeleted(it) => {
                self.secrets.insert((it.namespace.clone(), it.secret.clone()), None);
            }
            Fact::JobStopRequested(it) => {
                let halt = if it.purge { Halt::Purge } else { Halt::Stop };
                self.jobs.insert(it.job.clone(), (halt, time));
            }
            Fact::JobPurged(it) if event.actor != Actor::LIFECYCLE => {
                self.jobs.insert(it.job.clone(), (Halt::Purge, time));
            }
            Fact::JobPhaseChanged(it) if it.phase == JobPhase::Suspending => {
                self.jobs.insert(it.job.clone(), (Halt::Suspend, time));
            }
            // A policy acts again by itself, once the hosts have told the results.
            Fact::JobPhaseChanged(it)
                if it.phase == JobPhase::Completing && event.actor != Actor::LIFECYCLE =>
            {
                self.jobs.insert(it.job.clone(), (Halt::Complete, time));
            }
            Fact::JobPhaseChanged(it)
                if it.phase.is_active() || it.phase == JobPhase::Restarting =>
            {
                self.jobs.remove(&it.job);
            }
            Fact::JobSubmitted(it) => {
                // A new version leaves a job suspended.
                if self.jobs.get(&it.job).is_some_and(|(halt, _)| *halt != Halt::Suspend) {
                    self.jobs.remove(&it.job);
                }
                let submitted = self.submitted.entry(it.job.clone()).or_default();
                submitted.add(it.spec_hash, it.spec.as_ref(), time);
            }
            Fact::JobRetired(it) if !self.jobs.contains_key(&it.job) => {
                self.submitted.remove(&it.job);
            }
            _ => {}
        }
    }

    /// Takes a secret that is known to have been revoked, whoever holds it in `state`.
    pub fn note_revoked(&mut self, state: &State, secret_hash: &Hash) {
        match state.access().holder(secret_hash) {
            Some(Holder::Token(it)) => self.tokens.insert(it.name.clone(), Timestamp(u64::MAX)),
            Some(Holder::Host(host)) => self.hosts.insert(host.clone(), Timestamp(u64::MAX)),
            None => None,
        };
    }

    /// Stands in for the events between two states of one history, if those cannot be read.
    pub fn note_difference(&mut self, older: &State, newer: &State) {
        // Unless the history has forked, all of it came later, whatever the clock said.
        let follows = newer.generation_reaches(older.generation(), older.next_seq());
        let time = if follows { Timestamp(u64::MAX) } else { newer.time() };
        let is_gone = |hash| newer.access().holder(hash).is_none();
        let tokens = older.access().tokens().filter(|token| is_gone(&token.secret_hash));
        self.tokens.extend(tokens.map(|token| (token.name.clone(), time)));
        let hosts = older.access().credentials().filter(|(_, held)| is_gone(&held.secret_hash));
        self.hosts.extend(hosts.map(|(host, _)| (host.clone(), time)));
        self.cordons = newer.hosts().filter(|it| it.cordoned).map(|it| it.name.clone()).collect();
        let granted = older.namespaces_with_grants().chain(newer.namespaces_with_grants());
        self.grants.extend(granted.map(|it| (it.clone(), newer.grants_of(it).clone().into())));
        for SecretSet { namespace, secret, .. } in older.secrets().map(|it| &it.current) {
            let now = newer.secret(namespace, secret).map(|it| it.current.clone());
            self.secrets.insert((namespace.clone(), secret.clone()), now);
        }
        let gone = older.jobs().filter(|it| follows && newer.job(&it.key).is_none());
        for job in gone.filter(|it| !it.phase.is_finished()) {
            self.jobs
                .extend(halt_of_gone(job, older, newer).map(|it| (job.key.clone(), (it, time))));
        }
        for job in newer.jobs() {
            let current = job.current();
            if current.seq >= older.next_seq() {
                let submitted = self.submitted.entry(job.key.clone()).or_default();
                submitted.add(current.spec_hash, Some(&current.spec), time);
            }
            let halt = match job.phase {
                _ if job.phase_seq < older.next_seq() => continue,
                JobPhase::Stopping if job.purge => Halt::Purge,
                JobPhase::Stopping | JobPhase::Stopped => Halt::Stop,
                JobPhase::Suspending | JobPhase::Suspended => Halt::Suspend,
                JobPhase::Completing | JobPhase::Completed if is_cut_short(job) => Halt::Complete,
                _ => {
                    self.jobs.remove(&job.key);
                    continue;
                }
            };
            self.jobs.insert(job.key.clone(), (halt, time));
        }
    }

    /// Leaves the secrets as `state` has them, and names those that had changed.
    pub fn leave_secrets(&mut self, state: &State) -> Vec<String> {
        let changed =
            std::mem::take(&mut self.secrets).into_iter().filter(|((space, name), set)| {
                state.secret(space, name).is_some_and(|it| Some(&it.current) != set.as_ref())
            });
        changed.map(|((namespace, name), _)| format!("{namespace}/{name}")).collect()
    }

    /// The records that begin a new generation after `state` and do all of it again. There are none
    /// if nothing is left to do.
    pub fn redo(
        self,
        state: State,
        generation: Generation,
        now: Timestamp,
    ) -> (Vec<Batch>, CarriedOver) {
        let server = Name::new("restore").expect("it is plain");
        let elected = LeaderElected { server, epoch: state.epoch() + 1, generation };
        let mut redo = Redo { context: Context::new(state.clone(), now), batches: Vec::new() };
        redo.context.emit(&Actor::LEADER, None, elected);
        let (mut done, access) = (CarriedOver::default(), state.access());

        for (name, time) in self.tokens {
            if access.token(&name).is_some_and(|token| token.created <= time)
                && redo.changes(|context| drop(access::revoke_token(context, ACTOR, &name)))
            {
                done.revoked_tokens.push(name);
            }
        }
        for (name, time) in self.hosts {
            if access.credential(&name).is_none_or(|held| held.created <= time)
                && redo.changes(|context| drop(access::revoke_host(context, ACTOR, &name)))
            {
                done.revoked_hosts.push(name);
            }
        }
        for (namespace, grants) in self.grants {
            if *state.grants_of(&namespace) != *grants && state.format() >= FormatVersion::SECOND {
                done.namespaces.push(namespace.clone());
                redo.changes(|context| {
                    _ = context.emit(ACTOR, None, NamespaceSet { namespace, grants })
                });
            }
        }
        for name in self.cordons {
            if redo.changes(|context| drop(hosts::cordon(context, ACTOR, &name, true))) {
                done.cordoned_hosts.push(name);
            }
        }
        for ((namespace, name), set) in self.secrets {
            if redo.changes(|context| match set {
                Some(set) => drop(context.emit(ACTOR, None, set)),
                None => drop(secrets::delete(context, ACTOR, &namespace, &name, None)),
            }) {
                done.changed_secrets.push(format!("{namespace}/{name}"));
            }
        }
        for (key, submitted) in self.submitted.iter().filter(|it| !self.jobs.contains_key(it.0)) {
            // No host can tell of an instance that it does not run.
            if let Some(job) = state.job(key).filter(|it| !it.phase.is_finished())
                && submitted.last.is_some_and(|(_, time)| job.current().time <= time)
                && let Some(spec) = submitted.last_spec(Some(job))
                && has_fewer_instances(&spec, job.spec())
                && redo.changes(|context| {
                    drop(restore_sync::submit_again(context, ACTOR, &spec, false))
                })
            {
                done.scaled_jobs.push(format!("{}/{}", key.namespace, key.name));
            }
        }
        for (key, (halt, time)) in self.jobs {
            let job = state.job(&key).map(AsRef::as_ref);
            let spec = self.submitted.get(&key).and_then(|it| it.last_spec(job));
            if job.is_none_or(|job| job.current().time <= time)
                && redo.changes(|context| halt_job(context, &key, spec.as_ref(), halt))
            {
                let list = match halt {
                    Halt::Suspend => &mut done.suspended_jobs,
                    Halt::Complete => &mut done.completed_jobs,
                    Halt::Stop => &mut done.stopped_jobs,
                    Halt::Purge => &mut done.purged_jobs,
                };
                list.push(format!("{}/{}", key.namespace, key.name));
            }
        }
        let Redo { mut context, mut batches } = redo;
        batches.extend(context.seal().filter(|_| done != CarriedOver::default()));
        (batches, done)
    }
}

/// A job that is newer than the log is submitted only to be halted. Otherwise the hosts would bring
/// it back with the part that they have done, and the rest would run.
fn halt_job(context: &mut Context, key: &JobKey, spec: Option<&Arc<JobSpec>>, halt: Halt) {
    spec.into_iter().for_each(|spec| drop(restore_sync::submit_again(context, ACTOR, spec, true)));
    let act = |action| JobOrder::Act { action, group: None, index: None };
    // It is refused only if there is nothing to halt.
    let _ = match halt {
        Halt::Suspend => orders::order(context, ACTOR, key, &act(Action::Suspend), false),
        Halt::Complete => orders::order(context, ACTOR, key, &act(Action::Complete), false),
        Halt::Stop => jobs::stop(context, ACTOR, key, false),
        Halt::Purge if context.state().job(key).is_none() => {
            jobs::purge_retired(context, ACTOR, key)
        }
        // Format 1 refuses to purge a job that has volumes.
        Halt::Purge => jobs::stop(context, ACTOR, key, true)
            .or_else(|_| jobs::stop(context, ACTOR, key, false)),
    };
}

/// What became of a job that was at work in `older`, and that `newer` has no more.
fn halt_of_gone(job: &Job, older: &State, newer: &State) -> Option<Halt> {
    let keeps_records = older.format() >= FormatVersion::SECOND
        && job.spec().origin.is_none()
        && newer.retired().forgotten_before <= older.next_seq();
    match newer.retired().get(&job.key).map(|record| record.phase) {
        None if keeps_records => Some(Halt::Purge),
        Some(JobPhase::Stopped) => Some(Halt::Stop),
        // Its hosts tell how it ended.
        _ if job.spec().has_results() => None,
        _ => Some(Halt::Stop),
    }
}

/// Whether it has completed without the results that would complete it again.
fn is_cut_short(job: &Job) -> bool {
    job.spec().kind != JobKind::Batch || job.tally.of(InstanceState::Succeeded) == 0
}

fn has_fewer_instances(new: &JobSpec, old: &JobSpec) -> bool {
    old.groups.iter().any(|(name, old)| new.groups.get(name).is_none_or(|it| it.count < old.count))
}

struct Redo {
    context: Context,
    batches: Vec<Batch>,
}

impl Redo {
    /// Whether the decision had anything to change.
    fn changes(&mut self, decide: impl FnOnce(&mut Context)) -> bool {
        let before = self.context.state().next_seq();
        decide(&mut self.context);
        let has_changed = self.context.state().next_seq() > before;
        if self.context.is_full() {
            self.batches.extend(self.context.seal());
        }
        has_changed
    }
}
