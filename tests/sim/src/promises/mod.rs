//! What controllers promise of each decision. The whole log is read again at the end of a run, and
//! each event is judged against the state before it.

mod availability;
mod brakes;
mod results;
mod runs;
mod scaling;
mod sweeps;
mod watches;

use orch_core::{
    EvictionReason, Fact, JobEvicted, JobPhase, Millis, Name, RolloutState, State, Timestamp,
    spec::{JobKind, WhenCutOff},
    state::{Attempt, Job},
};

pub(super) use self::{results::does_the_same_work, runs::has_room, sweeps::is_let_through};
use super::{Checked, ensure, server::store::Store};

pub(super) fn check(store: &Store) -> Checked {
    let (mut ticks, mut watches) = (runs::Ticks::default(), watches::Ledger::default());
    let (mut debts, mut brakes) = (availability::Debts::default(), brakes::Brakes::default());
    store.replay(|before, stamped, event| {
        let now = store.appended_at(before.next_seq());
        decision(before, now, &event.fact)
            .and_then(|()| results::judge(before, &event.fact))
            .and_then(|()| sweeps::judge(before, &event.fact))
            .and_then(|()| debts.judge(before, now, &event.fact))
            .and_then(|()| brakes.judge(before, now, event))
            .and_then(|()| scaling::judge(before, now, event))
            .and_then(|()| ticks.judge(before, now, &event.fact))
            .and_then(|()| watches.judge(before, (stamped, now), event))
            .or_else(|problem| ensure(is_recalled(event), || problem))
            .map_err(|problem| format!("event {}: {problem}", before.next_seq()))
    })?;
    watches.close(store.state())
}

/// What a host tells a log that went back has happened already, and is no decision.
fn is_recalled(event: &orch_core::Event) -> bool {
    event.actor.as_str().starts_with("host:")
        && matches!(event.fact, Fact::JobSubmitted(_) | Fact::JobScheduled(_))
}

fn decision(state: &State, now: Timestamp, fact: &Fact) -> Checked {
    match (fact, fact.job().and_then(|key| state.job(key))) {
        (Fact::HostDrained(drained), _) => {
            let is_empty = !state.attempts().any(|it| it.host == drained.host && it.is_live());
            ensure(is_empty, || "a drain is done while something runs".into())
        }
        (Fact::JobScheduled(_), Some(job)) => {
            let may_start = job.life.released || job.spec().life.depends_on.is_empty();
            let may_start = may_start && job.phase.is_active() && !job.spec().is_template();
            ensure(may_start, || "it is placed, and may not start".into())
        }
        (Fact::JobReleased(_), Some(job)) => {
            let mut placed = state.attempts_of_job(job);
            let has_begun = !job.offers.is_empty()
                || placed.any(|it| it.is_live() || it.updated_seq > job.life.resumed_seq);
            let are_ready = are_ready(state, job, &job.spec().life.depends_on);
            ensure(has_begun || are_ready, || "released early".into())
        }
        (Fact::JobEvicted(evicted), Some(job)) => eviction(state, now, job, evicted),
        _ => Ok(()),
    }
}

pub(super) fn are_ready(state: &State, job: &Job, dependencies: &[Name]) -> bool {
    dependencies.iter().all(|name| {
        let key = job.key.sibling(name);
        let is_updating = |other: &Job| {
            job.life.after.contains(name)
                && other.rollout().is_some_and(|it| it.state.is_under_way())
        };
        sweeps::meets_its_condition(state, job, name)
            || state.retired().get(&key).is_some_and(|record| record.phase == JobPhase::Completed)
            || state.job(&key).is_some_and(|other| {
                let attempts = || state.attempts_of_job(other);
                let healthy =
                    attempts().filter(|it| it.is_healthy() && !it.discarded).count() as u64;
                match (other.phase, other.spec().kind) {
                    (JobPhase::Completed, _) => true,
                    _ if is_updating(other) => false,
                    (JobPhase::Running, JobKind::Service) => healthy >= other.spec().instances(),
                    (JobPhase::Running, JobKind::System) => healthy >= other.tally.live().into(),
                    _ => false,
                }
            })
    })
}

