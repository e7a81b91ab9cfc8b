//! Where an instance could go, for the rules that the workload uses.

use orch_core::{
    Dimension, State,
    spec::{GroupSpec, TaintEffect},
    state::{Attempt, Host, Job},
};

/// Whether the host's label and taints let the group be there, minding taints from `weakest` up.
pub(super) fn qualifies(host: &Host, group: &GroupSpec, weakest: TaintEffect) -> bool {
    let rules = &group.rules;
    let is_tainted = host.marks.taints.iter().any(|taint| taint.effect >= weakest);
    rules.constraints.iter().all(|it| host.marks.labels.get(&it.attribute) == Some(&it.value))
        && !(is_tainted && rules.tolerations.is_empty())
}

/// Whether the jobs on the host suit this one, and it suits them.
pub(super) fn gets_along(state: &State, host: &Host, job: &Job) -> bool {
    gets_along_with(state, host, job, |_| true)
}

/// The same, minding only the conflicts with those that `count`.
pub(super) fn gets_along_with(
    state: &State,
    host: &Host,
    job: &Job,
    count: impl Fn(&Job) -> bool,
) -> bool {
    let residents = || state.attempts_on(host).filter_map(|attempt| state.job(&attempt.job));
    let names = |job: &Job, other: &Job| {
        job.spec().scheduling.conflicts.iter().any(|name| **name == *other.key.name)
    };
    let targets = &job.spec().scheduling.run_with;
    targets.iter().all(|target| residents().any(|other| other.key.name == *target))
        && !residents().any(|other| {
            (count(other) && (names(job, other) || names(other, job))) || replaces(other, job)
        })
}

fn replaces(job: &Job, other: &Job) -> bool {
    job.spec().scheduling.replaces.iter().any(|name| **name == *other.key.name)
}

/// How many more of the group's instances the host could take.
pub(super) fn on(state: &State, host: &Host, job: &Job, name: &str, group: &GroupSpec) -> u64 {
    let here = || state.attempts_on(host);
    let mut ports = here().flat_map(|other| other.ports.values());
    let is_own = |other: &Attempt| other.job == job.key && &*other.group == name;
    let is_distinct = !group.rules.distinct.is_empty();
    if !(qualifies(host, group, TaintEffect::NoSchedule) && gets_along(state, host, job))
        || ports.any(|port| group.static_ports().any(|own| own == *port))
        // One that has lost its place itself keeps away from those that it would replace.
        || (state.attempts_of_job(job).any(|it| it.eviction.is_some())
            && here().filter_map(|it| state.job(&it.job)).any(|other| replaces(job, other)))
        || (is_distinct && here().any(|other| is_own(other)))
    {
        return 0;
    }
    let free = here().fold(host.info.capacity, |free, other| free - other.resources);
    let amounts = free.amounts().into_iter().zip(group.resources().amounts());
    let most = if is_distinct || group.static_ports().next().is_some() { 1 } else { u64::MAX };
    let most = most.min(on_gpus(state, host, group));
    amounts.filter_map(|(free, each)| free.checked_div(each)).fold(most, u64::min)
}

/// How many fit on the host's GPUs, with each instance's largest share first and in the tightest place.
fn on_gpus(state: &State, host: &Host, group: &GroupSpec) -> u64 {
    let asking = group.tasks.values().filter(|task| !task.devices.is_empty());
    let mut shares: Vec<u32> = asking.map(|task| task.gpu.share_millis.unwrap_or(1000)).collect();
    if shares.is_empty() {
        return u64::MAX;
    }
    shares.sort_unstable();
    let left = |id: &orch_core::Name| {
        let grants = state.attempts_on(host).flat_map(|it| &it.devices).filter(|it| it.id == *id);
        grants.fold(1000_u32, |left, it| left.saturating_sub(it.share_millis.unwrap_or(1000)))
    };
    let mut free: Vec<u32> = host.info.devices.values().flatten().map(left).collect();
    let mut place = |share: &u32| {
        free.iter_mut().filter(|it| **it >= *share).min().map(|it| *it -= share).is_some()
    };
    (0..).take_while(|_| shares.iter().rev().all(&mut place)).count() as u64
}

/// How many more of them the cap of the job's queue allows.
pub(super) fn under_cap(state: &State, job: &Job, group: &GroupSpec) -> u64 {
    let queue = &job.spec().scheduling.queue;
    let Some(cap) = state.queue(queue).and_then(|it| it.cap.get(&Dimension::Cpu)) else {
        return u64::MAX;
    };
    let jobs = state.jobs().filter(|other| other.spec().scheduling.queue == *queue);
    let live = jobs.flat_map(|other| state.attempts_of_job(other)).filter(|it| it.is_live());
    let used = live.map(|attempt| attempt.resources.cpu_millis).sum();
    cap.saturating_sub(used) / group.resources().cpu_millis
}
