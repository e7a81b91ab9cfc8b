//! Where a job that is meant to run must have come to rest.

use std::sync::Arc;

use orch_core::{
    InstanceState, JobPhase, Name, RolloutState, State,
    spec::{GroupSpec, JobKind, TaintEffect, Trigger, Until},
    state::{Attempt, Host, Job},
};

use crate::{Checked, ensure, places, promises, workload::named_volumes::is_within_reach};

#[derive(Default)]
struct Instances {
    running: usize,
    succeeded: u64,
    succeeded_in_gang: u32,
    /// They fit nowhere.
    waiting: usize,
    /// They run where they no longer belong, for want of another place.
    stranded: usize,
    /// The gang is short, so none of the job can start.
    is_short: bool,
}

pub(super) fn check(state: &State, job: &Job) -> Checked {
    if job.spec().is_template() {
        let waits = state.runs().of(&job.key).is_some_and(|runs| !runs.waiting.is_empty());
        ensure(!waits || !promises::has_room(state, job.spec()), || "a run is forgotten".into())?;
        return check_phase(job, &[JobPhase::Running]);
    }
    // A version that alters no result has left it as it had finished.
    if job.phase == JobPhase::Completed && job.current().seq > job.phase_seq {
        return Ok(());
    }
    if !job.life.released && !job.spec().life.depends_on.is_empty() {
        return check_held(state, job);
    }
    if job.spec().scheduling.every_host && job.phase.is_finished() {
        return check_swept(state, job);
    }
    let has_failures = state
        .attempts_of_job(job)
        .any(|it| it.has_failed() && counts(job, it) && it.eviction.is_none());
    if job.spec().life.fails_together && has_failures {
        return check_phase(job, &[JobPhase::Failed]);
    }
    if job.spec().life.followed().next().is_some() {
        return check_follower(state, job);
    }
    check_rollout(state, job)?;
    check_policies(state, job)?;
    let mut all = Instances::default();
    // The only group with a minimum comes first.
    for (name, group) in job.spec().groups.iter().filter(|(name, _)| may_start(state, job, name)) {
        let waited = all.waiting + all.stranded;
        check_group(state, job, (name, group), &mut all)?;
        let (waits, explained) =
            (all.waiting + all.stranded > waited, job.blocked.contains_key(name));
        ensure(waits == explained, || format!("{name} waits: {waits}; explained: {explained}"))?;
    }
    let live = job.tally.live() as usize;
    ensure(all.running == live, || "a surplus attempt lives".into())?;
    ensure(!all.is_short || all.running == 0, || "part of a gang holds room".into())?;
    check_phase(
        job,
        match (job.spec().kind, &all) {
            // It has not ended, so it has had no host yet.
            (JobKind::Batch, Instances { waiting: 0, .. }) if job.spec().is_per_host() => {
                ensure(all.succeeded == 0, || "it has run on every host, and goes on".into())?;
                &[JobPhase::Pending]
            }
            (JobKind::Batch, Instances { waiting: 0, .. }) if is_success(job, &all) => {
                &[JobPhase::Completed]
            }
            (JobKind::Batch, Instances { waiting: 0, .. }) => &[JobPhase::Failed],
            (_, Instances { running: 1.., .. }) => &[JobPhase::Running],
            (JobKind::Service | JobKind::System, Instances { waiting: 1.., .. }) if live == 0 => {
                &[JobPhase::Pending]
            }
            _ => &[JobPhase::Pending, JobPhase::Running],
        },
    )
}

/// It rests only if each instance has its result, fits nowhere, or waits for a job that may go on.
fn check_follower(state: &State, job: &Job) -> Checked {
    let (group, spec) = job.spec().groups.iter().next().ok_or("it has no group")?;
    let result = |index| {
        let latest = state.attempts_of_instance(job, group, index).last();
        let ended =
            latest.filter(|it| counts(job, it)).map(|it| (it.status.state, it.has_failed()));
        let succeeded = ended.is_some_and(|(end, _)| end == InstanceState::Succeeded);
        (succeeded || job.has_retired_result(group, index), ended.is_some_and(|it| it.1))
    };
    let open: Vec<u32> = (0..spec.count).filter(|it| result(*it) == (false, false)).collect();
    if job.phase.is_finished() {
        let is_whole = (0..spec.count).all(|index| result(index).0);
        return check_phase(job, &[if is_whole { JobPhase::Completed } else { JobPhase::Failed }]);
    }
    let mut others = job.spec().life.followed().map(|name| job.key.sibling(name));
    let may_go_on =
        others.any(|it| state.job(&it).map_or(!state.knows(&it), |it| !it.phase.is_finished()));
    let is_free = open.iter().any(|index| promises::is_let_through(state, job, *index));
    let has_cause = if is_free { !job.blocked.is_empty() } else { may_go_on && !open.is_empty() };
    ensure(has_cause && job.tally.live() == 0, || format!("it rests with {open:?} still to run"))
}

