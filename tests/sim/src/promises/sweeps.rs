//! A sweep keeps to its limit, and an instance starts only after the one that it follows.

use orch_core::{Fact, InstanceState, JobPhase, Name, State, spec::JobCondition, state::Job};

use crate::{Checked, ensure};

pub(super) fn judge(state: &State, fact: &Fact) -> Checked {
    let Fact::JobScheduled(it) = fact else { return Ok(()) };
    let Some(job) = state.job(&it.job) else { return Ok(()) };
    let live = state.attempts_of_job(job).filter(|attempt| attempt.is_live()).count() as u32;
    let most = job.spec().scheduling.max_parallel;
    ensure(most == 0 || live < most, || format!("it is placed beside {live}, of at most {most}"))?;
    ensure(is_let_through(state, job, it.index), || {
        "it starts before the one that it follows".into()
    })
}

/// The jobs that are followed have one group.
pub(crate) fn is_let_through(state: &State, job: &Job, index: u32) -> bool {
    job.spec().life.followed().all(|name| {
        let key = job.key.sibling(name);
        let Some(other) = state.job(&key) else {
            return state.retired().get(&key).is_some_and(|record| {
                let group = &record.groups[0];
                let is_beyond = index >= group.count;
                if is_beyond {
                    record.phase == JobPhase::Completed
                } else {
                    group.indexes.contains(&index)
                }
            });
        };
        other.spec().groups.iter().all(|(group, spec)| {
            let mut own = state.attempts_of_instance(other, group, index);
            let has_succeeded = other.has_retired_result(group, index)
                || own.any(|it| it.status.state == InstanceState::Succeeded && !it.discarded);
            other.phase != JobPhase::Restarting
                && if index < spec.count {
                    has_succeeded
                } else {
                    other.phase == JobPhase::Completed
                }
        })
    })
}

/// Whether a dependency that asks for something else than success lets its job be released.
pub(super) fn meets_its_condition(state: &State, job: &Job, name: &Name) -> bool {
    let key = job.key.sibling(name);
    match job.spec().life.condition_on(name) {
        JobCondition::Ready => false,
        JobCondition::SameIndex => state.knows(&key),
        JobCondition::Ended => {
            state.knows(&key) && state.job(&key).is_none_or(|it| it.phase.is_finished())
        }
    }
}
