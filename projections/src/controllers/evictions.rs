//! Finds placed work that has stopped qualifying for its host.
//!
//! It is evicted at once only for a `NoExecute` taint, a job that replaces it, the end of a job that
//! it ran with, or a host that has shrunk. The rest is noted as misplaced, and stays until its
//! replacement has a place.

use orch_core::JobPhase;
use std::collections::{BTreeMap, BTreeSet};

use orch_core::{
    Actor, AttemptId, EvictionReason, Fact, InstanceState, JobEvicted, JobKey, Load, Name, Seq,
    State,
    state::{Attempt, Host, Job, RuleChange},
};

use crate::{
    Controller, Demand, Observed, Projection, Start,
    engine::context::Context,
    scheduler::{
        demand::Misplaced,
        filter::{Filter, Misfit, Residents},
    },
};

#[derive(Default)]
pub(crate) struct Evictions {
    /// Each with the event that may have disqualified something.
    dirty_hosts: BTreeMap<Name, Option<Seq>>,
    dirty_jobs: BTreeMap<JobKey, Option<Seq>>,
    /// The jobs that each job runs with.
    targets: BTreeMap<JobKey, Vec<JobKey>>,
    /// The same, as pairs of target and follower.
    followers: BTreeMap<JobKey, BTreeSet<JobKey>>,
    /// What each host's last review found misplaced, and what each job's found beyond a limit.
    unfit: BTreeMap<Name, Findings>,
    crowded: BTreeMap<JobKey, Findings>,
}

type Findings = BTreeMap<(JobKey, AttemptId), Misfit>;

impl Projection for Evictions {
    fn rebuild(&Start { state, .. }: &Start) -> Self {
        let mut moves = Evictions::default();
        moves.dirty_hosts.extend(state.hosts().map(|host| (host.name.clone(), None)));
        for job in state.jobs() {
            moves.note_targets(state, &job.key);
            moves.mark_if_distinct(job, None);
        }
        moves
    }

    fn observe(&mut self, &Observed { state, seq, fact, .. }: &Observed) {
        let job = fact.job().and_then(|key| state.job(key));
        let is_followed = || fact.job().is_some_and(|key| self.followers.contains_key(key));
        if let Some(key) = fact.job().filter(|key| self.crowded.contains_key(*key)) {
            self.dirty_jobs.insert(key.clone(), Some(seq));
        }
        if matches!(
            fact,
            Fact::JobSubmitted(_) | Fact::JobStopRequested(_) | Fact::JobPhaseChanged(_)
        ) {
            let followers =
                fact.job().and_then(|key| self.followers.get(key)).into_iter().flatten();
            let places =
                followers.filter_map(|key| state.job(key)).flat_map(|it| state.presences(it));
            self.dirty_hosts.extend(places.map(|(_, host, _)| (host.clone(), Some(seq))));
        }
        let host_matters = match fact {
            Fact::JobScheduled(_) | Fact::JobEvicted(_) | Fact::JobStateUpdated(_)
                if fact.host().is_some_and(|host| self.unfit.contains_key(host)) =>
            {
                true
            }
            // What a host has told a log that went back was placed under other rules.
            Fact::HostJoined(_) | Fact::HostMarked(_) | Fact::HostRecalled(_) => true,
            Fact::JobScheduled(_) => {
                let is_follower = |job: &Job| !job.spec().scheduling.run_with.is_empty();
                job.is_some_and(|job| {
                    !job.spec().scheduling.replaces.is_empty() || is_follower(job)
                })
            }
            Fact::JobEvicted(_) => is_followed(),
            Fact::JobStateUpdated(updated) => updated.status.state.has_ended() && is_followed(),
            Fact::JobSubmitted(_)
            | Fact::JobRolloutChanged(_)
            | Fact::JobRetired(_)
            | Fact::JobPurged(_) => {
                fact.job().into_iter().for_each(|key| self.note_targets(state, key));
                if let Some(job) = job {
                    self.dirty_hosts
                        .extend(state.presences(job).map(|(_, host, _)| (host.clone(), Some(seq))));
                }
                false
            }
            _ => false,
        };
        if let Some(host) = fact.host().filter(|_| host_matters) {
            self.dirty_hosts.insert(host.clone(), Some(seq));
        }
    }
}