/// A job on every host completes only if it has succeeded wherever it was placed.
fn check_swept(state: &State, job: &Job) -> Checked {
    let placed = state.attempts_of_job(job).filter(|it| !it.superseded && job.counts(it));
    let ends: Vec<_> = placed.map(|it| it.status.state).collect();
    let is_whole = !ends.is_empty() && ends.iter().all(|it| *it == InstanceState::Succeeded);
    let has_policies = job.spec().groups.keys().any(|it| job.spec().policies_of(it).count() > 0);
    ensure(job.phase != JobPhase::Completed || is_whole || has_policies, || {
        format!("it has completed with {ends:?}")
    })
}

fn check_phase(job: &Job, right: &[JobPhase]) -> Checked {
    ensure(right.contains(&job.phase), || format!("it is {}, not {right:?}", job.phase))
}

fn is_success(job: &Job, all: &Instances) -> bool {
    let (spec, main) = (job.spec(), job.spec().groups.iter().next());
    match (spec.life.min_success, main.filter(|(_, group)| group.min_available > 0)) {
        (Some(least), _) => all.succeeded >= least.into(),
        (None, Some((_, gang))) => all.succeeded_in_gang >= gang.min_available,
        (None, None) => all.succeeded == spec.instances(),
    }
}

/// It waits for another job, or has failed because that one did.
fn check_held(state: &State, job: &Job) -> Checked {
    let has_begun = state.attempts_of_job(job).any(|it| it.seq > job.life.resumed_seq);
    ensure(!has_begun, || "it has begun before what it depends on".into())?;
    if job.phase == JobPhase::Failed {
        let why = job.message.as_deref().unwrap_or_default();
        return ensure(why.starts_with("it depends on"), || format!("it failed with {why:?}"));
    }
    check_waits(state, job, &job.spec().life.depends_on)?;
    check_phase(job, &[JobPhase::Pending])
}

fn check_waits(state: &State, job: &Job, dependencies: &[Name]) -> Checked {
    let has_ended = dependencies.iter().map(|name| job.key.sibling(name)).any(|key| {
        state.retired().get(&key).is_some()
            || state.job(&key).is_some_and(|it| it.phase.is_finished())
    });
    let is_free = has_ended || promises::are_ready(state, job, dependencies);
    ensure(!is_free, || "it waits for a job that is ready or has ended".into())
}

/// A rollout rests only where a user is to decide, or another job is not ready.
fn check_rollout(state: &State, job: &Job) -> Checked {
    let Some(rollout) = job.rollout() else { return Ok(()) };
    if !rollout.awaits.is_empty() {
        return check_waits(state, job, &rollout.awaits);
    }
    let mut strategies = job.spec().groups.values().map(|group| group.life.update);
    let is_stuck = match rollout.state {
        RolloutState::Rolling | RolloutState::Canary => true,
        RolloutState::Promotable => {
            rollout.canaries.keys().all(|name| job.spec().groups[name].life.update.auto_promote)
        }
        // A revert that would start on an empty volume is left to a user.
        RolloutState::Failed if job.spec().groups.values().any(GroupSpec::claims_volumes) => false,
        RolloutState::Failed => rollout.fallback.is_some() && strategies.all(|it| it.auto_revert),
        _ => false,
    };
    ensure(!is_stuck, || format!("its rollout is stuck as {}", rollout.state))
}

/// No policy is left with something to act on.
fn check_policies(state: &State, job: &Job) -> Checked {
    ensure(job.life.delayed.is_empty(), || "an action is still delayed".into())?;
    let has_policy = |group: &Name, trigger| {
        job.spec().policies_of(group).any(|policy| {
            (policy.on.contains(&trigger) || policy.on.contains(&Trigger::Any))
                && (trigger != Trigger::Pending || policy.timeout_ms.is_some())
        })
    };
    let is_overdue = job.blocked.keys().any(|group| has_policy(group, Trigger::Pending));
    ensure(!is_overdue, || "its policy on pending has not acted".into())?;
    let mut failed = state
        .attempts_of_job(job)
        .filter(|it| it.has_failed() && it.eviction.is_none() && !it.superseded)
        .filter(|it| counts(job, it) && !job.is_surplus(it));
    let is_missed =
        job.phase.is_active() && failed.any(|it| has_policy(&it.group, Trigger::TaskFailed));
    ensure(!is_missed, || "its policy on task_failed has not acted".into())
}