/// A replacement that is called off leaves the instance with the copy that it had.
fn is_called_off(state: &State, job: &Job, attempt: &Attempt) -> bool {
    let mut copies = state.attempts_of_instance(job, &attempt.group, attempt.index);
    copies.any(|old| old.seq < attempt.seq && old.is_staying())
}

fn eviction(state: &State, now: Timestamp, job: &Job, evicted: &JobEvicted) -> Checked {
    let attempt = state.attempt(evicted.attempt).ok_or("an unknown attempt is evicted")?;
    let Some(group) = job.spec().groups.get(&evicted.group) else { return Ok(()) };
    let peers = || state.attempts_of_job(job).filter(|other| other.group == evicted.group);

    match (evicted.reason, job.rollout().map(|rollout| rollout.state)) {
        (EvictionReason::Updated, _) if is_called_off(state, job, attempt) => Ok(()),
        (EvictionReason::Updated, _) if job.is_canary_in_place(attempt) => {
            let (named, most) = (job.canaries_in_place(&evicted.group), group.life.update.canary);
            ensure(named.len() <= most as usize, || format!("{named:?} are over {most} canaries"))
        }
        (
            EvictionReason::Updated,
            Some(RolloutState::Canary | RolloutState::Promotable | RolloutState::Failed),
        ) => Err("an instance is replaced by a rollout that is not to go on".into()),
        (EvictionReason::Updated, Some(RolloutState::Rolling)) if attempt.is_healthy() => {
            let is_leaving = |other: &Attempt| {
                other.eviction == Some(EvictionReason::Updated)
                    && other.is_live()
                    && !other.superseded
                    && !job.is_surplus(other)
                    && !is_called_off(state, job, other)
            };
            let leaving = peers().filter(|other| is_leaving(other)).count() as u32;
            let allowed = group.life.update.max_parallel;
            let is_replaced = peers()
                .any(|new| new.index == attempt.index && new.seq > attempt.seq && new.is_healthy());
            ensure(allowed == 0 || leaving < allowed || is_replaced, || {
                "a rollout exceeds max_parallel".into()
            })
        }
        (EvictionReason::Drained | EvictionReason::Rebalanced, _)
            if job.spec().kind == JobKind::Service
                && group.when_cut_off == WhenCutOff::KeepRunning =>
        {
            let drain = state.host(&evicted.host).and_then(|host| host.drain);
            let is_replaced = peers()
                .any(|new| new.index == attempt.index && new.seq > attempt.seq && new.is_healthy());
            let is_late = drain.is_some_and(|drain| drain.deadline <= now);
            // Its own version may allow one copy only, or the one that a halted rollout puts back.
            let versions = job.standby().into_iter().chain(job.version(attempt.version));
            let mut groups = versions.filter_map(|it| it.spec.groups.get(&attempt.group));
            let stops_first = group.hands_over_data()
                || groups.any(|old| old.when_cut_off == WhenCutOff::Stop || old.hands_over_data());
            ensure(is_replaced || is_late || stops_first || !attempt.is_healthy(), || {
                "a move stops an instance before its replacement is healthy".into()
            })
        }
        (EvictionReason::LaunchDeadline, _) => {
            let deadline = job.version(attempt.version).and_then(|own| {
                let asked = own.spec.groups.get(&attempt.group)?.launch_deadline_ms;
                Some(attempt.placed_time + asked.unwrap_or(Millis::seconds(300)))
            });
            let is_overdue = deadline.is_some_and(|deadline| deadline <= now);
            let runs = attempt.status.state == orch_core::InstanceState::Running;
            ensure(is_overdue && !runs, || "the launch deadline strikes without cause".into())
        }
        _ => Ok(()),
    }
}
