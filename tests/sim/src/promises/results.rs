//! Finished work stays finished, and no result is kept that its dependency's has overtaken.

use orch_core::{
    EvictionReason, Fact, InstanceState, JobPhase, State,
    spec::{GroupSpec, JobKind, WhenCutOff},
    state::{Attempt, Job},
};

use crate::{Checked, ensure};

pub(super) fn judge(state: &State, fact: &Fact) -> Checked {
    let Some(key) = fact.job() else { return Ok(()) };
    match (fact, state.job(key)) {
        (Fact::JobScheduled(it), Some(job)) if it.version == job.current().number => {
            let latest = state.attempts_of_instance(job, &it.group, it.index).last();
            let is_done = latest.is_some_and(|latest| {
                latest.status.state == InstanceState::Succeeded
                    && !latest.discarded
                    && does_the_same_work(job, latest)
            });
            let is_done = is_done || job.has_retired_result(&it.group, it.index);
            ensure(!is_done, || "an instance that has succeeded runs again".into())
        }
        (Fact::JobEvicted(it), Some(job)) if it.reason == EvictionReason::Updated => {
            let gets_lease = job.spec().groups[&it.group].when_cut_off == WhenCutOff::Stop;
            let is_needless =
                state.attempt(it.attempt).is_some_and(|it| does_the_same_work(job, it));
            let waits = job.rollout().is_some_and(|rollout| !rollout.awaits.is_empty());
            let is_called_off =
                state.attempt(it.attempt).is_some_and(|it| super::is_called_off(state, job, it));
            ensure(!waits || is_called_off, || {
                "a rollout begins before the jobs that it waits for are ready".into()
            })?;
            ensure(gets_lease || !is_needless, || "work is stopped for a harmless change".into())
        }
        (Fact::JobSubmitted(it), Some(job))
            if it.keeps_results && job.phase != JobPhase::Restarting =>
        {
            let first =
                state.attempts_of_job(job).filter(|it| !it.discarded).map(|it| it.seq).min();
            let mut others = it.after.iter().filter_map(|name| state.job(&key.sibling(name)));
            let is_stale = others.any(|other| {
                other.spec().kind == JobKind::Batch
                    && first.is_some_and(|first| {
                        other.phase != JobPhase::Completed || other.phase_seq > first
                    })
            });
            ensure(!is_stale, || "it keeps results that are older than its dependency's".into())
        }
        (Fact::JobSubmitted(it), None) => {
            let record = state.retired().get(key);
            let last = record.map_or(0, |record| record.version);
            ensure(it.version == last + 1, || format!("version {} follows {last}", it.version))?;
            let mut kept = it.retired_results.iter().flat_map(|results| results.groups.values());
            let had_succeeded =
                |indexes| record.is_some_and(|it| it.groups.iter().any(|it| it.indexes == indexes));
            ensure(kept.all(|it| had_succeeded(it.clone())), || {
                "it keeps what never succeeded".into()
            })
        }
        _ => Ok(()),
    }
}

/// Whether a batch job's attempt runs the programs that its group has now, on the same ports.
pub(crate) fn does_the_same_work(job: &Job, attempt: &Attempt) -> bool {
    let work = |group: &GroupSpec| {
        let tasks = group.tasks.iter();
        let tasks =
            tasks.map(|(name, it)| (name.clone(), it.command.clone(), it.env.clone(), it.role));
        (tasks.collect::<Vec<_>>(), group.ports.clone())
    };
    let specs = job.version(attempt.version).map(|own| [&own.spec, job.spec()]);
    specs.is_some_and(|specs| {
        let [old, new] = specs.map(|spec| spec.groups.get(&attempt.group).map(work));
        specs.iter().all(|spec| spec.kind == JobKind::Batch) && old.is_some() && old == new
    })
}
