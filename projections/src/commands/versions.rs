//! Gives a job its next version, finds one to go back to, and forgets those that it no longer needs.

use std::{collections::BTreeSet, sync::Arc};

use orch_core::{
    Actor, JobSubmitted, Name, RolloutState, Seq, State,
    spec::{JobKind, JobSpec},
    state::{Job, JobVersion},
};

use crate::engine::context::Context;

/// The newest versions of a job that stay in the state, beside those that attempts still use.
const KEPT_VERSIONS: usize = 10;

pub(crate) fn add_version(
    context: &mut Context,
    actor: &Actor,
    cause: Option<Seq>,
    job: &Job,
    spec: &Arc<JobSpec>,
) -> Seq {
    context.emit(actor, cause, next_version(context.state(), job, spec))
}

pub(crate) fn next_version(state: &State, job: &Job, spec: &Arc<JobSpec>) -> JobSubmitted {
    let mut submitted = JobSubmitted::of(spec.clone(), spec.hash(), job.current().number + 1);
    if job.versions.iter().any(|version| version.spec_hash == submitted.spec_hash) {
        submitted.spec = None;
    }
    let count = |spec: &JobSpec, group: &Name| spec.groups.get(group).map(|it| it.count);
    submitted.scaled.extend(
        job.life.scaled.iter().filter(|it| count(spec, it) == count(job.spec(), it)).cloned(),
    );
    JobSubmitted { forget_versions: unneeded_versions(state, job), ..submitted }
}

fn unneeded_versions(state: &State, job: &Job) -> Vec<u32> {
    let old = &job.versions[..job.versions.len().saturating_sub(KEPT_VERSIONS - 1)];
    if old.is_empty() {
        return Vec::new();
    }
    let offered = job.offers.iter().filter_map(|id| state.offer(*id)).map(|offer| offer.version);
    let used: BTreeSet<u32> = state
        .attempts_of_job(job)
        .map(|attempt| attempt.version)
        .chain(offered)
        // The last healthy version, and the next, which tells when the job left it.
        .chain(job.rollout().and_then(|it| it.fallback).into_iter().flat_map(|it| [it, it + 1]))
        .chain(last_healthy(job).map(|it| it.number))
        .collect();
    old.iter().map(|version| version.number).filter(|number| !used.contains(number)).collect()
}

fn with_counts_of(job: &Job, spec: &Arc<JobSpec>, keeps: impl Fn(&Name) -> bool) -> Arc<JobSpec> {
    let mut spec = spec.clone();
    if (spec.kind, job.spec().kind) == (JobKind::Service, JobKind::Service) {
        let before = spec.instances();
        for (name, present) in job.spec().groups.iter().filter(|(name, _)| keeps(name)) {
            if spec.groups.get(name).is_some_and(|group| group.count != present.count) {
                Arc::make_mut(&mut spec).groups.entry(name.clone()).and_modify(|group| {
                    let scaling = group.life.scaling.as_ref();
                    let count = scaling.map_or(present.count, |it| it.bound(present.count));
                    (group.count, group.min_available) = (count, group.min_available.min(count));
                });
            }
        }
        if let Ok(most) = u32::try_from(spec.instances())
            && spec.instances() < before
        {
            let gang = &mut Arc::make_mut(&mut spec).scheduling.min_available;
            *gang = most.min(*gang);
        }
    }
    spec
}

/// An earlier spec of a service, as a revert submits it.
pub(crate) fn with_present_counts(job: &Job, spec: &Arc<JobSpec>) -> Arc<JobSpec> {
    with_counts_of(job, spec, |_| true)
}

pub(crate) fn with_scaled_counts(
    state: &State,
    spec: &Arc<JobSpec>,
    uncounted: &[Name],
) -> Arc<JobSpec> {
    match state.job(&spec.key()).filter(|job| !job.life.scaled.is_empty()) {
        Some(job) => {
            with_counts_of(job, spec, |it| job.life.scaled.contains(it) && uncounted.contains(it))
        }
        None => spec.clone(),
    }
}

/// The newest version that differs in more than its counts, and that did not fail or go unproven.
pub(super) fn last_healthy(job: &Job) -> Option<&JobVersion> {
    let code: Vec<_> = job.versions.iter().map(|it| with_present_counts(job, &it.spec)).collect();
    // Its own rollout tells, or else the next one, which falls back to it only if it was healthy.
    let verdict = |at: usize| {
        let (own, next) = (&job.versions[at], job.versions.get(at + 1));
        let next = next.filter(|it| it.number == own.number + 1).and_then(|it| it.rollout.as_ref());
        match own.rollout_state() {
            Some(RolloutState::Cancelled) | None => {
                next.filter(|it| it.reverts.is_none()).map(|it| it.fallback.is_some())
            }
            Some(state) => Some(state == RolloutState::Succeeded),
        }
    };
    let is_sound = |at: &usize| {
        let alike = (0..code.len()).rev().filter(|other| code[*other] == code[*at]);
        let is_settled = |other: &usize| {
            !job.versions[*other].rollout_state().is_some_and(RolloutState::is_under_way)
        };
        code[*at] != *job.spec()
            && is_settled(at)
            && alike.filter(is_settled).find_map(verdict).unwrap_or(true)
    };
    (0..code.len()).rev().find(is_sound).map(|at| &job.versions[at])
}