fn may_start(state: &State, job: &Job, name: &Name) -> bool {
    let of = |group: &Name| {
        let attempts = state.attempts_of_job(job);
        attempts.filter(|it| it.group == *group && !it.discarded).collect::<Vec<_>>()
    };
    let Some(dependency) = &job.spec().groups[name].life.depends_on else { return true };
    let is_ready = |attempt: &Attempt| {
        attempt.status.state == InstanceState::Succeeded
            || (dependency.until == Until::Healthy && attempt.is_healthy())
    };
    !of(name).is_empty()
        || dependency.groups.iter().all(|other| {
            let GroupSpec { count, min_available, .. } = job.spec().groups[other];
            let needed = if min_available > 0 { min_available } else { count };
            of(other)
                .into_iter()
                .filter(|it| is_ready(it) && (it.is_live() || it.index < count))
                .count()
                + job.retired_successes_of(other) as usize
                >= needed as usize
        })
}

fn is_current(job: &Job, attempt: &Attempt) -> bool {
    if promises::does_the_same_work(job, attempt) {
        return !attempt.has_failed() || !job.is_outdated(attempt);
    }
    let placed = job.version(attempt.version).filter(|own| own.spec.kind == job.spec().kind);
    let placed = placed.and_then(|own| own.spec.groups.get(&attempt.group));
    placed.zip(job.spec().groups.get(&attempt.group)).is_some_and(|(old, new)| old.runs_like(new))
}

/// Whether its result stands.
fn counts(job: &Job, attempt: &Attempt) -> bool {
    let is_forgiven = attempt.has_failed() && attempt.updated_seq < job.life.resumed_seq;
    let count = job.spec().groups.get(&attempt.group).map_or(0, |group| group.count);
    let exists =
        attempt.index < count || job.spec().kind != JobKind::Batch || job.spec().is_per_host();
    is_current(job, attempt) && exists && !attempt.discarded && !is_forgiven
}

/// Its host no longer suits it, though no taint expels it, and no other host could take it.
fn is_stranded(state: &State, job: &Job, group: &GroupSpec, attempt: &Attempt) -> bool {
    let Some(own) = state.host(&attempt.host) else { return false };
    let is_expelled = group.rules.tolerations.is_empty()
        && own.marks.taints.iter().any(|taint| taint.effect == TaintEffect::NoExecute);
    let is_earlier_twin = |it: &Arc<Attempt>| {
        (&it.job, &it.group) == (&attempt.job, &attempt.group) && it.id < attempt.id
    };
    let suits = places::qualifies(own, group, TaintEffect::NoExecute)
        && places::gets_along(state, own, job)
        && (group.rules.distinct.is_empty() || !state.attempts_on(own).any(is_earlier_twin));
    let is_bound = job.spec().kind == JobKind::System || group.claims_volumes();
    // During a halted rollout, what would follow it is of the older version, and of that size.
    let next = job.successor_of(attempt).spec.groups.get(&attempt.group).unwrap_or(group);
    let next = GroupSpec { rules: group.rules.clone(), ..next.clone() };
    let has_place = !is_bound
        && state.hosts().any(|host| {
            places::on(state, host, job, &attempt.group, &next) > 0
                && is_within_reach(state, Some(job), group, host)
        });
    job.blocked.contains_key(&attempt.group) && !(is_expelled || suits || has_place)
}

fn check_running(state: &State, job: &Job, group: &GroupSpec, attempt: &Attempt) -> Checked {
    let what = format!("{}/{}", attempt.group, attempt.index);
    ensure(job.spec().kind != JobKind::Batch, || format!("{what} works on"))?;
    ensure(attempt.moving.is_none(), || format!("{what} has yet to move"))?;
    ensure(!attempt.discarded, || format!("{what} was not restarted"))?;
    let halted = job.rollout().filter(|it| {
        !it.awaits.is_empty() || matches!(it.state, RolloutState::Promotable | RolloutState::Failed)
    });
    if !is_current(job, attempt) {
        return ensure(halted.is_some(), || format!("{what} is left on an old version"));
    }
    // A service's halted rollout leaves it under the rules that it has had since it was last healthy.
    let first = halted
        .filter(|_| job.spec().kind == JobKind::Service && attempt.index < group.count)
        .map_or(job.current().number, |it| attempt.version.max(it.fallback.unwrap_or(0)));
    let versions = job.versions.iter().filter(|version| version.number >= first);
    let groups: Vec<_> = versions.filter_map(|it| it.spec.groups.get(&attempt.group)).collect();
    // Of two that conflict, one has to go, and stays only while it has no other place.
    let is_leaving = |other: &Job| other.key != job.key && !other.blocked.is_empty();
    let belongs = |host: &Host| {
        (job.spec().kind != JobKind::System || host.ordinal == attempt.index)
            && groups.iter().any(|group| places::qualifies(host, group, TaintEffect::NoExecute))
            && places::gets_along_with(state, host, job, |other| !is_leaving(other))
    };
    ensure(state.host(&attempt.host).is_some_and(|host| belongs(host)), || {
        format!("{what} strayed")
    })
}

