//! A job's rollout, put into words.

use orch_api::JobSummary;
use orch_core::RolloutState;

use super::{job_words, line};

/// How the current version's rollout stands, if it has one.
pub(crate) fn describe(job: &JobSummary) -> Option<String> {
    let rollout = job.rollout.as_ref()?;
    let why = rollout.message.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
    Some(match (rollout.state, rollout.reverts) {
        _ if !rollout.awaits.is_empty() => {
            format!(
                "waiting for {}",
                Vec::from_iter(rollout.awaits.iter().map(|it| it.as_str())).join(", ")
            )
        }
        (RolloutState::Succeeded, Some(bad)) => format!("reverted version {bad}{why}"),
        (RolloutState::Rolling, Some(bad)) => format!("reverting version {bad}{why}"),
        (RolloutState::Canary, _) => "waiting for its canaries to be healthy".into(),
        (RolloutState::Promotable, _) => {
            format!(
                "its canaries are healthy; go on with: orch job promote {}",
                job_words(&job.key())
            )
        }
        (RolloutState::Failed, _) => format!("failed{why}"),
        (state, _) => state.to_string(),
    })
}

/// How many instances its rollout wants beyond the job's count.
pub(super) fn canaries(job: &JobSummary) -> u32 {
    use RolloutState::{Canary, Promotable, Rolling};
    let rollout = job.rollout.as_ref().filter(|_| job.kind == orch_core::spec::JobKind::Service);
    rollout
        .filter(|it| matches!(it.state, Canary | Promotable | Rolling))
        .map_or(0, |it| it.canaries)
}

/// For a table of jobs: a rollout that is unfinished, or has gone wrong.
pub(super) fn notable(job: &JobSummary) -> Option<&'static str> {
    let rollout = job.rollout.as_ref().filter(|_| job.phase.is_active())?;
    match (rollout.state, rollout.reverts) {
        (RolloutState::Succeeded, Some(_)) => Some("reverted"),
        (RolloutState::Rolling, Some(_)) => Some("reverting"),
        (RolloutState::Succeeded | RolloutState::Cancelled, _) => None,
        (state, _) => Some(state.as_str()),
    }
}

/// The lines under a job's heading.
pub(super) fn standing(job: &JobSummary) -> String {
    let rollout = describe(job).map(|how| format!("Rollout: {how}"));
    let retries = (job.retries > 0).then(|| format!("Retries by policy: {}", job.retries));
    rollout.into_iter().chain(retries).map(line).collect()
}
