//! What users revoked and stopped in a part of history that the log is about to lose. A log that
//! goes back must not bring any of it to life again.

use std::{collections::BTreeMap, sync::Arc};

use orch_core::{
    Actor, Event, Fact, Generation, Hash, JobKey, JobOrder, JobPhase, LeaderElected, Name, State,
    Timestamp,
    spec::{Action, JobSpec},
    state::Holder,
};
use serde::Serialize;

use super::{access, jobs, life, recall};
use crate::draft::{Batch, Draft};

const ACTOR: &Actor = &Actor::RESTORE;

/// Each with its time. It does not touch a namesake that was made later.
#[derive(Default)]
pub struct Withdrawals {
    tokens: BTreeMap<Name, Timestamp>,
    hosts: BTreeMap<Name, Timestamp>,
    jobs: BTreeMap<JobKey, (Halt, Timestamp)>,
    /// Those submitted in the lost part, with the newest last.
    specs: BTreeMap<JobKey, Vec<(Hash, Arc<JobSpec>)>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Halt {
    Suspend,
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
}

impl Withdrawals {
    /// Takes the lost events in their order. Some may be missing.
    pub fn note(&mut self, time: Timestamp, event: &Event) {
        match &event.fact {
            Fact::TokenRevoked(it) => drop(self.tokens.insert(it.token.clone(), time)),
            Fact::HostRevoked(it) => drop(self.hosts.insert(it.host.clone(), time)),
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
                let specs = self.specs.entry(it.job.clone()).or_default();
                let known = specs.iter().position(|(hash, _)| *hash == it.spec_hash);
                let spec = known.map(|at| specs.remove(at).1).or(it.spec.clone());
                specs.extend(spec.map(|spec| (it.spec_hash, spec)));
            }
            Fact::JobRetired(it) if !self.jobs.contains_key(&it.job) => {
                self.specs.remove(&it.job);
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
        let (time, is_gone) = (newer.time(), |hash| newer.access().holder(hash).is_none());
        let tokens = older.access().tokens().filter(|token| is_gone(&token.secret_hash));
        self.tokens.extend(tokens.map(|token| (token.name.clone(), time)));
        let hosts = older.access().credentials().filter(|(_, held)| is_gone(&held.secret_hash));
        self.hosts.extend(hosts.map(|(host, _)| (host.clone(), time)));
        for job in newer.jobs().filter(|job| job.phase_seq >= older.next_seq()) {
            let halt = match job.phase {
                JobPhase::Stopping if job.purge => Halt::Purge,
                JobPhase::Stopping | JobPhase::Stopped => Halt::Stop,
                JobPhase::Suspending | JobPhase::Suspended => Halt::Suspend,
                _ => {
                    self.jobs.remove(&job.key);
                    continue;
                }
            };
            self.jobs.insert(job.key.clone(), (halt, time));
            let current = job.current();
            if current.seq >= older.next_seq() {
                self.specs.insert(job.key.clone(), vec![(current.spec_hash, current.spec.clone())]);
            }
        }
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
        let mut redo = Redo { draft: Draft::new(state.clone(), now), batches: Vec::new() };
        redo.draft.emit(&Actor::LEADER, None, elected);
        let (mut done, access) = (CarriedOver::default(), state.access());

        for (name, time) in self.tokens {
            if access.token(&name).is_some_and(|token| token.created <= time)
                && redo.changes(|draft| drop(access::revoke_token(draft, ACTOR, &name)))
            {
                done.revoked_tokens.push(name);
            }
        }
        for (name, time) in self.hosts {
            if access.credential(&name).is_none_or(|held| held.created <= time)
                && redo.changes(|draft| drop(access::revoke_host(draft, ACTOR, &name)))
            {
                done.revoked_hosts.push(name);
            }
        }
        for (key, (halt, time)) in self.jobs {
            let spec = self.specs.get(&key).and_then(|specs| specs.last()).map(|(_, spec)| spec);
            if state.job(&key).is_none_or(|job| job.current().time <= time)
                && redo.changes(|draft| halt_job(draft, &key, spec, halt))
            {
                let list = match halt {
                    Halt::Suspend => &mut done.suspended_jobs,
                    Halt::Stop => &mut done.stopped_jobs,
                    Halt::Purge => &mut done.purged_jobs,
                };
                list.push(format!("{}/{}", key.namespace, key.name));
            }
        }
        let Redo { mut draft, mut batches } = redo;
        batches.extend(draft.seal().filter(|_| done != CarriedOver::default()));
        (batches, done)
    }
}

/// A job that is newer than the log is submitted only to be halted. Otherwise the hosts would bring
/// it back with the part that they have done, and the rest would run.
fn halt_job(draft: &mut Draft, key: &JobKey, spec: Option<&Arc<JobSpec>>, halt: Halt) {
    spec.into_iter().for_each(|spec| drop(recall::submit_again(draft, ACTOR, spec, true)));
    let suspend = JobOrder::Act { action: Action::Suspend, group: None, index: None };
    // It is refused only if there is nothing to halt.
    let _ = match halt {
        Halt::Suspend => life::order(draft, ACTOR, key, &suspend, false),
        Halt::Purge if draft.state().job(key).is_none() => jobs::purge_retired(draft, ACTOR, key),
        Halt::Stop | Halt::Purge => jobs::stop(draft, ACTOR, key, halt == Halt::Purge),
    };
}

struct Redo {
    draft: Draft,
    batches: Vec<Batch>,
}

impl Redo {
    /// Whether the decision had anything to change.
    fn changes(&mut self, decide: impl FnOnce(&mut Draft)) -> bool {
        let before = self.draft.state().next_seq();
        decide(&mut self.draft);
        let has_changed = self.draft.state().next_seq() > before;
        if self.draft.is_full() {
            self.batches.extend(self.draft.seal());
        }
        has_changed
    }
}