impl Controller for Evictions {
    fn name() -> &'static str {
        "evictions"
    }

    /// A review that fills the record starts again in the next; what it has evicted stays evicted.
    fn step(&mut self, context: &mut Context, demand: &mut Demand) -> bool {
        if self.dirty_hosts.is_empty() && self.dirty_jobs.is_empty() {
            return false;
        }
        let state = context.state().clone();
        let (cause, old, new) = if let Some((name, cause)) = self.dirty_hosts.pop_first() {
            let reviewed = state.host(&name).map(|host| self.review_host(&state, host, cause));
            let (evictions, found) = reviewed.unwrap_or_default();
            if !emit_all(context, cause, evictions) {
                self.dirty_hosts.insert(name.clone(), cause);
            }
            (cause, note(&mut self.unfit, name, &found), found)
        } else if let Some((key, cause)) = self.dirty_jobs.pop_first() {
            let found =
                state.job(&key).map(|job| beyond_distinct_limits(&state, job)).unwrap_or_default();
            (cause, note(&mut self.crowded, key, &found), found)
        } else {
            return false;
        };
        for key @ (job, id) in old.keys().chain(new.keys()) {
            let on_host = state.attempt(*id).and_then(|it| self.unfit.get(&it.host)?.get(key));
            let misfit = on_host.or_else(|| self.crowded.get(job)?.get(key));
            demand.set_misplaced(
                job,
                *id,
                misfit.map(|it| Misplaced { message: describe(it), cause }),
            );
        }
        true
    }
}

/// Gives what was noted before.
fn note<K: Ord>(all: &mut BTreeMap<K, Findings>, key: K, found: &Findings) -> Findings {
    if found.is_empty() { all.remove(&key) } else { all.insert(key, found.clone()) }
        .unwrap_or_default()
}

impl Evictions {
    fn note_targets(&mut self, state: &State, key: &JobKey) {
        for target in self.targets.remove(key).unwrap_or_default() {
            if self
                .followers
                .get_mut(&target)
                .is_some_and(|followers| followers.remove(key) && followers.is_empty())
            {
                self.followers.remove(&target);
            }
        }
        for name in state.job(key).into_iter().flat_map(|job| &job.spec().scheduling.run_with) {
            let target = JobKey { namespace: key.namespace.clone(), name: name.clone() };
            self.followers.entry(target.clone()).or_default().insert(key.clone());
            self.targets.entry(key.clone()).or_default().push(target);
        }
    }

    fn mark_if_distinct(&mut self, job: &Job, cause: Option<Seq>) {
        if job.spec().groups.values().any(|group| !group.rules.distinct.is_empty()) {
            self.dirty_jobs.insert(job.key.clone(), cause);
        }
    }

    /// The oldest attempts keep what room there is.
    fn review_host(
        &mut self,
        state: &State,
        host: &Host,
        cause: Option<Seq>,
    ) -> (Vec<JobEvicted>, Findings) {
        let mut residents = Residents::of(state, host);
        let mut verdicts: BTreeMap<(Seq, &Name), Verdict> = BTreeMap::new();
        let mut room = host.info.size();
        let (mut evictions, mut found) = (Vec::new(), Findings::new());
        for attempt in state.attempts_on(host).filter(|attempt| attempt.is_staying()) {
            let Some(job) = state.job(&attempt.job) else { continue };
            let Some(group) = job.spec().groups.get(&attempt.group) else { continue };
            let verdict = verdicts.entry((job.id, &attempt.group)).or_insert_with(|| {
                self.mark_if_distinct(job, cause);
                let (filter, change) =
                    (Filter::new(&group.rules), || RuleChange::in_rollout(job, &attempt.group));
                if let Some(misfit) = residents.replacer_of(job) {
                    Verdict::Leaves(misfit, None)
                } else if let Err(misfit) = filter.keeps(host) {
                    Verdict::Leaves(misfit, change())
                } else if let Err(misfit) = residents.keep(job) {
                    residents.note_misplaced(&job.key);
                    Verdict::Leaves(misfit, None)
                } else {
                    Verdict::Stays
                }
            });
            // What has yet to be started loses nothing.
            let is_urgent = |misfit: &Misfit| {
                matches!(misfit, Misfit::Tainted(_) | Misfit::ReplacedBy(_))
                    || attempt.status.state == InstanceState::Pending
                    || matches!(misfit, Misfit::Without(target) if has_outlived(state, job, attempt, target))
            };
            match verdict.against(state, attempt) {
                Some(misfit) if is_urgent(misfit) => evictions.push(disqualified(attempt, misfit)),
                _ if !still_fits(attempt, host, &room) => {
                    evictions.push(attempt.evicted(EvictionReason::HostShrank))
                }
                misfit => {
                    room.remove(&attempt.load(), 1);
                    found.extend(misfit.map(|it| ((job.key.clone(), attempt.id), it.clone())));
                }
            }
        }
        (evictions, found)
    }
}

