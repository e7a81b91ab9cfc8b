//! What must be true once the faults have ended. It is worked out from users' commands and from
//! the machines themselves, with none of the controllers' reasoning.

mod jobs;

use std::collections::{BTreeMap, BTreeSet};

use orch_core::{
    Fact, HostState, InstanceState, JobKey, JobPhase, JobPhaseChanged, Millis, State, Timestamp,
    spec::{Hook, JobKind},
    state::Attempt,
};

use super::{
    Checked, World,
    agent::{self, machine::Process},
    ensure,
    workload::{is_sick, triggers::TICK},
};

/// For what a drain's deadline has evicted to end.
const LONGEST_STOP: Millis = Millis::seconds(25);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Wish {
    Run,
    Reach(JobPhase),
    Vanish,
}

pub(super) fn check(world: &World) -> Checked {
    let state = world.servers.store.state();
    ensure(world.clients.all_answered(), || "a command has no answer".into())?;
    ensure(state.offers().len() == 0, || "an offer is open".into())?;
    world.servers.check_one_digest()?;
    check_one_copy(world, |_| true)?;
    world.check_disks()?;
    world.check_storages()?;
    world.check_membership()?;
    ensure(state.format() == world.servers.settings.understands, || "the format is old".into())?;
    let is_busy = state.watches().all().any(|it| it.deadline.is_some() || !it.outbox.is_empty());
    ensure(!is_busy, || "a watch has yet to expire or to act".into())?;
    for host in &world.hosts {
        ensure(host.is_connected(&world.time), || format!("{} has no session", host.name))?;
        check_host(state, host, world.servers.store.rollbacks > 0)
            .map_err(|problem| format!("host {}: {problem}", host.name))?;
    }
    for (key, wish) in wishes(world) {
        let checked = match (wish, state.job(key)) {
            (Wish::Vanish, None) => Ok(()),
            (_, Some(job)) if job.phase.is_finished() && job.spec().life.ttl_ms.is_some() => {
                Err("it outlives its ttl".into())
            }
            (Wish::Reach(phase), Some(job)) if job.phase == phase && job.tally.live() == 0 => {
                Ok(())
            }
            (Wish::Run, Some(job)) => jobs::check(state, job),
            (_, job) => Err(format!("it is to {wish:?}, and is {:?}", job.map(|job| job.phase))),
        };
        checked.map_err(|problem| format!("job {key}: {problem}"))?;
    }
    Ok(())
}

/// What must hold in the calm, before drains are called off and schedules disabled.
pub(super) fn check_deadlines(state: &State, now: Timestamp) -> Checked {
    for host in state.hosts() {
        let is_late = host.drain.is_some_and(|drain| drain.deadline + LONGEST_STOP < now);
        ensure(!is_late, || format!("the drain of {} outlasts its deadline", host.name))?;
    }
    state.runs().templates().try_for_each(|(key, template)| {
        let stalls = template.schedule.is_some() && template.ticked_until + TICK + TICK < now;
        ensure(!stalls, || format!("the schedule of {key} has stalled"))
    })
}

/// No instance has processes of two attempts, among those that `counts`.
pub(super) fn check_one_copy(world: &World, counts: impl Fn(&Process) -> bool) -> Checked {
    let mut attempts = BTreeMap::new();
    let store = &world.servers.store;
    // A log that went back may number its hosts anew, and a system job's instances with them.
    let is_renumbered = |name: &str| {
        let mut jobs = store.state().jobs().filter(|_| store.rollbacks > 0);
        jobs.any(|job| *job.key.name == *name && job.spec().kind == JobKind::System)
    };
    let running =
        world.hosts.iter().flat_map(|host| host.machine.running().map(|it| (host.id, it)));
    for (host, (run, process)) in running.filter(|(_, (_, process))| counts(process)) {
        let host = is_renumbered(&process.instance[0]).then_some(host);
        let first = *attempts.entry((&process.instance, host)).or_insert(run.attempt);
        ensure(first == run.attempt, || {
            format!("{} runs as both {first} and {}", process.instance.join("/"), run.attempt)
        })?;
    }
    Ok(())
}

