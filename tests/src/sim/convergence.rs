//! What must be true once the faults have ended. It is worked out from users' commands and from
//! the machines themselves, with none of the controllers' reasoning.

use std::collections::{BTreeMap, BTreeSet};

use orch_core::{
    EndReason, Fact, HostState, InstanceState, JobKey, JobPhase, Name, State,
    spec::{GroupSpec, JobKind, TaintEffect},
    state::{Attempt, Host, Job},
};

use super::{Checked, World, agent, ensure, machine::Process, places};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Wish {
    Run,
    Stop,
    Vanish,
}

pub(super) fn check(world: &World) -> Checked {
    let state = world.servers.store.state();
    ensure(world.clients.all_answered(), || "a command has no answer".into())?;
    ensure(state.offers().len() == 0, || "an offer is open".into())?;
    world.servers.check_one_digest()?;
    check_one_copy(world, |_| true)?;
    for host in &world.hosts {
        ensure(host.is_connected(&world.time), || format!("{} has no session", host.name))?;
        check_host(state, host).map_err(|problem| format!("host {}: {problem}", host.name))?;
    }
    for (key, wish) in wishes(world) {
        let checked = match (wish, state.job(key)) {
            (Wish::Vanish, None) => Ok(()),
            (Wish::Stop, Some(job)) if job.phase == JobPhase::Stopped => Ok(()),
            (Wish::Run, Some(job)) => check_job(state, job),
            (_, job) => Err(format!("it is to {wish:?}, and is {:?}", job.map(|job| job.phase))),
        };
        checked.map_err(|problem| format!("job {key}: {problem}"))?;
    }
    Ok(())
}

/// No instance has processes of two attempts, among those that `counts`.
pub(super) fn check_one_copy(world: &World, counts: fn(&Process) -> bool) -> Checked {
    let mut attempts = BTreeMap::new();
    let running = world.hosts.iter().flat_map(|host| host.machine.running());
    for (run, process) in running.filter(|(_, process)| counts(process)) {
        let first = *attempts.entry(&process.instance).or_insert(run.attempt);
        ensure(first == run.attempt, || {
            format!("{} runs as both {first} and {}", process.instance.join("/"), run.attempt)
        })?;
    }
    Ok(())
}

/// The last word on each job.
fn wishes(world: &World) -> BTreeMap<&JobKey, Wish> {
    let mut wishes = BTreeMap::new();
    for event in world.servers.store.events() {
        let wish = match &event.fact {
            Fact::JobSubmitted(_) => Wish::Run,
            Fact::JobStopRequested(stop) if !stop.purge => Wish::Stop,
            Fact::JobStopRequested(_) | Fact::JobRetired(_) => Wish::Vanish,
            Fact::JobPurged(_) if event.request.is_some() => Wish::Vanish,
            _ => continue,
        };
        wishes.extend(event.fact.job().map(|job| (job, wish)));
    }
    wishes
}

/// The log tells the truth about the machine.
fn check_host(state: &State, real: &agent::Host) -> Checked {
    let host = state.host(&real.name).ok_or("it never joined")?;
    let machine = &real.machine;
    ensure(host.state == HostState::Ready, || "it is lost".into())?;
    ensure(host.info.capacity == machine.capacity, || "its size is out of date".into())?;
    ensure(host.obstacles.is_empty(), || format!("{:?} still stand", host.obstacles))?;
    ensure(machine.outside_ports.is_empty() && !machine.disk_full, || "a fault lasts".into())?;
    let (mut logged, mut live) = (BTreeSet::new(), BTreeSet::new());
    for attempt in state.attempts_on(host) {
        let settled = attempt.status.is_healthy() && attempt.eviction.is_none();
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
            machine.has_succeeded(attempt.id, task as u32) || real.is_sidecar(attempt.id, task)
        };
        let truthful = attempt.status.state != InstanceState::Succeeded
            || (0..attempt.status.tasks.len().max(1)).all(did);
        ensure(truthful, || format!("attempt {} did not really succeed", attempt.id))?;
    }
    Ok(())
}

