//! Moves work off draining hosts, and the instances that a rebalance has chosen.
//!
//! A service's replacement is healthy before its old attempt is evicted, `max_parallel` instances of
//! a group at a time. One that asked for at most one copy is stopped first. Batch work may finish,
//! and system jobs leave last. At the deadline, whatever is left is evicted.

use std::{collections::BTreeSet, sync::Arc};

use orch_core::{
    Actor, EvictionReason, Fact, HostDrained, JobEvicted, JobKey, MoveStage, Name, Seq, State,
    Timestamp,
    spec::{GroupSpec, JobKind, UpdateStrategy, WhenCutOff},
    state::{Attempt, Job},
};

use crate::{demand::Demand, draft::Draft, rollouts::proven_at, timers::Timers};

#[derive(Default)]
pub(crate) struct Drains {
    dirty_hosts: BTreeSet<Name>,
    deadlines: Timers<Name>,
    /// Jobs that have something to move.
    moving: BTreeSet<JobKey>,
    dirty_jobs: BTreeSet<JobKey>,
    job_timers: Timers<JobKey>,
}

impl Drains {
    pub(crate) fn new(state: &State) -> Self {
        Drains {
            dirty_hosts: state
                .hosts()
                .filter(|host| host.drain.is_some())
                .map(|host| host.name.clone())
                .collect(),
            dirty_jobs: state
                .attempts()
                .filter(|it| it.moving.is_some() && it.is_live())
                .map(|it| it.job.clone())
                .collect(),
            ..Drains::default()
        }
    }

    pub(crate) fn notice(&mut self, state: &State, fact: &Fact) {
        match fact {
            Fact::HostCordoned(_) => self.dirty_jobs.extend(self.moving.iter().cloned()),
            Fact::JobMoveChanged(changed) => drop(self.dirty_jobs.insert(changed.job.clone())),
            Fact::JobBid(_) | Fact::JobOffered(_) => return,
            _ => {
                self.dirty_jobs.extend(fact.job().filter(|job| self.moving.contains(*job)).cloned())
            }
        }
        let is_draining = |host: &&Name| {
            self.deadlines.is_set(host) || state.host(host).is_some_and(|host| host.drain.is_some())
        };
        let host = fact
            .host()
            .filter(|_| !self.deadlines.is_empty() || matches!(fact, Fact::HostDrainStarted(_)));
        self.dirty_hosts.extend(host.filter(is_draining).cloned());
    }

    pub(crate) fn next_wake(&self) -> Option<Timestamp> {
        self.deadlines.next().into_iter().chain(self.job_timers.next()).min()
    }

    pub(crate) fn step(&mut self, draft: &mut Draft, demand: &Demand) -> bool {
        if let Some(host) =
            self.dirty_hosts.pop_first().or_else(|| self.deadlines.pop_due(draft.now()))
        {
            self.review_host(draft, host);
        } else if let Some(job) =
            self.dirty_jobs.pop_first().or_else(|| self.job_timers.pop_due(draft.now()))
        {
            self.review_job(draft, demand, job);
        } else {
            return false;
        }
        true
    }

    fn review_host(&mut self, draft: &mut Draft, name: Name) {
        self.deadlines.cancel(&name);
        let state = draft.state();
        let Some((host, drain)) = state.host(&name).and_then(|host| Some((host, host.drain?)))
        else {
            return;
        };
        let kind = |attempt: &Attempt| state.job(&attempt.job).map(|job| job.spec().kind);
        let attempts: Vec<_> = state.attempts_on(host).cloned().collect();
        if attempts.is_empty() {
            draft.emit(&Actor::LIFECYCLE, Some(drain.seq), HostDrained { host: name });
            return;
        }
        let is_late = drain.deadline <= draft.now();
        let only_system_is_left =
            attempts.iter().all(|attempt| kind(attempt) == Some(JobKind::System));
        let services = attempts.iter().filter(|attempt| {
            kind(attempt) == Some(JobKind::Service) && !self.moving.contains(&attempt.job)
        });
        self.dirty_jobs.extend(services.map(|attempt| attempt.job.clone()));
        // A host that is past its deadline stays among the timers, which is how it is known to drain.
        self.deadlines.set(name, if is_late { Timestamp(u64::MAX) } else { drain.deadline });
        for attempt in attempts
            .iter()
            .filter(|attempt| attempt.is_staying() && (is_late || only_system_is_left))
        {
            if !draft.is_full() {
                draft.emit(
                    &Actor::LIFECYCLE,
                    Some(drain.seq),
                    attempt.evicted(EvictionReason::Drained),
                );
            }
        }
    }

    fn review_job(&mut self, draft: &mut Draft, demand: &Demand, key: JobKey) {
        self.moving.remove(&key);
        let Some(job) = draft.state().job(&key).filter(|job| job.phase.is_active()).cloned() else {
            return;
        };
        let mut next_due = None;
        for (name, group) in &job.spec().groups {
            let plan = Plan::of(draft.state(), demand, &job, name, group, draft.now());
            if plan.is_moving {
                self.moving.insert(key.clone());
            }
            next_due = next_due.into_iter().chain(plan.next_due).min();
            for (cause, fact) in plan.facts {
                if !draft.is_full() {
                    draft.emit(&Actor::LIFECYCLE, Some(cause), fact);
                }
            }
        }
        next_due.into_iter().for_each(|due| self.job_timers.set(key.clone(), due));
    }
}