fn check_group(
    state: &State,
    job: &Job,
    (name, group): (&Name, &GroupSpec),
    all: &mut Instances,
) -> Checked {
    let (kind, is_per_host) = (job.spec().kind, job.spec().is_per_host());
    let count = if is_per_host { state.hosts().len() as u32 } else { job.count_of(name) };
    let retries = group.life.reschedule.and_then(|policy| policy.attempts).unwrap_or(0);
    let mut waiting = Vec::new();
    for index in 0..count {
        let copies = || state.attempts_of_instance(job, name, index);
        // A replacement may have come and gone beside the attempt that is to move.
        match copies().rfind(|it| it.is_live()).or(copies().last()) {
            Some(live) if live.is_live() && is_stranded(state, job, group, live) => {
                all.stranded += 1;
                all.running += 1;
            }
            Some(live) if live.is_live() => {
                check_running(state, job, group, live)?;
                all.running += 1;
            }
            Some(ended) if kind == JobKind::Batch && counts(job, ended) => {
                if ended.status.state == InstanceState::Succeeded {
                    all.succeeded += 1;
                    all.succeeded_in_gang += u32::from(group.min_available > 0);
                } else if !ended.has_failed() || ended.failures < retries {
                    waiting.push(index);
                }
            }
            None if job.has_retired_result(name, index) => {
                all.succeeded += 1;
                all.succeeded_in_gang += u32::from(group.min_available > 0);
            }
            _ => waiting.push(index),
        }
    }
    let hosts =
        state.hosts().filter(|host| places::qualifies(host, group, TaintEffect::NoSchedule));
    let hosts = hosts.filter(|host| is_within_reach(state, None, group, host));
    let homes = state.homes(job, name);
    // An instance without a home goes to a host that has the job's data and none of its instances.
    let mut vacant = homes.vacant().into_iter();
    let bound: Vec<_> = waiting.iter().map(|it| homes.of(*it).or_else(|| vacant.next())).collect();
    let hosts = hosts.filter(|host| {
        !group.claims_volumes() || bound.iter().any(|home| home.is_none_or(|it| *it == host.name))
    });
    let hosts: Vec<_> =
        hosts.filter(|host| !is_per_host || waiting.contains(&host.ordinal)).collect();
    // A system job's instance may come back to a host that takes nothing new.
    let returns = |host: &&Arc<Host>| {
        waiting.contains(&host.ordinal)
            && state.attempts_of_instance(job, name, host.ordinal).next().is_some()
            && places::qualifies(host, group, TaintEffect::NoExecute)
            && !places::qualifies(host, group, TaintEffect::NoSchedule)
    };
    let returning = state.hosts().filter(returns).take_while(|_| job.blocked.contains_key(name));
    let waiting = if is_per_host { hosts.len() + returning.count() } else { waiting.len() };
    let lacking = u64::from((group.min_available + waiting as u32).saturating_sub(count));
    let room_for = |group: &GroupSpec| {
        let room: u64 = hosts.iter().map(|host| places::on(state, host, job, name, group)).sum();
        room.min(places::under_cap(state, job, group))
    };
    // During a halted rollout, what waits may be of either version.
    let standby = job.standby().and_then(|version| version.spec.groups.get(name));
    let standby = standby.map(|old| GroupSpec { rules: group.rules.clone(), ..old.clone() });
    let fits_both = |host: &&&Arc<Host>| {
        standby.iter().chain([group]).all(|it| places::on(state, host, job, name, it) > 0)
    };
    let room = match is_per_host && !hosts.iter().any(|host| fits_both(&host)) {
        true => 0,
        false => standby.as_ref().map_or(u64::MAX, room_for).min(room_for(group)),
    };
    ensure(waiting == 0 || all.is_short || room < lacking.max(1), || {
        format!("{name} waits, and {room} of it would fit")
    })?;
    all.waiting += waiting;
    all.is_short |= lacking > 0;
    Ok(())
}
