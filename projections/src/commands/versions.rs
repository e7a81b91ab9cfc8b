//! Gives a job its next version, and forgets those that it no longer needs.

use std::{collections::BTreeSet, sync::Arc};

use orch_core::{Actor, JobSubmitted, Seq, State, spec::JobSpec, state::Job};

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
        .collect();
    old.iter().map(|version| version.number).filter(|number| !used.contains(number)).collect()
}