/// What one group's moves call for now.
#[derive(Default)]
struct Plan {
    facts: Vec<(Seq, Fact)>,
    is_moving: bool,
    next_due: Option<Timestamp>,
}

impl Plan {
    fn of(
        state: &State,
        demand: &Demand,
        job: &Job,
        name: &Name,
        group: &GroupSpec,
        now: Timestamp,
    ) -> Self {
        // During a halted rollout, the replacement is of the last healthy version.
        let standby = job.standby().and_then(|version| version.spec.groups.get(name));
        let stops_first =
            standby.into_iter().chain([group]).any(|it| it.when_cut_off == WhenCutOff::Stop);
        let strategy = &group.life.update;
        let waiting = demand.of(&job.key).and_then(|wanted| wanted.get(name));
        let attempts: Vec<&Arc<Attempt>> =
            state.attempts_of_job(job).filter(|attempt| attempt.group == *name).collect();
        let (mut plan, mut in_flight, mut queued) = (Plan::default(), 0, Vec::new());
        for instance in attempts.chunk_by(|one, next| one.index == next.index) {
            let Some((latest, earlier)) = instance.split_last() else { continue };
            let proof = proven_at(latest, strategy);
            let is_proven = proof.is_some_and(|at| at <= now);
            let drain = state.host(&latest.host).and_then(|host| host.drain);
            plan.wake_at(proof, now);
            plan.is_moving |= !earlier.is_empty()
                || (latest.is_staying() && (latest.moving.is_some() || drain.is_some()));
            if let Some(old) = earlier.iter().find(|attempt| attempt.is_staying()) {
                in_flight += 1;
                let must_go = state.host(&old.host).is_some_and(|host| host.drain.is_some());
                if is_proven {
                    plan.facts.push((latest.updated_seq, old.evicted(reason(old.moving)).into()));
                } else if proof.is_none() && !must_go {
                    plan.give_up(instance, old, strategy, now);
                }
                continue;
            }
            match latest.moving.filter(|_| latest.is_staying()) {
                Some(MoveStage::Draining) if drain.is_none() => {
                    plan.facts.push((latest.updated_seq, latest.moved(None).into()))
                }
                // The job has asked for at most one copy since the move began.
                stage @ Some(MoveStage::Draining | MoveStage::Rebalancing) if stops_first => {
                    in_flight += 1;
                    plan.facts.push((latest.updated_seq, latest.evicted(reason(stage)).into()));
                }
                Some(MoveStage::Draining) => in_flight += 1,
                Some(MoveStage::Rebalancing) => {
                    // A rebalance gives up on an instance that it finds no place for.
                    let give_up = latest.updated_time + strategy.healthy_deadline_ms;
                    plan.facts.extend(
                        (give_up <= now).then(|| (latest.updated_seq, latest.moved(None).into())),
                    );
                    plan.wake_at(Some(give_up), now);
                    in_flight += 1;
                }
                requested if latest.is_staying() && (drain.is_some() || requested.is_some()) => {
                    let stage =
                        if drain.is_some() { MoveStage::Draining } else { MoveStage::Rebalancing };
                    queued.push((
                        drain.map_or(latest.updated_seq, |drain| drain.seq),
                        latest,
                        stage,
                    ));
                }
                _ => {
                    let is_down = !is_proven
                        && (latest.is_live()
                            || waiting.is_some_and(|indexes| indexes.contains(&latest.index)));
                    in_flight += u32::from(stops_first && is_down);
                }
            }
        }
        let turns = if strategy.max_parallel == 0 {
            u32::MAX
        } else {
            strategy.max_parallel.saturating_sub(in_flight)
        };
        for (cause, attempt, stage) in queued.into_iter().take(turns as usize) {
            let stage = Some(stage);
            plan.facts.push((
                cause,
                if stops_first {
                    attempt.evicted(reason(stage)).into()
                } else {
                    attempt.moved(stage).into()
                },
            ));
        }
        plan
    }

    /// Ends a move whose replacement is not healthy in time: that is stopped, and then `old` stays.
    fn give_up(
        &mut self,
        instance: &[&Arc<Attempt>],
        old: &Attempt,
        strategy: &UpdateStrategy,
        now: Timestamp,
    ) {
        let Some(latest) = instance.last() else { return };
        // A replacement that fails is followed by others, and those get no deadline of their own.
        let began = if latest.failures == 0 { latest.placed_time } else { old.updated_time };
        let deadline = began + strategy.healthy_deadline_ms;
        let is_given_up = latest.eviction == Some(EvictionReason::Rebalanced);
        if deadline > now && !is_given_up {
            self.wake_at(Some(deadline), now);
        } else if latest.is_staying() {
            let (within, host) = (strategy.healthy_deadline_ms, &old.host);
            let message =
                Some(format!("it was not healthy within {within}, so the copy on {host} stays"));
            let eviction = JobEvicted { message, ..latest.evicted(EvictionReason::Rebalanced) };
            self.facts.push((latest.updated_seq, eviction.into()));
        } else if instance.iter().all(|it| it.seq <= old.seq || !it.is_live()) {
            self.facts.push((latest.updated_seq, old.moved(None).into()));
        }
    }

    fn wake_at(&mut self, time: Option<Timestamp>, now: Timestamp) {
        self.next_due = self.next_due.into_iter().chain(time.filter(|time| *time > now)).min();
    }
}

fn reason(stage: Option<MoveStage>) -> EvictionReason {
    if stage == Some(MoveStage::Draining) {
        EvictionReason::Drained
    } else {
        EvictionReason::Rebalanced
    }
}