/// The last word on each job, from a user or a policy.
fn wishes(world: &World) -> BTreeMap<&JobKey, Wish> {
    let (mut wishes, suspended) = (BTreeMap::new(), Wish::Reach(JobPhase::Suspended));
    let mut completing = BTreeSet::new();
    for event in world.servers.store.events() {
        if let Fact::JobStopRequested(stop) = &event.fact {
            completing.remove(&stop.job);
        } else if let Fact::JobPhaseChanged(JobPhaseChanged { job, phase, .. }) = &event.fact {
            if *phase == JobPhase::Completing {
                completing.insert(job);
            } else if completing.remove(job)
                && !matches!(phase, JobPhase::Completed | JobPhase::Stopping)
            {
                wishes.insert(job, Wish::Run);
            }
        }
        let wish = match &event.fact {
            Fact::JobSubmitted(it) if wishes.get(&it.job) == Some(&suspended) => continue,
            Fact::JobSubmitted(it) if it.keeps_results => continue,
            // It has done enough, and the phase that follows says if it is given more.
            Fact::JobSubmitted(it) if completing.contains(&it.job) => continue,
            Fact::JobSubmitted(_) => Wish::Run,
            Fact::JobPhaseChanged(changed) => match changed.phase {
                JobPhase::Suspending => suspended,
                JobPhase::Completing => Wish::Reach(JobPhase::Completed),
                JobPhase::Stopping => Wish::Reach(JobPhase::Failed),
                // A host that has run it since shows that a log which went back lost its resumption.
                JobPhase::Pending if event.actor.as_str().starts_with("host:") => Wish::Run,
                JobPhase::Pending if event.request.is_some() || changed.retries == Some(0) => {
                    Wish::Run
                }
                _ => continue,
            },
            Fact::JobStopRequested(stop) if !stop.purge => Wish::Reach(JobPhase::Stopped),
            Fact::JobStopRequested(_) | Fact::JobRetired(_) => Wish::Vanish,
            Fact::JobPurged(_) if event.request.is_some() => Wish::Vanish,
            _ => continue,
        };
        wishes.extend(event.fact.job().map(|job| (job, wish)));
    }
    wishes
}

/// The log tells the truth about the machine.
fn check_host(state: &State, real: &agent::Host, has_gone_back: bool) -> Checked {
    let host = state.host(&real.name).ok_or("it never joined")?;
    let machine = &real.machine;
    ensure(host.state == HostState::Ready, || "it is lost".into())?;
    ensure(host.info.capacity == machine.capacity, || "its size is out of date".into())?;
    ensure(host.obstacles.is_empty(), || format!("{:?} still stand", host.obstacles))?;
    ensure(machine.outside_ports.is_empty() && !machine.disk_full, || "a fault lasts".into())?;
    let (mut logged, mut live) = (BTreeSet::new(), BTreeSet::new());
    for attempt in state.attempts_on(host) {
        let version = state.job(&attempt.job).and_then(|job| job.version(attempt.version));
        let is_well = !version.is_some_and(|it| is_sick(&it.spec.groups[&attempt.group]));
        let is_unprobed =
            attempt.status.message.as_ref().is_some_and(|it| it.contains("yet to pass"));
        let settled = attempt.is_staying() && attempt.is_healthy() == is_well && !is_unprobed;
        ensure(settled, || format!("attempt {} is {}", attempt.id, attempt.status.state))?;
        let tasks = attempt.status.tasks.iter().filter(|task| task.state == InstanceState::Running);
        logged.extend(tasks.map(|task| (attempt.id, task.pid)));
        live.insert(attempt.id);
    }
    let running: BTreeSet<_> =
        machine.running().map(|(run, process)| (run.attempt, Some(process.pid))).collect();
    ensure(running == logged, || format!("it runs {running:?}, and the log says {logged:?}"))?;
    ensure(machine.journal.attempts() == live, || "its journal differs from what it runs".into())?;
    for attempt in state.attempts().filter(|attempt| attempt.host == host.name) {
        let did = |task| {
            machine.has_succeeded(attempt.id, task as u32)
                || real.is_sidecar(attempt.id, task)
                || is_cut_short(state, attempt, task)
                // A log that went back takes a result under a new ID if it has used the old one.
                || (has_gone_back && machine.has_succeeded_under_another_id(attempt))
        };
        let truthful = attempt.status.state != InstanceState::Succeeded
            || (0..attempt.status.tasks.len().max(1)).all(did);
        ensure(truthful, || format!("attempt {} did not really succeed", attempt.id))?;
    }
    Ok(())
}

/// An eviction during a poststop task does not undo the work before it.
fn is_cut_short(state: &State, attempt: &Attempt, task: usize) -> bool {
    let version = state.job(&attempt.job).and_then(|job| job.version(attempt.version));
    let task = version.and_then(|it| it.spec.groups[&attempt.group].tasks.values().nth(task));
    attempt.eviction.is_some() && task.is_some_and(|task| task.role.hook == Some(Hook::Poststop))
}