/// Whether it was placed beside a job that is no longer meant to run. A mistyped name never was.
fn has_outlived(state: &State, job: &Job, attempt: &Attempt, target: &Name) -> bool {
    let placed = job.version(attempt.version);
    let is_wanted = |it: &Job| {
        (it.phase.is_active() || it.phase == JobPhase::Restarting) && it.spec().instances() > 0
    };
    placed.is_some_and(|it| it.spec.scheduling.run_with.contains(target))
        && !state.job(&job.key.sibling(target)).is_some_and(|it| is_wanted(it))
}

/// How a group stands with a host.
enum Verdict {
    Stays,
    /// Unless its rollout has yet to come to the attempt.
    Leaves(Misfit, Option<RuleChange>),
}

impl Verdict {
    fn against(&self, state: &State, attempt: &Attempt) -> Option<&Misfit> {
        match self {
            Verdict::Leaves(_, Some(change)) if change.displaces(state, attempt) => None,
            Verdict::Leaves(misfit, _) => Some(misfit),
            Verdict::Stays => None,
        }
    }
}

fn still_fits(attempt: &Attempt, host: &Host, room: &Load) -> bool {
    attempt.load().fits_in(room) && attempt.devices.iter().all(|device| host.has_device(device))
}

fn beyond_distinct_limits(state: &State, job: &Job) -> Findings {
    let mut attempts: Vec<_> =
        state.attempts_of_job(job).filter(|attempt| attempt.is_staying()).collect();
    attempts.sort_by_key(|attempt| attempt.id);
    let mut counts = BTreeMap::new();
    let mut found = Findings::new();
    for attempt in attempts {
        let (Some(group), Some(host)) =
            (job.spec().groups.get(&attempt.group), state.host(&attempt.host))
        else {
            continue;
        };
        // A host without the attribute is a matter for that host's review.
        let keys = group.rules.distinct.iter().filter_map(|rule| {
            let value = host.attribute(&rule.attribute)?;
            Some((rule, (!rule.whole_job).then_some(&attempt.group), value))
        });
        match keys.clone().find(|key| counts.get(key).is_some_and(|count| *count >= key.0.limit)) {
            Some((rule, ..)) => {
                found.insert(
                    (job.key.clone(), attempt.id),
                    Misfit::NotDistinct(rule.attribute.clone(), rule.limit),
                );
            }
            None => keys.for_each(|key| *counts.entry(key).or_insert(0) += 1),
        }
    }
    found
}

fn describe(misfit: &Misfit) -> String {
    crate::bounded(format!("the host {}", misfit.said_of(1)))
}

fn disqualified(attempt: &Attempt, misfit: &Misfit) -> JobEvicted {
    let reason = match misfit {
        Misfit::ReplacedBy(_) => EvictionReason::Replaced,
        _ => EvictionReason::Disqualified,
    };
    JobEvicted { message: Some(describe(misfit)), ..attempt.evicted(reason) }
}

/// False if the record filled up first.
fn emit_all(context: &mut Context, cause: Option<Seq>, evictions: Vec<JobEvicted>) -> bool {
    evictions.into_iter().all(|eviction| {
        let has_room = !context.is_full();
        if has_room {
            context.emit(&Actor::SCHEDULER, cause, eviction);
        }
        has_room
    })
}