#[derive(Default)]
struct Instances {
    running: usize,
    failed: usize,
    /// They fit nowhere.
    waiting: usize,
    /// The gang is short, so none of the job can start.
    is_short: bool,
}

fn check_job(state: &State, job: &Job) -> Checked {
    let mut all = Instances::default();
    // The only group with a minimum comes first.
    for (name, group) in &job.spec().groups {
        let waited = all.waiting;
        check_group(state, job, (name, group), &mut all)?;
        let (waits, explained) = (all.waiting > waited, job.blocked.contains_key(name));
        ensure(waits == explained, || format!("{name} waits: {waits}; explained: {explained}"))?;
    }
    ensure(all.running == job.tally.live() as usize, || "a surplus attempt lives".into())?;
    ensure(!all.is_short || all.running == 0, || "part of a gang holds room".into())?;
    let right: &[JobPhase] = match (job.spec().kind, all) {
        (JobKind::Batch, Instances { waiting: 0, failed: 0, .. }) => &[JobPhase::Completed],
        (JobKind::Batch, Instances { waiting: 0, .. }) => &[JobPhase::Failed],
        (_, Instances { running: 1.., .. }) => &[JobPhase::Running],
        (JobKind::Service | JobKind::System, Instances { waiting: 1.., .. }) => {
            &[JobPhase::Pending]
        }
        _ => &[JobPhase::Pending, JobPhase::Running],
    };
    ensure(right.contains(&job.phase), || format!("it is {}, not {right:?}", job.phase))
}

fn check_group(
    state: &State,
    job: &Job,
    (name, group): (&Name, &GroupSpec),
    all: &mut Instances,
) -> Checked {
    let kind = job.spec().kind;
    let count = if kind == JobKind::System { state.hosts().len() as u32 } else { group.count };
    let mut waiting = Vec::new();
    for index in 0..count {
        let may_host = |host: &Host| kind != JobKind::System || host.ordinal == index;
        let is_current = |attempt: &&Attempt| {
            let placed = job.version(attempt.version).and_then(|own| own.spec.groups.get(name));
            placed.is_some_and(|placed| placed.runs_like(group))
        };
        let latest = state.attempts_of_instance(job, name, index).last().map(AsRef::as_ref);
        let latest = latest.filter(is_current);
        match (kind, latest.map(|attempt| (attempt.status.state, attempt.status.reason))) {
            (JobKind::Batch, Some((InstanceState::Running, _))) => return Err("it works on".into()),
            (JobKind::Batch, Some((InstanceState::Succeeded, _))) => {}
            (
                JobKind::Batch,
                Some((InstanceState::Failed, _) | (_, Some(EndReason::SupervisorDied))),
            ) => {
                all.failed += 1;
            }
            (_, Some((InstanceState::Running, _))) => {
                let host = latest.and_then(|attempt| state.host(&attempt.host));
                let belongs = |host: &Host| {
                    may_host(host)
                        && places::qualifies(host, group, TaintEffect::NoExecute)
                        && places::gets_along(state, host, job)
                };
                ensure(host.is_some_and(|host| belongs(host)), || {
                    format!("{name}/{index} strayed")
                })?;
                all.running += 1;
            }
            _ => waiting.push(index),
        }
    }
    let hosts =
        state.hosts().filter(|host| places::qualifies(host, group, TaintEffect::NoSchedule));
    let hosts: Vec<_> =
        hosts.filter(|host| kind != JobKind::System || waiting.contains(&host.ordinal)).collect();
    let waiting = if kind == JobKind::System { hosts.len() } else { waiting.len() };
    let lacking = u64::from((group.min_available + waiting as u32).saturating_sub(count));
    let room: u64 = hosts.iter().map(|host| places::on(state, host, job, name, group)).sum();
    let room = room.min(places::under_cap(state, job, group));
    ensure(waiting == 0 || all.is_short || room < lacking.max(1), || {
        format!("{name} waits, and {room} of it would fit")
    })?;
    all.waiting += waiting;
    all.is_short |= lacking > 0;
    Ok(())
}
