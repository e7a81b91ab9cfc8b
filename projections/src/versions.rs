//! Gives a job its next version, and forgets those that it no longer needs.

use std::{collections::BTreeSet, sync::Arc};

use orch_core::{Actor, JobSubmitted, Seq, State, spec::JobSpec, state::Job};

use crate::draft::Draft;

/// The newest versions of a job that stay in the state, beside those that attempts still use.
const KEPT_VERSIONS: usize = 10;

pub(crate) fn add_version(
    draft: &mut Draft,
    actor: &Actor,
    cause: Option<Seq>,
    job: &Job,
    spec: &Arc<JobSpec>,
) -> Seq {
    let spec_hash = spec.hash();
    let is_stored = job.versions.iter().any(|version| version.spec_hash == spec_hash);
    let submitted = JobSubmitted {
        job: job.key.clone(),
        version: job.current().number + 1,
        spec_hash,
        spec: (!is_stored).then(|| spec.clone()),
        forget_versions: unneeded_versions(draft.state(), job),
    };
    draft.emit(actor, cause, submitted)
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
