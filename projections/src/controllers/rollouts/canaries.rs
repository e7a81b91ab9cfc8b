//! A system job has no room for extra instances, so its canaries are some of those that it has.
//! The log names them, so that a new leader goes on with the same ones.

use std::collections::BTreeMap;

use orch_core::{
    InstanceState, Name, Rollout, State,
    spec::{GroupSpec, JobKind},
    state::{Attempt, Job},
};

use crate::scheduler::demand::Demand;

type Choice = BTreeMap<Name, Vec<u32>>;

/// How many canaries the group's rollout is to have.
pub(super) fn count(state: &State, job: &Job, name: &Name, group: &GroupSpec) -> u32 {
    match job.spec().kind {
        JobKind::System => {
            group.life.update.canaries_among(running(state, job, name).count() as u32)
        }
        _ => group.life.update.canary,
    }
}

/// The canaries of a rollout that is taken over stay so, or each version would take more hosts.
pub(super) fn first_choice(
    state: &State,
    job: &Job,
    before: &Job,
    counts: &BTreeMap<Name, u32>,
) -> Choice {
    let groups = counts.iter().filter(|_| job.spec().kind == JobKind::System);
    let chosen = groups.map(|(name, count)| {
        let earlier = before.rollout().filter(|it| it.state != orch_core::RolloutState::Succeeded);
        let earlier = earlier.and_then(|it| it.canary_indexes.get(name)).cloned();
        (name.clone(), fill(state, job, name, earlier.unwrap_or_default(), *count))
    });
    chosen.collect()
}

/// Others take the place of canaries whose hosts no longer run the job. None if nothing changes.
pub(super) fn new_choice(
    state: &State,
    demand: &Demand,
    job: &Job,
    rollout: &Rollout,
) -> Option<Choice> {
    if !rollout.state.is_unpromoted() {
        return None;
    }
    let choice = rollout.canary_indexes.iter().map(|(name, indexes)| {
        let waiting = demand.of(&job.key).and_then(|wanted| wanted.get(name));
        // One that has failed is the rollout's to judge.
        let goes_on = |it: &Attempt| {
            it.is_live() || (it.status.state == InstanceState::Failed && !job.is_outdated(it))
        };
        let stays = |index: &u32| {
            waiting.is_some_and(|it| it.contains(index))
                || state
                    .attempts_of_instance(job, name, *index)
                    .last()
                    .is_some_and(|it| goes_on(it))
        };
        let kept = indexes.iter().copied().filter(stays).collect();
        let count = rollout.canaries.get(name).copied().unwrap_or(0);
        (name.clone(), fill(state, job, name, kept, count))
    });
    Some(choice.collect()).filter(|choice| *choice != rollout.canary_indexes)
}

/// Those that run the new version already come first, and then those that serve nobody.
fn fill(state: &State, job: &Job, name: &Name, mut chosen: Vec<u32>, count: u32) -> Vec<u32> {
    chosen.truncate(count as usize);
    if chosen.len() < count as usize {
        let others =
            running(state, job, name).filter(|it| chosen.binary_search(&it.index).is_err());
        let mut others: Vec<_> = others.collect();
        others.sort_by_key(|it| (job.is_outdated(it), it.is_healthy()));
        let missing = count as usize - chosen.len();
        chosen.extend(others.iter().take(missing).map(|it| it.index));
        chosen.sort_unstable();
        chosen.dedup();
    }
    chosen
}

fn running<'a>(
    state: &'a State,
    job: &'a Job,
    name: &'a Name,
) -> impl Iterator<Item = &'a Attempt> {
    let attempts = state.attempts_of_group_from(job, name, 0).map(AsRef::as_ref);
    attempts.filter(|it: &&Attempt| it.is_staying() && !it.superseded)
}
